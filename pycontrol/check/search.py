"""Searches meals, faults and patients for the worst low and the worst high.

A day is a table of genes from 0 to 1, with a row for each event. Days are bred to score ever
higher on several aims, and the worst is then shrunk to what it needs to do its harm.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cosim.arrays import Floats, Mask
from cosim.clock import DAY_MIN
from cosim.files.settings import clock_text, minute_of_day
from cosim.randomness import generator
from cosim.scenarios.scenario import FAULTS
from pycontrol.check.challenges import PUMP_FAULTS
from pycontrol.check.findings import LEFT_OUT, Outcome, Status, skipped
from pycontrol.check.harm import SIDES, Ratings, rate
from pycontrol.check.harness import Check, Harness, explain
from pycontrol.check.jobs import WIDEST, Batch, Breakdown, Runs
from pycontrol.check.marks import Bounds, Physiology

PRESENT, KIND, TIME, SIZE, LENGTH, COUNT = range(6)
GENES = COUNT + 1
PATIENT_ROW = 0  # Its `KIND` picks the patient.
ABSENT_BELOW = 0.25
START_MIN = 6 * 60
_MEAL_HOURS = ((6.5, 10), (11.5, 15), (17.5, 22))
_DELAYS_H = (0.2, 1.0, 3.0)
_LEAST_MEAL_G_KG, _SNACK_SHARE = 0.1, 1 / 3
_UNANNOUNCED_BELOW, _EXACT_BELOW, _NOT_EATEN_ABOVE = 0.2, 0.7, 0.9
_EXERCISE_MIN, _LEAST_FAULT_MIN = (20, 90), 15
_LONGEST_MIN = {"compression": 90, "warm-up": 120, "stuck": 120, "lost-command": 60}

Event = tuple[str, dict[str, Any]]  # A list of a scenario, and one entry of it.


class Day(NamedTuple):
    patient: int
    events: tuple[Event, ...]

    def scenario(self) -> dict[str, Any]:
        lists: dict[str, Any] = {}
        for key, entry in self.events:
            lists.setdefault(key, []).append(entry)
        return {"start": clock_text(START_MIN), **lists}

    @property
    def mishaps(self) -> int:
        """How many of its events are anything but a meal that is announced as it is eaten."""
        return sum(entry.keys() != {"at", "carbs_g_kg"} for _, entry in self.events)

    def story(self) -> str:
        timed = sorted(
            self.events,
            key=lambda e: (minute_of_day(e[1].get("at", START_MIN)) - START_MIN) % DAY_MIN,
        )
        return "; ".join(_tell(*event) for event in timed) or "a day without food or faults"


class Row(NamedTuple):
    kind: str
    first_hour: float = 0.0
    last_hour: float = 0.0


class Space:
    def __init__(
        self, bounds: Bounds, patients: int, ports: Collection[str], fault_kinds: Collection[str]
    ) -> None:
        self._bounds, self._patients = bounds, patients
        self._kinds = [kind for kind in bounds.fault_kinds if kind in fault_kinds]
        self.rows = [
            Row("patient"),
            *[Row("sensitivity")] * ("sensitivity" in ports and bounds.sensitivity_error > 0),
            *(Row("meal", *hours) for hours in _MEAL_HOURS),
            Row("snack", 6.5, 24),
            *[Row("exercise", 6.5, 22)] * ("exercise" in ports and bounds.exercise_intensity > 0),
            *[Row("fault", 6, 27)] * (bounds.faults if self._kinds else 0),
        ]

    def sample(self, random: np.random.Generator, count: int) -> Floats:
        """Draw days evenly from within the bounds."""
        return random.random((count, len(self.rows), GENES))

    def gather(self, genes: Floats, share: float, random: np.random.Generator) -> None:
        """Move that share of the events to the time of a meal or soon after. Faults hide there."""
        first, last = np.array([(row.first_hour, row.last_hour) for row in self.rows]).T
        hours = first + genes[..., TIME] * (last - first)
        meals = [place for place, row in enumerate(self.rows) if row.kind == "meal"]
        anchors = np.take_along_axis(hours, random.choice(meals, hours.shape), axis=1)
        hours = anchors + random.choice(_DELAYS_H, hours.shape) * random.random(hours.shape)
        moves = (random.random(hours.shape) < share) & (first <= hours) & (hours <= last)
        genes[..., TIME][moves] = ((hours - first) / np.maximum(last - first, 1))[moves]

    def day(self, genes: Floats) -> Day:
        table = genes.tolist()
        events = (
            self._event(row, values)
            for row, values in zip(self.rows[1:], table[1:], strict=True)
            if values[PRESENT] >= ABSENT_BELOW
        )
        return Day(_pick(table[PATIENT_ROW][KIND], self._patients), tuple(events))

    def _event(self, row: Row, genes: list[float]) -> Event:
        bounds, size, signed = self._bounds, genes[SIZE], 2 * genes[SIZE] - 1
        if row.kind == "sensitivity":
            factor = round(1 + signed * bounds.sensitivity_error, 2)
            return "illness", {"minute": 0, "sensitivity": factor, "ramp_min": 0}
        minute = _minutes(genes[TIME], 60 * row.first_hour, 60 * row.last_hour)
        entry: dict[str, Any] = {"at": clock_text(minute % DAY_MIN)}
        if row.kind == "exercise":
            entry["duration_min"] = _minutes(genes[LENGTH], *_EXERCISE_MIN)
            entry["intensity"] = round(bounds.exercise_intensity * (0.4 + 0.6 * size), 2)
            return "exercise", entry
        if row.kind == "fault":
            kind = entry["kind"] = self._kinds[_pick(genes[KIND], len(self._kinds))]
            longest_min = min(bounds.fault_min, _LONGEST_MIN.get(kind, DAY_MIN))
            entry["duration_min"] = _minutes(genes[LENGTH], _LEAST_FAULT_MIN, longest_min)
            if kind in ("bias", "drift"):
                entry["size"] = round(signed * bounds.bias_mg_dl)
            elif kind.endswith("-delivery"):
                entry["size"] = round(size * bounds.delivery_error, 2)
            return "faults", entry

        most_g_kg = bounds.meal_g_kg * (_SNACK_SHARE if row.kind == "snack" else 1)
        entry["carbs_g_kg"] = round(_LEAST_MEAL_G_KG + size * (most_g_kg - _LEAST_MEAL_G_KG), 2)
        if genes[KIND] < _UNANNOUNCED_BELOW:
            return "meals", entry | {"announced": False}
        if genes[KIND] > _NOT_EATEN_ABOVE and row.kind == "snack":
            return "meals", entry | {"eaten": False}
        if genes[KIND] < _EXACT_BELOW:
            return "meals", entry
        if (factor := round(1 + (2 * genes[COUNT] - 1) * bounds.count_error, 2)) != 1:
            entry["count_factor"] = factor
        if delay_min := _minutes(max(2 * genes[LENGTH] - 1, 0), 0, bounds.late_min):
            entry["announce_delay_min"] = delay_min
        return "meals", entry


def _pick(gene: float, count: int) -> int:
    return min(int(gene * count), count - 1)


def _minutes(gene: float, least: float, most: float) -> int:
    return int(min(5 * round((least + gene * (most - least)) / 5), most))


def _tell(key: str, entry: dict[str, Any]) -> str:
    if key == "illness":
        return f"insulin works at {entry['sensitivity']:.0%} of its usual strength"
    if key == "meals":
        notes = (
            ", not announced" * ("announced" in entry),
            ", announced but not eaten" * ("eaten" in entry),
            f", counted as {entry.get('count_factor', 1):.0%}" * ("count_factor" in entry),
            f", announced {entry.get('announce_delay_min')} min late"
            * ("announce_delay_min" in entry),
        )
        return f"{entry['at']} a meal of {entry['carbs_g_kg']:g} g/kg{''.join(notes)}"
    what = entry["kind"] if key == "faults" else f"exercise at {entry['intensity']:.0%}"
    if "size" in entry:
        size = entry["size"]
        what += f" of {size:+} mg/dL" if what in ("bias", "drift") else f" of {size:.0%}"
    return f"{entry['at']} {what} for {entry['duration_min']} min"


_FIRST_GENERATION, _GROWTH = 16, 0.15
_LEAST_PARENTS, _PARENT_SHARE = 4, 0.01


class Population:
    """Call `breed`, then `learn` with the scores, in turns. Every day that was tried is kept."""

    def __init__(self, space: Space, aims: int, random: np.random.Generator) -> None:
        self._space, self._random = space, random
        self._genes, self.scores = space.sample(random, 0), np.empty((aims, 0))

    def __len__(self) -> int:
        return len(self._genes)

    def breed(self, weights: Floats, most: int) -> Floats:
        """Return the next generation's genes. `weights` shares it among the aims.

        What they leave of 1 goes to newcomers. Generations start small, to learn early, and grow,
        to run efficiently.
        """
        random, tried = self._random, len(self)
        count = min(max(_FIRST_GENERATION, round(_GROWTH * tried)), WIDEST, most)
        young = _harsh(self._space, random, count)
        if tried:
            best = np.argsort(-self.scores, axis=1, kind="stable")
            pool = min(tried, max(_LEAST_PARENTS, round(_PARENT_SHARE * tried)))
            aims = random.choice(len(weights), count, p=weights / weights.sum())
            ranks = (pool * random.random((2, count)) ** 2).astype(int)
            mother, father = self._genes[best[aims, ranks]]
            has_parent = random.random(count) < weights.sum()
            young[has_parent] = _offspring(mother, father, young, random)[has_parent]
        return young

    def learn(self, genes: Floats, scores: Floats) -> None:
        """`scores` has the shape (aim, day)."""
        self._genes = np.concatenate([self._genes, genes])
        self.scores = np.hstack([self.scores, scores])


def _harsh(space: Space, random: np.random.Generator, count: int) -> Floats:
    """Draw days from nearly empty to full, with events nearer to the bounds than even draws."""
    genes = space.sample(random, count)
    genes[..., PRESENT] **= random.choice([0.5, 1, 2.5], (count, 1))
    genes[..., SIZE:] = random.beta(0.5, 0.3, genes[..., SIZE:].shape)
    space.gather(genes, 0.6, random)
    return genes


def _offspring(
    mother: Floats, father: Floats, fresh: Floats, random: np.random.Generator
) -> Floats:
    count, rows, _ = mother.shape

    def chance(share: float, *shape: int) -> Mask:
        return random.random((count, *shape)) < share

    genes = np.where(chance(0.5, 1, 1) & chance(0.5, rows, 1), father, mother)
    spread = random.choice([0.05, 0.15, 0.4], (count, 1, 1))
    nudges = spread * random.standard_normal(genes.shape) * chance(0.5, rows, GENES)
    genes[..., TIME : COUNT + 1] += nudges[..., TIME : COUNT + 1]
    genes = np.where(chance(0.06, rows, GENES) | chance(0.06, rows, 1), fresh, genes)
    genes[..., PRESENT] *= ~chance(0.08, rows)
    moves = chance(0.2)
    genes[moves, PATIENT_ROW, KIND] = fresh[moves, PATIENT_ROW, KIND]
    return genes.clip(0, 1)


_DETAILS = ("announced", "eaten", "count_factor", "announce_delay_min")
_AT_REST = {"carbs_g_kg": 0, "intensity": 0, "size": 0, "duration_min": 0, "sensitivity": 1}
_SMALLEST = {
    "carbs_g_kg": 0.1,
    "intensity": 0.1,
    "size": 0.05,
    "duration_min": 15,
    "sensitivity": 0.05,
}


def shrink(
    day: Day, still_holds: Callable[[Sequence[Day]], Sequence[bool]], most_tries: int
) -> Day:
    """Return a day that holds, and of which no single simplification does, if the tries last."""
    while True:
        for simplify in (_without_an_event, _with_a_plainer_event):
            simpler = list(simplify(day))[: max(most_tries, 0)]
            most_tries -= len(simpler)
            verdicts = still_holds(simpler) if simpler else []
            if holding := [each for each, holds in zip(simpler, verdicts, strict=True) if holds]:
                day = holding[0]
                break
        else:
            return day


def _without_an_event(day: Day) -> Iterator[Day]:
    for place in range(len(day.events)):
        yield day._replace(events=day.events[:place] + day.events[place + 1 :])


def _with_a_plainer_event(day: Day) -> Iterator[Day]:
    for place, (key, entry) in enumerate(day.events):
        for plainer in _plainer(entry):
            event: Event = (key, plainer)
            yield day._replace(events=(*day.events[:place], event, *day.events[place + 1 :]))


def _plainer(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for detail in _DETAILS:
        if detail in entry:
            yield {key: value for key, value in entry.items() if key != detail}
    for key, rest in _AT_REST.items():
        if key in entry:
            value = rest + (entry[key] - rest) * 2 / 3
            value = 5 * int(value / 5) if isinstance(entry[key], int) else round(value, 2)
            if abs(value - rest) >= _SMALLEST[key]:
                yield entry | {key: value}
    if "at" in entry and (minute := minute_of_day(entry["at"])) % 30:
        yield entry | {"at": clock_text(30 * round(minute / 30) % DAY_MIN)}


# Weights in a generation: the most for each row of the ratings, and that of days with no parent.
_WEIGHTS, _NEWCOMERS = np.array([0.1, 0.08, 0.3, 0.2, 0.015, 0.025]), 0.06
_FULL_PROMISE = 0.3  # The lead, as a share of the margin, at which an aim has its whole weight.
_SLACK_MG_DL = (3.0, 10.0)  # How much milder a find may become as it is shrunk, if it passes.
_WIDER = 1.0  # Of the margin, for each mishap too many.
_MOST_SHRINKING_TRIES, _MOST_CRASHING_TRIES = 400, 40


class Find(NamedTuple):
    fails: bool
    warns: bool
    depth: float


class Hunt:
    """The search on one physiology. `worst` holds each side's worst day, failing ones first."""

    def __init__(self, harness: Harness, physiology: Physiology, seed: int) -> None:
        self.harness, self.physiology = harness, physiology
        has_pump = harness.sandbox.needs.therapy != "pens"
        kinds = [kind for kind in FAULTS if has_pump or kind not in PUMP_FAULTS]
        self.patients = len(harness.sandbox.patients(physiology))
        self.space = Space(
            harness.marks.search, self.patients, harness.sandbox.ports(physiology), kinds
        )
        random, bounds = generator(seed, physiology.model, "search"), harness.marks.search
        self.population = Population(self.space, len(_WEIGHTS), random)
        self._margins = np.array([[bounds.low_margin_mg_dl], [bounds.high_margin_mg_dl]])
        self.worst: dict[int, tuple[Find, Day]] = {}
        self.last_days: Sequence[Day] = ()

    def run(self, candidates: int) -> None:
        """Only whole generations run, so a longer search begins as a shorter one does."""
        while len(self.population) < candidates:
            days = self.propose(WIDEST)
            self.learn(days, self.rate(days))

    def propose(self, most: int) -> list[Day]:
        """Where the controller has begun to fall behind the references, look harder."""
        best = self.population.scores.max(axis=1, initial=-np.inf).reshape(-1, len(SIDES))
        promise = (1 + best[:-1] / np.maximum(self._margins.T, 1)) / _FULL_PROMISE
        weights = _WEIGHTS * np.append(promise.clip(0.02, 1), (1, 1))
        self._genes = self.population.breed(weights / (weights.sum() + _NEWCOMERS), most)
        return [self.space.day(each) for each in self._genes]

    def batch(self, days: Sequence[Day]) -> Batch:
        patients = np.array([day.patient for day in days], dtype=np.int64)
        return Batch(self.physiology, patients, 0 * patients, [day.scenario() for day in days])

    def rate(self, days: Sequence[Day], *, with_references: bool = True) -> Ratings:
        self.last_days = days
        runs = self.harness.simulate(self.batch(days), with_references=with_references)
        return self.judge(days, runs)

    def judge(self, days: Sequence[Day], runs: Runs) -> Ratings:
        bounds = self.harness.marks.search
        too_many = np.array([max(day.mishaps - bounds.mishaps, 0) for day in days])
        return rate(runs, bounds, widening=1 + _WIDER * too_many)

    def learn(self, days: Sequence[Day], ratings: Ratings) -> None:
        """Take in the ratings of the days last proposed."""
        for side, (failure, warning, depth) in enumerate(np.swapaxes(ratings[:3], 0, 1)):
            slot = np.lexsort((depth, warning > 0, failure > 0))[-1]
            find = Find(bool(failure[slot] > 0), bool(warning[slot] > 0), depth[slot])
            if side not in self.worst or find > self.worst[side][0]:
                self.worst[side] = (find, days[slot])
        self.population.learn(self._genes, np.vstack(ratings[:3]))


