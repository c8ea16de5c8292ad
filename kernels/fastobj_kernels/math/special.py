"""The normal distribution's and the logistic's functions from `scipy.special`, without branches or libm calls.

As in `vector_math`, each serves float32 and float64. `BOUNDS` holds the float32 error bounds that the tests enforce,
also for `gamma_functions`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from . import coefficients
from .lane import Lane, where
from .vector_math import at_most, copysign, exp, finite_log1p, log, log1p, softplus

_Function = TypeVar("_Function", bound=Callable[..., Lane])


class Bound(NamedTuple):
    ulp: float
    # Where a function crosses zero, its error is counted in ULP of no less than this.
    least_size: float = 0.0
    # For negative arguments, if the bound differs there. It is counted in ULP of no less than 1.
    negative_ulp: float | None = None


BOUNDS: dict[str, Bound] = {}

# The normal's tail is 0 long before this, and its square is still finite.
_FAR = 1e15
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def within(ulp: float, least_size: float = 0.0, negative_ulp: float | None = None) -> Callable[[_Function], _Function]:
    def record(function: _Function) -> _Function:
        BOUNDS[function.__name__] = Bound(ulp, least_size, negative_ulp)
        return function

    return record


def mills_ratio(x: Lane) -> Lane:
    """The standard normal's upper tail over its density, for a finite x >= 0."""
    inverse = 1 / (x + 5)
    return ((x - 5) * inverse).polynomial(coefficients.MILLS[x.width]) * inverse


def _bell(x: Lane, rate: float) -> Lane:
    """exp(-rate x^2), for a power of two as the rate. What rounding takes from the square is put back."""
    x = at_most(abs(x), 64)
    square = x * x
    square.forbid_fusing()
    # With half its bits, the square of this is exact.
    high = (x.reinterpret() & -(1 << {32: 12, 64: 27}[x.width])).reinterpret()
    lost = (high * high - square) + (x - high) * (x + high)
    return exp(-rate * square) * (1 - rate * lost)


def _tail_over_bell(x: Lane) -> Lane:
    """The normal's tail beyond |x|, over exp(-x^2 / 2)."""
    return mills_ratio(at_most(abs(x), _FAR)) * (1 / _ROOT_TWO_PI)


def _tail(x: Lane) -> Lane:
    return _tail_over_bell(x) * _bell(x, 0.5)


@within(ulp=10)
def erfc(x: Lane) -> Lane:
    """1 - erf(x), within 10 ULP."""
    tail = 2 * _tail_over_bell(x * math.sqrt(2)) * _bell(x, 1)
    return where(x < 0, 2 - tail, tail)


@within(ulp=3)
def erf(x: Lane) -> Lane:
    """The error function, within 3 ULP."""
    return where(abs(x) < 1, x * (x * x).polynomial(coefficients.ERF[x.width]), copysign(1 - erfc(abs(x)), x))


@within(ulp=10)
def ndtr(x: Lane) -> Lane:
    """The standard normal's distribution function, within 10 ULP."""
    tail = _tail(x)
    return where(x < 0, tail, 1 - tail)


@within(ulp=12)
def log_ndtr(x: Lane) -> Lane:
    """ln ndtr(x), within 12 ULP."""
    return where(x < 0, log(_tail_over_bell(x)) - (0.5 * x) * x, finite_log1p(-_tail(x)) + 0 * at_most(x, 1))


@within(ulp=10)
def log_ndtr_slope(x: Lane) -> Lane:
    """The normal's density over its distribution function, within 10 ULP."""
    left = x < 0
    density = where(left, 1, _bell(x, 0.5)) * (1 / _ROOT_TWO_PI)
    return where(x < -_FAR, -x, density / where(left, _tail_over_bell(x), 1 - _tail(x)))


@within(ulp=3)
def log_expit(x: Lane) -> Lane:
    """ln(1 / (1 + e^-x)), within 3 ULP."""
    return -softplus(-x)


@within(ulp=3)
def logit(x: Lane) -> Lane:
    """ln(x / (1 - x)), within 3 ULP. Near 1/2 the odds less 1 keep the digits that the odds would lose."""
    return where(x < 0.3, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x)))


@within(ulp=4)
def xlogy(x: Lane, y: Lane) -> Lane:
    """x ln y, and 0 where x is 0 and y is not NaN, within 4 ULP."""
    return where(x.compare("==", 0) & y.compare("==", y), 0, x * log(y))
