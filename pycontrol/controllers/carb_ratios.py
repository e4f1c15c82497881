"""Run-to-run learning of one carb ratio for each meal of the day."""

import numpy as np

from cosim.arrays import PerPatient
from pycontrol.controllers.daily import DailyClock
from pycontrol.controllers.ilc import Ilc, Learner
from pycontrol.protocol import Observation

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
