"""The sections of a trial's report, from its outcomes and the summary of its traces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from markupsafe import Markup

from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import are_one_person
from cosim.outcomes.comparison import Estimate, estimate, independent_values, paired_differences
from cosim.reports import page
from cosim.reports.glucose_charts import (
    bands_chart,
    dose_chart,
    dose_colors,
    glucose_chart,
    glucose_top_mg_dl,
    time_axis,
)
from cosim.reports.metrics import MG_DL, Metric, Unit, metrics
from cosim.reports.outcome_charts import (
    Interval,
    cvga_chart,
    interval_chart,
    range_bars,
    range_legend,
)
from cosim.reports.page import Cell
from cosim.reports.svg import ALERT, Axis, Chart, series_color
from cosim.reports.trace_summary import (
    DAY_BIN_MIN,
    N_WORST,
    ArmTraces,
    TraceSummary,
    WorstRun,
    percentile_bands,
)

# All that a report reads of the outcomes, so a large trial need not load the rest.
REPORT_COLUMNS = (
    *("controller", "patient", "repeat", "failed", "p2_5_mg_dl", "p97_5_mg_dl"),
    *metrics(),
)
LIMITED = "limited_doses_day"  # Read too, where a run recorded it.


_HEADLINE = ("tir", "tbr70", "tbr54", "tar180", "tar250", "mean_mg_dl", "cv", "insulin_u_day")
_COMPARED = ("tir", "tbr70", "tbr54", "tar180", "mean_mg_dl", "gri")
_CHARTED = ("tir", "tbr70", "tar180")
_DONE = {
    "treatments_day": Metric("Lows treated", "per day", decimals=2),
    "treatment_g_day": Metric("Eaten for lows", "g/day"),
    "corrections_day": Metric("Corrections", "per day", decimals=2),
    "correction_u_day": Metric("Correction insulin", "U/day"),
    "alarms_day": Metric("Alarms", "per day", decimals=2),
    "set_changes_day": Metric("Set changes", "per day", decimals=2),
}
_MOST_FOR_ALL_PAIRS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Arm:
    model: str
    controller: str
    color: str
    runs: pd.DataFrame
    patients: pd.DataFrame  # Each metric, with a patient's repeats averaged.
    traces: ArmTraces | None
    unit: Unit  # In which the report shows glucose.


def split_arms(
    outcomes: pd.DataFrame, traces: TraceSummary, only_model: str, unit: Unit = MG_DL
) -> list[Arm]:
    """Return the arms in order of appearance. Without a `model` column all are `only_model`'s."""
    controller_of, controllers = pd.factorize(outcomes["controller"])
    model_of, models = pd.factorize(outcomes.get("model", pd.Series([only_model])))
    arm_of = model_of * len(controllers) + controller_of
    arms = []
    for arm in np.unique(arm_of):
        rows = np.flatnonzero(arm_of == arm)
        # A slice shares the table's memory, which counts at a million runs.
        in_a_row = rows[-1] - rows[0] == len(rows) - 1
        runs = outcomes.iloc[rows[0] : rows[-1] + 1] if in_a_row else outcomes.iloc[rows]
        model, controller = divmod(int(arm), len(controllers))
        names = str(models[model]), str(controllers[controller])
        arms.append(
            Arm(
                model=names[0],
                controller=names[1],
                color=series_color(controller),
                runs=runs,
                patients=independent_values(runs, list(metrics())),
                traces=traces.arms.get(names),
                unit=unit,
            )
        )
    return arms


