"""Gives a stored policy its observation function back. Only the user names it, never the file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cosim.errors import InputError
from cosim.gym import features
from cosim.gym.features import ObservationFunction
from pycontrol.plugins.faults import blamed_on
from pycontrol.plugins.importing import import_module_of

FunctionChoice = str | ObservationFunction


def load_function(spec: FunctionChoice, folder: Path = Path()) -> ObservationFunction:
    """Return the function itself, or the one that `file.py:name` or `module:name` names."""
    if callable(spec):
        return spec
    source, _, name = spec.rpartition(":")
    function = getattr(import_module_of(source, folder), name, None) if source else None
    if not callable(function):
        raise InputError(f"'{spec}' is no function. Write it as FILE.py:NAME or MODULE:NAME.")
    return function


def answer_alike(one: Mapping[str, Any] | None, other: Mapping[str, Any] | None) -> bool:
    """Compare two described functions, whatever their names. Machines round differently."""
    if one is None or other is None:
        return one is other
    has, wants = one["fingerprint"], other["fingerprint"]
    return len(has) == len(wants) and np.allclose(has, wants, rtol=1e-4, atol=1e-4)


def matching_function(
    described: Mapping[str, Any] | None, spec: FunctionChoice | None, folder: Path, policy: object
) -> ObservationFunction | None:
    """Return the function of `spec`, if it answers as the one that the policy was trained on."""
    if described is None:
        if spec:
            raise InputError(f"{policy} was trained on no function. Leave 'observe' out.")
        return None
    name = described["function"]
    if not spec:
        raise InputError(
            f"{policy} was trained on the observation function '{name}', and holds no code. Give "
            f"it the option observe=FILE.py:{name}."
        )
    function = load_function(spec, folder)
    with blamed_on(f"The observation function '{name}'"):
        given = features.described(function)
    if not answer_alike(given, described):
        raise InputError(
            f"{policy} was trained on '{name}', which gave other values than this function does. "
            "Use the function as it was in training, or train again."
        )
    return function
