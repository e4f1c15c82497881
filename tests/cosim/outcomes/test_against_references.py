"""A whole analysis against statsmodels, and against the consensus on which way is better."""

import math

import numpy as np
import pytest
from statsmodels.stats import power

from cosim.outcomes.analysis import analyse
from cosim.outcomes.plan import Analysis
from tests.cosim.outcomes.test_analysis import SLEEP, outcomes, row


@pytest.mark.parametrize("margin", [None, 0.5])
def test_a_parallel_trial_is_sized_on_the_pooled_spread(margin):
    found = row(analyse(outcomes(SLEEP), Analysis(margin=margin, secondary=[])), "primary")

    pooled_sd = np.sqrt(np.mean([np.var(arm, ddof=1) for arm in SLEEP.values()]))
    per_arm = power.TTestIndPower().solve_power((1.58 + (margin or 0)) / pooled_sd, None, 0.05, 0.9)
    assert found.parallel_90 == 2 * math.ceil(per_arm)


@pytest.mark.parametrize("period", ["", "_night", "_week_2"])
@pytest.mark.parametrize(
    ("outcome", "verdict"),
    [("tir", "superior"), ("titr", "superior"), ("tbr70", "worse"), ("tar180", "worse")],
)
def test_more_is_better_only_in_range_whatever_the_period(outcome, verdict, period):
    plan = Analysis(primary=outcome + period, secondary=[])
    assert row(analyse(outcomes(SLEEP, outcome + period), plan), "primary").verdict == verdict
