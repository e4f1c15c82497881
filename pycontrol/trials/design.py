"""Turns a study's design into arms that can run, or refuses it before anything has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Cohort, are_one_person
from cosim.cohorts.covariates import covariate_column
from cosim.cohorts.habits import HABITS
from cosim.cohorts.people import habits_of
from cosim.cohorts.variation import scaled
from cosim.errors import InputError, suggest
from cosim.files.settings import clock_text
from cosim.master.setup import TherapyChange, World
from cosim.outcomes.periods import PERIOD_COLUMN, RUN_IN, Period, period_columns
from cosim.outcomes.plan import Analysis, subgroups_of
from cosim.outcomes.scoring import Scoring
from cosim.outcomes.table import COLUMNS, PERSON_COLUMNS
from pycontrol.plugins.arm import Arm, make_arm
from pycontrol.plugins.registry import suit
from pycontrol.protocol import needs_of
from pycontrol.trials.arms import SETUP_KEYS, ArmChoice, Treatment
from pycontrol.trials.changes import InTurn
from pycontrol.trials.study import Study

Loaded = Callable[[Treatment], Any]  # Gives a treatment's controller.


class _Phase(NamedTuple):
    minute: int
    treatment: Treatment  # The one that named the controller.
    insulin: str


def design_arms(study: Study, worlds: Sequence[World], loaded: Loaded) -> list[Arm]:
    """Return the arms by model, then in the study's order."""
    arms: list[Arm] = []
    for world in _with_same_covariates(worlds, study.analysis):
        scoring = _scoring(study, world)
        for choice in study.controllers:
            arms.append(_arm(study, choice, world, loaded, scoring))
            # An arm's own scenario must not move the days that are scored.
            scoring = scoring.model_copy(update={"from_day": arms[-1].scoring.from_day})
    if len({bool(arm.world.scenario.habits) for arm in arms}) > 1:
        raise InputError(
            "People have habits in some arms' scenarios and not in others. Give all of them "
            "habits, and set to 0 those that an arm should lack."
        )
    if len(starts := sorted({arm.world.scenario.start for arm in arms})) > 1:
        raise InputError(
            f"The arms' scenarios start at {' and '.join(map(clock_text, starts))}, so their days "
            "cannot be compared. Give all of them the same 'start'."
        )
    columns = outcome_columns(arms[0])
    if study.analysis:
        _check_plan(study, study.analysis, arms, columns)
    return arms


def outcome_columns(arm: Arm) -> list[str]:
    """Return the outcomes that are numbers."""
    periods = arm.scoring.spans(arm.n_samples, arm.world.interval_min)
    own = [name for name in COLUMNS if name != "cvga_zone"]
    return [*own, *PERSON_COLUMNS * bool(arm.world.scenario.habits), *period_columns(list(periods))]


def _scoring(study: Study, world: World) -> Scoring:
    scoring = study.scoring
    if not study.run_in:
        return scoring
    days = study.run_in.days
    if days >= world.days:
        raise InputError(
            f"The run-in of {days} days leaves nothing of the study's {world.days:g}. "
            "'days' includes the run-in: raise it."
        )
    if "from_day" not in scoring.model_fields_set:
        scoring = scoring.model_copy(update={"from_day": float(days)})
    if not days <= scoring.from_day < (scoring.to_day or np.inf):
        raise InputError(f"Scoring must follow the run-in of {days} days. Mend 'scoring'.")
    if own := next((period for period in scoring.periods if period.name == RUN_IN), None):
        if not own.days or own.days[1] > days:
            raise InputError(
                f"The period '{RUN_IN}' must end with the run-in, by day {days}. "
                "Give it such 'days', or another name."
            )
        return scoring
    periods = (Period(name=RUN_IN, days=(1, days)), *scoring.periods)
    return scoring.model_copy(update={"periods": periods})


def _arm(study: Study, choice: ArmChoice, world: World, loaded: Loaded, scoring: Scoring) -> Arm:
    with _in_arm(choice):
        world = _own_world(choice, world)
        phases = _phases(study, choice, world)
    if len(phases) > 1 and not world.setup.step_min:  # One clock serves them all.
        steps = (needs_of(suit(loaded(p.treatment), world, choice.label)).step_min for p in phases)
        world = world.using(step_min=next(filter(None, steps), None))

    def alone(phase: _Phase) -> Arm:
        wanted = {"insulin": phase.insulin, "therapy": phase.treatment.therapy}
        own = {key: v for key, v in wanted.items() if v and v != getattr(world.setup, key)}
        name, controller = phase.treatment.controller_name, loaded(phase.treatment)
        with _in_arm(choice) if len(phases) > 1 or own or choice.name else nullcontext():
            return make_arm(world.using(**own) if own else world, controller, name, scoring)

    arms = list(map(alone, phases))
    if len(arms) == 1:
        return replace(arms[0], name=choice.label)
    changes = [
        TherapyChange(phase.minute, arm.world.setup.therapy or "pump", phase.insulin)
        for phase, arm in zip(phases, arms, strict=True)
    ]
    # A controller that stays in charge is not started again.
    who = [(each.use, each.options, each.therapy) for _, each, _ in phases]
    turns = [i for i in range(len(who)) if i == 0 or who[i] != who[i - 1]]
    controller = arms[0].controller
    if len(turns) > 1:
        minutes = tuple(phases[i].minute for i in turns)
        controller = InTurn(tuple(arms[i].controller for i in turns), minutes)
    world = arms[0].world.changing(changes)
    return replace(arms[0], world=world, controller=controller, name=choice.label)


