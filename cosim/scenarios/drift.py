"""How a person's insulin sensitivity and liver output move by themselves, every half hour.

Each is a daily rhythm plus an Ornstein-Uhlenbeck process, as the logarithm of a factor.
"""

import math
from typing import Any

import numpy as np

from cosim.arrays import Floats, Mask, aligned_zeros
from cosim.clock import DAY_MIN
from cosim.kernels.compiling import inlined
from cosim.kernels.draws import branch, normal
from cosim.kernels.vector_math import select, small_sine, tanh
from cosim.randomness import Keys
from cosim.scenarios import events

_STEP_MIN = 30
_DAWN_HOURS = 4.0  # Either side of waking.
_MOST_LOG = 0.7  # Neither can do more than about double or halve.
# The rows: first those of each process, sensitivity and then the liver, and then shared ones.
_SD, _MEMORY, _SWING, _HOUR, _VALUE, _LEVEL, _PER_PROCESS = range(7)
_NEXT_MINUTE, _DUE, _DRAW, _HOURS, _ROWS = range(2 * _PER_PROCESS, 2 * _PER_PROCESS + 5)


def drift_rows(people: Any) -> Floats:
    """Return the settings and state of `drift`, for a record array of habits."""
    rows = aligned_zeros(_ROWS, len(people))
    with np.errstate(divide="ignore"):
        memory = np.exp(-_STEP_MIN / 60 / people["liver_memory_hours"])
    day_long = np.full(len(people), math.exp(-_STEP_MIN / DAY_MIN))
    rows[:_VALUE] = (
        people["sensitivity_sd"],
        day_long,
        people["rhythm_size"],
        people["resistant_hour"],
    )
    rows[_PER_PROCESS:][:_VALUE] = (
        people["liver_sd"],
        memory,
        people["dawn_rise"],
        people["wake_hour"],
    )
    return rows


@inlined
def begin_drift(rows: Floats, slot: int, key: Any) -> None:
    rows[_NEXT_MINUTE, slot] = 0.0
    for process in range(2):
        rows[process * _PER_PROCESS + _VALUE, slot] = normal(branch(key, process), -1)
        rows[process * _PER_PROCESS + _LEVEL, slot] = 0.0


@inlined
def _bounded(value: float) -> float:
    return _MOST_LOG * tanh(value * (1 / _MOST_LOG))


@inlined
def drift(
    rows: Floats, keys: Keys, now: Floats, active: Mask, start: Floats, levels: Floats
) -> None:
    """Move on those whose half hour has come. `start` is each run's first minute of the day."""
    slots, next_minute = len(now), rows[_NEXT_MINUTE]
    due, draws, hours = rows[_DUE], rows[_DRAW], rows[_HOURS]
    count = 0
    for slot in range(slots):
        is_due = active[slot] & (now[slot] >= next_minute[slot])
        due[slot], count = is_due, count + is_due
    for process in range(2 if count else 0):
        own = rows[process * _PER_PROCESS :]
        value, memory, level = own[_VALUE], own[_MEMORY], own[_LEVEL]
        for slot in range(slots):
            draws[slot] = normal(branch(keys[slot], process), np.int32(next_minute[slot]))
        for slot in range(slots):
            moved = memory[slot] * value[slot] + math.sqrt(1 - memory[slot] ** 2) * draws[slot]
            value[slot] = due[slot] * moved + (1 - due[slot]) * value[slot]
        for slot in range(slots):  # From the rhythm's own hour, the shorter way round the clock.
            days = ((next_minute[slot] + start[slot]) / 60 - own[_HOUR, slot]) * (1 / 24)
            hours[slot] = 24 * abs(days - np.floor(days + 0.5))
        for slot in range(slots if process == 0 else 0):
            rhythm = own[_SWING, slot] * small_sine(math.pi / 12 * (hours[slot] - 6))
            draws[slot] = _bounded(own[_SD, slot] * value[slot] + rhythm)
        for slot in range(slots if process == 1 else 0):
            dawn = select(hours[slot] < _DAWN_HOURS, 1 - (hours[slot] / _DAWN_HOURS) ** 2, 0.0) ** 2
            draws[slot] = _bounded(own[_SD, slot] * value[slot]) + own[_SWING, slot] * dawn
        channel = levels[events.LOG_LIVER if process else events.LOG_SENSITIVITY]
        for slot in range(slots):
            change = due[slot] * (draws[slot] - level[slot])
            channel[slot] += change
            level[slot] += change
    for slot in range(slots if count else 0):
        next_minute[slot] += due[slot] * _STEP_MIN
