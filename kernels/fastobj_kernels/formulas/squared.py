"""Losses that square a residual. `*_gradient` gives (grad, hess), and `*_loss` the row's loss."""

from ..scalar import (
    HALF,
    NAN,
    ONE,
    TINY,
    ZERO,
    at_least,
    at_most,
    finite_log1p,
    inlined,
    log,
    log_ratio,
    saturating_exp,
    single,
)

# XGBoost's clamp on the margin, and its floor on the Hessian, in `reg:squaredlogerror`.
LOWEST_MARGIN = single(-1 + 1e-6)
_HESSIAN_FLOOR = single(1e-6)
# Below this size of ln q, the ratio (q - 1)/ln q loses its digits, and its series takes over.
_NEAR_THE_LABEL = single(1e-2)
# Where a prediction's ratio to its label saturates, so that its square does not overflow.
_LARGEST_RATIO = single(1e15)


@inlined
def label_term(score: float, y: float) -> float:
    return y


@inlined
def squared_gradient(m: float, y: float) -> tuple[float, float]:
    return m - y, ONE


@inlined
def squared_loss(m: float, y: float) -> float:
    return HALF * (m - y) * (m - y)


@inlined
def asymmetric_gradient(m: float, y: float, over: float, under: float) -> tuple[float, float]:
    k = over if m > y else under
    return k * (m - y), k


@inlined
def asymmetric_loss(m: float, y: float, over: float, under: float) -> float:
    return (over if m > y else under) * squared_loss(m, y)


@inlined
def log_residual(m: float, y: float) -> float:
    """ln(1 + m) - ln(1 + y), with m clamped."""
    m = at_least(m, LOWEST_MARGIN)
    return log_ratio(m - y, ONE + at_most(m, y))


@inlined
def squared_log_gradient(m: float, y: float, exact: float) -> tuple[float, float]:
    d = log_residual(m, y)
    inverse = ONE / (ONE + at_least(m, LOWEST_MARGIN))
    square = inverse * inverse
    # Without max(1, d) the step down is d (1 + m), which can land below -1, where a row stays for good.
    return d * inverse, at_least((ONE - d) * square, _HESSIAN_FLOOR) if exact > ZERO else at_least(d, ONE) * square


@inlined
def squared_log_loss(m: float, y: float) -> float:
    d = log_residual(m, y)
    return HALF * d * d


@inlined
def _log_residual_of_exponent(m: float, y: float) -> tuple[float, float]:
    """ln(1 + p) - ln(1 + y) for the prediction p = e^m, and its slope p/(1 + p)."""
    p = saturating_exp(m)
    return log_ratio(p - y, ONE + at_most(p, y)), p / (ONE + p)


@inlined
def log_linked_gradient(m: float, y: float) -> tuple[float, float]:
    """Gauss-Newton's Hessian is the slope squared. With the label's slope as a floor, no step flies past a label."""
    d, slope = _log_residual_of_exponent(m, y)
    return d * slope, slope * at_least(slope, y / (ONE + y))


@inlined
def log_linked_loss(m: float, y: float) -> float:
    d, _ = _log_residual_of_exponent(m, y)
    return HALF * d * d


@inlined
def log1p_label_term(score: float, y: float) -> float:
    return finite_log1p(y)


@inlined
def squared_percentage_gradient(m: float, y: float) -> tuple[float, float]:
    inverse = ONE / y
    return (m - y) * inverse * inverse, inverse * inverse


@inlined
def squared_percentage_loss(m: float, y: float) -> float:
    share = (m - y) / y
    return HALF * share * share


@inlined
def _ratio_to_label(m: float, y: float) -> float:
    """A label of 0 is found by a result that is not finite."""
    return at_least(at_most(saturating_exp(m) / y, _LARGEST_RATIO), -_LARGEST_RATIO) if y != ZERO else NAN


@inlined
def log_linked_percentage_gradient(m: float, y: float) -> tuple[float, float]:
    """With q = e^m/y the gradient is (q - 1) q. With the chord g/ln q as its Hessian, a step ends at the label."""
    q = _ratio_to_label(m, y)
    g, r = (q - ONE) * q, log(at_least(abs(q), TINY))
    return g, abs(g / r) if abs(r) > _NEAR_THE_LABEL else abs(q) * (ONE + HALF * r)


@inlined
def log_linked_percentage_loss(m: float, y: float) -> float:
    return squared_loss(_ratio_to_label(m, y), ONE)
