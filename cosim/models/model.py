"""What the rest of the product knows about a physiology, wherever it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from cosim.arrays import PerPatient
from cosim.errors import InputError, suggest


@dataclass(frozen=True)
class Port:
    """The model's variable behind one port of the patient interface."""

    variable: str
    scale: float = 1.0  # The variable's value when the port is 1 in the interface's unit.


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """A value that a cohort may set."""

    default: float
    unit: str = ""
    description: str = ""
    minimum: float = float("-inf")
    maximum: float = float("inf")

    @property
    def is_listed(self) -> bool:
        """The settings of a reproduction are no physiology, and users are not shown them."""
        return not self.description.startswith("To reproduce G2P2C only")


class Binary(Protocol):
    """Leads to a model's FMU, which may not be built yet."""

    def existing(self) -> Path | None:
        """Return the FMU if it is there already."""

    def ensure(self) -> Path:
        """Return the FMU, building it first if need be."""


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str  # A built-in name, or the file as the user gave it.
    digest: str  # Changes whenever the physiology does.
    ports: Mapping[str, Port]  # By interface name; optional ports may be absent.
    parameters: Mapping[str, Parameter]
    binary: Binary
    equations_file: Path | None = None  # Read by `cosim.equations`; a foreign FMU has none.
    time_unit_s: float = 1.0
    step_tolerance: float | None = None  # For lockstep, in place of its usual one.
    trusted: bool = True  # False for a binary that was not compiled here.
    family: str | None = None  # The built-in model that this is or extends, whose cohorts it takes.
    starts_at_rest: bool = (
        False  # Whether engines first run it on its basal rate until it is still.
    )
    basal_u_h: float | None = None  # That rate, unless the model's own `basalRate` gives it.
    settings: Mapping[str, Any] = field(default_factory=dict)  # A study's `ports` and `library`.


def parameter_fault(model: Model, name: str, values: PerPatient) -> tuple[int, str] | None:
    """Return the first row whose value the model does not allow, and what it allows."""
    if name not in model.parameters:
        remedy = suggest(name, model.parameters) if model.parameters else "It has none."
        raise InputError(f"{model.name} has no parameter '{name}'. {remedy}")
    about = model.parameters[name]
    outside = ~(np.isfinite(values) & (values >= about.minimum) & (values <= about.maximum))
    if not outside.any():
        return None
    row = int(outside.argmax())
    allowed = f"from {about.minimum:g} to {about.maximum:g} {about.unit}".removesuffix(" 1").strip()
    return row, f"{name} is {values[row]:g}, but {model.name} needs a number {allowed}."
