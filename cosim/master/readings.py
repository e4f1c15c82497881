"""How controllers and environments judge CGM readings: a stuck sensor, and low suspend."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from cosim.arrays import Floats, Integers, Mask, PerPatient
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Profile
from cosim.kernels.compiling import called, compiled
from cosim.kernels.vector_math import select
from cosim.master.signals import Observation
from cosim.outcomes.ranges import VERY_LOW

SUSPEND_HOLD_MIN = 120.0  # How long a suspension lasts without a reading.
_TAKE_BACK_MIN = 10.0
SENSOR_RANGE_MG_DL = (40.0, 400.0)

# Healthy sensors repeat a reading too, so these were set on seed 1000 to just exceed chance.
_STUCK_MIN, _STUCK_READINGS = 45.0, 7
_DOSED_MIN, _DOSED_READINGS = 30.0, 6  # Enough if the reading is also drawing insulin.
# At the top of the range glucose may really stay out of sight, unless it got there by a leap.
_LEAP_MG_DL = 100.0
_OWED_MIN = 120.0  # Time constant with which insulin given before a reading stuck is forgotten.
# Smooth glucose, rounded, moves by single steps before it stands still or turns. Two changes that
# add up to more than this are a swing. A swing back is noise.
_SWING_MG_DL, _ABRUPT_MG_DL, _USUAL_INTERVAL_MIN = 3.7, 4.7, 5.0
_FINE_MG_DL = (1e-3, 0.05)  # A sensor that shows a change of this size does not round.
# Without noise, rounded glucose can stand still for hours. It cannot once the insulin beyond the
# basal rate and the meals, or short of them, has this effect and has had time to act.
_EFFECT_MG_DL, _ACTS_IN_MIN = 20.0, 35.0

_MODES = np.array(["dosing", "suspended", "no reading", "stuck reading"], dtype=object)

# Rows of a history. A ring of the last readings follows them.
_READING, _SAME_MIN, _EXTRA_U, _OWED_U, _UNMOVED_MIN, _STUCK_FOR_MIN, _TRUSTED = range(7)
_IS_LIVELY, _INTERVAL_MIN, _SWING = range(7, 10)  # Of the readings before the present repeats.
_BASAL_U_MIN, _U_PER_G, _EFFECT_U, _SATURATED_MIN, _STEPS, _RING = range(10, 16)
_RING_STEPS = 60


@register_jitable
def suspends(
    reading_mg_dl: Any, slope_mg_dl_min: Any, age_min: Any, limit_mg_dl: Any, lookahead_min: float
) -> Any:
    """Say whether the reading, or its forecast, is under the limit. Numbers or arrays."""
    lowest_mg_dl = reading_mg_dl + lookahead_min * np.minimum(slope_mg_dl_min, 0.0)
    return (lowest_mg_dl < limit_mg_dl) & (age_min <= SUSPEND_HOLD_MIN)


@register_jitable
def takes_back(missed_min: float, extra_on_board: float) -> bool:
    """Say whether the pump should stop, since readings are missed with extra insulin on board."""
    return _TAKE_BACK_MIN < missed_min <= SUSPEND_HOLD_MIN and extra_on_board > 0


def sensor_history(profile: Profile, *, has_pump: bool = True, doses_daily: bool = False) -> Floats:
    """Return the memory of `notice_stuck`, with a column for each patient.

    A controller that `doses_daily` acts on a reading only at meals or once a day. It believes the
    top of the sensor's range for a day, since that is how far too little insulin looks.
    """
    history = np.zeros((_RING + _RING_STEPS, len(profile)))
    history[_READING] = history[_RING:] = np.nan
    history[_BASAL_U_MIN] = profile.basal_u_h * has_pump / 60
    history[_U_PER_G] = 1 / profile.carb_ratio_g_u
    history[_EFFECT_U] = _EFFECT_MG_DL / profile.correction_mg_dl_u
    history[_SATURATED_MIN] = DAY_MIN if doses_daily else _DOSED_MIN
    return history


def take_over(history: Floats, rows: Integers, fresh: Floats) -> None:
    """Put the history of runs that have just begun in place of these patients'."""
    steps = history[_STEPS, 0]
    history[:_RING, rows] = fresh[:_RING]
    history[_RING:, rows] = np.roll(fresh[_RING:], int(steps - fresh[_STEPS, 0]), axis=0)
    history[_STEPS, 0] = steps


