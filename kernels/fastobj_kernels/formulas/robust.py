"""Losses that are r^2/2 near zero and gentler on one or both sides.

Their Hessian is g/r, the curvature of the parabola that touches the loss at r and has its minimum at
r = 0. The exact one vanishes far from the label, and the Newton step then flies past it. When most
residuals are far beyond delta, the few rows near their label would hold every leaf still, so it is
capped at delta / floor, as for the losses in `kinked`. At a low learning rate a far row's step may be longer.
"""

from ..scalar import (
    HALF,
    ONE,
    at_least,
    at_most,
    exp_excess,
    finite_log1p,
    inlined,
    log1p_shortfall,
    log_cosh,
    saturating_expm1,
    single,
    sqrt,
    tanh,
)  # fmt: skip

# Keeps r/delta from being zero in a ratio, and its square from overflowing.
_SMALLEST, _LARGEST = single(1e-12), single(1e18)


@inlined
def _hastened(ratio: float, least_share: float) -> float:
    """The square of g/r, which is the fair loss's exact Hessian, but no less than that share of g/r."""
    return ratio * at_least(ratio, least_share)


@inlined
def huber_gradient(m: float, y: float, delta: float, least_share: float, floor: float) -> tuple[float, float]:
    ratio = delta / at_least(abs(m - y), at_least(delta, floor))
    return at_least(at_most(m - y, delta), -delta), _hastened(ratio, least_share)


@inlined
def huber_loss(m: float, y: float, delta: float) -> float:
    inner = at_most(abs(m - y), delta)
    return inner * (abs(m - y) - HALF * inner)


@inlined
def _pseudo_huber_root(m: float, y: float, delta: float) -> float:
    x = abs(m - y) * (ONE / delta)
    return x if x > _LARGEST else sqrt(ONE + x * x)


@inlined
def pseudo_huber_gradient(m: float, y: float, delta: float, least_share: float, floor: float) -> tuple[float, float]:
    h = ONE / _pseudo_huber_root(m, y, delta)
    return (m - y) * h, _hastened(at_most(h, delta / floor), least_share)


@inlined
def pseudo_huber_loss(m: float, y: float, delta: float) -> float:
    return (m - y) * ((m - y) / (ONE + _pseudo_huber_root(m, y, delta)))


@inlined
def log_cosh_gradient(m: float, y: float, delta: float, least_share: float, floor: float) -> tuple[float, float]:
    x = at_least(abs(m - y) * (ONE / delta), _SMALLEST)
    h = tanh(x) / x
    return (m - y) * h, _hastened(at_most(h, delta / floor), least_share)


@inlined
def log_cosh_loss(m: float, y: float, delta: float) -> float:
    return delta * (delta * log_cosh((m - y) * (ONE / delta)))


@inlined
def fair_gradient(m: float, y: float, delta: float, least_share: float, floor: float) -> tuple[float, float]:
    h = delta / (delta + abs(m - y))
    return (m - y) * h, _hastened(at_most(h, delta / floor), least_share)


@inlined
def fair_loss(m: float, y: float, delta: float) -> float:
    return delta * (delta * log1p_shortfall(abs(m - y) * (ONE / delta)))


@inlined
def cauchy_gradient(m: float, y: float, delta: float, floor: float) -> tuple[float, float]:
    x = (m - y) * (ONE / delta)
    h = ONE / (ONE + x * x)
    return (m - y) * h, at_most(h, delta / floor)


@inlined
def cauchy_loss(m: float, y: float, delta: float) -> float:
    x = at_most(abs(m - y) * (ONE / delta), _LARGEST)
    return HALF * delta * (delta * finite_log1p(x * x))


@inlined
def linex_gradient(m: float, y: float, a: float) -> tuple[float, float]:
    """On the exponential side the exact Hessian is the larger of the two, and is used."""
    x = a * (m - y)
    rise = saturating_expm1(x)
    return rise * (ONE / a), rise / x if x < -_SMALLEST else ONE + rise


@inlined
def linex_loss(m: float, y: float, a: float) -> float:
    return exp_excess(a * (m - y)) * (ONE / a) * (ONE / a)
