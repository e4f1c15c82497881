"""Iterative learning control, in which one day's glucose corrects the next day's doses.

A dose u at some part of the day becomes Q[u (1 + gain ln(glucose / target))]. The gain is relative,
so one setting serves small and large insulin needs.
"""

from collections import deque
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from cosim.arrays import Floats, PerPatient
from cosim.clock import DAY_MIN
from cosim.master.readings import sensor_history, without_stuck
from pycontrol.controllers import basal_bolus
from pycontrol.plugins.options import GlucoseMgDl
from pycontrol.protocol import Dose, Needs, Observation, Profile

HOURS = 24
LIMITS = (0.1, 3.0)  # As multiples of the profile's basal rate.
_CALCULATOR = basal_bolus.BasalBolus()


class DailyClock:
    """Rings at the first step at or after a time of day: by default, the one when the run began."""

    def __init__(self, ring_minute_of_day: int | None = None) -> None:
        self.minute = self.minute_of_day = self.rings = 0
        self._ring_minute_of_day = ring_minute_of_day
        self._next_minute: int | None = None

    def tick(self, observation: Observation) -> bool:
        latest = observation.minute.argmax()  # The clock of a patient who has failed stands still.
        self.minute = int(observation.minute[latest])
        self.minute_of_day = int(observation.minute_of_day[latest])
        if self._next_minute is None:
            at = self._ring_minute_of_day
            wait_min = 0 if at is None else (at - self.minute_of_day) % DAY_MIN
            self._next_minute = self.minute + wait_min
        if self.minute < self._next_minute:
            return False
        self._next_minute += DAY_MIN * (1 + (self.minute - self._next_minute) // DAY_MIN)
        self.rings += 1
        return True


Share = Annotated[float, Field(ge=0, le=1)]
Change = Annotated[float, Field(ge=0, le=0.9)]
Gain = Annotated[float, Field(ge=0, le=5)]

_DAYS_IN_A_WEEKLY_MEAN = 3


@dataclass(frozen=True, kw_only=True)
class Ilc:
    """The law's options, which every learning controller takes."""

    target_mg_dl: GlucoseMgDl = 120.0
    gain: Gain = 0.25  # A weekly update doubles it, since the dose has had time to act in full.
    update: Literal["daily", "weekly"] = "daily"
    q_filter: Share = 1.0  # The share of all that was learnt which an update keeps.
    max_change: Change = 0.2
    low_mg_dl: GlucoseMgDl = 70.0
    low_cut: Change = 0.05  # The least that a low takes off.
    wait_days: Annotated[int, Field(ge=1)] = 3  # A long-acting depot takes this long to fill.


class Learner:
    """`scale` multiplies the first doses. Its shape is (part of the day, patient).

    `smoothing` is the Q filter along the day: a square matrix whose rows each add up to 1.
    """

    def __init__(
        self,
        law: Ilc,
        shape: tuple[int, int],
        limits: tuple[PerPatient | float, PerPatient | float],
        smoothing: Floats | None = None,
    ) -> None:
        self.scale = np.ones(shape)
        self._law, self._limits, self._smoothing = law, limits, smoothing
        self._period_days = 7 if law.update == "weekly" else 1
        self._recent: deque[Floats] = deque(maxlen=min(self._period_days, _DAYS_IN_A_WEEKLY_MEAN))
        self._had_low = np.zeros(shape, dtype=bool)
        self._days = 0

    def end_day(self, glucose_mg_dl: Floats, lowest_mg_dl: Floats) -> None:
        """Take the glucose that each dose answers for. NaN, where none was read, asks no change."""
        law = self._law
        self._days += 1
        self._recent.append(glucose_mg_dl.copy())
        self._had_low |= lowest_mg_dl < law.low_mg_dl
        if self._days % self._period_days:
            return
        if self._days >= law.wait_days:
            self._update()
        self._had_low[:] = False

    def _update(self) -> None:
        law, recent = self._law, np.array(self._recent)
        counts = np.count_nonzero(~np.isnan(recent), axis=0)
        mean_mg_dl = np.nansum(recent, axis=0) / np.maximum(counts, 1)
        error = np.where(counts, np.log(np.maximum(mean_mg_dl, 1.0) / law.target_mg_dl), 0.0)
        gain = law.gain * (2 if law.update == "weekly" else 1)
        change = np.clip(gain * error, -law.max_change, law.max_change)
        change = np.where(self._had_low, np.minimum(change, -law.low_cut), change)
        wanted = self.scale * (1 + change)
        if self._smoothing is not None:
            # Not a matrix product, whose rounding would depend on the size of the cohort.
            pairs = zip(self._smoothing.T, wanted, strict=True)
            wanted = sum((w[:, None] * row for w, row in pairs), np.zeros_like(wanted))
        self.scale = np.clip(1 + law.q_filter * (wanted - 1), *self._limits)


class State(NamedTuple):
    calculator: basal_bolus.State
    clock: DailyClock
    learner: Learner
    history: Floats
    sum_mg_dl: Floats  # Like the next two, today's for each hour and patient.
    counts: Floats
    lowest_mg_dl: Floats


@dataclass(frozen=True, kw_only=True)
class PumpIlc(Ilc):
    """basal-bolus, with a 24-hour basal profile learnt by iterative learning control.

    An hour's rate answers for the mean reading `lead_h` hours later, and for any low within
    twice that time. The pump stops while the reading is below `low_mg_dl`.
    """

    target_mg_dl: GlucoseMgDl = 130.0
    q_filter: Share = 0.95
    low_cut: Change = 0.1
    wait_days: Annotated[int, Field(ge=1)] = 1
    lead_h: Annotated[int, Field(ge=0, le=8)] = 4
    smoothing_h: Annotated[float, Field(ge=0.1, le=24)] = 1.0  # SD of the Q filter along the day.

    needs = Needs(therapy="pump")

    def start(self, profile: Profile, step_min: int) -> State:
        shape = (HOURS, len(profile))
        apart_h = (np.subtract.outer(range(HOURS), range(HOURS)) + 12) % HOURS - 12
        weights = np.exp(-0.5 * (apart_h / self.smoothing_h) ** 2)
        learner = Learner(self, shape, LIMITS, weights / weights.sum(axis=1, keepdims=True))
        calculator = _CALCULATOR.start(profile, step_min)
        sum_mg_dl, counts, lowest_mg_dl = np.zeros(shape), np.zeros(shape), np.full(shape, np.nan)
        history = sensor_history(profile, doses_daily=True)
        return State(calculator, DailyClock(), learner, history, sum_mg_dl, counts, lowest_mg_dl)

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        observation = without_stuck(state.history, state.calculator.step_min, observation)
        if state.clock.tick(observation) and state.clock.rings > 1:
            self._learn(state)
        hour, reading = state.clock.minute_of_day // 60, observation.cgm_mg_dl
        was_read = ~np.isnan(reading)
        state.sum_mg_dl[hour] += np.where(was_read, reading, 0.0)
        state.counts[hour] += was_read
        np.fmin(state.lowest_mg_dl[hour], reading, out=state.lowest_mg_dl[hour])

        dose = _CALCULATOR.step(state.calculator, observation)[1]
        scale = np.where(reading < self.low_mg_dl, 0.0, state.learner.scale[hour])
        return state, dose._replace(basal_u_h=dose.basal_u_h * scale)

    def signals(self, state: State) -> dict[str, np.ndarray]:
        factor = state.learner.scale[state.clock.minute_of_day // 60]
        return _CALCULATOR.signals(state.calculator) | {"basal_factor": factor}

    def _learn(self, state: State) -> None:
        mean_mg_dl = state.sum_mg_dl / np.where(state.counts, state.counts, np.nan)
        leads_h = range(2 * self.lead_h + 1)
        lowest_mg_dl = np.fmin.reduce([np.roll(state.lowest_mg_dl, -h, axis=0) for h in leads_h])
        state.learner.end_day(np.roll(mean_mg_dl, -self.lead_h, axis=0), lowest_mg_dl)
        state.sum_mg_dl[:], state.counts[:], state.lowest_mg_dl[:] = 0, 0, np.nan
