"""What the softmax loops ask of each row, given p, q = 1 - p and the surprise -ln p of its true class.

With r the probabilities less their targets, an `*_emphasis` gives A and B in the gradient A r and in
its derivative A p_k (1 - p_k) + B r_k^2.
"""

from ..scalar import ONE, TINY, TWO, ZERO, at_least, inlined, log, saturating_exp


@inlined
def cross_entropy_emphasis(p: float, q: float, surprise: float, gamma: float) -> tuple[float, float]:
    return ONE, ZERO


@inlined
def cross_entropy_loss(q: float, surprise: float, gamma: float) -> float:
    return surprise


@inlined
def _raised(q: float, gamma: float) -> float:
    return saturating_exp(gamma * log(at_least(q, TINY)))


@inlined
def focal_emphasis(p: float, q: float, surprise: float, gamma: float) -> tuple[float, float]:
    inverse = ONE / at_least(q, TINY)
    ratio, raised = p * surprise * inverse, _raised(q, gamma)
    return raised * (ONE + gamma * ratio), gamma * p * raised * inverse * (TWO - surprise + (gamma - ONE) * ratio)


@inlined
def focal_loss(q: float, surprise: float, gamma: float) -> float:
    return _raised(q, gamma) * surprise