@contextmanager
def _in_arm(choice: ArmChoice) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Arm '{choice.label}': {error}") from None


def _phases(study: Study, choice: ArmChoice, world: World) -> list[_Phase]:
    phases, usual = [], world.setup.insulin
    if run_in := study.run_in:
        phases.append(_Phase(0, run_in, run_in.insulin or usual))
    phases.append(_Phase(run_in.days * DAY_MIN if run_in else 0, choice, choice.insulin or usual))
    for change in choice.changes:
        last, minute = phases[-1], (change.day - 1) * DAY_MIN
        if not last.minute < minute < world.days * DAY_MIN:
            raise InputError(
                f"its change on day {change.day} should fall from day {last.minute // DAY_MIN + 2} "
                f"to day {world.days:g}. Days count from the start, with any run-in."
            )
        treatment = last.treatment if change.use is None else change
        phases.append(_Phase(minute, treatment, change.insulin or last.insulin))
    return phases


def _own_world(choice: ArmChoice, world: World) -> World:
    if own := {key: value for key in SETUP_KEYS if (value := getattr(choice, key)) is not None}:
        world = world.using(days=world.days, **own)
    if not (choice.habits or choice.parameters or choice.scale):
        return world
    scenario = world.scenario
    habits = choice.habits.model_dump(exclude_none=True) if choice.habits else {}
    if (habits or choice.scale.keys() & HABITS) and not scenario.habits:
        raise InputError(
            f"it changes habits, but nobody has any in the scenario '{scenario.name}'. "
            'Use scenario = "free-living".'
        )
    # What the scenario sets for all goes into the cohort, where the arm can vary it.
    cohort, shared = world.cohort.setting(scenario.parameters | choice.parameters), None
    if scenario.habits:
        shared = scenario.habits.model_copy(update=habits)
        traits = habits_of(cohort)
        for name in choice.scale.keys() & traits.keys():
            if (value := getattr(shared, name)) is not None:
                traits[name] = np.full(len(cohort), value)
                shared = shared.model_copy(update={name: None})
        cohort = replace(cohort, traits={**cohort.traits, **traits})
    cohort = scaled(world.model, cohort, choice.scale)
    scenario = scenario.model_copy(update={"parameters": {}, "habits": shared})
    return replace(world, cohort=cohort).using(scenario=scenario)


def _with_same_covariates(worlds: Sequence[World], plan: Analysis | None) -> list[World]:
    """All outcomes must have the same columns, with those that the subgroups go by."""
    tables = [dict(world.cohort.covariates) for world in worlds]
    for name in plan.subgroups if plan else ():
        if not PERIOD_COLUMN.fullmatch(name.lower()):
            for world, table in zip(worlds, tables, strict=True):
                table[covariate_column(name)] = _described_by(world.cohort, name)
    columns = {name: values for table in tables for name, values in table.items()}
    if not columns:
        return list(worlds)
    return [
        replace(w, cohort=replace(w.cohort, covariates=_completed(table, columns, len(w.cohort))))
        for w, table in zip(worlds, tables, strict=True)
    ]


def _described_by(cohort: Cohort, name: str) -> Any:
    known = cohort.columns() | vars(cohort.profile)
    alike = [each for each in known if covariate_column(each) == covariate_column(name)]
    if not alike:
        raise InputError(
            f"'analysis.subgroups': the cohort does not say anyone's '{name}'. "
            f"{suggest(name, [*cohort.covariates, *known])} A cohort file can add covariates."
        )
    return known[name if name in alike else alike[0]]


def _completed(own: Mapping[str, Any], columns: Mapping[str, Any], size: int) -> dict[str, Any]:
    for name, values in own.items():
        if (values.dtype == object) != (columns[name].dtype == object):
            raise InputError(f"'{name}' holds numbers in one cohort and text in another. Mend one.")
    return {
        name: own.get(name, np.full(size, "" if like.dtype == object else np.nan, like.dtype))
        for name, like in columns.items()
    }


def _run_in_columns(study: Study, arm: Arm) -> list[str]:
    """Return the outcomes of the periods that end within the run-in."""
    last = study.run_in.days if study.run_in else 0
    spans = arm.scoring.spans(arm.n_samples, arm.world.interval_min)
    return period_columns([name for name, (p, _) in spans.items() if p.days and p.days[1] <= last])


def _check_plan(study: Study, plan: Analysis, arms: Sequence[Arm], columns: Sequence[str]) -> None:
    plan.comparisons([choice.label for choice in study.controllers])
    plan.check_outcomes(columns)
    baseline = _run_in_columns(study, arms[0])
    for arm in arms[:: len(study.controllers)]:
        cohort = arm.world.cohort
        if len(cohort) * study.repeats < 2:
            raise InputError("An analysis needs more than one run in an arm. Add patients.")
        if len(cohort) > 1 and are_one_person(cohort.names):
            raise InputError(
                "These patients are fits to one person, so tests across them would mean nothing. "
                "Remove 'analysis': the report shows how the members differ."
            )
        for name, cuts in plan.subgroups.items():
            if (column := covariate_column(name)) in cohort.covariates:
                subgroups_of(name, pd.Series(cohort.covariates[column]), cuts)
            elif name.lower() not in baseline:
                raise InputError(
                    f"'analysis.subgroups': '{name}' is not known before the arms begin. Name a "
                    f"covariate or, with a run-in, one of its outcomes, such as tir_{RUN_IN}."
                )