@compiled
def notice_stuck(
    history: Floats,
    step_min: float,
    cgm_mg_dl: PerPatient,
    carbs_g: PerPatient,
    basal_u: PerPatient,
    bolus_u: PerPatient,
) -> bool:
    """Take in one step, and say whether any reading is stuck. If so, `trusted` has the readings."""
    # Short loops without branches, so that a healthy sensor costs next to nothing.
    last, same_min, extra_u = history[_READING], history[_SAME_MIN], history[_EXTRA_U]
    unmoved_min, basal_u_min = history[_UNMOVED_MIN], history[_BASAL_U_MIN]
    u_per_g, effect_u, stuck_min = history[_U_PER_G], history[_EFFECT_U], history[_STUCK_FOR_MIN]
    steps, n_patients, suspects = int(history[_STEPS, 0]), len(cgm_mg_dl), 0
    history[_STEPS, 0], newest = steps + 1, history[_RING + steps % _RING_STEPS]
    for i in range(n_patients):
        is_same, has_moved = cgm_mg_dl[i] == last[i], abs(cgm_mg_dl[i] - last[i]) > 0
        same_min[i] = (same_min[i] + step_min * is_same) * (not has_moved)
        suspects += (same_min[i] >= _DOSED_MIN) | (stuck_min[i] > 0)
    for i in range(n_patients):
        newest[i] = cgm_mg_dl[i]
        last[i] = select(math.isnan(cgm_mg_dl[i]), last[i], cgm_mg_dl[i])
    owed_u, fading = history[_OWED_U], step_min / (step_min + _OWED_MIN)
    for i in range(n_patients):
        beyond_u = basal_u[i] + bolus_u[i] - basal_u_min[i] * step_min - carbs_g[i] * u_per_g[i]
        extra_u[i] = (extra_u[i] + beyond_u) * (same_min[i] > 0)
        owed_u[i] += beyond_u - owed_u[i] * fading * (same_min[i] == 0)
    for i in range(n_patients):
        unmoved_min[i] = (unmoved_min[i] + step_min) * (abs(extra_u[i]) > effect_u[i])

    any_is_stuck = False
    for i in range(n_patients if suspects else 0):
        if same_min[i] < _DOSED_MIN:
            stuck_min[i] = 0.0
        elif stuck_min[i] or (cgm_mg_dl[i] == last[i] and _has_stuck(history, i, step_min)):
            stuck_min[i] += step_min
            any_is_stuck = True
        history[_TRUSTED, i] = math.nan if stuck_min[i] else cgm_mg_dl[i]
    return any_is_stuck


@called
def _has_stuck(history: Floats, i: int, step_min: float) -> bool:
    reading, same_min = history[_READING, i], history[_SAME_MIN, i]
    if same_min - step_min < _DOSED_MIN:
        _describe_changes(history, i, step_min)
    if reading <= SENSOR_RANGE_MG_DL[0]:
        return False
    if _is_saturated(reading, history[_SWING, i]):
        return bool(same_min >= history[_SATURATED_MIN, i])
    repeats, unmoved_min = same_min / history[_INTERVAL_MIN, i], history[_UNMOVED_MIN, i]
    if not history[_IS_LIVELY, i]:
        return bool(unmoved_min >= _ACTS_IN_MIN and repeats >= _DOSED_READINGS)
    is_long = same_min >= _STUCK_MIN and repeats >= _STUCK_READINGS
    return bool(is_long or (unmoved_min > 0 and repeats >= _DOSED_READINGS))


@called
def _describe_changes(history: Floats, i: int, step_min: float) -> None:
    """A lively sensor is noisy, does not round, or was moving fast. It cannot rest for long."""
    last, grain, interval_min = math.nan, math.inf, math.inf
    before = swing = apart_min = reversals = 0.0
    for step in range(int(history[_STEPS, 0]), int(history[_STEPS, 0]) + _RING_STEPS):
        reading = history[_RING + step % _RING_STEPS, i]
        change, apart_min = reading - last, apart_min + step_min
        if abs(change) > 0:
            swing = (abs(change) + abs(before)) * max(_USUAL_INTERVAL_MIN / apart_min, 1.0)
            is_back = change * before < 0 and apart_min <= _USUAL_INTERVAL_MIN
            reversals += is_back and swing > _SWING_MG_DL
            grain, interval_min = min(grain, abs(change)), min(interval_min, apart_min)
            before = change
        if not math.isnan(reading) and reading != last:
            last, apart_min = reading, 0.0
    is_fine = grain < _FINE_MG_DL[1] and abs(before) > _FINE_MG_DL[0]
    history[_IS_LIVELY, i] = reversals >= 2 or is_fine or swing > _ABRUPT_MG_DL
    history[_INTERVAL_MIN, i] = min(interval_min, 15.0) if before else _USUAL_INTERVAL_MIN
    history[_SWING, i] = swing


@register_jitable
def _is_saturated(reading_mg_dl: Any, swing_mg_dl: Any) -> Any:
    return (reading_mg_dl == SENSOR_RANGE_MG_DL[1]) & (swing_mg_dl < _LEAP_MG_DL)


@register_jitable
def trusted(history: Floats) -> PerPatient:
    return history[_TRUSTED]


@register_jitable
def is_stuck(history: Floats) -> Mask:
    return history[_STUCK_FOR_MIN] > 0


@register_jitable
def owes_insulin(history: Floats) -> Mask:
    """Say whether the pump should stop on a stuck reading: it is very low, or drew insulin."""
    is_recent = history[_STUCK_FOR_MIN] <= SUSPEND_HOLD_MIN
    may_be_needed = _is_saturated(history[_READING], history[_SWING])
    is_due = (history[_OWED_U] > 0) | (history[_READING] <= VERY_LOW)
    return is_stuck(history) & is_recent & is_due & ~may_be_needed


def modes(history: Floats, is_blind: Any, is_suspended: Any) -> np.ndarray:
    """Return the signal `mode` of a closed loop."""
    return _MODES[np.where(is_stuck(history), 3, np.where(is_blind, 2, is_suspended))]


def without_stuck(history: Floats, step_min: int, observation: Observation) -> Observation:
    """Return the observation with each stuck reading as a missed one. Call it once a step."""
    if not notice_stuck(history, float(step_min), *observation[:4]):
        return observation
    return screened(history, observation)


def screened(history: Floats, observation: Observation) -> Observation:
    """Return the observation without the readings that `notice_stuck` has just found stuck."""
    readings_mg_dl = np.where(is_stuck(history), np.nan, observation.readings_mg_dl)
    return observation._replace(cgm_mg_dl=trusted(history).copy(), readings_mg_dl=readings_mg_dl)
