"""A wired system behind the engine protocol, with a copy of it for each patient."""

import numpy as np

from cosim.arrays import Floats, Mask, PerPatient
from cosim.engines.protocol import Engine, Patients
from cosim.errors import InputError, SimulationError, suggest
from cosim.fmu.library import Runner
from cosim.models.interface import INPUTS, OUTPUTS
from cosim.systems.copies import CopiesSpec, HostedCopies, SystemCopyError
from cosim.systems.ports import MINUTE_S, WiredSystem


class SystemEngine(Engine):
    """Steps a copy of a wired system for each patient."""

    def __init__(self, patients: Patients, wired: WiredSystem, runner: Runner) -> None:
        self._wired, self._name, self._names = wired, patients.model.name, patients.names
        self._values = {wired.pins[name]: x for name, x in patients.checked_parameters().items()}
        plan, inlets = wired.plan(runner), wired.wiring.inlets
        self._ticks = round(MINUTE_S / plan.tick_s)
        self._rows = [list(INPUTS).index(port) for port in inlets]
        self._is_running = np.zeros(len(self._names), dtype=bool)
        self.glucose_mg_dl = np.full((len(OUTPUTS), len(self._names)), np.nan)
        self._copies = HostedCopies(
            CopiesSpec(
                plan,
                list(inlets.values()),
                [wired.wiring.outlets[port] for port in OUTPUTS],
                [f"{self._name}, patient '{name}'" for name in self._names],
            )
        )

    def reset(self, which: Mask) -> None:
        self._is_running &= self._copies.is_alive
        try:
            self.glucose_mg_dl[:, which] = self._copies.call("start", which, self._values)[:, which]
        except SystemCopyError as error:
            raise InputError(f"{error} Check that the parameters allow a steady state.") from None
        self._is_running |= which

    def connect(self, port: str) -> None:
        """Every port that the system has is driven from the start."""

    def advance(self, inputs: Floats, active: Mask) -> None:
        if (waiting := active & ~self._is_running).any():
            name = self._names[waiting.argmax()]
            raise SimulationError(f"{self._name}: patient '{name}' needs a reset to go on.")
        driven = inputs[self._rows].swapaxes(0, 1)
        glucose = self._copies.call("advance", driven, self._ticks, active)
        self.glucose_mg_dl[:, active] = glucose[-1][:, active]

    def read(self, variable: str) -> PerPatient:
        if variable not in (pins := self._wired.pins):
            raise InputError(
                f"{self._name} has no variable '{variable}'. {suggest(variable, pins)}"
            )
        return self._copies.call("read", pins[variable], self._is_running)

    def close(self) -> None:
        self._copies.close()
