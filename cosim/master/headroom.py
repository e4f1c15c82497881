"""Limits on the insulin that a closed loop gives beyond the basal rate and the meals.

A correction factor is often wrong by a factor of two, so both limits take a unit's effect mainly
from the carb ratio. Their constants come from a search on training seeds, and were rounded.
"""

from typing import Annotated, Any

import numpy as np
from numba.extending import register_jitable
from pydantic import Field

from cosim.arrays import Floats, PerPatient
from cosim.cohorts.cohort import Profile
from cosim.cohorts.titration import RISE_MG_DL_PER_G_KG, USUAL_WEIGHT_KG
from cosim.kernels.compiling import compiled
from cosim.kernels.vector_math import log, select
from cosim.master.absorption import DEFAULT_PEAK_MIN, Absorption, absorb
from cosim.master.readings import SUSPEND_HOLD_MIN
from cosim.master.signals import Dose, Observation
from cosim.snapshots import Stateful

_HELD_MIN = 45.0  # A pump that hears nothing keeps its last rate.
_HELD_RULE_MG_DL = 1300.0


@register_jitable
def held_mg_dl_u(weight_kg: Any, carb_ratio_g_u: Any, daily_dose_u: Any) -> Any:
    """Return the effect of a unit that `safe_to_hold_u_h` counts on. Numbers or arrays."""
    by_carb_ratio = 2 * RISE_MG_DL_PER_G_KG * carb_ratio_g_u / weight_kg
    return np.maximum(by_carb_ratio, _HELD_RULE_MG_DL / daily_dose_u)


@register_jitable
def safe_to_hold_u_h(
    spare_mg_dl: Any, mg_dl_u: Any, on_board_u: Any, held_min: float = _HELD_MIN
) -> Any:
    """Return the rate beyond basal at which insulin on board would soon use up `spare_mg_dl`."""
    return (spare_mg_dl / mg_dl_u - on_board_u) * (60 / held_min)


_FLOOR_MG_DL = 80.0
_RISE_AHEAD_MIN, _FALL_AHEAD_MIN, _SMOOTHING_MIN = 70.0, 120.0, 10.0
_CARB_RATIO_SHARE, _CORRECTION_SHARE = 1.7, 0.3
# A correction factor under this, over the daily dose, is stronger than most people need.
_RULE_MG_DL = 1500.0
_MEAL_SHARE = 0.45  # Of a meal's bolus, which counts as on board. The meal uses the rest.
# In a room this wide or wider, a unit by hand, or one that the pump did not give, counts this
# much on top.
_WIDE, _SURPRISE_WEIGHT = 1.5, 1.8
_CREDIT_H = 0.5  # Withheld insulin makes room for extra, up to this much of the basal rate.
_TAKE_BACK_MIN = 20.0  # The time in which an excess is withheld from the basal rate.
_JUMP_MG_DL, _WAIT_MIN = 35.0, 30.0  # A rise of this much in a step is not believed for this long.
_FRESH_MIN, _GAP_MIN = 10.0, 30.0  # An older reading leaves no room, and then gives no slope.

# Rows of the memory. Each kind of insulin has two stages.
_READING, _SLOPE, _AGE_MIN, _DOUBT_MIN, _MEAL_U, _ROOM_U, _EXCESS_U, _ALLOWED_U = range(8)
_NET, _GIVEN, _MEALS, _UNASKED, _ROWS = range(8, 17, 2)

HeadroomFactor = Annotated[float, Field(ge=0.1, le=100)]


class Headroom(Stateful):
    """What would bring the forecast down to a low, less the insulin on board.

    Each step, call `see` and then `limit`, which only ever takes rapid insulin away. A `factor`
    widens the room, but only while there are readings and the pump gives what was asked.
    """

    def __init__(self, profile: Profile, step_min: int, factor: float = 1.0) -> None:
        self._profile, self._step_min = profile, float(step_min)
        self._surprise_weight = float(np.interp(factor, (1.0, _WIDE), (0.0, _SURPRISE_WEIGHT)))
        self._shares = tuple(Absorption.over(step_min, DEFAULT_PEAK_MIN))
        # A gram raises glucose in inverse proportion to the body's surface.
        size = (profile.weight_kg / USUAL_WEIGHT_KG) ** (2 / 3)
        self._mg_dl_g = _CARB_RATIO_SHARE * RISE_MG_DL_PER_G_KG / (USUAL_WEIGHT_KG * size)
        # That gives a large body more room already, so a factor does not come on top of it.
        self._widening = np.maximum(factor / np.maximum(size, 1.0), min(factor, 1.0))
        self._memory = np.zeros((_ROWS, len(profile)))
        self._memory[_READING], self._memory[_AGE_MIN] = _FLOOR_MG_DL, 2 * SUSPEND_HOLD_MIN

    @property
    def room_u(self) -> PerPatient:
        return self._memory[_ROOM_U]

    def see(self, observation: Observation) -> None:
        profile = self._profile
        _follow_readings(self._memory, self._step_min, observation.cgm_mg_dl)
        _follow_insulin(
            self._memory,
            self._shares,
            profile.basal_u_h * (self._step_min / 60) * (observation.minute > 0),
            observation.announced_carbs_g / profile.carb_ratio_g_u,
            observation.delivered_basal_u,
            observation.delivered_bolus_u,
        )
        _find_room(
            self._memory,
            profile.basal_u_h,
            self._mg_dl_g * profile.carb_ratio_g_u,
            profile.correction_mg_dl_u,
            profile.daily_dose_u,
            self._widening,
            self._surprise_weight,
        )

    def limit(self, asked: Dose) -> Dose:
        profile, doses = self._profile, np.empty((2, len(self._profile)))
        doses[0], doses[1] = asked.basal_u_h, asked.bolus_u
        mg_dl_u = held_mg_dl_u(profile.weight_kg, profile.carb_ratio_g_u, profile.daily_dose_u)
        _limit(self._memory, self._step_min, profile.basal_u_h, mg_dl_u, doses)
        return asked._replace(basal_u_h=doses[0], bolus_u=doses[1])


