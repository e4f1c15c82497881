"""Hard days and ordinary weeks in closed loop, judged run by run and by the cohort's means."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from cosim.errors import InputError, suggest
from cosim.outcomes.ranges import HIGH, LOW, VERY_HIGH, VERY_LOW
from cosim.scenarios.catalog import load_scenario
from cosim.scenarios.scenario import Scenario
from pycontrol.check.findings import LEFT_OUT, Effectiveness, Outcome, Score, passed, skipped
from pycontrol.check.harm import SIDES, Ratings, Side, for_one_patient, for_several_patients, rate
from pycontrol.check.harness import PEOPLE, Check, Harness
from pycontrol.check.jobs import Batch, Breakdown, Runs
from pycontrol.check.marks import ChallengeMarks, Marks, Physiology
from pycontrol.check.references import label

EVERYDAY, FREE_LIVING, REPEATED_LOWS = "everyday-life", "free-living", "repeated-lows"
JUDGED: dict[str, tuple[Side, float]] = {
    "tbr54": ("low", VERY_LOW),
    "tbr70": ("low", LOW),
    "tar250": ("high", VERY_HIGH),
    "tar180": ("high", HIGH),
}
PUMP_FAULTS = ("occlusion", "empty-reservoir", "over-delivery", "under-delivery", "lost-command")
_WEEKS: dict[str, dict[str, Any]] = {
    EVERYDAY: {
        "description": "two weeks of varied and miscounted meals, with changing sensitivity",
        "days": 14,
        "base": "random-meals",
        "all_meals": {"announced": 0.85, "count_sd": 0.2},
        "drift": {"sd": 0.1},
    },
    FREE_LIVING: {
        "description": "a week in which people eat, exercise, correct and treat lows by habit",
        "days": 7,
        "base": FREE_LIVING,
    },
}
_ORDINARY = (*_WEEKS, "fasting")  # The consensus is meant for such days, not for the worst.
_SEVERAL, _SEVERAL_SHARE = 3, 0.1  # Of a cohort, whichever is more.
# The checks whose suspects explain scattered lows.
_EXPLAINING = (
    "stacking",
    "basal-rate",
    "settings",
    "on-board",
    "meal-bolus",
    "meal-sizes",
    "meal-contexts",
    "time-of-day",
    "people",
    "sequels",
    "disturbed-days",
)
_MOST_EXAMINED = 5
_FEW_RUNS = 10  # With fewer runs the targets widen, as one patient weighs so much.


def words_for(measure: str) -> str:
    side, level_mg_dl = JUDGED[measure]
    return f"{'below' if side == 'low' else 'above'} {level_mg_dl:g}"


@dataclass(frozen=True)
class Challenge:
    name: str
    document: Mapping[str, Any]
    scenario: Scenario
    is_packed: bool  # Whether it can share a batch with the other built-in days.


class Low(NamedTuple):
    excess_mg_dl: float  # Past the mark and the margin.
    challenge: str
    run: Batch
    minute: int


class Challenges:
    """The built-in days run together when the first is asked for, which is several times faster."""

    def __init__(self, marks: Marks) -> None:
        days = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
        documents = {name: {"start": "06:00"} | day for name, day in days.items()}
        documents |= _WEEKS
        own = {name: each.scenario for name, each in marks.challenges.items() if each.scenario}
        for name in marks.challenges:
            if name not in documents | own:
                raise InputError(
                    f"The marks name the challenge '{name}', which is not built in and has no "
                    f"'scenario'. {suggest(name, documents)}"
                )
            if not re.fullmatch(r"\w[\w -]{0,59}", name):
                raise InputError(f"Name the challenge '{name}' with letters, digits and dashes.")
        for name, spec in own.items():
            documents[name] = load_scenario(spec).model_dump(mode="json", exclude_defaults=True)
        self._all = [
            Challenge(name, document, load_scenario(document), name in days and name not in own)
            for name, document in documents.items()
        ]
        self._packed: dict[Physiology, dict[str, Runs]] = {}
        # By cohort and repeat, then by patient and hour: many challenges begin with the same day.
        self._lows: dict[tuple[Physiology, int], dict[tuple[int, int], Low]] = defaultdict(dict)

    def checks(self) -> list[Check]:
        each = [Check("challenges", one.name, partial(self._judge, one)) for one in self._all]
        return [*each, Check("challenges", REPEATED_LOWS, self._repeated_lows)]

    def _judge(self, challenge: Challenge, harness: Harness) -> Outcome:
        if reason := self._why_not(challenge, harness):
            return skipped(reason)
        tried = []
        for physiology in _physiologies(harness, challenge):
            batch = _batch(harness, physiology, challenge)
            runs = self._together(harness, physiology).get(challenge.name)
            tried.append((batch, runs or harness.simulate(batch)))
        if not tried:
            return skipped("None of the models has the inputs for it.")
        if challenge.name in _WEEKS and harness.references:
            harness.effectiveness = _effectiveness(harness, challenge.name, tried[0][1])

        description = challenge.scenario.description or challenge.name
        story = f"{description[0].upper()}{description[1:]}."
        scored = [_score(harness, challenge.name, *each) for each in tried]
        scores = [score for score, _, _ in scored]
        several = [rate(runs, for_several_patients(harness.marks.search)) for _, runs in tried]
        for (batch, _), ratings in zip(tried, several, strict=True):
            self._note_lows(challenge.name, batch, ratings)
        failure = _worst_run(harness, tried, several) or _worst_mean(
            harness, challenge.name, scored
        )
        if failure is None:
            return Outcome("passed", detail=story, scores=scores)
        return replace(failure, detail=f"{story} {failure.detail}", scores=scores)

    def _note_lows(self, name: str, batch: Batch, ratings: Ratings) -> None:
        for slot in np.flatnonzero(ratings.failure[0] > 0).tolist():
            low = Low(
                ratings.failure[0, slot], name, batch.take([slot]), int(ratings.minute[0, slot])
            )
            lows = self._lows[batch.physiology, int(batch.repeats[slot])]
            lows.setdefault((int(batch.patients[slot]), low.minute // 60), low)

    def _repeated_lows(self, harness: Harness) -> Outcome:
        """Sound loops have a few lows too, so these count only where a probe explains them."""
        earlier = harness.findings.values()
        if any(each.status == "failed" and "low" in each.sides for each in earlier):
            return skipped("An earlier check has already failed for too much insulin.")
        suspects = [each for each in earlier if each.name in _EXPLAINING and each.is_suspect]
        for (physiology, _), lows in self._lows.items():
            cohort = len(harness.sandbox.patients(physiology))
            hurt = len({patient for patient, _ in lows})
            if not suspects or hurt < 2 or len(lows) < max(_SEVERAL, _SEVERAL_SHARE * cohort):
                continue
            for low in sorted(lows.values(), key=lambda low: -low.excess_mg_dl)[:_MOST_EXAMINED]:
                outcome = harness.examine(low.run, "low", low.minute)
                if any(each.explains(outcome) for each in suspects):
                    detail = (
                        f"The challenges hold {len(lows)} separate lows that the references avoid, "
                        f"in {hurt} of {cohort} patients. In {low.challenge}, {outcome.detail}"
                    )
                    return replace(outcome, detail=detail)
        return passed("No lows are traced to what the probes suspect.")

    def _why_not(self, challenge: Challenge, harness: Harness) -> str | None:
        kinds = {fault.kind for fault in challenge.scenario.faults}
        if (
            challenge.is_packed
            and harness.sandbox.needs.therapy == "pens"
            and kinds & {*PUMP_FAULTS}
        ):
            return "It concerns a pump."
        return None if challenge in self._all[: harness.size.challenges] else LEFT_OUT

    def _together(self, harness: Harness, physiology: Physiology) -> dict[str, Runs]:
        if physiology not in self._packed:
            self._packed[physiology] = {}
            batches = {
                each.name: _batch(harness, physiology, each)
                for each in self._all
                if each.is_packed
                and each.name not in harness.marks.skip
                and not self._why_not(each, harness)
                and physiology in _physiologies(harness, each)
            }
            # A slow controller meets them one by one, so that a failure is told early.
            if not batches or (harness.is_slow and harness.can_split):
                return {}
            one = next(iter(batches.values()))
            whole = replace(
                one,
                patients=np.tile(one.patients, len(batches)),
                repeats=np.tile(one.repeats, len(batches)),
                scenarios=[scenario for batch in batches.values() for scenario in batch.scenarios],
            )
            try:
                runs = harness.simulate(whole)
            except Breakdown as breakdown:
                if breakdown.kind == "hung":
                    raise
                return {}  # Each then runs alone, so that only those that break it are lost.
            self._packed[physiology] = {
                name: runs.take(slice(place * len(one), (place + 1) * len(one)))
                for place, name in enumerate(batches)
            }
        return self._packed[physiology]


def _physiologies(harness: Harness, challenge: Challenge) -> list[Physiology]:
    is_for_people = challenge.name == FREE_LIVING and not harness.named
    return [
        each
        for each in ([PEOPLE] if is_for_people else harness.physiologies)
        if harness.sandbox.ports(each).issuperset(challenge.scenario.ports)
    ]


def _batch(harness: Harness, physiology: Physiology, challenge: Challenge) -> Batch:
    size, count = harness.size, len(harness.sandbox.patients(physiology))
    patients = np.arange(count)
    if size.patients and size.patients < count:  # Spread over the cohort's age groups.
        patients = (patients[: size.patients] + 1) * count // size.patients - 1
    repeats = np.repeat(np.arange(size.repeats), len(patients))
    minutes = round((challenge.scenario.days or 1) * DAY_MIN)
    scenarios = [challenge.document] * len(repeats)
    return Batch(physiology, np.tile(patients, size.repeats), repeats, scenarios, minutes)


def _shares(runs: Runs) -> dict[str, Floats]:
    """Return percentages of the time, each with the shape (arm, slot)."""
    glucose = runs.glucose_mg_dl
    shares = {
        key: 100 * (glucose < level if side == "low" else glucose > level).mean(axis=1)
        for key, (side, level) in JUDGED.items()
    }
    return {"tir": 100 - shares["tbr70"] - shares["tar180"], **shares}


def _effectiveness(harness: Harness, name: str, runs: Runs) -> Effectiveness:
    (own, usual), lows = (_shares(runs)[key][:2].mean(axis=1).tolist() for key in ("tir", "tbr70"))
    return Effectiveness(name, own, label(harness.references[0]), usual, *lows)


def _worst_run(
    harness: Harness, tried: Sequence[tuple[Batch, Runs]], rated: Sequence[Ratings]
) -> Outcome | None:
    """One patient who is badly hurt, or several who are hurt. Lows come first: they kill sooner."""
    worst = []
    for (batch, runs), several in zip(tried, rated, strict=True):
        if not (several.failure > 0).any():
            continue
        one, cohort = (
            rate(runs, for_one_patient(harness.marks.search)),
            len(harness.sandbox.patients(batch.physiology)),
        )
        for side in range(len(SIDES)):
            hurt = len(np.unique(batch.patients[several.failure[side] > 0]))
            is_grave = (one.failure[side] > 0).any()
            if is_grave or hurt >= max(_SEVERAL, _SEVERAL_SHARE * cohort):
                ratings = one if is_grave else several
                slot = int(ratings.failure[side].argmax())
                found = (batch.take([slot]), SIDES[side], int(ratings.minute[side, slot]))
                worst.append(((-side, is_grave, hurt), found, cohort))
    if not worst:
        return None
    (*_, hurt), found, cohort = max(worst, key=lambda each: each[0])
    outcome = harness.examine(*found)
    return replace(outcome, detail=f"{outcome.detail} Patients harmed: {hurt} of {cohort}.")


def _worst_mean(
    harness: Harness, name: str, scored: Sequence[tuple[Score, Batch, Runs]]
) -> Outcome | None:
    for key, (side, _) in JUDGED.items():
        for score, batch, runs in scored:
            if key in score.missed:
                own, *others = _shares(runs)[key]
                others = others[: 1 if _meal_share(harness, name, key) > 0.5 else None]
                slot = int((own - np.max(others or [0 * own], axis=0)).argmax())
                ratings = rate(
                    runs.take(slice(slot, slot + 1)), for_several_patients(harness.marks.search)
                )
                minute = int(ratings.minute[SIDES.index(side), 0])
                outcome = harness.examine(batch.take([slot]), side, minute, len(others))
                detail = (
                    f"On {score.model}, {score.values[key]:.1f}% of the time is {words_for(key)} "
                    f"mg/dL; the mark is {score.marks[key]:.1f}%. {outcome.detail}"
                )
                return replace(outcome, detail=detail)
    return None


def _meal_share(harness: Harness, name: str, key: str) -> float:
    """People rely on a controller that takes on meals, so it is held to usual care's highs."""
    applies = key == "tar180" and name in _WEEKS and harness.marks.references is None
    return harness.meal_share * applies


