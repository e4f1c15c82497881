"""The actor and the twin critics."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_LOG_SD_LIMITS = (-5.0, 1.0)


class Stack(nn.Module):
    """`copies` ReLU networks of one shape, run by one batched product for each layer."""

    def __init__(self, sizes: Sequence[int], copies: int) -> None:
        super().__init__()
        self._layers: list[tuple[Tensor, Tensor]] = []
        for index, (n_in, n_out) in enumerate(pairwise(sizes)):
            # A small last layer starts the actor at the middle action, and the critics level.
            bound = n_in**-0.5 * (0.1 if index == len(sizes) - 2 else 1.0)
            weight = nn.Parameter(torch.empty(copies, n_in, n_out).uniform_(-bound, bound))
            bias = nn.Parameter(torch.zeros(copies, 1, n_out))
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
            self._layers.append((weight, bias))

    def forward(self, inputs: Tensor) -> Tensor:
        """Map the shape (batch, inputs) to (copies, batch, outputs)."""
        values = inputs.expand(len(self._layers[0][0]), -1, -1)
        for weight, bias in self._layers[:-1]:
            values = torch.baddbmm(bias, values, weight).relu_()
        weight, bias = self._layers[-1]
        return torch.baddbmm(bias, values, weight)


def draw_actions(actor: Stack, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Return tanh of a normal draw, and its log density. Both have the shape (batch, 1)."""
    mean, log_sd = actor(observations)[0].chunk(2, dim=1)
    log_sd, noise = log_sd.clamp(*_LOG_SD_LIMITS), torch.randn_like(mean)
    actions = torch.addcmul(mean, log_sd.exp(), noise).tanh()
    log_normal = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_sd
    return actions, log_normal - torch.log(1 + 1e-6 - actions.square())