def summary(arms: Sequence[Arm]) -> Markup:
    several_models, shown = _has_several_models(arms), metrics(arms[0].unit)
    header: list[str | Cell] = [
        "Controller",
        *(Cell(shown[k].label, shown[k].goal or shown[k].unit) for k in _HEADLINE),
        Cell("Failed", "runs"),
    ]
    rows = [
        [
            Cell(arm.controller, f"on {arm.model}" if several_models else "", color=arm.color),
            *(mean_and_sd(shown[name], arm.patients[name]) for name in _HEADLINE),
            _failures(arm),
        ]
        for arm in arms
    ]
    everything = page.table(
        ["Metric", *(Cell(arm_name(arm, arms), color=arm.color) for arm in arms)],
        (
            [
                Cell(metric.label, metric.unit),
                *(mean_and_sd(metric, a.patients[name]) for a in arms),
            ]
            for name, metric in shown.items()
        ),
    )
    spread = (
        "Mean ± standard deviation across patients, or across repeats if there is one patient. "
    )
    return page.section(
        "Summary",
        (spread if any(len(arm.runs) > 1 for arm in arms) else "")
        + f"Glucose is in {arms[0].unit.name}. "
        "A tick means that the consensus target for most adults is met.",
        page.table(header, rows),
        page.folded("All metrics", everything),
    )


def what_people_did(arms: Sequence[Arm]) -> Markup:
    if not _DONE.keys() <= set(arms[0].runs.columns):
        return Markup()
    rows = []
    for arm in arms:
        people = independent_values(arm.runs, list(_DONE))
        cells = (mean_and_sd(about, people[name]) for name, about in _DONE.items())
        rows.append([Cell(arm_name(arm, arms), color=arm.color), *cells])
    return page.section(
        "What the people did",
        "People treat their own lows and correct their own highs. The results above include that "
        "work, so a controller that needs less of it is better.",
        page.table(["Controller", *(Cell(m.label, m.unit) for m in _DONE.values())], rows),
    )


def time_in_ranges(arms: Sequence[Arm]) -> Markup:
    rows = [(arm_name(arm, arms), {k: arm.patients[k].mean() for k in _HEADLINE}) for arm in arms]
    return page.section(
        "Time in ranges",
        "The targets for lows and highs are met when the green bar reaches past both dashed lines.",
        page.to_fit(partial(range_bars, rows)),
        range_legend(arms[0].unit),
    )


def across_models(arms: Sequence[Arm]) -> Markup:
    """Show how much each controller's result depends on the physiology."""
    figures, shown = [], metrics(arms[0].unit)
    for controller in dict.fromkeys(arm.controller for arm in arms):
        own = [arm for arm in arms if arm.controller == controller]
        charts = (
            interval_chart(
                [
                    Interval(arm.model, estimate(arm.patients[name].to_numpy()), arm.color)
                    for arm in own
                ],
                f"{shown[name].label}, %",
                shown[name].target,
                span=_span(arms, name),
            )
            for name in _CHARTED
        )
        figures.append(page.figure(controller, page.columns(3, *charts), color=own[0].color))
    return page.section(
        "Each controller across models",
        "Means with 95% intervals across patients; the dashed line is the target. Each model has "
        "its own patients, so these comparisons are not paired.",
        *figures,
    )


def differences(arms: Sequence[Arm]) -> Markup:
    """Compare the controllers of one model."""
    if len(arms) < 2:
        return Markup()
    few, shown = len(arms) <= _MOST_FOR_ALL_PAIRS, metrics(arms[0].unit)
    pairs = list(combinations(arms, 2)) if few else [(arms[0], arm) for arm in arms[1:]]
    names = arms[0].runs["patient"].unique()
    is_ensemble = len(names) > 1 and are_one_person(names)
    compare = _spread_of_members if is_ensemble else paired_differences
    found = [
        (f"{b.controller} − {a.controller}", b.color, compare(b.runs, a.runs, _COMPARED))
        for a, b in pairs
    ]
    header = [
        Cell(m.label, "% points" if m.unit == "%" else m.unit)
        for m in (shown[name] for name in _COMPARED)
    ]
    rows = (
        [Cell(label), *(_difference(shown[name], each[name]) for name in _COMPARED)]
        for label, _, each in found
    )

    def chart(name: str, width: int) -> Chart:
        intervals = [Interval(label, each[name], color) for label, color, each in found]
        return interval_chart(intervals, f"{shown[name].label}, % points", 0, width=width)

    charts = (page.to_fit(partial(chart, name), 520) for name in _CHARTED[:2])
    basis = "Means with 95% t intervals, uncorrected for multiple comparisons. " + (
        "With one patient, intervals are across repeats and hold for that patient alone."
        if len(names) == 1
        else "Each patient's repeats are averaged first, so intervals are across patients."
    )
    if is_ensemble:
        basis = "The patients are fits to one person, so each is a 90% interval for that person."
    basis += " A tick or cross marks a gain or loss whose interval excludes zero."
    if len(arms[0].runs) == 1:
        basis = "One run may differ by chance: add patients or --repeats for intervals."
    return page.section(
        "Paired differences",
        f"Every arm has the same patients and random draws. {basis}",
        page.table(["Difference", *header], rows),
        page.figure("", page.columns(2, *charts)),
    )


