"""CRPS and coverage, from a row's margins, for the families that need only the normal distribution function.

`*_covers` is 1 for a label in the central interval, and otherwise 0. It takes the probability of one tail, and the
standard normal's quantile that leaves that much above it.
"""

import math

import numpy as np

from ..math import special
from ..scalar import (
    HALF,
    ONE,
    TWO,
    ZERO,
    at_least,
    at_most,
    exp,
    inlined,
    log,
    mills_ratio,
    saturating_exp,
    sigmoid,
    single,
    unary,
)

_ndtr = unary(special.ndtr)
_INVERSE_ROOT_PI, _PEAK = single(1 / math.sqrt(math.pi)), single(1 / math.sqrt(2 * math.pi))
_ROOT_HALF = math.sqrt(0.5)
# So many deviations out, nothing is left of the density.
_FAR = single(12)
# The distribution that a loss predicts takes a logit as no further from 0 than this.
_LOGIT_REACH = 34.0


@inlined
def normal_crps(mean: float, log_std: float, y: float) -> float:
    """|d| + σ (2 φ(z) (1 − z R(z)) − 1/√π), where d = y − mean, z = |d|/σ and R is Mills' ratio."""
    distance = abs(y - mean)
    z = at_most(distance * saturating_exp(-log_std), _FAR)
    beyond = _PEAK * saturating_exp(-HALF * z * z) * (ONE - z * mills_ratio(z))
    return distance + exp(log_std) * (TWO * beyond - _INVERSE_ROOT_PI)


@inlined
def normal_covers(mean: float, log_std: float, y: float, tail: float, quantile: float) -> float:
    return ONE if abs(y - mean) <= quantile * exp(log_std) else ZERO


# The rest is in float64. In float32, rounding ln y would move a large label by much of a narrow spread.


@inlined
def _standardised(log_median: float, log_sigma: float, y: float) -> tuple[float, float]:
    """z, which is -inf for a label that is not positive, and σ."""
    sigma = exp(at_least(at_most(np.float64(log_sigma), 700.0), -700.0))
    return (log(at_least(np.float64(y), 0.0)) - log_median) / sigma, sigma


@inlined
def _shares(logit: float) -> tuple[float, float]:
    """Of zeros, and of the rest."""
    clipped = at_least(at_most(np.float64(logit), _LOGIT_REACH), -_LOGIT_REACH)
    return sigmoid(clipped), sigmoid(-clipped)


@inlined
def _amount_crps(log_median: float, log_sigma: float, y: float, zero: float, rest: float) -> float:
    """p |y| + q (y (2 Φ(z) − 1) + 2 M (q Φ(−σ/√2) − Φ(z − σ))), with p `zero`, q `rest` and M the base's mean."""
    z, sigma = _standardised(log_median, log_sigma, y)
    mean = exp(log_median + sigma * sigma / 2)
    of_mean = rest * _ndtr(-sigma * _ROOT_HALF) - _ndtr(z - sigma)
    return zero * abs(y) + rest * (y * (2 * _ndtr(z) - 1) + 2 * mean * of_mean)


@inlined
def log_normal_crps(log_median: float, log_sigma: float, y: float) -> float:
    return _amount_crps(log_median, log_sigma, y, 0.0, 1.0)


@inlined
def log_normal_covers(log_median: float, log_sigma: float, y: float, tail: float, quantile: float) -> float:
    z, _ = _standardised(log_median, log_sigma, y)
    return ONE if abs(z) <= quantile else ZERO


@inlined
def inflated_log_normal_crps(log_median: float, log_sigma: float, logit: float, y: float) -> float:
    zero, rest = _shares(logit)
    return _amount_crps(log_median, log_sigma, y, zero, rest)


@inlined
def inflated_log_normal_covers(
    log_median: float, log_sigma: float, logit: float, y: float, tail: float, quantile: float
) -> float:
    z, _ = _standardised(log_median, log_sigma, y)
    zero, rest = _shares(logit)
    of_base = rest * _ndtr(z)
    up_to, before = of_base + zero * (y >= 0), of_base + zero * (y > 0)
    return ONE if (up_to >= tail) & (1 - before > tail) else ZERO
