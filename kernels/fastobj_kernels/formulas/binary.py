"""Losses of one logit. Each works from e^-|m|, so that both p and 1 - p keep their low bits."""

from ..scalar import NAN, ONE, TINY, TWO, ZERO, at_least, finite_log1p, inlined, log, saturating_exp, single

HESSIAN_FLOOR = single(1e-16)  # XGBoost's


@inlined
def logistic_gradient(m: float, y: float, positive_weight: float) -> tuple[float, float]:
    e = saturating_exp(-abs(m))
    larger = ONE / (ONE + e)
    smaller = e * larger
    weight = positive_weight if y == ONE else ONE
    g = (ONE - y) - smaller if m >= ZERO else smaller - y
    return weight * g, weight * at_least(smaller * larger, HESSIAN_FLOOR)


@inlined
def logistic_loss(m: float, y: float, positive_weight: float) -> float:
    loss = m * (ONE - y if m >= ZERO else -y) + finite_log1p(saturating_exp(-abs(m)))
    return (positive_weight if y == ONE else ONE) * loss


@inlined
def unweighted_probability(p: float, positive_weight: float) -> float:
    """The share of positives at which the score p is optimal."""
    return p / (p + positive_weight * (ONE - p))


@inlined
def class_totals(score: float, y: float, positive_weight: float) -> tuple[float, float]:
    """The row's weight on the positive class, and on the negative one."""
    return positive_weight if y == ONE else y, ONE - y


@inlined
def by_class(y: float, positive: float, negative: float) -> float:
    """NaN for a label that is neither 0 nor 1, which the loop then reports."""
    return positive if y == ONE else (negative if y == ZERO else NAN)


@inlined
def strict_class_totals(score: float, y: float) -> tuple[float, float]:
    return by_class(y, ONE, ZERO), ONE - y


@inlined
def _true_class(m: float, y: float) -> tuple[float, float, float, float]:
    """For the true class: its probability p, q = 1 - p, -ln p and -ln q."""
    z = m if y == ONE else -m
    e = saturating_exp(-abs(z))
    larger, tail = ONE / (ONE + e), finite_log1p(e)
    p, q = (larger, e * larger) if z >= ZERO else (e * larger, larger)
    return p, q, at_least(-z, ZERO) + tail, at_least(z, ZERO) + tail


@inlined
def focal_gradient(m: float, y: float, gamma: float, positive: float, negative: float) -> tuple[float, float]:
    p, q, surprise, doubt = _true_class(m, y)
    emphasis = by_class(y, positive, negative) * saturating_exp(-gamma * doubt)
    pull = emphasis * (q + gamma * p * surprise)
    curvature = emphasis * p * (q * (ONE + TWO * gamma) + gamma * surprise * (gamma * p - q))
    return -pull if y == ONE else pull, at_least(abs(curvature), HESSIAN_FLOOR)


@inlined
def focal_loss(m: float, y: float, gamma: float, positive: float, negative: float) -> float:
    _, _, surprise, doubt = _true_class(m, y)
    return by_class(y, positive, negative) * saturating_exp(-gamma * doubt) * surprise


@inlined
def _focal_slope(p: float, q: float, log_p: float, log_q: float, gamma: float) -> float:
    """The size of the gradient for a row whose true class has the score p."""
    return saturating_exp(gamma * log_q) * (q - gamma * p * log_p)


@inlined
def focal_probability(p: float, gamma: float, positive: float, negative: float) -> float:
    """The share of positives at which the score p is optimal: where the two classes' gradients cancel."""
    q = ONE - p
    log_p = log(at_least(p, TINY))
    log_q = finite_log1p(-p) if p < ONE else log(TINY)
    up = positive * _focal_slope(p, q, log_p, log_q, gamma)
    down = negative * _focal_slope(q, p, log_q, log_p, gamma)
    return down / (up + down)
