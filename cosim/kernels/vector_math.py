"""Elementary functions for numbers or lanes. A call into libm would not be vectorised."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import lower_builtin, type_callable

from cosim.kernels.compiling import inlined

_LN2 = math.log(2.0)
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_HALF_ROOT_BITS = 0x3FE6A09E667F3BCD  # Of the square root of one half.
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(10))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(7))
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7))
_ATAN_SERIES = tuple((-1) ** k / (2 * k + 1) for k in range(11))
# A minimax fit of tanh(x)/x on 0 to 9, as a ratio of polynomials in x².
_TANH_ABOVE = (1.0, 0.1338031443899865, 3.4947545767594194e-3, 2.0596018375966e-5, 1.33379607011e-8)
_TANH_BELOW = (1.0, 0.4671363186251044, 2.587377775986e-2, 3.284298228958304e-4, 7.76941987416e-7)


def select(condition: Any, yes: float, no: float) -> float:
    """An `if` with no branch."""
    return yes if condition else no


def reinterpret(x: Any) -> Any:
    """A float's bits as an integer, or back."""
    return np.float64(x).view(np.int64) if isinstance(x, float) else np.int64(x).view(np.float64)


def _type_select(condition: Any, yes: Any, no: Any) -> Any:
    are_numbers = all(isinstance(x, types.Number | types.Boolean) for x in (condition, yes, no))
    return types.float64(types.bool_, types.float64, types.float64) if are_numbers else None


def _type_reinterpret(x: Any) -> Any:
    return types.float64 if isinstance(x, types.Integer) else {types.float64: types.int64}.get(x)


def lower_reinterpret(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


# Compiled, each is one instruction. The lockstep engine adds their forms for lanes.
type_callable(select)(lambda _: _type_select)
lower_builtin(select, types.bool_, types.float64, types.float64)(
    lambda _, builder, __, values: builder.select(*values)
)
type_callable(reinterpret)(lambda _: _type_reinterpret)
lower_builtin(reinterpret, types.Number)(lower_reinterpret)


@inlined
def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Even and odd powers are summed side by side, which halves the wait for the result."""
    square, last = x * x, len(coefficients) - 1
    above = coefficients[last] * square + coefficients[last - 2]
    total = coefficients[last - 1] * square + coefficients[last - 3]
    for k in range(last - 4, -1, -1):
        total, above = above * square + coefficients[k], total
    return above * x + total


@inlined
def clip(x: float, low: float, high: float) -> float:
    """NaN stays NaN."""
    raised = select(x < low, low, x)
    return select(raised > high, high, raised)


@inlined
def tanh(x: float) -> float:
    """Within 6e-8."""
    x = clip(x, -9.0, 9.0)
    return x * _polynomial(x * x, _TANH_ABOVE) / _polynomial(x * x, _TANH_BELOW)


@inlined
def exp(x: float) -> float:
    """Within a relative 1e-11, from 1e-300 to 1e300. Beyond, it gives 0 and infinity."""
    shifted = x * (1 / _LN2) + _ROUNDER
    rest = x - (shifted - _ROUNDER) * _LN2
    result = _polynomial(rest, _EXP_SERIES) * reinterpret((reinterpret(shifted) + 1023) << 52)
    return select(x < -700.0, 0.0, select(x > 700.0, math.inf, result))


@inlined
def log(x: float) -> float:
    """Within 1e-11 for normal numbers."""
    exponent = (reinterpret(x) - _HALF_ROOT_BITS) >> 52
    mantissa = reinterpret(reinterpret(x) - (exponent << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    whole = reinterpret(reinterpret(_ROUNDER) + exponent) - _ROUNDER
    result = whole * _LN2 + ratio * _polynomial(ratio * ratio, _ATANH_SERIES)
    return select(x > 0.0, select(x < math.inf, result, x), select(x == 0.0, -math.inf, math.nan))


@inlined
def power(base: float, exponent: float) -> float:
    size = exp(exponent * log(abs(base)))
    half = 0.5 * exponent
    parity = abs(half - ((half + _ROUNDER) - _ROUNDER))
    sign = select(parity == 0.0, 1.0, select(parity == 0.5, -1.0, math.nan))
    return select(exponent == 0.0, 1.0, select(base < 0.0, sign * size, size))


@inlined
def small_sine(x: float) -> float:
    """Within 1e-9, from -π/2 to π/2."""
    return x * _polynomial(x * x, _SINE_SERIES)


@inlined
def sin(x: float) -> float:
    """Within 1e-9, up to a million."""
    half_turns = (x * (1 / math.pi) + _ROUNDER) - _ROUNDER
    odd = abs(half_turns - 2.0 * ((0.5 * half_turns + _ROUNDER) - _ROUNDER))
    return (1.0 - 2.0 * odd) * small_sine(x - half_turns * math.pi)


@inlined
def cos(x: float) -> float:
    return sin(x + math.pi / 2)


@inlined
def atan(x: float) -> float:
    """Within 1e-10."""
    size = abs(x)
    is_large, is_middling = size > math.sqrt(2.0) + 1, size > math.sqrt(2.0) - 1
    above = select(is_large, -1.0, select(is_middling, size - 1.0, size))
    rest = above / select(is_large, size, select(is_middling, size + 1.0, 1.0))
    turned = select(is_large, math.pi / 2, select(is_middling, math.pi / 4, 0.0))
    return select(x < 0.0, -1.0, 1.0) * (turned + rest * _polynomial(rest * rest, _ATAN_SERIES))


@inlined
def cosh(x: float) -> float:
    rising = exp(abs(x))
    return 0.5 * rising + 0.5 / rising


@inlined
def sinh(x: float) -> float:
    rising = exp(x)
    return select(abs(x) < 1e-2, x + x * x * x * (1 / 6), 0.5 * rising - 0.5 / rising)
