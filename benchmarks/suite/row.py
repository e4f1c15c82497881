"""What is measured, and what comes of it."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Work = Callable[[], object]


@dataclass(frozen=True)
class Call:
    """Work in Python. `prepare` is not timed, and returns what is."""

    prepare: Callable[[], Work]


@dataclass(frozen=True)
class Command:
    """A program, timed with its start-up and its workers, in an empty folder."""

    words: tuple[str, ...]
    prepare: Work | None = None  # Writes input files, into the folder above.
    exit_codes: tuple[int, ...] = (0,)
    has_empty_caches: bool = False  # As after an install, which leaves only Python's bytecode.
    checkout: Path | None = None  # Another glucofmu to import.
    times_itself: bool = False  # Then its last line is `cpu_s` and `wall_s`, as JSON.


@dataclass(frozen=True)
class Peer:
    """A script that times another tool, and prints `cpu_s`, `wall_s` and `error_mg_dl` as JSON."""

    tool: str
    python: Callable[[], Path]
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    work: Call | Command | Peer
    patients: int = 0  # With `days`, how much it simulates or reads.
    days: float = 1.0
    solver: tuple[str, str] | None = None  # The model and engine whose error belongs beside it.
    least_runs: int = 1
    tenth: "Row | None" = None  # The same job, a tenth as large.

    @property
    def label(self) -> str:
        return f"{self.group}: {self.name}"


@dataclass(frozen=True, kw_only=True)
class Result:
    cpu_s: float = 0.0
    wall_s: float = 0.0
    peak_mb: float = 0.0
    error_mg_dl: float | None = None
    problem: str | None = None  # Why there are no figures.


def rate(row: Row, result: Result) -> float | None:
    """Return patient-days per CPU-second."""
    return row.patients * row.days / result.cpu_s if row.patients and result.cpu_s else None


def python_of(checkout: Path) -> Path:
    own = checkout / ".venv/bin/python"
    return own if own.exists() else Path(sys.executable)


def glucofmu(line: str, prepare: Work | None = None, exit_codes: tuple[int, ...] = (0,)) -> Command:
    return Command((sys.executable, "-m", "glucofmu", *shlex.split(line)), prepare, exit_codes)
