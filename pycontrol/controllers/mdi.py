"""Multiple daily injections: long-acting insulin once a day, and a bolus at each announced meal."""

from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from cosim.arrays import Floats, PerPatient
from cosim.clock import DAY_MIN
from cosim.files.settings import ClockTime
from cosim.master.readings import sensor_history, without_stuck
from pycontrol.controllers import basal_bolus
from pycontrol.controllers.ilc import DailyClock, Gain, Ilc, Learner
from pycontrol.plugins.options import GlucoseMgDl
from pycontrol.protocol import Dose, Needs, Observation, Profile

PENS = Needs(therapy="pens", ports=("longActing",), long_acting_days=1)
LEAST_U_KG, MOST_U_KG = 0.05, 1.0
FASTING_WINDOW_MIN = 180  # A meal this long before the fasting time is an early breakfast.
PAPERS_U_KG = 0.25  # The long-acting dose of Jaloli and Cescon (2023).
FirstDose = Annotated[float, Field(ge=LEAST_U_KG, le=MOST_U_KG)] | Literal["profile"]


@dataclass(frozen=True, kw_only=True)
class Injection:
    # The first dose in U/kg, or what the profile's basal rate gives in a day.
    long_acting_u_kg: FirstDose = "profile"
    injection_time: ClockTime | None = None  # By default, the time at which the run starts.


@dataclass(frozen=True, kw_only=True)
class LearntInjection(Ilc, Injection):
    fasting_time: ClockTime = 7 * 60
    readings: Literal["cgm", "finger-stick"] = "cgm"  # A finger-stick: fasting, and at each meal.


class FixedDose:
    """Call `step` once a step. `dose_u` is the present daily dose, which only the pen rounds."""

    def __init__(self, options: Injection, profile: Profile) -> None:
        self.clock = DailyClock(options.injection_time)
        u_kg = options.long_acting_u_kg
        self.dose_u = 24 * profile.basal_u_h if u_kg == "profile" else u_kg * profile.weight_kg

    def step(self, observation: Observation) -> PerPatient | float:
        return self.dose_u if self.clock.tick(observation) else 0.0


class LearntDose(FixedDose):
    def __init__(self, options: LearntInjection, profile: Profile, step_min: int) -> None:
        super().__init__(options, profile)
        # A dose of 0 could not grow.
        self.dose_u = np.where(self.dose_u > 0, self.dose_u, LEAST_U_KG * profile.weight_kg)
        self._options, self._first_u, shape = options, self.dose_u, (1, len(profile))
        first_u_kg = self.dose_u / profile.weight_kg
        limits = (np.minimum(LEAST_U_KG / first_u_kg, 1.0), np.maximum(MOST_U_KG / first_u_kg, 1.0))
        self._learner = Learner(options, shape, limits)
        self._window_min = max(FASTING_WINDOW_MIN, step_min - 1)
        self._step_min = step_min
        self._fasting_mg_dl, self._lowest_mg_dl = np.full(shape, np.nan), np.full(shape, np.nan)
        self._has_eaten = np.zeros(len(profile), dtype=bool)

    def step(self, observation: Observation) -> PerPatient | float:
        is_due = self.clock.tick(observation)
        self._read(observation)
        if not is_due:
            return 0.0
        if self.clock.rings > 1:
            self._learner.end_day(self._fasting_mg_dl, self._lowest_mg_dl)
            self.dose_u = self._first_u * self._learner.scale[0]
        self._fasting_mg_dl[:] = self._lowest_mg_dl[:] = np.nan
        return self.dose_u

    def _read(self, observation: Observation) -> None:
        reading, lowest = observation.cgm_mg_dl, self._lowest_mg_dl[0]
        until_min = (self._options.fasting_time - self.clock.minute_of_day) % DAY_MIN
        is_test_time = until_min < self._step_min
        if self._options.readings == "finger-stick":
            reading = np.where(is_test_time | (observation.announced_carbs_g > 0), reading, np.nan)
            np.fmin(lowest, reading, out=lowest)
        else:
            for each in observation.readings_mg_dl:
                np.fmin(lowest, each, out=lowest)
        if until_min <= self._window_min:
            np.copyto(self._fasting_mg_dl[0], reading, where=~(self._has_eaten | np.isnan(reading)))
            self._has_eaten |= observation.announced_carbs_g > 0
            if is_test_time:
                self._has_eaten[:] = False


MEAL_STARTS_MIN = (4 * 60, 11 * 60, 17 * 60)  # Breakfast, lunch and dinner.
JUDGED_FROM_MIN, JUDGED_TO_MIN = 60, 360  # After a meal, unless the next comes sooner.
LIMITS = (0.25, 4.0)  # Of the bolus, as a multiple of the profile's.


