"""What is sent to the controller's process, and what comes back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL
from pycontrol.check.marks import Physiology
from pycontrol.check.scripts import Probe, Script

WIDEST = 1024  # A wider batch runs in parts, or it would fall out of the processor's cache.
DOSES = ("basal_u", "bolus_u", "long_acting_u", "glucagon_ug")
GLUCOSE, SAMPLE_MIN = "plasma_glucose_mg_dl", 5


@dataclass(frozen=True)
class Batch:
    """Closed-loop runs: for each slot a patient of the cohort, a repeat and a scenario."""

    physiology: Physiology
    patients: Integers
    repeats: Integers
    scenarios: Sequence[Mapping[str, Any]]  # As in a file. They share their start and parameters.
    minutes: int = DAY_MIN

    def __len__(self) -> int:
        return len(self.patients)

    def take(self, slots: Sequence[int]) -> Self:
        rows, scenarios = list(slots), [self.scenarios[slot] for slot in slots]
        return replace(
            self, patients=self.patients[rows], repeats=self.repeats[rows], scenarios=scenarios
        )


@dataclass(frozen=True)
class Course:
    """One patient's run, sample by sample."""

    interval_min: int
    start_minute_of_day: int
    signals: Mapping[str, Floats]  # Named as in `Traces`. A probe has readings, and no glucose.
    failed: int = 0
    script: Script | None = None
    carb_ratio_g_u: float = inf  # Of the patient, in closed loop.

    @property
    def minutes(self) -> int:
        return self.interval_min * len(self.signals["cgm_mg_dl"])

    @property
    def glucose_mg_dl(self) -> Floats:
        return held_at_limit(self.signals[GLUCOSE], self.failed)

    def totals(self, signal: str, edges_min: Integers | Sequence[float]) -> Floats:
        """Return the amount given between each edge and the next."""
        sums = np.append(0, np.cumsum(self.signals[signal]))
        return np.diff(np.interp(edges_min, self.interval_min * np.arange(len(sums)), sums))

    def total(self, signal: str, first_minute: float, end_minute: float) -> float:
        return float(self.totals(signal, [first_minute, end_minute])[0])

    def insulin_u(self, edges_min: Integers) -> Floats:
        """Return what the controller gave, without a person's own corrections."""
        given_u = np.sum([self.totals(each, edges_min) for each in DOSES[:3]], axis=0)
        return given_u - self.totals("correction_u", edges_min)

    def food_g(self, edges_min: Integers) -> Floats:
        """Return the meals and what the controller had the patient eat, without own treatments."""
        return self.totals("carbs_g", edges_min) - self.totals("treatment_g", edges_min)

    def rapid_u(self, first_minute: float, end_minute: float) -> float:
        return sum(self.total(each, first_minute, end_minute) for each in ("basal_u", "bolus_u"))


def course_of(interval_min: int, start: int, signals: Mapping[str, Floats], slot: int) -> Course:
    return Course(interval_min, start, {key: rows[:, slot].copy() for key, rows in signals.items()})


def held_at_limit(glucose_mg_dl: Floats, failed: Any) -> Floats:
    """A patient who has failed stays at the limit that they crossed."""
    limit = np.where(failed < 0, LOWEST_MG_DL, HIGHEST_MG_DL)
    return np.where(np.isnan(glucose_mg_dl), limit, glucose_mg_dl)


class Runs(NamedTuple):
    """Plasma glucose every five minutes, with the shape (arm, sample, slot).

    The controller is the first arm, and the references follow. Failures are `held_at_limit`.
    """

    glucose_mg_dl: Floats
    # Where people act too: the insulin that each arm itself asked for, times the correction factor.
    dosed_mg_dl: Floats | None = None

    def take(self, slots: slice) -> "Runs":
        return Runs._make(None if each is None else each[..., slots] for each in self)

    @staticmethod
    def join(parts: "Sequence[Runs]") -> "Runs":
        fields = zip(*parts, strict=True)
        return Runs._make(None if each[0] is None else np.concatenate(each, -1) for each in fields)


class Described(NamedTuple):
    """What a physiology turns out to be."""

    patients: tuple[str, ...]
    ports: frozenset[str]
    day_s: float  # The rough cost of one patient's day, without the controller.


class Played(NamedTuple):
    courses: list[Course]
    changed: list[str]  # What the controller was given and wrote to, such as "profile.basal_u_h".


class Printed(NamedTuple):
    text: str
    patient: str | None
    minute: int | None  # None while the controller was being loaded.


@dataclass
class Breakdown(Exception):
    """The controller gave no dose. The worker raises it, or the sandbox if the worker is gone."""

    kind: Literal["raised", "answered", "hung", "died"]
    problem: str
    slot: int | None
    minute: int | None  # None while the controller was being loaded.
    job: Probe | Batch | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Breakdown, (self.kind, self.problem, self.slot, self.minute)

    @property
    def signature(self) -> str:
        """The same for one fault, whatever values it met."""
        return re.sub(r"(?<!line )(?<!\d)\d[\d.e+-]*", "#", self.problem)

    @property
    def is_fatal(self) -> bool:
        return self.kind in ("hung", "died")
