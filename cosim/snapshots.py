"""Saving and restoring the state of the loop's parts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cosim.errors import InputError


class Stateful:
    """A part whose state is its attributes: arrays, numbers, and parts that have a `snapshot`.

    Any other attribute must stay as the constructor made it. Arrays are restored in place, so
    views of them stay valid.
    """

    def snapshot(self) -> Any:
        state: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value.flags.writeable:
                state[name] = value.copy()
            elif hasattr(value, "snapshot"):
                state[name] = value.snapshot()
            elif isinstance(value, int | float | np.generic | None):
                state[name] = value
            elif hasattr(value, "reset"):  # So it has state, which must not be left out in silence.
                raise InputError(
                    f"This run cannot be copied, because {type(value).__name__} cannot save its "
                    'state. Use engine="lockstep", or repeat the run from its start and seed.'
                )
        return state

    def take_over(self, rows: Any, fresh: Any) -> None:
        """Put a smaller part's slots in place of these. The slot must be each array's last axis."""
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                value[..., rows] = getattr(fresh, name)
            elif isinstance(value, Stateful):
                value.take_over(rows, getattr(fresh, name))

    def restore(self, snapshot: Any) -> None:
        for name, saved in snapshot.items():
            value = getattr(self, name)
            if isinstance(value, np.ndarray):
                value[...] = saved
            elif hasattr(value, "snapshot"):
                value.restore(saved)
            else:
                setattr(self, name, saved)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One moment of a run. It can be restored any number of times, and pickled."""

    origin: str  # A hash of the settings and patients of the run.
    state: Mapping[str, Any] = field(repr=False)


def state_of(snapshot: object, origin: str) -> Mapping[str, Any]:
    """Return the snapshot's state, or refuse one that was taken from another kind of run."""
    if not isinstance(snapshot, Snapshot) or snapshot.origin != origin:
        raise InputError(
            "This is not a snapshot of a run with these settings and patients. Restore it where "
            "it was taken, or in a copy of that."
        )
    return snapshot.state
