"""What a fit found, as a page and as a few sentences."""

from pathlib import Path

import numpy as np
import pandas as pd
from markupsafe import Markup

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from cosim.fitting.checks import Criterion
from cosim.fitting.fit import UNDETERMINED, Fit
from cosim.fitting.logbook import DAY_TICKS, HOUR_TICKS
from cosim.reports import page
from cosim.reports.citations import papers_of
from cosim.reports.glucose_charts import (
    dose_chart,
    dose_colors,
    draw_stems,
    glucose_chart,
    glucose_top_mg_dl,
    time_axis,
    well_spaced,
)
from cosim.reports.metrics import Unit, find_unit
from cosim.reports.page import Cell, counted
from cosim.reports.svg import INK, Axis, Chart, series_color, stretches
from cosim.scenarios import replay
from cosim.scenarios.days import TICK_MIN

_FITTED = series_color(0)
_FOODS = {
    "Unlogged food, g": (replay.FAST_CARBS, series_color(1)),
    "Treatment of a low, g": (replay.TREATMENT, series_color(3)),
}
_DRIFTS = {
    "Insulin sensitivity": (replay.SENSITIVITY, series_color(2)),
    "Liver output": (replay.LIVER_OUTPUT, series_color(4)),
}
_SMALLEST_SHOWN_G, _FLOOR = 5, -1.8
_FACTOR_TICKS = {0.0: "0", 1.0: "×1", 2.0: "×2"}


def summary(fit: Fit) -> list[str]:
    """Return the main findings, a sentence each."""
    unit, table = find_unit(fit.unit), fit.parameters
    unlogged_g, treatments_g = (np.median(_daily(fit, column)) for column, _ in _FOODS.values())
    return [
        f"Fitted {fit.model.name} to {counted(round(fit.history.days, 1), 'day')}: "
        f"RMSE {_size(fit.rmse_mg_dl, unit)} against the readings.",
        f"It infers {unlogged_g:.0f} g a day of unlogged food, and {treatments_g:.0f} g to treat "
        f"lows. The data determines {table['determined'].sum()} of {len(table)} parameters.",
        *_assumptions(fit),
        *_warnings(fit, unit),
    ]


def write_fit_report(fit: Fit, path: Path) -> None:
    unit, start = find_unit(fit.unit), fit.history.start
    subtitle = (
        f"{fit.model.family or 'Own model'} · {counted(round(fit.history.days, 1), 'day')} from "
        f"{start.day} {start:%b %Y} · {counted(len(fit.cohort), 'member')}"
    )
    notes = [*_assumptions(fit), *fit.notes]
    long_acting = ["long-acting"] if fit.history.insulin.long_acting_u_day else []
    papers = papers_of([fit.model.family or "", *long_acting])
    blocks = [
        *map(page.notice, _warnings(fit, unit)),
        _checks(fit, unit),
        _inferred(fit, unit),
        page.section("What was assumed or left out", "", page.bullets(notes)) if notes else "",
        _days(fit, unit),
        _parameters(fit),
        _therapy(fit, unit),
        page.section("Papers to cite", "", page.bullets(papers)) if papers else "",
    ]
    page.write_page(path, "A twin fitted to a record", subtitle, blocks)


def _warnings(fit: Fit, unit: Unit) -> list[str]:
    return [
        f"This fit fails a check, so it has no what-if study. {each.label}: {_found(each, unit)}, "
        f"where {_allowed(each, unit)} is allowed. {each.cause}"
        for each in fit.check.criteria
        if not each.holds
    ]


def _assumptions(fit: Fit) -> list[str]:
    loop = (
        "The record comes from a closed loop. Large corrections are taken for the person's, and "
        "small ones for the loop's, which another controller does not give."
    )
    return _fitted_basal(fit) + [loop] * fit.log.is_loop


def _fitted_basal(fit: Fit) -> list[str]:
    if not fit.history.insulin.is_basal_guessed:
        return []
    rates_u_h = fit.cohort.profile.basal_u_h
    low, high = np.quantile(rates_u_h, (0.05, 0.95))
    spread = f", and {low:.2f} to {high:.2f} for 90% of the members" if high > low else ""
    return [
        f"The record has no basal insulin, so a constant rate is fitted: {rates_u_h[0]:.2f} U/h"
        f"{spread}. Each member must run on its own rate. If you know the true one, give --basal."
    ]


def _size(mg_dl: float, unit: Unit) -> str:
    return f"{page.number(mg_dl / unit.mg_dl, unit.decimals + 1)} {unit.name}"


