"""What the controller's process can do: play scripts to it, and close the loop around it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from cosim.arrays import Floats
from cosim.devices.catalog import Pump
from cosim.errors import InputError
from cosim.master.master import Master
from cosim.master.recorder import Recorder
from cosim.master.setup import Setup, World
from cosim.master.traces import SIGNALS, Traces
from cosim.scenarios.catalog import load_scenario
from cosim.scenarios.scenario import DAY_MIN
from pycontrol.check.jobs import MEASURES, Batch, Breakdown, Course, Played, Probe
from pycontrol.check.marks import Physiology
from pycontrol.check.pulse import UNKNOWN
from pycontrol.check.watched import LOADING_PATIENCE, Watch, Watched
from pycontrol.plugins.driver import Driver
from pycontrol.plugins.registry import load_controller
from pycontrol.protocol import Needs, Observation, Profile
from pycontrol.trials.arm import Arm, closed_loop, make_arm
from pycontrol.trials.shipping import unpack

_SENSOR_MIN = 5
_WIDEST = 1024  # Wider batches fall out of the processor's cache.
_PUMP = Pump.BUILT_IN["omnipod"]
_AMOUNTS = ("basal_u", "bolus_u", "long_acting_u", "glucagon_ug")


class Rig:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._worlds: dict[Physiology, World] = {}

    def load(self, spec: str | bytes, options: Mapping[str, Any], folder: Path, seed: int) -> Needs:
        """`spec` is the controller's name, or the controller as `pack` gives it."""
        self._folder, self._seed = folder, seed
        self._watch.enter(UNKNOWN, LOADING_PATIENCE)
        try:
            source = unpack(spec) if isinstance(spec, bytes) else spec
            self._watched = Watched(load_controller(source, options, folder), self._watch)
        finally:
            self._watch.leave()
        return self._watched.needs

    def describe(self, physiology: Physiology) -> tuple[tuple[str, ...], frozenset[str]]:
        """Return its patients and its ports."""
        world = self._world(physiology)
        return world.cohort.names, frozenset(world.model.ports)

    def step_seconds(self) -> Floats:
        """Return the time of each call in the controller's last run."""
        return np.array(self._watched.step_s)

    def play(self, probe: Probe) -> Played:
        step_min = self._watched.needs.step_min or _SENSOR_MIN
        interval_min = int(np.gcd(step_min, _SENSOR_MIN))
        minutes = np.arange(0, probe.minutes, step_min)
        # With the shape (step, reading, slot). Between two readings the sensor holds the last.
        read_at = np.maximum(
            minutes[:, None] + np.arange(interval_min - step_min, 1, interval_min), 0
        )
        read_at -= read_at % _SENSOR_MIN
        readings = np.stack([script.readings_mg_dl(read_at) for script in probe.scripts], axis=-1)
        carbs_g = np.zeros((len(minutes), len(probe)))
        for slot, script in enumerate(probe.scripts):
            for minute, grams in script.meals:
                carbs_g[(minutes >= minute) & (minutes < minute + step_min), slot] += grams
        names, *columns = zip(*(script.person for script in probe.scripts), strict=True)
        profile = Profile(
            **{f.name: np.array(c) for f, c in zip(fields(Profile), columns, strict=True)}
        )
        empty_until_min = np.array([script.empty_until_min for script in probe.scripts])
        most = np.array(
            [_PUMP["basal_limit_u_h"] * step_min / 60, _PUMP["bolus_limit_u"], np.inf, np.inf]
        )

        asked = np.zeros((len(minutes), len(_AMOUNTS), len(probe)))
        given, changed = np.zeros_like(asked[0]), set()
        with (
            self._watched.run(names),
            Driver(self._watched, "", names, profile, step_min) as driver,
        ):
            for step, minute in enumerate(minutes):
                clock = np.full(len(probe), minute)
                seen = (
                    readings[step, -1],
                    carbs_g[step],
                    *given,
                    clock,
                    clock % DAY_MIN,
                    readings[step],
                )
                observation = Observation(*(values.copy() for values in seen))
                for row, amount in enumerate(driver.dose(observation)):
                    asked[step, row] = amount
                asked[step, 0] *= step_min / 60
                given = np.minimum(asked[step], most[:, None]) * (minute >= empty_until_min)
                changed |= {
                    f"observation.{name}"
                    for name, now, before in zip(
                        Observation._fields, observation, seen, strict=True
                    )
                    if now.tobytes() != before.tobytes()
                }
        changed |= {
            f"profile.{field.name}"
            for field, before in zip(fields(Profile), columns, strict=True)
            if not np.array_equal(getattr(profile, field.name), before)
        }
        signals = {"cgm_mg_dl": readings[:, -1], "carbs_g": carbs_g}
        signals |= dict(zip(_AMOUNTS, asked.swapaxes(0, 1), strict=True))
        return Played(
            [_course(step_min, 0, signals, slot) for slot in range(len(probe))], sorted(changed)
        )

    def simulate(self, batch: Batch, controllers: Sequence[str | None]) -> dict[str, Floats]:
        """Return `MEASURES`, each with the shape (controller, slot). None is the one under test."""
        from cosim.outcomes.table import score

        parts = []
        for slots in np.array_split(np.arange(len(batch)), -(-len(batch) // _WIDEST)):
            try:
                runs = self._run(batch.take(slots.tolist()), controllers, SIGNALS[:1])
                tables = [score(traces) for traces in runs]
            except Breakdown as breakdown:
                if breakdown.slot is not None:
                    breakdown.slot += int(slots[0])
                raise
            parts.append([[table[name].to_numpy(float) for table in tables] for name in MEASURES])
        return dict(zip(MEASURES, np.concatenate(parts, axis=-1), strict=True))

    def trace(self, batch: Batch, controllers: Sequence[str | None]) -> list[Course]:
        """Return the course of the first slot under each controller."""
        return [
            _course(traces.interval_min, traces.start_minute_of_day, traces.signals, 0)
            for traces in self._run(batch, controllers, SIGNALS)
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
                        Master(arm.world, batch.patients, batch.repeats, each)
                    )
                master = masters[key]
                # With the same ports in every run, each model needs one kernel only.
                for port in {"exercise", "sensitivity", *self._watched.needs.ports}:
                    if port in world.model.ports:
                        master.engine.connect(port)
                recorder = Recorder(master, signals)
                blame = self._watched.run(master.names) if name is None else nullcontext()
                with blame, closing(closed_loop(arm, master, self._seed)) as loop:
                    for _ in loop:
                        recorder.record()
                yield recorder.take()

    def _arm(self, world: World, name: str | None) -> Arm:
        if name is None:
            return make_arm(world, self._watched, "under test")
        try:
            return make_arm(world, load_controller(name, folder=self._folder), name)
        except InputError as error:
            raise InputError(f"In the marks, 'references': {error}") from None

    def _world(self, physiology: Physiology) -> World:
        if physiology not in self._worlds:
            setup = Setup(model=physiology.model, cohort=physiology.cohort, seed=self._seed)
            self._worlds[physiology] = setup.resolve()
        return self._worlds[physiology]


def _course(interval_min: int, start: int, signals: Mapping[str, Floats], slot: int) -> Course:
    return Course(
        interval_min, start, {name: rows[:, slot].copy() for name, rows in signals.items()}
    )
