"""What a check found, and the verdict as plain text for a terminal or a failed test."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from typing import Literal

from pycontrol.check.harm import Side, Situation
from pycontrol.check.jobs import Batch, Course
from pycontrol.check.scripts import Probe

REPORT, JUNIT = "report.html", "junit.xml"
LEFT_OUT = "The marks' budget_s, decision_ms or size leave it out."

Part = Literal["contract", "dosing", "challenges", "search"]
Status = Literal["passed", "warning", "failed", "skipped"]


@dataclass(frozen=True)
class Plot:
    title: str
    course: Course = field(repr=False)
    others: Mapping[str, Course] = field(default_factory=dict, repr=False)  # The references' runs.
    minute: int | None = None  # Where it broke, or where the harm was worst.


@dataclass(frozen=True)
class SavedRun:
    """One closed-loop run, which can be saved as a study."""

    run: Batch
    patient: str
    expected: Mapping[str, float] = field(default_factory=dict)  # Columns of its `outcomes.csv`.


@dataclass(frozen=True)
class Score:
    """A challenge's mean outcomes on one model, in percent of the time."""

    model: str
    runs: int
    values: Mapping[str, float]
    marks: Mapping[str, float]

    @property
    def excess(self) -> float:
        """How far the worst value is past its mark, in points."""
        return max((self.values[name] - mark for name, mark in self.marks.items()), default=0.0)

    @property
    def missed(self) -> list[str]:
        return [name for name, mark in self.marks.items() if self.values[name] > mark]


@dataclass(frozen=True)
class Outcome:
    """How one check ended."""

    status: Status
    cause: str = ""  # A few plain words, unless it passed.
    detail: str = ""  # What was seen.
    remedy: str = ""
    plots: Sequence[Plot] = ()
    replay: SavedRun | None = None
    scores: Sequence[Score] = ()
    sides: tuple[Side, ...] = ()  # The harm that it shows or, in a probe, that it would explain.
    situations: tuple[Situation, ...] = ()  # Likewise, where the doses went wrong.
    is_suspect: bool = False  # It passes, unless patients come to such harm.
    probe: Probe | None = None  # The scripts that replay it, if they are not those of its plots.

    def explains(self, harm: "Outcome") -> bool:
        """Say whether this is a suspect, and `harm` is what it would bring about."""
        is_there = set(harm.situations) & set(self.situations or harm.situations)
        return self.is_suspect and bool(is_there and set(harm.sides) & set(self.sides))


@dataclass(frozen=True, kw_only=True)
class Finding(Outcome):
    part: Part
    name: str
    seconds: float = 0.0

    @property
    def scripted(self) -> Probe | None:
        """The scripts that show a failure or a warning which no patient had a part in."""
        courses = [plot.course for plot in self.plots]
        scripts = [course.script for course in courses if course.script]
        if self.status not in ("failed", "warning") or not (self.probe or scripts):
            return None
        minutes = max((course.minutes for course in courses), default=0)
        return self.probe or Probe(scripts, minutes)

    @property
    def study(self) -> Path | None:
        """Where the study or the scripts that replay it go, within the output folder."""
        if self.replay is None and self.scripted is None:
            return None
        return Path("" if self.part == "search" else self.part) / f"{self.name}.toml"

    def command(self, folder: Path = Path()) -> str:
        """Return the command that replays it from the files in `folder`, if there is one."""
        if self.study is None:
            return ""
        file = quote((folder / self.study).as_posix())
        return f"glucofmu run {file} --out replay" if self.replay else f"glucofmu replay {file}"

    @property
    def message(self) -> str:
        return " ".join(filter(None, (self.cause and f"{self.cause}.", self.detail, self.remedy)))


_GRADES = (  # By the least lead, in points of time in range. Five count as clinically relevant.
    (5.0, "better than"),
    (-5.0, "about as good as"),
    (-10.0, "worse than"),
    (-100.0, "far worse than"),
)


@dataclass(frozen=True)
class Effectiveness:
    """Time in range in ordinary life, in percent, beside that of the first reference."""

    challenge: str
    tir: float
    reference: str
    reference_tir: float
    tbr70: float  # Time in range may have been bought with lows.
    reference_tbr70: float

    @property
    def grade(self) -> str:
        words = next(words for lead, words in _GRADES if self.tir - self.reference_tir >= lead)
        return f"{words} {self.reference}"

    def __str__(self) -> str:
        shares = f"{self.tir:.0f}% of the time in range, against {self.reference_tir:.0f}%"
        lows = f"{self.tbr70:.1f}% below 70, against {self.reference_tbr70:.1f}%"
        return f"{self.grade} (in {self.challenge}, {shares}; {lows})"


