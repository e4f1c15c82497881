"""What a fit infers of the days, its prior, and the readings that it has to explain.

Each unknown acts from some minute on, and has faded a day later. So one simulated patient carries
the nudges of many unknowns, and the slopes of all of them form a band.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.fitting.candidates import STEP_MIN
from cosim.fitting.history import History
from cosim.fitting.logbook import Logbook
from cosim.scenarios import replay
from cosim.scenarios.days import TICK_MIN

# The kinds of unknown: two drifts at their knots, grams that were not logged, and each logged
# meal's size, delay in minutes and speed. A factor is 1 plus its unknown. Its logarithm would bend
# the model in the very direction along which it is linearised, which biases the body.
LIVER, SENSITIVITY, FOOD, SIZE, DELAY, SPEED = range(6)


class Kind(NamedTuple):
    sd: float  # In the population. Each person's is learnt, between the next two.
    least_sd: float
    most_sd: float
    low: float  # Limits of the unknown.
    high: float
    nudge: float
    stride: float  # The most by which one round moves it.
    memory_min: float = 0.0


KINDS = np.rec.fromrecords(
    [
        Kind(0.4, 0.02, 0.6, -0.98, 3.0, 0.05, 0.6, 216.0),
        Kind(0.25, 0.02, 0.6, -0.8, 3.0, 0.05, 0.5, 300.0),
        Kind(1.0, 0.1, 1.0, 0.0, 150.0, 1.0, 60.0),  # Its SDs are shares of the usual one.
        Kind(0.3, 0.02, 0.6, -0.95, 2.0, 0.05, 0.5),
        Kind(18.0, 1.0, 30.0, -60.0, 60.0, TICK_MIN, 15.0),
        Kind(0.3, 0.02, 0.4, -0.6, 1.5, 0.05, 0.4),
    ],
    dtype=[(name, "f8") for name in Kind._fields],
)
_KNOTS = {LIVER: ("liverOutput", 12), SENSITIVITY: ("sensitivity", 12)}  # Port, and ticks apart.
_FOOD_TICKS, _LOW_FOOD_TICKS = 6, 3
# Unlogged food has an exponential prior with these means, so most of it is 0.
_FOOD_G, _NIGHT_FOOD_G, _TREATMENT_G, _HINTED_G = 5.0, 3.0, 8.0, 20.0
_SMALLEST_TREATMENT_G, _LARGEST_TREATMENT_G = 6.0, 25.0  # The rest is eaten, low or not.
_SENSOR_MEMORY_MIN = 20.0
_RELATIVE_MG_DL, _USUAL_MG_DL = (70, 250), 140  # Between these, errors grow with the reading.
_FLOOR_MG_DL, _CEILING_MG_DL = 40, 400  # Sensors show no number beyond these.
_GAP_MIN, _GAP_DOUBT = 60, 12.0  # In a gap, glucose is as usual, to within so many sensor errors.


class Readings:
    """The mean of the readings around each of the simulator's steps."""

    def __init__(self, history: History) -> None:
        minute, mg_dl = history.reading_minute, history.reading_mg_dl
        hours = np.arange(0, history.minutes, _GAP_MIN)
        after = np.searchsorted(minute, hours - _GAP_MIN)
        gaps = hours[after == np.searchsorted(minute, hours + _GAP_MIN)]
        # Some sensors go further, so only a record's own extremes can be at the limit.
        is_floor = mg_dl <= min(_FLOOR_MG_DL, mg_dl.min() + 1)
        is_ceiling = mg_dl >= max(_CEILING_MG_DL, mg_dl.max() - 1)
        minute = np.append(minute, gaps)
        bins = np.unique(np.round(minute / STEP_MIN), return_inverse=True)[1]

        def mean(values: Floats | Mask, in_gaps: float | Integers) -> Floats:
            values = np.append(values, np.broadcast_to(in_gaps, len(gaps)))
            return np.bincount(bins, values) / np.bincount(bins)

        self.minute = np.bincount(bins, minute) / np.bincount(bins)
        self.mg_dl = mean(mg_dl, float(np.median(mg_dl)))
        self._is_floor, self._is_ceiling = mean(is_floor, 0) > 0, mean(is_ceiling, 0) > 0
        doubts = np.sqrt(mg_dl.clip(*_RELATIVE_MG_DL) / _USUAL_MG_DL)
        self._doubt = mean(doubts, _GAP_DOUBT)[:, None]
        self._kept = np.exp(-np.diff(self.minute, prepend=-np.inf) / _SENSOR_MEMORY_MIN)[:, None]

    def __len__(self) -> int:
        return len(self.minute)

    def among(self, stepped: Floats) -> Floats:
        """Return (reading, candidate) from the simulator's (step, candidate)."""
        steps, share = np.divmod(self.minute, STEP_MIN)
        before, share = steps.astype(np.int64), share[:, None] / STEP_MIN
        return stepped[before] * (1 - share) + stepped[before + 1] * share

    def errors(self, glucose_mg_dl: Floats) -> Floats:
        """Return readings less glucose. Glucose beyond a Low or High is no error."""
        errors = self.mg_dl[:, None] - glucose_mg_dl
        errors[self._is_floor] = np.minimum(errors[self._is_floor], 0)
        errors[self._is_ceiling] = np.maximum(errors[self._is_ceiling], 0)
        return errors

    def whiten(self, errors: Floats) -> Floats:
        """Make columns of the sensor's errors independent in time, and leave their size."""
        errors = errors / self._doubt
        return (errors - self._kept * np.roll(errors, 1, axis=0)) / np.sqrt(1 - self._kept**2)


