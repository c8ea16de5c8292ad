"""Negative log-likelihoods of counts, and of distributions with extra zeros, in the manner of `continuous`.

Each count's is its half deviance, plus what that leaves out. A label that is no whole number gives NaN.
"""

from ..scalar import (
    HALF,
    HUGE,
    NAN,
    ONE,
    ZERO,
    at_least,
    at_most,
    finite_log,
    finite_log1p,
    inlined,
    ratio_shortfall,
    rint,
    saturating_exp,
    softplus,
    stirling_bend,
    stirling_error,
    stirling_slope,
)  # fmt: skip
from .continuous import (
    HALF_LOG_TWO_PI,
    bounded,
    clipped,
    gamma_derivatives,
    gamma_loss,
    log_normal_derivatives,
    log_normal_loss,
)
from .deviance import negative_binomial_loss as negative_binomial_half_deviance
from .deviance import poisson_half_deviance


@inlined
def _if_whole(y: float, value: float) -> float:
    return value if y == rint(y) else NAN


@inlined
def _poisson_at_label(y: float) -> float:
    """The Poisson's loss where its mean is y."""
    positive = at_least(y, ONE)
    return HALF * finite_log(positive) + stirling_error(positive) + HALF_LOG_TWO_PI if y > ZERO else ZERO


@inlined
def negative_binomial_loss(log_mean: float, log_dispersion: float, y: float) -> float:
    k = saturating_exp(clipped(log_dispersion))
    size = ONE / k
    at_label = _poisson_at_label(y) + HALF * finite_log1p(k * y) + (stirling_error(size) - stirling_error(size + y))
    return _if_whole(y, negative_binomial_half_deviance(clipped(log_mean), y, k) + at_label)


@inlined
def _negative_binomial(mean: float, k: float, y: float) -> tuple[float, float, float, float]:
    """Both gradients, and both second derivatives. With r = 1/k, u = (y - mean)/(r + mean) and w = r/(r + y)."""
    size, damping, w = ONE / k, ONE / (ONE + k * mean), ONE / (ONE + k * y)
    mean_g, ratio, rest = (mean - y) * damping, (ONE + k * y) * damping, k * y * w
    u = -k * mean_g
    spread_g = HALF * rest - size * ratio_shortfall(u, ratio) + (w * stirling_slope(size + y) - stirling_slope(size))
    bends = stirling_bend(size) - w * w * stirling_bend(size + y)
    spread_h = at_least(w * u * mean_g, -HUGE) + HALF * rest * (ONE + w) + bends - spread_g
    return _if_whole(y, mean_g), spread_g, mean * damping * ratio, spread_h


@inlined
def negative_binomial_derivatives(log_mean: float, log_dispersion: float, y: float) -> tuple[float, ...]:
    mean, k = saturating_exp(clipped(log_mean)), saturating_exp(clipped(log_dispersion))
    mean_g, spread_g, mean_h, spread_h = _negative_binomial(mean, k, y)
    return mean_g, spread_g, bounded(mean_g, mean_h), bounded(spread_g, spread_h)


@inlined
def _inflated_loss(logit: float, y: float, loss: float) -> float:
    """The loss, from that with no extra zeros. A zero has the probability (e^logit + e^-loss) / (1 + e^logit)."""
    t = clipped(logit)
    either = at_most(loss, -t) - finite_log1p(saturating_exp(-abs(loss + t)))
    return softplus(t) + (loss if y > ZERO else either)


@inlined
def _shares(logit: float) -> tuple[float, float]:
    """The sigmoid, and 1 less it."""
    odds = saturating_exp(logit)
    rest = ONE / (ONE + odds)
    return odds * rest, rest


