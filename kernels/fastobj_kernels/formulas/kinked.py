"""Losses with a kink at r = 0 and no curvature.

Their Hessian is a secant: the slope over |r|, which a floor keeps away from zero. Under the log link the loss is that
of the prediction e^m, and r is m - ln y.
"""

from ..scalar import ONE, ZERO, at_least, inlined, log, saturating_exp, sqrt


@inlined
def _sign(m: float, y: float) -> float:
    return ONE if m > y else (-ONE if m < y else ZERO)


@inlined
def absolute_gradient(m: float, y: float, floor: float) -> tuple[float, float]:
    return _sign(m, y), ONE / (abs(m - y) + floor)


@inlined
def absolute_loss(m: float, y: float) -> float:
    return abs(m - y)


@inlined
def root_residual(m: float, y: float, *unused: float) -> float:
    return sqrt(abs(m - y))


@inlined
def pinball_gradient(m: float, y: float, alpha: float, least_slope: float, floor: float) -> tuple[float, float]:
    """Each side has the secant of its own slope. One of their mean would let a tail's gentle side hardly move."""
    g = ONE - alpha if m > y else (-alpha if m < y else ZERO)
    return g, at_least(abs(g), least_slope) / (abs(m - y) + floor)


@inlined
def pinball_loss(m: float, y: float, alpha: float) -> float:
    return (m - y) * (ONE - alpha if m > y else -alpha)


@inlined
def absolute_percentage_gradient(m: float, y: float, floor: float) -> tuple[float, float]:
    """The floor is a share of the label."""
    inverse = ONE / abs(y)
    return _sign(m, y) * inverse, inverse / (abs(m - y) + floor * abs(y))


@inlined
def absolute_percentage_loss(m: float, y: float) -> float:
    return abs((m - y) / y)


@inlined
def root_percentage_residual(m: float, y: float, *unused: float) -> float:
    return sqrt(absolute_percentage_loss(m, y))


@inlined
def _log_distance(m: float, y: float) -> float:
    """No margin meets a label of 0, which counts as one step down."""
    return abs(m - log(y)) if y > ZERO else ONE


@inlined
def root_log_residual(m: float, y: float, *unused: float) -> float:
    return sqrt(_log_distance(m, y))


@inlined
def log_linked_absolute_gradient(m: float, y: float, floor: float) -> tuple[float, float]:
    p = saturating_exp(m)
    return _sign(p, y) * p, p / (_log_distance(m, y) + floor)


@inlined
def log_linked_absolute_loss(m: float, y: float) -> float:
    return absolute_loss(saturating_exp(m), y)


@inlined
def log_linked_pinball_gradient(
    m: float, y: float, alpha: float, least_slope: float, of_logarithms: float, floor: float
) -> tuple[float, float]:
    """The loss of the logarithms has the same quantiles as its minimum, and does not pass over small amounts."""
    p = saturating_exp(m)
    slope, _ = pinball_gradient(p, y, alpha, least_slope, floor)
    size = ONE if of_logarithms > ZERO else p
    return slope * size, at_least(abs(slope), least_slope) * size / (_log_distance(m, y) + floor)


@inlined
def log_linked_pinball_loss(m: float, y: float, alpha: float) -> float:
    return pinball_loss(saturating_exp(m), y, alpha)


@inlined
def log_linked_percentage_gradient(m: float, y: float, floor: float) -> tuple[float, float]:
    g, h = log_linked_absolute_gradient(m, y, floor)
    return g / abs(y), h / abs(y)


@inlined
def log_linked_percentage_loss(m: float, y: float) -> float:
    return absolute_percentage_loss(saturating_exp(m), y)
