"""Negative log-likelihoods of continuous distributions, in their margins.

`*_derivatives` gives all the gradients, and then all the Hessians. That of a location is |g|/|r|, and any other is
`bounded`. A logarithm of Γ is written with Stirling's error δ, so that its large parts cancel on paper and not in
float32. In the margin ln x, δ has the slope S = x δ' and the curvature S + x² δ''.
"""

import numpy as np

from ..math import coefficients, gamma_functions
from ..scalar import (
    HALF,
    HUGE,
    ONE,
    TINY,
    TWO,
    at_least,
    at_most,
    exp_excess,
    finite_log,
    finite_log1p,
    inlined,
    log,
    log_ratio,
    ratio_shortfall,
    saturating_exp,
    saturating_expm1,
    single,
    stirling_bend,
    stirling_error,
    stirling_slope,
    unary,
)  # fmt: skip

HALF_LOG_TWO_PI = single(gamma_functions.HALF_LOG_TWO_PI)
# A margin counts as no further from 0 than this, so that the square of its exponential is finite.
_REACH = single(34)
# And so is that of a residual, in units of the spread.
_FARTHEST = single(1e15)

# With v = 1/df, the t's constant exceeds the normal's by c(v), an odd polynomial.
_EXCESS = np.ravel([(coefficient, 0) for coefficient in coefficients.STUDENT[32]])
_excess = unary(lambda v: v * (v * v).polynomial(_EXCESS[::2].tolist()))
_excess_slope = unary(lambda v: (v * v).polynomial(np.polyder(_EXCESS)[::2].tolist()))
_excess_bend = unary(lambda v: v * (v * v).polynomial(np.polyder(_EXCESS, 2)[::2].tolist()))


@inlined
def bounded(g: float, h: float) -> float:
    """max(|h|, |g|), with which no step on a logarithm or a logit is longer than 1."""
    return at_least(abs(h), abs(g))


@inlined
def clipped(margin: float) -> float:
    return at_least(at_most(margin, _REACH), -_REACH)


@inlined
def _standardised(centre: float, log_scale: float, y: float) -> tuple[float, float]:
    """z, and 1 / scale."""
    inverse = saturating_exp(-clipped(log_scale))
    return at_least(at_most((y - centre) * inverse, _FARTHEST), -_FARTHEST), inverse


@inlined
def normal_loss(mean: float, log_std: float, y: float) -> float:
    z, _ = _standardised(mean, log_std, y)
    return HALF * z * z + (clipped(log_std) + HALF_LOG_TWO_PI)


@inlined
def normal_derivatives(mean: float, log_std: float, y: float) -> tuple[float, float, float, float]:
    z, inverse = _standardised(mean, log_std, y)
    square = z * z
    return -z * inverse, ONE - square, inverse * inverse, bounded(ONE - square, TWO * square)


@inlined
def log_normal_loss(log_median: float, log_sigma: float, y: float) -> float:
    log_y = log(y)
    return normal_loss(log_median, log_sigma, log_y) + log_y


@inlined
def log_normal_derivatives(log_median: float, log_sigma: float, y: float) -> tuple[float, float, float, float]:
    return normal_derivatives(log_median, log_sigma, log(y))


@inlined
def student_loss(centre: float, log_scale: float, log_excess: float, y: float) -> float:
    z, _ = _standardised(centre, log_scale, y)
    df = TWO + saturating_exp(clipped(log_excess))
    v = ONE / df
    return HALF * (df + ONE) * finite_log1p(z * z * v) + _excess(v) + (clipped(log_scale) + HALF_LOG_TWO_PI)


