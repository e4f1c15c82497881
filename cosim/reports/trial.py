"""The report of a trial, from its outcomes, the summary of its traces and the facts of the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from markupsafe import Markup

from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.outcomes.scoring import WHOLE_RUN, Scoring
from cosim.reports import analysis, analysis_breakdown, page, sections
from cosim.reports.by_week import by_week
from cosim.reports.citations import citations
from cosim.reports.metrics import MG_DL, Unit
from cosim.reports.recorded import recorded_variables
from cosim.reports.sections import LIMITED, REPORT_COLUMNS, Arm, split_arms
from cosim.reports.trace_summary import TraceSummary, percentile_bands
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    name: str  # As in the traces, and in the outcomes' `model` column if there is one.
    engine: str
    hash: str = ""
    family: str | None = None  # The built-in model that it extends, for the citations.
    engine_gap_mg_dl: float | None = None


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    models: Sequence[ModelFacts]
    title: str = "In silico trial"
    settings: Mapping[str, str] = field(default_factory=dict)  # Such as {"Sensor": "dexcom-g6"}.
    scoring: Scoring = WHOLE_RUN
    # For the citations: built-in parts that run under another name, such as a renamed controller.
    parts: Sequence[str] = ()
    is_idealised: bool = False  # Whether the scenario lacks habits.
    unit: Unit = MG_DL  # In which the report shows glucose.


_IDEALISED = (
    "Meals and doses follow a script here, and nobody answers a high or a low as a person would. "
    "That suits comparing controllers, but such runs flatter time in range, and do not predict a "
    "clinical trial. For that, run the study free-living."
)
LOST_BASAL = "No basal insulin"  # Among the settings, if a device rounds some to 0.
_OFTEN_LIMITED_DAY = 0.1  # A heavy eater meets the bolus limit now and then, under any controller.


def write_report(
    path: Path,
    outcomes: pd.DataFrame,
    traces: TraceSummary,
    facts: RunFacts,
    findings: analysis.Findings | None = None,
) -> None:
    """Write the report as one HTML file.

    `outcomes` needs the `REPORT_COLUMNS`, and `model` if the trial has several. The first
    controller is the baseline of the comparisons. A planned analysis's `findings` come first.
    """
    if missing := [name for name in REPORT_COLUMNS if name not in outcomes]:
        raise InputError(f"The outcomes lack {', '.join(missing)}. Run the trial again.")
    if outcomes.empty:
        raise InputError("There are no outcomes to report. Run the trial first.")
    arms = split_arms(outcomes, traces, facts.models[0].name, facts.unit)
    models = {arm.model: [a for a in arms if a.model == arm.model] for arm in arms}

    blocks = [
        page.aside("An idealised protocol", _IDEALISED) if facts.is_idealised else Markup(),
        _failure_notice(outcomes, facts.unit),
        analysis.primary_outcome(findings, arms) if findings else Markup(),
        sections.summary(arms),
        _limit_notice(arms),
        page.notice(facts.settings[LOST_BASAL]) if LOST_BASAL in facts.settings else "",
        sections.what_people_did(arms),
        sections.time_in_ranges(arms),
        analysis_breakdown.targets_met(arms),
        analysis_breakdown.by_period(arms, facts.scoring),
        analysis_breakdown.adverse_events(arms, facts.scoring),
    ]
    if findings:
        blocks += (
            analysis.secondary_outcomes(findings, facts.unit),
            analysis.subgroups(findings, arms),
            analysis.sample_sizes(findings, arms),
        )
    if len(models) == 1:
        blocks += _model_sections(arms)
    else:
        blocks.append(sections.across_models(arms))
        blocks += (
            page.folded(f"On {model}", *_model_sections(own), is_open=i == 0)
            for i, (model, own) in enumerate(models.items())
        )
    page.write_page(path, facts.title, _subtitle(arms, facts), [*blocks, *_provenance(arms, facts)])


def _model_sections(arms: Sequence[Arm]) -> list[Markup]:
    return [
        _titration(arms),
        sections.glucose_over_time(arms),
        recorded_variables(arms),
        sections.differences(arms),
        sections.variability_grids(arms),
        sections.worst_patients(arms),
    ]


def _titration(arms: Sequence[Arm]) -> Markup:
    bands = {
        (arm.controller, arm.color): percentile_bands(counts).reshape(5, 2, -1)
        for arm in arms
        if arm.traces and (counts := arm.traces.by_week) is not None
    }
    has_doses = any(np.nan_to_num(each[:, 0]).any() for each in bands.values())
    return by_week(bands if has_doses else {}, arms[0].unit)


def _subtitle(arms: Sequence[Arm], facts: RunFacts) -> str:
    runs = {arm.model: arm.runs for arm in arms}
    parts = [
        arms[0].model if len(runs) == 1 else page.counted(len(runs), "model"),
        page.counted(sum(each["patient"].nunique() for each in runs.values()), "patient"),
    ]
    if (n_repeats := arms[0].runs["repeat"].nunique()) > 1:
        parts.append(page.counted(n_repeats, "repeat"))
    if arms[0].traces:
        parts.append(page.counted(arms[0].traces.duration_min / DAY_MIN, "day"))
    scoring = facts.scoring
    scored = "scored on " + ("CGM readings" if scoring.glucose == "cgm" else "true plasma glucose")
    if scoring.from_day:
        skipped = "day" if scoring.from_day == 1 else page.counted(scoring.from_day, "day")
        scored += f" after the first {skipped}"
    if scoring.to_day:
        scored += f" to the end of day {scoring.to_day:g}"
    return " · ".join([*parts, scored])


def _failure_notice(outcomes: pd.DataFrame, unit: Unit) -> Markup:
    if not (n_failed := np.count_nonzero(outcomes["failed"])):
        return Markup()
    return page.notice(
        f"{n_failed:,} of {page.counted(len(outcomes), 'run')} failed: glucose left "
        f"{unit.show(LOWEST_MG_DL)}–{unit.show(HIGHEST_MG_DL)} {unit.name}. The rest of such a "
        "run counts at the limit that it crossed, unless a section says otherwise."
    )


def _limit_notice(arms: Sequence[Arm]) -> Markup:
    limited = [arm for arm in arms if LIMITED in arm.runs and arm.runs[LIMITED].any()]
    if not limited:
        return Markup()
    counts = (
        f"{arm.runs[LIMITED].mean():.3g} under {sections.arm_name(arm, arms)}, in "
        f"{np.count_nonzero(arm.runs[LIMITED] > 0):,} of {page.counted(len(arm.runs), 'run')}"
        for arm in limited
    )
    text = (
        "Some doses were larger than the pump or pen can give, and were cut to its limit. "
        f"Per patient and day: {'; '.join(counts)}."
    )
    is_often = any(arm.runs[LIMITED].mean() >= _OFTEN_LIMITED_DAY for arm in limited)
    return page.notice(text) if is_often else page.aside("Dose limits", text)


def _provenance(arms: Sequence[Arm], facts: RunFacts) -> list[Markup]:
    engines = page.table(
        ["Model", "Hash", "Engine", "Largest gap to the FMU on replay"],
        ([m.name, m.hash[:12] or "–", m.engine, _replay_gap(m, facts.unit)] for m in facts.models),
        n_labels=4,
    )
    return [
        page.section("How it was run", "", page.facts(facts.settings), engines),
        page.section("Papers to cite", "", page.bullets(citations(_parts_used(arms, facts)))),
    ]


def _parts_used(arms: Sequence[Arm], facts: RunFacts) -> list[str]:
    models = [model.family or model.name for model in facts.models]
    used = [*models, *facts.parts, *(arm.controller for arm in arms)]
    used += (name for value in facts.settings.values() for name in value.split(","))
    runs = (run for arm in arms if arm.traces for run in arm.traces.worst)
    if any(any(run.amounts.get("long_acting_u", ())) for run in runs):
        used.append("long-acting")
    return used


def _replay_gap(model: ModelFacts, unit: Unit) -> str:
    if model.engine_gap_mg_dl is not None:
        return f"{model.engine_gap_mg_dl / unit.mg_dl:.2g} {unit.name}"
    return "not replayed" if model.engine == "lockstep" else "none: the FMU itself ran"
