"""What a low costs in training, if usual care stays well above it on the same day."""

from typing import Any

import numpy as np
from scipy.ndimage import minimum_filter1d

from cosim.arrays import Floats, Mask, PerPatient
from cosim.gym.vector import GlucoseVectorEnv
from cosim.master.setup import World
from pycontrol.controllers.basal_bolus import usual_rate_u_h
from pycontrol.learning.environments import open_env

_AROUND_MIN = 180  # Usual care counts at its lowest within this time.
_LOW_MG_DL, _MARGIN_MG_DL, _EDGE_MG_DL = 82.0, 35.0, 4.0


class UsualCare:
    """Lives each rollout ahead of the learner, on the basal rate and the carb ratio's boluses.

    With the same `episodes` and seeds, its slots have the days of the learner's groups of twins.
    """

    def __init__(self, world: World, groups: int, n_steps: int, **episodes: Any) -> None:
        self.env: GlucoseVectorEnv = open_env(
            world,
            groups,
            observations=("cgm_mg_dl", "announced_carbs_g"),
            actions=("basal_u_h", "bolus_u"),
            **episodes,
        )
        self._around = _AROUND_MIN // world.step_min
        self._glucose_mg_dl = np.zeros((self._around + n_steps + 1, groups))

    def lowest_mg_dl(self, seed: int | None, is_new: Mask) -> Floats:
        """Run the next rollout. Return a row for its start, and one for the end of each step."""
        glucose, around = self._glucose_mg_dl, self._around
        seen, info = self.env.reset(seed=seed, options={"reset_mask": is_new})
        glucose[: around + 1] = np.where(
            is_new, info["plasma_glucose_mg_dl"], glucose[-around - 1 :]
        )
        profile = self.env.profile
        for row in glucose[around + 1 :]:
            basal_u_h = usual_rate_u_h(profile, seen[:, 0].astype(float))
            doses = np.column_stack([basal_u_h, seen[:, 1] / profile.carb_ratio_g_u])
            seen, *_, info = self.env.step(doses)
            row[:] = info["plasma_glucose_mg_dl"]
        return minimum_filter1d(glucose, 2 * around + 1, axis=0, mode="nearest")[around:]


def avoidable_mg_dl(glucose_mg_dl: PerPatient, usual_mg_dl: PerPatient) -> PerPatient:
    """Return how far glucose is both low and well under usual care's, with a soft edge."""
    below_mg_dl = np.minimum(_LOW_MG_DL, usual_mg_dl - _MARGIN_MG_DL) - glucose_mg_dl
    return _EDGE_MG_DL * np.logaddexp(0, below_mg_dl / _EDGE_MG_DL)
