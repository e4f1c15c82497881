"""The MPC's work for each patient and step: estimate, dose for meals, pose and solve.

Each problem is a quadratic program within bounds, and all share a Hessian. From one step to the
next the same bounds are nearly always active. So the solution for a guessed set is tried first,
and kept if it meets the optimality conditions. DAQP solves the rest.
"""

import math
from itertools import product
from typing import Any

import daqp
import numpy as np
from numpy.typing import NDArray

from cosim.arrays import Floats, Integers, PerPatient
from cosim.errors import SimulationError
from cosim.kernels.compiling import compiled
from cosim.master.headroom import safe_to_hold_u_h
from cosim.master.readings import (
    SENSOR_RANGE_MG_DL,
    notice_stuck,
    takes_back,
    trusted,
)
from pycontrol.controllers.mpc.model import (
    GLUCAGON,
    GLUCOSE,
    GUT,
    INSULIN,
    MOVES_MIN,
    N_MOVES,
    N_POINTS,
    N_STATES,
    OFFSET,
    RESTING_MG_DL,
    SURPRISE,
)

SIZE = 8  # Known when compiling, which unrolls the loops.
GRADIENT, LOWER, UPPER, SOLUTION = range(4)  # Rows of a problem.
_GUESSES = 4
_TOLERANCE = 1e-9


GAP_MIN = 20.0  # After a longer gap, a reading says nothing about the trend.
FLAT_MIN = 25.0  # The filter skips a reading this long unchanged, before it counts as stuck.
LOW_MG_DL = 75.0  # Readings below this raise the zone and the floor,
MOST_CAUTION_MG_DL, CAUTION_MIN = 30.0, 720.0  # by at most this much, and for about this long.
BLIND_MIN = 10.0  # Without readings for this long it gives at least basal.
GLUCAGON_MG_DL_PER_UG_KG = 30.0

PATIENT = np.dtype(
    [
        (name, float)
        for name in (
            *("basal_u_h", "most_u_h", "carb_ratio_g_u", "mg_dl_u", "mg_dl_g", "mg_dl_ug"),
            *("reading_mg_dl", "unchanged_min", "blind_min", "caution_mg_dl", "soon_mg_dl"),
            *("missed_min", "held_mg_dl_u"),
        )
    ]
)


class BoxQp:
    """Fill `problems`, of shape (problem, row, variable), then call `solve`."""

    def __init__(self, hessian: Floats, n_problems: int) -> None:
        self._hessian = np.ascontiguousarray(hessian)
        self._inverses = _partial_inverses(hessian)
        self._sides = np.zeros((n_problems, SIZE), dtype=np.int8)  # -1 lower, 0 free, 1 upper.
        self.problems = np.zeros((n_problems, 4, SIZE))

    def solve(self) -> Floats:
        """Return the optimum of each problem."""
        for index in _try_guesses(self._hessian, self._inverses, self._sides, self.problems):
            gradient, lower, upper, solution = self.problems[index]
            optimum, _, status, about = daqp.solve(
                self._hessian, gradient, np.empty((0, SIZE)), upper, lower
            )
            if status < 1:
                raise SimulationError(f"DAQP found no optimum (status {status}).")
            solution[:], self._sides[index] = optimum, np.sign(about["lam"])
        return self.problems[:, SOLUTION]


def _partial_inverses(hessian: Floats) -> Floats:
    """For each bit mask of free variables, invert their block, and leave 0 elsewhere."""
    free = np.array(list(product((0.0, 1.0), repeat=SIZE)))[:, ::-1]
    block = free[:, :, None] * free[:, None, :]
    return np.linalg.inv(block * hessian + (1 - block) * np.eye(SIZE)) * block


