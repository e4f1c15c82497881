"""The profile's basal rate, and a bolus calculator for announced meals."""

from typing import NamedTuple

import numpy as np
from numba import njit
from pydantic.dataclasses import dataclass

from cosim.arrays import Floats, PerPatient
from pycontrol.controllers.on_board import Absorption, absorb
from pycontrol.controllers.options import GlucoseMgDl, Minutes
from pycontrol.protocol import Dose, Needs, Observation, Profile


class State(NamedTuple):
    profile: Profile
    shares: tuple[float, ...]
    stages_u: Floats  # Shape (2, patients): boluses on board.


@dataclass(frozen=True, kw_only=True)
class BasalBolus:
    """Constant basal rate, and a calculated bolus at each announced meal.

    The bolus is carbs / carb ratio + (reading - target) / correction factor. Insulin on board is
    taken off a positive correction, never off the meal. A missed reading gives no correction.
    """

    target_mg_dl: GlucoseMgDl = 120.0
    insulin_peak_min: Minutes = 75.0

    needs = Needs(therapy="pump")

    def start(self, profile: Profile, step_min: int) -> State:
        shares = tuple(Absorption.over(step_min, self.insulin_peak_min))
        return State(profile, shares, np.zeros((2, len(profile))))

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        bolus_u = _calculate_bolus_u(
            state.stages_u,
            state.shares,
            state.profile.carb_ratio_g_u,
            state.profile.correction_mg_dl_u,
            self.target_mg_dl,
            observation.cgm_mg_dl,
            observation.announced_carbs_g,
            observation.delivered_bolus_u,
        )
        return state, Dose(state.profile.basal_u_h, bolus_u)


@njit(cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _calculate_bolus_u(
    stages_u: Floats,
    shares: tuple[float, ...],
    carb_ratio_g_u: PerPatient,
    correction_mg_dl_u: PerPatient,
    target_mg_dl: float,
    cgm_mg_dl: PerPatient,
    carbs_g: PerPatient,
    delivered_u: PerPatient,
) -> PerPatient:
    bolus_u = np.zeros(len(carbs_g))
    for i in range(len(carbs_g)):
        first_u, second_u = absorb(shares, stages_u[0, i], stages_u[1, i], delivered_u[i], 0.0)
        stages_u[0, i], stages_u[1, i] = first_u, second_u
        if carbs_g[i] > 0:
            correction_u = (cgm_mg_dl[i] - target_mg_dl) / correction_mg_dl_u[i]
            if np.isnan(correction_u):
                correction_u = 0.0
            elif correction_u > 0:
                correction_u = max(correction_u - first_u - second_u, 0.0)
            bolus_u[i] = max(carbs_g[i] / carb_ratio_g_u[i] + correction_u, 0.0)
    return bolus_u
