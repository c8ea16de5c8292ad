"""The base class of the metrics of classes, which need a decision for each row."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastobj_kernels.formulas import scores
from fastobj_kernels.loops import classes as class_loops

from ..._data import unrounded
from ..._data.arrays import as_array, as_columns
from ..._data.rows import Rows
from ..._model.description import describe
from ..._model.links import IDENTITY, Link
from ..._model.outputs import Outputs
from ..._model.ranges import FINITE, PROBABILITY, Range, classes
from ..._passes.reading import read_arrays
from ..._passes.sweep import Sweep
from .._base import Metric

BEST = "best"
# The confusion matrix of this many classes takes 32 MB.
MAX_CONFUSION_CLASSES = 2000


@dataclasses.dataclass(frozen=True)
class ClassScores(Outputs):
    """One label with any number of scores or, unless the classes are ordered, a score for each label."""

    ordinal: bool

    may_be_classes = True

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if n_labels == 1 and n_scores > MAX_CONFUSION_CLASSES:
            raise ValueError(f"{n_scores} classes are more than the limit of {MAX_CONFUSION_CLASSES}")
        if n_labels != 1:
            super().check(n_labels, 1 if self.ordinal else n_scores, noun)


class FromConfusion(Metric):
    """A metric of the matrix of weights by true class (rows) and predicted class (columns)."""

    maximize = True
    _predictions = PROBABILITY
    # The parameter that has its numbers, or is "best".
    _deciding: ClassVar[str]

    def fit(self, y: ArrayLike, prediction: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """This metric with the threshold or the cuts at which it is highest on these rows.

        Each lies halfway between two predictions, but a label with one class gets the threshold ½. Fit them on rows
        that the model was not trained on.
        """
        rows = read_arrays(describe(self), y, prediction, sample_weight)
        rows.unrounded = unrounded.of(rows, y, prediction)
        if not (numbers := rows.weights.any() and self._search(rows, for_deciding=True)[1]):
            raise ValueError(f"{self}: there is nothing to fit, since no two classes have a weight")
        return self.replace(**numbers)

    def decide(self, prediction: ArrayLike) -> np.ndarray:
        """The class of each row, as this metric would score it. For several labels, a column for each."""
        if self._searches:
            raise ValueError(
                f"{self} has no numbers yet. Write metric.fit(y, prediction).decide(...), or take those of a training "
                "from fastobj.decision_of(model)"
            )
        given, rounded = as_array(prediction, what := f"{self}: predictions"), as_columns(prediction, what)
        allowed = self._range_of(rounded)
        if rounded.size and not allowed.holds([rounded.min(), rounded.max()]).all():
            first = tuple(np.argwhere(~allowed.holds(rounded))[0])
            raise ValueError(f"{self}: the prediction {rounded[first]!s} in row {first[0]} must be {allowed}")
        exact = given.reshape(rounded.shape) if given.dtype == np.float64 else rounded
        return self._classes_of(exact).astype(np.int64)

    @property
    def _searches(self) -> bool:
        return getattr(self, self._deciding) == BEST

    def _reporting_to(self, listener: Callable[[Metric], None]) -> Metric:
        if not self._searches:
            return self
        twin = copy.copy(self)
        vars(twin)["_listener"] = listener
        return twin

    def _of_scores(self, rows: Rows, link: Link) -> float:
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return np.nan
        if not self._searches:
            return super()._of_scores(rows, link)
        listener = vars(self).get("_listener")
        value, numbers = self._search(self._predictions_of(rows, link), for_deciding=listener is not None)
        if listener and numbers:
            listener(self.replace(**numbers))
        return float(value)

    def _search(self, rows: Rows, *, for_deciding: bool) -> tuple[float, dict[str, Any]]:
        """The best value, and the parameters that give it. With nothing to go by there are none."""
        raise NotImplementedError

    def _range_of(self, predictions: np.ndarray) -> Range:
        return PROBABILITY

    def _classes_of(self, predictions: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _checked_weight(self, rows: Rows, labels: Range, predictions: Range) -> float:
        """It raises for the first bad row."""
        return Sweep(describe(self), rows, labels, predictions).sums(scores.whole_label)[0, 0]

    def _of_rounded(self, rows: Rows, scores: np.ndarray) -> float:
        return self._of_scores(dataclasses.replace(rows, scores=scores, unrounded=None), IDENTITY)

    def _count(self, rows: Rows, first: int, last: int) -> Any:
        """From class numbers, or from the highest of each row's probabilities."""
        sweep = Sweep(describe(self), rows, classes(last + 1), PROBABILITY if rows.scores.ndim == 2 else FINITE)
        matrices = sweep.totals(class_loops.confusion_loop(last + 1), [first, last])
        return self._of_matrix(matrices.reshape(-1, last + 1, last + 1).sum(axis=0), macro=True)

    def _of_matrix(self, matrix: np.ndarray, macro: bool) -> Any:
        return self._score(matrix, macro) if matrix.any() else np.nan

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        raise NotImplementedError


def with_one_winner(rows: Rows) -> np.ndarray:
    """Float32 probabilities, in which none that rounding has brought level with the highest of its row still is."""
    assert rows.unrounded is not None
    given, scores = rows.unrounded.scores, rows.scores
    is_beaten, top = given < given.max(axis=1, keepdims=True), scores.max(axis=1, keepdims=True)
    return np.where(is_beaten, np.minimum(scores, np.nextafter(top, np.float32(0))), scores)
