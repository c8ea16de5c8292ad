"""CRPS and coverage, for the families that need only the normal distribution function.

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
    to_single,
    unary,
)

_ndtr = unary(special.ndtr)
_INVERSE_ROOT_PI, _PEAK = single(1 / math.sqrt(math.pi)), single(1 / math.sqrt(2 * math.pi))
_ROOT_HALF = math.sqrt(0.5)
# So many deviations out, nothing is left of the density.
_FAR = single(12)
_SMALLEST = single(2.0**-126)
# The distribution that a loss predicts takes a margin as no further from 0 than this.
_LOG_REACH, _LOGIT_REACH = 700.0, 34.0


@inlined
def _normal_crps(distance: float, std: float) -> float:
    """d + σ (2 φ(z) (1 − z R(z)) − 1/√π), where d = |y − mean|, z = d/σ and R is Mills' ratio."""
    z = at_most(distance / at_least(std, _SMALLEST), _FAR)
    beyond = _PEAK * saturating_exp(-HALF * z * z) * (ONE - z * mills_ratio(z))
    return distance + std * (TWO * beyond - _INVERSE_ROOT_PI)


@inlined
def normal_crps(mean: float, log_std: float, y: float) -> float:
    return _normal_crps(abs(y - mean), exp(log_std))


@inlined
def normal_covers(mean: float, log_std: float, y: float, tail: float, quantile: float) -> float:
    return ONE if abs(y - mean) <= quantile * exp(log_std) else ZERO


# The rest is in float64. In float32, rounding ln y would move a large label by much of a narrow spread.


@inlined
def _sigma(log_sigma: float) -> float:
    return exp(at_least(at_most(np.float64(log_sigma), _LOG_REACH), -_LOG_REACH))


@inlined
def _zeros(logit: float) -> float:
    return sigmoid(at_least(at_most(np.float64(logit), _LOGIT_REACH), -_LOGIT_REACH))


@inlined
def _standardised(log_median: float, sigma: float, y: float) -> float:
    """-inf for a label that is not positive."""
    return (log(at_least(np.float64(y), 0.0)) - log_median) / sigma


@inlined
def _amount_crps(log_median: float, sigma: float, zeros: float, y: float) -> float:
    """p |y| + q (y (2 Φ(z) − 1) + 2 M (q Φ(−σ/√2) − Φ(z − σ))), with p `zeros`, q = 1 − p and M the base's mean."""
    z, mean, rest = _standardised(log_median, sigma, y), exp(log_median + sigma * sigma / 2), 1 - zeros
    of_mean = rest * _ndtr(-sigma * _ROOT_HALF) - _ndtr(z - sigma)
    return zeros * abs(y) + rest * (y * (2 * _ndtr(z) - 1) + 2 * mean * of_mean)


@inlined
def _amount_covers(log_median: float, sigma: float, zeros: float, y: float, tail: float) -> float:
    of_base = (1 - zeros) * _ndtr(_standardised(log_median, sigma, y))
    up_to, before = of_base + zeros * (y >= 0), of_base + zeros * (y > 0)
    return ONE if (up_to >= tail) & (1 - before > tail) else ZERO


@inlined
def log_normal_crps(log_median: float, log_sigma: float, y: float) -> float:
    return _amount_crps(log_median, _sigma(log_sigma), 0.0, y)


@inlined
def log_normal_covers(log_median: float, log_sigma: float, y: float, tail: float, quantile: float) -> float:
    return ONE if abs(_standardised(log_median, _sigma(log_sigma), y)) <= quantile else ZERO


@inlined
def inflated_log_normal_crps(log_median: float, log_sigma: float, logit: float, y: float) -> float:
    return _amount_crps(log_median, _sigma(log_sigma), _zeros(logit), y)


@inlined
def inflated_log_normal_covers(
    log_median: float, log_sigma: float, logit: float, y: float, tail: float, quantile: float
) -> float:
    return _amount_covers(log_median, _sigma(log_sigma), _zeros(logit), y, tail)


# These take the float64 parameters of a frozen distribution, and all have the same arguments.


@inlined
def frozen_normal_crps(mean: float, std: float, zeros: float, y: float, tail: float, quantile: float) -> float:
    return _normal_crps(to_single(abs(y - mean)), to_single(std))


@inlined
def frozen_normal_covers(mean: float, std: float, zeros: float, y: float, tail: float, quantile: float) -> float:
    return ONE if abs(y - mean) <= quantile * std else ZERO


@inlined
def frozen_amount_crps(median: float, sigma: float, zeros: float, y: float, tail: float, quantile: float) -> float:
    return _amount_crps(log(median), sigma, zeros, y) if median > 0 else np.nan


@inlined
def frozen_amount_covers(median: float, sigma: float, zeros: float, y: float, tail: float, quantile: float) -> float:
    return _amount_covers(log(median), sigma, zeros, y, tail) if median > 0 else np.nan


@inlined
def bounds_cover(low: float, high: float, y: float) -> float:
    return ONE if (low <= y) & (y <= high) else ZERO
