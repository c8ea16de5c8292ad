"""The distribution functions of the gamma and of Student's t, in float64, without branches or libm calls.

Both have a short asymptotic series where their shape is large. A recurrence leads there from any shape in a fixed
number of steps, each of which adds a positive term.
"""

import math
from functools import cache
from typing import NamedTuple

from .gamma_functions import stirling_error
from .lane import Lane
from .special import erfc, ndtr
from .vector_math import at_least, at_most, copysign, exp, finite_log1p, log1p_shortfall, ratio_shortfall, sqrt

_ROOT_PI, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
# The recurrences' steps, and the series' terms.
_GAMMA_STEPS, _GAMMA_TERMS = 12, 18
_BETA_STEPS, _BETA_TERMS = 8, 6
# A larger shape counts as this, so that no product overflows. The gamma's spread is then 1e-10 of its mean.
LARGEST_SHAPE = 1e20
# Past this η the series would diverge, and its factor is below 1e-10.
_FURTHEST_ETA = 2.0


def _power_series(coefficients: list[float], power: float) -> list[float]:
    """Those of a series that starts with 1, raised to a power."""
    found = [1.0]
    for n in range(1, len(coefficients)):
        found.append(sum((k * power - (n - k)) * coefficients[k] * found[n - k] for k in range(1, n + 1)) / n)
    return found


@cache
def _eta_over_excess() -> list[float]:
    """The Taylor series of η/μ, where η²/2 = μ − ln(1 + μ). It follows from μ·μ' = η·(1 + μ)."""
    mu = [0.0, 1.0]
    for n in range(2, _GAMMA_TERMS + 2):
        mu.append(mu[n - 1] / (n + 1) - sum(mu[k] * mu[n + 1 - k] for k in range(2, n)) / 2)
    return _power_series(mu[1:], -1)


def _large_gamma_cdf(shape: Lane, excess: Lane) -> Lane:
    """P(b, b·(1 + excess)) for a large shape b, by Temme's uniform expansion: a normal's, less a series in η."""
    half_square, inverse = log1p_shortfall(excess), 1 / shape
    eta, taylor = copysign(sqrt(2 * half_square), excess), _eta_over_excess()
    terms = [shape.like(one) for one in taylor[1:]]
    for m in reversed(range(len(terms) - 2)):
        terms[m] = terms[m] + (m + 2) * inverse * terms[m + 2]
    near, series = at_least(at_most(eta, _FURTHEST_ETA), -_FURTHEST_ETA), terms[-1]
    for term in reversed(terms[:-1]):
        series = series * near + term
    root = sqrt(shape)
    return ndtr(eta * root) - exp(-shape * half_square) * series / (_ROOT_TWO_PI * root * (1 + terms[1] * inverse))


def gamma_step(shape: Lane, ratio: Lane) -> Lane:
    """xᵃ·e⁻ˣ/Γ(a + 1), which is P(a, x) − P(a + 1, x), at x = a·ratio. The ratio is positive, finite and normal."""
    return exp(-shape * ratio_shortfall(ratio - 1, ratio) - stirling_error(shape)) / (_ROOT_TWO_PI * sqrt(shape))


def gamma_cdf(shape: Lane, ratio: Lane) -> Lane:
    """P(a, x) at the same x, within 1e-12. The ratio is that of a label to the mean."""
    x = at_most(shape * ratio, 100 * LARGEST_SHAPE)
    # 1 + x/(a + 1)·(1 + x/(a + 2)·(…)), as one fraction.
    above, below = x.like(1), x.like(1)
    for k in range(_GAMMA_STEPS - 1, 0, -1):
        below = below * (shape + k)
        above = below + x * above
    lifted = shape + _GAMMA_STEPS
    excess = at_least(at_most((shape * (ratio - 1) - _GAMMA_STEPS) / lifted, 1e3), 1e-12 - 1)
    return gamma_step(shape, ratio) * (above / below) + _large_gamma_cdf(lifted, excess)


@cache
def _root_of_sinh_ratio() -> list[float]:
    """The series in u² of √((u/2) / sinh(u/2))."""
    return _power_series([0.25**n / math.factorial(2 * n + 1) for n in range(_BETA_TERMS)], -0.5)


class _LiftedBeta(NamedTuple):
    """With T = a + steps − ¼, B(a + steps, ½) is Σ pₙ·Γ(2n + ½)/T^(2n + ½). The pₙ are `_root_of_sinh_ratio`."""

    size: Lane  # T
    # That sum times √(T/π).
    series: Lane
    # 1/B(a, ½).
    inverse_beta: Lane


def _lifted(a: Lane) -> _LiftedBeta:
    size = a + (_BETA_STEPS - 0.25)
    terms = [p * math.gamma(2 * n + 0.5) / _ROOT_PI for n, p in enumerate(_root_of_sinh_ratio())]
    series, above, below = (1 / (size * size)).polynomial(terms[::-1]), a, a + 0.5
    for k in range(1, _BETA_STEPS):
        above, below = above * (a + k), below * (a + (k + 0.5))
    return _LiftedBeta(size, series, sqrt(size) * above / (_ROOT_PI * series * below))


def inverse_half_beta(a: Lane) -> Lane:
    """1/B(a, ½), within 1e-12 of its size."""
    return _lifted(a).inverse_beta


def student_tails(df: Lane, square: Lane) -> Lane:
    """The chance that t² exceeds a finite `square`, within 1e-11 of its size. It is Iₓ(df/2, ½) at x = df/(df + t²)."""
    a, odds = df * 0.5, square / df
    (size, series, inverse_beta), distance, x = _lifted(a), finite_log1p(odds), 1 / (1 + odds)
    above, below = x.like(1), x.like(1)
    for k in range(_BETA_STEPS - 2, -1, -1):
        below = below * (a + (k + 1))
        above = below + x * (a + (k + 0.5)) * above
    steps = exp(-a * distance) * sqrt(odds * x) * inverse_beta * above / (a * below)
    # The lifted integral from x on has Γ(2n + ½, z) in place of each Γ(2n + ½). Γ(s + 1, z) = s·Γ(s, z) + zˢ·e⁻ᶻ.
    z = size * distance
    near, inverse_square = at_most(z, 800.0), 1 / (size * size)
    upper, power, total, factor = erfc(sqrt(near)), sqrt(near) * exp(-near) / _ROOT_PI, z.like(0), z.like(1)
    for n, p in enumerate(_root_of_sinh_ratio()):
        total, factor = total + p * factor * upper, factor * inverse_square
        for s in (2 * n + 0.5, 2 * n + 1.5):
            upper, power = s * upper + power, power * near
    return steps + total / series
