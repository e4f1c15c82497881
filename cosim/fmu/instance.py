"""One running instance of an FMU, for any FMI version and interface, and the size of its steps."""

import ctypes
import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cosim.errors import InputError
from cosim.fmu.calls import CallError, Calls, EndRequestError, Selection, console
from cosim.fmu.description import Fmu, Interface, open_archive
from cosim.processes import report_progress

_MOST_EVENTS = 10_000  # In one step, and rounds in one event.
_LONGEST_MIN = 15  # An FMU's solver may give up after a set number of its own steps in one call.
_SHORTEST_S = 0.01
EULER_SPLITS = 30  # About 0.03 mg/dL of error, where one step per reading costs 4.


_Key = ctypes.c_ulong if sys.platform == "darwin" else ctypes.c_uint
_CONDITIONS = re.compile(r"zeroCrossingDescription\(.*?res\[\] = \{(.*?)\};", re.DOTALL)
_NAME = re.compile(r"(?<![\w.])[A-Za-z_$][\w.$]*")
_PARENT = ctypes.create_string_buffer(4096)


class Instance(ABC):
    """Call `start`, `finish_start`, then `set`, `step` and `get` in turn; `start` again to reset.

    Between `start` and `finish_start`, `set` and `get` exchange coupled values. Afterwards the
    standard forbids a Co-Simulation `get` that follows a `set` with no `step` between.
    Times are in the FMU's own unit. Failures raise `CallError`.
    """

    def __init__(self, fmu: Fmu, calls: Calls, tolerance: float) -> None:
        self._fmu = fmu
        self._calls = calls
        self._tolerance = tolerance
        self._is_fresh = True
        self._is_started = False

    def start(self, values: Mapping[str, float | str], time: float = 0.0) -> None:
        """Go to initialisation mode, with these parameters and inputs; the rest are as exported."""
        numbers = {name: value for name, value in values.items() if not isinstance(value, str)}
        for name, value in numbers.items():
            if not (variable := self._fmu.variable(name)).is_real and value % 1:
                raise InputError(
                    f"{self._fmu.path.name}: '{name}' is of type {variable.type}, so it cannot "
                    f"be {value:g}. Give it a whole number."
                )
        inputs = [name for name in numbers if self._fmu.variables[name].causality == "input"]
        self._is_started = False
        with console:
            if not self._is_fresh:
                self._calls.reset()
            console.clear()
            self._is_fresh = False
            for name in values.keys() - numbers.keys():
                self._calls.set_text(self._fmu.texts[name], str(values[name]))
            self._assign([name for name in numbers if name not in inputs], numbers)
            self._calls.enter_initialization(self._tolerance, time)
            self._assign(inputs, numbers)  # FMI 2 allows inputs no sooner.

    def _assign(self, names: list[str], values: Mapping[str, float]) -> None:
        if names:
            selection = Selection(self._fmu.variables[name] for name in names)
            self._calls.set(selection, [values[name] for name in names])

    def finish_start(self) -> None:
        with console:
            self._calls.exit_initialization()
        self._is_started = True

    def set(self, selection: Selection, values: Sequence[float]) -> None:
        self._calls.set(selection, values)

    def get(self, selection: Selection) -> list[float]:
        return self._calls.get(selection)

    def get_text(self, name: str) -> str:
        return self._calls.get_text(self._fmu.texts[name])

    def snapshot(self) -> Any:
        """Return the state of a started instance, if its `Library` `saves_state`."""
        return self._calls.save_state()

    def restore(self, snapshot: Any) -> None:
        """Put a started instance in the state of any instance of this FMU."""
        self._calls.load_state(snapshot)

    @abstractmethod
    def step(self, time: float, size: float) -> None:
        """Move on by `size` from `time`, which is where the last step ended."""

    def step_in_parts(self, parts: int, time: float, size: float) -> None:
        for part in range(parts):
            report_progress()
            self.step(time + part * size / parts, size / parts)

    def release(self, *, terminate: bool) -> None:
        """Free the instance. Its `Library` calls this, once."""
        try:
            if terminate and self._is_started:
                self._calls.terminate()
        finally:
            self._calls.free()


