"""Turns true glucose into each patient's sensor readings."""

import math
from typing import Any

import numpy as np

from cosim.arrays import Floats, Integers, aligned_zeros
from cosim.clock import DAY_MIN
from cosim.devices.catalog import Sensor
from cosim.kernels.binding import Call, bound
from cosim.kernels.compiling import called, in_place, inlined
from cosim.kernels.draws import SENSOR_CHOICE, SENSOR_NOISE, branch, normal
from cosim.kernels.vector_math import clip, exp, select
from cosim.randomness import Keys
from cosim.scenarios.events import BIAS, DROPOUT, GAIN, STUCK
from cosim.snapshots import Stateful

# Rows of the state: the error model, the noise process, and its value at the nodes around now.
_A0, _A1, _A2, _OFFSET, _FIRST, _SECOND, _SIGMA = range(7)
_NEWEST, _OLDER, _BEHIND, _AHEAD, _BEHIND_MINUTE, _INSERTED_MINUTE, _READ_MINUTE = range(7, 14)
_LAST_VALUE, _READING, _DRAW, _DUE, _ROWS = range(14, 19)
_MODEL_SIZE = 7
# The settings follow the average error model.
_SOURCE, _INTERVAL, _PERIOD, _RELATIVE, _SKEWED, _VARIES, _LIFE, _GRAIN, _LOW, _HIGH = range(7, 17)

# Vettoretti et al. 2019, Sensors 19:5320: the spread of the error model between G6 sensors.
_SPREAD = np.array([0.11509, 0.043044, 0.0037076, 5.3857, 0.14420, 0.13675, 0.85063])
_CORRELATION = np.eye(_MODEL_SIZE)
_CORRELATION[np.tril_indices(_MODEL_SIZE, -1)] = [
    *(-0.7976,),
    *(0.7330, -0.9763),
    *(0.2536, -0.4438, 0.4041),
    *(0.1619, -0.2240, 0.2259, 0.1598),
    *(-0.1837, 0.1969, -0.1981, -0.1384, -0.9347),
    *(-0.0325, -0.0745, 0.0353, 0.1311, -0.1282, 0.1334),
]
_MIXING = np.linalg.cholesky(0.9 * _CORRELATION * np.outer(_SPREAD, _SPREAD))
_MOST_NOISE_MG_DL, _MOST_REDRAWS = 10.0, 100
# Breton and Kovatchev 2008, J. Diabetes Sci. Technol. 2:853.
_XI, _LAMBDA, _GAMMA, _DELTA = -5.47, 15.9574, -0.5444, 1.6898


class Sensing(Stateful):
    """`reading_mg_dl` holds each slot's newest reading, and is updated in place."""

    def __init__(self, sensor: Sensor, slots: int) -> None:
        self._settings = np.array(
            [
                *(*sensor.gain, sensor.offset_mg_dl, *sensor.noise_memory, sensor.noise_mg_dl),
                sensor.reads == "interstitial",
                sensor.interval_min,
                sensor.noise_period_min or sensor.interval_min,
                *(sensor.relative_noise, sensor.skewed, sensor.varies),
                *(sensor.life_days * DAY_MIN, sensor.resolution_mg_dl, *sensor.range_mg_dl),
            ],
            dtype=float,
        )
        self._state = aligned_zeros(_ROWS, slots)
        self._keys = np.zeros((2, slots), dtype=np.uint64)
        self.reading_mg_dl = self._state[_READING]

    def reset(
        self, slots: Integers, keys: Keys, glucose_mg_dl: Floats, faults: Floats | None
    ) -> None:
        """Insert new sensors in these slots, and take their first readings."""
        # They start in arrays of their own, so that the other slots cost nothing.
        state, streams = np.zeros((_ROWS, len(slots))), np.zeros((2, len(slots)), dtype=np.uint64)
        _begin(self._settings, state, streams, keys[slots])
        levels = None if faults is None else faults.take(slots, axis=1)
        minute = np.zeros(len(slots), dtype=np.int64)
        _read(self._settings, state, streams, minute, glucose_mg_dl.take(slots, axis=1), levels)
        self._state[:, slots], self._keys[:, slots] = state, streams

    def reader(self, minute: Integers, glucose_mg_dl: Floats, faults: Floats | None) -> Call:
        """The call takes the readings that are due. `faults` are the schedule's levels, if any."""
        return bound(_read, self._settings, self._state, self._keys, minute, glucose_mg_dl, faults)


@inlined
def skew(noise: float) -> float:
    growth = exp((noise - _GAMMA) / _DELTA)
    return _XI + 0.5 * _LAMBDA * (growth - 1.0 / growth)


@called
def _insert_sensor(settings: Floats, state: Floats, slot: int, key: Any) -> None:
    for attempt in range(_MOST_REDRAWS if settings[_VARIES] else 0):
        for row in range(_MODEL_SIZE):
            state[row, slot] = settings[row]
        for column in range(_MODEL_SIZE):
            draw = normal(key, attempt * _MODEL_SIZE + column)
            for row in range(column, _MODEL_SIZE):
                state[row, slot] += _MIXING[row, column] * draw
        first, second, sigma = state[_FIRST, slot], state[_SECOND, slot], state[_SIGMA, slot]
        variance = (1 - second) * sigma**2 / ((1 + second) * ((1 - second) ** 2 - first**2))
        if -1 < second <= 0.98 - abs(first) and sigma > 0 and variance <= _MOST_NOISE_MG_DL**2:
            return
    for row in range(_MODEL_SIZE):
        state[row, slot] = settings[row]


