"""A label that many rows share, such as a list price. A density gains without end by closing in on it."""

import math

import numpy as np

from .._data.rows import Rows
from .links import Several
from .shifts import some_rows
from .zero_inflated import ZeroInflated

_ROWS_KEPT = 4000
# No label that has less of the weight draws the spread far.
_LEAST_SHARE = 0.02
_LEVEL = 0.9
# A spread that is still too small at this multiple has collapsed, and says nothing about the other rows.
_MOST_WIDENING = 3.0
_HALVINGS = 8


class RepeatedLabel:
    """Where a label repeats, the likeliest spread need not cover. So the finished model's intervals are counted."""

    def __init__(self, title: str, link: Several, n_unseen: float) -> None:
        self._title, self._link, self._kept_share = title, link, min(_ROWS_KEPT / max(n_unseen, 1), 1.0)
        self._sample: np.ndarray | None = None
        self._label, self._share = math.nan, 0.0
        # Of the sample, by the number of rounds.
        self._margins: dict[int, np.ndarray] = {}

    def remember(self, rows: Rows, n_rounds: int) -> None:
        if self._link.family is None:
            return
        if self._sample is None:
            self._meet(rows)
        if self._share >= _LEAST_SHARE:
            assert self._sample is not None
            kept = rows.among(self._sample)
            self._margins[n_rounds] = kept.with_offset(kept.scores) if kept.defers_offset else kept.scores

    def _meet(self, rows: Rows) -> None:
        sample = some_rows(len(rows.labels), self._kept_share)
        is_inflated = isinstance(self._link.forecast(np.zeros(len(self._link.parts))), ZeroInflated)
        self._sample = sample[rows.labels[sample] != 0] if is_inflated else sample
        self._cluster = cluster = rows.cluster
        self._labels, self._weights = (
            cluster.concatenate(column[self._sample]).astype(np.float64) for column in (rows.labels, rows.weights)
        )
        values, places, counts = np.unique(self._labels, return_inverse=True, return_counts=True)
        totals = np.bincount(places, self._weights) * (counts > 1)
        if totals.any():
            self._label, self._share = values[totals.argmax()], totals.max() / self._weights.sum()

    def widened(self, shift: np.ndarray, n_rounds: int) -> np.ndarray:
        """The same shift, unless its 90% intervals cover too few by more than chance."""
        if n_rounds not in self._margins:
            return shift
        margins = self._cluster.concatenate(self._margins[n_rounds]) + shift
        wider = np.eye(len(shift))[self._link.spread]
        covered = self._coverage(margins)
        n_effective = self._weights.sum() ** 2 / (self._weights**2).sum()
        if covered >= _LEVEL - 2 * math.sqrt(_LEVEL * (1 - _LEVEL) / n_effective):
            return shift
        low, high = 0.0, math.log(_MOST_WIDENING)
        if self._coverage(margins + high * wider) < _LEVEL:
            raise ValueError(
                f"{self._title}: {self._share:.0%} of the rows have the label {self._label:g}, and the spread has "
                f"collapsed onto it: 90% intervals cover {covered:.0%} of unseen rows. Use Quantile for intervals, or "
                "one model for whether a row has that label and this distribution for the other rows"
            )
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if self._coverage(margins + middle * wider) < _LEVEL else (low, middle)
        return shift + high * wider

    def _coverage(self, margins: np.ndarray) -> float:
        forecast = self._link.forecast(margins)
        below = (forecast.base if isinstance(forecast, ZeroInflated) else forecast).cdf(self._labels)
        return float(np.average(np.abs(below - 0.5) <= _LEVEL / 2, weights=self._weights))
