"""A PPO policy as a controller. It takes its likeliest action, and needs no torch.

The forward pass in NumPy serves rollouts too, on views of torch's weights.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cosim.arrays import Floats
from cosim.gym.interface import Interface
from pycontrol.learning.policy import Arrays, Policy, load_policy
from pycontrol.learning.ppo.recipe import Network, PpoRecipe
from pycontrol.plugins.observing import matching_function
from pycontrol.protocol import Conditions, Dose, Observation, Profile

GENERAL = "ppo-everyday"


def layer_sizes(network: Network, inputs: int, outputs: int) -> list[tuple[int, int]]:
    """Return the inputs and outputs of each dense layer."""
    sizes = list(pairwise((inputs, *network.hidden, outputs)))
    sizes[1] = (network.memory or sizes[1][0], sizes[1][1])
    return sizes


def weight_shapes(network: Network, inputs: int, outputs: int) -> dict[str, tuple[int, ...]]:
    """The names and layouts are those of torch's `Linear` and `GRU`."""
    shapes: dict[str, tuple[int, ...]] = {}
    for index, (before, after) in enumerate(layer_sizes(network, inputs, outputs)):
        shapes |= {f"dense.{index}.weight": (after, before), f"dense.{index}.bias": (after,)}
    if units := network.memory:
        for source, width in (("ih", network.hidden[0]), ("hh", units)):
            shapes[f"gru.weight_{source}_l0"] = (3 * units, width)
            shapes[f"gru.bias_{source}_l0"] = (3 * units,)
    return shapes


def forward(
    network: Network, weights: Arrays, values: NDArray[Any], memory: NDArray[Any]
) -> NDArray[Any]:
    """Return the outputs for `values`, a row for each slot. The GRU's `memory` moves on."""
    for index in range(len(network.hidden) + 1):
        values = values @ weights[f"dense.{index}.weight"].T
        values += weights[f"dense.{index}.bias"]
        if index < len(network.hidden):
            np.maximum(values, 0, out=values)
        if index == 0 and network.memory:
            values = _gru(weights, values, memory)
    return values


def _gru(weights: Arrays, values: NDArray[Any], memory: NDArray[Any]) -> NDArray[Any]:
    units = memory.shape[1]
    fed = values @ weights["gru.weight_ih_l0"].T + weights["gru.bias_ih_l0"]
    kept = memory @ weights["gru.weight_hh_l0"].T + weights["gru.bias_hh_l0"]
    gates = 0.5 + 0.5 * np.tanh(0.5 * (fed[:, : 2 * units] + kept[:, : 2 * units]))
    new = np.tanh(fed[:, 2 * units :] + gates[:, :units] * kept[:, 2 * units :])
    memory[:] = new + gates[:, units:] * (memory - new)
    return memory


SUBJECTS = "subjects_kg"  # The array that lists whom a subject-specific policy knows.
_WEIGHTS_PER_US = 10_000


class State(NamedTuple):
    interface: Interface
    memory: Floats


class PpoController:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.needs = policy, policy.needs
        self.recipe = recipe = cast(PpoRecipe, policy.recipe)
        # In single precision, a dose could round differently in a cohort of another size.
        self._weights = {name: array.astype(float) for name, array in policy.weights.items()}
        about = policy.description
        function = matching_function(about.function, policy.observe, Path(), policy.source)
        self._settings, names = recipe.interface(self._weights.get(SUBJECTS, ()), function)
        shapes = weight_shapes(recipe.network, len(names), recipe.actions.levels or 1)
        policy.check_layout(names, shapes)
        # In training, asking for more than the pump's highest rate had no effect.
        self._limits = {"basal_u_h": (0.0, max(w.pump.basal_limit_u_h for w in recipe.worlds))}
        self.cost_us = sum(array.size for array in self._weights.values()) / _WEIGHTS_PER_US

    def start(self, profile: Profile, step_min: int) -> State:
        self.policy.check_step(step_min)
        return State(
            Interface(self._settings, profile, step_min, self._limits),
            np.zeros((len(profile), self.recipe.network.memory or 0)),
        )

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        state.interface.advance(observation)
        values = state.interface.observe(observation).astype(float)
        outputs = forward(self.recipe.network, self._weights, values, state.memory)
        actions = outputs.argmax(axis=1)[:, None] if self.recipe.actions.levels else outputs
        return state, state.interface.dose(actions)

    def signals(self, state: State) -> dict[str, NDArray[Any]]:
        return {"mode": state.interface.modes()}


class Ppo(PpoController):
    """Our PPO agent, told of no meal. It is one policy, whatever the study."""

    def __init__(self, policy: str = GENERAL) -> None:
        """`policy` names another shipped policy, or a file."""
        super().__init__(load_policy(policy))


class HybridPpo(Ppo):
    """Our PPO agent that also hears announced meals, and gives a bolus for them."""

    def __init__(self, policy: str = "ppo-hybrid") -> None:
        super().__init__(policy)


class PaperPpo(PpoController):
    """The recurrent PPO agent of López-Palau et al. 2025, for Sorensen's patients of 70 kg."""

    def __init__(self) -> None:
        super().__init__(load_policy("ppo-paper-t1d"))

    def suited_to(self, conditions: Conditions) -> PpoController:
        makes_insulin = conditions.model.family in ("sorensen-t2d", "sorensen-healthy")
        return PpoController(load_policy("ppo-paper-t2d")) if makes_insulin else self
