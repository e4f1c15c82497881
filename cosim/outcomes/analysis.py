"""Carries out a study's analysis: its tests, subgroups and sample sizes, as one table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cosim.clock import DAY_MIN
from cosim.outcomes import statistics
from cosim.outcomes.comparison import estimate, in_pairs
from cosim.outcomes.periods import PERIOD_COLUMN
from cosim.outcomes.plan import (
    INTERACTION,
    POWERS,
    PRIMARY,
    SECONDARY,
    SUBGROUP,
    UNKNOWN,
    WITHOUT_FAILED,
    Analysis,
    better_sign,
    subgroup_column,
    subgroups_of,
)

SUPERIORITY, NON_INFERIORITY = "superiority", "non-inferiority"
_COLUMNS = (
    *("model", "role", "outcome", "arm", "control", "covariate", "group", "n"),
    *("arm_failed", "control_failed"),
    *("arm_mean", "control_mean", "difference", "sd", "low", "high"),
    *("test", "p", "p_adjusted", "verdict"),
    *(f"{design}_{power}" for design in ("paired", "parallel") for power in POWERS),
)
Row = dict[str, Any]


def analyse(outcomes: pd.DataFrame, plan: Analysis, run_in_days: float = 0) -> pd.DataFrame:
    """Return a row for each test. Each model is a trial of its own."""
    models = outcomes.groupby("model", sort=False, observed=True)
    tables = [_analyse_model(runs, plan, run_in_days).assign(model=name) for name, runs in models]
    return pd.concat(tables, ignore_index=True).reindex(columns=_COLUMNS)


def randomised(runs: pd.DataFrame, run_in_days: float) -> pd.DataFrame:
    """Leave out the runs that failed during the run-in in every arm: no arm was ever tried."""
    is_early = runs["failed_minute"] <= run_in_days * DAY_MIN
    if not is_early.any():
        return runs
    return runs[~is_early.groupby([runs["patient"], runs["repeat"]]).transform("all")]


def _analyse_model(runs: pd.DataFrame, plan: Analysis, run_in_days: float) -> pd.DataFrame:
    names = list(runs["controller"].unique())
    first = runs[runs["controller"] == names[0]].groupby("patient", sort=False, observed=True)
    groups = {}
    for name, cuts in plan.subgroups.items():
        values = first[column := subgroup_column(name)]
        is_outcome = PERIOD_COLUMN.fullmatch(column)
        groups[name] = subgroups_of(name, values.mean() if is_outcome else values.first(), cuts)

    # Settled before anyone is left out, or a last survivor's repeats would pass for people.
    across = "patient" if runs["patient"].nunique() > 1 else "repeat"
    runs = randomised(runs, run_in_days)
    arms = {name: runs[runs["controller"] == name] for name in names}
    table = pd.DataFrame(
        row | {"arm": arm, "control": control}
        for arm, control in plan.comparisons(names)
        for row in _compare(*in_pairs(arms[arm], arms[control]), plan, groups, across)
    )
    # Each role is a family, within which the chance of any false claim is kept to the level.
    table["p_adjusted"] = table.groupby("role")["p"].transform(
        lambda p: statistics.holm(p.to_numpy())
    )
    return table.assign(verdict=list(map(_verdict, table.to_dict("records"))))


def _compare(
    new: pd.DataFrame,
    old: pd.DataFrame,
    plan: Analysis,
    groups: Mapping[str, "pd.Series[Any]"],
    across: str,
) -> Iterator[Row]:
    primary = _test(new, old, plan.primary, across, plan.margin)
    yield primary | {"role": PRIMARY} | _sample_sizes(new, old, primary, plan)
    lived = (new["failed"].to_numpy() == 0) & (old["failed"].to_numpy() == 0)
    if not lived.all():
        survivors = _test(new[lived], old[lived], plan.primary, across, plan.margin)
        yield survivors | {"role": WITHOUT_FAILED}
    # With a margin, the primary outcome's superiority is a further claim.
    for outcome in plan.outcomes[0 if plan.margin else 1 :]:
        yield _test(new, old, outcome, across) | {"role": SECONDARY}

    people = _paired_means(new, old, plan.primary, "patient")
    for name, own in groups.items():
        about, gains = {"covariate": name, "outcome": plan.primary}, []
        for group, members in people.groupby(own.reindex(people.index), observed=True):
            yield _estimates(members) | about | {"role": SUBGROUP, "group": group}
            if group != UNKNOWN:
                gains.append((members["new"] - members["old"]).to_numpy())
        yield about | {"role": INTERACTION, "p": statistics.interaction_p(gains)}


def _paired_means(new: pd.DataFrame, old: pd.DataFrame, outcome: str, by: str) -> pd.DataFrame:
    columns = {by: new[by], "new": new[outcome], "old": old[outcome]}
    pairs = pd.DataFrame({name: each.to_numpy() for name, each in columns.items()}).dropna()
    return pairs.groupby(by, sort=False).mean()


def _estimates(people: pd.DataFrame) -> Row:
    differences = people["new"] - people["old"]
    found = estimate(differences.to_numpy(dtype=float))
    means = {"arm_mean": people["new"].mean(), "control_mean": people["old"].mean()}
    interval = {"low": found.low, "high": found.high}
    return {"n": found.n, "difference": found.mean, "sd": differences.std(), **means, **interval}


def _test(
    new: pd.DataFrame, old: pd.DataFrame, outcome: str, across: str, margin: float | None = None
) -> Row:
    people = _paired_means(new, old, outcome, across)
    gains = better_sign(outcome) * (people["new"] - people["old"]).to_numpy(dtype=float)
    test = {"test": NON_INFERIORITY if margin else SUPERIORITY, "outcome": outcome}
    failures = {"arm_failed": new["failed"].sum(), "control_failed": old["failed"].sum()}
    return _estimates(people) | test | failures | {"p": statistics.p_value(gains, margin)}


def _sample_sizes(new: pd.DataFrame, old: pd.DataFrame, primary: Row, plan: Analysis) -> Row:
    """A real person has one run in each arm, and lives other days in each."""
    if new["patient"].nunique() < 2:
        return {}
    treated, control = (each[plan.primary].to_numpy(dtype=float) for each in (new, old))
    own = pd.Series(control).groupby(new["patient"].to_numpy())
    on_other_days = own.shift(-1).fillna(own.transform("first"))
    paired_sd = (treated - on_other_days)[own.transform("size") > 1].std()
    parallel_sd = np.sqrt((pd.Series(treated).var() + pd.Series(control).var()) / 2)
    effect = better_sign(plan.primary) * primary["difference"] + (plan.margin or 0)
    return {
        f"{design}_{power}": statistics.people_needed(effect, sd, power / 100, arms=arms)
        for design, sd, arms in (("paired", paired_sd, 1), ("parallel", parallel_sd, 2))
        for power in POWERS
    }


def _verdict(row: Mapping[Any, Any]) -> str:
    if row["role"] in (SUBGROUP, INTERACTION):
        return ""
    if row["n"] < 2:
        return "too few values to test"
    is_margin = row["test"] == NON_INFERIORITY
    if not row["p_adjusted"] < statistics.ALPHA / (2 if is_margin else 1):
        return "not shown"
    if not is_margin and better_sign(row["outcome"]) * row["difference"] < 0:
        return "worse"
    # A run that failed low has no highs and a low mean, which must not pass for a plain gain.
    caveat = ", but more runs failed" if row["arm_failed"] > row["control_failed"] else ""
    return ("non-inferior" if is_margin else "superior") + caveat
