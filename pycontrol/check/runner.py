"""What runs in the controller's process: scripted readings, closed loops, and a watch on it."""

import io
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.files.settings import validate
from cosim.master.master import Master
from cosim.master.setup import DEFAULT_MODEL, Setup, World
from cosim.scenarios.catalog import load_scenario
from cosim.scenarios.scenario import Scenario
from cosim.traces import ALL_SIGNALS, Traces
from pycontrol.check.harm import summed
from pycontrol.check.jobs import (
    GLUCOSE,
    SAMPLE_MIN,
    WIDEST,
    Batch,
    Breakdown,
    Course,
    Described,
    Played,
    Printed,
    Runs,
    course_of,
    held_at_limit,
)
from pycontrol.check.marks import Physiology
from pycontrol.check.replay import play
from pycontrol.check.scripts import Probe
from pycontrol.plugins.arm import Arm, make_arm, run_to_end
from pycontrol.plugins.faults import ControllerError, SlotError, describe_exception
from pycontrol.plugins.heartbeat import (
    CALLS,
    COMPILING,
    MINUTE,
    PATIENCE,
    SLOT,
    UNKNOWN,
    InstancesInTurn,
    known,
)
from pycontrol.plugins.one_patient import OnePatientAdapter
from pycontrol.plugins.registry import load_controller, suit
from pycontrol.protocol import Controller, Needs, Observation, Profile, needs_of
from pycontrol.trials.evaluate import minute_cost_us
from pycontrol.trials.shipping import pack, unpack

LOADING_PATIENCE, FIRST_CALL_PATIENCE = 12, 3
_SHOWN_CHARACTERS = 200
_ASKED = ("requested_insulin_u", "requested_long_acting_u")


class Watch(io.TextIOBase):
    """Takes the place of the standard streams, and keeps the first thing written to them."""

    def __init__(self, heartbeat: memoryview) -> None:
        self.heartbeat = heartbeat
        self.patients: Sequence[str] = ()
        self.printed: Printed | None = None
        self._raw = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  For compiled code.
        for descriptor in (1, 2):
            os.dup2(self._raw.fileno(), descriptor)
        self.buffer = sys.stdout.buffer
        sys.stdout = sys.stderr = self
        event.register("numba:compiler_lock", _Compiling(heartbeat))

    def write(self, text: str) -> int:
        if self.printed is None and self.heartbeat[PATIENCE] and text.strip():
            slot = 0 if len(self.patients) == 1 else known(self.heartbeat[SLOT])
            patient = None if slot is None else self.patients[slot]
            shown = text.strip()[:_SHOWN_CHARACTERS]
            self.printed = Printed(shown, patient, known(self.heartbeat[MINUTE]))
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                for descriptor in (1, 2):
                    os.dup2(nowhere.fileno(), descriptor)
        return len(text)

    def fileno(self) -> int:
        return 1

    def enter(self, minute: int, patience: int) -> None:
        heartbeat = self.heartbeat
        heartbeat[MINUTE], heartbeat[SLOT], heartbeat[PATIENCE] = minute, UNKNOWN, patience
        heartbeat[CALLS] += 1

    def leave(self) -> None:
        if self.printed is None and self._raw.tell():
            self._raw.seek(0)
            self.write(self._raw.read(_SHOWN_CHARACTERS).decode(errors="replace"))
            self._raw.seek(0)
            self._raw.truncate()
        self.heartbeat[PATIENCE] = 0