@inlined
def student_derivatives(centre: float, log_scale: float, log_excess: float, y: float) -> tuple[float, ...]:
    """With v = 1/df, x = v z² and b = x/(1 + x), the slope in df is (ln(1 + x) - b)/2 - v b/2 - v² c'(v)."""
    z, inverse = _standardised(centre, log_scale, y)
    excess = saturating_exp(clipped(log_excess))
    v, square = ONE / (TWO + excess), z * z
    damping = ONE / (ONE + v * square)
    emphasis, b, share = (ONE + v) * damping, v * square * damping, excess * v
    pull, slope = emphasis * square, _excess_slope(v)
    scale_g, scale_h = ONE - pull, TWO * pull * damping
    excess_g = HALF * excess * ratio_shortfall(-b, damping) - share * (HALF * b + v * slope)
    excess_h = excess_g + share * share * (v * (TWO * slope + v * _excess_bend(v)) + b * (ONE - HALF * pull))
    centre_g, centre_h = -emphasis * z * inverse, emphasis * inverse * inverse
    return centre_g, scale_g, excess_g, centre_h, bounded(scale_g, scale_h), bounded(excess_g, excess_h)


@inlined
def gamma_loss(log_mean: float, log_dispersion: float, y: float) -> float:
    log_y, s = log(y), clipped(log_dispersion)
    shape = saturating_exp(-s)
    deviance = at_most(shape * exp_excess(log_y - log_mean), HUGE)
    return deviance + stirling_error(shape) + (log_y + HALF * s + HALF_LOG_TWO_PI)


@inlined
def gamma_derivatives(log_mean: float, log_dispersion: float, y: float) -> tuple[float, float, float, float]:
    gap, shape = log(y) - log_mean, saturating_exp(-clipped(log_dispersion))
    pull = at_most(shape * saturating_expm1(gap), HUGE)
    surplus = at_most(shape * exp_excess(gap), HUGE) + stirling_slope(shape)
    spread_g, spread_h = HALF - surplus, surplus + stirling_bend(shape)
    return -pull, spread_g, bounded(pull, pull + shape), bounded(spread_g, spread_h)


@inlined
def _beta_terms(logit: float, log_dispersion: float, y: float) -> tuple[float, float, float, float, float]:
    """The mean p, q = 1 - p, the sum of the two shapes, ln(y/p), and ln((1 - y)/q)."""
    odds = saturating_exp(clipped(logit))
    q = ONE / (ONE + odds)
    p = odds * q
    gap = y - p if p < HALF else q - (ONE - y)
    total = saturating_exp(-clipped(log_dispersion))
    return p, q, total, log_ratio(gap, at_least(at_most(y, p), TINY)), log_ratio(-gap, at_most(ONE - y, q))


@inlined
def beta_loss(logit: float, log_dispersion: float, y: float) -> float:
    p, q, total, above, below = _beta_terms(logit, log_dispersion, y)
    errors = stirling_error(total * p) + stirling_error(total * q) - stirling_error(total)
    constant = HALF * (finite_log(p * q) + clipped(log_dispersion)) + HALF_LOG_TWO_PI
    return -total * (p * above + q * below) + (above + below) + errors + constant


@inlined
def beta_derivatives(logit: float, log_dispersion: float, y: float) -> tuple[float, float, float, float]:
    p, q, total, above, below = _beta_terms(logit, log_dispersion, y)
    a, b, variance = total * p, total * q, p * q
    slope_a, slope_b, slope_total = stirling_slope(a), stirling_slope(b), stirling_slope(total)
    curve_a, curve_b = slope_a + stirling_bend(a), slope_b + stirling_bend(b)
    pull, divergence = total * variance * (below - above), -total * (p * above + q * below)
    mean_g = pull + q * (slope_a - HALF) - p * (slope_b - HALF)
    mean_h = (q - p) * pull + variance * (total + ONE - slope_a - slope_b) + q * q * curve_a + p * p * curve_b
    spread_g = HALF - divergence - slope_a - slope_b + slope_total
    spread_h = divergence + curve_a + curve_b - (slope_total + stirling_bend(total))
    return mean_g, spread_g, bounded(mean_g, mean_h), bounded(spread_g, spread_h)
