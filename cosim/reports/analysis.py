"""The sections of a study's planned analysis: its tests, subgroups and sample sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from cosim.outcomes.periods import PERIOD_COLUMN, period_in_words
from cosim.outcomes.plan import (
    INTERACTION,
    POWERS,
    PRIMARY,
    SECONDARY,
    SUBGROUP,
    WITHOUT_FAILED,
    Analysis,
    better_sign,
)
from cosim.reports import page
from cosim.reports.metrics import Metric, Unit, metrics
from cosim.reports.page import Cell
from cosim.reports.sections import Arm
from cosim.reports.svg import (
    ALERT,
    INK,
    MUTED,
    PHONE_WIDTH,
    RULE,
    Axis,
    Chart,
    round_axis,
    shortened,
)

_VERDICTS: dict[str, Any] = {"superior": "good", "non-inferior": "good", "worse": "bad"}
_PERCENTILES = {
    "p2_5_mg_dl": "2.5th percentile",
    "median_mg_dl": "Median",
    "p97_5_mg_dl": "97.5th percentile",
}


@dataclass(frozen=True)
class Findings:
    plan: Analysis
    table: pd.DataFrame  # As in analysis.csv.

    def rows(self, *roles: str) -> list[Any]:
        return list(self.table[self.table["role"].isin(roles)].itertuples())

    def label(self, row: Any) -> str:
        on_model = f" on {row.model}" * (self.table["model"].nunique() > 1)
        return f"{row.arm} − {row.control}{on_model}"


class _Line(NamedTuple):
    """Of a forest plot. Without a row of the analysis, it is a heading."""

    label: str
    row: Any
    color: str
    note: str = ""


def metric_of(outcome: str, unit: Unit) -> Metric:
    """Return how to show any outcome."""
    known, in_period = metrics(unit), PERIOD_COLUMN.fullmatch(outcome)
    if in_period and outcome not in known:
        metric, period = known[in_period[1]], period_in_words(in_period[2])
        return replace(metric, label=f"{metric.label}, {period}")
    if outcome in _PERCENTILES:
        return replace(known["mean_mg_dl"], label=_PERCENTILES[outcome])
    return known.get(outcome) or Metric(outcome, "", decimals=2)


def conclusions(findings: Findings, unit: Unit) -> Iterator[str]:
    """Yield a sentence for each test of the primary outcome."""
    metric = metric_of(findings.plan.primary, unit)
    for row in findings.rows(PRIMARY):
        cell, claim = _difference(metric, row), row.verdict
        claim = f"{row.test} not shown" if claim == "not shown" else claim
        margin = findings.plan.margin
        sides = f"margin {_margin(margin, metric)}, one-sided " if margin else ""
        amount = f"{cell.text} {_unit_of_difference(metric)}".strip()
        yield (
            f"{metric.label}, {findings.label(row)}: {amount} {cell.aside}; {claim} "
            f"({sides}p {_p(row.p_adjusted, '= ')})."
        )


def primary_outcome(findings: Findings, arms: Sequence[Arm]) -> Markup:
    plan, unit = findings.plan, arms[0].unit
    metric, sign = metric_of(plan.primary, unit), better_sign(plan.primary)
    note = f"{'Higher' if sign > 0 else 'Lower'} is better. "
    if plan.margin:
        margin = _margin(plan.margin, metric)
        note += f"Non-inferiority with a margin of {margin} (the red line), by a one-sided paired "
        note += "t test at 2.5%. "
    else:
        note += "Superiority, by a two-sided paired t test at 5%. "
    rows = findings.rows(PRIMARY, WITHOUT_FAILED)
    if len(findings.rows(PRIMARY)) > 1:
        note += "Each p is corrected for the number of comparisons (Holm); intervals are not. "
    note += (
        "With one patient, the test is across repeats and holds for that patient alone."
        if arms[0].runs["patient"].nunique() == 1
        else "Each person counts once, with their repeats averaged."
    )

    def aside(row: Any) -> str:
        return "" if row.role == PRIMARY else row.role

    table = _tests(
        metric, ["Comparison"], [([Cell(findings.label(r), aside(r))], metric, r) for r in rows]
    )
    lines = [_Line(aside(row) or findings.label(row), row, _color(row, arms)) for row in rows]
    forest = page.to_fit(partial(_forest, lines, plan, unit))
    return page.section(f"Primary outcome: {metric.label}", note, table, forest)


def secondary_outcomes(findings: Findings, unit: Unit) -> Markup:
    rows = []
    for row in findings.rows(SECONDARY):
        metric = metric_of(row.outcome, unit)
        rows.append(([Cell(findings.label(row)), Cell(metric.label, metric.unit)], metric, row))
    if not rows:
        return Markup()
    return page.section(
        "Secondary outcomes",
        "Superiority, by two-sided paired t tests at 5%. Each p is corrected for all of a model's "
        "tests in this table (Holm); the intervals are not.",
        _tests(None, ["Comparison", "Outcome"], rows),
    )


def subgroups(findings: Findings, arms: Sequence[Arm]) -> Markup:
    table = findings.table[findings.table["role"].isin([SUBGROUP, INTERACTION])]
    if table.empty:
        return Markup()
    unit, figures = arms[0].unit, []
    pairs = table.groupby(["model", "arm", "control"], sort=False)
    for overall, (_, own) in zip(findings.rows(PRIMARY), pairs, strict=True):
        color = _color(overall, arms)
        lines = [_Line("Everyone", overall, INK)]
        for name, groups in own.groupby("covariate", sort=False):
            *members, test = list[Any](groups.itertuples())
            # The cuts are the study's own numbers, in the unit of their column.
            about = metric_of(str(name), unit)
            title = about.label + " (mg/dL)" * (about.unit == unit.name)
            lines.append(_Line(title, None, INK, f"interaction p {_p(test.p_adjusted, '= ')}"))
            lines += (_Line(row.group, row, color) for row in members)
        forest = page.to_fit(partial(_forest, lines, findings.plan, unit))
        figures.append(page.figure(findings.label(overall), forest, color=color))
    return page.section(
        f"Subgroups: {metric_of(findings.plan.primary, unit).label}",
        "Differences with 95% intervals. The test of interaction asks whether the difference is "
        "the same in all groups (Welch's analysis of variance, with Holm's correction). A single "
        "group's interval is no test.",
        *figures,
    )


def sample_sizes(findings: Findings, arms: Sequence[Arm]) -> Markup:
    if arms[0].runs["patient"].nunique() == 1:
        return Markup()
    has_repeats = arms[0].runs["repeat"].nunique() > 1
    kinds = ("paired", "parallel") if has_repeats else ("parallel",)
    designs = [(design, power) for design in kinds for power in POWERS]
    rows = (
        [findings.label(row), *(page.number(getattr(row, f"{d}_{p}"), 0) for d, p in designs)]
        for row in findings.rows(PRIMARY)
    )
    days = (
        "The paired figures set each run against another repeat, as real people live other days."
        if has_repeats
        else "Figures for a paired trial need repeats = 2, as real people live other days in each "
        "arm."
    )
    return page.section(
        "People that a trial would need",
        "In all, for the primary test of one comparison, if the difference and the spread are as "
        f"found here and nobody drops out. A dash means that no trial would show it. {days}",
        page.table(["Comparison", *(Cell(d.title(), f"{p}% power") for d, p in designs)], rows),
    )


def _tests(
    shared: Metric | None, labels: Sequence[str], rows: Sequence[tuple[list[Cell], Metric, Any]]
) -> Markup:
    means = [Cell(name, shared.unit if shared else "") for name in ("Arm", "Control")]
    header: list[str | Cell] = [
        *labels,
        "People",
        *means,
        Cell("Difference", "95% CI"),
        "p",
        "Verdict",
    ]
    cells: Iterator[list[str | Cell]] = (
        [
            *names,
            f"{row.n:,.0f}",
            metric.show(row.arm_mean),
            metric.show(row.control_mean),
            _difference(metric, row),
            _p(row.p_adjusted),
            Cell(row.verdict, verdict=_VERDICTS.get(row.verdict)),
        ]
        for names, metric, row in rows
    )
    return page.table(header, cells, n_labels=len(labels))


def _difference(metric: Metric, row: Any) -> Cell:
    fine = replace(metric, decimals=metric.decimals + 1)  # Or a narrow interval shows as 0 to 0.
    interval = f"({fine.show(row.low)} to {fine.show(row.high)})" * (row.low == row.low)
    return Cell(fine.show(row.difference, signed=True), interval)


def _color(row: Any, arms: Sequence[Arm]) -> str:
    return next(arm.color for arm in arms if arm.controller == row.arm)


def _forest(lines: Sequence[_Line], plan: Analysis, unit: Unit, width: int) -> Chart:
    """Labels and figures stand beside the intervals, or on a phone above them."""
    metric = metric_of(plan.primary, unit)
    limit = -better_sign(plan.primary) * (plan.margin or 0) / metric.divisor
    found = {
        i: np.array([row.low, row.difference, row.high]) / metric.divisor
        for i, (_, row, _, _) in enumerate(lines)
        if row
    }
    ends = np.concatenate([[0, limit], *found.values()])
    title = f"Difference, {_unit_of_difference(metric)}".removesuffix(", ")
    x, y = round_axis(np.nanmin(ends), np.nanmax(ends), title), Axis(len(lines), 0)
    is_narrow = width <= PHONE_WIDTH
    line_px, left, right = (50, 14, 14) if is_narrow else (22, 300, 270)
    size = (width, line_px * len(lines) + 42)
    chart = Chart(x, y, title, size=size, margins=(4, right, 38, left))
    chart.line(0, (0, len(lines)), INK, 1, dashed=True)
    if limit:
        chart.line(limit, (0, len(lines)), ALERT, 1.5, dashed=True)
    for i, (label, row, color, note) in enumerate(lines):
        indent = 0 if color == INK else 12
        first, second = (i + 0.22, i + 0.52) if is_narrow else (i + 0.5, i + 0.5)
        if is_narrow and i:
            chart.line((x.low, x.high), i, RULE, 1)
        write = partial(chart.text, halo="#fff" if is_narrow else None)
        write(x.low, first, shortened(label, 40), INK, "start", (indent + 2 - left, 0))
        if row:
            cell, level = _difference(metric, row), i + (0.8 if is_narrow else 0.5)
            note = f"{cell.text} {cell.aside}"
            write(x.high, first, f"n = {row.n:,.0f}", MUTED, "end", (right - 2, 0))
            chart.line(found[i][::2], np.where(row.n > 1, level, np.nan), color, 2)
            chart.points(found[i][1], level, color, 8)
        start, shift = (x.low, indent + 2 - left) if is_narrow else (x.high, 20)
        write(start, second, note, INK if row and not is_narrow else MUTED, "start", (shift, 0))
    return chart


def _margin(margin: float, metric: Metric) -> str:
    return f"{margin / metric.divisor:.3g} {_unit_of_difference(metric)}".strip()


def _unit_of_difference(metric: Metric) -> str:
    return "% points" if metric.unit == "%" else metric.unit


def _p(p: float, sign: str = "") -> str:
    return "< 0.001" if p < 0.001 else sign + page.number(p, 3)
