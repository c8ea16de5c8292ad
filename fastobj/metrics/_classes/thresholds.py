"""Metrics of the classes that a threshold picks, or else the highest probability."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from fastobj_kernels.formulas import scores
from fastobj_kernels.ordered.cutting import GradedRows

from ..._data.arrays import by_output, width
from ..._data.rows import Rows
from ..._model.description import describe
from ..._model.links import IDENTITY, Link
from ..._model.ranges import BINARY, FINITE, PROBABILITY, classes
from ..._passes import ordered
from ..._passes.sweep import Sweep
from .._description import MetricDescription
from . import best_cuts
from .confusion import BEST, MAX_CONFUSION_CLASSES, ClassScores, FromConfusion, with_one_winner

# The threshold that even a probability of 0 exceeds.
_BELOW_ZERO = -1e-30


class _Thresholded(FromConfusion):
    threshold: float | Sequence[float] | Literal["best"] = 0.5

    _formula = scores.binary_confusion
    _n_terms = 3
    _labels = BINARY
    _deciding = "threshold"

    def __post_init__(self) -> None:
        super().__post_init__()
        given: Any = self.threshold
        if isinstance(given, str):
            if given != BEST:
                raise ValueError(f'{self._name}: threshold must be a number in [0, 1] or "best", got {given!r}')
        elif np.ndim(given) == 1 and len(given):
            self._set(threshold=tuple(map(self._one_threshold, given)))
        else:
            self._set(threshold=self._one_threshold(given))

    def _one_threshold(self, given: Any) -> float:
        return given if np.array_equal(given, _BELOW_ZERO) else self._number("threshold", given, PROBABILITY)

    def _describe(self) -> MetricDescription:
        return self._description_with(outputs=ClassScores(ordinal=False), fits_decision=self._searches)

    def _arguments(self) -> list[Any]:
        return [np.array(self.threshold) if isinstance(self.threshold, tuple) else self.threshold]

    def _require_one_each(self, n_labels: int) -> None:
        if isinstance(self.threshold, tuple) and len(self.threshold) != n_labels:
            raise ValueError(f"{self}: there are {len(self.threshold)} thresholds, for {n_labels} label(s)")

    def _require_two(self, n_classes: int) -> None:
        if n_classes > 2:
            raise ValueError(
                f"{self}: a threshold applies to two classes, not {n_classes}. Leave it out, and each row gets its "
                'likeliest class. For ordered classes use QuadraticKappa(cuts="best")'
            )

    def _classes_of(self, predictions: np.ndarray) -> np.ndarray:
        """Columns that add up to 1 are the classes of one label, unless each has its threshold."""
        is_of_labels = predictions.ndim == 1 or (isinstance(self.threshold, tuple) and len(self.threshold) > 1)
        if not is_of_labels and np.allclose(predictions.sum(axis=1), 1, rtol=0, atol=1e-4):
            if self.threshold == 0.5:
                return predictions.argmax(axis=1)
            self._require_two(width(predictions))
            predictions = predictions[:, 1]
        self._require_one_each(width(predictions))
        return predictions > np.asarray(self.threshold, predictions.dtype)

    def _search(self, rows: Rows, *, for_deciding: bool) -> tuple[float, dict[str, Any]]:
        """The value depends on the scores' order alone. Only a threshold to keep needs them to be probabilities."""
        predictions = (rows.unrounded or rows).scores
        if are_classes := rows.scores.ndim > rows.labels.ndim:
            self._require_two(width(predictions))
            predictions = predictions[:, 1]  # two probabilities say no more than the second alone
        if not self._checked_weight(rows, BINARY, PROBABILITY if for_deciding or are_classes else FINITE):
            return np.nan, {}
        runner, weights = ordered.runner_for(describe(self), rows), ordered.weights_of(rows)
        rule, values, thresholds = best_cuts.of_two_classes(partial(self._score, macro=are_classes)), [], []
        for column, labels in zip(by_output(predictions).T, by_output(rows.labels).T, strict=True):
            one_label = GradedRows(np.ascontiguousarray(column), np.ascontiguousarray(labels), weights, 0, 1)
            best = best_cuts.search(runner, one_label, rows.cluster, rule)
            values.append(best.value)
            thresholds.append(_threshold_of(best, labels, rows, predictions.dtype))
        return sum(values) / len(values), {"threshold": thresholds if len(thresholds) > 1 else thresholds[0]}

    def _of_unrounded(self, rows: Rows, row_data: Any) -> float:
        """A score that rounding has moved onto the line between two classes is put back on its side."""
        assert rows.unrounded is not None
        if self._searches:
            return self._of_scores(rows, IDENTITY)
        given, scores, (threshold,) = rows.unrounded.scores, rows.scores, self._arguments()
        self._require_one_each(width(rows.labels))
        if scores.ndim > rows.labels.ndim and self.threshold == 0.5:
            scores = with_one_winner(rows)
        elif given.dtype == np.float64 and np.min(threshold) >= 0:
            line, one = np.float32(threshold), np.float32(1)
            scores = np.where(given > threshold, np.maximum(scores, np.nextafter(line, one)), np.minimum(scores, line))
        return self._of_rounded(rows, scores)

    def _evaluate(self, rows: Rows, link: Link) -> Any:
        self._require_one_each(width(rows.labels))
        if rows.scores.ndim > rows.labels.ndim:
            return self._of_class_probabilities(self._predictions_of(rows, link))
        if link.is_identity and rows.labels.ndim == 1:
            return self._of_one_score(rows)
        return super()._evaluate(rows, link)

    def _of_class_probabilities(self, rows: Rows) -> Any:
        if self.threshold == 0.5:
            return self._count(rows, 0, width(rows.scores) - 1)
        self._require_two(width(rows.scores))
        positive = dataclasses.replace(rows, scores=rows.scores[:, 1])
        return self._of_matrix(_matrices(*self._sums(positive, IDENTITY))[0], macro=True)

    def _of_one_score(self, rows: Rows) -> Any:
        """It is the probability of one of two classes or, from `multi:softmax` or `predict`, a class number."""
        sweep = Sweep(describe(self), rows, BINARY, PROBABILITY)
        of_two_classes = sweep.sums_if_sound(self._row_formula(), self._arguments(), self._n_terms)
        if of_two_classes is not None:
            return self._finish(*of_two_classes)
        last_class = _last_class_number(rows)
        # If it is neither, the checked pass names the row that does not suit two classes.
        return super()._evaluate(rows, IDENTITY) if last_class is None else self._count(rows, 0, last_class)

    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        return np.mean([self._of_matrix(matrix, macro=False) for matrix in _matrices(weight, *totals)])


