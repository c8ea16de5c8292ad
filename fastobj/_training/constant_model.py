"""Says why no tree of a finished model split, if the gradients gave them reason to.

If the loss's scale is the cause, the model is wrong, and is refused. If the data or the user's own limits left nothing
to split, the constant is the right model, and draws a warning.
"""

from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import by_output
from .._data.cluster import Cluster

# Gradients that differ by less than this share of their size are equal but for rounding.
_ROUNDING = 1e-5
# If no split could gain more than this, the gradients' size is the likely cause.
_TINY_GAIN = 1e-4
# With fewer rows that pull, such as a handful of rare events, no library's default would split.
_ENOUGH_PULLING = 50
# Neither library's default for the least Hessian of a leaf is above this.
_USUAL_LEAST_HESSIAN = 1.0


class SplitLimits(NamedTuple):
    """The library's parameters that can forbid a split, by name."""

    least_hessian: tuple[str, float]
    # Each is no obstacle at 0.
    penalties: dict[str, float]
    least_rows: tuple[str, float] = ("", 0)


def explain(title: str, grad: np.ndarray, hess: np.ndarray, weights: Any, limits: SplitLimits, cluster: Cluster) -> str:
    """A warning, or "" if all rows had the same gradient. The arrays have a column for each output."""
    weights = np.ones(len(grad)) if weights is None or len(weights) != len(grad) else np.asarray(weights)
    counted = weights > 0
    grad, hess = (np.asarray(part[counted], np.float64) for part in (grad, hess))
    if cluster.any(not (np.isfinite(grad).all() and np.isfinite(hess).all())):
        raise ValueError(f"{title}: no tree split, because the gradient or Hessian is NaN or infinite")
    if not gradients_vary(grad, weights[counted], cluster):
        return ""
    cause, is_fault = _cause(grad, hess, limits, cluster)
    verdict = f"{title}: no tree split although the gradients vary, so the model is a constant. {cause}"
    if is_fault:
        raise ValueError(verdict)
    return verdict


def gradients_vary(grad: np.ndarray, weights: np.ndarray, cluster: Cluster) -> bool:
    """Whether they vary among the rows that have a weight, which a plain callback may or may not have applied."""
    grad = by_output(grad)[weights > 0].astype(np.float64)
    return _varies(grad, cluster) and _varies(grad / weights[weights > 0, None], cluster)


def _varies(grad: np.ndarray, cluster: Cluster) -> bool:
    highest, lowest = cluster.max(grad.max(axis=0, initial=-np.inf)), -cluster.max(-grad.min(axis=0, initial=np.inf))
    return bool((highest - lowest > _ROUNDING * np.maximum(np.abs(highest), np.abs(lowest))).any())


def _cause(grad: np.ndarray, hess: np.ndarray, limits: SplitLimits, cluster: Cluster) -> tuple[str, bool]:
    """The likely one, and whether it is a fault of the loss's scale."""
    sums = [len(grad), *(part.sum(axis=0).max() for part in (hess, np.abs(grad), grad * grad))]
    n_rows, total, pull, squares = cluster.sum(sums)
    largest, many_pull = cluster.max([hess.max(initial=0)])[0], pull * pull >= _ENOUGH_PULLING * squares
    (hessian_name, least_hessian), (rows_name, least_rows) = limits.least_hessian, limits.least_rows
    penalties = [f"{name}={value:g}" for name, value in limits.penalties.items() if value > 0]
    if n_rows < 2 * least_rows:
        return (
            f"There are {n_rows:g} rows, and each side of a split needs {rows_name}={least_rows:g}. Lower that",
            False,
        )
    if total < 2 * least_hessian or total <= 0:
        return (
            f"The Hessians add up to {total:.3g}, and each side of a split needs {hessian_name}={least_hessian:g}. "
            "Lower that, or scale up the loss or the rows' weights"
        ), many_pull and total < 2 * _USUAL_LEAST_HESSIAN
    if n_rows > 100 and largest > total / 10:
        return (
            f"One row holds {largest / total:.0%} of the Hessian: the loss is too steep for labels of this size, or "
            "that row's weight is too large. Rescale the labels, or the loss's parameter"
        ), not penalties
    if penalties:
        return f"The likely cause is {' or '.join(penalties)}, which no split's gain outweighs. Lower it", False
    if pull * pull / (total + 1) < _TINY_GAIN:
        return (
            f"They are tiny, {pull / n_rows:.3g} on average, and so is any split's gain. Scale up the labels or loss"
        ), many_pull
    return (
        "The likely cause is that the features are constant or missing, or that constraints forbid every split",
        False,
    )
