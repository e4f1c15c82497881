"""The profile's basal rate, and a bolus calculator for announced meals."""

from typing import NamedTuple

import numpy as np
from pydantic.dataclasses import dataclass

from cosim.arrays import Floats, PerPatient
from cosim.kernels.compiling import compiled
from cosim.master.absorption import Absorption, absorb
from cosim.master.readings import notice_stuck, sensor_history, trusted
from pycontrol.plugins.options import Factor, GlucoseMgDl, Minutes
from pycontrol.protocol import Dose, Needs, Observation, Profile

_SUSPEND_MG_DL = 80.0


def usual_rate_u_h(profile: Profile, cgm_mg_dl: PerPatient) -> PerPatient:
    """Return the rate of usual care, which `check` and training compare a controller with."""
    return np.where(cgm_mg_dl < _SUSPEND_MG_DL, 0.0, profile.basal_u_h)


class State(NamedTuple):
    profile: Profile
    shares: tuple[float, ...]
    stages_u: Floats  # Shape (2, patients): boluses on board.
    step_min: int
    history: Floats


@dataclass(frozen=True, kw_only=True)
class BasalBolus:
    """Constant basal rate, and a calculated bolus at each announced meal.

    The bolus is carbs / carb ratio, plus a correction towards the target range of
    (reading - nearer end of the range) / correction factor, less the insulin on board. Only below
    the range do these two make the meal's part smaller. A missed or stuck reading gives none.
    """

    target_mg_dl: GlucoseMgDl = 120.0  # The range's lower end.
    range_mg_dl: Factor = 20.0  # Its width.
    # As a share of the daily dose. Some published correction factors overdose several times over.
    max_correction_share: Factor = 0.03
    insulin_peak_min: Minutes = 75.0

    needs = Needs(therapy="pump")

    def start(self, profile: Profile, step_min: int) -> State:
        history = sensor_history(profile, doses_daily=True)
        shares = tuple(Absorption.over(step_min, self.insulin_peak_min))
        return State(profile, shares, np.zeros((2, len(profile))), step_min, history)

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        bolus_u = _calculate_bolus_u(
            state.stages_u,
            state.shares,
            state.step_min,
            state.history,
            state.profile.carb_ratio_g_u,
            state.profile.correction_mg_dl_u,
            state.profile.daily_dose_u,
            (self.target_mg_dl, self.target_mg_dl + self.range_mg_dl, self.max_correction_share),
            observation.cgm_mg_dl,
            observation.announced_carbs_g,
            observation.delivered_basal_u,
            observation.delivered_bolus_u,
        )
        return state, Dose(state.profile.basal_u_h, bolus_u)

    def signals(self, state: State) -> dict[str, np.ndarray]:
        return {"on_board_u": state.stages_u[0] + state.stages_u[1]}


@compiled
def _calculate_bolus_u(
    stages_u: Floats,
    shares: tuple[float, ...],
    step_min: int,
    history: Floats,
    carb_ratio_g_u: PerPatient,
    correction_mg_dl_u: PerPatient,
    daily_dose_u: PerPatient,
    settings: tuple[float, float, float],
    cgm_mg_dl: PerPatient,
    carbs_g: PerPatient,
    basal_u: PerPatient,
    delivered_u: PerPatient,
) -> PerPatient:
    low_mg_dl, high_mg_dl, max_share = settings
    bolus_u = np.zeros(len(carbs_g))
    if notice_stuck(history, float(step_min), cgm_mg_dl, carbs_g, basal_u, delivered_u):
        cgm_mg_dl = trusted(history)
    for i in range(len(carbs_g)):
        first_u, second_u = absorb(shares, stages_u[0, i], stages_u[1, i], delivered_u[i], 0.0)
        stages_u[0, i], stages_u[1, i] = first_u, second_u
        if carbs_g[i] > 0:
            on_board_u, correction_u = first_u + second_u, 0.0
            if cgm_mg_dl[i] < low_mg_dl:
                correction_u = (cgm_mg_dl[i] - low_mg_dl) / correction_mg_dl_u[i] - on_board_u
            elif cgm_mg_dl[i] > high_mg_dl:
                correction_u = (cgm_mg_dl[i] - high_mg_dl) / correction_mg_dl_u[i] - on_board_u
                correction_u = min(max(correction_u, 0.0), max_share * daily_dose_u[i])
            bolus_u[i] = max(carbs_g[i] / carb_ratio_g_u[i] + correction_u, 0.0)
    return bolus_u
