"""The per-row terms of metrics that are no loss's value, from the prediction p and the label y."""

import numpy as np

from ..scalar import NAN, ONE, TWO, ZERO, at_least, at_most, finite_log1p, inlined, log, rint, single
from .binary import by_class

# scikit-learn's floor under probabilities and percentage denominators, for float64 input.
EPSILON = single(np.finfo(np.float64).eps)
_LOG_EPSILON = single(np.log(EPSILON))


@inlined
def percentage_error(p: float, y: float) -> float:
    return abs(p - y) / at_least(abs(y), EPSILON)


@inlined
def symmetric_percentage_error(p: float, y: float) -> float:
    return ZERO if p == y else TWO * abs(p - y) / (abs(p) + abs(y))


@inlined
def error_and_size(p: float, y: float) -> tuple[float, float]:
    return abs(p - y), abs(y)


@inlined
def error_and_moments(p: float, y: float) -> tuple[float, float, float]:
    """The label's square is exact in float64, which the variance of labels far from zero needs."""
    return (p - y) * (p - y), y, np.float64(y) * np.float64(y)


@inlined
def log_loss(p: float, y: float) -> float:
    log_q = finite_log1p(-p) if p < ONE else _LOG_EPSILON
    return -(y * log(at_least(p, EPSILON)) + (ONE - y) * log_q)


@inlined
def floored_surprise(q: float, surprise: float, gamma: float) -> float:
    """-ln p of the true class with the floor under p, as a loss for the softmax loops."""
    return at_most(surprise, -_LOG_EPSILON)


@inlined
def binary_confusion(p: float, y: float, threshold: float) -> tuple[float, float, float]:
    """Whether the row is positive, is called positive, and both."""
    positive, called = by_class(y, ONE, ZERO), ONE if p > threshold else ZERO
    return positive, called, positive * called


# These only let a checked pass look at the rows. Each is NaN for a label that its name rules out.


@inlined
def any_label(p: float, y: float) -> float:
    return ZERO


@inlined
def whole_label(p: float, y: float) -> float:
    return ZERO if rint(y) == y else NAN


@inlined
def nonzero_label(p: float, y: float) -> float:
    return ZERO if y != ZERO else NAN
