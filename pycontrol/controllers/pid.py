"""PID with insulin feedback, in the manner of Steil et al. (2011)."""

from math import exp, isnan
from typing import NamedTuple

import numpy as np
from pydantic.dataclasses import dataclass

from cosim.arrays import Floats, PerPatient
from cosim.kernels.compiling import in_place
from cosim.kernels.vector_math import select
from cosim.master.absorption import DEFAULT_PEAK_MIN, Absorption, absorb
from cosim.master.headroom import held_mg_dl_u, safe_to_hold_u_h
from cosim.master.readings import (
    modes,
    notice_stuck,
    owes_insulin,
    sensor_history,
    suspends,
    takes_back,
    trusted,
)
from pycontrol.plugins.options import Factor, GlucoseMgDl, Minutes
from pycontrol.protocol import Needs, Observation, Profile

HOLD_MIN = 20.0  # How long a missed reading is bridged by the last one.
BLIND_STOP_MIN = 10.0  # How long a suspension outlasts the readings.
# Insulin does more at high glucose, so beyond this no higher rate is safe to hold for this long.
HELD_UP_TO_MG_DL, HELD_MIN = 190.0, 35.0
LEAST_RULE_MG_DL = 750.0  # Over the daily dose, the strongest correction factor that is believed.
LOOKAHEAD_MIN = 30.0  # How far ahead a low is foreseen.
INTEGRAL_LIMIT = 0.5  # The most that the integral adds to or takes from basal, as a share of it.
# A severe low shows that the gain is too high for this patient. It takes this share off the
# insulin beyond basal, which comes back with this time constant.
SEVERE_MG_DL, CAUTION, CAUTION_MIN = 62.0, 0.6, 1440.0

# Rows of the memory.
READING, AGE, SLOPE, INTEGRAL, FIRST_STAGE, SECOND_STAGE, HELD_BACK = range(7)


class State(NamedTuple):
    profile: Profile
    constants: tuple[float, ...]
    shares: tuple[float, ...]
    memory: Floats
    history: Floats


@dataclass(frozen=True, kw_only=True)
class Pid:
    """Closed loop on CGM alone: PID with insulin feedback and low-glucose suspend.

    At a `gain` of 1, a glucose error that one unit would correct adds 1 U/h to the basal rate.
    """

    target_mg_dl: GlucoseMgDl = 120.0
    gain: Factor = 0.44
    derivative_min: Factor = 220.0
    integral_min: Minutes = 450.0
    feedback: Factor = 0.45  # U/h taken off for each unit on board above basal.
    smoothing_min: Minutes = 8.0  # Time constant of the filter on the slope.
    suspend_mg_dl: GlucoseMgDl = 80.0
    max_basal_multiple: Factor = 5.0

    needs = Needs(therapy="pump")

    def start(self, profile: Profile, step_min: int) -> State:
        memory = np.zeros((HELD_BACK + 1, len(profile)))
        memory[READING], memory[AGE] = self.target_mg_dl, np.inf
        constants = (
            float(step_min),
            self.target_mg_dl,
            self.gain,
            self.derivative_min,
            self.integral_min,
            self.feedback,
            1 - exp(-step_min / self.smoothing_min),
            self.suspend_mg_dl,
            self.max_basal_multiple,
        )
        shares = tuple(Absorption.over(step_min, DEFAULT_PEAK_MIN))
        return State(profile, constants, shares, memory, sensor_history(profile))

    def step(self, state: State, observation: Observation) -> tuple[State, PerPatient]:
        profile, constants, shares, memory, history = state
        cgm_mg_dl, rate_u_h = observation.cgm_mg_dl, np.zeros(memory.shape[1])
        given_u = observation.delivered_basal_u, observation.delivered_bolus_u
        # It hears of no meal.
        any_is_stuck = notice_stuck(history, constants[0], cgm_mg_dl, rate_u_h, *given_u)
        _decide(
            memory,
            constants,
            shares,
            profile.basal_u_h,
            profile.correction_mg_dl_u,
            profile.carb_ratio_g_u,
            profile.weight_kg,
            profile.daily_dose_u,
            cgm_mg_dl,
            trusted(history) if any_is_stuck else cgm_mg_dl,
            *given_u,
            observation.minute,
            rate_u_h,
        )
        if any_is_stuck:
            rate_u_h[owes_insulin(history)] = 0.0
        return state, rate_u_h

    def signals(self, state: State) -> dict[str, np.ndarray]:
        reading, age_min, slope, _, first_u, second_u, _ = state.memory
        is_low = suspends(reading, slope, age_min, self.suspend_mg_dl, LOOKAHEAD_MIN)
        return {
            "on_board_u": first_u + second_u,
            "forecast_mg_dl": np.where(age_min > HOLD_MIN, np.nan, reading + LOOKAHEAD_MIN * slope),
            "mode": modes(state.history, age_min > 0, is_low),
        }