class Watched:
    """Use it inside `run`, which turns whatever goes wrong into a `Breakdown`."""

    def __init__(self, controller: Controller[Any], watch: Watch) -> None:
        self._controller, self._watch = controller, watch
        self._as_loaded: Any = controller
        self._world: World | None = None
        self.adapts = hasattr(controller, "suited_to")
        self.needs = needs_of(controller)
        self.step_s: list[float] = []  # Of the last run.
        self._patience, self._raised = FIRST_CALL_PATIENCE, False

    @contextmanager
    def run(self, patients: Sequence[str]) -> Iterator[None]:
        self._watch.patients, self.step_s, self._raised = patients, [], False
        try:
            yield
        except ControllerError as error:
            cause = error.__cause__
            slot = cause.slot if isinstance(cause, SlotError) else None
            # The adapter of a plain class refuses an answer with an error that has no cause.
            raised = self._raised and not error.problem.startswith("step returned")
            raise Breakdown(
                "raised" if raised else "answered", error.problem, slot, error.minute
            ) from None
        except BaseException as error:
            if not self._raised:
                raise
            slot, minute = known(self._watch.heartbeat[SLOT]), self._watch.heartbeat[MINUTE]
            raise Breakdown("raised", describe_exception(error), slot, minute) from None

    def suit(self, world: World) -> None:
        """Become what a trial in `world` would run."""
        if self.adapts and world is not self._world:
            arguments = (self._as_loaded, world, "under test")
            self._controller = self._call(UNKNOWN, LOADING_PATIENCE, suit, *arguments)
            self._world, self.needs = world, needs_of(self._controller)

    def start(self, profile: Profile, step_min: int) -> Any:
        state = self._call(0, FIRST_CALL_PATIENCE, self._controller.start, profile, step_min)
        if isinstance(self._controller, OnePatientAdapter):
            return InstancesInTurn(state, self._watch.heartbeat)
        return state

    def step(self, state: Any, observation: Observation) -> Any:
        minute, began = int(observation.minute[0]), time.perf_counter()
        reply = self._call(minute, self._patience, self._controller.step, state, observation)
        self.step_s.append(time.perf_counter() - began)
        self._patience = 1
        return reply

    def finish(self, state: Any) -> None:
        if finish := getattr(self._controller, "finish", None):
            self._call(self._watch.heartbeat[MINUTE], FIRST_CALL_PATIENCE, finish, state)

    def _call(self, minute: int, patience: int, function: Any, *arguments: Any) -> Any:
        self._watch.enter(minute, patience)
        try:
            return function(*arguments)
        except BaseException:
            self._raised = True
            raise
        finally:
            self._watch.leave()


class _Compiling(event.Listener):
    """Compiling takes as long as it takes, and is no hang."""

    def __init__(self, heartbeat: memoryview) -> None:
        self._heartbeat = heartbeat

    def on_start(self, _: object) -> None:
        self._heartbeat[COMPILING] += 1

    def on_end(self, _: object) -> None:
        self._heartbeat[COMPILING] -= 1


