"""Two reference controllers that act on a 30-minute forecast, as two marketed pumps do.

They follow the rules that the maker and the trials have published, and are not the maker's code.
"""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from cosim.arrays import Floats, Integers, Mask, PerPatient
from cosim.clock import DAY_MIN
from cosim.files.settings import ClockTime
from cosim.kernels.compiling import compiled
from cosim.master.headroom import Headroom
from cosim.master.readings import modes, owes_insulin, sensor_history, without_stuck
from pycontrol.controllers import basal_bolus
from pycontrol.controllers.basal_bolus import BasalBolus
from pycontrol.controllers.on_board import InsulinOnBoard
from pycontrol.plugins.options import Factor, GlucoseMgDl
from pycontrol.protocol import Dose, Needs, Observation, Profile

STEP_MIN, HORIZON_MIN = 5, 30
_NEEDS = Needs(therapy="pump", step_min=STEP_MIN)
_AGES_MIN = STEP_MIN * np.arange(-3.0, 1.0)  # Of the readings that make a forecast.
_LONGEST_STOP_STEPS, _STOP_WINDOW_STEPS = 120 // STEP_MIN, 150 // STEP_MIN


class Forecast:
    """A straight line through the last four readings, of which one may be missing."""

    def __init__(self, profile: Profile) -> None:
        self.readings_mg_dl = np.full((len(_AGES_MIN), len(profile)), np.nan)
        self.history = sensor_history(profile)
        self.ahead_mg_dl = self.readings_mg_dl[-1].copy()

    def update(self, observation: Observation) -> PerPatient:
        """Return the line's value at the horizon; NaN where there is no line."""
        reading_mg_dl = without_stuck(self.history, STEP_MIN, observation).cgm_mg_dl
        self.ahead_mg_dl = _extrapolate(self.readings_mg_dl, reading_mg_dl)
        return self.ahead_mg_dl

    def signals(self, is_suspended: Mask) -> dict[str, np.ndarray]:
        mode = modes(self.history, np.isnan(self.readings_mg_dl[-1]), is_suspended)
        return {"forecast_mg_dl": self.ahead_mg_dl, "mode": mode}


@compiled
def _extrapolate(readings_mg_dl: Floats, newest_mg_dl: PerPatient) -> PerPatient:
    """Take in the newest readings, and fit each patient's line by least squares."""
    ahead_mg_dl, last = np.empty(len(newest_mg_dl)), len(_AGES_MIN) - 1
    for i in range(len(newest_mg_dl)):
        count = ages = squares = total = moment = 0.0
        for k in range(last + 1):
            reading = readings_mg_dl[k + 1, i] if k < last else newest_mg_dl[i]
            readings_mg_dl[k, i], age_min = reading, _AGES_MIN[k]
            if not np.isnan(reading):
                count, ages, squares = count + 1, ages + age_min, squares + age_min**2
                total, moment = total + reading, moment + age_min * reading
        slope = (count * moment - ages * total) / (count * squares - ages**2)
        now_mg_dl = (total - slope * ages) / count
        ahead_mg_dl[i] = now_mg_dl + HORIZON_MIN * slope if count >= last else np.nan
    return ahead_mg_dl


class SuspendState(NamedTuple):
    calculator: basal_bolus.State
    forecast: Forecast
    stops: Mask  # Shape (step, patient), the newest last.


@dataclass(frozen=True, kw_only=True)
class LowSuspend(BasalBolus):
    """basal-bolus, which stops the basal rate ahead of a low, by the rules of the PROLOG trial.

    It stops when the reading is under `low_mg_dl`, or the forecast is under `forecast_mg_dl`. It
    resumes at the first rise, and never stops for more than 2 hours in 2.5.
    """

    low_mg_dl: GlucoseMgDl = 70.0
    forecast_mg_dl: GlucoseMgDl = 80.0

    needs = _NEEDS

    def start(self, profile: Profile, step_min: int) -> SuspendState:  # type: ignore[override]
        stops = np.zeros((_STOP_WINDOW_STEPS - 1, len(profile)), dtype=bool)
        return SuspendState(super().start(profile, step_min), Forecast(profile), stops)

    def step(  # type: ignore[override]
        self, state: SuspendState, observation: Observation
    ) -> tuple[SuspendState, Dose]:
        dose = super().step(state.calculator, observation)[1]
        ahead_mg_dl = state.forecast.update(observation)
        before, reading = state.forecast.readings_mg_dl[-2:]
        stops = (reading < self.low_mg_dl) | (ahead_mg_dl < self.forecast_mg_dl)
        stops &= ~(state.stops[-1] & (reading > before))
        stops &= state.stops.sum(axis=0) < _LONGEST_STOP_STEPS
        state.stops[:-1], state.stops[-1] = state.stops[1:], stops
        return state, dose._replace(basal_u_h=np.where(stops, 0.0, dose.basal_u_h))

    def signals(self, state: SuspendState) -> dict[str, np.ndarray]:  # type: ignore[override]
        return super().signals(state.calculator) | state.forecast.signals(state.stops[-1])


