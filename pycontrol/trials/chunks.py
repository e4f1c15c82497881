"""Chunks, the unit of work and of resuming, and running them here, in workers or on a cluster."""

import io
import json
import platform
import sys
import zipfile
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Cohort
from cosim.errors import InputError
from cosim.files.output import atomic_path, write_bytes
from cosim.files.tables import table_text
from cosim.master.trace_file import MOST_PATIENT_DAYS_IN_FULL, write_part
from cosim.processes import can_fork
from cosim.reports.trace_summary import TraceSummary, merge
from pycontrol.plugins.arm import Arm
from pycontrol.plugins.faults import ControllerError, catchable_exit, is_users_file
from pycontrol.plugins.heartbeat import MINUTE, PATIENCE, SLOT, UNKNOWN, InstancesInTurn
from pycontrol.plugins.one_patient import OnePatientAdapter
from pycontrol.plugins.registry import copy_of, layers, unwrapped
from pycontrol.protocol import Observation, Profile
from pycontrol.trials import fingerprint
from pycontrol.trials.evaluate import chunk_cost_s, patients_and_repeats, scored_runs
from pycontrol.trials.shipping import pack, without_compiler
from pycontrol.trials.study import Study
from pycontrol.trials.warm_up import compile_on_two_cores, load_kernels
from pycontrol.trials.workers import TIMEOUT_VARIABLE, TaskLostError, Worker, Workers

_STEPS_PER_TICK = 48
_QUICK_US = 10
_PATIENTS_PER_TIMEOUT = 50  # A call for more patients may take longer.


@dataclass(frozen=True)
class Chunk:
    arm: int
    runs: range
    path: Path  # Without a suffix.
    sources: fingerprint.Sources  # What loading the controller read. Empty for a built-in one.

    @property
    def results_path(self) -> Path:
        return self.path.with_suffix(".zip")

    @property
    def traces_path(self) -> Path:
        return self.path.with_suffix(".arrows")

    def is_saved(self, *, with_traces: bool) -> bool:
        return zipfile.is_zipfile(self.results_path) and self.traces_path.exists() == with_traces

    def saved_sources(self) -> bytes:
        """Return the `Sources` of the saved results, as JSON."""
        return self._read("sources.json")

    def save(self, done: "Done") -> None:
        if done.traces is not None:
            write_bytes(self.traces_path, done.traces)
        write_bytes(self.results_path, done.results)  # Last, as it marks the chunk as finished.

    def delete(self) -> None:
        self.results_path.unlink(missing_ok=True)
        self.traces_path.unlink(missing_ok=True)

    def has_outcomes_of(self, done: "Done") -> bool:
        with zipfile.ZipFile(io.BytesIO(done.results)) as archive:
            return archive.read("outcomes.arrow") == self._read("outcomes.arrow")

    def outcomes(self) -> pa.Table:
        return pa.ipc.open_stream(self._read("outcomes.arrow")).read_all()

    def outcomes_csv(self) -> bytes:
        return self._read("outcomes.csv")

    def trace_summary(self) -> TraceSummary:
        return TraceSummary.from_bytes(self._read("trace_summary"), self.results_path)

    def _read(self, name: str) -> bytes:
        with zipfile.ZipFile(self.results_path) as archive:
            return archive.read(name)


@dataclass(frozen=True, kw_only=True)
class Order:
    """A chunk as a worker gets it: with its own patients, so no worker needs the whole cohort."""

    number: int
    arm: int
    cohort: Cohort
    patients: np.ndarray
    repeats: np.ndarray
    traces: Path | bool  # Where to write them, or whether to send them back.
    published: bool  # Whether they hold the controller's own signals.
    sources: fingerprint.Sources
    host: str  # Where the order was made.


class Done(NamedTuple):
    number: int
    results: bytes
    traces: bytes | None


def order_for(
    number: int,
    chunk: Chunk,
    arm: Arm,
    repeats: int,
    *,
    traces: Path | bool,
    published: bool = False,
) -> Order:
    patients, repeat = patients_and_repeats(chunk.runs, repeats)
    cohort = arm.world.cohort.take(np.arange(patients[0], patients[-1] + 1))
    return Order(
        number=number,
        arm=chunk.arm,
        cohort=cohort,
        patients=patients - patients[0],
        repeats=repeat,
        traces=traces,
        published=published,
        sources=chunk.sources,
        host=platform.node(),
    )


