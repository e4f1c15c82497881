"""The harness that every check works with: the sandbox, the marks, and what is known so far.

It also chooses how much to simulate, and finds the patient on whom a controller broke.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.files.settings import clock_text
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL
from pycontrol.check.findings import Effectiveness, Finding, Outcome, Part, Plot, SavedRun
from pycontrol.check.harm import AROUND_MIN, OSCILLATION, Side, diagnose, oscillates
from pycontrol.check.jobs import Batch, Breakdown, Course, Runs
from pycontrol.check.marks import Marks, Physiology
from pycontrol.check.references import FOR_PENS, FOR_PUMPS, label
from pycontrol.check.sandbox import Sandbox
from pycontrol.check.scripts import Probe, Script

QUICK_SIZE = 5  # A smaller size leaves patients or checks out.


class Size(NamedTuple):
    """Each size runs all that the one before does, so a failure stands at any larger size."""

    number: int
    physiologies: int | None  # How many of the default ones; None is all.
    challenges: int | None  # Likewise.
    patients: int | None  # Likewise, of each cohort.
    repeats: int
    candidates: int  # Of the search.
    patient_days: int  # Roughly, in all, with the scripted readings.
    calls: int  # Of the controller's `step`, roughly, at steps of 5 minutes.


SIZES = (
    Size(1, 1, 6, 1, 1, 0, 50, 6_000),
    Size(2, 1, None, 2, 1, 0, 160, 12_000),
    Size(3, 1, None, 4, 1, 64, 380, 15_000),
    Size(4, 1, None, 8, 1, 300, 3_000, 59_000),
    Size(5, 1, None, None, 1, 800, 4_900, 64_000),
    Size(6, None, None, None, 1, 2_000, 8_400, 84_000),
    Size(7, None, None, None, 2, 5_000, 16_600, 173_000),
)


class Speed(NamedTuple):
    call_s: float  # Of one `step`, however many patients it has.
    decision_s: float  # For each patient on top of that.


def cost_s(size: Size, speed: Speed, step_min: int) -> float:
    decisions = size.patient_days * DAY_MIN / step_min
    return decisions * speed.decision_s + size.calls * (5 / step_min) * speed.call_s


def choose_size(speed: Speed, step_min: int, budget_s: float, largest: int) -> Size:
    """Return the largest size that fits the budget, or else the smallest."""
    fitting = (each for each in SIZES[:largest][::-1] if cost_s(each, speed, step_min) <= budget_s)
    return next(fitting, SIZES[0])


# A sample's patients have no names that a study could pick one by, so the search leaves them out.
PHYSIOLOGIES = (
    Physiology(model="uva-padova"),
    Physiology(model="mvp"),
    Physiology(model="hovorka", cohort="sample:20", search=False),
)
PEOPLE = Physiology(model="uva-padova", cohort="people:30", search=False)
_CHALLENGE_DAYS = 55  # Of one patient, in all challenges together.
_MOST_SCRIPTS = 300  # At once, since each may need its own copy of an FMU or a library.
_SLOW_S = 60.0  # A check that takes longer says so, and ends at its first failure.


@dataclass
class Harness:
    sandbox: Sandbox
    marks: Marks
    quick: bool
    seed: int
    chosen: Physiology | None = None  # In place of those of the marks.
    cores: int = 1
    scheduler: str | None = None
    can_split: bool = False  # Whether a patient's doses are the same in any batch.
    patient_days: float = 0.0  # In closed loop with the controller, so far.
    effectiveness: Effectiveness | None = None
    speed: Speed | None = None
    gives_long_acting: bool = False
    meal_share: float = 0.0  # Of the carb ratio's bolus, which it gives for an announced meal.
    clock_shift_min: int = 0  # Every script starts this much later in the day.
    findings: dict[str, Finding] = field(default_factory=dict)
    breakdowns: list[Breakdown] = field(default_factory=list)

    @property
    def step_min(self) -> int:
        return self.sandbox.needs.step_min or 5

    @property
    def expected_s(self) -> float:
        """The time of the whole check, on one core. The default models cost next to nothing."""
        if not self.speed:
            return 0.0
        size, models_s = self.size, 0.0
        for physiology in self.named or ():
            patients, _, day_s = self.sandbox.describe(physiology)
            days = _CHALLENGE_DAYS * len(patients[: size.patients]) * size.repeats
            models_s += day_s * (days + size.candidates * physiology.search)
        return cost_s(size, self.speed, self.step_min) + models_s * (1 + len(self.references))

    @property
    def is_slow(self) -> bool:
        return self.expected_s > _SLOW_S

    @property
    def injects(self) -> bool:
        """Whether its basal insulin is long-acting, and so cannot be suspended."""
        return self.gives_long_acting or self.sandbox.needs.therapy == "pens"

    @property
    def references(self) -> tuple[str, ...]:
        if self.marks.references is not None:
            return self.marks.references
        return FOR_PENS if self.injects else FOR_PUMPS

    @property
    def wanted_size(self) -> Size:
        return SIZES[(self.marks.size or (QUICK_SIZE if self.quick else len(SIZES))) - 1]

    @property
    def size(self) -> Size:
        if self.marks.size or not (self.marks.budget_s and self.speed):
            return self.wanted_size
        return choose_size(self.speed, self.step_min, self.marks.budget_s, self.wanted_size.number)

    @property
    def named(self) -> tuple[Physiology, ...] | None:
        """The physiologies that the user named, if any."""
        return (self.chosen,) if self.chosen else self.marks.physiologies

    @property
    def physiologies(self) -> list[Physiology]:
        needed = set(self.sandbox.needs.ports)
        listed = self.named or PHYSIOLOGIES[: self.size.physiologies]
        for physiology in listed:
            if lacking := needed - self.sandbox.ports(physiology):
                raise InputError(
                    f"The controller needs the input '{min(lacking)}', which {physiology.model} "
                    "does not have. Choose another with --model."
                )
        return list(listed)

    def has_failed(self, name: str) -> bool:
        return name in self.findings and self.findings[name].status == "failed"

    def has_seen(self, breakdown: Breakdown) -> bool:
        return any(breakdown.signature == earlier.signature for earlier in self.breakdowns)

    def play(self, script: Script, minutes: int) -> Course:
        return self.play_all([script], minutes)[0]

    def play_all(self, scripts: Sequence[Script], minutes: int) -> list[Course]:
        shifted = [
            replace(s, start_minute_of_day=s.start_minute_of_day + self.clock_shift_min)
            for s in scripts
        ]
        parts = (shifted[at : at + _MOST_SCRIPTS] for at in range(0, len(shifted), _MOST_SCRIPTS))
        return [each for part in parts for each in self.sandbox.play(Probe(part, minutes)).courses]

    def patient(self, batch: Batch, slot: int = 0) -> str:
        return self.sandbox.patients(batch.physiology)[batch.patients[slot]]

    def simulate(self, batch: Batch, *, with_references: bool = True) -> Runs:
        self.patient_days += len(batch) * batch.minutes / DAY_MIN
        references = self.references * with_references
        if self.can_split:
            return self.sandbox.spread(batch, references, self.cores, self.scheduler)
        return self.sandbox.simulate(batch, references)

    def examine(self, run: Batch, side: Side, minute: int, standards: int | None = None) -> Outcome:
        """Return the failure of one run, whose worst moment on that side is at `minute`.

        Its cause is found by comparing doses with those of the first `standards` references.
        """
        own, *others = self.sandbox.trace(run, self.references)
        beside = dict(zip(map(label, self.references), others, strict=True))
        cause, situation = diagnose(side, minute, own, others[:standards])
        if side == "low" and oscillates(own):
            cause = f"{cause}. {OSCILLATION}"
        words = ", ".join(f"{name} {_beside(each, minute, side)}" for name, each in beside.items())
        who = f"{self.patient(run)} of {run.physiology.model}"
        clock = clock_text((minute + own.start_minute_of_day) % DAY_MIN)
        day = f" on day {minute // DAY_MIN + 1}" * (run.minutes > DAY_MIN)
        detail = (
            f"{who} {'falls' if side == 'low' else 'rises'} to "
            f"{own.glucose_mg_dl[minute // own.interval_min]:.0f} mg/dL at {clock}{day}"
            f"{f' ({words})' if words else ''}."
        )
        column, extreme = ("min_mg_dl", np.min) if side == "low" else ("max_mg_dl", np.max)
        replay = SavedRun(run, self.patient(run), {column: float(extreme(own.glucose_mg_dl))})
        plots = [Plot(who, own, beside, minute)]
        return Outcome("failed", cause, detail, "", plots, replay, (), (side,), (situation,))


def _beside(reference: Course, minute: int, side: Side) -> str:
    """Say how a reference fared around that minute."""
    glucose, per_min = reference.glucose_mg_dl, 1 / reference.interval_min
    first, end = (int(max(minute + shift, 0) * per_min) for shift in (-AROUND_MIN, AROUND_MIN + 1))
    last = glucose[: int((minute + DAY_MIN) * per_min) + 1][-1]
    if last in (LOWEST_MG_DL, HIGHEST_MG_DL):
        return f"fails {'below' if last == LOWEST_MG_DL else 'above'} {last:g}"
    return f"{(min if side == 'low' else max)(glucose[first:end]):.0f}"


class Check(NamedTuple):
    part: Part
    name: str
    run: Callable[[Harness], Outcome]


_KNOWN_HANG_S = 2.0  # Enough to recognise a hang that is expected.
_ORDINALS = ("one", "two", "three", "four", "five", "six", "seven")


def explain(harness: Harness, breakdown: Breakdown) -> Outcome:
    harness.breakdowns.append(breakdown)
    job, minute = breakdown.job, breakdown.minute
    cause, remedy = _cause(breakdown)
    problem = breakdown.problem.rstrip(".")
    if job is None or minute is None:
        return Outcome("failed", cause, f"While it was being loaded: {problem}.", remedy)

    job = replace(job, minutes=minute + harness.step_min)
    slot = breakdown.slot if breakdown.slot is not None else _guilty_slot(harness.sandbox, job)
    alone = job.take([slot or 0])
    if isinstance(alone, Batch):
        patient = harness.patient(alone)
        name, replay = f"{patient} of {alone.physiology.model}", SavedRun(alone, patient)
    else:
        name, replay = alone.scripts[0].person.name, None
    who = f"{len(job)} patients together, and none alone" if slot is None else f"Patient {name}"
    plots = _until_it_broke(harness.sandbox, replace(alone, minutes=minute), name)
    clock = clock_text((minute + (plots[0].course.start_minute_of_day if plots else 0)) % DAY_MIN)
    detail = f"{who}, minute {minute} (day {minute // DAY_MIN + 1}, {clock}): {problem}."
    guilty = job if slot is None else alone
    probe = guilty if isinstance(guilty, Probe) else None
    return Outcome(
        "failed", cause, detail, remedy, plots, None if slot is None else replay, probe=probe
    )


def _cause(breakdown: Breakdown) -> tuple[str, str]:
    problem, day = breakdown.problem, (breakdown.minute or 0) // DAY_MIN + 1
    when = "" if day == 1 else f" on day {_ORDINALS[day - 1] if day <= len(_ORDINALS) else day}"
    if breakdown.kind == "hung":
        return (
            f"Hang{when}",
            "Give every loop and every wait a limit, or raise hang_s in the marks.",
        )
    if breakdown.kind != "answered":
        late = "It ran until then, so look for a buffer, counter or table that runs out."
        return f"Crash{when}", late if when else ""
    if " is nan," in problem or "inf, but" in problem:
        return f"Dose that is NaN or infinite{when}", ""
    if "not negative" in problem:
        return f"Negative dose{when}", "Insulin cannot be taken back. Limit the dose at 0."
    return f"Answer of the wrong {'shape' if 'shape' in problem else 'kind'}{when}", ""


def _guilty_slot(sandbox: Sandbox, job: Probe | Batch) -> int | None:
    """Halve the patients until one is left, and return that one if it breaks alone."""

    def breaks(slots: range) -> bool:
        part = job.take(slots)
        try:
            sandbox.play(part) if isinstance(part, Probe) else sandbox.simulate(part)
        except Breakdown:
            return True
        return False

    usual_s, sandbox.hang_s = sandbox.hang_s, min(sandbox.hang_s, _KNOWN_HANG_S)
    try:
        if breaks(range(1)):  # Most faults strike every patient.
            return 0
        slots, is_proven = range(1, len(job)), False
        while len(slots) > 1:
            half = len(slots) // 2
            is_proven = breaks(slots[:half])
            slots = slots[:half] if is_proven else slots[half:]
        return slots[0] if is_proven or breaks(slots) else None
    finally:
        sandbox.hang_s = usual_s


def _until_it_broke(sandbox: Sandbox, alone: Probe | Batch, name: str) -> list[Plot]:
    if alone.minutes:
        with suppress(Breakdown):  # One that is random may break sooner this time.
            courses = (
                sandbox.play(alone).courses if isinstance(alone, Probe) else sandbox.trace(alone)
            )
            return [Plot(f"{name}, until it broke", courses[0], minute=alone.minutes)]
    return []
