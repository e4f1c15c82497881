"""How many steps a minute, not rounded, each patient needs for the kernel to be stable."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cosim.arrays import Floats, PerPatient
from cosim.equations.expression import Node, evaluator

_STABLE_RATE = 2.4  # Per step. The third-order method is stable up to 2.51.
_ROUNDS, _AVERAGED = 20, 6
_NUDGE = 1e-7


def stable_steps_per_min(
    slopes_per_min: Mapping[str, Node], values: Mapping[str, Any], scales: Floats
) -> PerPatient:
    """Find the fastest mode at `values` by power iteration. `scales` is (states, patients)."""
    evaluate = evaluator(slopes_per_min.values())

    def scaled_slopes(shift: Floats) -> Floats:
        shifted = zip(slopes_per_min, shift * scales, strict=True)
        slopes = evaluate({**values, **{state: values[state] + step for state, step in shifted}})
        return np.array(np.broadcast_arrays(*slopes, scales[0])[:-1]) / scales

    at_start = scaled_slopes(np.zeros_like(scales))
    direction = np.ones_like(scales) * np.cos(2.4 * np.arange(len(scales)))[:, None]
    growths = []
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            direction = (scaled_slopes(_NUDGE * direction) - at_start) / _NUDGE
            growths.append(np.abs(direction).max(axis=0))
            direction /= growths[-1]
        rate_per_min = np.prod(growths[-_AVERAGED:], axis=0) ** (1 / _AVERAGED)
    # Where no rate is found, as at a kink, the error control finds the step by itself.
    return np.clip(np.nan_to_num(rate_per_min, posinf=0) / _STABLE_RATE, 1e-3, 4096)
