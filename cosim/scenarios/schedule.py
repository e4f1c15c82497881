"""Draws each patient's events, and plays them minute by minute into the engine's inputs."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosim import traces
from cosim.arrays import Floats, Integers, Mask, PerPatient, aligned_zeros
from cosim.clock import DAY_MIN
from cosim.kernels.binding import Call, bound
from cosim.kernels.compiling import called, in_place, inlined
from cosim.kernels.draws import MEALS_AND_EVENTS, branch, normal, uniform
from cosim.kernels.vector_math import exp, select
from cosim.models import interface
from cosim.randomness import Keys
from cosim.scenarios import events
from cosim.scenarios.events import (
    ANNOUNCED,
    BOLUS,
    CHANNELS,
    FAST_CARBS,
    LOG_MEAL_SPEED,
    MOST_RAMP_STEPS,
    RAMP_STEP_MIN,
    STOMACH,
    event_table,
    most_entries,
)
from cosim.scenarios.scenario import REPLAY_PORTS, Scenario
from cosim.snapshots import Stateful

Slots = NDArray[np.uint32]  # Unsigned, so that numba need not test for a negative index.

CHANNEL_BITS = 5  # An entry's code is its minute, shifted by this, plus its channel.
NEVER = 1 << 60
_GRAIN = 2.0**-30  # Multiples of it add up exactly, so a channel returns to exactly 0.
_OCCURS, _WINDOW, _SIZE, _SIZE_WINDOW, _TOLD, _COUNT, _TIME = range(7)
_MOST_REDRAWS = 200
_DELAY = _TIME + _MOST_REDRAWS
CURSOR, NEXT_MINUTE, _RESCUE_MINUTE = range(3)
_EATING_G_MIN, _RESCUE_MG_DL, _RESCUE_G, _RESCUE_WAIT_MIN, _RESCUE_TOLD, _RESCUE_CHANNEL = range(6)
_ROUNDING_G = 1e-9  # Rounding must not leave a last, empty minute of eating.

# How a channel drives an input: its amount is given within a minute, or it holds as a share or as
# the logarithm of a factor.
_GIVEN, _SHARE, _FACTOR = range(3)
DRIVERS = {
    "fastCarbs": (FAST_CARBS, _GIVEN),
    "fat": (events.FAT, _GIVEN),
    "protein": (events.PROTEIN, _GIVEN),
    "exercise": (events.EXERCISE, _SHARE),
    "anaerobic": (events.ANAEROBIC, _SHARE),
    "sensitivity": (events.LOG_SENSITIVITY, _FACTOR),
    "liverOutput": (events.LOG_LIVER, _FACTOR),
    "mealSpeed": (LOG_MEAL_SPEED, _FACTOR),
}


class EventSchedule(Stateful):
    """`levels` holds each channel's present sum, with the shape (channel, slot)."""

    def __init__(
        self,
        scenarios: Sequence[Scenario],
        weight_kg: PerPatient,
        minutes: int,
        model_ports: Collection[str] = (),
        table_of: Callable[[Scenario], NDArray[np.void]] = event_table,
    ) -> None:
        """`scenarios` holds one for all slots, or one for each."""
        slots = len(weight_kg)
        _, firsts, own = np.unique(list(map(id, scenarios)), return_index=True, return_inverse=True)
        scenarios, own = [scenarios[first] for first in firsts], np.broadcast_to(own, slots)
        tables = [table_of(scenario) for scenario in scenarios]
        ends = np.cumsum([len(table) for table in tables])
        spans = [
            (end - len(table), end - len(table) + table["daily"].sum(), end)
            for table, end in zip(tables, ends, strict=True)
        ]
        self._events, self._spans = np.concatenate(tables), np.array(spans, dtype=np.int64)[own]
        # Lows are treated with ordinary carbohydrate on a model that has no other kind.
        self.treatment_channel = FAST_CARBS if "fastCarbs" in model_ports else STOMACH
        eating = np.array([_eating(scenario, self.treatment_channel) for scenario in scenarios])
        self._eating = eating[own].T.copy()
        self._weight_kg = np.array(weight_kg, dtype=float)
        self._days = -(-minutes // DAY_MIN) + 1  # An event of the day after may come early.
        capacity = 1 + max(most_entries(table, self._days) for table in tables)
        self._codes = np.empty((slots, capacity), dtype=np.int64)
        self._amounts = np.empty((slots, capacity))
        self._clocks = np.zeros((3, slots), dtype=np.int64)
        ports = {port for scenario in scenarios for port in scenario.ports}
        treats = any(each.habits or (each.rescue and each.rescue.fast) for each in scenarios)
        if treats and self.treatment_channel == FAST_CARBS:
            ports.add("fastCarbs")
        replays = any(scenario.replay for scenario in scenarios)
        self.ports = sorted(ports | {p for p in REPLAY_PORTS if replays and p in model_ports})
        drivers = [(list(interface.INPUTS).index(port), *DRIVERS[port]) for port in self.ports]
        self._drivers = np.array(drivers, dtype=np.int64).reshape(-1, 3)
        self.has_faults = replays or any(scenario.faults for scenario in scenarios)
        self.levels = aligned_zeros(CHANNELS, slots)
        self._busy = np.zeros(slots, dtype=np.uint32)

    @property
    def drawn(self) -> tuple[Integers, Floats, Integers, Floats]:
        """The arrays that `catch_up` takes."""
        return self._codes, self._amounts, self._clocks, self.levels

    def reset(self, which: Mask, keys: Keys) -> None:
        (slots,) = which.nonzero()
        _draw_runs(self._events, self._spans, self._days, slots, keys, self._weight_kg, *self.drawn)

    def player(self, minute: Integers, active: Mask, inputs: Floats, sample: Floats) -> Call:
        """The call adds the coming minutes' events to `inputs`, and their totals to `sample`."""
        return bound(
            _play,
            self._codes,
            self._amounts,
            self._clocks,
            self._eating,
            self.levels,
            self._drivers if self.ports else None,  # numba then leaves their code out.
            self._busy,
            minute,
            active,
            inputs,
            sample,
        )


def _eating(scenario: Scenario, treatment_channel: int) -> list[float]:
    if (rescue := scenario.rescue) is None:
        return [scenario.eating_g_min, -np.inf, 0, 0, 0, STOMACH]
    eaten = [rescue.below_mg_dl, rescue.carbs_g, rescue.wait_min, rescue.announced]
    return [scenario.eating_g_min, *eaten, treatment_channel if rescue.fast else STOMACH]


@inlined
def insert(
    codes: Integers, amounts: Floats, count: int, minute: int, channel: int, amount: float
) -> int:
    # A device notices a change as the step that ends at that minute closes, so a minute early.
    code = ((max(minute, 0) - (channel >= ANNOUNCED)) << CHANNEL_BITS) + channel
    place = count
    while place > 0 and codes[place - 1] > code:
        codes[place], amounts[place] = codes[place - 1], amounts[place - 1]
        place -= 1
    codes[place], amounts[place] = code, amount
    return count + 1


@called
def _draw_normal(key: Any, counter: int, sd: float) -> float:
    return sd * normal(key, counter) if sd > 0 else 0.0


@called
def _draw_event(
    event: Any, key: Any, day: int, weight_kg: float, codes: Integers, amounts: Floats, count: int
) -> int:
    if day < event.first_day or (day - event.first_day) % event.every_days:
        return count
    key = branch(branch(key, event.key), day)
    if uniform(key, _OCCURS) >= event.probability:
        return count
    shift_min = 0.0
    for attempt in range(_MOST_REDRAWS):
        candidate = _draw_normal(key, _TIME + attempt, event.time_sd_min)
        if abs(candidate) <= event.time_limit_min:
            shift_min = candidate
            break
    shift_min += event.window_min * uniform(key, _WINDOW)
    minute = event.first_minute + event.daily * day * DAY_MIN + math.floor(shift_min + 0.5)
    minute -= event.ahead_min
    size = event.size + event.size_per_kg * weight_kg
    size += event.size_window * uniform(key, _SIZE_WINDOW)
    size *= max(1.0 + _draw_normal(key, _SIZE, event.size_sd), 0.0)
    size += _draw_normal(key, _SIZE, event.absolute_sd)

    if event.channel == STOMACH:
        if uniform(key, _TOLD) < event.announced:
            told = event.count_factor * size + event.count_fixed
            told *= max(1.0 + _draw_normal(key, _COUNT, event.count_sd), 0.0)
            told_minute = minute + event.announce_delay_min
            told_minute += int((event.announce_window_min + 1) * uniform(key, _DELAY))
            count = insert(codes, amounts, count, told_minute, ANNOUNCED, told)
        size *= event.eaten
    if event.duration_min == 0:
        return insert(codes, amounts, count, minute, event.channel, size)

    for sign, ramp_min, begin in (
        (1.0, event.rise_min, minute),
        (-1.0, event.fall_min, minute + event.duration_min - event.fall_min),
    ):
        steps = min(max(ramp_min // RAMP_STEP_MIN, 1), MOST_RAMP_STEPS)
        reached = 0.0
        for step in range(steps):
            level = _GRAIN * np.floor(size * ((step + 1) / steps) / _GRAIN + 0.5)
            step_minute = begin + (2 * step + 1) * ramp_min // (2 * steps)
            change = sign * (level - reached)
            count = insert(codes, amounts, count, step_minute, event.channel, change)
            reached = level
    return count


@in_place
def _draw_runs(
    table: Any,
    spans: Integers,
    days: int,
    slots: Integers,
    keys: Keys,
    weight_kg: PerPatient,
    codes: Integers,
    amounts: Floats,
    clocks: Integers,
    levels: Floats,
) -> None:
    """Fill `codes` and `amounts` with each slot's changes to the channels, sorted by time.

    `spans` holds each slot's first daily event, its first single event, and their end.
    """
    for slot in slots:
        key = branch(keys[slot], MEALS_AND_EVENTS)
        first, singles, end = spans[slot, 0], spans[slot, 1], spans[slot, 2]
        own_codes, own_amounts, count, single = codes[slot], amounts[slot], 0, singles
        for day in range(days):
            due = single
            while due < end and table[due].first_minute < (day + 1) * DAY_MIN:
                due += 1
            for place in range(singles - first + due - single):
                row = first + place if first + place < singles else single + first + place - singles
                count = _draw_event(
                    table[row], key, day, weight_kg[slot], own_codes, own_amounts, count
                )
            single = due
        own_codes[count] = NEVER
        for channel in range(CHANNELS):
            levels[channel, slot] = 0.0
        clocks[CURSOR, slot] = clocks[_RESCUE_MINUTE, slot] = 0
        catch_up(slot, -1, codes, amounts, clocks, levels)


@inlined
def catch_up(
    slot: int, minute: int, codes: Integers, amounts: Floats, clocks: Integers, levels: Floats
) -> None:
    cursor = clocks[CURSOR, slot]
    while codes[slot, cursor] >> CHANNEL_BITS <= minute:
        channel = codes[slot, cursor] & ((1 << CHANNEL_BITS) - 1)
        before = 0.0 if channel == LOG_MEAL_SPEED else levels[channel, slot]
        levels[channel, slot] = before + amounts[slot, cursor]
        cursor += 1
    clocks[CURSOR, slot], clocks[NEXT_MINUTE, slot] = cursor, codes[slot, cursor] >> CHANNEL_BITS


@inlined
def list_flagged(flags: Slots) -> int:
    """Overwrite flags of 0 and 1 with the places of the ones, with no branch. Return how many."""
    count = np.uint64(0)
    for slot in range(len(flags)):
        flag = np.uint64(flags[slot])
        flags[count] = slot
        count += flag
    return int(count)


@inlined
def _held(level: float, kind: int) -> float:
    return exp(level) if kind == _FACTOR else min(max(level, 0.0), 1.0)


@inlined
def _waiting_g(levels: Floats, slot: int) -> float:
    return levels[FAST_CARBS, slot] + levels[events.FAT, slot] + levels[events.PROTEIN, slot]


@inlined
def _drive_body(
    slot: int, offset: int, drivers: Integers, levels: Floats, inputs: Floats, sample: Floats
) -> None:
    """Bring one slot's inputs up to date with its levels, from this minute on."""
    sample[traces.CARBS, slot] += levels[FAST_CARBS, slot]
    for driver in range(len(drivers)):
        port, channel, kind = drivers[driver, 0], drivers[driver, 1], drivers[driver, 2]
        if kind == _GIVEN:
            inputs[port, offset, slot], levels[channel, slot] = levels[channel, slot], 0.0
        else:
            value = _held(levels[channel, slot], kind)
            for later in range(offset, inputs.shape[1]):
                inputs[port, later, slot] = value


@inlined
def _hold_levels(
    drivers: Integers, levels: Floats, active: Mask, inputs: Floats, busy: Slots
) -> None:
    """Fill the driven inputs as if nothing were to happen, and flag those with food waiting."""
    minutes, slots = inputs.shape[1:]
    for driver in range(len(drivers)):
        values, level = inputs[drivers[driver, 0]], levels[drivers[driver, 1]]
        first, kind = values[0], drivers[driver, 2]
        if kind == _GIVEN:
            for slot in range(slots):
                first[slot] = 0.0
                busy[slot] |= active[slot] & (level[slot] > 0.0)
        else:
            for slot in range(slots):
                first[slot] = _held(level[slot], kind)
        for offset in range(1, minutes):
            for slot in range(slots):
                values[offset, slot] = first[slot]


@in_place
def _play(
    codes: Integers,
    amounts: Floats,
    clocks: Integers,
    eating: Floats,
    levels: Floats,
    drivers: Integers | None,
    busy: Slots,
    minute: Integers,
    active: Mask,
    inputs: Floats,
    sample: Floats,
) -> None:
    minutes, slots = inputs.shape[1:]
    for slot in range(slots):
        sample[traces.ANNOUNCED, slot] = levels[ANNOUNCED, slot]
        sample[traces.CARBS, slot] = levels[ANNOUNCED, slot] = 0.0
    for offset in range(minutes):
        for slot in range(slots):
            inputs[interface.CARBS, offset, slot] = 0.0
    # Most patients have nothing to do. Finding the others in a pass of its own vectorises.
    for slot in range(slots):
        busy[slot] = active[slot] & (
            (sample[traces.PLASMA, slot] < eating[_RESCUE_MG_DL, slot])
            | (clocks[NEXT_MINUTE, slot] < minute[slot] + minutes)
            | (levels[STOMACH, slot] > 0.0)
        )
    if drivers is not None:
        _hold_levels(drivers, levels, active, inputs, busy)

    for slot in busy[: list_flagged(busy)]:
        now, is_low = minute[slot], sample[traces.PLASMA, slot] < eating[_RESCUE_MG_DL, slot]
        if is_low and now >= clocks[_RESCUE_MINUTE, slot]:
            clocks[_RESCUE_MINUTE, slot] = now + int(eating[_RESCUE_WAIT_MIN, slot])
            levels[int(eating[_RESCUE_CHANNEL, slot]), slot] += eating[_RESCUE_G, slot]
            levels[ANNOUNCED, slot] += eating[_RESCUE_G, slot] * eating[_RESCUE_TOLD, slot]
        stomach_g, rate_g_min = levels[STOMACH, slot], eating[_EATING_G_MIN, slot]
        next_minute, eaten_g = clocks[NEXT_MINUTE, slot], 0.0
        for offset in range(minutes):
            is_due = next_minute <= now + offset
            if is_due:
                levels[STOMACH, slot] = stomach_g
                catch_up(slot, now + offset, codes, amounts, clocks, levels)
                stomach_g, next_minute = levels[STOMACH, slot], clocks[NEXT_MINUTE, slot]
                if levels[BOLUS, slot] > 0:
                    inputs[interface.INSULIN, offset, slot] += levels[BOLUS, slot]
                    sample[traces.BOLUS, slot] += levels[BOLUS, slot]
                    sample[traces.KNOWN_BOLUS, slot] += levels[BOLUS, slot]
                    levels[BOLUS, slot] = 0.0
            bite_g = select(stomach_g > rate_g_min + _ROUNDING_G, rate_g_min, stomach_g)
            inputs[interface.CARBS, offset, slot] = bite_g
            stomach_g, eaten_g = stomach_g - bite_g, eaten_g + bite_g
            if drivers is not None and (is_due or (offset == 0 and _waiting_g(levels, slot) > 0)):
                _drive_body(slot, offset, drivers, levels, inputs, sample)
        levels[STOMACH, slot] = stomach_g
        sample[traces.CARBS, slot] += eaten_g
