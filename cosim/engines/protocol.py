"""What the master asks of an engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cosim.arrays import Floats, Mask, PerPatient
from cosim.errors import InputError
from cosim.models.interface import INPUTS
from cosim.models.model import Model, parameter_fault


@dataclass(frozen=True)
class Patients:
    """Who fills an engine's slots. Every engine's constructor takes one of these."""

    model: Model
    names: tuple[str, ...]  # One for each slot, for messages.
    parameters: Mapping[str, PerPatient]  # Those left out keep the model's default.

    def checked_parameters(self) -> dict[str, PerPatient]:
        """Return a copy of the parameters, or refuse the first that is out of its bounds."""
        columns = {name: np.array(values, dtype=float) for name, values in self.parameters.items()}
        for name, values in columns.items():
            if fault := parameter_fault(self.model, name, values):
                raise InputError(f"Patient '{self.names[fault[0]]}': {fault[1]}")
        return columns


class Engine(Protocol):
    """Holds one patient in each slot. Slots keep their own clocks and never affect each other."""

    glucose_mg_dl: Floats
    """Shape (2, slots): plasma, then interstitial. `reset` and `advance` update it in place."""

    def reset(self, which: Mask) -> None:
        """Put the chosen slots back at their start, with every input at its start value.

        Raises `InputError`, naming the patient, if the model refuses their parameters.
        """

    def connect(self, port: str) -> None:
        """Read an optional input from now on. Until then it is at rest, and may cost nothing."""

    def advance(self, inputs: Floats, active: Mask) -> None:
        """Move the active slots on by `inputs.shape[1]` minutes; the others stand still.

        `inputs` is C-contiguous with shape (port, minute, slot), in the order and units of
        `interface.INPUTS`. Each value is finite and not negative, and holds for its minute.
        Once one of the model's `own_inputs` is connected, their rows must follow.
        Raises `SimulationError`, naming the patient, rather than return a doubtful value.
        """

    def read(self, variable: str) -> PerPatient:
        """Return any real variable or parameter of the model, in the model's own unit."""

    def close(self) -> None:
        """Release processes and files. Calling it again does nothing."""

    # An engine that cannot save its state inherits these three.
    def snapshot(self) -> Any:
        """Return a copy of the whole state, which can be pickled."""
        raise cannot_copy("An FMU engine")

    def restore(self, snapshot: Any) -> None:
        """Go back to a snapshot of these patients, updating `glucose_mg_dl` in place."""
        raise cannot_copy("An FMU engine")

    def __reduce__(self) -> tuple[Any, ...]:
        raise cannot_copy("An FMU engine")


def cannot_copy(what: str, why: str = "") -> InputError:
    return InputError(
        f"{what} cannot be copied, pickled or restored, because its state is inside an FMU. {why}"
        'Use engine="lockstep" with built-in devices, or repeat the run from its start and seed.'
    )


def inputs_at_rest(minutes: int, slots: int, own: Floats | None = None) -> Floats:
    """Return an `inputs` array in which nothing is delivered or eaten.

    `own`, of shape (input, slot), adds rows for the model's own inputs.
    """
    inputs = np.empty((len(INPUTS), minutes, slots))
    inputs[:] = np.array([spec.rest for spec in INPUTS.values()])[:, None, None]
    return inputs if own is None else np.concatenate([inputs, own[:, None].repeat(minutes, 1)])
