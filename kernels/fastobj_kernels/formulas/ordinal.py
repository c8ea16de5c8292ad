"""The cumulative logit, for a row whose grade lies between the cuts a and b.

Its chance σ(b − m) − σ(a − m) equals σ(b − m) σ(m − a) (1 − e^(a − b)), in which nothing cancels.
"""

from ..scalar import ONE, ZERO, inlined, saturating_exp, sigmoid, softplus


@inlined
def chance(m: float, lower: float, upper: float, gap_factor: float) -> float:
    return sigmoid(upper - m) * sigmoid(m - lower) * gap_factor


@inlined
def surprise(m: float, lower: float, upper: float) -> float:
    """-ln of the chance, but for the part that no margin changes."""
    return softplus(m - upper) + softplus(lower - m)


@inlined
def pull(excess: float) -> tuple[float, float]:
    """The softplus's slope and curvature, for a margin that is so far on the wrong side of a cut."""
    e = saturating_exp(-abs(excess))
    larger = ONE / (ONE + e)
    return larger if excess >= ZERO else e * larger, e * larger * larger
