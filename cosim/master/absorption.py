"""A device's model of absorption: two equal first-order stages in series, exact at any step."""

from math import exp
from typing import Any, NamedTuple

from numba.extending import register_jitable

DEFAULT_PEAK_MIN = 55.0  # Rapid insulin under the skin (Hovorka et al. 2004).


class Absorption(NamedTuple):
    """What one step does to the two stages."""

    kept: float  # Share of a stage that is still in it.
    passed: float  # Share of the first stage that is now in the second.
    infused_first: float  # Shares of an even infusion that are now in each stage.
    infused_second: float

    @classmethod
    def over(cls, step_min: float, peak_min: float) -> "Absorption":
        ratio = step_min / peak_min
        kept = exp(-ratio)
        infused_first = (1 - kept) / ratio
        return cls(kept, ratio * kept, infused_first, infused_first - kept)


@register_jitable
def absorb(
    shares: tuple[float, ...], first_u: Any, second_u: Any, bolus_u: Any, infused_u: Any
) -> tuple[Any, Any]:
    """Return both stages after a step that began with the bolus. Numbers or arrays."""
    kept, passed, infused_first, infused_second = shares
    first_u = first_u + bolus_u
    return (
        kept * first_u + infused_first * infused_u,
        kept * second_u + passed * first_u + infused_second * infused_u,
    )
