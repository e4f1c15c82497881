"""Draws one day of a person's life: sleep, meals, exercise, illness and a failing infusion set.

None of it depends on glucose, so every arm of a trial lives the same days.
"""

import math
from typing import Any

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from cosim.cohorts.habits import MOST_EXTRA_MEALS, MOST_SNACKS, MOST_WALKS
from cosim.kernels.compiling import called, inlined
from cosim.kernels.draws import branch, normal, uniform
from cosim.scenarios import events
from cosim.scenarios.schedule import insert

TICK_MIN = 5  # A person acts on this grid.
_BREAKFAST, _LUNCH, _DINNER, _FIRST_EXTRA = range(4)
_FIRST_SNACK = _FIRST_EXTRA + MOST_EXTRA_MEALS
_FOODS = _FIRST_SNACK + MOST_SNACKS
_SLEEP, _EXERCISE, _ILLNESS, _SET, _WALKS = range(_FOODS, _FOODS + 5)  # A day's other streams.
_OCCURS, _TIME, _SIZE, _SPEED, _SUGAR, _RICHNESS, _MISSED, _COUNT, _DELAY = range(9)
_LONGEST_ILLNESS_DAYS = 4
# Two days overlap at night, and each day of the last few may have begun an illness.
MOST_ENTRIES = 2 * (8 * _FOODS + 2 * MOST_WALKS + 10) + 4 * _LONGEST_ILLNESS_DAYS

_AT_TABLE_MIN, _BETWEEN_MEALS_MIN = 30, 150
_FEAST = 1.8  # No meal is larger than this many usual dinners, unless it always is.
_EARLIEST_BOLUS_MIN, _LATEST_BOLUS_MIN = 10.0, 120.0
_INTERVAL, _RESISTANCE = (events.ANAEROBIC_SHARES[kind] for kind in ("interval", "resistance"))


@called
def _add(
    codes: Integers, amounts: Floats, count: int, minute: float, channel: int, amount: float
) -> int:
    """Add a change at the nearest tick, unless that is before the run."""
    tick_minute = TICK_MIN * math.floor(minute / TICK_MIN + 0.5)
    if tick_minute < 0 or (amount == 0 and channel != events.LOG_MEAL_SPEED):
        return count
    return insert(codes, amounts, count, tick_minute, channel, amount)


@called
def _add_spell(
    codes: Integers,
    amounts: Floats,
    count: int,
    begin: float,
    end: float,
    channel: int,
    amount: float,
) -> int:
    if end <= 0:
        return count
    count = _add(codes, amounts, count, max(begin, 0.0), channel, amount)
    return _add(codes, amounts, count, end, channel, -amount)


@called
def _varied(key: Any, counter: int, log_sd: float) -> float:
    """Return a log-normal factor, less its long upper tail: a stomach holds only so much."""
    draw = normal(key, counter)
    return math.exp(log_sd * (2 * math.tanh(draw / 2) if draw > 0 else draw))


@inlined
def _usual_food(
    habits: Any, key: Any, food: int, wake: float, bed: float, last_meal: float
) -> tuple[float, float]:
    """Return the minute since midnight and the usual size of one of the day's chances to eat."""
    chance = uniform(key, _OCCURS)
    if food >= _FIRST_EXTRA:
        odds = habits.extra_meals_per_day / MOST_EXTRA_MEALS
        if food >= _FIRST_SNACK:
            odds = habits.snacks_per_day / MOST_SNACKS
        # People graze more as the day goes on.
        minute = wake + 90 + (bed - wake - 90) * uniform(key, _TIME) ** 0.8
        return minute, habits.snack_g * (chance < odds)
    shift = habits.irregularity_min * normal(key, _TIME)
    # Breakfast is skipped most, and dinner least.
    if food == _BREAKFAST:
        eats = chance >= habits.skipped_share**0.7
        return max(wake + 45 + 0.5 * shift, wake), habits.meal_g * habits.breakfast_size * eats
    if food == _LUNCH:
        minute, size, skipped = 60 * habits.lunch_hour, habits.lunch_size, habits.skipped_share
    else:
        minute, size, skipped = 60 * habits.dinner_hour, 1.0, habits.skipped_share**1.4
    minute = max(minute + shift, last_meal + _BETWEEN_MEALS_MIN, wake)
    return minute, habits.meal_g * size * (chance >= skipped)


