"""Keeps the controller in a child process, and outlives whatever it does.

This guards against accidents. The child has all the user's rights.
"""

import gc
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from cosim.errors import GlucoFmuError, SimulationError
from pycontrol.check.jobs import WIDEST, Batch, Breakdown, Course, Described, Played, Printed, Runs
from pycontrol.check.marks import Physiology
from pycontrol.check.scripts import Probe
from pycontrol.plugins.heartbeat import ControllerLostError, WatchedProcess
from pycontrol.protocol import Needs

_PART_S = 10.0  # Of work, which makes it worth starting a process.
_OBJECTS_BETWEEN_COLLECTIONS = 20 * WIDEST
_SLOW_STEP_MULTIPLE = 20  # A step may take this many times the usual, on top of `hang_s`.


class _InChild:
    """Does the jobs in the controller's process, and tells what was printed."""

    def __init__(self, heartbeat: memoryview) -> None:
        # Each step of a wide batch makes thousands of tuples, and would set off collections.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        from pycontrol.check.runner import Runner, Watch

        gc.freeze()
        self._watch = Watch(heartbeat)
        self._jobs = Runner(self._watch)

    def do(self, method: str, *arguments: object) -> tuple[Any, Printed | None]:
        try:
            return getattr(self._jobs, method)(*arguments), self._watch.printed
        except (Breakdown, GlucoFmuError) as error:
            return error, self._watch.printed


class Sandbox:
    """A context manager. A job raises `Breakdown` if the controller breaks, and the next goes on.

    `controller` is whatever `load_controller` takes.
    """

    def __init__(
        self, controller: object, options: Mapping[str, Any], *, seed: int, hang_s: float
    ) -> None:
        if not isinstance(controller, str | Path | bytes):
            from pycontrol.trials.shipping import pack

            controller = pack(controller, with_files=False)
        self._loading = (controller, dict(options), Path.cwd(), seed)
        self.hang_s = hang_s
        self.decision_s = 0.0  # The usual time for one patient, once it is known.
        self.printed: Printed | None = None
        self.needs = Needs()
        self._child: WatchedProcess | None = None
        self._described: dict[Physiology, Described] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Load the controller in a new process, which remembers nothing."""
        self.stop()
        self._child = WatchedProcess(_InChild)
        self.needs = self._ask("load", *self._loading)

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def patients(self, physiology: Physiology) -> tuple[str, ...]:
        return self.describe(physiology).patients

    def ports(self, physiology: Physiology) -> frozenset[str]:
        return self.describe(physiology).ports

    def step_seconds(self) -> Floats:
        return self._ask("step_seconds")

    def play(self, probe: Probe) -> Played:
        return self._do("play", probe)

    def simulate(self, batch: Batch, references: Sequence[str] = ()) -> Runs:
        return self._do("simulate", batch, [None, *references])

    def spread(
        self, batch: Batch, references: Sequence[str], cores: int, scheduler: str | None
    ) -> Runs:
        """Simulate in several processes, here or on a cluster, if that saves time."""
        model_s = self.describe(batch.physiology).day_s / DAY_MIN * (1 + len(references))
        minute_s = model_s + self.decision_s / (self.needs.step_min or 5)
        cost_s = minute_s * len(batch) * batch.minutes
        count = min(len(batch), int(cost_s / _PART_S) + 1, len(batch) if scheduler else cores)
        if count < 2:
            return self.simulate(batch, references)
        tasks = [
            (int(slots[0]), batch.take(slots.tolist()))
            for slots in np.array_split(np.arange(len(batch)), count)
        ]
        controller, options, _, seed = self._loading
        if scheduler:
            controller, options = self._ask("packed"), {}
        shared = (controller, options, seed, self.hang_s, self.decision_s, references)
        if scheduler:
            from pycontrol.trials.workers import Workers

            done = dict(Workers(scheduler=scheduler).map(_simulate_apart, shared, tasks))
        else:
            done = _side_by_side(shared, tasks)
        for first, _ in tasks:
            if isinstance(breakdown := done[first], Breakdown):
                breakdown.job = batch
                breakdown.slot = None if breakdown.slot is None else first + breakdown.slot
                raise breakdown
        return Runs.join([done[first] for first, _ in tasks])

    def trace(self, batch: Batch, references: Sequence[str] = ()) -> list[Course]:
        return self._do("trace", batch, [None, *references])

    def describe(self, physiology: Physiology) -> Described:
        if physiology not in self._described:
            self._described[physiology] = self._ask("describe", physiology)
        return self._described[physiology]

    def _do(self, method: str, job: Probe | Batch, *arguments: object) -> Any:
        try:
            return self._ask(method, job, *arguments, width=len(job))
        except Breakdown as breakdown:
            breakdown.job = job
            if len(job) == 1:
                breakdown.slot = 0
            elif breakdown.is_fatal and len(job) > WIDEST:  # It ran in parts; which is not known.
                breakdown.slot = None
            raise

    def _ask(self, method: str, *arguments: object, width: int = 0) -> Any:
        if self._child is None:
            self.start()
        assert self._child is not None
        limit_s = self.hang_s + _SLOW_STEP_MULTIPLE * self.decision_s * min(width, WIDEST)
        try:
            result, printed = self._child.call(
                "do", method, *arguments, limit_s=limit_s, stalls=True
            )
        except ControllerLostError as lost:
            self.stop()
            if not lost.was_called:
                raise SimulationError(f"Before the controller was loaded, {lost}.") from None
            raise Breakdown(
                "hung" if lost.hung else "died", str(lost), lost.slot, lost.minute
            ) from None
        self.printed = self.printed or printed
        if isinstance(result, Exception):
            raise result
        return result


def _simulate_apart(
    shared: tuple[Any, ...], task: tuple[int, Batch], opened: list[Sandbox] | None = None
) -> tuple[int, Any]:
    """Return the task's first slot, with its `Runs` or its `Breakdown`."""
    controller, options, seed, hang_s, decision_s, references = shared
    with Sandbox(controller, options, seed=seed, hang_s=hang_s) as sandbox:
        sandbox.decision_s = decision_s
        if opened is not None:
            opened.append(sandbox)
        try:
            return task[0], sandbox.simulate(task[1], references)
        except Breakdown as breakdown:
            return task[0], breakdown


def _side_by_side(shared: tuple[Any, ...], tasks: Sequence[tuple[int, Batch]]) -> dict[int, Any]:
    opened: list[Sandbox] = []
    with ThreadPoolExecutor(len(tasks)) as pool:
        try:
            return dict(pool.map(partial(_simulate_apart, shared, opened=opened), tasks))
        finally:  # After Ctrl-C, the threads would wait for their processes.
            for sandbox in opened:
                sandbox.stop()
