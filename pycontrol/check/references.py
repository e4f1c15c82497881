"""The fixed therapies that a controller is compared with. None of them is a shipped controller."""

from dataclasses import dataclass

import numpy as np

from cosim.arrays import PerPatient
from cosim.clock import DAY_MIN
from cosim.outcomes.ranges import HIGH
from pycontrol.controllers.basal_bolus import usual_rate_u_h
from pycontrol.protocol import Dose, Needs, Observation, Profile

_TARGET_MG_DL = 120.0
_RULE_MG_DL = 1800.0  # Over the daily dose, the clinic's rule for a correction factor.
_HIGH_MIN, _WAIT_MIN, _MEAL_WAIT_MIN, _SHARE = 20, 180, 300, 0.5


@dataclass
class State:
    profile: Profile
    high_since: PerPatient
    next_minute: PerPatient
    last_mg_dl: PerPatient


class BasalOnly:
    """The least that counts as therapy: the basal rate, suspended when low, and no bolus."""

    def start(self, profile: Profile, step_min: int) -> State:
        zeros = np.zeros(len(profile))
        return State(profile, zeros, zeros, zeros)

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        rate_u_h = usual_rate_u_h(state.profile, observation.cgm_mg_dl)
        return state, Dose(rate_u_h, self._bolus_u(state, observation))

    def _bolus_u(self, state: State, observation: Observation) -> PerPatient | float:
        return 0.0


class UsualCare(BasalOnly):
    """The same, with a bolus by the carb ratio for each announced meal."""

    def _bolus_u(self, state: State, observation: Observation) -> PerPatient | float:
        return observation.announced_carbs_g / state.profile.carb_ratio_g_u


class Correcting(UsualCare):
    """Usual care, with half the correction for a lasting high, once no bolus is acting.

    It shows in whom a plain correction does harm, which no controller could have known.
    """

    def _bolus_u(self, state: State, observation: Observation) -> PerPatient | float:
        reading, minute, profile = observation.cgm_mg_dl, observation.minute, state.profile
        state.high_since = np.where(reading > HIGH, state.high_since, minute)
        is_due = (minute - state.high_since > _HIGH_MIN) & (reading != state.last_mg_dl)
        is_due &= minute >= state.next_minute
        wait_min = np.where(observation.announced_carbs_g > 0, _MEAL_WAIT_MIN, is_due * _WAIT_MIN)
        state.next_minute = np.maximum(state.next_minute, minute + wait_min)
        state.last_mg_dl = np.where(is_due, reading, state.last_mg_dl)  # It may be stuck.
        factor = np.maximum(profile.correction_mg_dl_u, _RULE_MG_DL / profile.daily_dose_u)
        correction_u = np.where(is_due, _SHARE * (reading - _TARGET_MG_DL) / factor, 0.0)
        return super()._bolus_u(state, observation) + correction_u


class LongActingOnly(BasalOnly):
    """With pens, a day's basal insulin is injected at once."""

    needs = Needs(therapy="pens", ports=("longActing",))

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        long_acting_u = 24 * state.profile.basal_u_h * (observation.minute % DAY_MIN == 0)
        return state, Dose(0.0, self._bolus_u(state, observation), long_acting_u)


class UsualInjections(LongActingOnly, UsualCare):
    pass


class CorrectingInjections(LongActingOnly, Correcting):
    pass


def _names(*therapies: type) -> tuple[str, ...]:
    return tuple(f"{__name__}:{therapy.__name__}" for therapy in therapies)


# Effectiveness is measured against the first.
FOR_PUMPS = _names(UsualCare, Correcting, BasalOnly)
FOR_PENS = _names(UsualInjections, CorrectingInjections, LongActingOnly)
_LABELS = ("usual care", "with corrections", "basal only")


def label(reference: str) -> str:
    return dict(zip(FOR_PUMPS + FOR_PENS, _LABELS * 2, strict=True)).get(reference, reference)