@called
def _add_food(
    codes: Integers,
    amounts: Floats,
    count: int,
    habits: Any,
    key: Any,
    minute: float,
    usual_g: float,
    is_counted: bool,
) -> int:
    if minute + _AT_TABLE_MIN <= 0:  # It is over before the run begins.
        return count
    carbs_g = usual_g * _varied(key, _SIZE, habits.meal_size_sd)
    carbs_g = min(carbs_g, max(usual_g, _FEAST * habits.meal_g))
    sugar_g = carbs_g * habits.sugar_share * 2 * uniform(key, _SUGAR)
    rich_g = carbs_g * _varied(key, _RICHNESS, habits.meal_size_sd)
    for channel, amount in (
        (events.STOMACH, carbs_g - sugar_g),
        (events.FAST_CARBS, sugar_g),
        (events.FAT, rich_g * habits.fat_g_g),
        (events.PROTEIN, rich_g * habits.protein_g_g),
        (events.LOG_MEAL_SPEED, math.log(_varied(key, _SPEED, habits.meal_speed_sd))),
    ):
        count = _add(codes, amounts, count, minute, channel, amount)
    count = _add_spell(codes, amounts, count, minute, minute + _AT_TABLE_MIN, events.AWAKE, 1.0)
    if minute < 0 or not is_counted or uniform(key, _MISSED) < habits.missed_share:
        return count
    delay_min = min(-habits.late_min * math.log(uniform(key, _DELAY)), _LATEST_BOLUS_MIN)
    told = max(minute + delay_min - min(habits.late_min, _EARLIEST_BOLUS_MIN), 0.0)
    counted_g = math.floor(carbs_g * _varied(key, _COUNT, habits.count_sd) + 0.5)
    return _add(codes, amounts, count, told, events.ANNOUNCED, float(counted_g))


@called
def draw_day(
    codes: Integers, amounts: Floats, count: int, habits: Any, key: Any, midnight: int
) -> int:
    """Add the changes of the day that begins at the run's minute `midnight`. Return their count."""
    sleep = branch(key, _SLEEP)
    wake = max(60 * habits.wake_hour + 0.8 * habits.irregularity_min * normal(sleep, 0), 180.0)
    bed = max(60 * habits.bed_hour + 0.8 * habits.irregularity_min * normal(sleep, 1), wake + 360)
    count = _add_spell(codes, amounts, count, midnight + wake, midnight + bed, events.AWAKE, 1.0)

    last_meal = -math.inf
    for food in range(_FOODS):
        own = branch(key, food)
        minute, usual_g = _usual_food(habits, own, food, wake, bed, last_meal)
        if usual_g > 0:
            last_meal, minute = minute, midnight + minute
            is_counted = food < _FIRST_SNACK
            count = _add_food(codes, amounts, count, habits, own, minute, usual_g, is_counted)

    for number in range(MOST_WALKS):
        walk = branch(branch(key, _WALKS), number)
        if uniform(walk, 0) < habits.walks_per_day / MOST_WALKS:
            begin = midnight + wake + 30 + (bed - wake - 150) * uniform(walk, 1)
            end, intensity = begin + 10 + 35 * uniform(walk, 2), 0.2 + 0.2 * uniform(walk, 3)
            count = _add_spell(codes, amounts, count, begin, end, events.EXERCISE, intensity)

    bout = branch(key, _EXERCISE)
    if uniform(bout, 0) < habits.exercise_per_week / 7:
        begin = midnight + wake + 60 + (bed - wake - 240) * uniform(bout, 1)
        end, intensity = begin + 25 + 45 * uniform(bout, 2), 0.3 + 0.35 * uniform(bout, 3)
        kind = uniform(bout, 4)
        anaerobic = intensity * (0.0 if kind < 0.6 else _INTERVAL if kind < 0.8 else _RESISTANCE)
        count = _add_spell(codes, amounts, count, begin, end, events.EXERCISE, intensity)
        count = _add_spell(codes, amounts, count, begin, end, events.ANAEROBIC, anaerobic)

    illness = branch(key, _ILLNESS)
    if uniform(illness, 0) < habits.illnesses_per_year / 365:
        begin = midnight + DAY_MIN * uniform(illness, 1)
        end = begin + DAY_MIN * (1 + (_LONGEST_ILLNESS_DAYS - 1) * uniform(illness, 2))
        half = 0.5 * math.log(0.65 + 0.2 * uniform(illness, 3))
        channel = events.LOG_SENSITIVITY  # It sets in, and wears off, in two steps.
        count = _add_spell(codes, amounts, count, begin, end, channel, half)
        count = _add_spell(codes, amounts, count, begin + 360, end - 360, channel, half)

    fault = branch(key, _SET)
    if uniform(fault, 0) < habits.set_failures_per_week / 7:
        begin, lost = midnight + DAY_MIN * uniform(fault, 1), 0.3 + 0.7 * uniform(fault, 2)
        count = _add(codes, amounts, count, begin, events.SET_FAILURE, lost)
    return count
