"""FMI calls through PyFMI, which runs FMI 2 and the Model Exchange of FMI 3.

Most of its methods raise one exception for every status but OK, so a warning, a discard and a
fatal status all count as an error. `do_step` returns its status.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyfmi
from pyfmi.exceptions import FMUException

from cosim.fmu.calls import (
    DISCARD,
    TERMINATED,
    WARNING,
    CallError,
    Doubles,
    EndRequestError,
    Selection,
    Update,
    console,
    failure,
)
from cosim.fmu.description import Fmu, Interface, Variable


def _checked(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return method(*arguments, **options)
    except FMUException as error:
        # PyFMI's later sentences advise on its own log options.
        raise CallError(f"PyFMI reports: {str(error).split('. ')[0].rstrip('.')}") from None


def _view(pointer: Doubles, size: int) -> Any:
    return np.ctypeslib.as_array(pointer, (size,))


class PyfmiCalls:
    def __init__(self, fmu: Fmu, interface: Interface, folder: Path) -> None:
        # Loading instantiates. Without a stream for the log, it writes one to the current folder.
        self._model = _checked(
            pyfmi.load_fmu,
            str(folder),
            kind="CS" if interface == "co-simulation" else "ME",
            log_file_name=console,
            allow_unzipped_fmu=True,
        )
        self._is_fmi2 = fmu.version == 2
        self._never_returns = not fmu.offers[interface].serializes_state
        self._set = self._model.set_real if self._is_fmi2 else self._model.set_float64
        self._get = self._model.get_real if self._is_fmi2 else self._model.get_float64
        if fmu.error_categories:
            _checked(self._model.set_debug_logging, True, list(fmu.error_categories))

    def set(self, selection: Selection, values: Sequence[float]) -> None:
        if selection.all_doubles:
            _checked(self._set, selection.references[:], values)
            return
        for variable, value in zip(selection.variables, values, strict=True):
            _checked(self._model.set, variable.name, value if variable.is_real else round(value))

    def get(self, selection: Selection) -> list[float]:
        if selection.all_doubles:
            return _checked(self._get, selection.references[:]).tolist()
        return [float(_checked(self._model.get, v.name)[0]) for v in selection.variables]

    def set_text(self, variable: Variable, text: str) -> None:
        _checked(self._model.set, variable.name, text)

    def get_text(self, variable: Variable) -> str:
        return str(_checked(self._model.get, variable.name)[0])

    def enter_initialization(self, tolerance: float, time: float) -> None:
        experiment = {"tolerance": tolerance, "start_time": time, "stop_time_defined": False}
        if self._is_fmi2:
            _checked(self._model.setup_experiment, **experiment)
            experiment = {}
        _checked(self._model.enter_initialization_mode, **experiment)

    def exit_initialization(self) -> None:
        _checked(self._model.exit_initialization_mode)

    def do_step(self, time: float, size: float) -> None:
        if (status := self._model.do_step(time, size, self._never_returns)) > WARNING:
            with suppress(FMUException):
                if status == DISCARD and self._model.get_boolean_status(TERMINATED):
                    raise EndRequestError
            raise failure("fmi2DoStep", status)

    def reset(self) -> None:
        _checked(self._model.reset)

    def terminate(self) -> None:
        _checked(self._model.terminate)

    def free(self) -> None:
        # Its destructor frees the instance, even if `free_instance` already has. Unless it was
        # reset, it also terminates it, which is forbidden after an error or a second time.
        with suppress(CallError):
            self.reset()
        del self._model, self._set, self._get

    def save_state(self) -> Any:
        state = _checked(self._model.get_fmu_state)
        try:
            return _checked(self._model.serialize_fmu_state, state)
        finally:
            _checked(self._model.free_fmu_state, state)

    def load_state(self, saved: Any) -> None:
        state = _checked(self._model.deserialize_fmu_state, saved)
        try:
            _checked(self._model.set_fmu_state, state)
        finally:
            _checked(self._model.free_fmu_state, state)

    def enter_event_mode(self) -> None:
        _checked(self._model.enter_event_mode)

    def update_discrete_states(self) -> Update:
        # Left to iterate by itself, it never gives up, and forgets a request to terminate.
        _checked(self._model.event_update, intermediateResult=True)
        info = self._model.get_event_info()
        time = info.nextEventTime if info.nextEventTimeDefined else math.inf
        return Update(info.newDiscreteStatesNeeded, info.terminateSimulation, time)

    def enter_continuous_time_mode(self) -> None:
        _checked(self._model.enter_continuous_time_mode)

    def set_time(self, time: float) -> None:
        _checked(setattr, self._model, "time", time)

    def set_states(self, states: Doubles, size: int) -> None:
        _checked(setattr, self._model, "continuous_states", _view(states, size))

    def get_states(self, states: Doubles, size: int) -> None:
        _view(states, size)[:] = _checked(getattr, self._model, "continuous_states")

    def get_nominals(self, nominals: Doubles, size: int) -> None:
        _view(nominals, size)[:] = _checked(getattr, self._model, "nominal_continuous_states")

    def get_derivatives(self, derivatives: Doubles, size: int) -> None:
        _view(derivatives, size)[:] = _checked(self._model.get_derivatives)

    def get_indicators(self, indicators: Doubles, size: int) -> None:
        _view(indicators, size)[:] = _checked(self._model.get_event_indicators)

    def complete_integrator_step(self) -> tuple[bool, bool]:
        event, terminate = _checked(self._model.completed_integrator_step, self._never_returns)
        return event, terminate
