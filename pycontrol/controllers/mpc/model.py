"""The MPC's linear prediction model, and the matrices that follow from it.

Every amount is in the mg/dL by which it will move glucose in the end. The profile enters only
through that scale, so one set of matrices serves all patients.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import expm, solve_discrete_are

from cosim.arrays import Floats
from pycontrol.controllers.mpc.tuning import Tuning

# Glucose is counted from RESTING_MG_DL, and insulin from the basal rate. SURPRISE and OFFSET, in
# mg/dL/min, are what the model cannot explain: one fades within the hour, the other over a day.
GLUCOSE, SURPRISE, OFFSET = range(3)
INSULIN, GUT, GLUCAGON, N_STATES = 3, 6, 8, 10  # The first of each chain of stages.
RESTING_MG_DL = 120.0
OFFSET_MIN = 1440.0
GLUCAGON_MIN = 20.0

MOVES_MIN = (30, 60, 90)  # How long each planned rate lasts.
POINTS_MIN = (30, 60, 105, 165, 240)  # When the forecast is judged.
N_MOVES, N_POINTS = len(MOVES_MIN), len(POINTS_MIN)
_NOISE_PERIOD_MIN = 5  # The tuning's noise is relative to a reading that comes this often.


class Matrices(NamedTuple):
    transition: Floats  # (state, state), over one step.
    infusion: Floats  # (state,), after a step at 1 mg/dL per hour.
    gain: Floats  # (state,), of the steady Kalman filter.
    forecast: Floats  # (point, state), glucose on the basal rate.
    fall: Floats  # (point, move), for 1 mg/dL per hour.


def matrices(tuning: Tuning, step_min: int) -> Matrices:
    rates = _rates_per_min(tuning)
    step = expm(rates * step_min)
    edges_min = np.cumsum([0, *np.maximum(MOVES_MIN, step_min)])
    since_min = np.maximum(np.subtract.outer(POINTS_MIN, edges_min), 0)
    responses = expm(rates * since_min[:, :, None, None])[:, :, GLUCOSE]
    parts = (
        step[:-1, :-1],
        step[:-1, -1],
        _kalman_gain(tuning, step, step_min),
        responses[:, 0, :-1],
        np.diff(responses[:, :, -1], axis=1),
    )
    return Matrices._make(map(np.ascontiguousarray, parts))


def hessian(tuning: Tuning, fall: Floats) -> Floats:
    """The variables are the moves, then for each point the value in the zone that it aims at."""
    miss = np.hstack([fall, np.eye(N_POINTS)])
    costs = [tuning.move_cost] + [tuning.later_move_cost] * (N_MOVES - 1) + [0.0] * N_POINTS
    return miss.T @ miss + np.diag(costs)


def _rates_per_min(tuning: Tuning) -> Floats:
    """The last row and column hold a constant infusion."""
    rates = np.zeros((N_STATES + 1, N_STATES + 1))
    for first, end, minutes, sign in (
        (INSULIN, GUT, tuning.insulin_min, -1),
        (GUT, GLUCAGON, tuning.gut_min, 1),
        (GLUCAGON, N_STATES, GLUCAGON_MIN, 1),
    ):
        stages = np.arange(first, end)
        rates[stages, stages] = -1 / minutes
        rates[stages[1:], stages[:-1]] = 1 / minutes
        rates[GLUCOSE, end - 1] = sign / minutes
    rates[GLUCOSE, :INSULIN] = -1 / tuning.glucose_min, 1, 1
    rates[SURPRISE, SURPRISE], rates[OFFSET, OFFSET] = -1 / tuning.surprise_min, -1 / OFFSET_MIN
    rates[INSULIN, -1] = 1 / 60
    return rates


def _kalman_gain(tuning: Tuning, step: Floats, step_min: int) -> Floats:
    """Doses and announced meals are taken as known, so readings correct only the other states."""
    noise = step_min * np.diag([tuning.glucose_noise, tuning.surprise_noise, tuning.offset_noise])
    variance = max(_NOISE_PERIOD_MIN / step_min, 1.0)
    spread = solve_discrete_are(step[:INSULIN, :INSULIN].T, np.eye(INSULIN, 1), noise, variance)
    return np.pad(spread[GLUCOSE] / (spread[GLUCOSE, GLUCOSE] + variance), (0, N_STATES - INSULIN))