def _found(criterion: Criterion, unit: Unit) -> str:
    value, name = criterion.value, criterion.unit
    return _size(value, unit) if name == "mg/dL" else page.number(value, criterion.decimals) + name


def _allowed(criterion: Criterion, unit: Unit) -> str:
    low, high = (_found(criterion._replace(value=x), unit) for x in (criterion.low, criterion.high))
    if criterion.high == np.inf:
        return f"from {low}"
    return f"{low.split()[0].rstrip('%')} to {high}" if criterion.low else f"up to {high}"


def _checks(fit: Fit, unit: Unit) -> Markup:
    rows = (
        [each.label, _found(each, unit), _allowed(each, unit), "yes" if each.holds else "no"]
        for each in fit.check.criteria
    )
    return page.section(
        "Checks",
        "A close fit alone proves little, since unlogged food and drift can explain anything. So "
        "a twin must also need no more of them than people have, and answer insulin as people do.",
        page.table(("Check", "Found", "Allowed", "Holds"), rows),
    )


def _daily(fit: Fit, column: int) -> Floats:
    return fit.days[column].sum(axis=0) / fit.history.days


def _inferred(fit: Fit, unit: Unit) -> Markup:
    def row(label: str, values: Floats, decimals: int = 0) -> list[str]:
        found = np.quantile(values, (0.5, 0.05, 0.95))
        middle, low, high = (page.number(x, decimals) for x in found)
        return [label, middle, f"{low} to {high}"]

    log, habits, days = fit.log, fit.cohort.traits, fit.history.days
    logged_g = log.meal_g[~log.is_treatment].sum() / days
    rows = [
        row(f"Eaten in the logged meals of {logged_g:.0f} g a day", _daily(fit, replay.CARBS)),
        *(row(f"{name} a day", _daily(fit, column)) for name, (column, _) in _FOODS.items()),
        *(
            row(f"{name}, SD in %", 100 * fit.days[c].std(axis=0))
            for name, (c, _) in _DRIFTS.items()
        ),
        row("Grams in a new treatment", habits["treatment_g"]),
        row("Looks an hour while low", habits["low_checks_per_hour"], 2),
        row(f"A high begins at, {unit.name}", habits["high_mg_dl"] / unit.mg_dl, unit.decimals),
        row("Corrections an hour while high", habits["high_checks_per_hour"], 2),
    ]
    hours = (fit.history.start_minute_of_day + fit.minutes) // 60 % 24
    middles = 60 * np.unique(hours) + 30

    def by_hour(name: str) -> Markup:
        column, color = _DRIFTS[name]
        means = pd.DataFrame(fit.days[column]).groupby(hours).mean()
        low, middle, high = np.quantile(means, (0.05, 0.5, 0.95), axis=1)
        chart = Chart(time_axis(0, DAY_MIN), Axis(0, 2, _FACTOR_TICKS), name, size=(520, 170))
        chart.band(middles, low, high, color)
        chart.line(middles, middle, color)
        return page.figure(f"{name} by time of day", chart)

    return page.section(
        "What was inferred",
        "Each member has days of its own, and each follows the readings. Liver output also stands "
        "for exercise, stress, fat and protein, which the fit does not see.",
        page.table(("", "Median", "90% of members"), rows),
        page.columns(2, *map(by_hour, _DRIFTS)),
    )