@compiled
def _limit(
    memory: Floats, step_min: float, basal_u_h: PerPatient, mg_dl_u: PerPatient, doses: Floats
) -> None:
    """`doses` has a row of rates and one of boluses. A NaN stays, for the master to refuse."""
    for i in range(len(basal_u_h)):
        meal_u, room_u = memory[_MEAL_U, i], memory[_ROOM_U, i]
        bolus_u = doses[1, i] = np.minimum(doses[1, i], meal_u + room_u)
        room_u_h = (room_u - max(bolus_u - meal_u, 0.0)) * (60 / step_min)
        room_u_h -= memory[_EXCESS_U, i] * (60 / max(_TAKE_BACK_MIN, step_min))
        on_board_u = max(memory[_NET, i] + memory[_NET + 1, i], 0.0)
        held_u_h = max(safe_to_hold_u_h(memory[_READING, i], mg_dl_u[i], on_board_u), 0.0)
        doses[0, i] = np.minimum(doses[0, i], max(basal_u_h[i] + min(room_u_h, held_u_h), 0.0))
        memory[_ALLOWED_U, i] = bolus_u + doses[0, i] * (step_min / 60)


@compiled
def _follow_readings(memory: Floats, step_min: float, cgm_mg_dl: PerPatient) -> None:
    last, slope = memory[_READING], memory[_SLOPE]
    age_min, doubt_min = memory[_AGE_MIN], memory[_DOUBT_MIN]
    blend = 1 - np.exp(-step_min / _SMOOTHING_MIN)
    for i in range(len(cgm_mg_dl)):
        reading, apart_min = cgm_mg_dl[i], age_min[i] + step_min
        is_near = age_min[i] < _GAP_MIN
        doubt_min[i] -= step_min
        if np.isnan(reading):
            age_min[i] = apart_min
            continue
        if is_near and reading - last[i] > _JUMP_MG_DL:
            doubt_min[i] = _WAIT_MIN
        slope[i] = (slope[i] + blend * ((reading - last[i]) / apart_min - slope[i])) * is_near
        last[i], age_min[i] = reading, 0.0


@compiled
def _follow_insulin(
    memory: Floats,
    shares: tuple[float, ...],
    usual_u: PerPatient,
    meal_u: PerPatient,
    basal_u: PerPatient,
    bolus_u: PerPatient,
) -> None:
    for_meal_u = np.minimum(bolus_u, memory[_MEAL_U])
    extra_u = bolus_u - for_meal_u + basal_u - usual_u
    for row, given_u in (
        (_NET, extra_u),
        (_GIVEN, np.maximum(extra_u, 0.0)),
        (_MEALS, for_meal_u),
        (_UNASKED, basal_u + bolus_u - memory[_ALLOWED_U]),
    ):
        first_u, second_u = memory[row], memory[row + 1]
        for i in range(len(given_u)):
            first_u[i], second_u[i] = absorb(shares, first_u[i], second_u[i], given_u[i], 0.0)
    memory[_MEAL_U] = meal_u


@compiled
def _find_room(
    memory: Floats,
    basal_u_h: PerPatient,
    by_carb_ratio_mg_dl_u: PerPatient,
    correction_mg_dl_u: PerPatient,
    daily_dose_u: PerPatient,
    widening: PerPatient,
    surprise_weight: float,
) -> None:
    for i in range(len(basal_u_h)):
        slope, age_min = memory[_SLOPE, i], memory[_AGE_MIN, i]
        ahead = memory[_READING, i] + slope * select(slope > 0, _RISE_AHEAD_MIN, _FALL_AHEAD_MIN)
        # Insulin acts in proportion to glucose, so the room grows with its logarithm.
        spare_mg_dl = _FLOOR_MG_DL * log(max(ahead / _FLOOR_MG_DL, 1.0))
        mg_dl_u = max(by_carb_ratio_mg_dl_u[i], _CORRECTION_SHARE * correction_mg_dl_u[i])
        mg_dl_u *= max(_RULE_MG_DL / (correction_mg_dl_u[i] * daily_dose_u[i]), 1.0)
        net_u = memory[_NET, i] + memory[_NET + 1, i]
        given_u = memory[_GIVEN, i] + memory[_GIVEN + 1, i]
        on_board_u = max(net_u, given_u - _CREDIT_H * basal_u_h[i])
        on_board_u += _MEAL_SHARE * (memory[_MEALS, i] + memory[_MEALS + 1, i])
        on_board_u += surprise_weight * abs(memory[_UNASKED, i] + memory[_UNASKED + 1, i])
        factor = widening[i] if age_min <= _FRESH_MIN else min(widening[i], 1.0)
        room_u = factor * spare_mg_dl / mg_dl_u - on_board_u
        is_trusted = (memory[_DOUBT_MIN, i] <= 0) & (age_min <= _FRESH_MIN)
        memory[_ROOM_U, i] = max(room_u, 0.0) * is_trusted
        # Only what the loop itself has added is taken back.
        memory[_EXCESS_U, i] = max(min(-room_u, net_u), 0.0) * (age_min <= SUSPEND_HOLD_MIN)