@compiled
def _try_guesses(
    hessian: Floats, inverses: Floats, sides: NDArray[np.int8], problems: Floats
) -> NDArray[np.intp]:
    """Solve what a guess can, and return the indices of the other problems."""
    unsolved = np.ones(len(problems), dtype=np.bool_)
    held, slope = np.empty(SIZE), np.empty(SIZE)
    for i in range(len(problems)):
        for _ in range(_GUESSES):
            mask = 0
            for j in range(SIZE):
                side = sides[i, j]
                mask |= (side == 0) << j
                held[j] = (side < 0) * problems[i, LOWER, j] + (side > 0) * problems[i, UPPER, j]
            for j in range(SIZE):
                total = problems[i, GRADIENT, j]
                for k in range(SIZE):
                    total += hessian[j, k] * held[k]
                slope[j] = total
            for j in range(SIZE):
                total = held[j]
                for k in range(SIZE):
                    total -= inverses[mask, j, k] * slope[k]
                problems[i, SOLUTION, j] = total

            optimal = True
            for j in range(SIZE):
                side, value = sides[i, j], problems[i, SOLUTION, j]
                lower, upper = problems[i, LOWER, j], problems[i, UPPER, j]
                if side == 0:
                    sides[i, j] = (value > upper + _TOLERANCE) - (value < lower - _TOLERANCE)
                elif lower < upper:
                    total = problems[i, GRADIENT, j]
                    for k in range(SIZE):
                        total += hessian[j, k] * problems[i, SOLUTION, k]
                    if side * total > _TOLERANCE:  # The cost falls away from this bound.
                        sides[i, j] = 0
                optimal &= sides[i, j] == side
            if optimal:
                unsolved[i] = False
                break
    return np.flatnonzero(unsolved)


@compiled
def estimate(
    tunings: Any,
    transition: Floats,
    infusion: Floats,
    gain: Floats,
    step_min: int,
    patients: Any,
    states: Floats,
    history: Floats,
    cgm_mg_dl: PerPatient,
    carbs_g: PerPatient,
    basal_u: PerPatient,
    bolus_u: PerPatient,
    glucagon_ug: PerPatient,
    minute: Integers,
) -> bool:
    """Move each state over the last step, and correct it. Say whether any reading is stuck."""
    tuning, before = tunings[0], np.empty(N_STATES)
    any_is_stuck = notice_stuck(history, float(step_min), cgm_mg_dl, carbs_g, basal_u, bolus_u)
    readings = trusted(history) if any_is_stuck else cgm_mg_dl
    caution_kept = math.exp(-step_min / CAUTION_MIN)
    for i in range(len(patients)):
        patient, reading = patients[i], readings[i]
        patient.missed_min = patient.missed_min + step_min if math.isnan(cgm_mg_dl[i]) else 0.0
        extra_u_h = basal_u[i] * 60 / step_min - patient.basal_u_h if minute[i] > 0 else 0.0
        for j in range(N_STATES):
            before[j] = states[i, j]
        before[INSULIN] += bolus_u[i] * patient.mg_dl_u
        before[GLUCAGON] += glucagon_ug[i] * patient.mg_dl_ug
        for j in range(N_STATES):
            total = infusion[j] * extra_u_h * patient.mg_dl_u
            for k in range(N_STATES):
                total += transition[j, k] * before[k]
            states[i, j] = total if abs(total) > 1e-30 else 0.0  # Subnormal numbers are slow.

        repeated = reading == patient.reading_mg_dl
        patient.unchanged_min = patient.unchanged_min + step_min if repeated else 0.0
        patient.reading_mg_dl = reading
        patient.caution_mg_dl *= caution_kept
        in_range = SENSOR_RANGE_MG_DL[0] < reading < SENSOR_RANGE_MG_DL[1]
        if math.isnan(reading) or (in_range and patient.unchanged_min >= FLAT_MIN):
            patient.blind_min += step_min
            continue

        error = reading - RESTING_MG_DL - states[i, GLUCOSE]
        # What is too sudden for physiology moves the level, but not the trend.
        limit = tuning.largest_error_mg_dl if patient.blind_min < GAP_MIN else 0.0
        believed = min(max(error, -limit), limit)
        states[i, GLUCOSE] += error - believed
        for j in range(INSULIN):
            states[i, j] += gain[j] * believed
        states[i, OFFSET] = min(states[i, OFFSET], tuning.largest_offset_mg_dl_min)
        patient.blind_min = 0.0
        added = tuning.caution_per_min * step_min * max(LOW_MG_DL - reading, 0.0)
        patient.caution_mg_dl = min(patient.caution_mg_dl + added, MOST_CAUTION_MG_DL)
    return any_is_stuck