def run_order(
    arms: Sequence[Arm],
    order: Order,
    tick: Callable[[float], None] = lambda share: None,
    heartbeat: memoryview | None = None,
) -> Done:
    arm = arms[order.arm]
    controller = arm.controller
    if _is_users(controller):
        # What it keeps on itself must reach neither the next chunk nor the caller's next run.
        if not isinstance(unwrapped(controller), OnePatientAdapter):
            with suppress(Exception):  # It may hold a lock or a library.
                controller = copy_of(controller)
        if heartbeat is not None:
            controller = _Watched(controller, heartbeat)
    arm = replace(arm, world=replace(arm.world, cohort=order.cohort), controller=controller)
    outcomes, summary, sent = [], TraceSummary(), io.BytesIO()
    steps, opened = count(1), dict[str, str]()

    def after_step(share: float) -> None:
        if next(steps) % _STEPS_PER_TICK == 0:
            tick(share)

    groups = scored_runs(
        arm,
        order.patients,
        order.repeats,
        all_signals=bool(order.traces),
        published=order.published,
        tick=after_step,
    )
    with ExitStack() as stack:
        if order.sources:
            opened = stack.enter_context(fingerprint.watching())
        part: IO[bytes] | None = None
        for runs in groups:
            outcomes.append(runs.outcomes)
            summary = merge([summary, runs.trace_summary])
            if order.traces and runs.traces:
                # Opened no sooner, or the run's own errors would be blamed on the file.
                if part is None and isinstance(order.traces, Path):
                    path = stack.enter_context(atomic_path(order.traces))
                    part = stack.enter_context(path.open("wb"))
                write_part(part or sent, runs.outcomes, runs.traces)
    if order.host != platform.node():  # Its installed packages cannot be compared from the client.
        opened = {name: stamp for name, stamp in opened.items() if is_users_file(name)}
    results = _archive(pd.concat(outcomes, ignore_index=True), summary, order.sources | opened)
    return Done(order.number, results, sent.getvalue() if order.traces is True else None)


def _archive(outcomes: pd.DataFrame, summary: TraceSummary, sources: fingerprint.Sources) -> bytes:
    table = pa.Table.from_pandas(outcomes, preserve_index=False, nthreads=1)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        with (
            archive.open("outcomes.arrow", "w") as file,
            pa.ipc.new_stream(file, table.schema) as out,
        ):
            out.write_table(table)
        archive.writestr("outcomes.csv", table_text(outcomes))  # Here, so that workers share it.
        archive.writestr("trace_summary", summary.to_bytes())
        archive.writestr("sources.json", json.dumps(sources), zipfile.ZIP_DEFLATED, 1)
    return content.getvalue()


def run_chunks(
    study: Study,
    arms: Sequence[Arm],
    chunks: Sequence[Chunk],
    workers: Workers,
    tick: Callable[[Chunk, float], None],
) -> Generator[Chunk, None, None]:
    """Run and save the chunks, and yield each when it is safe on disk."""
    patient_days = sum(len(arm.world.cohort) * arm.world.days for arm in arms) * study.repeats
    is_small = patient_days <= MOST_PATIENT_DAYS_IN_FULL
    by_default = [is_small or not _is_quick_built_in(arm.controller) for arm in arms]
    published = by_default if study.signals is None else [study.signals] * len(arms)
    orders = (
        order_for(
            number,
            chunk,
            arms[chunk.arm],
            study.repeats,
            traces=study.traces and (True if workers.scheduler else chunk.traces_path),
            published=published[chunk.arm],
        )
        for number, chunk in enumerate(chunks)
    )
    cost_s = sum(chunk_cost_s(arms[chunk.arm], len(chunk.runs)) for chunk in chunks)
    pool = workers.for_job(len(chunks), cost_s)
    if not pool and any(
        _needs_own_process(study, arms[n], workers) for n in {c.arm for c in chunks}
    ):
        pool = Workers(1)
    if chunks:
        compile_on_two_cores(arms, [a for a in arms if _is_quick_built_in(a.controller)], workers)
    if pool:
        load_kernels(arms)

        def at_minute(order: Order, minute: int) -> None:
            tick(chunks[order.number], minute / (arms[order.arm].world.days * DAY_MIN))

        results = pool.map(_run_watched, [_for_workers(arm) for arm in arms], orders, at_minute)
    else:
        run_here = catchable_exit()(run_order)
        results = (run_here(arms, order, partial(tick, chunks[order.number])) for order in orders)
    try:
        with closing(results):
            for done in results:
                chunks[done.number].save(done)
                yield chunks[done.number]
    except TaskLostError as error:
        order, lost = error.task, error.lost
        if not lost.was_inside:
            raise
        slot = 0 if len(order.cohort) == 1 else lost.slot
        patient = None if slot is None else order.cohort.names[order.patients[slot]]
        hint = f" If it is only slow, set {TIMEOUT_VARIABLE} to more seconds." if lost.hung else ""
        raise ControllerError(
            arms[order.arm].name, patient, lost.minute or 0, f"{lost}.{hint}"
        ) from None


