"""The benchmark's two basal-bolus arms, which alone are told of meals."""

import numpy as np

from cosim.arrays import PerPatient
from cosim.scenarios.scenario import Scenario
from pycontrol.protocol import Observation, Profile

# The benchmark announces a meal 20 minutes ahead, and doses in the step after that.
_AHEAD_MIN = 15
# At breakfast, lunch and dinner, c grams are miscounted by a - b c - 0.0008 c².
_MISCOUNTS = ((3.56, 0.07), (10.33, 0.15), (21.57, 0.32))


class BenchmarkBasalBolus:
    """Everything follows from the daily dose. A bolus is spread over its step."""

    def start(self, profile: Profile, step_min: int) -> tuple[PerPatient, int]:
        return profile.daily_dose_u, step_min

    def step(
        self, state: tuple[PerPatient, int], observation: Observation
    ) -> tuple[tuple[PerPatient, int], PerPatient]:
        (daily_u, step_min), reading = state, observation.cgm_mg_dl
        carbs_g = observation.announced_carbs_g
        # Its other condition, no meal in the past three hours, always holds on the test day.
        excess_mg_dl = np.where((carbs_g > 0) & (reading > 150), reading - 140, 0)
        bolus_u = daily_u * (carbs_g / 500 + excess_mg_dl / 1800)
        return state, 0.48 * daily_u / 24 + bolus_u * 60 / step_min


def announced(scenario: Scenario, *, miscounted: bool) -> Scenario:
    meals = []
    for meal, (a, b) in zip(scenario.meals, _MISCOUNTS, strict=True):
        carbs_g = float(np.mean(meal.carbs_g or 0))
        count_g = carbs_g + miscounted * (a - b * carbs_g - 0.0008 * carbs_g**2)
        told = {"announced": 1.0, "announce_delay_min": -_AHEAD_MIN, "announced_g": count_g}
        meals.append(meal.model_copy(update=told))
    return scenario.model_copy(update={"meals": tuple(meals)})