def _days(fit: Fit, unit: Unit) -> Markup:
    history, log, figures = fit.history, fit.log, []
    top_mg_dl = glucose_top_mg_dl(history.reading_mg_dl.max())
    low, high = np.quantile(fit.glucose_mg_dl, (0.05, 0.95), axis=1)
    amounts = {
        "carbs_g": np.bincount(log.meal_tick, log.meal_g, len(log)),
        "bolus_u": log.bolus_u,
        "basal_u": log.basal_u_h / HOUR_TICKS * (not history.insulin.is_basal_guessed),
        "long_acting_u": log.long_acting_u,
    }
    # A sliver of a day, such as the closing midnight, gets no chart.
    midnight = 30 - (history.start_minute_of_day + 30) % DAY_MIN
    for first in range(midnight, history.minutes - 30, DAY_MIN):
        x = time_axis(first, first + DAY_MIN, history.start_minute_of_day)
        date = history.start + pd.Timedelta(minutes=first)
        title = f"{date:%a} {date.day} {date:%b}"
        chart = glucose_chart(x, f"Readings and fit on {title}", top_mg_dl, unit, (520, 220))
        day = slice(max(-(-first // TICK_MIN), 0), first // TICK_MIN + DAY_TICKS)
        read = (history.reading_minute >= x.low) & (history.reading_minute < x.high)
        minutes, best = fit.minutes[day], fit.days[:, day, 0]
        chart.band(minutes, low[day], high[day], _FITTED)
        chart.points(history.reading_minute[read], history.reading_mg_dl[read], INK, 2.2, 0.6)
        chart.line(minutes, fit.glucose_mg_dl[day, 0], _FITTED)
        doses = dose_chart(x, minutes, {n: v[day].tolist() for n, v in amounts.items()}, TICK_MIN)
        figures.append(page.figure(title, chart, doses, _inferred_chart(x, minutes, best)))
    return page.section(
        "Day by day",
        "Under each day are the logged meals and doses, and then what the best fit infers. The "
        "band holds 90% of the members, who also differ in their sensor's bias.",
        page.legend({"Readings": INK, "Best fit": _FITTED}),
        page.legend(dose_colors([name for name, values in amounts.items() if values.any()])),
        page.legend({name: color for name, (_, color) in (_FOODS | _DRIFTS).items()}),
        page.columns(2, *figures),
    )


def _inferred_chart(x: Axis, minutes: Floats, days: Floats) -> Chart:
    """Draw the drifts, and under them the food."""
    x, y = Axis(x.low, x.high, dict.fromkeys(x.ticks, "")), Axis(_FLOOR, 2.5, _FACTOR_TICKS)
    chart = Chart(x, y, "Inferred drift and food", size=(520, 110), margins=(4, 16, 4, 40))
    chart.text(x.low, _FLOOR + 0.5, "g", INK, "end", (-7, 0))
    for column, color in _DRIFTS.values():
        chart.line(minutes[::3], days[column, ::3], color, 1.2)
    for column, color in _FOODS.values():
        # Food in neighbouring half hours is one meal.
        lasts = np.convolve(days[column] >= 1, np.ones(HOUR_TICKS // 2 + 1))[: len(minutes)] > 0
        meals = [m for m in stretches(lasts) if days[column, m].sum() >= _SMALLEST_SHOWN_G]
        at, sizes_g = (
            minutes[[m.start for m in meals]],
            np.array([days[column, m].sum() for m in meals]),
        )
        tops = _FLOOR + np.minimum(sizes_g / 50, 1.0)
        draw_stems(chart, at, _FLOOR, tops, color)
        for meal in well_spaced(chart, at, sizes_g):
            chart.text(at[meal], tops[meal] + 0.35, f"{sizes_g[meal]:.0f}", color)
    return chart


def _parameters(fit: Fit) -> Markup:
    def rows(determined: bool) -> list[list[str | Cell]]:
        chosen = fit.parameters[fit.parameters["determined"] == determined]
        abouts = [fit.model.parameters[name] for name in chosen.index]
        return [
            [
                Cell(str(name), "" if about.unit == "1" else about.unit),
                about.description.split(" (")[0],
                f"{row['best']:.3g}",
                f"{row['low']:.3g} to {row['high']:.3g}",
                f"{row['population']:.3g}",
                f"{row['spread_left']:.0%}",
            ]
            for (name, row), about in zip(chosen.iterrows(), abouts, strict=True)
        ]

    header = ("Parameter", "Meaning", "Best fit", "90% of members", "Population", "Spread left")
    tables = {"Determined by the data": rows(True), "Not determined by the data": rows(False)}
    return page.section(
        "Parameters",
        "Spread left is the uncertainty after the fit as a share of that before it. Above "
        f"{UNDETERMINED:.0%}, the value says more about the population than about this person.",
        *(
            page.folded(f"{title}: {len(body)}", page.table(header, body, n_labels=2), is_open=True)
            for title, body in tables.items()
            if body
        ),
    )


def _therapy(fit: Fit, unit: Unit) -> Markup:
    def row(label: str, name: str, shown_unit: str, divisor: float = 1) -> list[str]:
        median = np.median(getattr(fit.cohort.profile, name)) / divisor
        return [label, fit.therapy_sources[name], f"{median:.3g} {shown_unit}"]

    rows = [
        row("Basal rate", "basal_u_h", "U/h"),
        row("Carb ratio", "carb_ratio_g_u", "g/U"),
        row("Correction factor", "correction_mg_dl_u", f"{unit.name} per U", unit.mg_dl),
    ]
    return page.section(
        "Therapy profile",
        "What controllers are told in a simulation: the record's settings where it shows them, "
        "and otherwise those that the fit or dose trials on the members give. It is not "
        "dosing advice.",
        page.table(("Setting", "Source", "Median"), rows, n_labels=2),
    )
