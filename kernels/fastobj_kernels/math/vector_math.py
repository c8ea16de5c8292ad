"""Elementary functions without branches or libm calls, so that the loops around them vectorise.

Every function serves float32 and float64, and treats NaN, infinities, zeros and subnormals as NumPy
does. `ULP_BOUNDS` holds the float32 error bounds that the tests enforce.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from . import coefficients
from .lane import Lane, where

ULP_BOUNDS: dict[str, float] = {}

# exp(69) is 1e30: far beyond any useful gradient, with room left for a weight and clear of slow subnormals.
SATURATION = 69.0

# log10(2) in two parts. The first has so few bits that its product with any exponent is exact.
_LOG10_2_HIGH = round(math.log10(2) * 2**16) / 2**16
_LOG10_2_LOW = float(Decimal(2).log10() - Decimal(_LOG10_2_HIGH))


class _Format(NamedTuple):
    mantissa_bits: int
    bias: int
    ln2_high: float  # so few bits that its product with any exponent is exact

    @property
    def ln2_low(self) -> float:
        return (math.log(2) - self.ln2_high) + 2.3190468138462996e-17  # what float64 drops of ln 2


_FORMATS = {
    32: _Format(23, 127, round(math.log(2) * 2**15) / 2**15),
    64: _Format(52, 1023, round(math.log(2) * 2**40) / 2**40),
}


def _within(ulp: float) -> Callable[[Callable[[Lane], Lane]], Callable[[Lane], Lane]]:
    def record(function: Callable[[Lane], Lane]) -> Callable[[Lane], Lane]:
        ULP_BOUNDS[function.__name__] = ulp
        return function

    return record


def at_most(x: Lane, limit: Lane | float) -> Lane:
    """min(x, limit), keeping a NaN in x."""
    return where(x > limit, limit, x)


def at_least(x: Lane, limit: Lane | float) -> Lane:
    """max(x, limit), keeping a NaN in x."""
    return where(x < limit, limit, x)


def copysign(magnitude: Lane, sign: Lane) -> Lane:
    return magnitude.llvm("copysign", sign)


def sqrt(x: Lane) -> Lane:
    return x.llvm("sqrt")


def _power_of_two(exponent: Lane) -> Lane:
    form = _FORMATS[exponent.width]
    return ((exponent + form.bias) << form.mantissa_bits).reinterpret()


def _split_exp(x: Lane) -> tuple[Lane, Lane, Lane]:
    """The integer n, r and t in exp(x) = 2^n (1 + r + t), where r = x - n ln 2."""
    form = _FORMATS[x.width]
    # Adding 1.5 * 2^mantissa_bits rounds to an integer and leaves it in the low bits.
    rounder = x.like(1.5 * 2**form.mantissa_bits)
    shifted = x * (1 / math.log(2)) + rounder
    n = shifted - rounder
    r = (x - n * form.ln2_high) - n * form.ln2_low
    return shifted.reinterpret() - rounder.reinterpret(), r, r * r * r.polynomial(coefficients.EXP[x.width])


def _scaled_exp(x: Lane, doublings: int) -> Lane:
    """exp(x) * 2^doublings. Scaling in two steps lets the result overflow or turn subnormal on its own."""
    form = _FORMATS[x.width]
    # A result that rounds to zero gets there by a select: passing through subnormals is slow.
    vanishes = x < -(form.bias + form.mantissa_bits + 0.01) * math.log(2)
    n, r, tail = _split_exp(where(vanishes, 0, at_most(x, (form.bias + 3) * math.log(2))))
    half = n >> 1
    return where(vanishes, 0, (1 + (r + tail)) * _power_of_two(half) * _power_of_two(n - half + doublings))


@_within(ulp=1.2)
def exp(x: Lane) -> Lane:
    """e^x, within 1.2 ULP."""
    return _scaled_exp(x, 0)


def _saturate(x: Lane) -> Lane:
    return at_least(at_most(x, SATURATION), -SATURATION)


def saturating_exp(x: Lane) -> Lane:
    """`exp` of x clipped to +-SATURATION: cheaper, and never zero, subnormal or infinite."""
    n, r, tail = _split_exp(_saturate(x))
    return (1 + (r + tail)) * _power_of_two(n)


def saturating_expm1(x: Lane) -> Lane:
    """e^x - 1 for x clipped to +-SATURATION, as 2^n (r + t) + (2^n - 1)."""
    n, r, tail = _split_exp(_saturate(x))
    scale = _power_of_two(n)
    return scale * (r + tail) + (scale - 1)


def exp_excess(x: Lane) -> Lane:
    """e^x - 1 - x, without the cancellation near zero. Saturates above SATURATION."""
    n, _, tail = _split_exp(_saturate(x))
    return where(n.compare("==", 0), tail, saturating_expm1(x) - at_most(x, SATURATION))


@_within(ulp=2.5)
def expm1(x: Lane) -> Lane:
    """e^x - 1, within 2.5 ULP."""
    return copysign(where(x > SATURATION, exp(x), saturating_expm1(x)), x)


def _binary_exponent(x: Lane) -> Lane:
    """The integer k that puts a positive, normal x / 2^k between sqrt(1/2) and sqrt(2)."""
    return (x.reinterpret() - x.like(math.sqrt(0.5)).reinterpret()) >> _FORMATS[x.width].mantissa_bits


def _halved(x: Lane, times: Lane) -> Lane:
    return (x.reinterpret() - (times << _FORMATS[x.width].mantissa_bits)).reinterpret()


def _log_tail(f: Lane) -> Lane:
    return f * f * f.polynomial(coefficients.LOG[f.width])


def _join_log(k: Lane, f: Lane) -> Lane:
    """k ln 2 + ln(1 + f)."""
    return k.convert(f.value.type) * math.log(2) + (f + _log_tail(f))


def _log_edges(result: Lane, argument: Lane) -> Lane:
    outside = where(argument.compare("==", 0), argument.like(-math.inf), math.nan)
    return where(argument > 0, where(argument < math.inf, result, argument), outside)


def _split_log(x: Lane) -> tuple[Lane, Lane]:
    """The integer k and f in x = 2^k (1 + f)."""
    form = _FORMATS[x.width]
    subnormal = x < 2.0 ** (1 - form.bias)
    normal = where(subnormal, x * 2.0**form.mantissa_bits, x)
    k = _binary_exponent(normal)
    return where(subnormal, k - form.mantissa_bits, k), _halved(normal, k) - 1


def finite_log(x: Lane) -> Lane:
    """`log` for callers that know x to be positive, finite and not subnormal."""
    k = _binary_exponent(x)
    return _join_log(k, _halved(x, k) - 1)


@_within(ulp=2.0)
def log(x: Lane) -> Lane:
    """ln x, within 2 ULP."""
    return _log_edges(_join_log(*_split_log(x)), x)


def _split_log1p(x: Lane) -> tuple[Lane, Lane]:
    """The integer k and f in 1 + x = 2^k (1 + f). Taking f from x, not from 1 + x, keeps x's low bits."""
    k = _binary_exponent(1 + x)
    return k, _halved(x, k) + (_power_of_two(at_least(-k, -_FORMATS[x.width].bias)) - 1)


