"""Losses with a kink at r = 0 and no curvature.

Their Hessian is a secant: the slope over |r|, which a floor keeps away from zero.
"""

from ..scalar import ONE, ZERO, at_least, inlined, sqrt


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
