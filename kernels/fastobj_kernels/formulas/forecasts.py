"""CRPS and coverage of the families that have kernels.

`*_covers` is 1 for a label in the central interval, and otherwise 0. It takes the probability of one tail, and the
standard normal's quantile that leaves that much above it.
"""

import math

import numpy as np

from ..math import incomplete, special
from ..scalar import (
    HALF,
    ONE,
    TWO,
    ZERO,
    at_least,
    at_most,
    binary,
    exp,
    finite_log1p,
    inlined,
    log,
    mills_ratio,
    saturating_exp,
    sigmoid,
    single,
    sqrt,
    to_single,
    unary,
)

_ndtr, _inverse_half_beta = unary(special.ndtr), unary(incomplete.inverse_half_beta)
_gamma_cdf, _gamma_step = binary(incomplete.gamma_cdf), binary(incomplete.gamma_step)
_student_tails, _LARGEST_SHAPE = binary(incomplete.student_tails), incomplete.LARGEST_SHAPE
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
def _exp_of(margin: float) -> float:
    return exp(at_least(at_most(np.float64(margin), _LOG_REACH), -_LOG_REACH))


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
def _covers_with_zeros(below: float, zeros: float, y: float, tail: float) -> float:
    """`below` is the distribution function of the positive amounts."""
    up_to, before = (1 - zeros) * below + zeros * (y >= 0), (1 - zeros) * below + zeros * (y > 0)
    return ONE if (up_to >= tail) & (1 - before > tail) else ZERO


@inlined
def _amount_covers(log_median: float, sigma: float, zeros: float, y: float, tail: float) -> float:
    return _covers_with_zeros(_ndtr(_standardised(log_median, sigma, y)), zeros, y, tail)


@inlined
def log_normal_crps(log_median: float, log_sigma: float, y: float) -> float:
    return _amount_crps(log_median, _exp_of(log_sigma), 0.0, y)


@inlined
def log_normal_covers(log_median: float, log_sigma: float, y: float, tail: float, quantile: float) -> float:
    return ONE if abs(_standardised(log_median, _exp_of(log_sigma), y)) <= quantile else ZERO


@inlined
def inflated_log_normal_crps(log_median: float, log_sigma: float, logit: float, y: float) -> float:
    return _amount_crps(log_median, _exp_of(log_sigma), _zeros(logit), y)


@inlined
def inflated_log_normal_covers(
    log_median: float, log_sigma: float, logit: float, y: float, tail: float, quantile: float
) -> float:
    return _amount_covers(log_median, _exp_of(log_sigma), _zeros(logit), y, tail)


@inlined
def _gamma_at(mean: float, shape: float, y: float) -> tuple[float, float]:
    """The shape, and the label over the mean, within what `incomplete` takes."""
    return at_most(shape, _LARGEST_SHAPE), at_least(at_most(y / mean, 1e280), 1e-300)


@inlined
def _gamma_crps(mean: float, shape: float, zeros: float, y: float) -> float:
    """Without zeros, (y − μ)(2 P(a, x) − 1) + 2 μ xᵃ e⁻ˣ/Γ(a + 1) − μ/(a B(a, ½)), with x = a y/μ.

    With their share p it is p |y| + (1 − p)(that − p E min(X, X′)), where the last mean is μ − μ/(a B(a, ½)).
    """
    a, ratio = _gamma_at(mean, shape, y)
    is_positive, spread = np.float64(y > 0), _inverse_half_beta(a) / a
    below, step = is_positive * _gamma_cdf(a, ratio), is_positive * _gamma_step(a, ratio)
    without_zeros = (y - mean) * (2 * below - 1) + mean * (2 * step - spread)
    return zeros * abs(y) + (1 - zeros) * (without_zeros - zeros * mean * (1 - spread))


@inlined
def _gamma_covers(mean: float, shape: float, zeros: float, y: float, tail: float) -> float:
    return _covers_with_zeros(np.float64(y > 0) * _gamma_cdf(*_gamma_at(mean, shape, y)), zeros, y, tail)


