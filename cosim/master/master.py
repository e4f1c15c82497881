"""The one loop. Environments, trials, training and checks all step a cohort through it."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from cosim import traces
from cosim.arrays import Floats, Integers, Mask, aligned_zeros
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Cohort
from cosim.cohorts.time_of_day import ProfileClock
from cosim.devices import delivery
from cosim.devices.delivery import Delivery
from cosim.devices.sensing import Sensing
from cosim.engines.choice import open_engine
from cosim.engines.protocol import Patients, cannot_copy
from cosim.errors import InputError
from cosim.kernels.binding import Call, bound
from cosim.kernels.compiling import compiled, in_place
from cosim.kernels.draws import branch
from cosim.kernels.vector_math import select
from cosim.master.driven import DrivenInputs
from cosim.master.setup import Setup, World, check_fit
from cosim.master.signals import DOSE_PORTS, Dose, DoseWithInputs, Observation
from cosim.randomness import Keys, text_keys
from cosim.scenarios import events
from cosim.scenarios.scenario import Scenario
from cosim.scenarios.schedule import EventSchedule
from cosim.snapshots import Snapshot, Stateful, state_of

if TYPE_CHECKING:
    from cosim.devices.from_fmus import FmuDevices
    from cosim.master.conditions import Conditions
    from cosim.scenarios.person import Person

# Rows of `seen`: the amounts of an `Observation` in its order, then the readings of the step.
ANNOUNCED, BASAL, BOLUS, LONG_ACTING, GLUCAGON, READINGS = range(6)
_OPTIONAL_DOSES = {Dose._fields.index(field): port for field, port in DOSE_PORTS.items()}


class _Calls(NamedTuple):
    """The compiled parts of one sample, in their order."""

    sample: Floats
    open_sample: Call
    deliver: Call
    play: Call
    move_clocks: Call
    read: Call
    act: Call | None
    close_sample: Call


class Master(Stateful):
    """Runs patient `patients[i]` of the world's cohort, as repeat `repeats[i]`, in slot i.

    These arrays are updated in place:

    - `minute`: each slot's clock. It stops when the patient fails.
    - `minute_of_day`: its time of day.
    - `failed`: -1 or 1 once plasma glucose has left 10 to 600 mg/dL on that side, else 0.
    - `samples`: the last step, with the shape (sample, signal, slot). Recorded variables
      come last.
    - `recorded`: their present values, with the shape (variable, slot).
    - `seen`: what the devices know of it. `view` shows it as an `Observation`, to read only.
    - `request`: the last dose, with the shape (field, slot).
    - `profile`, if the cohort has settings by time of day.

    `scenarios`, if given, holds one for each slot. They share the world's parameters.

    If the engine can save its state, `snapshot` and `restore` branch a run, and a copy or a pickle
    carries on exactly as the original does. They cover every attribute that is an array, a number
    or a `Stateful` part.
    """

    conditions: "Conditions | None" = None  # Set by a recorder that wants them; in no snapshot.

    def __init__(
        self,
        world: World,
        patients: Integers,
        repeats: Integers,
        scenarios: Sequence[Scenario] | None = None,
    ) -> None:
        setup, slots = world.setup, len(patients)
        self._patients, self._scenarios = np.array(patients), tuple(scenarios or ())
        cohort = world.patients(patients)
        for scenario in {id(each): each for each in scenarios or ()}.values():
            check_fit(world.model, scenario)
        self._starts = np.broadcast_to(
            [each.start for each in scenarios or [world.scenario]], slots
        )
        self._clock = ProfileClock(cohort) if cohort.schedule else None
        self.world, self.names = world, cohort.names
        self.profile = self._clock.profile if self._clock else cohort.profile
        self._has_pump, self._insulin = setup.therapy != "pens", setup.insulin
        self._name_keys, self._repeats = text_keys(cohort.names), np.array(repeats, dtype=np.int64)
        if not scenarios and any(world.scenario.patients):
            scenarios = world.scenario.for_patients(cohort.names)
        self._events = EventSchedule(
            scenarios or [world.scenario],
            cohort.parameters.get("weight", cohort.profile.weight_kg),
            world.n_steps * world.step_min,
            world.model.ports,
        )
        self._faults = self._events.levels if self._events.has_faults else None
        pump = setup.pump if self._has_pump else None
        self._person = _open_person(
            world, cohort, scenarios or [world.scenario], self._events, self._starts
        )
        # A person's doses and infusion set act on the pump as faults do.
        self._on_pump = self._events.levels if self._person else self._faults
        self._delivery = Delivery(pump, setup.pen, setup.long_acting_pen, slots)
        self.dose_limits = Dose(*self._delivery.limits)
        self._sensing = Sensing(setup.sensor, slots)
        everyone = Patients(world.model, cohort.names, cohort.parameters)
        minutes = world.n_steps * world.step_min
        self._driven = DrivenInputs(everyone, scenarios or [world.scenario], minutes)
        self._inputs = aligned_zeros(len(self._driven.rests), world.interval_min, slots)
        self._inputs[:] = self._driven.rests[:, None]
        self.units = world.recorded
        self.recorded = np.zeros((len(self.units), slots))
        self.request = aligned_zeros(len(Dose._fields), slots)
        self._allowed_doses = 0

        per_step = world.step_min // world.interval_min
        self.samples = aligned_zeros(per_step, traces.SAMPLE_ROWS + len(self.units), slots)
        self.seen = aligned_zeros(READINGS + per_step, slots)
        self.minute = np.zeros(slots, dtype=np.int64)
        self.failed = np.zeros(slots, dtype=np.int8)
        self.active = np.zeros(slots, dtype=bool)
        self.minute_of_day = self._starts % DAY_MIN
        seen, exercise = self.seen, self._events.levels[events.ANNOUNCED_EXERCISE]
        clocks = self.minute, self.minute_of_day
        self.view = Observation._make(
            [seen[-1], *seen[:READINGS], *clocks, seen[READINGS:], exercise]
        )

        self.engine = open_engine(world.engine, everyone)
        self._driven.connect(self.engine)
        for port in self._events.ports:
            self.engine.connect(port)
        self._fmus = _open_fmus(world, cohort) if setup.fmu_devices else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.close()
        if self._fmus:
            self._fmus.close()

    def reset(self, seed: int) -> Observation:
        """Start every slot's run."""
        slots = len(self.active)
        self.restart(np.ones(slots, dtype=bool), np.full(slots, seed), np.zeros(slots, np.int64))
        return self.observe()

    def restart(self, which: Mask, seeds: Integers, episodes: Integers) -> None:
        """Start the chosen slots afresh. Each episode of a seed has its own meals and noise."""
        (slots,) = which.nonzero()
        keys = np.zeros(len(which), dtype=np.uint64)
        keys[slots] = run_keys(
            self._name_keys[slots], self._repeats[slots], seeds[slots], episodes[slots]
        )
        self.minute[slots], self.failed[slots], self.active[slots] = 0, 0, True
        self.minute_of_day[slots] = self._starts[slots] % DAY_MIN
        self._follow_schedules()
        self.engine.reset(which)
        self._events.reset(which, keys)
        self._driven.reset(which, keys)
        if self.units:
            # A variable may follow an input at once, and those of the last episode are over.
            self._inputs[:, :, slots] = self._driven.rests[:, None, slots]
            self._read_recorded()
        self._delivery.reset(slots)
        glucose, reading = self.engine.glucose_mg_dl, self._sensing.reading_mg_dl
        if self._fmus:
            self._fmus.reset(which, keys, glucose)
        self._sensing.reset(slots, keys, self._sensed_mg_dl, self._faults)
        if self._person:
            self._person.reset(which, keys, glucose, reading, self._events.levels)
        self.seen[:READINGS, slots] = 0
        self.seen[ANNOUNCED, slots] = self._events.levels[events.ANNOUNCED, slots]
        self.seen[READINGS:, slots] = reading[slots]

    def step(self, dose: Dose) -> Observation:
        self.advance(dose)
        return self.observe()

    def set_inputs(self, values: Mapping[str, Any]) -> None:
        """Hold these inputs of the model, until the next call or the next dose."""
        self._driven.ask(values, self.active, self.engine)

    def advance(self, dose: Dose | None = None) -> None:
        """Give the dose, or what `request` holds, and move on one step.

        A refused dose changes nothing.
        """
        request, active, minute, inputs = self.request, self.active, self.minute, self._inputs
        try:
            if dose is not None:
                request[0], request[1], request[2], request[3] = dose
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Each part of a dose must be a number, or {len(active)} of them: {error}."
            ) from None
        if (flags := self._screen()) & ~self._allowed_doses:
            self._admit(flags)
        if dose is not None and (self._driven.has_any or isinstance(dose, DoseWithInputs)):
            self.set_inputs(getattr(dose, "inputs", {}))
        driven = self._driven if self._driven.has_any else None

        levels, fmus, person = self._events.levels, self._fmus, self._person
        conditions, is_later = self.conditions, False
        for sample, open_sample, deliver, play, move_clocks, read, act, close_sample in self._calls:
            if is_later:
                request[delivery.BOLUS :] = 0
            is_later = True
            open_sample()
            if self.units:
                sample[traces.SAMPLE_ROWS :] = np.where(active, self.recorded, np.nan)
            if driven:
                driven.clear(inputs)
            if conditions:
                conditions.before(levels, person.flow if person else None, sample)
            deliver()
            if fmus:
                fmus.deliver(active, self._on_pump, inputs, sample)
            play()
            if driven:
                driven.add(minute, active, inputs, sample)
            if conditions:
                conditions.after(inputs, sample)
            if fmus:
                fmus.serve(active, inputs, sample, levels)
            self.engine.advance(inputs, active)
            if self.units:
                self._read_recorded()
            if fmus:
                fmus.sense(self.engine.glucose_mg_dl, inputs.shape[1], active)
            move_clocks()
            read()
            if act:
                act()
            close_sample()
        if self._clock or self.world.changes:
            self._follow_schedules()

    @cached_property
    def _screen(self) -> Callable[[], int]:
        return self._delivery.screener(self.request, self.active)

    @cached_property
    def _calls(self) -> list[_Calls]:
        active, minute, inputs, person = self.active, self.minute, self._inputs, self._person
        glucose, reading = self.engine.glucose_mg_dl, self._sensing.reading_mg_dl
        levels, clocks = self._events.levels, (minute, self.minute_of_day)
        move_clocks = bound(_move_clocks, glucose, inputs.shape[1], *clocks, active, self.failed)
        read = self._sensing.reader(minute, self._sensed_mg_dl, self._faults)
        return [
            _Calls(
                sample,
                bound(_open_sample, glucose, reading, active, sample),
                self._delivery.deliverer(self.request, active, self._on_pump, inputs, sample),
                self._events.player(minute, active, inputs, sample),
                move_clocks,
                read,
                person.actor(minute, active, glucose, reading, levels, sample) if person else None,
                bound(_close_sample, index, sample, levels, reading, active, self.seen),
            )
            for index, sample in enumerate(self.samples)
        ]

    @property
    def _sensed_mg_dl(self) -> Floats:
        glucose = self.engine.glucose_mg_dl
        return self._fmus.sensed(glucose) if self._fmus else glucose

    def _read_recorded(self) -> None:
        for row, name in enumerate(self.units):
            self.recorded[row] = self.engine.read(name)

    def _follow_schedules(self) -> None:
        """Take up the settings of this time of day, and the therapy of this day."""
        is_new = self._clock is not None and self._clock.move_to(self.minute_of_day)
        if self.world.changes:
            setup, now = self.world.setup, self.minute.max()
            _, therapy, insulin = max(each for each in self.world.changes if each.minute <= now)
            if (therapy == "pump") != self._has_pump:
                is_new, self._has_pump = True, therapy == "pump"
                pump = setup.pump if self._has_pump else None
                self.dose_limits = Dose(*self._delivery.use(pump, setup.pen, setup.long_acting_pen))
                vars(self).pop("_calls", None)
            if insulin != self._insulin:
                self._change_insulin(insulin)
        if is_new and self._person:
            self._person.prescribe(self.profile, has_pump=self._has_pump)

    def _change_insulin(self, insulin: str) -> None:
        from cosim.engines.lockstep.engine import LockstepEngine

        cohort = self.world.using(insulin=insulin).patients(self._patients)
        engine = LockstepEngine(Patients(self.world.model, cohort.names, cohort.parameters))
        engine.reset(np.ones(len(cohort), dtype=bool))
        engine.carry_on_from(cast(LockstepEngine, self.engine))
        self.engine, self._insulin = engine, insulin
        vars(self).pop("_calls", None)  # They hold the old engine's glucose.

    def observe(self) -> Observation:
        """Return copies, which a controller may keep or change."""
        seen = self.seen.copy()
        return Observation(
            seen[-1].copy(),
            seen[ANNOUNCED],
            seen[BASAL],
            seen[BOLUS],
            seen[LONG_ACTING],
            seen[GLUCAGON],
            self.minute.copy(),
            self.minute_of_day.copy(),
            seen[READINGS:],
            self._events.levels[events.ANNOUNCED_EXERCISE].copy(),
        )

    def snapshot(self) -> Snapshot:
        """Return the present state of every slot: patient, devices, events and random streams."""
        if self._fmus:
            raise cannot_copy("A run with an FMU as a device")
        if self.world.changes:
            raise InputError("A run whose therapy changes cannot be copied. Repeat it instead.")
        return Snapshot(self._origin, super().snapshot())

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot of this master, or of one that was made in the same way."""
        super().restore(state_of(snapshot, self._origin))

    def __getstate__(self) -> tuple[Any, ...]:
        # A plain copy would turn the views that the parts share into separate arrays.
        return self.snapshot(), self.world, self._patients, self._repeats, self._scenarios

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Master.__init__(self, *state[1:])
        self.restore(state[0])

    @cached_property
    def _origin(self) -> str:
        world, cohort = self.world, self.world.cohort.take(self._patients)
        settings = [getattr(world.setup, key) for key in Setup.model_fields if key != "cohort"]
        parts = (settings, world.model.digest, world.engine, world.scenario, self._scenarios)
        digest = hashlib.sha256(repr((parts, cohort.names, list(cohort.parameters))).encode())
        for values in (
            self._repeats,
            *cohort.parameters.values(),
            *vars(cohort.profile).values(),
            *cohort.traits.values(),
            *cohort.schedule.values(),
        ):
            digest.update(values.tobytes())
        return digest.hexdigest()

    def _admit(self, flags: int) -> None:
        if flags & delivery.REFUSED:
            is_bad = ~((self.request >= 0) & np.isfinite(self.request)) & self.active
            kind, slot = np.argwhere(is_bad)[0]
            raise InputError(
                f"The dose for patient '{self.names[slot]}' at minute {self.minute[slot]} has "
                f"{Dose._fields[kind]} = {self.request[kind, slot]:g}. "
                "A dose must be a finite number, 0 or more."
            )
        if flags & delivery.NO_PUMP:
            raise InputError(
                "A basal rate was asked for, but pens cannot give one. "
                'Set therapy = "pump", or dose with bolus_u and long_acting_u.'
            )
        for kind, port in _OPTIONAL_DOSES.items():
            if flags & 1 << kind:
                if port not in self.world.model.ports:
                    raise InputError(
                        f"{Dose._fields[kind]} was asked for, but {self.world.model.name} has no "
                        f"'{port}' input. Choose another model or controller."
                    )
                self.engine.connect(port)
                self._allowed_doses |= 1 << kind


def _open_person(
    world: World,
    cohort: Cohort,
    scenarios: Sequence[Scenario],
    schedule: EventSchedule,
    starts: Integers,
) -> "Person | None":
    if not any(scenario.habits for scenario in scenarios):
        return None
    from cosim.cohorts.people import habits_of
    from cosim.scenarios.person import Person

    kind: Callable[..., Person] = Person
    if len({scenario.replay for scenario in scenarios}) > 1:
        raise InputError("A replay cannot run beside other scenarios. Give it a run of its own.")
    if replay := scenarios[0].replay:
        from cosim.scenarios.replay import Replay

        kind = partial(Replay, replay, cohort, world.days)
    return kind(
        habits_of(cohort),
        [scenario.habits for scenario in scenarios],
        cohort.profile,
        start_minute=starts,
        interval_min=world.interval_min,
        end_minute=world.n_steps * world.step_min,
        has_pump=world.setup.therapy != "pens",
        treatment_channel=schedule.treatment_channel,
    )


def _open_fmus(world: World, cohort: Cohort) -> "FmuDevices":
    from cosim.devices.from_fmus import FmuDevices

    return FmuDevices(world.setup.fmu_devices, cohort, world.scenario.start)


@compiled
def run_keys(names: Keys, repeats: Integers, seeds: Integers, episodes: Integers) -> Keys:
    keys = names.copy()
    for slot in range(len(keys)):
        keys[slot] = branch(branch(branch(names[slot], seeds[slot]), repeats[slot]), episodes[slot])
    return keys


@in_place
def _open_sample(glucose: Floats, reading: Floats, active: Mask, sample: Floats) -> None:
    for row, source in enumerate((glucose[0], glucose[1], reading)):
        for slot in range(len(active)):
            sample[row, slot] = select(active[slot], source[slot], math.nan)


@in_place
def _move_clocks(
    glucose: Floats,
    minutes: int,
    minute: Integers,
    clock: Integers,
    active: Mask,
    failed: NDArray[np.int8],
) -> None:
    for slot in range(len(active)):
        later = clock[slot] + minutes * active[slot]
        clock[slot] = later - DAY_MIN * (later >= DAY_MIN)
    outside = 0
    for slot in range(len(active)):
        minute[slot] += minutes * active[slot]
        plasma = glucose[0, slot]
        outside += active[slot] & ((plasma < traces.LOWEST_MG_DL) | (plasma > traces.HIGHEST_MG_DL))
    for slot in range(len(active) if outside else 0):
        side = (glucose[0, slot] > traces.HIGHEST_MG_DL) - (glucose[0, slot] < traces.LOWEST_MG_DL)
        if active[slot] and side:
            failed[slot], active[slot] = side, False


@in_place
def _close_sample(
    index: int, sample: Floats, levels: Floats, reading: Floats, active: Mask, seen: Floats
) -> None:
    amounts = (
        levels[events.ANNOUNCED],
        sample[traces.KNOWN_BASAL],
        sample[traces.KNOWN_BOLUS],
        sample[traces.LONG_ACTING],
        sample[traces.GLUCAGON],
    )
    for row, amount in enumerate(amounts):
        for slot in range(len(active)):
            seen[row, slot] = amount[slot] + select(index > 0, seen[row, slot], 0.0)
    for slot in range(len(active)):
        seen[READINGS + index, slot] = select(active[slot], reading[slot], math.nan)
