"""Trees fit their own rows too well. A *shift* is a constant on the margins that puts them right for other rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arrays import plus_by_output, width
from .._data.rows import Rows
from .._model.objective import Kind, Objective
from .influence import DecidingRow

# With so many rows, the share that a quantile covers is known to 0.002 or better.
ENOUGH_ROWS = 1 << 16
# Trees pull a quantile towards the median, so one this near to it is hardly moved.
_NEAR_THE_MEDIAN = 0.1 + 1e-9
FEWEST_ROWS = 5
# With fewer labels beyond a quantile, more rows are worth holding back.
_ENOUGH_BEYOND = 3
# From further out, all but a few rows lie on the side with the gentle slope, and the trees hardly move them.
_STARTING_LEVELS = (0.1, 0.9)
# A residual that lies so many times the others' spread beyond them is an outlier.
_FAR_BEYOND = 10


def some_rows(n_rows: int, share: float, seed: int = 0) -> np.ndarray:
    """A random choice, in rising order."""
    return np.sort(np.random.default_rng(seed).choice(n_rows, round(share * n_rows), replace=False, shuffle=False))


class Shift:
    """The shift of one training, round by round."""

    # The loss's parameter that turns it off.
    switch = ""
    # Whether later trees can make a model so much worse that it must stop when the unseen rows stop gaining.
    stops_growing = False
    # Whether the model would be wrong without it, and not only less exact.
    is_required = False
    # Whether one label far from the others would decide it alone.
    yields_to_outliers = False
    # Whether it is fitted after every round, whatever else happens. Otherwise no result may show when it last was.
    follows_every_round = True

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        # What it adds to each output at present.
        self.values = np.zeros(1)
        self.by_round: dict[int, np.ndarray] = {}
        self._last: Any = None, None

    def prepare(self, n_unseen: float) -> bool:
        """Get ready for so many unseen rows on all workers together. False if it cannot be fitted to so few."""
        raise NotImplementedError

    def has_enough(self, n_unseen: float) -> bool:
        """Whether to make do with so many, where more could be held back."""
        return True

    def deciding_row(self, rows: Rows) -> DecidingRow | None:
        """One of the unseen rows that would decide the next fit alone."""
        return None

    def suspect(self, label: float) -> None:
        """Such a row stays among them."""

    def meet(self, rows: Rows) -> None:
        """See the training set, and any set that is watched, before the first round."""

    def start(self, rows: Rows) -> np.ndarray:
        """The margins that training starts from."""
        return self.objective.start(rows)

    def fit(self, rows: Rows, n_rounds: int) -> None:
        """To unseen rows, with the margins of the model of so many rounds."""
        self.values = self.by_round[n_rounds] = self._fitted(rows, n_rounds)

    def _fitted(self, rows: Rows, n_rounds: int) -> np.ndarray:
        raise NotImplementedError

    def final(self, n_rounds: int) -> np.ndarray:
        """What the finished model is to store."""
        return self.by_round[n_rounds]

    def on(self, rows: Rows) -> Rows:
        """The same rows with the shift on their margins. It is good until the next call, and the same object again."""
        if rows is not self._last[0]:
            self._last = rows, replace(rows, scores=np.empty(rows.scores.shape, np.float32))
        if rows.scores.size:
            plus_by_output(rows.scores, self.values, self._last[1].scores)
        return self._last[1]


class QuantileShift(Shift):
    """For each output, that quantile of the unseen rows' residuals."""

    switch = "fit_shift"

    def __init__(self, objective: Objective, levels: np.ndarray, kind_at: Callable[[Any], Kind]) -> None:
        """`kind_at` gives the same loss at another level, or at an array of several."""
        super().__init__(objective)
        self._levels, self._kind_at = levels, kind_at
        self._is_shifted = np.abs(levels - 0.5) > _NEAR_THE_MEDIAN
        self._sample: np.ndarray | None = None

    def prepare(self, n_unseen: float) -> bool:
        self._share = min(ENOUGH_ROWS / max(n_unseen, 1), 1.0)
        return bool(self._is_shifted.any()) and round(n_unseen, 6) >= FEWEST_ROWS

    def has_enough(self, n_unseen: float) -> bool:
        return bool(round(n_unseen * np.minimum(self._levels, 1 - self._levels).min(), 6) >= _ENOUGH_BEYOND)

    def start(self, rows: Rows) -> np.ndarray:
        levels = np.where(self._is_shifted, np.clip(self._levels, *_STARTING_LEVELS), self._levels)
        nearer = self._kind_at(levels if len(levels) > 1 else float(levels[0]))
        return replace(self.objective, kind=nearer).start(rows)

    def _fitted(self, rows: Rows, n_rounds: int) -> np.ndarray:
        if self._share < 1:
            self._sample = some_rows(len(rows.labels), self._share) if self._sample is None else self._sample
            rows = rows.among(self._sample)
        margins = rows.with_offset(rows.scores) if rows.defers_offset else rows.scores
        labels = rows.labels[:, None] if margins.ndim > rows.labels.ndim else rows.labels
        is_log = self.objective.link.name == "log"
        residuals = rows.cluster.concatenate(_log_residuals(rows, labels, margins) if is_log else labels - margins)
        weights = rows.cluster.concatenate(rows.weights) if rows.weighted or rows.cluster.size > 1 else None
        shifts = np.zeros(width(residuals))
        for output, column in enumerate(residuals.T if residuals.ndim == 2 else (residuals,)):
            place = output % len(self._levels)  # several targets have one level
            if self._is_shifted[place]:
                shifts[output] = _covering(column, weights, self._levels.item(place))
        return shifts


def _log_residuals(rows: Rows, labels: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """No margin meets a label of 0. A prediction below half of every other label counts as meeting it."""
    least = -rows.cluster.max([-labels.min(initial=np.inf, where=labels > 0)])[0]
    residuals = np.log(np.maximum(labels, least / 2)) - margins
    return np.where(labels > 0, residuals, np.minimum(residuals, 0))


def _covering(values: np.ndarray, weights: np.ndarray | None, level: float) -> float:
    """The value below which a new one falls with that chance. For the k-th of n, the chance is k/(n + 1).

    Outliers that are rarer than the tail can fill a sample's tail by chance. So it is an outlier only if they still do
    without two standard errors and two rows. Otherwise it is the last value before them.
    The highest value stands alone, so it may lie only as far above the next as that does above the lower quartile.
    """
    if level < 0.5:
        return -_covering(-values, weights, 1 - level)
    if weights is not None:
        values, weights = values[weights > 0], weights[weights > 0].astype(np.float64)
    if not (count := len(values)):
        return 0.0
    if weights is None:
        n_effective, heaviest = float(count), 1 / count
    else:
        shares = weights / weights.sum()
        n_effective, heaviest = 1 / np.average(shares, weights=shares), shares.max()
    error = math.sqrt((1 - level) / n_effective)
    wanted = min(level * (count + 1) - 0.5, count - 0.5) / count
    levels = [0.25, max(wanted - 2 * error - 2 * heaviest, 0.5), wanted]
    if weights is None:
        values, places = np.sort(values), [int(one * count) for one in levels]
    else:
        order = np.argsort(values)
        values, places = values[order], np.searchsorted(np.cumsum(shares[order]), levels, "right").tolist()
    quartile, safe, found = map(values.item, places)
    second = values.item(-min(count, 2))
    fence = min(safe + _FAR_BEYOND * max(safe - quartile, abs(safe)), 2 * second - min(quartile, second))
    return found if found <= fence else float(values[np.searchsorted(values, fence, "right") - 1])
