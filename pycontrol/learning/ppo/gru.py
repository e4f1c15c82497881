"""Torch's GRU with a backward pass of our own, for wide layers on a few sequences.

Autograd adds up the recurrent weights' gradient step by step, which is most of its time when a
minibatch is small. Here it is one matrix product over all steps.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cosim.kernels.compiling import compiled
from cosim.kernels.vector_math import tanh


def memories(gru: nn.GRU, values: Tensor, memory: Tensor) -> Tensor:
    """Return `gru(values, memory[None])[0]`. No gradient flows to the first `memory`."""
    fed_weight, weight, fed_bias, bias = gru.parameters()
    fed = nn.functional.linear(values, fed_weight, fed_bias)
    result: Tensor = _Recurrence.apply(fed, memory, weight, bias)  # type: ignore[no-untyped-call]
    return result


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fed: Tensor, memory: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        states = torch.empty(len(fed) + 1, *memory.shape)
        states[0], kept, gates = memory, torch.empty_like(fed), torch.empty_like(fed)
        arrays = [each.detach().numpy() for each in (fed, kept, gates, states)]
        for step in range(len(fed)):
            torch.addmm(bias, states[step], weight.T, out=kept[step])
            _forward(step, *arrays)
        context.save_for_backward(weight, kept, gates, states)
        return states[1:]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        weight, kept, gates, states = context.saved_tensors
        d_states = torch.cat([torch.zeros_like(states[:1]), *gradients])
        d_fed, d_kept = torch.empty_like(kept), torch.empty_like(kept)
        arrays = [each.numpy() for each in (kept, gates, states, d_states, d_fed, d_kept)]
        for step in reversed(range(len(kept))):
            _backward(step, *arrays)
            if step:
                d_states[step].addmm_(d_kept[step], weight)
        d_kept = d_kept.flatten(0, 1)
        return d_fed, None, d_kept.T @ states[:-1].flatten(0, 1), d_kept.sum(dim=0)


@compiled
def _forward(step: int, fed: Any, kept: Any, gates: Any, states: Any) -> None:
    """Write the reset gate, the update gate and the candidate side by side, and the next state."""
    _, slots, units = states.shape
    for slot in range(slots):
        x, h, gate = fed[step, slot], kept[step, slot], gates[step, slot]
        for k in range(2 * units):
            gate[k] = 0.5 + 0.5 * tanh(0.5 * np.float64(x[k] + h[k]))
        x, h, new = x[2 * units :], h[2 * units :], gate[2 * units :]
        for k in range(units):
            new[k] = tanh(np.float64(x[k] + gate[k] * h[k]))
        update, before, after = gate[units:], states[step, slot], states[step + 1, slot]
        for k in range(units):
            after[k] = new[k] + update[k] * (before[k] - new[k])


@compiled
def _backward(
    step: int, kept: Any, gates: Any, states: Any, d_states: Any, d_fed: Any, d_kept: Any
) -> None:
    _, slots, units = states.shape
    for slot in range(slots):
        gate, d_x, d_h = gates[step, slot], d_fed[step, slot], d_kept[step, slot]
        for k in range(units):
            z, n = units + k, 2 * units + k
            reset, update, new, d_after = gate[k], gate[z], gate[n], d_states[step + 1, slot, k]
            d_x[n] = d_after * (1 - update) * (1 - new * new)
            d_h[n] = d_x[n] * reset
            d_x[z] = d_h[z] = d_after * (states[step, slot, k] - new) * update * (1 - update)
            d_x[k] = d_h[k] = d_h[n] * kept[step, slot, n] * (1 - reset)
            d_states[step, slot, k] += d_after * update
