"""The replay buffer."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

Values = NDArray[np.float32]


class Transitions(NamedTuple):
    """A row each. Decisions come unevenly, so each has its own discount, which is 0 at an end."""

    observations: Values
    actions: Values
    rewards: Values
    discounts: Values
    next_observations: Values


class Replay:
    """One table, so that a batch is one gather. Its memory is only touched as it fills."""

    def __init__(self, capacity: int, n_observations: int) -> None:
        self._widths = [n_observations + 1, 1, 1, n_observations]
        self._table = torch.empty(capacity, sum(self._widths))
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self._table))

    def add(self, transitions: Transitions) -> None:
        rows = np.column_stack(transitions)[-len(self._table) :]
        self._table.numpy()[(self._added + np.arange(len(rows))) % len(self._table)] = rows
        self._added += len(rows)

    def sample(self, size: int) -> list[torch.Tensor]:
        """Return observations with their actions, rewards, discounts and next observations."""
        rows = self._table.index_select(0, torch.randint(len(self), (size,)))
        return list(rows.split(self._widths, dim=1))
