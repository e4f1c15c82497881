"""Weekly titration of basal insulin from finger sticks, as in the Treat-to-Target trial."""

from dataclasses import replace
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from cosim.arrays import Floats, PerPatient
from cosim.cohorts.insulins import LONG_ACTING
from cosim.files.settings import ClockTime
from cosim.master.readings import sensor_history, without_stuck
from pycontrol.controllers.mdi import PENS, LearntDose, LearntInjection
from pycontrol.protocol import Conditions, Dose, Needs, Observation, Profile

# Riddle et al. (2003), table 1. It leaves the size of a cut open, from 2 to 4 U.
_RISES_U = {180: 8, 140: 6, 120: 4, 101: 2}  # From this mean fasting glucose upwards, in mg/dL.
_NO_RISE_BELOW_MG_DL, _CUT_BELOW_MG_DL, _CUT_U = 72, 56, 4
_WEEK_DAYS, _AVERAGED_DAYS = 7, 2


def weekly_change_u(fasting_mg_dl: PerPatient, lowest_mg_dl: PerPatient) -> PerPatient:
    """Return the change of the daily dose. A reading that is NaN asks for none."""
    reached = [np.round(fasting_mg_dl) >= level for level in _RISES_U]
    lows = [lowest_mg_dl < _CUT_BELOW_MG_DL, lowest_mg_dl < _NO_RISE_BELOW_MG_DL]
    return np.select([*lows, *reached], [-_CUT_U, 0, *_RISES_U.values()], 0.0)


class _WeeklyDose(LearntDose):
    """Takes the finger sticks of `mdi-ilc`, fasting and at each meal, and applies the table."""

    def __init__(self, options: "Titration", profile: Profile, step_min: int) -> None:
        sticks = LearntInjection(
            injection_time=options.injection_time,
            fasting_time=options.fasting_time,
            readings="finger-stick",
        )
        super().__init__(sticks, profile, step_min)
        self._titration, self._most_u = options, options.most_u_kg * profile.weight_kg
        self.dose_u = np.minimum(options.start_u, self._most_u)
        self._mornings_mg_dl = np.full((_AVERAGED_DAYS, len(profile)), np.nan)

    def step(self, observation: Observation) -> PerPatient | float:
        is_due = self.clock.tick(observation)
        # The step's first reading, since its last may follow a meal that began within it.
        self._read(observation._replace(cgm_mg_dl=observation.readings_mg_dl[0]))
        if not is_due:
            return 0.0
        day = self.clock.rings - 1
        self._mornings_mg_dl[day % _AVERAGED_DAYS] = self._fasting_mg_dl[0]
        self._fasting_mg_dl[:] = np.nan
        if day and day % _WEEK_DAYS == 0:
            first, second = self._mornings_mg_dl
            mean_mg_dl = (np.fmin(first, second) + np.fmax(first, second)) / 2  # Or the only one.
            change_u = weekly_change_u(mean_mg_dl, self._lowest_mg_dl[0])
            self.dose_u = np.clip(self.dose_u + change_u, 0, self._most_u)
            self._lowest_mg_dl[:] = np.nan
        days = self._titration.days
        return days * self.dose_u if day % days == 0 else 0.0


class State(NamedTuple):
    schedule: _WeeklyDose
    history: Floats
    step_min: int
    owed_u: PerPatient  # What is left of a dose that is too large for one injection.


@dataclass(frozen=True, kw_only=True)
class Titration:
    """Type 2: basal insulin alone, raised each week by fasting finger sticks (Riddle 2003)."""

    start_u: Annotated[float, Field(gt=0, le=300)] = 10.0  # For a day, with a weekly insulin too.
    most_u_kg: Annotated[float, Field(gt=0, le=3)] = 2.0
    injection_time: ClockTime = 22 * 60
    fasting_time: ClockTime = 7 * 60
    # A study sets these two from its insulin and its pen.
    days: Literal[1, 7] = 1
    injection_limit_u: Annotated[float, Field(gt=0)] = 80.0

    @property
    def needs(self) -> Needs:
        return replace(PENS, long_acting_days=self.days)

    def suited_to(self, conditions: Conditions) -> Self:
        pen = conditions.setup.long_acting_pen
        is_weekly = LONG_ACTING[conditions.setup.long_acting_insulin].days > 1
        return replace(self, days=7 if is_weekly else self.days, injection_limit_u=pen.limit_u)

    def start(self, profile: Profile, step_min: int) -> State:
        history = sensor_history(profile, doses_daily=True)
        return State(
            _WeeklyDose(self, profile, step_min), history, step_min, np.zeros(len(profile))
        )

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        observation = without_stuck(state.history, state.step_min, observation)
        owed_u = state.owed_u + state.schedule.step(observation)
        given_u = np.minimum(owed_u, self.injection_limit_u)
        return state._replace(owed_u=owed_u - given_u), Dose(long_acting_u=given_u)
