"""Searches meals, faults and patients for the worst low and the worst high."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cosim.arrays import Floats
from cosim.randomness import generator
from cosim.scenarios.scenario import FAULTS
from pycontrol.check.bench import Bench, Check
from pycontrol.check.breakdowns import explain
from pycontrol.check.challenges import HARM, PUMP_FAULTS, TOO_SLOW
from pycontrol.check.evolution import evolve
from pycontrol.check.findings import Outcome, Replay, Side, Status, skipped
from pycontrol.check.jobs import Batch, Breakdown
from pycontrol.check.marks import Physiology
from pycontrol.check.references import label
from pycontrol.check.shrinking import shrink
from pycontrol.check.space import Day, Space

SIDES: tuple[Side, ...] = ("low", "high")
_COLUMNS = ("min_mg_dl", "max_mg_dl")
_SHARES = (0.2, 0.15, 0.25, 0.15, 0.1, 0.15)  # Of the search, for each row of the ratings.
_SLACK_MG_DL = (3.0, 10.0)  # How much milder a find may become as it is shrunk, if it passes.
_MOST_SHRINKING_TRIES, _MOST_CRASHING_TRIES = 400, 40


class Ratings(NamedTuple):
    """Each has the shape (side, day) and is in mg/dL. The first two apply where above 0."""

    failure: Floats  # The lesser of how far glucose passed the mark, and passed the references.
    warning: Floats  # Likewise, with the milder mark and whatever the number of mishaps.
    depth: Floats  # The highest glucose, or minus the lowest.


class Find(NamedTuple):
    fails: bool
    warns: bool
    depth: float


class Hunt:
    """The search on one physiology. `worst` holds each side's worst day, failing ones first."""

    def __init__(self, bench: Bench, physiology: Physiology) -> None:
        self.bench, self.physiology = bench, physiology
        has_pump = bench.sandbox.needs.therapy != "pens"
        kinds = [kind for kind in FAULTS if has_pump or kind not in PUMP_FAULTS]
        self.patients = len(bench.sandbox.patients(physiology))
        self.space = Space(
            bench.marks.search, self.patients, bench.sandbox.ports(physiology), kinds
        )
        self.worst: dict[int, tuple[Find, Day]] = {}
        self.last_days: Sequence[Day] = ()

    def generations(self, candidates: int, seed: int) -> Iterator[int]:
        random = generator(seed, self.physiology.model, "search")
        return evolve(self.space, self._rate_genes, self._shares, candidates, random)

    def batch(self, days: Sequence[Day]) -> Batch:
        patients = np.array([day.patient for day in days], dtype=np.int64)
        return Batch(self.physiology, patients, 0 * patients, [day.scenario() for day in days])

    def rate(self, days: Sequence[Day], *, with_references: bool = True) -> Ratings:
        bounds, references = self.bench.marks.search, self.bench.references * with_references
        self.last_days = days
        measures = self.bench.sandbox.simulate(self.batch(days), references)
        reach = np.array([-measures["min_mg_dl"], measures["max_mg_dl"]])  # (side, controller, day)
        own, worst_other = reach[:, 0], reach[:, 1:].max(axis=1, initial=-np.inf)
        margins = np.array([[bounds.low_margin_mg_dl], [bounds.high_margin_mg_dl]])
        lead = own - worst_other - margins
        too_many = np.array([max(day.mishaps - bounds.mishaps, 0) for day in days])
        past_warning = own - [[-bounds.warn_low_mg_dl], [bounds.warn_high_mg_dl]]
        past_failure = own - [[-bounds.fail_low_mg_dl], [bounds.fail_high_mg_dl]]
        failure = np.minimum(past_failure, lead - too_many * margins / 2)
        return Ratings(failure, np.maximum(np.minimum(past_warning, lead), failure), own)

    def _shares(self, best: Floats) -> Floats:
        """Where the controller has begun to fall behind the references, the search looks harder."""
        bounds = self.bench.marks.search
        margins = np.maximum([bounds.low_margin_mg_dl, bounds.high_margin_mg_dl], 1)
        promise = np.clip(1 + best.reshape(-1, len(SIDES))[:-1] / margins, 0, 0.3)
        return _SHARES * (0.05 + np.append(promise, (0, 0)))

    def _rate_genes(self, genes: Floats) -> Floats:
        days = [self.space.day(each) for each in genes]
        ratings = self.rate(days)
        for side, (failure, warning, depth) in enumerate(np.swapaxes(ratings, 0, 1)):
            slot = np.lexsort((depth, warning > 0, failure > 0))[-1]
            find = Find(bool(failure[slot] > 0), bool(warning[slot] > 0), depth[slot])
            if side not in self.worst or find > self.worst[side][0]:
                self.worst[side] = (find, days[slot])
        return np.vstack(ratings)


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

    def _judge(self, side: int, bench: Bench) -> Outcome:
        physiologies = [each for each in bench.physiologies if each.search][
            : 1 if bench.quick else None
        ]
        if not bench.size.candidates or not physiologies:
            return skipped(TOO_SLOW if physiologies else "No physiology is marked for the search.")
        if self._broke:
            return skipped("The controller broke during the search.")
        if not self._hunts:
            self._hunts = [Hunt(bench, each) for each in physiologies]
            everyone = sum(hunt.patients for hunt in self._hunts)
            for hunt in self._hunts:
                try:
                    candidates = -(-bench.size.candidates * hunt.patients // everyone)
                    list(hunt.generations(candidates, bench.seed))
                except Breakdown as breakdown:
                    self._broke = True
                    return _broken(hunt, breakdown)
        return _report(max(self._hunts, key=lambda hunt: hunt.worst[side][0]), side)


def _report(hunt: Hunt, side: int) -> Outcome:
    bench, (find, day) = hunt.bench, hunt.worst[side]

    def still_holds(days: Sequence[Day]) -> list[bool]:
        ratings = hunt.rate(days, with_references=find.warns)
        if find.warns:
            return ((ratings.failure if find.fails else ratings.warning)[side] > 0).tolist()
        return (ratings.depth[side] >= find.depth - _SLACK_MG_DL[side]).tolist()

    day = shrink(day, still_holds, min(bench.size.candidates // 2, _MOST_SHRINKING_TRIES))
    run, column, name = hunt.batch([day]), _COLUMNS[side], SIDES[side]
    own, *others = bench.sandbox.simulate(run, bench.references)[column][:, 0]
    beside = ", ".join(f"{label(n)} {v:.0f}" for n, v in zip(bench.references, others, strict=True))
    detail = (
        f"{bench.patient(run)} of {run.physiology.model} {'falls' if name == 'low' else 'rises'} "
        f"to {own:.1f} mg/dL{f' (with {beside})' if others else ''}: {day.story()}."
    )
    replay = Replay(run, bench.patient(run), {column: float(own)})
    outcome = Outcome("passed", detail=detail, plots=[bench.plot(run)], replay=replay)
    if not find.warns:
        return outcome
    fails = hunt.rate([day]).failure[side, 0] > 0  # Shrinking may have taken the excuses away.
    note = "" if fails else "That is far worse than the references, but within the marks."
    status: Status = "failed" if fails else "warning"
    return replace(outcome, status=status, cause=HARM[name], remedy=note, sides=(name,))


def _broken(hunt: Hunt, breakdown: Breakdown) -> Outcome:
    """Report the breakdown, on the simplest day that still brings it about."""
    if hunt.bench.has_seen(breakdown) or breakdown.is_fatal or breakdown.slot is None:
        raise breakdown
    simplest = {repr(day := hunt.last_days[breakdown.slot]): breakdown}

    def breaks(day: Day) -> bool:
        try:
            hunt.bench.sandbox.simulate(hunt.batch([day]))
        except Breakdown as again:
            simplest[repr(day)] = again
        return repr(day) in simplest

    day = shrink(day, lambda days: [breaks(each) for each in days], _MOST_CRASHING_TRIES)
    outcome = explain(hunt.bench, simplest[repr(day)])
    return replace(outcome, detail=f"{outcome.detail} The day: {day.story()}.")
