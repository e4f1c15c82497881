"""Rewards for a bolus agent. They may use true glucose, which the agent never sees."""

import numpy as np

from cosim.arrays import Mask, PerPatient
from cosim.outcomes.ranges import HIGH, LOW
from pycontrol.learning.sac.paper_view import PERIOD_MIN
from pycontrol.learning.sac.recipe import SacRecipe

_HOURS_PER_POINT = 4.0  # Keeps the critics' values near 1.


class RangesReward:
    """Minus the time out of range, with soft edges, lows weighted up and a slope beyond both."""

    def __init__(self, recipe: SacRecipe) -> None:
        self._low_weight, self._injection_cost_h = recipe.low_weight, recipe.injection_cost_h

    def per_hour(self, glucose_mg_dl: PerPatient) -> PerPatient:
        above, below = glucose_mg_dl - HIGH, LOW - glucose_mg_dl
        high = 0.5 + 0.5 * np.tanh((above + 3) / 14) + np.clip(above + 40, 0, 300) / 250
        low = 0.5 + 0.5 * np.tanh((below + 4) / 8) + np.clip(below, 0, 30) / 30
        return -(high + self._low_weight * low) / _HOURS_PER_POINT

    def per_decision(self, is_meal: Mask, injected: Mask) -> PerPatient:
        return np.where(injected & ~is_meal, -self._injection_cost_h / _HOURS_PER_POINT, 0.0)


class PaperReward:
    """The two terms of Jaloli and Cescon (2023), which they pay every 15 minutes."""

    def __init__(self, recipe: SacRecipe) -> None: ...

    def per_hour(self, glucose_mg_dl: PerPatient) -> PerPatient:
        error = np.abs(glucose_mg_dl - 125)
        in_range = (glucose_mg_dl >= LOW) & (glucose_mg_dl <= HIGH)
        return np.where(in_range, 0.1 * np.exp(-error / 100), -0.01 * error) * (60 / PERIOD_MIN)

    def per_decision(self, is_meal: Mask, injected: Mask) -> PerPatient:
        return np.where(is_meal & injected, 10.0, -2.0 * (is_meal != injected))


REWARDS: dict[str, type[RangesReward | PaperReward]] = {
    "ranges": RangesReward,
    "paper": PaperReward,
}
