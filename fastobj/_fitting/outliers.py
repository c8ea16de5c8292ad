"""The mean of √|r| with the largest residuals clipped, so that no outlier can move it far."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastobj_kernels.loops.tally import N_BINS, tally_loop
from fastobj_kernels.scalar import Formula

from .._data.arrays import ratio, width
from .._data.rows import Rows
from .._passes.sweep import Sweep

# |r| is clipped at this multiple of this percentile.
_MULTIPLE, _LEVEL = 3.0, 0.8
_LABELS_SEEN = 1000


def clipped_roots(sweep: Sweep, root_residual: Formula, arguments: Sequence[Any], sample: bool) -> list[float]:
    """Each output's clipped mean. The percentile is the mean of its bin, within a quarter of the exact one."""
    fitted, formula, arguments = sweep.fitted(root_residual, arguments, sample=sample)
    loop = tally_loop(formula, len(arguments), len(fitted.columns))

    def tally(left_out: Any) -> np.ndarray:
        return fitted.unchecked_totals(loop, [*arguments, left_out], sample=sample).T.reshape(-1, 2, N_BINS)

    everything = others = tally(np.nan)
    # Where most rows share a label, such as 0, the start meets them all. The percentile would be theirs, the scale
    # would shrink to nothing, and no other row could move a leaf.
    shared = _majority_labels(sweep.rows)
    if sweep.rows.cluster.size > 1 or not np.isnan(shared).all():
        others = tally(shared if len(shared) > 1 else shared[0])
    # But a low quantile may start at another label, and meet most of the others.
    pairs = zip(everything, others, strict=True)
    return [_clipped_mean(bins, max(_limit(bins), _limit(counted))) for bins, counted in pairs]


def _limit(bins: np.ndarray) -> float:
    weights, roots = bins
    below = weights.cumsum()
    index = int(np.argmax(below >= _LEVEL * below[-1]))
    return float(_MULTIPLE**0.5 * roots[index] / weights[index]) if weights[index] > 0 else np.inf


def _clipped_mean(bins: np.ndarray, limit: float) -> float:
    weights, roots = bins
    filled = weights > 0
    return float(ratio(np.minimum(roots[filled], limit * weights[filled]).sum(), weights.sum()))


def _majority_labels(rows: Rows) -> np.ndarray:
    """For each of this worker's targets, the label that has more than half the weight, or NaN."""
    seen = slice(None, None, len(rows.labels) // _LABELS_SEEN + 1)
    weights, found = rows.weights[seen], np.full(width(rows.labels), np.nan)
    if len(weights):
        for target, labels in enumerate(rows.labels[seen].reshape(len(weights), -1).T):
            values, places = np.unique(labels, return_inverse=True)
            totals = np.bincount(places, weights)
            if totals.max() > totals.sum() / 2:
                found[target] = values[totals.argmax()]
    return found