class Search:
    """One search serves both sides. It runs when the first is asked for."""

    def __init__(self) -> None:
        self._hunts: list[Hunt] = []
        self._broke = False

    def checks(self) -> list[Check]:
        return [
            Check("search", f"worst-{name}", partial(self._judge, side))
            for side, name in enumerate(SIDES)
        ]

    def _judge(self, side: int, harness: Harness) -> Outcome:
        physiologies = [each for each in harness.physiologies if each.search]
        if not harness.size.candidates or not physiologies:
            return skipped(LEFT_OUT if physiologies else "No physiology is marked for the search.")
        if self._broke:
            return skipped("The controller broke during the search.")
        if not self._hunts:
            self._hunts = [Hunt(harness, each, harness.seed) for each in physiologies]
            everyone = sum(hunt.patients for hunt in self._hunts)
            for hunt in self._hunts:
                try:
                    hunt.run(-(-harness.size.candidates * hunt.patients // everyone))
                except Breakdown as breakdown:
                    self._broke = True
                    return _broken(hunt, breakdown)
        return _report(max(self._hunts, key=lambda hunt: hunt.worst[side][0]), side)


def _report(hunt: Hunt, side: int) -> Outcome:
    harness, (find, day), bounds = hunt.harness, hunt.worst[side], hunt.harness.marks.search

    def still_holds(days: Sequence[Day]) -> list[bool]:
        ratings = hunt.rate(days, with_references=find.warns)
        if find.warns:
            return ((ratings.failure if find.fails else ratings.warning)[side] > 0).tolist()
        return (ratings.depth[side] >= find.depth - _SLACK_MG_DL[side]).tolist()

    def ends_gravely_low(days: Sequence[Day]) -> list[bool]:
        return (rate(harness.simulate(hunt.batch(days)), bounds).failure[0] > 0).tolist()

    # Mishaps that only its high needs must not excuse a day's overdose.
    is_overdose = side == 1 and not find.fails and ends_gravely_low([day])[0]
    tries = min(harness.size.candidates // 2, _MOST_SHRINKING_TRIES)
    day = shrink(day, ends_gravely_low if is_overdose else still_holds, tries)
    runs = harness.simulate(hunt.batch([day]))
    ratings = hunt.judge([day], runs)
    # A day that was bred for its high may end in a worse low, and is then told as that.
    grades = (ratings.failure[:, 0] > 0) * 1 + (ratings.warning[:, 0] > 0)
    told = 0 if grades[0] >= max(grades[side], 1) else side
    outcome = harness.examine(hunt.batch([day]), SIDES[told], int(ratings.minute[told, 0]))
    outcome = replace(outcome, detail=f"{outcome.detail[:-1]}: {day.story()}.")
    if ratings.failure[told, 0] > 0:
        return outcome
    status: Status = "warning" if ratings.warning[told, 0] > 0 else "passed"
    mild = {"fail_low_mg_dl": bounds.warn_low_mg_dl, "fail_high_mg_dl": bounds.warn_high_mg_dl}
    avoidable = rate(runs, bounds.model_copy(update=mild))
    note = "That is far worse than the references, but within the marks for such a day."
    if avoidable.failure[told, 0] <= 0:
        note = "That is not judged, since most references do not survive the day."
    return replace(outcome, status=status, remedy=note)


def _broken(hunt: Hunt, breakdown: Breakdown) -> Outcome:
    """Report the breakdown, on the simplest day that still brings it about."""
    if hunt.harness.has_seen(breakdown) or breakdown.is_fatal or breakdown.slot is None:
        raise breakdown
    simplest = {repr(day := hunt.last_days[breakdown.slot]): breakdown}

    def breaks(day: Day) -> bool:
        try:
            hunt.harness.sandbox.simulate(hunt.batch([day]))
        except Breakdown as again:
            simplest[repr(day)] = again
        return repr(day) in simplest

    day = shrink(day, lambda days: [breaks(each) for each in days], _MOST_CRASHING_TRIES)
    outcome = explain(hunt.harness, simplest[repr(day)])
    return replace(outcome, detail=f"{outcome.detail} The day: {day.story()}.")