def finite_log1p(x: Lane) -> Lane:
    """`log1p` for callers that know -1 < x < inf. Anything else gives a meaningless number."""
    return _join_log(*_split_log1p(x))


@_within(ulp=2.0)
def log1p(x: Lane) -> Lane:
    """ln(1 + x), within 2 ULP."""
    return _log_edges(copysign(finite_log1p(x), x), 1 + x)


def log1p_shortfall(x: Lane) -> Lane:
    """x - ln(1 + x) for -1 < x < inf, without the cancellation near zero."""
    k, f = _split_log1p(x)
    return where(k.compare("==", 0), -_log_tail(f), x - _join_log(k, f))


def ratio_shortfall(x: Lane, ratio: Lane) -> Lane:
    """`log1p_shortfall`, given also the positive, normal ratio 1 + x, which keeps its digits where x is close to -1."""
    k = _binary_exponent(ratio)
    near = k.compare("==", 0)
    f = where(near, x, _halved(ratio, k) - 1)
    return where(near, -_log_tail(f), x - _join_log(k, f))


@_within(ulp=3.0)
def log2(x: Lane) -> Lane:
    """The logarithm to base 2, within 3 ULP, and exact on its powers."""
    k, f = _split_log(x)
    return _log_edges(k.convert(x.value.type) + (f + _log_tail(f)) * (1 / math.log(2)), x)