class CarbRatios:
    """Each meal's bolus answers for the mean and the lowest reading in the hours after it."""

    def __init__(self, law: Ilc, n_patients: int) -> None:
        shape = (len(MEAL_STARTS_MIN), n_patients)
        self._learner = Learner(law, shape, LIMITS)
        self._clock = DailyClock(MEAL_STARTS_MIN[0])
        self._sum_mg_dl, self._counts = np.zeros(shape), np.zeros(shape)
        self._lowest_mg_dl = np.full(shape, np.nan)
        self._last_meal = np.zeros(n_patients, dtype=np.int64)
        self._last_minute = np.full(n_patients, -np.inf)

    def step(self, observation: Observation) -> PerPatient:
        """Return the factor on the profile's bolus for a meal eaten now."""
        clock, reading = self._clock, observation.cgm_mg_dl
        if clock.tick(observation) and clock.minute:
            mean_mg_dl = self._sum_mg_dl / np.where(self._counts, self._counts, np.nan)
            self._learner.end_day(mean_mg_dl, self._lowest_mg_dl)
            self._sum_mg_dl[:], self._counts[:], self._lowest_mg_dl[:] = 0, 0, np.nan

        since_min = clock.minute - self._last_minute
        is_judged = (since_min >= JUDGED_FROM_MIN) & (since_min <= JUDGED_TO_MIN)
        if len(rows := np.flatnonzero(is_judged & ~np.isnan(reading))):
            cells = self._last_meal[rows], rows
            self._sum_mg_dl[cells] += reading[rows]
            self._counts[cells] += 1
            self._lowest_mg_dl[cells] = np.fmin(self._lowest_mg_dl[cells], reading[rows])

        meal = (sum(clock.minute_of_day >= each for each in MEAL_STARTS_MIN) - 1) % 3
        if len(rows := np.flatnonzero(observation.announced_carbs_g)):
            self._last_meal[rows], self._last_minute[rows] = meal, clock.minute
        return self._learner.scale[meal]


_CALCULATOR = basal_bolus.BasalBolus()


class State(NamedTuple):
    long_acting: FixedDose
    calculator: basal_bolus.State
    history: Floats
    ratios: CarbRatios | None = None


def _state(long_acting: FixedDose, profile: Profile, step_min: int) -> State:
    profile = replace(profile, basal_u_h=np.zeros(len(profile)))  # Pens give no basal rate.
    history = sensor_history(profile, doses_daily=True)
    return State(long_acting, _CALCULATOR.start(profile, step_min), history)


@dataclass(frozen=True, kw_only=True)
class Mdi(Injection):
    """Injections: a fixed daily dose of long-acting insulin, and a fixed carb ratio.

    At 0.25 U/kg, this is the open-loop arm of Jaloli and Cescon (2023). With `correction`, a meal's
    bolus comes from the calculator of `basal-bolus`.
    """

    correction: bool = False

    needs = PENS

    def start(self, profile: Profile, step_min: int) -> State:
        return _state(FixedDose(self, profile), profile, step_min)

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        if isinstance(state.long_acting, LearntDose):
            observation = without_stuck(state.history, state.calculator.step_min, observation)
        long_acting_u, carbs_g = state.long_acting.step(observation), observation.announced_carbs_g
        if state.ratios:
            carbs_g = carbs_g * state.ratios.step(observation)
        if self.correction:
            counted = observation._replace(announced_carbs_g=carbs_g)
            bolus_u = _CALCULATOR.step(state.calculator, counted)[1].bolus_u
        else:
            bolus_u = carbs_g / state.calculator.profile.carb_ratio_g_u
        return state, Dose(bolus_u=bolus_u, long_acting_u=long_acting_u)

    def signals(self, state: State) -> dict[str, np.ndarray]:
        calculator = _CALCULATOR.signals(state.calculator) if self.correction else {}
        return calculator | {"daily_long_acting_u": state.long_acting.dose_u}


@dataclass(frozen=True, kw_only=True)
class MdiIlc(Mdi, LearntInjection):
    """Injections: iterative learning control of the long-acting dose, and a fixed carb ratio."""

    def start(self, profile: Profile, step_min: int) -> State:
        return _state(LearntDose(self, profile, step_min), profile, step_min)


@dataclass(frozen=True, kw_only=True)
class MdiRunToRun(MdiIlc):
    """Injections: mdi-ilc, with each meal's carb ratio learnt run to run from the CGM after it."""

    meal_target_mg_dl: GlucoseMgDl = 130.0
    meal_gain: Gain = 0.35
    correction: bool = True

    def start(self, profile: Profile, step_min: int) -> State:
        law = Ilc(
            target_mg_dl=self.meal_target_mg_dl,
            gain=self.meal_gain,
            update=self.update,
            max_change=self.max_change,
            low_mg_dl=self.low_mg_dl,
            low_cut=min(2 * self.low_cut, 0.9),  # A low after a meal is mostly that bolus's doing.
            wait_days=2,
        )
        return super().start(profile, step_min)._replace(ratios=CarbRatios(law, len(profile)))
