"""What is drawn anew for an episode: patient, scenario, start, and errors in the profile."""

from dataclasses import fields, replace
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from cosim.arrays import Integers
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Cohort, Profile, Roster
from cosim.errors import InputError, suggest
from cosim.files.keys import as_list
from cosim.files.settings import Settings
from cosim.master.master import Master
from cosim.master.setup import ScenarioChoice, World
from cosim.scenarios.scenario import Scenario

_START_EVERY_MIN = 15
_MOST_SD = 2.5
_ERROR_SHARES = {  # Of a `profile_error` that is one number.
    **dict.fromkeys(("weight_kg", "basal_u_h", "daily_dose_u"), 0.5),
    **dict.fromkeys(("carb_ratio_g_u", "correction_mg_dl_u"), 1.0),
}
LogSd = Annotated[float, Field(ge=0, le=2)]
Factors = Annotated[tuple[Annotated[float, Field(ge=0.01, le=100)], ...], Field(min_length=1)]
Listed = BeforeValidator(as_list)


class Draw(Settings):
    """Each list is drawn from evenly."""

    patient: Annotated[tuple[str, ...], Listed] | bool = False  # True: anyone in the cohort.
    scenario: Annotated[tuple[ScenarioChoice, ...], Listed] = ()
    start_mg_dl: Annotated[tuple[Annotated[float, Field(ge=40, le=400)], ...], Listed] = ()
    start_spread_min: int = Field(default=0, ge=0, le=720)  # A start is this early or late at most.
    # The SD of the logarithm of each setting's error, or a list of factors.
    profile_error: dict[str, LogSd | Factors] = {}

    @field_validator("patient")
    @classmethod
    def _names_someone(cls, patient: Any) -> Any:
        if patient == ():
            raise ValueError("the list is empty. Name a patient, or give True for the whole cohort")
        return patient

    @field_validator("profile_error", mode="before")
    @classmethod
    def _by_setting(cls, errors: Any) -> Any:
        if isinstance(errors, int | float):
            return {name: errors * share for name, share in _ERROR_SHARES.items() if errors}
        known = [field.name for field in fields(Profile)]
        for name in (name for name in errors if name not in known) if type(errors) is dict else ():
            raise ValueError(f"a profile has no '{name}'. {suggest(str(name), known)}")
        return errors


class Lottery:
    """Opens a master on newly drawn patients. `twins` neighbouring slots share each draw."""

    def __init__(self, draw: Draw, world: World, twins: int) -> None:
        self._draw, self._world, self._twins = draw, world, twins
        names = world.cohort.names
        rows = {name: row for row, name in enumerate(names)}
        listed = draw.patient if isinstance(draw.patient, tuple) else ()
        for name in (name for name in listed if name not in rows):
            raise InputError(f"The cohort has no patient '{name}' to draw. {suggest(name, names)}")
        self._rows = np.array([rows[name] for name in listed or names])
        worlds = [world.using(scenario=scenario) for scenario in draw.scenario] or [world]
        self._scenarios = [each.scenario for each in worlds]
        if any(scenario.parameters != world.scenario.parameters for scenario in self._scenarios):
            raise InputError(
                "The scenarios to draw from set different 'parameters'. Make an environment for "
                "each, or put the values in a cohort."
            )
        if draw.start_mg_dl and "fastingGlucose" not in world.model.parameters:
            raise InputError(
                f"{world.model.name} has no parameter 'fastingGlucose' to start from. Remove "
                "'start_mg_dl'."
            )
        if draw.start_mg_dl and "fastingGlucose" in world.scenario.parameters:
            raise InputError("The scenario sets 'fastingGlucose'. Remove that or 'start_mg_dl'.")

    def open(self, patients: Integers, seed: int, number: int) -> Master:
        """Return the draw of that `number`. `patients`, one for each group, may be replaced."""
        draw, groups = self._draw, len(patients)
        rng = np.random.default_rng([seed, number])
        repeats = np.arange(groups) // len(self._world.cohort)  # As in a trial.
        if draw.patient:  # A list may name a patient twice, who must not repeat the same days.
            patients, repeats = np.resize(rng.permutation(self._rows), groups), np.arange(groups)
        cohort = self._world.cohort.take(patients)
        cohort = replace(cohort, profile=self._with_errors(cohort.profile, rng))
        if draw.start_mg_dl:
            cohort = self._starting_at(cohort, rng.choice(draw.start_mg_dl, groups))
        scenarios = self._draw_scenarios(cohort, rng)
        own = np.arange(groups).repeat(self._twins)
        world = replace(self._world, cohort=cohort)
        return Master(world, own, repeats[own], [scenarios[group] for group in own])

    def _with_errors(self, profile: Profile, rng: np.random.Generator) -> Profile:
        wrong = {
            name: getattr(profile, name)
            * (
                rng.choice(error, len(profile))
                if isinstance(error, tuple)
                else np.exp(error * rng.standard_normal(len(profile)).clip(-_MOST_SD, _MOST_SD))
            )
            for name, error in self._draw.profile_error.items()
        }
        return replace(profile, **wrong)

    def _starting_at(self, cohort: Cohort, start_mg_dl: Any) -> Cohort:
        from cosim.cohorts.start import fasting_at

        # The scenario's parameters and the insulins also decide where a steady state exists.
        as_run = replace(self._world, cohort=cohort).patients(np.arange(len(cohort)))
        roster = fasting_at(self._world.model, Roster(cohort.names, as_run.parameters), start_mg_dl)
        start = {"fastingGlucose": roster.parameters["fastingGlucose"]}
        return replace(cohort, parameters={**cohort.parameters, **start})

    def _draw_scenarios(self, cohort: Cohort, rng: np.random.Generator) -> list[Scenario]:
        @cache  # A master reads each distinct scenario once.
        def shifted(index: int, shift: int, patient: str | None) -> Scenario:
            scenario = self._scenarios[index]
            if patient:
                (scenario,) = scenario.for_patients([patient])
            start = (scenario.start + _START_EVERY_MIN * shift) % DAY_MIN
            return scenario.model_copy(update={"start": start})

        most, groups = self._draw.start_spread_min // _START_EVERY_MIN, len(cohort)
        indices = rng.integers(len(self._scenarios), size=groups).tolist()
        shifts = rng.integers(-most, most + 1, groups).tolist()
        is_personal = any(any(scenario.patients) for scenario in self._scenarios)
        return list(map(shifted, indices, shifts, cohort.names if is_personal else [None] * groups))
