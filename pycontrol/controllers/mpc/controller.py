"""Zone MPC with a Kalman filter, meal boluses and optional glucagon."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from cosim.arrays import Floats, PerPatient
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.master.headroom import held_mg_dl_u
from cosim.master.readings import modes, owes_insulin, sensor_history
from cosim.master.safety import RULE_MG_DL
from pycontrol.controllers.mpc import kernel, model
from pycontrol.controllers.mpc.kernel import BoxQp
from pycontrol.controllers.mpc.model import Tuning
from pycontrol.plugins.options import Factor, GlucoseMgDl
from pycontrol.protocol import Dose, Needs, Observation, Profile

GLUCAGON_DOSE_UG_KG = (0.4, 1.5)  # The smallest and the largest single dose.
GLUCAGON_DAY_UG_KG = 15.0  # The budget, which refills over a day.
_DEFAULT = Tuning()
_BY_TIME = ["basal_u_h", "most_u_h", "carb_ratio_g_u", "mg_dl_u", "mg_dl_g", "held_mg_dl_u"]


class State(NamedTuple):
    step_min: int
    tuning: Any  # One record, for compiled code.
    matrices: model.Matrices
    solver: BoxQp
    patients: Any  # A record for each.
    estimates: Floats  # Shape (patient, state).
    profile: Profile
    glucagon_used_ug_kg: PerPatient
    history: Floats


@dataclass(frozen=True, kw_only=True)
class Mpc:
    """Zone model predictive control with a Kalman filter, meal boluses and optional glucagon.

    `target_mg_dl` shrinks the zone to one value. `aggressiveness` divides the cost of insulin.
    """

    zone_low_mg_dl: GlucoseMgDl = _DEFAULT.zone_low_mg_dl
    zone_high_mg_dl: GlucoseMgDl = _DEFAULT.zone_high_mg_dl
    target_mg_dl: GlucoseMgDl | None = None
    floor_mg_dl: GlucoseMgDl = _DEFAULT.floor_mg_dl
    aggressiveness: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    meal_share: Annotated[float, Field(ge=0, le=2)] = _DEFAULT.meal_share
    max_basal_multiple: Annotated[Factor, Field(ge=1)] = _DEFAULT.max_basal_multiple
    glucagon: bool = False
    glucagon_below_mg_dl: GlucoseMgDl = 75.0

    cost_us = 1.0

    def __post_init__(self) -> None:
        if self.target_mg_dl is None and self.zone_low_mg_dl > self.zone_high_mg_dl:
            raise InputError(
                f"The zone of 'mpc' runs from {self.zone_low_mg_dl:g} down to "
                f"{self.zone_high_mg_dl:g}. Set both zone_low_mg_dl and zone_high_mg_dl."
            )

    @property
    def needs(self) -> Needs:
        return Needs(therapy="pump", ports=("glucagon",) if self.glucagon else ())

    @property
    def tuning(self) -> Tuning:
        return Tuning(
            zone_low_mg_dl=self.target_mg_dl or self.zone_low_mg_dl,
            zone_high_mg_dl=self.target_mg_dl or self.zone_high_mg_dl,
            floor_mg_dl=self.floor_mg_dl,
            move_cost=_DEFAULT.move_cost / self.aggressiveness,
            later_move_cost=_DEFAULT.later_move_cost / self.aggressiveness,
            meal_share=self.meal_share,
            max_basal_multiple=self.max_basal_multiple,
        )

    def start(self, profile: Profile, step_min: int) -> State:
        tuning, n_patients = self.tuning, len(profile)
        matrices = model.matrices(tuning, step_min)
        return State(
            step_min,
            np.array([tuple(tuning)], dtype=[(name, float) for name in Tuning._fields]),
            matrices,
            BoxQp(model.hessian(tuning, matrices.fall), n_patients),
            _scaled_patients(tuning, profile),
            np.zeros((n_patients, model.N_STATES)),
            profile,
            np.zeros(n_patients),
            sensor_history(profile),
        )

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        matrices, patients = state.matrices, state.patients
        if state.profile.is_scheduled:  # Estimates are in mg/dL, so they hold under new settings.
            patients[_BY_TIME] = _scaled_patients(self.tuning, state.profile)[_BY_TIME]
        any_is_stuck = kernel.estimate(
            state.tuning,
            matrices.transition,
            matrices.infusion,
            matrices.gain,
            state.step_min,
            patients,
            state.estimates,
            state.history,
            observation.cgm_mg_dl,
            observation.announced_carbs_g,
            observation.delivered_basal_u,
            observation.delivered_bolus_u,
            observation.delivered_glucagon_ug,
            observation.minute,
        )
        bolus_u = kernel.pose(
            state.tuning,
            matrices.forecast,
            matrices.fall,
            patients,
            state.estimates,
            observation.announced_carbs_g,
            state.solver.problems,
        )
        rate_u_h = patients["basal_u_h"] + state.solver.solve()[:, 0] / patients["mg_dl_u"]
        rate_u_h[rate_u_h < 1e-6] = 0.0  # A suspension is exact, whatever the rounding.
        if any_is_stuck:
            rate_u_h *= ~owes_insulin(state.history)
        if not self.glucagon:
            return state, Dose(rate_u_h, bolus_u)
        glucagon_ug = self._glucagon_ug(state, observation)
        return state, Dose(rate_u_h * (glucagon_ug == 0), bolus_u, glucagon_ug=glucagon_ug)

    def signals(self, state: State) -> dict[str, np.ndarray]:
        patients, stages = state.patients, state.estimates[:, model.INSULIN : model.GUT]
        is_held_at_zero = state.solver.problems[:, kernel.UPPER, 0] <= 1e-6 - (
            patients["basal_u_h"] * patients["mg_dl_u"]
        )
        return {
            "on_board_u": stages.sum(axis=1) / patients["mg_dl_u"],
            "forecast_mg_dl": patients["soon_mg_dl"],
            "mode": modes(state.history, patients["blind_min"] > 0, is_held_at_zero),
        }

    def _glucagon_ug(self, state: State, observation: Observation) -> PerPatient:
        """Return the dose that lifts the nearest forecast, which counts earlier doses."""
        patients, used_ug_kg = state.patients, state.glucagon_used_ug_kg
        used_ug_kg += observation.delivered_glucagon_ug / state.profile.weight_kg
        used_ug_kg -= np.minimum(used_ug_kg, GLUCAGON_DAY_UG_KG * state.step_min / DAY_MIN)
        lift = state.matrices.forecast[0, model.GLUCAGON] * kernel.GLUCAGON_MG_DL_PER_UG_KG
        least, most = GLUCAGON_DOSE_UG_KG
        wanted = (self.glucagon_below_mg_dl - patients["soon_mg_dl"]) / lift
        dose_ug_kg = np.minimum(wanted, np.minimum(most, GLUCAGON_DAY_UG_KG - used_ug_kg))
        is_due = (dose_ug_kg >= least) & (patients["blind_min"] <= kernel.GAP_MIN)
        return np.where(is_due, dose_ug_kg * state.profile.weight_kg, 0.0)


def _scaled_patients(tuning: Tuning, profile: Profile) -> Any:
    """Two estimates of what a unit does are blended, so that one wrong entry matters less."""
    weight = tuning.correction_weight
    by_rule = RULE_MG_DL / profile.daily_dose_u
    blend = profile.correction_mg_dl_u**weight * by_rule ** (1 - weight)
    mg_dl_u = tuning.potency * np.maximum(blend, tuning.least_rule_mg_dl / profile.daily_dose_u)
    usual_u_h = np.maximum(profile.basal_u_h, profile.daily_dose_u / 48)

    patients = np.zeros(len(profile), dtype=kernel.PATIENT)
    patients["basal_u_h"] = profile.basal_u_h
    patients["most_u_h"] = tuning.max_basal_multiple * usual_u_h
    patients["carb_ratio_g_u"] = profile.carb_ratio_g_u
    patients["mg_dl_u"] = mg_dl_u
    patients["mg_dl_g"] = tuning.carb_effect * mg_dl_u / profile.carb_ratio_g_u
    patients["mg_dl_ug"] = kernel.GLUCAGON_MG_DL_PER_UG_KG / profile.weight_kg
    patients["held_mg_dl_u"] = held_mg_dl_u(
        profile.weight_kg, profile.carb_ratio_g_u, profile.daily_dose_u
    )
    patients["blind_min"] = np.inf
    return patients