def variability_grids(arms: Sequence[Arm]) -> Markup:
    figures = (
        page.figure(
            arm.controller,
            cvga_chart(
                arm.runs["p2_5_mg_dl"].to_numpy(),
                arm.runs["p97_5_mg_dl"].to_numpy(),
                arm.color,
                arm.unit,
            ),
            color=arm.color,
        )
        for arm in arms
    )
    return page.section(
        "Control variability (CVGA)",
        "Each dot is a run, placed by its lows and highs. Zone A is accurate control, B benign "
        "deviation, C over-correction, D failure to deal with lows or highs, and E erroneous "
        "control.",
        page.columns(3, *figures),
    )


def _spread_of_members(
    runs: pd.DataFrame, baseline: pd.DataFrame, metrics: Sequence[str]
) -> dict[str, Estimate]:
    """More members say no more about the person, so this interval does not narrow with them."""
    new, old = (each.groupby("patient")[list(metrics)].mean() for each in (runs, baseline))
    return {
        str(name): Estimate(change.mean(), *member_interval(change.dropna()), len(change))
        for name, change in (new - old).items()
    }


def member_interval(values: "pd.Series[float]") -> tuple[float, float]:
    """Return where a further member would fall 9 times in 10. Usual quantiles are too narrow."""
    low, high = np.quantile(values if len(values) else np.nan, (0.05, 0.95), method="weibull")
    return float(low), float(high)


def _has_several_models(arms: Sequence[Arm]) -> bool:
    return any(arm.model != arms[0].model for arm in arms)


def arm_name(arm: Arm, arms: Sequence[Arm]) -> str:
    return f"{arm.controller} on {arm.model}" if _has_several_models(arms) else arm.controller


def _span(arms: Sequence[Arm], name: str) -> tuple[float, float]:
    """Return what an axis must cover to serve every controller."""
    ends = [
        end for arm in arms for end in estimate(arm.patients[name].to_numpy())[:3] if end == end
    ]
    ends.append(metrics()[name].target or 0)
    return max(0, min(ends)), min(100, max(ends))


def mean_and_sd(metric: Metric, values: "pd.Series[float]") -> Cell:
    sd = values.std()
    return metric.cell(values.mean(), "" if np.isnan(sd) else f"± {metric.show(sd)}")


def _failures(arm: Arm) -> Cell:
    n_failed = np.count_nonzero(arm.runs["failed"])
    return Cell(f"{n_failed:,}", f"of {len(arm.runs):,}", "bad" if n_failed else None)


def _difference(metric: Metric, difference: Estimate) -> Cell:
    text = metric.show(difference.mean, signed=True)
    if np.isnan(difference.low):
        return Cell(text)
    interval = f"({metric.show(difference.low)} to {metric.show(difference.high)})"
    if not metric.better or difference.low <= 0 <= difference.high:
        return Cell(text, interval)
    return Cell(text, interval, "good" if metric.better * difference.mean > 0 else "bad")


