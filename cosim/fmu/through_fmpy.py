"""FMI 2 and 3 calls through FMPy, and its CVODE for the states of a Model Exchange FMU."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_bool, c_double, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import fmpy
from fmpy import fmi1, fmi2, fmi3, sundials
from fmpy.logging import addLoggerProxy
from fmpy.sundials.libraries import sundials_cvode

from cosim.fmu.calls import (
    DISCARD,
    TERMINATED,
    WARNING,
    CallError,
    Calls,
    Doubles,
    EndRequestError,
    Selection,
    Update,
    console,
    failure,
)
from cosim.fmu.description import Fmu, Interface, Variable

_MOST_STEPS = 200_000
_CV_ONE_STEP = 2


def _log_fmi2(environment: Any, name: bytes, status: int, category: bytes, text: bytes) -> None:
    # FMPy's formatting proxy serves one logger in each process, so others' messages come here too.
    if console.is_listening:
        _log_fmi3(environment, status, category, text)
    else:
        fmi1.printLogMessage(environment, name, status, category, text)


def _log_fmi3(_environment: Any, status: int, _category: bytes, text: bytes | None) -> None:
    if status >= WARNING and text:
        console.write(text.decode(errors="replace"))


_LOGGER = fmi2.fmi2CallbackLoggerTYPE(_log_fmi2)
_CALLBACKS = fmi2.fmi2CallbackFunctions(
    logger=_LOGGER,
    # Cast, not wrapped: a wrapper would pass through Python at each allocation.
    allocateMemory=fmi2.fmi2CallbackAllocateMemoryTYPE(
        c_void_p.from_buffer(fmpy.calloc).value or 0
    ),
    freeMemory=fmi2.fmi2CallbackFreeMemoryTYPE(c_void_p.from_buffer(fmpy.free).value or 0),
)
addLoggerProxy(byref(_CALLBACKS))

_CLASSES = {
    (2, "co-simulation"): fmi2.FMU2Slave,
    (2, "model-exchange"): fmi2.FMU2Model,
    (3, "co-simulation"): fmi3.FMU3Slave,
    (3, "model-exchange"): fmi3.FMU3Model,
}


@cache
def _bind(version: int, interface: Interface, identifier: str, token: str, folder: Path) -> Any:
    """FMPy takes milliseconds to bind a library's functions, so instances copy one binding."""
    try:
        return _CLASSES[version, interface](
            guid=token, modelIdentifier=identifier, unzipDirectory=str(folder)
        )
    except AttributeError as error:
        missing = str(error).split()[-1]
        raise CallError(f"its binary lacks the FMI {version} function {missing}") from None


@cache
def _bare(binary: Any, name: str) -> Any:
    """Return a C function with no argument checks, which cost more than most calls."""
    return binary[name]


