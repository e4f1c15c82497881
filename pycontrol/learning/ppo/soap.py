"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.99, 1e-8
_BASIS_EVERY = 32  # Steps.


class Soap(torch.optim.Optimizer):
    """Averages of one signal are nearly collinear, which plain Adam copes with poorly.

    For networks this small, the rotations cost little beside the backward pass.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                rows = len(weight)
                direction = _direction(self.state[weight], weight.grad.view(rows, -1), weight.ndim)
                weight.view(rows, -1).sub_(direction, alpha=group["lr"])


def _direction(state: dict[str, Tensor], gradient: Tensor, ndim: int) -> Tensor:
    if not state:
        state["step"] = torch.zeros(())
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        for side, size in zip(("left", "right"), gradient.shape if ndim > 1 else (), strict=False):
            state[side], state[f"{side}_basis"] = torch.zeros(size, size), torch.eye(size)
    step = int(state["step"].add_(1))
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    if ndim > 1:
        state["left"].addmm_(gradient, gradient.T, beta=_MEMORY)
        state["right"].addmm_(gradient.T, gradient, beta=_MEMORY)
        if step % _BASIS_EVERY == 0:
            _turn_bases(state)
        left, right = state["left_basis"], state["right_basis"]
        gradient, mean = left.T @ gradient @ right, left.T @ mean @ right
    square = state["square"].mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
    direction = mean / square.sqrt().add_(_EPSILON)
    direction *= (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
    return left @ direction @ right.T if ndim > 1 else direction


def _turn_bases(state: dict[str, Tensor]) -> None:
    """Move to the present eigenvectors, and carry the variances over."""
    overlaps = []
    for side in ("left", "right"):
        basis = torch.linalg.eigh(state[side].double()).eigenvectors.float()
        overlaps.append((basis.T @ state[f"{side}_basis"]).square())
        state[f"{side}_basis"] = basis
    state["square"] = overlaps[0] @ state["square"] @ overlaps[1].T