def _threshold_of(best: best_cuts.BestCuts, labels: np.ndarray, rows: Rows, dtype: np.dtype) -> float:
    """Rows of one class say nothing of where the other begins. Their best threshold could rule it out for good."""
    if best.above[0] == np.inf or best.below[0] == -np.inf:
        counted = labels[np.broadcast_to(rows.weights, labels.shape) > 0]
        if not rows.cluster.max([counted.any(), not counted.all()]).all():
            return 0.5
    least = 0.0 if best.above[0] > 0 else _BELOW_ZERO
    return 1.0 if best.above[0] == np.inf else max(best.halfway(dtype).item(), least)


def _last_class_number(rows: Rows) -> int | None:
    """The highest, if all labels and scores are class numbers and the labels go beyond two classes."""
    are_classes = classes(MAX_CONFUSION_CLASSES).holds([rows.scores, rows.labels]).all()
    local = [not are_classes, rows.labels.max(initial=0), rows.scores.max(initial=0)]
    other, last_label, last_score = rows.cluster.max(local)
    return None if other or last_label <= 1 else int(max(last_label, last_score))


def _matrices(weight: np.ndarray, *totals: np.ndarray) -> np.ndarray:
    """A 2 x 2 matrix for each output, from the sums of `binary_confusion`."""
    positive, called, both = totals
    cells = np.array([[weight - positive - called + both, called - both], [positive - both, both]])
    # An empty cell is a difference of equal sums, which need not round to zero.
    return np.where(cells > 1e-13 * weight, cells, 0).transpose(2, 0, 1)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """It is 0 where the whole is."""
    return part / np.where(whole > 0, whole, np.inf)


# Each `_score` takes a matrix, or many along a third axis.


class Accuracy(_Thresholded):
    """The share of rows whose class is right: p > `threshold`, or the highest of (n, K) probabilities.

    `threshold` is a number, one for each label, or "best" for those at which the metric is highest.
    """

    _rare = ("threshold",)

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        return matrix.trace() / matrix.sum(axis=(0, 1))


class F1(_Thresholded):
    """The harmonic mean of precision and recall for p > `threshold`; the macro average for (n, K).

    `threshold` is a number, one for each label, or "best" for those at which the metric is highest.
    """

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        if not macro:
            return _share(2 * matrix[1, 1], 2 * matrix[1, 1] + matrix[0, 1] + matrix[1, 0])
        involved = matrix.sum(axis=0) + matrix.sum(axis=1)
        return _share(2 * matrix.diagonal().T, involved).sum(axis=0) / (involved > 0).sum(axis=0)


class MCC(_Thresholded):
    """Matthews' correlation for p > `threshold`, or for (n, K) probabilities. It is 0 where undefined.

    `threshold` is a number, one for each label, or "best" for those at which the metric is highest.
    """

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        actual, called = matrix.sum(axis=1), matrix.sum(axis=0)
        # With a total of its own, each is exactly 0 if it has only one class.
        spreads = [(side * (side.sum(axis=0) - side)).sum(axis=0) for side in (actual, called)]
        covariance = matrix.trace() * actual.sum(axis=0) - (actual * called).sum(axis=0)
        return _share(covariance, np.sqrt(spreads[0] * spreads[1])) + 0.0