def _checked(method: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return method(*arguments)
    except fmi1.FMICallException as error:
        raise failure(error.function, error.status) from None


class _FmpyCalls:
    """What FMI 2 and 3 have in common."""

    _ENUMERATION: str
    _SERIALIZE: tuple[str, str]  # FMPy's names for the way there and back.

    def __init__(self, fmu: Fmu, interface: Interface, folder: Path, **options: Any) -> None:
        identifier = fmu.offers[interface].identifier
        self._unit = copy.copy(_bind(fmu.version, interface, identifier, fmu.token, folder))
        try:
            self._unit.instantiate(**options)
        except Exception:  # FMPy raises a bare one.
            raise CallError("it refused to make an instance") from None
        self._component = c_void_p(self._unit.component)
        self._time, self._size = c_double(), c_double()
        # An FMU that is promised no return to an earlier state may drop what that would need.
        self._never_returns = not fmu.offers[interface].serializes_state
        if fmu.error_categories:
            _checked(self._unit.setDebugLogging, True, fmu.error_categories)

    def _accessor(self, verb: str, kind: str) -> Any:
        return getattr(self._unit, verb + (self._ENUMERATION if kind == "Enumeration" else kind))

    def _set_each(self, selection: Selection, values: Sequence[float]) -> None:
        for variable, value in zip(selection.variables, values, strict=True):
            typed = value if variable.is_real else round(value)
            _checked(self._accessor("set", variable.type), [variable.reference], [typed])

    def _get_each(self, selection: Selection) -> list[float]:
        return [
            float(_checked(self._accessor("get", variable.type), [variable.reference])[0])
            for variable in selection.variables
        ]

    def set_text(self, variable: Variable, text: str) -> None:
        _checked(self._unit.setString, [variable.reference], [text])

    def get_text(self, variable: Variable) -> str:
        (text,) = _checked(self._unit.getString, [variable.reference])
        return text.decode(errors="replace") if isinstance(text, bytes) else text or ""

    def _update(self, method: Callable[[], Any]) -> Update:
        again, terminate, _, _, is_planned, time = _checked(method)
        return Update(again, terminate, time if is_planned else math.inf)

    def exit_initialization(self) -> None:
        _checked(self._unit.exitInitializationMode)

    def reset(self) -> None:
        _checked(self._unit.reset)

    def terminate(self) -> None:
        _checked(self._unit.terminate)

    def save_state(self) -> bytes:
        state = _checked(self._unit.getFMUState)
        try:
            return _checked(getattr(self._unit, self._SERIALIZE[0]), state)
        finally:
            _checked(self._unit.freeFMUState, state)

    def load_state(self, saved: bytes) -> None:
        state = _checked(getattr(self._unit, self._SERIALIZE[1]), saved)
        try:
            _checked(self._unit.setFMUState, state)
        finally:
            _checked(self._unit.freeFMUState, state)

    def enter_event_mode(self) -> None:
        _checked(self._unit.enterEventMode)

    def enter_continuous_time_mode(self) -> None:
        _checked(self._unit.enterContinuousTimeMode)

    def set_time(self, time: float) -> None:
        _checked(self._unit.setTime, time)

    def set_states(self, states: Doubles, size: int) -> None:
        _checked(self._unit.setContinuousStates, states, size)

    def get_states(self, states: Doubles, size: int) -> None:
        _checked(self._unit.getContinuousStates, states, size)

    def get_nominals(self, nominals: Doubles, size: int) -> None:
        _checked(self._unit.getNominalsOfContinuousStates, nominals, size)

    def get_indicators(self, indicators: Doubles, size: int) -> None:
        _checked(self._unit.getEventIndicators, indicators, size)

    def complete_integrator_step(self) -> tuple[bool, bool]:
        return _checked(self._unit.completedIntegratorStep, self._never_returns)


class Fmi2Calls(_FmpyCalls):
    _ENUMERATION = "Integer"
    _SERIALIZE = ("serializeFMUstate", "deSerializeFMUstate")

    def __init__(self, fmu: Fmu, interface: Interface, folder: Path) -> None:
        super().__init__(fmu, interface, folder, callbacks=_CALLBACKS)
        self._set = _bare(self._unit.dll, "fmi2SetReal")
        self._get = _bare(self._unit.dll, "fmi2GetReal")
        if interface == "co-simulation":
            self._step = _bare(self._unit.dll, "fmi2DoStep")

    def set(self, selection: Selection, values: Sequence[float]) -> None:
        if not selection.all_doubles:
            self._set_each(selection, values)
            return
        selection.buffer[:] = values
        status = self._set(self._component, selection.references, selection.size, selection.buffer)
        if status > WARNING:
            raise failure("fmi2SetReal", status)

    def get(self, selection: Selection) -> list[float]:
        if not selection.all_doubles:
            return self._get_each(selection)
        status = self._get(self._component, selection.references, selection.size, selection.buffer)
        if status > WARNING:
            raise failure("fmi2GetReal", status)
        return selection.buffer[:]

    def do_step(self, time: float, size: float) -> None:
        self._time.value, self._size.value = time, size
        status = self._step(self._component, self._time, self._size, self._never_returns)
        if status > WARNING:
            with suppress(fmi1.FMICallException):
                if status == DISCARD and self._unit.getBooleanStatus(TERMINATED):
                    raise EndRequestError
            raise failure("fmi2DoStep", status)

    def enter_initialization(self, tolerance: float, time: float) -> None:
        _checked(self._unit.setupExperiment, tolerance, time)
        _checked(self._unit.enterInitializationMode)

    def update_discrete_states(self) -> Update:
        return self._update(self._unit.newDiscreteStates)

    def get_derivatives(self, derivatives: Doubles, size: int) -> None:
        _checked(self._unit.getDerivatives, derivatives, size)

    def free(self) -> None:
        self._unit.fmi2FreeInstance(self._component)  # `freeInstance` would unload the library.


class Fmi3Calls(_FmpyCalls):
    _ENUMERATION = "Int64"
    _SERIALIZE = ("serializeFMUState", "deserializeFMUState")

    def __init__(self, fmu: Fmu, interface: Interface, folder: Path) -> None:
        super().__init__(fmu, interface, folder, logMessage=_log_fmi3)
        self._set = _bare(self._unit.dll, "fmi3SetFloat64")
        self._get = _bare(self._unit.dll, "fmi3GetFloat64")
        self._step = _bare(self._unit.dll, "fmi3DoStep")
        self._ended, self._early = c_bool(), c_bool()
        self._results = (byref(c_bool()), byref(self._ended), byref(self._early), byref(c_double()))

    def set(self, selection: Selection, values: Sequence[float]) -> None:
        if not selection.all_doubles:
            self._set_each(selection, values)
            return
        size, buffer = selection.size, selection.buffer
        buffer[:] = values
        status = self._set(self._component, selection.references, size, buffer, size)
        if status > WARNING:
            raise failure("fmi3SetFloat64", status)

    def get(self, selection: Selection) -> list[float]:
        if not selection.all_doubles:
            return self._get_each(selection)
        size, buffer = selection.size, selection.buffer
        status = self._get(self._component, selection.references, size, buffer, size)
        if status > WARNING:
            raise failure("fmi3GetFloat64", status)
        return buffer[:]

    def do_step(self, time: float, size: float) -> None:
        self._time.value, self._size.value = time, size
        self._ended.value = self._early.value = False
        status = self._step(
            self._component, self._time, self._size, self._never_returns, *self._results
        )
        if self._ended and status <= DISCARD:
            raise EndRequestError
        if status > WARNING:
            raise failure("fmi3DoStep", status)
        if self._early:
            raise CallError("it returned early from fmi3DoStep, which was not allowed")

    def enter_initialization(self, tolerance: float, time: float) -> None:
        _checked(self._unit.enterInitializationMode, tolerance, time)

    def update_discrete_states(self) -> Update:
        return self._update(self._unit.updateDiscreteStates)

    def get_derivatives(self, derivatives: Doubles, size: int) -> None:
        _checked(self._unit.getContinuousStateDerivatives, derivatives, size)

    def free(self) -> None:
        self._unit.fmi3FreeInstance(self._component)


def instantiate(fmu: Fmu, interface: Interface, folder: Path) -> Fmi2Calls | Fmi3Calls:
    return (Fmi2Calls if fmu.version == 2 else Fmi3Calls)(fmu, interface, folder)


class Solver:
    """It starts afresh at each call, as it must after a jump, so all instances can share it."""

    def __init__(self, n_states: int, n_indicators: int, tolerance: float) -> None:
        self._n_states, self._n_indicators, self._tolerance = n_states, n_indicators, tolerance
        self._raised: BaseException | None = None
        self._complaint = ""
        self._callbacks = (  # C holds no reference that would keep them alive.
            sundials.CVRhsFn(self._derivatives),
            sundials.CVRootFn(self._indicators),
            sundials.SUNErrHandlerFn(self._note_complaint),
        )
        derivatives, indicators, on_error = self._callbacks
        context, size = sundials.SUNContext(), max(n_states, 1)  # CVODE needs a state.
        sundials.SUNContext_Create(sundials.SUN_COMM_NULL, byref(context))
        sundials.SUNContext_PushErrHandler(context, on_error, None)
        self._states, self._margins = (sundials.N_VNew_Serial(size, context) for _ in range(2))
        sundials.NV_DATA_S(self._states)[0] = sundials.NV_DATA_S(self._margins)[0] = 1.0
        self._cvode = sundials.CVodeCreate(sundials.CV_BDF, context)
        sundials.CVodeInit(self._cvode, derivatives, 0.0, self._states)
        sundials.CVodeRootInit(self._cvode, n_indicators, indicators)
        matrix = sundials.SUNDenseMatrix(size, size, context)
        linear_solver = sundials.SUNLinSol_Dense(self._states, matrix, context)
        sundials.CVodeSetLinearSolver(self._cvode, linear_solver, matrix)
        sundials.CVodeSetMaxNumSteps(self._cvode, _MOST_STEPS)
        sundials.CVodeSetNoInactiveRootWarn(self._cvode)

    def integrate(
        self, calls: Calls, time: float, end: float, *, stepwise: bool
    ) -> Iterator[tuple[float, bool]]:
        """Move the FMU to `end` or its first state event. Yield the time and whether it is one.

        With `stepwise`, the FMU also stops after each of the solver's own steps.
        """
        self._restart(calls, time, end)
        reached, mode = c_double(), _CV_ONE_STEP if stepwise else sundials.CV_NORMAL
        for _ in range(_MOST_STEPS):
            flag = sundials.CVode(self._cvode, end, self._states, byref(reached), mode)
            if flag < 0:
                raise self._raised or _unsolved(self._complaint or f"flag {flag}")
            self._move(reached.value, self._states)
            crossed = flag == sundials.CV_ROOT_RETURN
            yield reached.value, crossed
            if crossed or reached.value >= end:
                return
        raise _unsolved(f"{_MOST_STEPS:,} steps were not enough")

    def _restart(self, calls: Calls, time: float, end: float) -> None:
        self._calls, self._raised, self._complaint = calls, None, ""
        if size := self._n_states:
            margins = sundials.NV_DATA_S(self._margins)
            calls.get_states(sundials.NV_DATA_S(self._states), size)
            calls.get_nominals(margins, size)
            for index, nominal in enumerate(margins[:size]):
                margins[index] = self._tolerance * (abs(nominal) or 1.0)
        sundials.CVodeReInit(self._cvode, time, self._states)
        sundials.CVodeSVtolerances(self._cvode, self._tolerance, self._margins)
        sundials_cvode.CVodeSetStopTime(c_void_p(self._cvode), c_double(end))

    def _move(self, time: float, states: Any) -> None:
        self._calls.set_time(time)
        if self._n_states:
            self._calls.set_states(sundials.NV_DATA_S(states), self._n_states)

    def _evaluate(
        self, get: Callable[[Doubles, int], None], time: float, states: Any, out: Doubles, size: int
    ) -> int:
        # An exception cannot cross CVODE's C frames, so it waits here until they have returned.
        try:
            self._move(time, states)
            get(out, size)
        except BaseException as error:
            self._raised = error
            return 1 if isinstance(error, CallError) and error.status == DISCARD else -1
        return 0

    def _derivatives(self, time: float, states: Any, derivatives: Any, _: Any) -> int:
        out = sundials.NV_DATA_S(derivatives)
        if not self._n_states:
            out[0] = 0.0
            return 0
        return self._evaluate(self._calls.get_derivatives, time, states, out, self._n_states)

    def _indicators(self, time: float, states: Any, out: Doubles, _: Any) -> int:
        return self._evaluate(self._calls.get_indicators, time, states, out, self._n_indicators)

    def _note_complaint(
        self, _line: int, _function: bytes, _file: bytes, text: bytes, *_: Any
    ) -> None:
        self._complaint = text.decode().rstrip(".")


def _unsolved(reason: str) -> CallError:
    return CallError(f"its equations could not be solved ({reason})")


@cache
def shared_solver(n_states: int, n_indicators: int, tolerance: float) -> Solver:
    return Solver(n_states, n_indicators, tolerance)