class CoSimulation(Instance):
    def step(self, time: float, size: float) -> None:
        self._calls.do_step(time, size)


class ModelExchange(Instance):
    """Solved here, with state and time events located."""

    _in_event = False
    _next_event_time = math.inf

    def finish_start(self) -> None:
        with console:
            super().finish_start()
            self._settle()

    def set(self, selection: Selection, values: Sequence[float]) -> None:
        if self._is_started and not self._in_event:
            self._calls.enter_event_mode()
            self._in_event = True
        self._calls.set(selection, values)

    def get(self, selection: Selection) -> list[float]:
        if self._is_started and self._in_event:
            self._settle()
        return self._calls.get(selection)

    def snapshot(self) -> Any:
        if self._in_event:  # An FMU's state need not include its mode.
            self._settle()
        return super().snapshot(), self._next_event_time

    def restore(self, snapshot: Any) -> None:
        if self._in_event:
            self._settle()
        super().restore(snapshot[0])
        self._next_event_time = snapshot[1]

    def step(self, time: float, size: float) -> None:
        if self._in_event:
            self._settle()
        end = time + size
        rounding = 1e-13 * max(abs(end), size)
        for _ in range(_MOST_EVENTS):
            stop = self._next_event_time if self._next_event_time < end + rounding else end
            steps = self._integrate(time, stop, rounding)
            for time, crossed in steps:
                # This is where an FMU records the past for a delay, or asks for other states.
                asked, terminate = self._calls.complete_integrator_step()
                if terminate:
                    raise EndRequestError
                if crossed or asked or time >= self._next_event_time:
                    self._calls.enter_event_mode()
                    self._settle()
                    break
            if time >= end - rounding:
                return
        raise CallError(f"it had more than {_MOST_EVENTS:,} events in one step")

    def _integrate(self, time: float, stop: float, rounding: float) -> Iterable[tuple[float, bool]]:
        from cosim.fmu.through_fmpy import shared_solver

        if stop - time <= rounding:  # Too short a way for CVODE.
            self._calls.set_time(max(time, stop))
            return [(max(time, stop), False)]
        solver = shared_solver(self._fmu.n_states, self._fmu.n_indicators, self._tolerance)
        stepwise = self._fmu.offers["model-exchange"].sees_every_step
        return solver.integrate(self._calls, time, stop, stepwise=stepwise)

    def _settle(self) -> None:
        for _ in range(_MOST_EVENTS):
            again, terminate, self._next_event_time = self._calls.update_discrete_states()
            if terminate:
                raise EndRequestError
            if not again:
                self._calls.enter_continuous_time_mode()
                self._in_event = False
                return
        raise CallError("its discrete states never settled at an event")


class Pace(NamedTuple):
    """At least one of the two is 1."""

    longest_min: int = 1  # How many equal minutes may share a step.
    splits: int = 1  # Steps in each minute.


def choose_pace(fmu: Fmu, interface: Interface, time_unit_s: float) -> Pace:
    """Follow the step that the FMU proposes: a simple one is only exact on short steps."""
    if interface == "model-exchange":
        return Pace(_LONGEST_MIN)
    if steps_by_euler(fmu):
        return Pace(splits=EULER_SPLITS)
    step_s = proposed_step_s(fmu, time_unit_s)
    if step_s >= 60 and fmu.offers[interface].variable_step:
        return Pace(int(min(step_s / 60 + 1e-6, _LONGEST_MIN)))
    return Pace(splits=splits_of(60, fmu, interface, time_unit_s))


def proposed_step_s(fmu: Fmu, time_unit_s: float) -> float:
    """OpenModelica proposes the spacing of its plots, which says nothing of its solver."""
    return fmu.step * time_unit_s if fmu.step and not is_from_openmodelica(fmu) else math.inf


