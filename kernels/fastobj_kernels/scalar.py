"""What a formula is written with: its decorators, float32 constants, and the vector math as Numba calls.

In Numba a bare `0.5` or `1` turns float32 arithmetic into float64, which halves the vector's width.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from .deferred import cgutils, inlined, intrinsic, types
from .math import gamma_functions, special, vector_math
from .math.lane import FLOATS, Lane

Formula = Callable[..., Any]


def single(value: float) -> float:
    return cast(float, np.float32(value))


ZERO, HALF, ONE, TWO = map(single, (0, 0.5, 1, 2))
NAN = single(np.nan)
# Where exponentials and their products saturate, and its inverse.
HUGE, TINY = single(1e30), single(1e-30)
_LARGEST = single(3e38)


def _emitting(function: Callable[..., Lane]) -> Callable[..., Any]:
    return lambda context, builder, signature, values: function(*(Lane(builder, v) for v in values)).value


def unary(function: Callable[[Lane], Lane]) -> Callable[[float], float]:
    """A function of `vector_math` as Numba code can call it."""
    return intrinsic(lambda typing, x: (x(x), _emitting(function)))


def binary(function: Callable[[Lane, Lane], Lane]) -> Callable[[float, float], float]:
    return intrinsic(lambda typing, x, y: (x(x, x), _emitting(function)))


at_least = binary(vector_math.at_least)
at_most = binary(vector_math.at_most)
copysign = binary(vector_math.copysign)
exp = unary(vector_math.exp)
exp_excess = unary(vector_math.exp_excess)
finite_log = unary(vector_math.finite_log)
finite_log1p = unary(vector_math.finite_log1p)
leading_zeros: Callable[[int], int] = intrinsic(
    lambda typing, x: (x(x), lambda context, builder, signature, values: builder.ctlz(values[0], cgutils.false_bit))
)
log = unary(vector_math.log)
log1p_shortfall = unary(vector_math.log1p_shortfall)
log_cosh = unary(vector_math.log_cosh)
mills_ratio = unary(special.mills_ratio)
# x y + z. In a sum of two products the compiler picks which to fuse, and may pick otherwise for a loop's last rows.
multiply_add: Callable[[float, float, float], float] = intrinsic(
    lambda typing, x, y, z: (x(x, x, x), _emitting(lambda x, y, z: x.llvm("fmuladd", y, z)))
)
ratio_shortfall = binary(vector_math.ratio_shortfall)
rint = unary(lambda x: x.llvm("rint"))
saturating_exp = unary(vector_math.saturating_exp)
saturating_expm1 = unary(vector_math.saturating_expm1)
sigmoid = unary(vector_math.sigmoid)
softplus = unary(vector_math.softplus)
sqrt = unary(vector_math.sqrt)
stirling_bend = unary(gamma_functions.stirling_bend)
stirling_error = unary(gamma_functions.stirling_error)
stirling_slope = unary(gamma_functions.stirling_slope)
tanh = unary(vector_math.tanh)
to_single: Callable[[float], float] = intrinsic(
    lambda typing, x: (types.float32(x), _emitting(lambda number: number.convert(FLOATS[32])))
)


@inlined
def log_ratio(difference: float, smaller: float) -> float:
    """ln(a / b) from a - b and min(a, b) > 0: one logarithm, and accurate when a is close to b."""
    return copysign(finite_log1p(at_most(abs(difference) / smaller, _LARGEST)), difference)