def _is_users(controller: object) -> bool:
    classes = (getattr(layer, "plain_class", type(layer)) for layer in layers(controller))
    return not all(each.__module__.startswith("pycontrol.") for each in classes)


def _is_quick_built_in(controller: object) -> bool:
    """Its signals would slow a large trial by a third, and a rerun of one patient gives them."""
    if getattr(controller, "cost_us", 0) > _QUICK_US:
        return False
    modules = (type(layer).__module__ for layer in layers(controller))
    return all(
        name.startswith(("pycontrol.controllers.", "pycontrol.learning.")) for name in modules
    )


def _needs_own_process(study: Study, arm: Arm, workers: Workers) -> bool:
    """A user's code may crash or hang. An object stays with its caller, who may be watching it."""
    choice = next(each for each in study.controllers if each.label == arm.name)
    is_named = all(isinstance(each.use, str | Path) for each in study.treatments(choice))
    if not (is_named and _is_users(arm.controller)) or sys.gettrace():
        return False
    return can_fork() or (workers.count != 1 and _can_be_sent(arm.controller))


def _can_be_sent(controller: object) -> bool:
    with suppress(InputError):
        return bool(pack(controller, with_files=False))
    return False


def _run_watched(arms: Sequence[Arm], order: Order) -> Done:
    return run_order(arms, order, heartbeat=Worker.heartbeat)


class _Watched:
    """A controller that notes each call in its worker's heartbeat."""

    def __init__(self, controller: Any, heartbeat: memoryview) -> None:
        self._controller, self._heartbeat = controller, heartbeat

    def __getattr__(self, name: str) -> Any:
        return getattr(self._controller, name)

    def for_patients(self, names: Sequence[str]) -> "_Watched":
        choose = getattr(self._controller, "for_patients", None)
        return _Watched(choose(names), self._heartbeat) if choose else self

    def start(self, profile: Profile, step_min: int) -> Any:
        self._patience = 1 + len(profile) // _PATIENTS_PER_TIMEOUT
        state = self._call(0, self._controller.start, profile, step_min)
        if not isinstance(self._controller, OnePatientAdapter):
            return state
        self._patience = 1  # Each instance is timed alone.
        return InstancesInTurn(state, self._heartbeat)

    def step(self, state: Any, observation: Observation) -> Any:
        return self._call(int(observation.minute[0]), self._controller.step, state, observation)

    def finish(self, state: Any) -> None:
        if finish := getattr(self._controller, "finish", None):
            self._call(self._heartbeat[MINUTE], finish, state)

    def _call(self, minute: int, function: Callable[..., Any], *arguments: Any) -> Any:
        heartbeat = self._heartbeat
        heartbeat[MINUTE], heartbeat[SLOT], heartbeat[PATIENCE] = minute, UNKNOWN, self._patience
        try:
            return function(*arguments)
        finally:
            heartbeat[PATIENCE] = 0


def _for_workers(arm: Arm) -> Arm:
    world = arm.world
    world = replace(
        world,
        setup=world.setup.model_copy(update={"cohort": None}),
        model=without_compiler(world.model, world.engine),
        cohort=world.cohort.take(np.zeros(0, dtype=np.int64)),
    )
    return replace(arm, world=world)
