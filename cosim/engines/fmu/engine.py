"""Steps an FMU for each patient: in this process if it was compiled here, else in a worker."""

import math
import weakref
from itertools import groupby
from typing import Any

import numpy as np

from cosim.arrays import Floats, Mask, PerPatient
from cosim.engines.protocol import Engine, Patients, cannot_copy
from cosim.engines.rest import RESTLESS, bring_to_rest
from cosim.engines.variables import computed_starts, own_inputs, own_rests, variables_of
from cosim.errors import InputError, SimulationError
from cosim.fmu.calls import CallError, Selection
from cosim.fmu.description import Interface, read_fmu
from cosim.fmu.instance import choose_pace
from cosim.fmu.library import TOLERANCE, Library, Runner
from cosim.fmu.worker import HostedFmus
from cosim.models.interface import INPUTS, OUTPUTS, REQUIRED_INPUTS
from cosim.models.model import Port
from cosim.processes import report_progress

REFERENCE_TOLERANCE = 1e-10


class LocalEngine(Engine):
    """Steps one instance of an FMU for each patient, in this process."""

    def __init__(self, patients: Patients, library: Library) -> None:
        self._patients, self._model, self._names = patients, patients.model, patients.names
        self._library = library
        self._free = weakref.finalize(self, library.close)
        self._free.atexit = False

        ports, slots = self._model.ports, len(self._names)
        self._outputs = Selection(library.fmu.variable(ports[port].variable) for port in OUTPUTS)
        self._output_scales = np.array([[ports[port].scale] for port in OUTPUTS])
        inputs = {
            port: library.fmu.variable(ports[port].variable) for port in INPUTS if port in ports
        }
        rest = {port: INPUTS[port].rest * ports[port].scale for port in inputs}
        # A model may derive its steady state from the start values of its inputs.
        computed = computed_starts(patients)
        self._parameters = {**patients.parameters, **computed}
        declared = variables_of(self._model)  # An FMU that was built here starts at the basal rate.
        starts = {port: declared[v.name].start for port, v in inputs.items()}
        self._resting = {v.name: rest[port] for port, v in inputs.items() if not starts[port]}
        apart = [
            p for p, v in inputs.items() if v.name in computed or starts[p] not in (0, rest[p])
        ]
        self._to_rest = Selection(inputs[port] for port in apart), [rest[port] for port in apart]
        own = {name: Port(name) for name in own_inputs(self._model)}
        self._ports, self._order = {**ports, **own}, [*INPUTS, *own]
        self._own_rests = own_rests(patients)
        self._drive(set(REQUIRED_INPUTS))

        time_unit_s = self._model.time_unit_s
        self._longest_min, self._splits = choose_pace(library.fmu, library.interface, time_unit_s)
        self._minute = 60 / time_unit_s

        self._minutes = [0] * slots
        self._is_stopped = np.ones(slots, dtype=bool)
        self.glucose_mg_dl = np.full((len(OUTPUTS), slots), np.nan)
        try:
            self._instances = [library.instantiate() for _ in range(slots)]
            self._pool = library.memory_pool() if slots else None
        except BaseException:
            self.close()
            raise

    def _drive(self, connected: set[str]) -> None:
        ports = [self._ports[port] for port in self._order if port in connected]
        self._connected = connected
        self._rows = np.flatnonzero([port in connected for port in self._order])
        self._inputs = Selection(self._library.fmu.variable(port.variable) for port in ports)
        self._input_scales = np.array([port.scale for port in ports])
        self._held: list[list[float] | None] = [None] * len(self._names)

    def connect(self, port: str) -> None:
        if port not in self._connected and port in self._ports:
            self._drive(self._connected | {port})

    def reset(self, which: Mask) -> None:
        self._check_open()
        self._library.unpack()  # Without its files, an OpenModelica FMU falls back to Euler.
        for slot in np.flatnonzero(which).tolist():
            report_progress()
            self._is_stopped[slot] = True
            try:
                self._start(slot)
            except CallError as error:
                kind = SimulationError if self._library.is_corrupt else InputError
                raise kind(
                    f"{self._model.name} cannot start patient '{self._names[slot]}': {error} "
                    "Check that the parameters allow a steady state."
                ) from None
            self._minutes[slot], self._held[slot], self._is_stopped[slot] = 0, None, False
        if (
            self._model.starts_at_rest
            and (restless := bring_to_rest(self, self._model, which, self._own_rests)).any()
        ):
            raise InputError(
                f"{self._model.name} cannot start patient '{self._names[restless.argmax()]}': "
                f"{RESTLESS}."
            )

    def _start(self, slot: int) -> None:
        instance = self._instances[slot]
        values = {name: float(column[slot]) for name, column in self._parameters.items()}
        with self._library:
            instance.start(self._resting | values)
            instance.finish_start()
            glucose = instance.get(self._outputs)
            if not math.isfinite(sum(glucose)):
                raise CallError("its glucose is not a finite number")
        self.glucose_mg_dl[:, slot] = glucose / self._output_scales[:, 0]

    def advance(self, inputs: Floats, active: Mask) -> None:
        self._check_open()
        if len(inputs) < max(len(INPUTS), self._rows[-1] + 1) or inputs.shape[2] != len(
            self._names
        ):
            raise ValueError(f"inputs has the shape {inputs.shape}, not (port, minute, slot)")
        slots = active.nonzero()[0]
        if not len(slots):
            return
        if self._is_stopped[slots].any():
            name = self._names[slots[self._is_stopped[slots].argmax()]]
            raise SimulationError(f"{self._model.name}: patient '{name}' needs a reset to go on.")
        driven = inputs[self._rows].T[slots] * self._input_scales  # (slot, minute, port)
        try:
            glucose = self._advance_each(slots.tolist(), driven)
        except BaseException:
            self._is_stopped[slots] = True  # Some have moved on, and some have not.
            raise
        self.glucose_mg_dl[:, slots] = np.array(glucose).T / self._output_scales

    def _advance_each(self, slots: list[int], driven: Floats) -> list[list[float]]:
        glucose: list[list[float]] = []
        try:
            with self._library:
                mark = self._pool and self._pool.mark()
                for slot, by_minute in zip(slots, driven.tolist(), strict=True):
                    glucose.append(self._advance_one(slot, by_minute))
                    if self._pool:
                        self._pool.drop_since(mark)
        except CallError as error:
            slot = slots[len(glucose)]
            raise SimulationError(
                f"{self._model.name} stopped for patient '{self._names[slot]}' "
                f"after minute {self._minutes[slot]}: {error}"
            ) from None
        return glucose

    def _advance_one(self, slot: int, by_minute: list[list[float]]) -> list[float]:
        instance = self._instances[slot]
        if not self._minutes[slot] and self._to_rest[1]:
            instance.set(*self._to_rest)
        # Most steps have steady inputs, and grouping them would take as long as a small FMU does.
        if by_minute and by_minute.count(by_minute[0]) == len(by_minute):
            runs = [(by_minute[0], len(by_minute))]
        else:
            runs = [(values, len(list(equal))) for values, equal in groupby(by_minute)]
        for values, left in runs:
            if values != self._held[slot]:
                if not math.isfinite(sum(values)):  # Some FMUs turn NaN into a clean zero.
                    raise CallError(f"its inputs {values} are not finite numbers")
                instance.set(self._inputs, values)
                self._held[slot] = values
            while left:
                report_progress()
                minutes = left if left < self._longest_min else self._longest_min
                now = self._minutes[slot]
                if self._splits == 1:
                    instance.step(now * self._minute, minutes * self._minute)
                else:
                    size = self._minute / self._splits
                    for index in range(now * self._splits, (now + 1) * self._splits):
                        instance.step(index * size, size)
                self._minutes[slot] = now + minutes
                left -= minutes
        glucose = instance.get(self._outputs)
        if not math.isfinite(glucose[0] + glucose[1]):
            raise CallError("its glucose is no longer a finite number")
        return glucose

    def read(self, variable: str) -> PerPatient:
        """Slots that are waiting for a reset read as NaN."""
        self._check_open()
        selection = Selection([self._library.fmu.variable(variable)])
        values = np.full(len(self._names), np.nan)
        try:
            with self._library:
                for slot in np.flatnonzero(~self._is_stopped).tolist():
                    report_progress()
                    (values[slot],) = self._instances[slot].get(selection)
        except CallError as error:
            raise SimulationError(f"{self._model.name} cannot give '{variable}': {error}") from None
        return values

    def snapshot(self) -> Any:
        _check_saves_state(self._library)
        self._check_open()
        states = []
        with self._library:
            for instance, is_stopped in zip(self._instances, self._is_stopped, strict=True):
                report_progress()
                states.append(None if is_stopped else instance.snapshot())
        return self._connected, self.glucose_mg_dl.copy(), [*self._minutes], states

    def restore(self, snapshot: Any) -> None:
        _check_saves_state(self._library)
        self._check_open()
        connected, glucose, minutes, states = snapshot
        for slot, state in enumerate(states):
            report_progress()
            needs_start, self._is_stopped[slot] = self._is_stopped[slot], True
            if state is not None:
                if needs_start:
                    self._start(slot)
                with self._library:
                    self._instances[slot].restore(state)
                self._is_stopped[slot] = False
        self._drive(connected)
        self.glucose_mg_dl[:], self._minutes = glucose, [*minutes]

    __setstate__ = restore

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalEngine, (self._patients, self._library.unloaded()), self.snapshot()

    def close(self) -> None:
        self._free()

    def _check_open(self) -> None:
        if not self._free.alive:  # A freed instance would crash the process.
            raise SimulationError(f"The engine for {self._model.name} is closed.")