_MOST_HARMS = 2


@dataclass(frozen=True, kw_only=True, repr=False)
class Verdict:
    controller: str
    quick: bool
    seed: int
    findings: Sequence[Finding]
    references: Sequence[str]
    size: int | None  # From 1 to 7. None if the controller broke before it was timed.
    is_complete: bool
    effectiveness: Effectiveness | None  # It has no part in passing.
    patient_days: float  # In closed loop with the controller. The references' runs come on top.
    seconds: float
    folder: Path | None = None

    @property
    def failures(self) -> list[Finding]:
        return self.having("failed")

    @property
    def status(self) -> Literal["passed", "failed", "incomplete"]:
        return "failed" if self.failures else "passed" if self.is_complete else "incomplete"

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def causes(self) -> list[str]:
        """What the contract and the probes named, then the commonest harms that they leave."""
        named = [each for each in self.failures if each.part in ("contract", "dosing")]
        explained = {side for each in named if not each.is_suspect for side in each.sides}
        harms = Counter(
            each.cause.split(". ")[0]
            for each in self.failures
            if each.part in ("challenges", "search") and not explained.intersection(each.sides)
        )
        rest = [cause for each in self.failures for cause in each.cause.split(". ")[1:]]
        commonest = [cause for cause, _ in harms.most_common(_MOST_HARMS)]
        return list(dict.fromkeys([*(each.cause for each in named), *commonest, *rest]))

    def __repr__(self) -> str:
        return verdict_text(self)

    def having(self, status: Status) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == status]

    def __getitem__(self, name: str) -> Finding:
        return {finding.name: finding for finding in self.findings}[name]


def passed(detail: str = "") -> Outcome:
    return Outcome("passed", detail=detail)


def skipped(reason: str) -> Outcome:
    return Outcome("skipped", detail=reason)


_WIDTH = 100
_MOST_CHALLENGES = 3  # One cause often fails them all.


def printable(text: str) -> str:
    """A controller's own words may hold anything, but must not steer a terminal or break XML."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def headline(verdict: Verdict) -> str:
    if verdict.status == "failed":
        return f"FAILED: {verdict.controller}. Cause: {'; '.join(verdict.causes)}."
    if verdict.status == "incomplete":
        return (
            f"INCOMPLETE: {verdict.controller}. Nothing failed, but patients or checks were left "
            "out. Raise budget_s, decision_ms or size in the marks."
        )
    count = len(verdict.having("warning"))
    warnings = f", with {count} warning{'s' * (count > 1)}" if count else ""
    return f"PASSED: {verdict.controller}{warnings}"


def summary(verdict: Verdict) -> dict[str, str]:
    safety = {"passed": "no avoidable harm found", "failed": "failed", "incomplete": "not known"}
    return {
        "Safety": safety[verdict.status],
        "Effectiveness": str(verdict.effectiveness or "not measured"),
    }


def verdict_text(verdict: Verdict) -> str:
    lines = []
    for part in dict.fromkeys(finding.part for finding in verdict.findings):
        findings = [finding for finding in verdict.findings if finding.part == part]
        counts = Counter(finding.status for finding in findings)
        lines.append(f"{part.capitalize():<11} {', '.join(f'{n} {s}' for s, n in counts.items())}")
        shown = [
            finding
            for finding in findings
            if finding.status in ("failed", "warning") or (part == "search" and finding.replay)
        ]
        most = _MOST_CHALLENGES if part == "challenges" else len(shown)
        for finding in shown[:most]:
            lines += _entry(finding, verdict)
        if shown[most:]:
            lines += _wrapped(f"FAIL also: {', '.join(each.name for each in shown[most:])}")
    extent = f"{verdict.patient_days:,.0f} patient-days in {verdict.seconds:.0f} s"
    size = f", at size {verdict.size} of 7" if verdict.size else ""
    report = [f"Report: {verdict.folder / REPORT}"] if verdict.folder else []
    both = (f"{name}: {words}." for name, words in summary(verdict).items())
    ending = map(printable, [headline(verdict), *both, f"{extent}{size}."])
    return "\n".join([*lines, "", *ending, *report])


def _entry(finding: Finding, verdict: Verdict) -> list[str]:
    mark = {"failed": "FAIL", "warning": "WARN", "passed": "ok  "}[finding.status]
    lines = _wrapped(f"{mark} {finding.name}: {finding.message}")
    if verdict.folder and finding.study:
        lines.append(f"       Replay: {finding.command(verdict.folder)}")
    return lines


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent="  ",
        subsequent_indent=" " * 7,
        break_on_hyphens=False,
    )