def glucose_over_time(arms: Sequence[Arm]) -> Markup:
    traced = {arm: arm.traces for arm in arms if arm.traces}
    if not traced:
        return Markup()
    over_time = {arm: percentile_bands(traces.over_time) for arm, traces in traced.items()}
    top = glucose_top_mg_dl(max(np.nan_to_num(bands).max() for bands in over_time.values()))
    alone = len(traced) == 1 and traced[next(iter(traced))].duration_min < 2 * DAY_MIN

    figures = []
    for arm, traces in traced.items():
        x = time_axis(0, traces.duration_min, traces.start_minute_of_day)
        views = [("whole run", x, traces.bin_min, over_time[arm])]
        if traces.duration_min >= 2 * DAY_MIN:
            by_clock = percentile_bands(traces.over_day)
            views.append(("scored days pooled", time_axis(0, DAY_MIN), DAY_BIN_MIN, by_clock))
        for note, axis, bin_min, bands in views:
            about = f"Glucose under {arm.controller}"
            draw = partial(bands_chart, axis, about, top, arm.unit, bands, bin_min, arm.color)
            chart = page.to_fit(draw) if alone else draw(520)
            figures.append(page.figure(arm.controller, chart, note=note, color=arm.color))
    return page.section(
        "Glucose over time",
        "The median of all runs, with the 25th to 75th and the 5th to 95th percentiles."
        if any(len(arm.runs) > 1 for arm in arms)
        else "",
        page.columns(1 if alone else 2, *figures),
    )


def worst_patients(arms: Sequence[Arm]) -> Markup:
    worst = [(arm, arm.traces) for arm in arms if arm.traces]
    runs = [run for _, traces in worst for run in traces.worst]
    if not runs:
        return Markup()
    top = glucose_top_mg_dl(max(np.nan_to_num(run.glucose_mg_dl).max() for run in runs))
    given = {name for run in runs for name, values in run.amounts.items() if any(values)}
    legend = page.legend(dose_colors(given))
    if all(len(traces.worst) == 1 for _, traces in worst):
        return page.section(
            "Meals and doses",
            "Up to a day of the patient's worst run, around its failure or its deepest excursion.",
            legend,
            page.columns(
                N_WORST, *(_run(arm.controller, d.worst[0], d, top, arm) for arm, d in worst)
            ),
        )
    return page.section(
        "The worst patients",
        "Failed runs first, then by glycaemia risk index. Each shows up to a day around its "
        "failure or its deepest excursion.",
        legend,
        *(
            page.figure(
                arm.controller,
                page.columns(N_WORST, *(_run(r.patient, r, d, top, arm) for r in d.worst)),
                color=arm.color,
            )
            for arm, d in worst
        ),
    )


def _run(title: str, run: WorstRun, traces: ArmTraces, top_mg_dl: float, arm: Arm) -> Markup:
    glucose, interval = np.array(run.glucose_mg_dl), traces.interval_min
    minutes = run.first_minute + interval * np.arange(len(glucose), dtype=np.float64)
    clock = time_axis(minutes[0], minutes[-1] + interval, traces.start_minute_of_day)
    x = Axis(clock.low, clock.high, clock.ticks)
    chart = glucose_chart(x, f"Glucose of {run.patient}", top_mg_dl, arm.unit, (340, 190))
    chart.line(minutes, glucose, arm.color)
    if run.failed and len(known := np.flatnonzero(~np.isnan(glucose))):
        chart.points(minutes[known[-1]], glucose[known[-1]], ALERT, 9)

    day = int(np.median(minutes)) // DAY_MIN + 1
    scores = f"{run.tir:.0f}% in range, {run.tbr70:.1f}% low"
    result = f"failed {'low' if run.failed < 0 else 'high'}" if run.failed else scores
    return page.figure(
        title,
        chart,
        dose_chart(x, minutes, run.amounts, interval, width=340),
        note=f"{result} · repeat {run.repeat}, day {day}",
    )