def splits_of(span_s: float, fmu: Fmu, interface: Interface, time_unit_s: float) -> int:
    """Return the fewest equal steps that fill the span and are no longer than the FMU proposes."""
    step_s = proposed_step_s(fmu, time_unit_s)
    if interface == "model-exchange" or step_s * (1 + 1e-3) >= min(span_s, 60):
        return 1
    if fmu.offers[interface].internal_step and (step_s < 1 or not divides(step_s, span_s)):
        return 1  # It cuts the span into its own steps.
    if step_s < _SHORTEST_S * (1 - 1e-3):
        other = "Run it as Model Exchange, or export" if len(fmu.offers) > 1 else "Export"
        raise InputError(
            f"{fmu.path} proposes a step of {step_s:g} s, and the shortest that is followed is "
            f"{_SHORTEST_S:g} s. Check its time unit. {other} it with a longer step."
        )
    return round(span_s / step_s) if divides(step_s, span_s) else math.ceil(span_s / step_s)


def divides(step: float, span: float) -> bool:
    """Whether whole steps fill `span` to a thousandth. Descriptions round steps such as 1/60."""
    count = span / step
    return count > 0 and abs(count - round(count)) <= 1e-3 * count


def is_from_openmodelica(fmu: Fmu) -> bool:
    return fmu.tool.startswith("OpenModelica")


def steps_by_euler(fmu: Fmu) -> bool:
    """Whether `doStep` is one Euler step, as it is unless the export asked for a solver."""
    has_flags = any(name.endswith("_flags.json") for name in fmu.files)
    return is_from_openmodelica(fmu) and fmu.n_states > 0 and not has_flags


@lru_cache(maxsize=32)
def misses_events(fmu: Fmu) -> bool:
    """Whether `doStep` would see an event late: it checks conditions only at its two ends.

    That is exact for conditions on inputs and parameters alone, which the FMU's sources list.
    """
    if not is_from_openmodelica(fmu) or not fmu.n_indicators:
        return False
    with open_archive(fmu.path) as archive:
        source = b"".join(archive.read(n) for n in archive.namelist() if n.endswith("_05evt.c"))
    conditions = _CONDITIONS.search(source.decode(errors="replace"))
    steady = {"and", "or", "not", *fmu.with_causality("input", "parameter", "calculatedParameter")}
    return not conditions or not set(_NAME.findall(conditions[1])) <= steady


class _PoolState(ctypes.Structure):
    _fields_ = (("block", ctypes.c_void_p), ("used", ctypes.c_size_t))


class MemoryPool:
    """Where the runtime piles up array temporaries, by kilobytes at each step."""

    def __init__(self, binary: ctypes.CDLL) -> None:
        self.mark = binary.omc_util_get_pool_state
        self.mark.restype = _PoolState
        self.drop_since = binary.omc_util_restore_pool_state


@cache
def memory_pool(binary: ctypes.CDLL) -> MemoryPool | None:
    return MemoryPool(binary) if hasattr(binary, "omc_util_get_pool_state") else None


@contextmanager
def sharing_thread_key(binary: ctypes.CDLL) -> Iterator[None]:
    """Surround an instantiation, which would take one of the process's 1,024 keys for good."""
    if sys.platform == "win32" or not hasattr(binary, "mmc_thread_data_key"):
        yield
        return
    c, shared = _shared_key()
    key = _Key.in_dll(binary, "mmc_thread_data_key")
    key.value = shared.value
    # An instance puts its own data under the key during a call only if it found a parent's there.
    c.pthread_setspecific(shared, _PARENT)
    try:
        yield
    finally:
        if key.value != shared.value:
            c.pthread_key_delete(key)
            key.value = shared.value


@cache
def _shared_key() -> tuple[ctypes.CDLL, "ctypes.c_uint | ctypes.c_ulong"]:
    c, key = ctypes.CDLL(None), _Key()
    c.pthread_key_create(ctypes.byref(key), None)
    return c, key
