"""ln Γ and its derivatives, without branches or libm calls, in float32 and float64.

All rest on Stirling's error δ(x) = ln Γ(x) − (x − ½) ln x + x − ½ ln 2π. It is small, so differences of ln Γ that are
written with it do not cancel. Its series in 1/x serves from a threshold up, and Γ(x + 1) = x Γ(x) leads there from
below. Negative arguments are reflected.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce

from . import coefficients
from .lane import Lane, where
from .special import within
from .vector_math import at_least, at_most, finite_log, finite_log1p, log

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
# B2, B4 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
# By float width: the threshold, and the terms of the series that reach the last bit there.
_THRESHOLD = {32: 4, 64: 10}
_TERMS = {32: 5, 64: 9}


def _series(inverse: Lane, factor: Callable[[int], float]) -> Lane:
    """The sum of factor(n) B_n / x^(n - 2), over even n from 2."""
    terms = [factor(2 * k + 2) * number for k, number in enumerate(_BERNOULLI[: _TERMS[inverse.width]])]
    return (inverse * inverse).polynomial(terms[::-1])


def _error_series(inverse: Lane) -> Lane:
    """δ(x)."""
    return inverse * _series(inverse, lambda n: 1 / (n * (n - 1)))


def _slope_series(inverse: Lane) -> Lane:
    """x δ'(x)."""
    return inverse * _series(inverse, lambda n: -1 / n)


def _bend_series(inverse: Lane) -> Lane:
    """x² δ''(x)."""
    return inverse * _series(inverse, lambda n: 1)


class _Lifted:
    """A positive x, raised by the threshold to z if it lies below that."""

    def __init__(self, x: Lane) -> None:
        self._x, self._steps = x, _THRESHOLD[x.width]
        self.is_low = x < self._steps
        self.z = where(self.is_low, x + self._steps, x)
        self.inverse = 1 / self.z

    def passed(self, power: int, first: int = 0) -> Lane:
        """The sum of 1 / (x + i)^power on the way to z, from i = `first`."""
        inverses = [1 / (self._x + i if i else self._x) for i in range(first, self._steps)]
        terms = [reduce(operator.mul, [inverse] * power) for inverse in inverses]
        return where(self.is_low, reduce(operator.add, terms[::-1]), 0)


def _is_small(x: Lane) -> Lane:
    return x < _THRESHOLD[x.width] + 0.5


def _small_log_gamma(x: Lane, logarithm: Callable[[Lane], Lane]) -> Lane:
    """For x >= 0 that `_is_small`: from ln Γ(2 + t), where t is x's distance from the nearest whole number."""
    whole = x.llvm("rint")
    t = x - whole
    product = where(whole < 1, x * (1 + x), where(whole < 2, x, 1))
    for i in range(2, _THRESHOLD[x.width]):
        product = product * where(whole > i, t + i, 1)
    rise = logarithm(product)
    return t * t.polynomial(coefficients.LOG_GAMMA[x.width]) + where(whole < 2, -rise, rise)


def stirling_error(x: Lane) -> Lane:
    """δ(x), for a positive, finite x that is not subnormal."""
    small = _small_log_gamma(x, finite_log) - ((x - 0.5) * finite_log(x) - x + HALF_LOG_TWO_PI)
    return where(_is_small(x), small, _error_series(1 / x))


def stirling_slope(x: Lane) -> Lane:
    """x δ'(x), for the same x. It rises from -1/2 to 0."""
    lifted = _Lifted(x)
    at_z = _slope_series(lifted.inverse)
    small = x * ((at_z - 0.5) * lifted.inverse - finite_log(x * lifted.inverse) - lifted.passed(1, first=1)) - 0.5
    return where(lifted.is_low, small, at_z)


def stirling_bend(x: Lane) -> Lane:
    """x² δ''(x), for the same x. It falls from 1/2 to 0."""
    lifted = _Lifted(x)
    at_z, inverse = _bend_series(lifted.inverse), lifted.inverse
    small = x * (x * (inverse + (at_z + 0.5) * inverse * inverse + lifted.passed(2, first=1)) - 1) + 0.5
    return where(lifted.is_low, small, at_z)


def _sine(t: Lane) -> Lane:
    """sin πt, for |t| <= 1/2."""
    return t * (t * t).polynomial(coefficients.SINE[t.width])


def _fraction(x: Lane) -> Lane:
    return x - x.llvm("rint")


def _cotangent(x: Lane) -> Lane:
    """π cot πx."""
    t = _fraction(x)
    return _sine(0.5 - abs(t)) * (math.pi / _sine(t))


def _squared_cosecant(x: Lane) -> Lane:
    """(π / sin πx)²."""
    cosecant = math.pi / _sine(_fraction(x))
    return cosecant * cosecant


