"""Sections that break a trial's outcomes down: by period, by target met, and by failure."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from markupsafe import Markup

from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import are_one_person
from cosim.outcomes.comparison import estimate, in_pairs, independent_values, share_estimate
from cosim.outcomes.periods import period_in_words
from cosim.outcomes.scoring import Scoring
from cosim.reports import page
from cosim.reports.metrics import Metric, metrics
from cosim.reports.page import Cell
from cosim.reports.sections import Arm, arm_name, mean_and_sd
from cosim.reports.svg import Axis, Chart, round_axis
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL

_Row = list[str | Cell]
_TARGETS = ("tir", "tbr70", "tbr54", "tar180", "tar250")
_BY_PERIOD = ("tir", "tbr70", "tbr54", "tar180", "mean_mg_dl", "low_events")


def targets_met(arms: Sequence[Arm]) -> Markup:
    names = arms[0].runs["patient"].unique()
    if len(names) < 2 or are_one_person(names):
        return Markup()
    about, rows = metrics(arms[0].unit), list[_Row]()
    for arm in arms:
        met = [about[k].better * (arm.patients[k] - (about[k].target or 0)) > 0 for k in _TARGETS]
        everything = share_estimate(np.logical_and.reduce(met))
        interval = f"({everything.low:.0f} to {everything.high:.0f})"
        shares = (f"{100 * each.mean():.0f}" for each in met)
        rows.append([_name(arm, arms), *shares, Cell(f"{everything.mean:.0f}", interval)])
    header = [Cell(about[name].label, about[name].goal) for name in _TARGETS]
    return page.section(
        "People who meet the targets",
        "The percentage of people, each by the mean of their repeats, with an exact 95% interval. "
        "The targets are those of the consensus for most adults.",
        page.table(["Arm", *header, Cell("All five", "95% CI")], rows),
    )


def by_period(arms: Sequence[Arm], scoring: Scoring) -> Markup:
    about, rows, series = metrics(arms[0].unit), list[_Row](), []
    unmarked = {k: replace(about[k], target=None) for k in _BY_PERIOD}  # Targets are for a day.
    for period in scoring.periods:
        if period.each_days:
            charts = (partial(_over_parts, arms, period.name, k, about[k]) for k in _BY_PERIOD[:2])
            both = page.columns(2, *(page.to_fit(chart, 520) for chart in charts))
            colors = {arm.controller: arm.color for arm in arms}
            series.append(
                page.figure(f"By {period_in_words(period.name)}", both, page.legend(colors))
            )
            continue
        for i, arm in enumerate(arms):
            people = independent_values(arm.runs, [f"{k}_{period.name}" for k in _BY_PERIOD])
            cells = (mean_and_sd(unmarked[k], people[f"{k}_{period.name}"]) for k in _BY_PERIOD)
            rows.append(
                [period_in_words(period.name).capitalize() * (i == 0), _name(arm, arms), *cells]
            )
    if not scoring.periods:
        return Markup()
    header: _Row = ["Period", "Arm", *(Cell(about[k].label, about[k].unit) for k in _BY_PERIOD)]
    return page.section(
        "Outcomes by period",
        "Mean ± standard deviation across people."
        + " Lines show means with 95% intervals." * bool(series),
        page.table(header, rows, n_labels=2) if rows else Markup(),
        *series,
    )


def _over_parts(arms: Sequence[Arm], period: str, name: str, metric: Metric, width: int) -> Chart:
    columns = arms[0].runs.filter(regex=rf"^{name}_{period}_\d+$").columns.tolist()
    found = [
        np.array(
            [estimate(v.to_numpy())[:3] for _, v in independent_values(a.runs, columns).items()]
        )
        for a in arms
    ]
    parts = np.arange(1, len(columns) + 1)
    ticks = {float(part): str(part) for part in parts[:: -(-len(parts) // 10)]}
    known = np.concatenate(found, axis=None)
    known = known[~np.isnan(known)].clip(0, 100)
    y = round_axis(known.min(initial=100), known.max(initial=0), f"{metric.label}, %")
    x = Axis(0.5, len(parts) + 0.5, ticks, period_in_words(period).capitalize())
    chart = Chart(x, y, f"{metric.label} by {period_in_words(period)}", size=(width, 230))
    for arm, (means, lows, highs) in zip(arms, (each.T for each in found), strict=True):
        chart.band(parts, lows, highs, arm.color, 0.12)
        chart.line(parts, means, arm.color)
        chart.points(parts, means, arm.color, 5)
    return chart


def adverse_events(arms: Sequence[Arm], scoring: Scoring) -> Markup:
    """Count the failed runs, and show how much they weigh in the differences."""
    if "failed_minute" not in arms[0].runs or not any(arm.runs["failed"].any() for arm in arms):
        return Markup()
    rows, unit = list[_Row](), arms[0].unit
    for arm in arms:
        failed = arm.runs[arm.runs["failed"] != 0]
        early = failed["failed_minute"] <= scoring.from_day * DAY_MIN
        late = failed["failed_minute"] > (scoring.to_day or np.inf) * DAY_MIN
        # A run that has failed is held at its limit, which no other sample can pass.
        is_low = failed["min_mg_dl"] <= LOWEST_MG_DL
        scored = ~early & ~late
        counts = (early, scored & is_low, scored & ~is_low, late)
        people = Cell(f"{failed['patient'].nunique():,}", f"of {arm.runs['patient'].nunique():,}")
        rows.append([_name(arm, arms), *(f"{each.sum():,}" for each in counts), people])
    header: _Row = [
        "Arm",
        Cell("In the run-in", "not scored"),
        Cell("Low", f"below {unit.show(LOWEST_MG_DL)}"),
        Cell("High", f"above {unit.show(HIGHEST_MG_DL)}"),
        Cell("After scoring", "not scored"),
        "People",
    ]
    return page.section(
        "Adverse events",
        "Each failed run is a serious adverse event. It also counts at its limit from then on, so "
        "a few can dominate a mean, but leaving them out flatters the arm that caused them. A "
        "planned analysis leaves out only those who failed during a shared run-in.",
        page.table(header, rows),
        _with_and_without(arms),
    )


def _with_and_without(arms: Sequence[Arm]) -> Markup:
    metric, rows = metrics(arms[0].unit)["tir"], []
    for arm in arms:
        control = next(each for each in arms if each.model == arm.model)
        if arm is control:
            continue
        new, old = in_pairs(arm.runs, control.runs)
        pairs = new[["patient"]].assign(tir=new["tir"] - old["tir"].to_numpy())
        lived = (new["failed"] == 0) & (old["failed"].to_numpy() == 0)
        row: _Row = [f"{arm_name(arm, arms)} − {control.controller}"]
        # Failed runs are blanked, not dropped, or a last survivor's repeats would pass for people.
        for chosen in (pairs, pairs.assign(tir=pairs["tir"].where(lived))):
            values = independent_values(chosen, ["tir"])["tir"]
            mean, low, high, n = estimate(values.to_numpy(dtype=float))
            interval = f"({metric.show(low)} to {metric.show(high)})" * (n > 1)
            row += [
                Cell(metric.show(mean, signed=True), interval),
                metric.show(values.std()),
                f"{n:,}",
            ]
        rows.append(row)
    header = [
        cell
        for title in ("All runs", "Without failed runs")
        for cell in (Cell(title, "95% CI"), Cell("SD"), Cell("People"))
    ]
    return page.table([Cell(metric.label, "% points"), *header], rows) if rows else Markup()


def _name(arm: Arm, arms: Sequence[Arm]) -> Cell:
    return Cell(arm_name(arm, arms), color=arm.color)
