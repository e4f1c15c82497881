"""Why equations cannot become trees, and what to write instead."""

from collections.abc import Iterator
from contextlib import contextmanager

from cosim.errors import UnsupportedModelError

FMU_COST = "On an FMU engine it runs about 100 times slower, and `fit` cannot use it. "
_REMEDIES = {
    "delay": "Write the delay as a chain of first-order lags",
    "spatialDistribution": "Write the transport as a chain of compartments",
    "terminate": "Use assert(), outside any when clause",
}


class RefusalError(UnsupportedModelError):
    def __init__(self, reason: str, remedy: str = "Write it as plain equations") -> None:
        super().__init__(reason)
        self.remedy = remedy
        self.through: list[str] = []  # The variables that were being worked out, innermost first.


def refuse_call(function: str) -> RefusalError:
    remedy = _REMEDIES.get(function, "Write it with arithmetic, `if` and functions in Modelica")
    return RefusalError(f"it calls {function}()", remedy)


@contextmanager
def refusing_misfits() -> Iterator[None]:
    """Values of a kind or shape that was not foreseen send a model to its FMU, like any other."""
    try:
        yield
    except RefusalError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise RefusalError(f"it holds a value that cannot be followed ({error})") from error
