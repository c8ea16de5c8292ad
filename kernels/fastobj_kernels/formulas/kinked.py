"""Losses with a kink at r = 0 and no curvature.

Their Hessian is the secant (g(+a) - g(-a)) / 2a, where a is |r| kept away from zero: by adding a floor for
absolute errors, and as max(|r|, floor) for the pinball loss. Each trained closer to its built-in that way.
"""

from ..scalar import HALF, ONE, ZERO, at_least, inlined, sqrt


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
def pinball_gradient(m: float, y: float, alpha: float, floor: float) -> tuple[float, float]:
    return ONE - alpha if m > y else (-alpha if m < y else ZERO), HALF / at_least(abs(m - y), floor)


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
