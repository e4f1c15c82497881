"""Bare pointers for kernels. With constant offsets, LLVM can prove that rows never overlap."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_POINTER = types.CPointer(types.float64)


def _on_stack(_: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        double = context.get_value_type(types.float64)
        pointer = cgutils.alloca_once(builder, double, size=size.literal_value)
        pointer.align = 64
        return pointer

    return _POINTER(size), generate


def _pointer_into(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.gep(data, [arguments[1]], inbounds=True)

    return _POINTER(array, types.intp), generate


on_stack = intrinsic(prefer_literal=True)(_on_stack)
pointer_into = intrinsic(_pointer_into)
