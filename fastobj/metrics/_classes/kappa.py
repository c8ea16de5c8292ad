"""Quadratic kappa, of the likeliest class or of one score that is rounded or cut into classes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fastobj_kernels.loops.classes import class_weight_loop
from fastobj_kernels.ordered.cutting import GradedRows

from ..._data.arrays import ratio, width
from ..._data.rows import Rows
from ..._model.description import describe
from ..._model.links import IDENTITY, Link
from ..._model.outputs import label_span
from ..._model.ranges import CLASS, FINITE, PROBABILITY, Range, classes
from ..._passes import ordered
from ..._passes.sweep import Sweep
from .._description import MetricDescription
from . import best_cuts
from .confusion import BEST, MAX_CONFUSION_CLASSES, ClassScores, FromConfusion, with_one_winner


def _one_score(predictions: np.ndarray) -> np.ndarray:
    """The prediction itself, or the expected class of probabilities."""
    if predictions.ndim == 1:
        return predictions
    return np.einsum("ij,j->i", predictions, np.arange(width(predictions), dtype=predictions.dtype))


class QuadraticKappa(FromConfusion):
    """Cohen's kappa with quadratic weights, from (n, K) probabilities or from one score a row.

    Without `cuts` a row gets its likeliest class, or the nearest to its score within the labels' span. With them its
    class is `lowest` plus the number of cuts that its score exceeds, and the score of probabilities is the expected
    class. "best" stands for the cuts among the labels' own classes at which kappa is highest.
    """

    cuts: Sequence[float] | Literal["best"] | None = None
    lowest: int = 0

    _labels = CLASS
    _rare = ("cuts", "lowest")
    _deciding = "cuts"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(lowest=self._whole_number("lowest", self.lowest, least=0, most=MAX_CONFUSION_CLASSES - 1))
        given: Any = self.cuts
        if given is None or (isinstance(given, str) and given == BEST):
            return
        cuts = tuple(self._number("each cut", cut, FINITE) for cut in given) if np.ndim(given) == 1 else None
        if cuts is None or list(cuts) != sorted(cuts) or self.lowest + len(cuts) >= MAX_CONFUSION_CLASSES:
            raise ValueError(
                f'{self._name}: cuts must be "best", or numbers that never fall, for up to {MAX_CONFUSION_CLASSES} '
                f"classes; got {given!r:.80}"
            )
        self._set(cuts=cuts)

    def _describe(self) -> MetricDescription:
        has_cuts = self.cuts is not None
        traits = {"fits_decision": self._searches, "cuts_grades": has_cuts, "takes_chances": not has_cuts}
        return self._description_with(outputs=ClassScores(ordinal=True), **traits)

    def _range_of(self, predictions: np.ndarray) -> Range:
        return FINITE if predictions.ndim == 1 else PROBABILITY

    def _classes_of(self, predictions: np.ndarray) -> np.ndarray:
        if self.cuts is None and predictions.ndim == 1:
            raise ValueError(f"{self} needs cuts to know the highest class. Give them, or write metric.fit(y, score)")
        if self.cuts is None:
            return predictions.argmax(axis=1)
        scores, grades = _one_score(predictions), np.full(len(predictions), self.lowest, np.int16)
        for cut in np.asarray(self.cuts, scores.dtype):
            grades += scores > cut
        return grades

    def _of_unrounded(self, rows: Rows, row_data: Any) -> float:
        assert rows.unrounded is not None
        if self.cuts is not None:
            return self._of_scores(rows, IDENTITY)
        given = rows.unrounded.scores
        return self._of_rounded(rows, with_one_winner(rows) if given.ndim == 2 else np.rint(given).astype(np.float32))

    def _fuses(self, link: Link) -> bool:
        return False

    def _evaluate(self, rows: Rows, link: Link) -> Any:
        if self.cuts is None and rows.scores.ndim == 2:
            return self._count(rows, 0, width(rows.scores) - 1)
        first, last = label_span(describe(self).title, rows, MAX_CONFUSION_CLASSES)
        if self.cuts is None:
            return self._count(rows, first, last)
        self._checked_weight(rows, CLASS, self._range_of(rows.scores))
        highest = self.lowest + len(self.cuts)
        # Rows that are new may have a class more. But labels that just fit another `lowest` were not meant so.
        if last > highest and first > self.lowest:
            raise ValueError(
                f"{self}: its cuts make the classes {self.lowest} to {highest}, and the labels run from {first} to "
                f"{last}. Give lowest= the class below the first cut"
            )
        grades = self._classes_of((rows.unrounded or rows).scores).astype(np.float32)
        return self._count(dataclasses.replace(rows, scores=grades), 0, max(last, highest))

    def _search(self, rows: Rows, *, for_deciding: bool) -> tuple[float, dict[str, Any]]:
        description = describe(self)
        count = label_span(description.title, rows, MAX_CONFUSION_CLASSES)[1] + 1
        if not self._checked_weight(rows, CLASS, self._range_of(rows.scores)):
            return np.nan, {}
        totals = Sweep(description, rows.at(0), classes(count)).totals(class_weight_loop(count), [count])[:, 0]
        present, scores = np.flatnonzero(totals), np.ascontiguousarray(_one_score((rows.unrounded or rows).scores))
        lowest, grades = int(present[0]), rows.labels
        if len(present) == 1:
            return np.nan, {}
        if len(present) < count - lowest:  # as in `_score`, a class that does not occur takes no place
            grades = (lowest - 1 + np.cumsum(totals > 0)).astype(np.float32)[grades.astype(np.intp)]
        graded = GradedRows(scores, grades, ordered.weights_of(rows), lowest, lowest + len(present) - 1)
        rule = best_cuts.of_kappa(totals[present])
        best = best_cuts.search(ordered.runner_for(description, rows), graded, rows.cluster, rule)
        # If the lowest class is to have no row, its cut lies below them all.
        cuts = np.where(best.below > -np.inf, best.halfway(scores.dtype), 2 * np.minimum(best.above, 0) - 1)
        return best.value, {"cuts": np.repeat(cuts, np.diff(present)).tolist(), "lowest": lowest}

    def _score(self, matrix: np.ndarray, macro: bool) -> Any:
        # scikit-learn measures distance among the classes that occur.
        present = matrix.any(axis=0) | matrix.any(axis=1)
        matrix, places = matrix[np.ix_(present, present)], np.arange(present.sum())
        distance = (places[:, None] - places) ** 2
        by_chance = np.outer(matrix.sum(axis=1), matrix.sum(axis=0)) / matrix.sum()
        return 1 - ratio((distance * matrix).sum(), (distance * by_chance).sum())
