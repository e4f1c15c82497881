"""The view of Jaloli and Cescon (2023): every 15 minutes, the last 3 hours of everything."""

import numpy as np
from numpy.typing import NDArray

from cosim.arrays import Integers, Mask, PerPatient
from pycontrol.protocol import Observation, Profile

PERIOD_MIN = 15
N_PERIODS = 12
LARGEST_BOLUS = 0.25  # Of the daily dose. The paper gives no range.
_CGM, _CARBS, _BOLUS = range(3)


class PaperView:
    names = tuple(
        f"{signal}_{PERIOD_MIN * back}_min_ago"
        for signal in ("cgm", "carbs", "bolus")
        for back in range(N_PERIODS)
    )
    actions = {"any": f"bolus = max(a, 0) x {LARGEST_BOLUS:g} x daily dose"}

    def __init__(self, profile: Profile, step_min: int) -> None:
        self._largest_u = LARGEST_BOLUS * profile.daily_dose_u
        self._history = np.zeros((len(profile), 3, N_PERIODS), dtype=np.float32)
        self._now = np.zeros((3, len(profile)))
        self._step_min, self._wait_min = step_min, 0

    def observe(
        self, observation: Observation, long_acting_u: PerPatient
    ) -> tuple[Integers, NDArray[np.float32]]:
        now, history, reading = self._now, self._history, observation.cgm_mg_dl
        np.copyto(now[_CGM], (reading - 125) / 50, where=~np.isnan(reading))
        now[_CARBS] += observation.announced_carbs_g / 50
        now[_BOLUS] += observation.delivered_bolus_u / self._largest_u
        is_due = self._wait_min <= 0
        self._wait_min += PERIOD_MIN * is_due - self._step_min
        if is_due:
            history[:, :, 1:], history[:, :, 0] = history[:, :, :-1], now.T
            now[_CARBS:] = 0
        rows = np.arange(len(history) * is_due)
        return rows, history[rows].reshape(len(rows), len(self.names))

    def bolus_u(self, rows: Integers, actions: PerPatient) -> PerPatient:
        return np.maximum(actions, 0.0) * self._largest_u[rows]

    def is_meal(self, rows: Integers) -> Mask:
        return self._history[rows, _CARBS, 0] > 0
