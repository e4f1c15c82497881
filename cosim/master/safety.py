"""Low suspend and a cap on insulin on board, for the controller `safe:` and for environments."""

from math import exp
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from cosim.arrays import Integers, Mask, PerPatient
from cosim.cohorts.cohort import Profile
from cosim.files.settings import Settings
from cosim.master.absorption import DEFAULT_PEAK_MIN, Absorption, absorb
from cosim.master.readings import (
    is_stuck,
    owes_insulin,
    sensor_history,
    suspends,
    take_over,
    without_stuck,
)
from cosim.master.signals import Dose, Observation
from cosim.snapshots import Stateful

RULE_MG_DL = 1800.0  # Over the daily dose, the clinic's rule for a correction factor.
SMOOTHING_MIN = 10.0  # Time constant of the filter on the slope.
GAP_MIN = 30.0  # Across a longer gap in the readings there is no slope, and no correction.


class Safety(Settings):
    low_mg_dl: Annotated[float, Field(ge=40, le=400)] = 80.0
    lookahead_min: Annotated[float, Field(ge=0, le=240)] = 30.0
    on_board_share: Annotated[float, Field(ge=0, le=10)] = 0.1  # Of the daily dose.


class Trend(Stateful):
    """The last reading that arrived, its age, and a smoothed slope."""

    def __init__(self, n_patients: int, step_min: int) -> None:
        self._step_min, self._blend = step_min, 1 - exp(-step_min / SMOOTHING_MIN)
        self.reading_mg_dl, self.slope_mg_dl_min = np.zeros((2, n_patients))
        self.age_min = np.full(n_patients, np.inf)

    def update(self, cgm_mg_dl: PerPatient) -> None:
        missed, apart_min = np.isnan(cgm_mg_dl), self.age_min + self._step_min
        newest = (cgm_mg_dl - self.reading_mg_dl) / apart_min
        slope = self.slope_mg_dl_min + self._blend * (newest - self.slope_mg_dl_min)
        np.copyto(self.slope_mg_dl_min, slope * (self.age_min <= GAP_MIN), where=~missed)
        np.copyto(self.reading_mg_dl, cgm_mg_dl, where=~missed)
        self.age_min = np.where(missed, apart_min, 0.0)


class SafetyLimits(Stateful):
    """Each step, call `see` and then `limit`, which only ever takes rapid insulin away."""

    def __init__(self, settings: Safety, profile: Profile, step_min: int, has_pump: bool) -> None:
        self._settings, self._profile, self._step_min = settings, profile, step_min
        self._shares = tuple(Absorption.over(step_min, DEFAULT_PEAK_MIN))
        self.trend = Trend(len(profile), step_min)
        self.history = sensor_history(profile, has_pump=has_pump)
        # Insulin above the basal rate, and what the announced meals would have, had each its bolus.
        self._insulin_u, self._meals_u = np.zeros((2, 2, len(profile)))
        self._meal_u, self.room_u = np.zeros((2, len(profile)))
        # Pens give no basal rate, so for them none counts as missing.
        self._has_pump, self._stops = np.zeros((2, len(profile)), dtype=bool)

    def see(self, observation: Observation) -> None:
        self._meal_u = observation.announced_carbs_g / self._profile.carb_ratio_g_u
        screened = without_stuck(self.history, self._step_min, observation)
        (trend := self.trend).update(screened.cgm_mg_dl)
        self._stops = self.is_low()
        if screened is not observation:
            # The last good reading is older than any gap that is bridged.
            np.maximum(trend.age_min, (GAP_MIN + 1) * is_stuck(self.history), out=trend.age_min)
            self._stops |= owes_insulin(self.history)
        self.room_u = self._room_u(observation)

    def limit(self, asked: Dose) -> Dose:
        stops, room_u = self._stops, self.room_u
        most_u = np.where(stops, np.minimum(self._meal_u, room_u), room_u)
        bolus_u = np.minimum(asked.bolus_u, most_u)
        most_u_h = self._profile.basal_u_h + (room_u - bolus_u) * (60 / self._step_min)
        rate_u_h = np.minimum(asked.basal_u_h, np.where(stops, 0.0, np.fmax(most_u_h, 0.0)))
        return asked._replace(basal_u_h=rate_u_h, bolus_u=bolus_u)

    def take_over(self, rows: Integers, fresh: Self) -> None:
        history = self.history.copy()  # Its ring has one place for all patients.
        super().take_over(rows, fresh)
        take_over(history, rows, fresh.history)
        self.history = history

    def is_low(self) -> Mask:
        trend, limits = self.trend, (self._settings.low_mg_dl, self._settings.lookahead_min)
        return suspends(trend.reading_mg_dl, trend.slope_mg_dl_min, trend.age_min, *limits)

    def _room_u(self, observation: Observation) -> PerPatient:
        """Return how much may be given now beyond the basal rate."""
        settings, trend, profile = self._settings, self.trend, self._profile
        insulin, meals = self._insulin_u, self._meals_u
        self._has_pump |= observation.delivered_basal_u > 0
        usual_u = profile.basal_u_h * (self._step_min / 60) * self._has_pump
        given_u = observation.delivered_bolus_u, observation.delivered_basal_u - usual_u
        insulin[0], insulin[1] = absorb(self._shares, insulin[0], insulin[1], *given_u)
        meals[0], meals[1] = absorb(self._shares, meals[0], meals[1], 0.0, 0.0)
        meals_u = meals[0] + meals[1] + self._meal_u
        meals[0] += self._meal_u
        spare_mg_dl = np.maximum(trend.reading_mg_dl - settings.low_mg_dl, 0.0)
        mg_dl_u = np.maximum(profile.correction_mg_dl_u, RULE_MG_DL / profile.daily_dose_u)
        spare_u = spare_mg_dl * (trend.age_min <= GAP_MIN) / mg_dl_u
        limit_u = meals_u + np.minimum(settings.on_board_share * profile.daily_dose_u, spare_u)
        return np.maximum(limit_u - np.maximum(insulin[0] + insulin[1], 0.0), 0.0)