def _reflected(x: Lane) -> Lane:
    return where(x < 0, 1 - x, x)


@within(ulp=9, negative_ulp=24)
def gammaln(x: Lane) -> Lane:
    """ln |Γ(x)|, within 9 ULP, and for x < 0 within 24 ULP of max(|ln Γ|, 1)."""
    size = abs(x)
    large = (size - 0.5) * (log(size) - 1) + (_error_series(1 / size) + (HALF_LOG_TWO_PI - 0.5))
    positive = where(_is_small(size), _small_log_gamma(size, log), large)
    # Γ(x) Γ(-x) = -π / (x sin πx). So close to 0 that this would underflow, both are 1/|x| to the last bit.
    negative = -log(size * abs(_sine(_fraction(x))) * (1 / math.pi)) - positive
    reflects = (x < -1e-18) & (x > -math.inf)
    at_pole = _fraction(x).compare("==", 0)
    return where(reflects, where(at_pole, math.inf, negative), where(size < math.inf, positive, x))


def _digamma_less_log(lifted: _Lifted) -> Lane:
    """ψ(x) - ln z."""
    return (_slope_series(lifted.inverse) - 0.5) * lifted.inverse - lifted.passed(1)


@within(ulp=6, least_size=1, negative_ulp=48)
def digamma(x: Lane) -> Lane:
    """ψ, the derivative of ln Γ: within 6 ULP of max(|ψ|, 1), and for x < 0 within 48."""
    lifted = _Lifted(_reflected(x))
    positive = log(lifted.z) + _digamma_less_log(lifted)
    return where(x < 0, where(_fraction(x).compare("==", 0), math.nan, positive - _cotangent(x)), positive)


def positive_trigamma(x: Lane) -> Lane:
    """`trigamma` for callers that know x >= 0."""
    lifted = _Lifted(x)
    return lifted.inverse + (_bend_series(lifted.inverse) + 0.5) * lifted.inverse * lifted.inverse + lifted.passed(2)


@within(ulp=4, negative_ulp=12)
def trigamma(x: Lane) -> Lane:
    """ψ', within 4 ULP, and for x < 0 within 12."""
    positive = positive_trigamma(_reflected(x))
    return where(x < 0, _squared_cosecant(x) - positive, positive)


@within(ulp=8, negative_ulp=16)
def tetragamma(x: Lane) -> Lane:
    """ψ'', within 8 ULP, and for x < 0 within 16 ULP of max(|ψ''|, 1)."""
    lifted = _Lifted(_reflected(x))
    inverse = lifted.inverse
    at_z = inverse * inverse * (1 + inverse * (1 + inverse * _series(inverse, lambda n: n + 1)))
    positive = -(at_z + 2 * lifted.passed(3))
    return where(x < 0, positive - 2 * _squared_cosecant(x) * _cotangent(x), positive)


def _are_positive(a: Lane, b: Lane) -> Lane:
    return (a > 0) & (b > 0) & (a + b < math.inf)


@within(ulp=16, least_size=1)
def betaln(a: Lane, b: Lane) -> Lane:
    """ln |B(a, b)|. For positive a and b, within 16 ULP of max(|ln B|, 1), however unlike their sizes are.

    With a the smaller, ln Γ(a + b) - ln Γ(b) = a (ln(a + b) - 1) + (b - ½) ln(1 + a/b) + δ(a + b) - δ(b).
    """
    low, high, total = at_most(a, b), at_least(a, b), a + b
    share, errors = low / high, _error_series(1 / high) - _error_series(1 / total)
    rest = errors - (high - 0.5) * finite_log1p(share)
    # If both are large, ln Γ(a) would cancel against a ln(a + b).
    both_large = (low - 0.5) * log(low / total) - 0.5 * log(total) + (_error_series(1 / low) + HALF_LOG_TWO_PI)
    of_low = gammaln(low)
    stable = where(_is_small(low), of_low - low * (log(total) - 1), both_large) + rest
    plain = where((low > 0) & (high > low) & ~(high < math.inf), -math.inf, of_low + (gammaln(high) - gammaln(total)))
    return where(_are_positive(a, b) & ~_is_small(high), stable, plain)


def digamma_rise(a: Lane, b: Lane) -> Lane:
    """ψ(a + b) - ψ(a), which does not cancel where a is far the larger. It is NaN unless both are positive."""
    lower, upper = _Lifted(a), _Lifted(a + b)
    gap = where(lower.is_low, upper.z - lower.z, b)
    rise = finite_log1p(gap * lower.inverse) + (_digamma_less_log(upper) - _digamma_less_log(lower))
    return where(_are_positive(a, b), rise, math.nan)