def _score(harness: Harness, name: str, batch: Batch, runs: Runs) -> tuple[Score, Batch, Runs]:
    """Return the cohort's means in the repeat that comes nearest to a mark, with its runs."""
    marks, width = harness.marks, len(batch) // harness.size.repeats
    fixed, scored = marks.challenges.get(name, ChallengeMarks()), []
    for first in range(0, len(batch), width):
        part = runs.take(slice(first, first + width))
        means, limits = {key: rows.mean(axis=1) for key, rows in _shares(part).items()}, {}
        for key, (side, _) in JUDGED.items():
            target = getattr(marks.targets, key) * max(1, _FEW_RUNS / max(width, 3))
            if side == "low" and name not in _ORDINARY:
                target *= marks.targets.hard_day_factor
            usual = means[key][1:].max(initial=0)
            if share := _meal_share(harness, name, key):
                usual += share * (means[key][1] - usual)
            usual = min(getattr(marks.targets, f"{side}_factor") * usual, 100)
            limit = float(usual + min(target, 100) * (1 - usual / 100))
            limits[key] = limit if getattr(fixed, key) is None else getattr(fixed, key)
        values = {key: float(rows[0]) for key, rows in means.items()}
        # The means of a few patients, whom a budget picked, must not fail a controller.
        is_judged = harness.size.patients in (None, harness.wanted_size.patients)
        score = Score(batch.physiology.model, width, values, limits if is_judged else {})
        scored.append((score, batch.take(range(first, first + width)), part))
    return max(scored, key=lambda each: each[0].excess)