@in_place
def _decide(
    memory: Floats,
    constants: tuple[float, ...],
    shares: tuple[float, ...],
    basal_u_h: PerPatient,
    correction_mg_dl_u: PerPatient,
    carb_ratio_g_u: PerPatient,
    weight_kg: PerPatient,
    daily_dose_u: PerPatient,
    cgm_mg_dl: PerPatient,
    trusted_mg_dl: PerPatient,
    delivered_basal_u: PerPatient,
    delivered_bolus_u: PerPatient,
    minute: np.ndarray,
    rate_u_h: PerPatient,
) -> None:
    """Short loops without branches, which the compiler can vectorise."""
    step_min, target, gain, derivative_min, integral_min, feedback, blend, suspend, most = constants
    glucoses, ages_min, slopes = memory[READING], memory[AGE], memory[SLOPE]
    first_u, second_u = memory[FIRST_STAGE], memory[SECOND_STAGE]
    integrals, held_back = memory[INTEGRAL], memory[HELD_BACK]
    caution_kept = exp(-step_min / CAUTION_MIN)
    for i in range(len(rate_u_h)):
        # Before the run the patient was on basal.
        extra_u = select(minute[i] > 0, delivered_basal_u[i] - basal_u_h[i] * step_min / 60, 0.0)
        stages_u = absorb(shares, first_u[i], second_u[i], delivered_bolus_u[i], extra_u)
        first_u[i], second_u[i] = stages_u

    for i in range(len(rate_u_h)):
        reading, glucose, slope = trusted_mg_dl[i], glucoses[i], slopes[i]
        is_missed, age_min = reading != reading, ages_min[i] + step_min
        smoothed = slope + blend * ((reading - glucose) / age_min - slope)
        slopes[i] = select(is_missed, slope, select(age_min - step_min > HOLD_MIN, 0.0, smoothed))
        glucoses[i] = select(is_missed, glucose, reading)
        ages_min[i] = select(is_missed, age_min, 0.0)
        held_back[i] = select(reading < SEVERE_MG_DL, CAUTION, caution_kept * held_back[i])

    for i in range(len(rate_u_h)):
        basal, glucose, slope, age_min = basal_u_h[i], glucoses[i], slopes[i], ages_min[i]
        integral, on_board_u = integrals[i], max(first_u[i] + second_u[i], 0.0)
        proportional = gain / max(correction_mg_dl_u[i], LEAST_RULE_MG_DL / daily_dose_u[i])
        wanted = (
            basal
            + proportional * (glucose - target + derivative_min * slope)
            + integral
            - feedback * on_board_u
        )
        wanted -= held_back[i] * max(wanted - basal, 0.0)
        mg_dl_u = held_mg_dl_u(weight_kg[i], carb_ratio_g_u[i], daily_dose_u[i])
        held_u_h = safe_to_hold_u_h(min(glucose, HELD_UP_TO_MG_DL), mg_dl_u, on_board_u, HELD_MIN)
        rate = max(min(wanted, min(basal + held_u_h, most * basal)), 0.0)

        # Anti-windup: stop while the limit is what holds the rate, and stay near basal.
        integrates = (age_min == 0) & ((rate == wanted) | ((wanted > rate) != (glucose > target)))
        change = proportional * (glucose - target) * step_min / integral_min
        limit = INTEGRAL_LIMIT * basal
        integrals[i] = select(integrates, min(max(integral + change, -limit), limit), integral)

        is_low = suspends(glucose, slope, age_min, suspend, LOOKAHEAD_MIN)
        missed_min = select(isnan(cgm_mg_dl[i]), age_min, 0.0)  # A stuck one has its own rule.
        stops = (is_low & (age_min <= BLIND_STOP_MIN)) | takes_back(missed_min, on_board_u)
        rate = select(age_min > 0, min(rate, basal), rate)  # No more than basal without a reading.
        rate_u_h[i] = select(stops, 0.0, select(age_min > BLIND_STOP_MIN, basal, rate))