class HybridState(NamedTuple):
    calculator: basal_bolus.State
    forecast: Forecast
    insulin: InsulinOnBoard  # Boluses, and basal insulin beyond the profile's.
    last_bolus_minute: Integers
    headroom: Headroom


@dataclass(frozen=True, kw_only=True)
class Hybrid(BasalBolus):
    """A hybrid closed loop, by the rules of the DCLP3 trial. Meals are dosed as in basal-bolus.

    The basal rate falls from the profile's to 0 as the forecast goes from `reduce_mg_dl` to
    `low_mg_dl`. It rises above `raise_mg_dl`, or `asleep_raise_mg_dl` at night. By day, a forecast
    over `bolus_mg_dl` brings `bolus_share` of a correction, an hour or more after any other bolus.
    `Headroom`, which is ours, limits all insulin beyond the basal rate and the carb ratio.
    """

    low_mg_dl: GlucoseMgDl = 70.0
    reduce_mg_dl: GlucoseMgDl = 112.5
    raise_mg_dl: GlucoseMgDl = 160.0
    asleep_raise_mg_dl: GlucoseMgDl = 120.0
    bolus_mg_dl: GlucoseMgDl = 180.0
    correction_target_mg_dl: GlucoseMgDl = 110.0
    bolus_share: Annotated[float, Field(ge=0, le=1)] = 0.6
    max_bolus_u: Factor = 6.0
    max_basal_factor: Annotated[float, Field(ge=1, le=20)] = 4.0
    sleep_from: ClockTime = 23 * 60
    sleep_until: ClockTime = 7 * 60

    needs = _NEEDS

    def __post_init__(self) -> None:
        if not self.low_mg_dl < self.reduce_mg_dl <= min(self.raise_mg_dl, self.asleep_raise_mg_dl):
            raise ValueError(
                "low_mg_dl must be below reduce_mg_dl, and that no higher than raise_mg_dl or "
                "asleep_raise_mg_dl"
            )

    def start(self, profile: Profile, step_min: int) -> HybridState:  # type: ignore[override]
        return HybridState(
            super().start(profile, step_min),
            Forecast(profile),
            InsulinOnBoard(len(profile), step_min),
            np.full(len(profile), -DAY_MIN),
            Headroom(profile, step_min),
        )

    def step(  # type: ignore[override]
        self, state: HybridState, observation: Observation
    ) -> tuple[HybridState, Dose]:
        meal_u = super().step(state.calculator, observation)[1].bolus_u
        profile, minute = state.calculator.profile, observation.minute
        extra_u = observation.delivered_basal_u - profile.basal_u_h * (STEP_MIN / 60) * (minute > 0)
        on_board_u = state.insulin.update(observation.delivered_bolus_u, extra_u)
        has_bolused = observation.delivered_bolus_u > 0
        np.copyto(state.last_bolus_minute, minute - STEP_MIN, where=has_bolused)

        ahead_mg_dl = state.forecast.update(observation)
        need_u = (ahead_mg_dl - self.correction_target_mg_dl) / profile.correction_mg_dl_u
        need_u = np.fmax(need_u - np.maximum(on_board_u, 0.0) - meal_u, 0.0)
        night_min = (self.sleep_until - self.sleep_from) % DAY_MIN
        is_asleep = (observation.minute_of_day - self.sleep_from) % DAY_MIN < night_min

        boluses = (ahead_mg_dl >= self.bolus_mg_dl) & ~is_asleep & (meal_u == 0)
        boluses &= minute - state.last_bolus_minute >= 60
        automatic_u = np.minimum(boluses * self.bolus_share * need_u, self.max_bolus_u)

        raises = ahead_mg_dl > np.where(is_asleep, self.asleep_raise_mg_dl, self.raise_mg_dl)
        raised_u_h = profile.basal_u_h + raises * (need_u - automatic_u) * (60 / HORIZON_MIN)
        share = (ahead_mg_dl - self.low_mg_dl) / (self.reduce_mg_dl - self.low_mg_dl)
        share = np.maximum(np.fmin(share, 1.0), 0.0)  # Without a forecast, the profile's rate.
        is_low = state.forecast.readings_mg_dl[-1] < self.low_mg_dl
        share[is_low | owes_insulin(state.forecast.history)] = 0.0
        basal_u_h = share * np.minimum(raised_u_h, self.max_basal_factor * profile.basal_u_h)

        state.headroom.see(observation)
        return state, state.headroom.limit(Dose(basal_u_h, meal_u + automatic_u * (share > 0)))

    def signals(self, state: HybridState) -> dict[str, np.ndarray]:  # type: ignore[override]
        forecast = state.forecast
        is_low = np.fmin(forecast.ahead_mg_dl, forecast.readings_mg_dl[-1]) < self.low_mg_dl
        return {"on_board_u": state.insulin.stages_u.sum(axis=0)} | forecast.signals(is_low)