class Runner:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._worlds: dict[Physiology, World] = {}
        self._references: dict[str, object] = {}

    def load(self, spec: str | bytes, options: Mapping[str, Any], folder: Path, seed: int) -> Needs:
        """`spec` is the controller's name, or the controller as `pack` gives it."""
        self._folder, self._seed = folder, seed
        self._watch.enter(UNKNOWN, LOADING_PATIENCE)
        try:
            source = unpack(spec) if isinstance(spec, bytes) else spec
            self._loaded = load_controller(source, options, folder)
            self._watched = Watched(self._loaded, self._watch)
        finally:
            self._watch.leave()
        self._suit_for_probes()
        return self._watched.needs

    def packed(self) -> bytes:
        """Return the controller with its files, for another machine."""
        return pack(self._loaded, with_files=True)

    def describe(self, physiology: Physiology) -> Described:
        world = self._world(physiology)
        day_s = minute_cost_us(world) * DAY_MIN / 1e6
        return Described(world.cohort.names, frozenset(world.model.ports), day_s)

    def step_seconds(self) -> Floats:
        """Return the time of each call in the controller's last run."""
        return np.array(self._watched.step_s)

    def play(self, probe: Probe) -> Played:
        self._suit_for_probes()
        with self._watched.run([script.person.name for script in probe.scripts]):
            return play(self._watched, probe)

    def simulate(self, batch: Batch, controllers: Sequence[str | None]) -> Runs:
        """None stands for the controller under test."""
        parts, has_habits = [], load_scenario(batch.scenarios[0]).habits is not None
        signals = [GLUCOSE, *_ASKED * has_habits]
        factors = self._world(batch.physiology).cohort.profile.correction_mg_dl_u[batch.patients]
        for slots in np.array_split(np.arange(len(batch)), -(-len(batch) // WIDEST)):
            try:
                arms = list(self._run(batch.take(slots.tolist()), controllers, signals))
                runs = Runs(np.array([_sampled(each, batch.minutes) for each in arms]))
                if has_habits:
                    dosed_u = np.array([_dosed_u(each, batch.minutes) for each in arms])
                    runs = runs._replace(dosed_mg_dl=dosed_u * factors[slots])
                parts.append(runs)
            except Breakdown as breakdown:
                if breakdown.slot is not None:
                    breakdown.slot += int(slots[0])
                raise
        return Runs.join(parts)

    def trace(self, batch: Batch, controllers: Sequence[str | None]) -> list[Course]:
        """Return the course of the first slot under each controller."""
        profile = self._world(batch.physiology).cohort.profile
        return [
            replace(
                course_of(traces.interval_min, traces.start_minute_of_day, traces.signals, 0),
                failed=int(traces.failed[0]),
                carb_ratio_g_u=float(profile.carb_ratio_g_u[batch.patients[0]]),
            )
            for traces in self._run(batch, controllers, ALL_SIGNALS)
        ]

    def _run(
        self, batch: Batch, controllers: Sequence[str | None], signals: Sequence[str]
    ) -> Iterator[Traces]:
        distinct = {id(scenario): scenario for scenario in batch.scenarios}
        loaded = {key: load_scenario(scenario) for key, scenario in distinct.items()}
        scenarios = [loaded[id(scenario)] for scenario in batch.scenarios]
        world = self._world(batch.physiology)
        world = world.using(scenario=scenarios[0], days=batch.minutes / DAY_MIN)
        masters: dict[object, Master] = {}  # Building one costs more than a run, so arms share it.
        with ExitStack() as stack:
            for name in controllers:
                arm = self._arm(world, name)
                key = (arm.world.step_min, arm.world.setup.therapy == "pens")
                if key not in masters:
                    each = scenarios if len(loaded) > 1 else None
                    masters[key] = stack.enter_context(
                        open_master(arm.world, batch.patients, batch.repeats, each)
                    )
                master = masters[key]
                for port in self._watched.needs.ports:
                    master.engine.connect(port)
                with self._watched.run(master.names) if name is None else nullcontext():
                    traces = run_to_end(arm, master, self._seed, signals)
                yield traces

    def _arm(self, world: World, name: str | None) -> Arm:
        if name is None:
            self._watched.suit(world)
            return make_arm(world, self._watched, "under test")
        try:
            if name not in self._references:
                self._references[name] = load_controller(name, folder=self._folder)
            return make_arm(world, self._references[name], name)
        except InputError as error:
            raise InputError(f"In the marks, 'references': {error}") from None

    def _suit_for_probes(self) -> None:
        """A script has no physiology, so it meets the controller as the default model would."""
        if self._watched.adapts:
            self._watched.suit(self._world(Physiology(model=DEFAULT_MODEL)))

    def _world(self, physiology: Physiology) -> World:
        if physiology not in self._worlds:
            chosen = physiology.model_dump(exclude={"search"}) | {"seed": self._seed}
            setup = validate(Setup, chosen, "The marks")
            self._worlds[physiology] = setup.resolve()
        return self._worlds[physiology]


def _sampled(traces: Traces, minutes: int) -> Floats:
    glucose = traces.signals[GLUCOSE][: -(-minutes // traces.interval_min)]
    return held_at_limit(glucose[:: SAMPLE_MIN // traces.interval_min], traces.failed)


def _dosed_u(traces: Traces, minutes: int) -> Floats:
    """Return the insulin of every five minutes. A long-acting dose counts over a day."""
    rapid_u, long_acting_u = (traces.signals[each] for each in _ASKED)
    starts = np.arange(0, minutes, SAMPLE_MIN) // traces.interval_min
    spread_u = summed(np.add.reduceat(long_acting_u, starts), DAY_MIN) * SAMPLE_MIN / DAY_MIN
    return np.add.reduceat(rapid_u, starts) + spread_u


def open_master(
    world: World, patients: Integers, repeats: Integers, each: Sequence[Scenario] | None = None
) -> Master:
    """With the same ports connected in every run, each model needs one kernel only."""
    master = Master(world, patients, repeats, each)
    for port in {"exercise", "sensitivity"} & world.model.ports.keys():
        master.engine.connect(port)
    return master
