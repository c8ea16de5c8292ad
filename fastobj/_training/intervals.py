"""A count of the unseen rows that a finished model's intervals cover, where the likeliest spread may be a wrong one.

A density gains without end by closing in on a label that many rows share, such as a list price. And it widens every
interval to explain one label that is far from the others.
"""

import math
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from .._data.arrays import by_output
from .._data.rows import Rows
from .._model.objective import Objective
from .._model.zero_inflated import ZeroInflated
from .far_labels import FarLabel, furthest
from .shifts import some_rows

_ROWS_KEPT = 4000
# No label that has less of the weight draws the spread far.
_LEAST_SHARE = 0.02
_LEVEL = 0.9
# A spread that is still too small at this multiple has collapsed, and says nothing about the other rows.
_MOST_WIDENING = 3.0
_HALVINGS = 8
# Heavy tails alone take a normal forecast to about 0.96.
_NEARLY_ALL = 0.98
# Intervals so many times as wide as those of the labels themselves say nothing, whatever they cover.
_USELESS_WIDTH = 10


class IntervalCheck:
    def __init__(self, objective: Objective, spread: int, n_unseen: float) -> None:
        """`spread` is the number of that output. For a loss with no density this does nothing."""
        self._objective, self._title, self._spread = objective, objective.title, spread
        self._family: Any = None if objective.labels.whole else objective.link.family
        self._kept_share = min(_ROWS_KEPT / max(n_unseen, 1), 1.0)
        self._sample: np.ndarray | None = None
        self._label, self._share = math.nan, 0.0
        self._far: FarLabel | None = None
        # Of the sample, by the number of rounds.
        self._margins: dict[int, np.ndarray] = {}

    def look_for_a_far_label(self, rows: Rows) -> None:
        if self._family is None or (far := furthest(rows, self._objective.labels)) is None:
            return
        self._far = max(filter(None, [self._far, far]), key=attrgetter("distance"))
        # A nearer one cannot do as much, which spares the two searches.
        if far.distance > far.span_of_others * math.sqrt(rows.cluster.sum([len(rows.labels)])[0]):
            self._refuse_if_it_decides(far, rows)

    def _refuse_if_it_decides(self, far: FarLabel, rows: Rows) -> None:
        """From a start that is far too wide, trees bring back some rows' intervals and not others'."""
        without = replace(rows, weights=rows.weights * (rows.labels != far.label), weighted=True, jobs={})
        width, usual = (self._width(self._objective.start(some)) for some in (rows, without))
        if width > _USELESS_WIDTH * usual:
            raise self._spoilt_by(far, f"alone makes the labels' spread {width / usual:.3g} times as wide")

    def _spoilt_by(self, far: FarLabel, harm: str) -> ValueError:
        return ValueError(
            f"{self._title}: the label {far.label:g} is far from the others, and {harm}. Correct or remove such "
            "labels, or use StudentT or Quantile, which withstand them"
        )

    def suspect(self, label: float) -> None:
        """One that is far from its own forecast, if not from the other labels."""
        self._far = self._far or FarLabel(label, 0.0, math.inf)

    def remember(self, rows: Rows, n_rounds: int) -> None:
        """This gathers all that `corrected` needs, since one worker may call that alone."""
        if self._family is None:
            return
        if self._sample is None:
            self._meet(rows)
        if self._share >= _LEAST_SHARE or self._far:
            assert self._sample is not None
            kept = rows.among(self._sample)
            margins = kept.with_offset(kept.scores) if kept.defers_offset else kept.scores
            self._margins[n_rounds] = rows.cluster.concatenate(by_output(margins))

    def _meet(self, rows: Rows) -> None:
        sample = some_rows(len(rows.labels), self._kept_share)
        is_inflated = "zero_probability" in self._objective.outputs.names
        self._sample = sample[rows.labels[sample] != 0] if is_inflated else sample
        self._labels, self._weights = (
            rows.cluster.concatenate(column[self._sample]).astype(np.float64) for column in (rows.labels, rows.weights)
        )
        values, places, counts = np.unique(self._labels, return_inverse=True, return_counts=True)
        totals = np.bincount(places, self._weights) * (counts > 1)
        if totals.any():
            self._label, self._share = values[totals.argmax()], totals.max() / self._weights.sum()

    def corrected(self, shift: np.ndarray, n_rounds: int) -> np.ndarray:
        """The same shift, unless such a label has taken its 90% intervals further from 90% than chance would."""
        if n_rounds not in self._margins or not self._weights.any():
            return shift
        margins = self._margins[n_rounds] + shift
        covered = self._coverage(margins)
        n_effective = self._weights.sum() ** 2 / (self._weights**2).sum()
        error = math.sqrt(_LEVEL * (1 - _LEVEL) / n_effective)
        if self._far:
            self._refuse_if_ruined(self._far, margins, covered, error)
        if self._share >= _LEAST_SHARE and covered < _LEVEL - 2 * error:
            return shift + self._widening(margins, covered)
        return shift

    def _refuse_if_ruined(self, far: FarLabel, margins: np.ndarray, covered: float, error: float) -> None:
        width = self._width(margins)
        if covered >= max(_NEARLY_ALL, _LEVEL + 3 * error) or width > _USELESS_WIDTH * far.span_of_others:
            intervals = f"90% intervals are about {width:.3g} wide, and cover {covered:.1%} of unseen rows"
            raise self._spoilt_by(far, f"the spread has grown to explain it: {intervals}")

    def _width(self, margins: np.ndarray) -> float:
        low, high = self._density(margins).interval(_LEVEL)
        return float(np.median(high - low))

    def _widening(self, margins: np.ndarray, covered: float) -> np.ndarray:
        wider = np.eye(margins.shape[1])[self._spread]
        low, high = 0.0, math.log(_MOST_WIDENING)
        if self._width(margins + high * wider) < self._width(margins):  # as with the shape of SciPy's Weibull
            wider = -wider
        if self._coverage(margins + high * wider) < _LEVEL:
            raise ValueError(
                f"{self._title}: {self._share:.0%} of the rows have the label {self._label:g}, and the spread has "
                f"collapsed onto it: 90% intervals cover {covered:.0%} of unseen rows. Use Quantile for intervals, or "
                "one model for whether a row has that label and this distribution for the other rows"
            )
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if self._coverage(margins + middle * wider) < _LEVEL else (low, middle)
        return high * wider

    def _density(self, margins: np.ndarray) -> Any:
        forecast = self._family.forecast(margins)
        return forecast.base if isinstance(forecast, ZeroInflated) else forecast

    def _coverage(self, margins: np.ndarray) -> float:
        below = self._density(margins).cdf(self._labels)
        return float(np.average(np.abs(below - 0.5) <= _LEVEL / 2, weights=self._weights))