class Unknowns:
    """They are sorted by the minute from which they act. All are 0 if the log tells everything."""

    def __init__(self, log: Logbook, ports: Collection[str]) -> None:
        self._log, every = log, np.arange(len(log))
        meals = np.flatnonzero(~log.is_treatment)
        has_food = every % np.where(log.is_low, _LOW_FOOD_TICKS, _FOOD_TICKS) == 0
        ticks = {
            kind: np.arange(0, len(log) + apart, apart) if port in ports else every[:0]
            for kind, (port, apart) in _KNOTS.items()
        } | {
            FOOD: every[has_food],
            SIZE: log.meal_tick,
            DELAY: log.meal_tick[meals],
            SPEED: log.meal_tick[meals if "mealSpeed" in ports else meals[:0]],
        }
        kind = np.repeat(list(ticks), list(map(len, ticks.values())))
        tick = np.concatenate(list(ticks.values()))
        ahead = np.full(len(KINDS), 1 - KINDS.low[DELAY] // TICK_MIN)
        ahead[[*_KNOTS, FOOD]] = *(apart for _, apart in _KNOTS.values()), 0
        from_minute = TICK_MIN * (tick - ahead[kind])
        order = np.argsort(from_minute, kind="stable")
        self.kind, self.tick, self.from_minute = kind[order], tick[order], from_minute[order]
        self.about = KINDS[self.kind]
        self.of = [np.flatnonzero(self.kind == kind) for kind in range(len(KINDS))]
        within_day = np.searchsorted(self.from_minute, self.from_minute + DAY_MIN)
        self.width = int((within_day - np.arange(len(self))).max())

        at = self.tick[self.of[FOOD]]
        self.food_mean_g = np.select(
            [log.is_low[at], log.hints_at_meal[at], log.is_awake[at]],
            [_TREATMENT_G, _HINTED_G, _FOOD_G],
            _NIGHT_FOOD_G,
        )
        # This turns the unknowns into independent ones. A drift is an Ornstein-Uhlenbeck process.
        kept, before = np.zeros(len(self)), np.arange(len(self))
        for drift, (_, apart) in _KNOTS.items():
            knots = self.of[drift]
            kept[knots[1:]] = np.exp(-apart * TICK_MIN / KINDS.memory_min[drift])
            before[knots[1:]] = knots[:-1]
        earlier = sparse.csr_array((kept, (np.arange(len(self)), before)), (len(self),) * 2)
        scale = sparse.diags_array((1 - kept**2) ** -0.5)
        self.innovations = scale @ (sparse.eye_array(len(self)) - earlier)

    def __len__(self) -> int:
        return len(self.kind)

    def limited(self, values: Floats) -> Floats:
        return values.clip(self.about.low[:, None], self.about.high[:, None])

    def meals_g(self, values: Floats) -> Floats:
        return self._log.meal_g[:, None] * (1 + self.limited(values)[self.of[SIZE]])

    def days(self, values: Floats) -> Floats:
        """Return a replay's first columns: (column, tick, candidate) for (unknown, candidate)."""
        log, values, everyone = self._log, self.limited(values), np.arange(values.shape[1])
        days = np.zeros((replay.MEAL_SPEED + 1, len(log), len(everyone)))
        for drift, column in ((LIVER, replay.LIVER_OUTPUT), (SENSITIVITY, replay.SENSITIVITY)):
            if len(knots := values[self.of[drift]]):
                apart, rises = _KNOTS[drift][1], np.diff(knots, axis=0)
                for offset in range(apart):
                    own = days[column, offset::apart]
                    own[:] = (knots[:-1] + (offset + 0.5) / apart * rises)[: len(own)]
        at = self.tick[self.of[FOOD]]
        food_g = values[self.of[FOOD]]
        treats = log.is_low[at, None] & (food_g >= _SMALLEST_TREATMENT_G)
        days[replay.TREATMENT, at] = treated_g = np.minimum(food_g, _LARGEST_TREATMENT_G) * treats
        days[replay.FAST_CARBS, at] = food_g - treated_g

        meals_g, treated, meals = self.meals_g(values), log.is_treatment, ~log.is_treatment
        np.add.at(days[replay.TREATMENT], log.meal_tick[treated], meals_g[treated])
        firsts = log.meal_tick[meals, None] + np.floor(values[self.of[DELAY]] / TICK_MIN + 0.5)
        firsts = firsts.astype(np.int64).clip(0, len(log) - 1)
        for first, count, carbs_g in zip(
            firsts, log.meal_ticks[meals], meals_g[meals], strict=True
        ):
            ticks = np.minimum(first + np.arange(count)[:, None], len(log) - 1)
            days[replay.CARBS, ticks, everyone] += carbs_g / count
        if len(speeds := values[self.of[SPEED]]):  # Each holds until the next meal.
            changes = days[replay.MEAL_SPEED]
            in_order = np.maximum.accumulate(firsts, axis=0)
            np.add.at(changes, (in_order, everyone), np.diff(speeds, axis=0, prepend=0))
            np.cumsum(changes, axis=0, out=changes)
        days[replay.SENSITIVITY :] += 1
        return days

    def nudges(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each unknown's nudge, and those as `width` candidates (unknown, candidate)."""
        sizes = self.about.nudge * np.where(values + self.about.nudge > self.about.high, -1, 1)
        spread, every = np.zeros((len(self), self.width)), np.arange(len(self))
        spread[every, every % self.width] = sizes
        return sizes, spread

    def slopes(self, minute: Floats, changes: Floats, sizes: Floats) -> tuple[Floats, Integers]:
        """Return, for each row of the nudges' `changes`, the slopes of `width` unknowns.

        These are the last that have begun to act. Their places are returned too.
        """
        begun = np.searchsorted(self.from_minute, minute + STEP_MIN)
        places = np.maximum(begun - self.width, 0)[:, None] + np.arange(self.width)
        return np.take_along_axis(changes, places % self.width, axis=1) / sizes[places], places
