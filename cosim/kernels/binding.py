"""Calls of compiled functions whose arguments are the same at every step."""

from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar

import numba

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Call = Callable[[], None]


def bound(
    function: Callable[Arguments, Result], *arguments: Arguments.args, **_: Arguments.kwargs
) -> Callable[[], Result]:
    """Return a call on these very arrays, which their owners must update in place.

    numba otherwise works out every argument's type at each call, which takes longer than stepping
    a few patients does. The result cannot be copied or pickled.
    """
    dispatcher: Any = function
    return partial(dispatcher.compile(tuple(map(numba.typeof, arguments))), *arguments)
