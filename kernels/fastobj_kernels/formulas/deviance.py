"""Half deviances with a log link, mu = e^m.

`*_half_deviance` takes mu, and `*_loss` the margin. Each is arranged so that nothing cancels where mu
is close to y. For Poisson, gamma and Tweedie the gradient is a mean term less a label term, and the
Hessian is the mix of the two that the caller asks for, and at least `least` times the gradient's size.
"""

from ..scalar import (
    HALF,
    HUGE,
    ONE,
    TINY,
    TWO,
    ZERO,
    at_least,
    at_most,
    exp,
    exp_excess,
    inlined,
    log,
    log_ratio,
    saturating_exp,
)  # fmt: skip


@inlined
def _mixed(
    mean_term: float, label_term: float, mean_share: float, label_share: float, least: float
) -> tuple[float, float]:
    label_term = at_most(label_term, HUGE)
    g = mean_term - label_term
    return g, at_least(mean_share * mean_term + label_share * label_term, least * abs(g))


@inlined
def poisson_gradient(m: float, y: float, mean_share: float, label_share: float, least: float) -> tuple[float, float]:
    return _mixed(saturating_exp(m), y, mean_share, label_share, least)


@inlined
def gamma_gradient(m: float, y: float, mean_share: float, label_share: float, least: float) -> tuple[float, float]:
    return _mixed(ONE, y * saturating_exp(-m), mean_share, label_share, least)


@inlined
def tweedie_gradient(
    m: float, y: float, power: float, mean_share: float, label_share: float, least: float
) -> tuple[float, float]:
    mean_term, label_term = saturating_exp((TWO - power) * m), y * saturating_exp((ONE - power) * m)
    return _mixed(mean_term, label_term, mean_share, label_share, least)


@inlined
def negative_binomial_gradient(m: float, y: float, dispersion: float) -> tuple[float, float]:
    mu = saturating_exp(m)
    damping = ONE / (ONE + dispersion * mu)
    return (mu - y) * damping, HALF * (mu + y) * damping


@inlined
def poisson_half_deviance(mu: float, y: float) -> float:
    """y ln(y/mu) - y + mu."""
    d = log_ratio(mu - y, at_most(mu, y))
    return y * exp_excess(d) if abs(d) < ONE and y > ZERO else mu - y - y * d


@inlined
def gamma_half_deviance(mu: float, y: float) -> float:
    """y/mu - 1 - ln(y/mu)."""
    return exp_excess(log_ratio(y - mu, at_most(mu, y)))


@inlined
def _excess_ratio(rate: float, d: float) -> float:
    """(e^(rate d) - 1 - rate d) / rate, which tends to 0 with the rate."""
    return exp_excess(rate * d) * (ONE / rate if rate != ZERO else ZERO)


@inlined
def tweedie_half_deviance(mu: float, y: float, power: float) -> float:
    """y^(2-p) / (1-p)(2-p) - y mu^(1-p) / (1-p) + mu^(2-p) / (2-p), without the first term if y <= 0."""
    d = log_ratio(mu - y, at_most(mu, y))
    # A label that is nothing beside mu counts as zero, before its exponentials saturate.
    vanishing = y <= ZERO or (power < TWO and y < mu * TINY)
    size = exp((TWO - power) * log(mu if vanishing else y))
    if vanishing:
        return size * (ONE / (TWO - power) - (y / mu * (ONE / (ONE - power)) if y < ZERO else ZERO))
    return size * (_excess_ratio(TWO - power, d) - _excess_ratio(ONE - power, d))


@inlined
def poisson_loss(m: float, y: float) -> float:
    return poisson_half_deviance(saturating_exp(m), y)


@inlined
def gamma_loss(m: float, y: float) -> float:
    return gamma_half_deviance(saturating_exp(m), y)


@inlined
def tweedie_loss(m: float, y: float, power: float) -> float:
    return at_most(tweedie_half_deviance(saturating_exp(m), y, power), HUGE)


@inlined
def negative_binomial_loss(m: float, y: float, dispersion: float) -> float:
    """y ln(y (1 + k mu) / mu (1 + k y)) - ln((1 + k y) / (1 + k mu)) / k, with k the dispersion."""
    mu = saturating_exp(m)
    low, high = at_most(mu, y), at_least(mu, y)
    odds = log_ratio((y - mu) / (ONE + dispersion * high), at_least(low, TINY))
    return y * odds - log_ratio(dispersion * (y - mu), ONE + dispersion * low) * (ONE / dispersion)
