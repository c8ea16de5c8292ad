"""The cuts between ordered grades: where they start, and Newton's step for them."""

import numpy as np

from .._model.links import SMALLEST_MEAN

# No step takes more than this share off the gap between two cuts.
_MOST_NARROWING = 0.75
# As a share of the weight. Rows that are all far from a cut give it no curvature.
_LEAST_CURVATURE = 1e-9


def at_shares(weights: np.ndarray) -> np.ndarray:
    """The cuts at which the margin 0 gives each grade its share of the weight. One with none gets a sliver."""
    shares = np.maximum(weights / weights.sum(), SMALLEST_MEAN)
    return np.log(np.cumsum(shares)[:-1]) - np.log(np.cumsum(shares[::-1])[-2::-1])


def _solved(diagonal: list[float], beside: list[float], targets: list[float]) -> np.ndarray:
    """A symmetric tridiagonal system, by elimination. To import SciPy's takes longer than a small training."""
    for row, link in enumerate(beside):
        diagonal[row + 1] -= link * link / diagonal[row]
        targets[row + 1] -= link * targets[row] / diagonal[row]
    targets[-1] /= diagonal[-1]
    for row in reversed(range(len(beside))):
        targets[row] = (targets[row] - beside[row] * targets[row + 1]) / diagonal[row]
    return np.array(targets)


def newton_step(cuts: np.ndarray, sums: np.ndarray, longest: float, *, left_to_trees: float = 0.0) -> np.ndarray:
    """The change of each cut, from the sums of `grades.gradient_loop` with a row for each grade.

    A grade's rows have the loss softplus(m − b) + softplus(a − m) − ln(1 − e^(a − b)), so each cut meets only its
    neighbours. The cuts of a grade that has no weight move as one.

    To move all cuts is to move all margins the other way. The round's tree does the share `left_to_trees` of that.
    """
    present = np.flatnonzero(sums[:, 0])
    if len(present) < 2:
        return np.zeros(len(cuts))
    weight, down, down_bend, up, up_bend = sums[present].T
    gaps = np.diff(cuts)[present[1:-1] - 1]
    odds = np.concatenate([[0], np.exp(-gaps) / -np.expm1(-gaps), [0]])
    widening, stiffness = weight * odds, weight * odds * (1 + odds)
    slopes = (up + widening)[1:] - (down + widening)[:-1]
    bends = up_bend[1:] + down_bend[:-1] + _LEAST_CURVATURE * weight.sum()
    step = _solved((bends + stiffness[1:] + stiffness[:-1]).tolist(), (-stiffness[1:-1]).tolist(), (-slopes).tolist())
    step += left_to_trees * slopes.sum() / bends.sum()
    excess = max(np.abs(step).max() / longest, (-np.diff(step) / gaps).max(initial=0) / _MOST_NARROWING, 1)
    return step[np.searchsorted(present[1:-1], np.arange(len(cuts)), "right")] / excess
