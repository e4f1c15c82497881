"""The actor's forward pass in NumPy. It serves rollouts too, on views of torch's weights."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycontrol.learning.algorithms import Arrays
from pycontrol.learning.ppo.recipe import Network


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