def _check_saves_state(library: Library) -> None:
    if not library.saves_state:
        raise cannot_copy(
            "An FMU engine",
            "This FMU cannot serialise it, as one from `glucofmu build --portable` can. ",
        )


class _InWorker(LocalEngine):
    def move(
        self, connected: set[str], method: str, *arguments: Any
    ) -> tuple[Floats, InputError | None]:
        for port in connected:
            self.connect(port)
        try:
            getattr(self, method)(*arguments)
        except InputError as refusal:  # The slots before the refused one have been reset.
            return self.glucose_mg_dl, refusal
        return self.glucose_mg_dl, None


class HostedEngine(Engine):
    """Runs a `LocalEngine` in a worker process, for a binary that was not compiled here."""

    def __init__(self, patients: Patients, library: Library) -> None:
        self._patients, self._library = patients, library
        self._connected: set[str] = set()
        self.glucose_mg_dl = np.full((len(OUTPUTS), len(patients.names)), np.nan)
        self._hosted = HostedFmus(patients.model.name, [library], _InWorker, patients, library)

    def _move(self, method: str, *arguments: Any) -> None:
        self.glucose_mg_dl[:], refusal = self._hosted.call(
            "move", self._connected, method, *arguments
        )
        if refusal:
            raise refusal

    def reset(self, which: Mask) -> None:
        self._hosted.restart()
        self._move("reset", which)

    def connect(self, port: str) -> None:
        self._connected.add(port)

    def advance(self, inputs: Floats, active: Mask) -> None:
        self._move("advance", inputs, active)

    def read(self, variable: str) -> PerPatient:
        return self._hosted.call("read", variable)

    def snapshot(self) -> Any:
        _check_saves_state(self._library)
        return {*self._connected}, self._hosted.call("snapshot")

    def restore(self, snapshot: Any) -> None:
        _check_saves_state(self._library)
        self._hosted.restart()
        self._connected = {*snapshot[0]}
        self._move("restore", snapshot[1])

    __setstate__ = restore

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._patients, self._library), self.snapshot()

    def close(self) -> None:
        self._hosted.close()


def open_fmu_engine(
    patients: Patients,
    library: Runner = "fmpy",
    *,
    interface: Interface | None = None,
    tolerance: float = TOLERANCE,
) -> Engine:
    """Return an engine with an instance of the model's FMU in each slot, building it if need be.

    `interface` overrides the choice between Co-Simulation and Model Exchange. `tolerance` is the
    relative one of the Model Exchange solver; a Co-Simulation FMU is told it, and may ignore it.
    """
    model = patients.model
    patients.checked_parameters()
    fmu = read_fmu(model.binary.ensure())
    unloaded = Library(
        fmu, interface or getattr(model.binary, "interface", None), library, tolerance
    )
    return (LocalEngine if model.trusted else HostedEngine)(patients, unloaded)


def open_reference_engine(patients: Patients) -> Engine:
    """Return the slow engine that the others are measured against.

    It solves the FMU as Model Exchange at a tight tolerance, restarting at every jump of an input.
    """
    return open_fmu_engine(patients, interface="model-exchange", tolerance=REFERENCE_TOLERANCE)
