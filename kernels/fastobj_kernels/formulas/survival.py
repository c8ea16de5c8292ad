"""The accelerated failure time model: ln T = m + σ Z, for three distributions of Z. All is in float64.

A distribution is a function of a and b, the standardised bounds of the label, and of whether they are equal. It gives
the loss, which is -ln of the density or of the probability between them, and that loss's two derivatives as both move.
Each is written so that no tail underflows and no two large numbers cancel.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..deferred import once
from ..scalar import (
    Formula,
    at_least,
    at_most,
    exp,
    inlined,
    log,
    mills_ratio,
    saturating_exp,
    saturating_expm1,
    sigmoid,
    softplus,
    to_single,
)

# Stands in for an infinite bound.
_FAR = 1e100
# The loss counts as straight where Newton's step would be longer than this many scales.
_STRAIGHT = 200.0
_HESSIAN_FLOOR = 1e-16  # XGBoost's
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@inlined
def _bell(z: float) -> float:
    return exp(-0.5 * z * z - _LOG_ROOT_TWO_PI)


@inlined
def normal_above(a: float, b: float, is_exact: bool) -> tuple[float, float, float]:
    """The normal's terms for b = a, or b = ∞."""
    ratio, density = mills_ratio(abs(a)), 1.0 if a >= 0 else _bell(a)
    # The probability, over the density at a if that is in the upper tail.
    mass = 1.0 if is_exact else ratio if a >= 0 else 1 - density * ratio
    loss = (0.5 * a * a + _LOG_ROOT_TWO_PI if is_exact | (a >= 0) else 0.0) - log(mass)
    mean = density / mass
    return loss, a if is_exact else mean, 1.0 if is_exact else at_least(at_most(mean * (mean - a), 1.0), 0.0)


@inlined
def normal(a: float, b: float, is_exact: bool) -> tuple[float, float, float]:
    """By symmetry the interval can be taken to lie mostly above 0."""
    sign = 1.0 if a + b >= 0 else -1.0
    near, far = (a, b) if a + b >= 0 else (-b, -a)
    # The density at the far end over that at the near end, less 1.
    fall = saturating_expm1(-0.5 * (far - near) * (far + near))
    ratio, far_ratio, density = mills_ratio(abs(near)), (1 + fall) * mills_ratio(far), 1.0 if near >= 0 else _bell(near)
    mass = 1.0 if is_exact else ratio - far_ratio if near >= 0 else 1 - density * (ratio + far_ratio)
    loss = (0.5 * near * near + _LOG_ROOT_TWO_PI if is_exact | (near >= 0) else 0.0) - log(mass)
    inverse = density / mass
    mean = -fall * inverse
    curvature = at_least(at_most(mean * mean - (near - far * (1 + fall)) * inverse, 1.0), 0.0)
    return loss, a if is_exact else sign * mean, 1.0 if is_exact else curvature


@inlined
def logistic(a: float, b: float, is_exact: bool) -> tuple[float, float, float]:
    """F(b) - F(a) = F(b) (1 - F(a)) (1 - e^(a - b))."""
    loss = softplus(a) + softplus(-b) - (0.0 if is_exact else log(-saturating_expm1(a - b)))
    return loss, sigmoid(a) - sigmoid(-b), sigmoid(a) * sigmoid(-a) + sigmoid(b) * sigmoid(-b)


@inlined
def extreme(a: float, b: float, is_exact: bool) -> tuple[float, float, float]:
    """With S(z) = exp(-e^z), S(a) - S(b) = S(a) (1 - e^-d), where d = e^b - e^a. The derivatives saturate at 1e30."""
    share = 1.0 if is_exact else -saturating_expm1(a - b)
    d = 1e-30 if is_exact else saturating_exp(b) * share
    hit = -saturating_expm1(-d)
    # Far below, where e^b has saturated, 1 - e^-d is d.
    loss = exp(at_most(a, 600.0)) - (b + log(share) if is_exact | (b < -60) else log(hit))
    q = d * (1 - hit) / hit
    return loss, saturating_exp(a) - q, saturating_exp(a) + at_least(q * (d + q - 1), 0.0)


# For labels that are exact or censored on the right, and for any.
DISTRIBUTIONS = {"normal": (normal_above, normal), "logistic": (logistic, logistic), "extreme": (extreme, extreme)}


@inlined
def _of_signed_time(y: float) -> tuple[Any, Any, Any]:
    """A time of 0 gives NaN."""
    log_time = log(np.float64(abs(y))) if y != 0 else np.nan
    return log_time, log_time if y > 0 else _FAR, y > 0


@inlined
def _of_bounds(lower: float, upper: float) -> tuple[Any, Any, Any]:
    return at_least(log(np.float64(lower)), -_FAR), at_most(log(np.float64(upper)), _FAR), lower == upper


class FailureTimeFormulas(NamedTuple):
    gradient: Formula
    loss: Formula
    # The exact g and h; the pull, which is σ |g| up to 1; and the pull again where the loss is straight.
    survey: Formula
    # The logarithm of the time, or of a bound that is neither 0 nor infinite.
    log_time: Formula


@once
def formulas(distribution: str, has_bounds: bool) -> FailureTimeFormulas:
    """The formulas of a signed time, or of a lower bound with the upper one as a per-row column."""
    standard, read = DISTRIBUTIONS[distribution][has_bounds], _of_bounds if has_bounds else _of_signed_time

    # Past its label the extreme distribution's loss is exponential, so a leaf's other rows would pay for a long step.
    longest_step = 3.0 if distribution == "extreme" else _FAR

    @inlined
    def gradient(m: float, y: float, scale: float, tail: float, *upper: float) -> tuple[float, float]:
        """Further than `tail` scales from the label, h is at least |g| over the distance to it."""
        low, high, is_exact = read(y, *upper)
        inverse = 1 / np.float64(scale)
        a, b = (low - m) * inverse, (high - m) * inverse
        _, slope, curvature = standard(a, b, is_exact)
        distance = a if a > -b else -b
        if distance > tail:
            curvature = at_least(curvature, abs(slope) / at_least(at_most(distance, longest_step), 1.0))
        return to_single(-slope * inverse), to_single(at_least(curvature * inverse * inverse, _HESSIAN_FLOOR))

    @inlined
    def survey(m: float, y: float, scale: float, *upper: float) -> tuple[float, float, float, float]:
        low, high, is_exact = read(y, *upper)
        inverse = 1 / np.float64(scale)
        _, slope, curvature = standard((low - m) * inverse, (high - m) * inverse, is_exact)
        pull = at_most(abs(slope), 1.0)
        return -slope * inverse, curvature * inverse * inverse, pull, pull if pull > _STRAIGHT * curvature else 0.0

    @inlined
    def loss(m: float, y: float, scale: float, *upper: float) -> float:
        """An exact time has the density of T, not that of Z."""
        low, high, is_exact = read(y, *upper)
        inverse = 1 / np.float64(scale)
        value, _, _ = standard((low - m) * inverse, (high - m) * inverse, is_exact)
        return value + (low - log(inverse) if is_exact else 0.0)

    @inlined
    def log_time(m: float, y: float, *upper: float) -> float:
        low, high, _ = read(y, *upper)
        return low if low != -_FAR else high if high != _FAR else 0.0

    return FailureTimeFormulas(gradient, loss, survey, log_time)
