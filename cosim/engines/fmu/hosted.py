"""Runs a `LocalEngine` in a worker process, for a binary that was not compiled here."""

from typing import Any

import numpy as np

from cosim.arrays import Floats, Mask, PerPatient
from cosim.engines.fmu.local import LocalEngine
from cosim.engines.protocol import Patients
from cosim.errors import InputError, SimulationError
from cosim.fmu.library import Library
from cosim.fmu.worker import Worker, WorkerLostError
from cosim.models.interface import OUTPUTS


class _Guest(LocalEngine):
    def call_for_glucose(self, method: str, *arguments: Any) -> tuple[Floats, InputError | None]:
        try:
            getattr(self, method)(*arguments)
        except InputError as refusal:  # The slots before the refused one have been reset.
            return self.glucose_mg_dl, refusal
        return self.glucose_mg_dl, None


class HostedEngine:
    """After a failure the worker is stopped, and the next `reset` starts a fresh one."""

    def __init__(self, patients: Patients, library: Library) -> None:
        self._patients, self._library = patients, library
        self._connected: set[str] = set()
        self._is_closed = False
        self.glucose_mg_dl = np.full((len(OUTPUTS), len(patients.names)), np.nan)
        self._worker = self._start_worker()

    def _start_worker(self) -> Worker:
        name = self._patients.model.name
        self._library.unpack()  # Here, so that a large archive does not pass for a hang.
        try:
            worker = Worker(name, _Guest, self._patients, self._library)
        except WorkerLostError as error:
            raise InputError(
                f"While its binary was loading, {name} {error.fate}."
                + (
                    ""
                    if error.hung
                    else " It may be truncated or damaged: copy or export it again."
                )
            ) from None
        for port in self._connected:
            worker.call("connect", port)
        return worker

    def _call(self, method: str, *arguments: Any) -> Any:
        if not self._worker.is_alive:
            state = "is closed" if self._is_closed else "needs a reset to go on"
            raise SimulationError(f"The engine for {self._patients.model.name} {state}.")
        try:
            return self._worker.call(method, *arguments)
        except SimulationError:
            self._worker.kill()  # After a fatal status, no instance may be called again.
            raise

    def _move(self, method: str, *arguments: Any) -> None:
        self.glucose_mg_dl[:], refusal = self._call("call_for_glucose", method, *arguments)
        if refusal:
            raise refusal

    def reset(self, which: Mask) -> None:
        if not self._worker.is_alive and not self._is_closed:
            self._worker = self._start_worker()
        self._move("reset", which)

    def connect(self, port: str) -> None:
        if port not in self._connected and self._worker.is_alive:
            self._call("connect", port)
        self._connected.add(port)

    def advance(self, inputs: Floats, active: Mask) -> None:
        self._move("advance", inputs, active)

    def read(self, variable: str) -> PerPatient:
        return self._call("read", variable)

    def close(self) -> None:
        self._is_closed = True
        self._worker.close()
