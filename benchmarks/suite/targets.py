"""The speeds that the project holds itself to."""

import shlex
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from suite import days
from suite.loops import people_row, vector_row
from suite.row import Command, Result, Row, glucofmu, python_of, rate

GROUP, ON_REQUEST = "targets", "million"
_MOST_GROWTH = 11  # For ten times the job.
_MILLION_MB = 1000


class Verdict(NamedTuple):
    target: str
    measured: float
    limit: float
    is_floor: bool

    @property
    def is_met(self) -> bool:
        return self.measured >= self.limit if self.is_floor else self.measured <= self.limit


def _run(patients: int, days: float, options: str, group: str = GROUP, repeats: int = 1) -> Row:
    line = f"run --controller pid --cohort sample:{patients} --days {days} {options}".strip()
    line += f" --repeats {repeats}" * (repeats > 1)
    work, runs = glucofmu(f"{line} --out trial"), 3 if group == GROUP else 1
    return Row(group, line, work, patients * repeats, days, least_runs=runs)


_ONE, _TWO = (_run(10_000, 14, f"--no-traces --workers {count}") for count in (1, 2))
_FIRST_LINE = "run --out trial"
_FIRST_RUN = replace(glucofmu(_FIRST_LINE), has_empty_caches=True)
_FIRST = Row(GROUP, "the first run, with empty caches", _FIRST_RUN, least_runs=3)
_SORENSEN = {
    model: vector_row(GROUP, 1024, model, runs=3)
    for model in ("sorensen-t1d", "sorensen-t2d", "sorensen-healthy")
}
_MILLIONS = (
    _run(71_500, 14, "--no-traces --workers 2", ON_REQUEST),
    _run(10_000, 1, "--no-traces --workers 2", ON_REQUEST, repeats=100),
)

# The least multiple of the yardstick.
_FLOORS = {
    **{vector_row(GROUP, n, runs=5): least for n, least in ((1, 0.2), (64, 8), (4096, 20))},
    vector_row(GROUP, 4096, runs=5, staggered=True): 17,
    people_row(GROUP, 4096): 10,
    _ONE: 12,
    _run(10_000, 14, "--workers 1"): 8,
}


def rows(release: Path | None) -> Iterator[Row]:
    """Each row of the `release`, a checkout, follows the row that it is compared with."""
    yield from (*_FLOORS, _TWO)
    works: dict[Row, Command] = {}
    if release:
        python = str(python_of(release))
        for model, row in _SORENSEN.items():
            words = (python, "-P", days.__file__, model, str(row.patients))
            works[row] = Command(words, checkout=release, times_itself=True)
        project = tomllib.loads((release / "pyproject.toml").read_text())["project"]
        module, _, main = project["scripts"]["glucofmu"].partition(":")
        words = (python, "-c", f"import {module}; {module}.{main}()", *shlex.split(_FIRST_LINE))
        works[_FIRST] = replace(_FIRST_RUN, words=words, checkout=release)
    for row in (*_SORENSEN.values(), _FIRST):
        yield row
        if release:
            yield replace(row, name=_of_release(row), work=works[row], solver=None)
    yield from _MILLIONS


def _of_release(row: Row) -> str:
    return f"{row.name}, the release"


def verdicts(results: Mapping[Row, Result], yardstick: float | None) -> Iterator[Verdict]:
    """Judge each target whose rows ran."""
    ran = {row: result for row, result in results.items() if not result.problem}
    for row, least in _FLOORS.items():
        if yardstick and row in ran and (speed := rate(row, ran[row])):
            yield Verdict(f"{row.name}: times the yardstick", speed / yardstick, least, True)
    if {_ONE, _TWO} <= ran.keys():
        gain = ran[_ONE].wall_s / ran[_TWO].wall_s
        yield Verdict("two workers: times as fast as one", gain, 1.8, True)
    by_name = {row.name: result for row, result in ran.items()}
    for row, result in ran.items():
        if old := by_name.get(_of_release(row)):
            gain = old.wall_s / result.wall_s if row == _FIRST else old.cpu_s / result.cpu_s
            yield Verdict(f"{row.name}: times as fast as the release", gain, 2, True)
        if row in _MILLIONS:
            yield Verdict(f"{row.name}: MB", result.peak_mb, _MILLION_MB, False)
        if small := row.tenth and ran.get(row.tenth):
            growth = max(result.cpu_s / small.cpu_s, result.peak_mb / small.peak_mb)
            target = f"{row.name}: times the CPU time or memory of a tenth of it"
            yield Verdict(target, growth, _MOST_GROWTH, False)