@in_place
def _begin(settings: Floats, state: Floats, streams: Keys, keys: Keys) -> None:
    for slot in range(len(keys)):
        streams[0, slot] = branch(keys[slot], SENSOR_NOISE)
        streams[1, slot] = branch(keys[slot], SENSOR_CHOICE)
        _insert_sensor(settings, state, slot, branch(streams[1, slot], 0))
        # The skewed process starts with a draw of unit size; the others with an ordinary one.
        skewed = settings[_SKEWED] != 0
        first = normal(streams[0, slot], -1) * (1.0 if skewed else state[_SIGMA, slot])
        state[_NEWEST, slot], state[_AHEAD, slot] = first, skew(first) if skewed else first
        state[_BEHIND_MINUTE, slot] = -settings[_PERIOD]
        state[_LAST_VALUE, slot] = math.nan


@inlined
def _blend(share: float, new: float, old: float) -> float:
    """A `select` would become a masked store, which is slow on AMD processors."""
    return share * new + (1.0 - share) * old


@inlined
def _advance_noise(settings: Floats, state: Floats, streams: Keys, minute: Integers) -> int:
    """Move on one node wherever `minute` has reached the one ahead. Return how many still lag."""
    period, slots, lagging = settings[_PERIOD], len(minute), 0
    newest, older, draws, is_due = state[_NEWEST], state[_OLDER], state[_DRAW], state[_DUE]
    behind, ahead, behind_minute = state[_BEHIND], state[_AHEAD], state[_BEHIND_MINUTE]
    for slot in range(slots):
        draws[slot] = normal(streams[0, slot], np.int32(behind_minute[slot] + period))
    for slot in range(slots):
        draws[slot] *= state[_SIGMA, slot]
        draws[slot] += state[_FIRST, slot] * newest[slot] + state[_SECOND, slot] * older[slot]
    for slot in range(slots):
        is_due[slot] = float(np.int32(minute[slot])) >= behind_minute[slot] + period
    for slot in range(slots):
        older[slot] = _blend(is_due[slot], newest[slot], older[slot])
        newest[slot] = _blend(is_due[slot], draws[slot], newest[slot])
    for slot in range(slots if settings[_SKEWED] else 0):
        draws[slot] = skew(draws[slot])
    for slot in range(slots):
        behind[slot] = _blend(is_due[slot], ahead[slot], behind[slot])
        ahead[slot] = _blend(is_due[slot], draws[slot], ahead[slot])
    for slot in range(slots):
        behind_minute[slot] += period * is_due[slot]
        lagging += float(np.int32(minute[slot])) >= behind_minute[slot] + period
    return lagging


@inlined
def _add_faults(state: Floats, minute: Integers, levels: Floats, value: Floats) -> None:
    for slot in range(len(minute)):
        value[slot] = value[slot] * max(1 + levels[GAIN, slot], 0.0) + levels[BIAS, slot]
        if minute[slot] >= state[_READ_MINUTE, slot]:
            if levels[STUCK, slot] > 0 and not math.isnan(state[_LAST_VALUE, slot]):
                value[slot] = state[_LAST_VALUE, slot]
            state[_LAST_VALUE, slot] = value[slot]
        if levels[DROPOUT, slot] > 0:
            value[slot] = math.nan


@in_place
def _read(
    settings: Floats,
    state: Floats,
    streams: Keys,
    minute: Integers,
    glucose_mg_dl: Floats,
    levels: Floats | None,
) -> None:
    slots, life_min, worn_out = len(minute), settings[_LIFE], 0
    for slot in range(slots):
        worn_out += float(np.int32(minute[slot])) >= state[_INSERTED_MINUTE, slot] + life_min
    for slot in range(slots if worn_out else 0):
        if minute[slot] >= state[_INSERTED_MINUTE, slot] + life_min:
            state[_INSERTED_MINUTE, slot] += life_min
            key = branch(streams[1, slot], int(state[_INSERTED_MINUTE, slot]))
            _insert_sensor(settings, state, slot, key)
    while (settings[_SIGMA] or settings[_VARIES]) and _advance_noise(
        settings, state, streams, minute
    ):
        pass

    true_mg_dl, value, per_period = (
        glucose_mg_dl[int(settings[_SOURCE])],
        state[_DRAW],
        1 / settings[_PERIOD],
    )
    for slot in range(slots):
        now = float(np.int32(minute[slot]))
        age_days = (now - state[_INSERTED_MINUTE, slot]) * (1 / DAY_MIN)
        gain = state[_A0, slot] + age_days * (state[_A1, slot] + age_days * state[_A2, slot])
        share = (now - state[_BEHIND_MINUTE, slot]) * per_period
        noise = state[_BEHIND, slot] + share * (state[_AHEAD, slot] - state[_BEHIND, slot])
        value[slot] = gain * true_mg_dl[slot] + state[_OFFSET, slot] + noise
    for slot in range(slots if settings[_RELATIVE] else 0):
        value[slot] *= 1 + settings[_RELATIVE] * normal(streams[0, slot], -2 - minute[slot])
    if levels is not None:
        _add_faults(state, minute, levels, value)

    grain, low, high, interval = (
        settings[_GRAIN],
        settings[_LOW],
        settings[_HIGH],
        settings[_INTERVAL],
    )
    reading, read_minute, per_grain = state[_READING], state[_READ_MINUTE], 1 / grain
    for slot in range(slots):
        rounded = select(grain > 0, grain * np.floor(value[slot] * per_grain + 0.5), value[slot])
        is_due = float(np.int32(minute[slot])) >= read_minute[slot]
        reading[slot] = select(is_due, clip(rounded, low, high), reading[slot])
        read_minute[slot] += select(is_due, interval, 0.0)