@inlined
def _inflation(logit: float, y: float, loss_of_zero: float) -> tuple[float, float, float, float]:
    """The logit's gradient and Hessian; the chance that the label is no extra zero; and that chance's variance."""
    prior, prior_rest = _shares(clipped(logit))
    evidence = clipped(logit) + loss_of_zero
    extra, own = _shares(clipped(evidence))
    # A chance that was clipped must not be left to multiply a mean that goes on growing.
    extra, own = (ZERO, ONE) if y > ZERO else (extra, ZERO if clipped(evidence) < evidence else own)
    g = prior * own - extra * prior_rest
    return g, bounded(g, prior * prior_rest - extra * own), own, extra * own


@inlined
def _inflated(g: float, h: float, own: float, doubt: float) -> tuple[float, float]:
    """An output's gradient and Hessian, from its derivatives without extra zeros."""
    return own * g, bounded(own * g, own * h - doubt * g * g)


@inlined
def inflated_poisson_loss(log_mean: float, logit: float, y: float) -> float:
    loss = poisson_half_deviance(saturating_exp(clipped(log_mean)), y) + _poisson_at_label(y)
    return _if_whole(y, _inflated_loss(logit, y, loss))


@inlined
def inflated_poisson_derivatives(log_mean: float, logit: float, y: float) -> tuple[float, ...]:
    mean = saturating_exp(clipped(log_mean))
    zero_g, zero_h, own, doubt = _inflation(logit, y, mean)
    mean_g, mean_h = _inflated(_if_whole(y, mean - y), mean, own, doubt)
    return mean_g, zero_g, mean_h, zero_h


@inlined
def inflated_negative_binomial_loss(log_mean: float, log_dispersion: float, logit: float, y: float) -> float:
    return _if_whole(y, _inflated_loss(logit, y, negative_binomial_loss(log_mean, log_dispersion, y)))


@inlined
def inflated_negative_binomial_derivatives(
    log_mean: float, log_dispersion: float, logit: float, y: float
) -> tuple[float, ...]:
    mean, k = saturating_exp(clipped(log_mean)), saturating_exp(clipped(log_dispersion))
    plain_mean_g, plain_spread_g, plain_mean_h, plain_spread_h = _negative_binomial(mean, k, y)
    zero_g, zero_h, own, doubt = _inflation(logit, y, finite_log1p(k * mean) * (ONE / k))
    mean_g, mean_h = _inflated(plain_mean_g, plain_mean_h, own, doubt)
    spread_g, spread_h = _inflated(plain_spread_g, plain_spread_h, own, doubt)
    return mean_g, spread_g, zero_g, mean_h, spread_h, zero_h


@inlined
def _hurdle_loss(logit: float, y: float, positive: float) -> float:
    """The loss of an amount that is 0 with the logit's chance, from that of a positive one."""
    return softplus(logit if y > ZERO else -logit) + (positive if y > ZERO else ZERO)


@inlined
def _hurdle_derivatives(logit: float, y: float, positive: tuple[float, float, float, float]) -> tuple[float, ...]:
    size_g, spread_g, size_h, spread_h = positive
    prior, rest = _shares(clipped(logit))
    if y > ZERO:
        return size_g, spread_g, prior, size_h, spread_h, prior
    return ZERO, ZERO, -rest, ZERO, ZERO, rest


@inlined
def inflated_log_normal_loss(log_median: float, log_sigma: float, logit: float, y: float) -> float:
    return _hurdle_loss(logit, y, log_normal_loss(log_median, log_sigma, y))


@inlined
def inflated_log_normal_derivatives(log_median: float, log_sigma: float, logit: float, y: float) -> tuple[float, ...]:
    return _hurdle_derivatives(logit, y, log_normal_derivatives(log_median, log_sigma, y))


@inlined
def inflated_gamma_loss(log_mean: float, log_dispersion: float, logit: float, y: float) -> float:
    return _hurdle_loss(logit, y, gamma_loss(log_mean, log_dispersion, y))


@inlined
def inflated_gamma_derivatives(log_mean: float, log_dispersion: float, logit: float, y: float) -> tuple[float, ...]:
    return _hurdle_derivatives(logit, y, gamma_derivatives(log_mean, log_dispersion, y))
