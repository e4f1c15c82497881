"""Runs each row in a process of its own, and measures its time and memory."""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from threading import Thread
from typing import Any, NamedTuple

import psutil
from numba.core import event

from cosim.master.setup import Setup
from pycontrol.trials.evaluate import evaluate
from suite.accuracy import error_mg_dl
from suite.row import Call, Command, Peer, Result, Row, Work

_ENOUGH_S = 0.08  # Short work is repeated until it has taken this long.
_LONG_S = 1.5  # Longer work needs no warm-up, unless it had to compile.
_PEERS = Path(__file__).parents[1] / "peers"


class Timing(NamedTuple):
    cpu_s: float
    wall_s: float
    has_compiled: bool = False
    peak_mb: float = 0.0


class RowError(Exception):
    """A row could not run."""


class Harness:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._errors_mg_dl: dict[tuple[str, str], float | None] = {}

    def measure(self, row: Row) -> Result:
        with chdir(self._scratch):
            try:
                result = _measure(row)
            except RowError as error:
                return Result(problem=str(error))
            if row.solver is None:
                return result
            return replace(result, error_mg_dl=self._error_mg_dl(row.solver))

    def _error_mg_dl(self, solver: tuple[str, str]) -> float | None:
        if solver not in self._errors_mg_dl:
            self._errors_mg_dl[solver] = None
            try:
                self._errors_mg_dl[solver], _ = _in_child(partial(error_mg_dl, *solver))
            except RowError as error:
                print(f"No integration error for {solver[0]}: {error}", file=sys.stderr)
        return self._errors_mg_dl[solver]


def _measure(row: Row) -> Result:
    match row.work:
        case Call(prepare):
            _load_common_kernels()
            timing, peak_mb = _in_child(
                lambda: _settled(partial(_time_call, prepare()), row.least_runs)
            )
            return Result(cpu_s=timing.cpu_s, wall_s=timing.wall_s, peak_mb=peak_mb)
        case Command() as command:
            if command.prepare:
                _in_child(command.prepare)
            if command.times_itself:
                return _own_result(command)
            timing = _settled(lambda: _time_command(command)[0], row.least_runs)
            return Result(cpu_s=timing.cpu_s, wall_s=timing.wall_s, peak_mb=timing.peak_mb)
        case Peer(_, python, (script, *arguments)):
            words = (str(_in_child(python)[0]), str(_PEERS / script), *arguments)
            return _own_result(Command(words))
    raise TypeError(row)


def _own_result(command: Command) -> Result:
    timing, output = _time_command(command)
    return Result(**json.loads(output.splitlines()[-1]), peak_mb=timing.peak_mb)


@cache
def _load_common_kernels() -> None:
    """Forked rows then start at once."""
    evaluate(Setup(days=0.1).resolve(), "pid")


def _settled(run: Callable[[], Timing], least_runs: int) -> Timing:
    """Return the median of some runs with warm caches."""
    first = run()
    runs = [first] if first.cpu_s > _LONG_S and not first.has_compiled else []
    while len(runs) < least_runs or sum(each.cpu_s for each in runs) < _ENOUGH_S:
        runs.append(run())
    cpu_s, wall_s, _, peak_mb = zip(*runs, strict=True)
    return Timing(median(cpu_s), median(wall_s), False, max(peak_mb))


def _cpu_s() -> float:
    """That of this process, and of the children that have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _time_call(work: Work) -> Timing:
    with (
        tempfile.TemporaryDirectory(dir=Path.cwd()) as folder,
        chdir(folder),
        event.install_recorder("numba:compile") as compilations,
    ):
        cpu_s, wall_s = _cpu_s(), time.perf_counter()
        work()
        return Timing(_cpu_s() - cpu_s, time.perf_counter() - wall_s, bool(compilations.buffer))


def _time_command(command: Command) -> tuple[Timing, str]:
    with (
        tempfile.TemporaryDirectory(dir=Path.cwd()) as folder,
        tempfile.TemporaryDirectory(dir=Path.cwd()) as empty,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        environment = os.environ | {"NUMBA_DEBUG_CACHE": "1", "PYTHONDONTWRITEBYTECODE": ""}
        if command.has_empty_caches:
            environment |= {"GLUCOFMU_CACHE": empty, "NUMBA_CACHE_DIR": empty}
        if command.checkout:
            environment["PYTHONPATH"] = str(command.checkout)
        others_s, began_s = _cpu_s() - time.process_time(), time.perf_counter()
        child = subprocess.Popen(command.words, cwd=folder, env=environment, stdout=log, stderr=log)
        # With a timeout, `wait` would poll, and be up to 50 ms late.
        waiter = Thread(target=child.wait)
        waiter.start()
        peak_mb = _watch(child.pid, lambda seconds: waiter.join(seconds) or not waiter.is_alive())
        cpu_s, wall_s = _cpu_s() - time.process_time() - others_s, time.perf_counter() - began_s
        log.seek(0)
        output = log.read()
    said = "\n".join(line for line in output.splitlines() if not line.startswith("[cache]"))
    if child.returncode not in command.exit_codes:
        raise RowError(said.strip().rpartition("\n")[2] or f"exit code {child.returncode}")
    has_compiled = "[cache] data saved" in output and not command.has_empty_caches
    return Timing(cpu_s, wall_s, has_compiled, peak_mb), said


def _in_child(work: Work) -> tuple[Any, float]:
    """Return what `work` does in a forked process, and that process's peak memory."""

    def answer(pipe: Connection) -> None:
        try:
            pipe.send(work())
        except Exception as error:
            pipe.send(RowError(f"{type(error).__name__}: {error}"))

    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=answer, args=(theirs,))
    child.start()
    theirs.close()
    assert child.pid
    peak_mb = _watch(child.pid, ours.poll)
    try:
        value = ours.recv()
    except EOFError:
        value = RowError("its process died")
    child.join()
    if isinstance(value, RowError):
        raise value
    return value, peak_mb


def _watch(pid: int, ends_within: Callable[[float], bool]) -> float:
    """Wait for a process. Return the most resident memory seen in it and its children together."""
    began_s, peak = time.perf_counter(), 0
    while not ends_within(min(0.4, 0.01 + (time.perf_counter() - began_s) / 10)):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(each.memory_info().rss for each in family))
    return peak / 1e6
