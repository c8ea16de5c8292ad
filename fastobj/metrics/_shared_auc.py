"""The AUC of rows that lie on several workers, from histograms on cuts that all of them share.

Each worker offers cuts at equal steps of its positive rows' weight. A bin is one cut's own value, or all that lies
between two cuts. Only the order inside a bin of the second kind is unknown, and such a bin holds at most one step of
any worker. So the error is at most 1 / (2 _STEPS), however the rows are shared out.
"""

import numpy as np

from .._data.arrays import ratio
from .._data.rows import Rows

_STEPS = 16_384


def _cumulated(rows: Rows, label: int) -> tuple[np.ndarray, np.ndarray]:
    """One class's scores in rising order, and the weight before each place and after the last."""
    chosen = rows.labels == label
    scores = rows.scores[chosen]
    if not rows.weighted:
        return np.sort(scores), np.arange(len(scores) + 1.0)
    order = np.argsort(scores)
    return scores[order], np.append(0.0, np.cumsum(rows.weights[chosen][order], dtype=np.float64))


def _histogram(scores: np.ndarray, weight_before: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    edges = np.column_stack([np.searchsorted(scores, cuts, "left"), np.searchsorted(scores, cuts, "right")]).ravel()
    return np.diff(weight_before[edges], prepend=0, append=weight_before[-1])


def of_all_workers(rows: Rows) -> float:
    classes = [_cumulated(rows, label) for label in (0, 1)]
    scores, weight_before = classes[1]
    places = np.searchsorted(weight_before[1:], np.linspace(0, weight_before[-1], _STEPS + 1))
    offered = scores[places] if len(scores) else np.zeros(_STEPS + 1)
    cuts = np.unique(rows.cluster.gather(offered)).astype(np.float32)
    negative, positive = rows.cluster.sum([_histogram(*one, cuts) for one in classes])
    return ratio((positive * (np.cumsum(negative) - negative / 2)).sum(), positive.sum() * negative.sum())
