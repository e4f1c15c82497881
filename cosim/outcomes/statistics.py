"""The tests and sample sizes of a trial. Each takes one value for each independent person.

A gain is a difference with the sign that makes more better. Tests are at 5 %, or 2.5 % one-sided.
"""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from scipy import optimize, stats

from cosim.arrays import Floats

ALPHA = 0.05
_MOST_PEOPLE = 1e7


def p_value(gains: Floats, margin: float | None = None) -> float:
    """Return the p of a paired t test: two-sided, or with a margin, one-sided against that loss."""
    if len(gains) < 2:
        return math.nan
    with warnings.catch_warnings(action="ignore"):  # Arms may be alike in everyone.
        sides = "greater" if margin else "two-sided"
        p = stats.ttest_1samp(gains, -(margin or 0.0), alternative=sides).pvalue
    return 1.0 if math.isnan(p) else float(p)


def interaction_p(groups: Sequence[Floats]) -> float:
    """Return the p of Welch's analysis of variance, for a gain that is the same in all groups."""
    usable = [group for group in groups if len(group) > 1]
    if len(usable) < 2:
        return math.nan
    with warnings.catch_warnings(action="ignore"):
        return float(stats.f_oneway(*usable, equal_var=False).pvalue)


def holm(p: Floats) -> Floats:
    """Return p values that are adjusted by Holm's method. NaN is no test."""
    order = np.argsort(p)  # NaN goes last.
    tests_left = np.count_nonzero(~np.isnan(p)) - np.arange(len(p))
    adjusted = np.empty(len(p))
    adjusted[order] = np.minimum(np.maximum.accumulate(tests_left * p[order]), 1.0)
    return adjusted


def people_needed(effect: float, sd: float, power: float, *, arms: int) -> float:
    """Return the people in all for a t test: paired with one arm, or parallel with two.

    `effect` is the distance from the null hypothesis. NaN: no trial would show it.
    """

    def shortfall(per_arm: float) -> float:
        freedom = arms * (per_arm - 1)
        shift = effect / sd * math.sqrt(per_arm / arms)
        return float(stats.nct.sf(stats.t.isf(ALPHA / 2, freedom), freedom, shift)) - power

    if not (effect > 0 and sd > 0):
        return math.nan
    if not shortfall(2) < 0:  # SciPy gives NaN for a vast effect.
        return 2 * arms
    # By the normal approximation, which asks for fewer people, but never for a third of them.
    about = arms * (sd / effect * (stats.norm.isf(ALPHA / 2) + stats.norm.ppf(power))) ** 2
    if about > _MOST_PEOPLE:
        return math.nan
    return arms * math.ceil(optimize.brentq(shortfall, 2, 3 * about + 10))