@_within(ulp=3.5)
def log10(x: Lane) -> Lane:
    """The logarithm to base 10, within 3.5 ULP, and exact on its powers: only the last addition rounds by much."""
    k, f = _split_log(x)
    k = k.convert(x.value.type)
    return _log_edges(k * _LOG10_2_HIGH + (k * _LOG10_2_LOW + (f + _log_tail(f)) * (1 / math.log(10))), x)


@_within(ulp=3.0)
def sigmoid(x: Lane) -> Lane:
    """1 / (1 + e^-x), within 3 ULP.

    This and `softplus` start from e^-|x|, which cannot overflow, and which LLVM computes once
    when a formula uses several of sigmoid(+-x) and softplus(+-x).
    """
    e = exp(-abs(x))
    return where(x >= 0, 1, e) / (1 + e)


@_within(ulp=3.0)
def softplus(x: Lane) -> Lane:
    """ln(1 + e^x), within 3 ULP."""
    return at_least(x, 0) + finite_log1p(exp(-abs(x)))


def logaddexp(a: Lane, b: Lane) -> Lane:
    """ln(e^a + e^b)."""
    gap = where(a.compare("==", b), 0, abs(a - b))  # equal infinities have no difference
    return where(gap.compare("!=", gap), gap, at_least(a, b) + finite_log1p(exp(-gap)))


@_within(ulp=3.0)
def tanh(x: Lane) -> Lane:
    """The hyperbolic tangent, within 3 ULP."""
    t = saturating_expm1(2 * abs(x))
    return copysign(t / (t + 2), x)


@_within(ulp=3.0)
def sinh(x: Lane) -> Lane:
    """The hyperbolic sine, within 3 ULP."""
    t = saturating_expm1(abs(x))
    return copysign(where(abs(x) > SATURATION, _scaled_exp(abs(x), -1), 0.5 * (t + t / (t + 1))), x)


@_within(ulp=2.0)
def cosh(x: Lane) -> Lane:
    """The hyperbolic cosine, within 2 ULP."""
    half = _scaled_exp(abs(x), -1)
    return half + 0.25 / half


def log_cosh(x: Lane) -> Lane:
    """ln cosh x, as ln(1 + t^2 / 2(1 + t)) with t = e^|x| - 1, until that is |x| - ln 2 to the last bit."""
    t = saturating_expm1(abs(x))
    return where(abs(x) < 20, finite_log1p(t * (0.5 * t / (1 + t))), abs(x) - math.log(2))


@_within(ulp=2.5)
def arctan(x: Lane) -> Lane:
    """The inverse tangent, within 2.5 ULP, from arctan x = pi/2 - arctan(1/x) beyond 1."""
    beyond = abs(x) > 1
    t = where(beyond, 1 / abs(x), abs(x))
    angle = t + t * (t * t) * (t * t).polynomial(coefficients.ARCTAN[x.width])
    return copysign(where(beyond, math.pi / 2 - angle, angle), x)


@_within(ulp=3.0)
def arcsinh(x: Lane) -> Lane:
    """The inverse hyperbolic sine, within 3 ULP, as ln(1 + |x| + x^2 / (1 + sqrt(1 + x^2))), or far out ln 2|x|."""
    far, size = abs(x) > 1e9, abs(x)
    excess = where(far, size, size + size * size / (1 + sqrt(1 + size * size)))
    return copysign(log1p(excess) + where(far, x.like(math.log(2)), 0), x)


def power(x: Lane, p: Lane) -> Lane:
    """x^p, as exp(p ln |x|): the error grows to about 2 |p ln x| ULP."""
    magnitude = where(p.compare("==", 0) | abs(x).compare("==", 1), 1, exp(p * log(abs(x))))
    whole = p.llvm("floor").compare("==", p)
    odd = whole & (0.5 * p).llvm("floor").compare("!=", 0.5 * p)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return where(undefined, math.nan, where(odd, copysign(magnitude, x), magnitude))