@compiled
def pose(
    tunings: Any,
    forecast: Floats,
    fall: Floats,
    patients: Any,
    states: Floats,
    carbs_g: PerPatient,
    problems: Floats,
) -> PerPatient:
    """Fill in each patient's quadratic program, and return the meal boluses that it counts on."""
    tuning, bolus_u = tunings[0], np.zeros(len(patients))
    for i in range(len(patients)):
        patient = patients[i]
        glucose = RESTING_MG_DL + states[i, GLUCOSE]
        low = tuning.zone_low_mg_dl + patient.caution_mg_dl
        high = tuning.zone_high_mg_dl + patient.caution_mg_dl
        floor = tuning.floor_mg_dl + patient.caution_mg_dl
        sees = patient.blind_min == 0
        uncovered = states[i, INSULIN] + states[i, INSULIN + 1] + states[i, INSULIN + 2]
        if not sees:  # Insulin that was withheld is not made up for blindly.
            uncovered = max(uncovered, 0.0)
        uncovered -= states[i, GUT] + states[i, GUT + 1]

        bolus = 0.0
        if carbs_g[i] > 0:
            eventual = glucose - max(uncovered, 0.0)
            bolus = tuning.meal_share * carbs_g[i] / patient.carb_ratio_g_u * patient.mg_dl_u
            bolus += tuning.bolus_raise * max(eventual - high, 0.0) * sees * tuning.meal_share
            bolus = max(bolus - tuning.bolus_cut * max(low - eventual, 0.0), 0.0)
            bolus = min(bolus, tuning.largest_bolus_mg_dl)
            bolus_u[i] = bolus / patient.mg_dl_u
            states[i, GUT] += carbs_g[i] * patient.mg_dl_g
            uncovered += bolus - carbs_g[i] * patient.mg_dl_g

        basal = patient.basal_u_h * patient.mg_dl_u
        most = patient.most_u_h * patient.mg_dl_u - basal
        allowed = sees * (tuning.on_board_mg_dl + tuning.on_board_slope * max(glucose - high, 0.0))
        first_most = min(most, max(allowed - uncovered, 0.0) * (60 / MOVES_MIN[0]))
        on_board_u = max(uncovered, 0.0) / patient.mg_dl_u
        spare_mg_dl = max(glucose - SENSOR_RANGE_MG_DL[0], 0.0)
        held_u_h = safe_to_hold_u_h(spare_mg_dl, patient.held_mg_dl_u, on_board_u)
        first_most = min(first_most, held_u_h * patient.mg_dl_u)
        for move in range(N_MOVES):
            problems[i, GRADIENT, move] = 0.0
            problems[i, LOWER, move], problems[i, UPPER, move] = -basal, most
        for point in range(N_POINTS):
            expected = RESTING_MG_DL + forecast[point, INSULIN] * bolus
            for j in range(N_STATES):
                expected += forecast[point, j] * states[i, j]
            if point == 0:
                patient.soon_mg_dl = expected
            for move in range(N_MOVES):
                problems[i, GRADIENT, move] -= fall[point, move] * expected
            aim = N_MOVES + point
            problems[i, GRADIENT, aim] = -expected
            problems[i, LOWER, aim], problems[i, UPPER, aim] = low, high

            # Even if the rise is smaller than it seems, less insulin later must hold the floor.
            rise = forecast[point, SURPRISE] * max(states[i, SURPRISE], 0.0)
            meal = forecast[point, GUT] * states[i, GUT]
            meal += forecast[point, GUT + 1] * states[i, GUT + 1]
            worst = expected - tuning.surprise_doubt * rise - tuning.carb_doubt * meal
            worst += tuning.relief * basal * (fall[point, 1] + fall[point, 2])
            first_most = min(first_most, (worst - floor) / fall[point, 0])
        least = -basal if patient.blind_min <= BLIND_MIN else 0.0
        is_low = patient.reading_mg_dl < min(LOW_MG_DL, floor)  # Even if it is flat.
        if is_low or takes_back(patient.missed_min, uncovered - tuning.on_board_mg_dl):
            least = first_most = -basal
        problems[i, LOWER, 0], problems[i, UPPER, 0] = least, max(first_most, least)
    return bolus_u