@inlined
def gamma_crps(log_mean: float, log_dispersion: float, y: float) -> float:
    return _gamma_crps(_exp_of(log_mean), _exp_of(-log_dispersion), 0.0, y)


@inlined
def gamma_covers(log_mean: float, log_dispersion: float, y: float, tail: float, quantile: float) -> float:
    return _gamma_covers(_exp_of(log_mean), _exp_of(-log_dispersion), 0.0, y, tail)


@inlined
def inflated_gamma_crps(log_mean: float, log_dispersion: float, logit: float, y: float) -> float:
    return _gamma_crps(_exp_of(log_mean), _exp_of(-log_dispersion), _zeros(logit), y)


@inlined
def inflated_gamma_covers(
    log_mean: float, log_dispersion: float, logit: float, y: float, tail: float, quantile: float
) -> float:
    return _gamma_covers(_exp_of(log_mean), _exp_of(-log_dispersion), _zeros(logit), y, tail)


@inlined
def _student_at(distance: float, scale: float, df: float) -> tuple[float, float]:
    """The degrees of freedom and t², within what `incomplete` takes."""
    t = at_most(distance / scale, 1e100)
    return at_most(df, _LARGEST_SHAPE), t * t


@inlined
def _student_crps(distance: float, scale: float, df: float) -> float:
    """d (1 − tails) + 2 σ √ν/((ν − 1) B) · ((1 + t²/ν)^((1 − ν)/2) − B(ν − ½, ½)/B), with B = B(ν/2, ½) and t = d/σ."""
    nu, square = _student_at(distance, scale, df)
    inverse_beta = _inverse_half_beta(nu / 2)
    rest = exp((1 - nu) / 2 * finite_log1p(square / nu)) - inverse_beta / _inverse_half_beta(nu - 0.5)
    return distance * (1 - _student_tails(nu, square)) + 2 * scale * sqrt(nu) / (nu - 1) * inverse_beta * rest


@inlined
def _student_covers(distance: float, scale: float, df: float, tail: float) -> float:
    return ONE if _student_tails(*_student_at(distance, scale, df)) >= 2 * tail else ZERO


@inlined
def student_crps(mean: float, log_scale: float, log_excess_df: float, y: float) -> float:
    return _student_crps(abs(np.float64(y) - mean), _exp_of(log_scale), 2 + _exp_of(log_excess_df))


@inlined
def student_covers(
    mean: float, log_scale: float, log_excess_df: float, y: float, tail: float, quantile: float
) -> float:
    return _student_covers(abs(np.float64(y) - mean), _exp_of(log_scale), 2 + _exp_of(log_excess_df), tail)


# These take the float64 parameters of a frozen distribution, and all have the same arguments. The third is 0 for a
# family with only two. NaN leaves the rows to SciPy.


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
def frozen_gamma_crps(scale: float, shape: float, zeros: float, y: float, tail: float, quantile: float) -> float:
    return _gamma_crps(scale * shape, shape, zeros, y) if scale > 0 else np.nan


@inlined
def frozen_gamma_covers(scale: float, shape: float, zeros: float, y: float, tail: float, quantile: float) -> float:
    return _gamma_covers(scale * shape, shape, zeros, y, tail) if scale > 0 else np.nan


@inlined
def frozen_student_crps(mean: float, scale: float, df: float, y: float, tail: float, quantile: float) -> float:
    return _student_crps(abs(y - mean), scale, df) if df >= 2 else np.nan


@inlined
def frozen_student_covers(mean: float, scale: float, df: float, y: float, tail: float, quantile: float) -> float:
    return _student_covers(abs(y - mean), scale, df, tail) if df >= 2 else np.nan


@inlined
def bounds_cover(low: float, high: float, y: float) -> float:
    return ONE if (low <= y) & (y <= high) else ZERO
