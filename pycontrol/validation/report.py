"""The page that shows each check beside its reference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from cosim.reports import page
from cosim.reports.glucose_charts import bands_chart, glucose_chart, time_axis
from cosim.reports.metrics import MG_DL
from cosim.reports.svg import INK, MUTED, Axis, Chart, round_axis, series_color
from pycontrol.validation import realism
from pycontrol.validation.findings import Check, Experiment
from pycontrol.validation.trials import Comparison, Effect

REAL, SIMULATED = series_color(1), series_color(0)
OUTCOMES = {"tir": "Time in range, %", "tbr70": "Time below 70 mg/dL, %"}
_STATISTICS = {
    "mean": "Mean, mg/dL",
    "cv": "CV, %",
    **OUTCOMES,
    "tbr54": "Time below 54 mg/dL, %",
    "tar250": "Time above 250 mg/dL, %",
    "lows_week": "Lows a week",
    "peak_after_low": "Peak within 3 h of a low, mg/dL",
    "rate_sd": "SD of the rate of change, mg/dL/min",
    "modd": "Mean of daily differences, mg/dL",
    "night_sd": "SD from 03:00 to 06:00, mg/dL",
    "daily_mean_sd": "SD of daily means, mg/dL",
}
_DAYS_SHOWN = 6


def write_report(
    path: Path,
    subtitle: str,
    people_checks: Sequence[Check],
    effects: Sequence[Effect],
    comparisons: Sequence[Comparison],
    experiments: Sequence[Experiment],
    other_models: Mapping[str, Sequence[Check]],
) -> None:
    checks = [*people_checks, *(check for each in experiments for check in each.checks)]
    missed = [check.check for check in checks if not check.holds]
    blocks = [
        page.notice(f"Missed, {len(missed)} of {len(checks)}: {'; '.join(missed)}.")
        if missed
        else "",
        page.section(
            "Trial against simulation",
            "The simulated people were selected to match each trial's control arm, and were not "
            "fitted to its effect. The test is not wholly blind: our closed loop follows the "
            "pump's published rules, but its safety limits were tuned with this gain in view. A "
            "published treated arm is drawn as its control plus the adjusted effect.",
            page.legend({"Published": REAL, "Simulated": SIMULATED}),
            page.columns(3, *map(_effect, effects)),
        )
        if effects
        else "",
        *map(_comparison, comparisons),
        page.section("People and trials", _FITTED, _table(people_checks)) if people_checks else "",
        page.section(
            "Single challenges",
            "A line is the mean, a band the middle half of the people, and a dot is published.",
            page.columns(2, *(_experiment(each) for each in experiments if each.curves)),
            _table(checks[len(people_checks) :]),
        ),
        _other_models(checks, other_models),
    ]
    page.write_page(path, "Validation", subtitle, blocks)


_FITTED = "Only the checks to which nothing was fitted are predictions."


def shown(value: float) -> str:
    return page.number(value, 2 if abs(value) < 2 else 1 if abs(value) < 100 else 0)


def limits(check: Check) -> str:
    low, high = (f"{value:.4g}".replace("-", "−") for value in (check.low, check.high))
    if math.isinf(check.low) or math.isinf(check.high):
        return f"at most {high}" if math.isinf(check.low) else f"at least {low}"
    return f"{low} to {high}"


def _verdict(check: Check) -> page.Cell:
    return page.Cell(shown(check.simulated), verdict="good" if check.holds else "bad")


def _table(checks: Sequence[Check]) -> Markup:
    rows = (
        [c.check, c.source, shown(c.reference), limits(c), _verdict(c), "yes" if c.fitted else "no"]
        for c in checks
    )
    return page.table(
        ["Check", "Source", "Reference", "Must give", "Simulated", "Fitted"], rows, n_labels=2
    )


def _effect(effect: Effect) -> Markup:
    values = [*effect.published, *effect.simulated]
    y = round_axis(min(values) * 0.9, max(values) * 1.05, OUTCOMES[effect.outcome])
    x = Axis(-0.45, 1.45, {0: "Control", 1: "Treated"})
    chart = Chart(x, y, f"{effect.trial}: published and simulated", size=(340, 230))
    for side, (arms, color) in enumerate(((effect.published, REAL), (effect.simulated, SIMULATED))):
        places = np.array([0, 1]) + 0.1 * side - 0.05
        chart.line(places, arms, color)
        chart.points(places, arms, color, 9)
        change = page.number(arms[1] - arms[0], signed=True)
        # The published change stands clear of both lines, on the side that they move to.
        shift = (9, 0) if side else (-4, 14 * np.sign(arms[0] - arms[1]))
        chart.text(places[1], arms[1], change, color, "start" if side else "middle", shift, "#fff")
    chart.line([1.05] * 2, effect.simulated[1] + np.array([-1, 1]) * effect.margin, SIMULATED, 1.2)
    note = f"{effect.people} simulated people; 95 % interval ± {effect.margin:.1f}"
    return page.figure(effect.trial, chart, page.remark(note))


def _comparison(comparison: Comparison) -> Markup:
    real, x = realism.real_people(comparison.group), time_axis(0, DAY_MIN)
    sides = {
        "Real": (real, REAL, comparison.real_days),
        "Simulated": (comparison.summary, SIMULATED, comparison.days),
    }
    figures = [
        page.figure(
            f"{name}: all days of {summary.people} people",
            bands_chart(x, f"{name} days", 350, MG_DL, summary.bands, 30, color, 520),
        )
        for name, (summary, color, _) in sides.items()
    ]
    note = "The median, and the middle 50 and 90 % of readings."
    if comparison.real_days is None:
        note += " With --records, single days are drawn too."
    else:
        figures += (
            _single_days(name, days, color)
            for name, (_, color, days) in sides.items()
            if days is not None
        )
    rows: Iterator[list[str | page.Cell]] = (
        [
            name,
            *(
                page.Cell(shown(each.means[key]), f"± {shown(each.sds[key])}")
                for each in (real, comparison.summary)
            ),
        ]
        for key, name in _STATISTICS.items()
    )
    table = page.table(["Mean ± SD over people", "Real", "Simulated"], rows)
    return page.section(comparison.title, f"{note} {real.credit}", page.columns(2, *figures), table)


def _single_days(name: str, days: Floats, color: str) -> Markup:
    """Days are taken at even ranks of their mean, so nobody picks them."""
    chart = glucose_chart(time_axis(0, DAY_MIN), f"{name} single days", 400)
    ranks = ((np.arange(_DAYS_SHOWN) + 0.5) / _DAYS_SHOWN * len(days)).astype(int)
    for number, day in enumerate(days[np.argsort(days.mean(axis=1))[ranks]]):
        chart.line(realism.SAMPLE_MIN * np.arange(len(day)), day, (color, MUTED)[number % 2], 1.2)
    return page.figure(f"{name}: {_DAYS_SHOWN} days, from a low mean to a high one", chart)


def _experiment(experiment: Experiment) -> Markup:
    curves = experiment.curves
    bands = [np.percentile(curve.y, [25, 75], axis=1) for curve in curves]
    heights = np.concatenate(
        [*(band.ravel() for band in bands), [y for c in curves for _, y in c.published]]
    )
    x = round_axis(0, max(curve.x[-1] for curve in curves), experiment.x_title, 6)
    chart = Chart(x, round_axis(heights.min(), heights.max(), experiment.y_title), experiment.title)
    colors = {curve.label: series_color(number) for number, curve in enumerate(curves)}
    for curve, (low, high) in zip(curves, bands, strict=True):
        chart.band(curve.x, low, high, colors[curve.label], 0.12)
        chart.line(curve.x, curve.y.mean(axis=1), colors[curve.label])
    for curve in (curve for curve in curves if curve.published):
        at_x, at_y = np.array(curve.published).T
        chart.points(at_x, at_y, INK, 10)
        chart.points(at_x, at_y, colors[curve.label], 7)
    legend = page.legend(colors) if len(colors) > 1 else ""
    return page.figure(experiment.title, chart, legend, page.remark(experiment.protocol))


def _other_models(checks: Sequence[Check], models: Mapping[str, Sequence[Check]]) -> Markup:
    found = [{check.check: check for check in each} for each in models.values()]
    rows = (
        [
            check.check,
            limits(check),
            _verdict(check),
            *(_verdict(each[check.check]) if check.check in each else "–" for each in found),
        ]
        for check in checks
        if any(check.check in each for each in found)
    )
    note = "The same protocols on each model's own patients. They do not count among the checks."
    return page.section(
        "The other models", note, page.table(["Check", "Must give", "people", *models], rows)
    )
