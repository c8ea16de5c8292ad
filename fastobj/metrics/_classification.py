"""Metrics of probabilities, and of the classes they pick."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from fastobj_kernels.formulas import scores, squared
from fastobj_kernels.loops import classes as class_loops

from .._data.arrays import ratio, width
from .._data.rows import Rows
from .._model.description import describe
from .._model.links import IDENTITY, Link, Task
from .._model.outputs import Outputs, label_span
from .._model.ranges import BINARY, CLASS, FINITE, PROBABILITY, classes
from .._passes.sweep import Sweep
from ._base import Metric
from ._description import MetricDescription
from ._regression import Doubled

# The confusion matrix of this many classes takes 32 MB.
MAX_CONFUSION_CLASSES = 2000


class _ClassProbabilities(Outputs):
    may_be_classes = True

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if n_labels != 1 or n_scores < 2:
            raise ValueError(
                f"shapes disagree: a row needs 1 label and a probability for each class, but has {n_labels} and "
                f"{n_scores}. For one probability a row, use LogLoss"
            )


@dataclasses.dataclass(frozen=True)
class _ClassScores(Outputs):
    """One label with any number of scores or, unless the classes are ordered, a score for each label."""

    ordinal: bool

    may_be_classes = True

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if n_labels == 1 and n_scores > MAX_CONFUSION_CLASSES:
            raise ValueError(f"{n_scores} classes are more than the limit of {MAX_CONFUSION_CLASSES}")
        if n_labels != 1:
            super().check(n_labels, 1 if self.ordinal else n_scores, noun)


class LogLoss(Metric):
    """The mean of −y·ln p − (1−y)·ln(1−p). As in scikit-learn, p and 1−p count as at least 2.2·10⁻¹⁶."""

    _formula = scores.log_loss
    _labels = PROBABILITY
    _predictions = PROBABILITY


class Brier(Doubled):
    """The mean of (p − y)², for probabilities of one class."""

    _formula = squared.squared_loss
    _labels = PROBABILITY
    _predictions = PROBABILITY


class MultiLogLoss(Metric):
    """The mean of −ln p of the true class, from (n, K) probabilities. p counts as at least 2.2·10⁻¹⁶."""

    _labels = CLASS
    _predictions = PROBABILITY

    def _describe(self) -> MetricDescription:
        return self._description_with(outputs=_ClassProbabilities(), needs_classes=True)

    def _fuses(self, link: Link) -> bool:
        return link.task is Task.MULTICLASS

    def _evaluate(self, rows: Rows, link: Link) -> Any:
        n_classes = width(rows.scores)
        if link.is_identity:
            sweep = Sweep(describe(self), rows, classes(n_classes), PROBABILITY)
            return self._finish(*sweep.totals(class_loops.log_loss_loop()))
        sweep, loop = Sweep(describe(self), rows, classes(n_classes)), class_loops.value_loop(scores.floored_surprise)
        return self._finish(*sweep.totals(loop, class_loops.parameters([1] * n_classes)))


class _FromConfusion(Metric):
    """A metric of the matrix of weights by true class (rows) and predicted class (columns)."""

    maximize = True
    _formula = scores.binary_confusion
    _n_terms = 3
    _labels = BINARY
    _predictions = PROBABILITY
    # Whether one score a row is a class number to round, even when there are only two classes.
    _ordinal: ClassVar[bool] = False

    def _describe(self) -> MetricDescription:
        return self._description_with(outputs=_ClassScores(self._ordinal))

    def _arguments(self) -> list[float]:
        return [getattr(self, "threshold", 0.5)]

    def _of_unrounded(self, rows: Rows, row_data: Any) -> float:
        """A score that rounding has moved onto the line between two classes is put back on its side."""
        assert rows.unrounded is not None
        given, scores, (threshold,) = rows.unrounded.scores, rows.scores, self._arguments()
        if scores.ndim > rows.labels.ndim and threshold == 0.5:
            is_beaten, top = given < given.max(axis=1, keepdims=True), scores.max(axis=1, keepdims=True)
            scores = np.where(is_beaten, np.minimum(scores, np.nextafter(top, np.float32(0))), scores)
        elif self._ordinal:
            scores = np.rint(given).astype(np.float32)
        elif given.dtype == np.float64:
            line, one = np.float32(threshold), np.float32(1)
            scores = np.where(given > threshold, np.maximum(scores, np.nextafter(line, one)), np.minimum(scores, line))
        return self._of_scores(dataclasses.replace(rows, scores=scores, unrounded=None), IDENTITY)

    def _evaluate(self, rows: Rows, link: Link) -> Any:
        if rows.scores.ndim > rows.labels.ndim:
            return self._of_class_probabilities(self._predictions_of(rows, link))
        if self._ordinal:
            span = label_span(describe(self).title, rows, MAX_CONFUSION_CLASSES)
            return self._count(self._predictions_of(rows, link), *span)
        if link.is_identity and rows.labels.ndim == 1:
            return self._of_one_score(rows)
        return super()._evaluate(rows, link)

    def _of_class_probabilities(self, rows: Rows) -> Any:
        if self._arguments() == [0.5]:
            return self._count(rows, 0, width(rows.scores) - 1)
        if width(rows.scores) > 2:
            raise ValueError(f"{self}: a threshold applies to two classes, not {width(rows.scores)}")
        # Two probabilities say no more than the second alone.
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

    def _count(self, rows: Rows, first: int, last: int) -> Any:
        sweep = Sweep(describe(self), rows, classes(last + 1), PROBABILITY if rows.scores.ndim == 2 else FINITE)
        matrices = sweep.totals(class_loops.confusion_loop(last + 1), [first, last])
        return self._of_matrix(matrices.reshape(-1, last + 1, last + 1).sum(axis=0), macro=True)

    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        return np.mean([self._of_matrix(matrix, macro=False) for matrix in _matrices(weight, *totals)])

    def _of_matrix(self, matrix: np.ndarray, macro: bool) -> Any:
        return self._score(matrix, macro) if matrix.any() else np.nan

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        raise NotImplementedError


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


class Accuracy(_FromConfusion):
    """The share of rows whose class is right: p > 0.5, or the highest of (n, K) probabilities."""

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        return matrix.trace() / matrix.sum()


class F1(_FromConfusion):
    """The harmonic mean of precision and recall for p > `threshold`; the macro average for (n, K)."""

    threshold: float = 0.5

    _ranges = {"threshold": PROBABILITY}

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        involved = matrix.sum(axis=0) + matrix.sum(axis=1)
        by_class = np.nan_to_num(ratio(2 * matrix.diagonal(), involved))
        return by_class[involved > 0].mean() if macro else by_class[1]


class MCC(_FromConfusion):
    """Matthews' correlation for p > `threshold`, or for (n, K) probabilities. It is 0 where undefined."""

    threshold: float = 0.5

    _ranges = {"threshold": PROBABILITY}

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        actual, called = matrix.sum(axis=1) / matrix.sum(), matrix.sum(axis=0) / matrix.sum()
        if np.count_nonzero(actual) == 1 or np.count_nonzero(called) == 1:
            return 0.0
        covariance = matrix.trace() / matrix.sum() - actual @ called
        return covariance / np.sqrt((1 - actual @ actual) * (1 - called @ called))


class QuadraticKappa(_FromConfusion):
    """Cohen's kappa with quadratic weights, from (n, K) probabilities or from one number a row.

    One number, such as a regression's prediction, is rounded to the nearest class within the labels' span.
    """

    _labels = CLASS
    _ordinal = True

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        # scikit-learn measures distance among the classes that occur.
        present = matrix.any(axis=0) | matrix.any(axis=1)
        matrix, places = matrix[np.ix_(present, present)], np.arange(present.sum())
        distance = (places[:, None] - places) ** 2
        by_chance = np.outer(matrix.sum(axis=1), matrix.sum(axis=0)) / matrix.sum()
        return 1 - ratio((distance * matrix).sum(), (distance * by_chance).sum())
