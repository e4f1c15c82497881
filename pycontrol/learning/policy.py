"""A trained policy: one safetensors file of weights, with a JSON description in its header."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

import numpy as np
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cosim.errors import InputError, suggest
from cosim.files import paths
from cosim.files.keys import is_unset
from cosim.files.output import write_bytes
from cosim.files.settings import Settings, refuse_newer, validate
from cosim.master.setup import World
from pycontrol.learning.recipe import ALGORITHMS, Recipe, parse_recipe
from pycontrol.plugins.observing import FunctionChoice, load_function
from pycontrol.protocol import Controller, Needs

Arrays = dict[str, np.ndarray]


VERSION = 2  # Version 1 lacks `function`, and its recipe may have the first format.
SHIPPED_FOLDER = Path(__file__).with_name("policies")
_REMEDY = "Copy it again, or train it again."


def write_archive(path: Path, kind: str, description: dict[str, Any], arrays: Arrays) -> None:
    text = json.dumps(description, separators=(",", ":"))
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(arrays, {kind: text, "sha256": _checksum(text, arrays)}))


def read_archive(path: Path, kind: str, version: int, remedy: str) -> tuple[dict[str, Any], Arrays]:
    """Return the description and the arrays of a file of that `kind`, up to that `version`."""
    if not path.is_file():
        raise InputError(f"The {kind} file {path} does not exist.")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if kind not in metadata:
                raise ValueError(f"it has no description of a {kind}")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        description = json.loads(metadata[kind])
        is_known = description["version"] <= version
        if is_known and metadata.get("sha256") != _checksum(metadata[kind], arrays):
            raise ValueError("its checksum does not match")
    except (SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or is not a glucofmu {kind} ({error}). {remedy}"
        ) from None
    refuse_newer(description["version"], version, path)
    return description, arrays


def _checksum(text: str, arrays: Arrays) -> str:
    digest = sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


class Description(Settings):
    version: int = VERSION
    step_min: int = Field(ge=1)
    therapy: Literal["pump", "pens"]
    ports: tuple[str, ...] = ()
    observations: tuple[str, ...]  # The network's inputs, in order.
    # The name and a fingerprint of the user's function among them.
    function: dict[str, Any] | None = Field(default=None, exclude_if=is_unset)
    actions: dict[str, Any]  # What its outputs mean.
    models: tuple[str, ...]  # The physiologies that it was trained on.
    recipe: dict[str, Any]
    training: dict[str, float] = Field(default_factory=dict)  # Its cost and last evaluation.


@dataclass(frozen=True)
class Policy:
    description: Description
    weights: Arrays
    path: Path | None = None
    sha256: str | None = None  # Of its file.
    observe: FunctionChoice | None = None  # The user's function, which no file holds.

    @classmethod
    def trained(
        cls,
        recipe: Recipe,
        worlds: Sequence[World],
        weights: Arrays,
        observations: Sequence[str],
        actions: Mapping[str, Any],
        ports: Sequence[str] = (),
    ) -> "Policy":
        description = Description(
            step_min=worlds[0].step_min,
            therapy=worlds[0].setup.therapy or "pump",
            ports=tuple(ports),
            observations=tuple(observations),
            actions=dict(actions),
            models=tuple(dict.fromkeys(world.model.name for world in worlds)),
            recipe=recipe.as_data(),
        )
        return cls(description, weights)

    @classmethod
    def read(cls, path: Path) -> "Policy":
        data, weights = read_archive(path, "policy", VERSION, _REMEDY)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise InputError(f"{path} is damaged: some weights are not finite. {_REMEDY}")
        digest = sha256(path.read_bytes()).hexdigest()
        return cls(validate(Description, data, path), weights, path.absolute(), digest)

    def write(self, path: Path) -> None:
        write_archive(path, "policy", self.description.model_dump(mode="json"), self.weights)

    def noting(self, training: Mapping[str, float]) -> "Policy":
        return replace(self, description=self.description.model_copy(update={"training": training}))

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(paths.POLICY) if self.path else "unsaved"

    @property
    def source(self) -> str:
        """Its name in messages."""
        return f"The policy {self.path.name}" if self.path else "The policy"

    @property
    def recipe(self) -> Recipe:
        return parse_recipe(self.description.recipe, self.source)

    @property
    def needs(self) -> Needs:
        about = self.description
        return Needs(
            step_min=about.step_min,
            therapy=about.therapy,
            ports=about.ports,
            long_acting_days=1 if "longActing" in about.ports else None,
        )

    def controller(self) -> Controller[Any]:
        return resolve_name(ALGORITHMS[self.recipe.algorithm].controller)(self)

    def check_step(self, step_min: int) -> None:
        if step_min != (own := self.description.step_min):
            raise InputError(
                f"{self.source} decides every {own} minutes, but the step is {step_min}. "
                f"Set step_min = {own}, or train a policy for that step."
            )

    def check_layout(
        self, observations: Sequence[str], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        """Raise unless the policy has these inputs, and weights of these shapes."""
        own, wanted = self.description.observations, tuple(observations)
        faults = [
            f"observation {index + 1} is '{has}', not '{wants}'"
            for index, (has, wants) in enumerate(zip(own, wanted, strict=False))
            if has != wants
        ]
        if len(own) != len(wanted):
            faults.append(f"it has {len(own)} observations, not {len(wanted)}")
        for name, shape in shapes.items():
            if name not in self.weights:
                faults.append(f"it has no weights '{name}'")
            elif self.weights[name].shape != shape:
                faults.append(f"'{name}' has the shape {self.weights[name].shape}, not {shape}")
        if faults:
            raise InputError(
                f"{self.source} has another layout than is needed here: {faults[0]}. "
                "Use the recipe that made it, or train it again."
            )


def shipped_policies() -> list[str]:
    """Each has the name of the built-in recipe that made it."""
    return sorted(path.stem for path in SHIPPED_FOLDER.glob(f"*{paths.POLICY}"))


def load_policy(spec: str | Path) -> Policy:
    """Return a shipped policy by its name, or any other by its path."""
    name, path = str(spec).strip().lower(), Path(spec).expanduser()
    if name in shipped_policies():
        path = SHIPPED_FOLDER / f"{name}{paths.POLICY}"
    elif not path.suffix and not path.is_file():
        raise InputError(
            f"Unknown policy '{spec}'. {suggest(name, shipped_policies())} A file works too."
        )
    return Policy.read(path)


def policy_controller(
    path: Path, *, observe: FunctionChoice | None = None, folder: Path = Path()
) -> Controller[Any]:
    """A trained policy, from its file. `observe` is the function that it was trained on, if any."""
    function = load_function(observe, folder) if observe else None
    return replace(Policy.read(path), observe=function).controller()
