"""A numba type for a row of numbers that every operator acts on at once.

Loops over patients also vectorise, but LLVM then keeps too little in registers and waits on each
division. With whole rows as values, several independent vector instructions are always in flight.

This needs numba's private API, so only the generated kernels import it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from cosim.engines.lockstep.kernel import LANES
from cosim.kernels.vector_math import lower_reinterpret, reinterpret, select

intrinsic: Any = extending.intrinsic  # Its stubs describe the definition, not the call.

_ELEMENTS = {
    types.float64: ir.DoubleType(),
    types.int64: ir.IntType(64),
    types.bool_: ir.IntType(1),
}
_POINTER = types.CPointer(types.float64)
_INDEX = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")


_FLOATS, _INTEGERS, _FLAGS = (Lanes(element) for element in _ELEMENTS)


def _vector(kind: Lanes) -> Any:
    return ir.VectorType(_ELEMENTS[kind.element], LANES)


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _vector(kind)))


def _spread(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """Return `value` as `wanted`, copying a single number into every lane if need be."""
    if not isinstance(wanted, Lanes) or kind == wanted:
        return context.cast(builder, value, kind, wanted)
    blank = _vector(wanted)(None)
    first = builder.insert_element(
        blank, context.cast(builder, value, kind, wanted.element), _INDEX(0)
    )
    return builder.shuffle_vector(first, blank, ir.VectorType(_INDEX, LANES)(None))


def _define(function: Any, kind: Lanes, result: Lanes, emit: Callable[..., Any]) -> None:
    def infer(left: Any, right: Any) -> Any:
        mixable = all(side == kind or isinstance(side, types.Number) for side in (left, right))
        return result if mixable and kind in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *side, kind) for side in sides))

    type_callable(function)(lambda _: infer)
    for sides in ((kind, kind), (kind, types.Number), (types.Number, kind)):
        lower_builtin(function, *sides)(generate)


for _kind, _methods in (
    (_FLOATS, {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}),
    (_INTEGERS, {"add": "add", "sub": "sub", "lshift": "shl", "rshift": "ashr", "and_": "and_"}),
    (_FLAGS, {"and_": "and_", "or_": "or_"}),
):
    for _name, _method in _methods.items():
        _define(getattr(operator, _name), _kind, _kind, getattr(ir.IRBuilder, _method))
_define(operator.lt, _INTEGERS, _FLAGS, lambda builder, *sides: builder.icmp_signed("<", *sides))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(
        getattr(operator, _name),
        _FLOATS,
        _FLAGS,
        lambda builder, left, right, sign=_sign: builder.fcmp_ordered(sign, left, right),
    )


def _define_unary(function: Any, kind: Lanes, emit: Any) -> None:
    type_callable(function)(lambda _: lambda value: kind if value == kind else None)
    lower_builtin(function, kind)(lambda _, builder, __, values: emit(builder, *values))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


for _function, _kind, _emit in (
    (operator.neg, _FLOATS, ir.IRBuilder.fneg),
    (operator.invert, _FLAGS, lambda builder, flags: builder.xor(flags, flags.type([1] * LANES))),
    (abs, _FLOATS, lambda builder, row: _call(builder, f"llvm.fabs.v{LANES}f64", row.type, row)),
):
    _define_unary(_function, _kind, _emit)


def _type_select(condition: Any, yes: Any, no: Any) -> Any:
    if _FLOATS not in (yes, no) and condition != _FLAGS:
        return None
    return _FLOATS(condition if condition == _FLAGS else types.bool_, yes, no)


def _lower_select(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    sides = zip(values[1:], signature.args[1:], strict=True)
    return builder.select(values[0], *(_spread(context, builder, *s, _FLOATS) for s in sides))


type_callable(select)(lambda _: _type_select)
lower_builtin(select, types.Any, types.Any, types.Any)(_lower_select)
type_callable(reinterpret)(lambda _: lambda x: {_FLOATS: _INTEGERS, _INTEGERS: _FLOATS}.get(x))
lower_builtin(reinterpret, Lanes)(lower_reinterpret)


def _any_lane(_: Any, flags: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.bool_(_FLAGS), generate


def _each_lane(_: Any, function: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        typed = function.get_call_type(context.typing_context, (types.float64,) * len(values), {})
        scalar = context.get_function(function, typed)
        parts = zip(cgutils.unpack_tuple(builder, arguments[1]), values, strict=True)
        rows = [_spread(context, builder, *part, _FLOATS) for part in parts]
        result = _vector(_FLOATS)(None)
        for lane in map(_INDEX, range(LANES)):
            value = scalar(builder, [builder.extract_element(row, lane) for row in rows])
            result = builder.insert_element(result, value, lane)
        return result

    return _FLOATS(function, values), generate


def _whole_row(name: str) -> Any:
    def typer(_: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return _call(builder, f"llvm.{name}.v{LANES}f64", values[0].type, *values)

        return _FLOATS(_FLOATS), generate

    return intrinsic(typer)


def _address(builder: Any, pointer: Any, row: Any) -> Any:
    first = builder.gep(pointer, [builder.mul(row, row.type(LANES))], inbounds=True)
    return builder.bitcast(first, _vector(_FLOATS).as_pointer())


def _load(_: Any, pointer: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(builder, *values), align=8)

    return _FLOATS(_POINTER, types.intp), generate


def _store(_: Any, pointer: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        lanes = _spread(context, builder, values[2], value, _FLOATS)
        builder.store(lanes, _address(builder, *values[:2]), align=8)
        return context.get_dummy_value()

    return types.void(_POINTER, types.intp, value), generate


def _load_flags(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        flags = ir.VectorType(ir.IntType(8), LANES)
        first = builder.bitcast(builder.gep(data, [values[1]]), flags.as_pointer())
        are_set = builder.icmp_unsigned("!=", builder.load(first, align=1), flags(None))
        return builder.uitofp(are_set, _vector(_FLOATS))

    return _FLOATS(array, types.intp), generate


def _rows_on(_: Any, pointer: Any, rows: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(_address(builder, *values), values[0].type)

    return _POINTER(_POINTER, types.intp), generate


def _on_stack(_: Any, rows: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        pointer = cgutils.alloca_once(builder, ir.DoubleType(), size=rows.literal_value * LANES)
        pointer.align = 64
        return pointer

    return _POINTER(rows), generate


def _fence(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        signature = ir.FunctionType(ir.VoidType(), [values[0].type])
        builder.asm(signature, "", "r,~{memory}", values, side_effect=True)
        return context.get_dummy_value()

    return types.void(_POINTER), generate


def _prefetch(_: Any, pointer: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = builder.bitcast(_address(builder, *values), cgutils.voidptr_t)
        for_reading, keep_close, as_data = _INDEX(0), _INDEX(3), _INDEX(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep_close, as_data)
        return context.get_dummy_value()

    return types.void(_POINTER, types.intp), generate


def _pointer_into(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.gep(data, [values[1]], inbounds=True)

    return _POINTER(array, types.intp), generate


floor, sqrt = _whole_row("floor"), _whole_row("sqrt")
any_lane = intrinsic(_any_lane)
each_lane = intrinsic(_each_lane)  # Calls a scalar function on a tuple of rows, lane by lane.
load, store = intrinsic(_load), intrinsic(_store)  # Row n starts n * LANES past the pointer.
load_flags = intrinsic(_load_flags)  # Booleans from an offset in an array, as ones and zeros.
rows_on = intrinsic(_rows_on)  # The pointer that many rows further.
on_stack = intrinsic(prefer_literal=True)(_on_stack)
# Makes LLVM leave rows in memory, where it would otherwise copy them all to the stack and back.
fence = intrinsic(_fence)
prefetch = intrinsic(_prefetch)
pointer_into = intrinsic(_pointer_into)
