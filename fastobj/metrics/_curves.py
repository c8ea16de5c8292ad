"""Metrics of the curve that rows trace from the highest score down."""

from typing import ClassVar

import numpy as np

from fastobj_kernels.ordered import curves, long_curves
from fastobj_kernels.ordered.curves import Curve, CurveSums
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data import unrounded
from .._data.arrays import ratio, width
from .._data.rows import Rows
from .._model import ranges
from .._model.description import describe
from .._model.outputs import PerTargetOrClass
from .._passes import ordered
from . import _shared_auc
from ._description import MetricDescription
from ._ordered import OrderedMetric, for_sorting, mean_over_groups

# A Lorenz curve that is nearer than this to the diagonal, in the best order, is that of equal labels.
_ROUNDING = 1e-11


def traced(runner: TaskRunner, rows: Rows, curve: Curve, scores: np.ndarray, labels: np.ndarray) -> CurveSums:
    weights = ordered.weights_of(rows)
    if rows.groups is None and long_curves.fit(curve, len(scores), weights):
        return long_curves.trace(runner, curve, scores, labels, weights)
    return curves.trace(runner, curve, for_sorting(runner, rows, scores), rows.groups is None, scores, labels, weights)


class _OfClasses(OrderedMetric):
    _labels = ranges.BINARY
    _curve: ClassVar[Curve]

    def _describe(self) -> MetricDescription:
        return self._description_with(outputs=PerTargetOrClass())

    def _check(self, rows: Rows) -> None:
        self._require_rows(rows)
        are_classes = rows.labels.ndim < rows.scores.ndim
        ordered.checked_weight(describe(self), rows, ranges.classes(width(rows.scores)) if are_classes else None)

    def _require_rows(self, rows: Rows) -> None:
        ordered.require_all_rows(describe(self), rows)

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        return mean_over_groups(rows, self._of_curves(traced(runner, rows, self._curve, rows.scores, rows.labels)))

    def _of_curves(self, found: CurveSums) -> np.ndarray:
        raise NotImplementedError


class AUC(_OfClasses):
    """The area under the ROC curve: the chance that a positive row outscores a negative one, with ties as ½.

    On `(n, K)` scores, the mean of each class against the rest. It is undefined with only one class.
    """

    _logged_as = "auc_roc"
    _curve = Curve(curves.area, is_roc=True)

    def _require_rows(self, rows: Rows) -> None:
        pass

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        if rows.groups is None and rows.cluster.size > 1:
            return _shared_auc.of_all_workers(rows)
        return super()._of_output(runner, rows)

    def _of_curves(self, found: CurveSums) -> np.ndarray:
        below, above = found.first, found.second
        return ratio(below, below + above)


class AveragePrecision(_OfClasses):
    """The mean, over the positive rows, of the precision among all rows that score at least as high.

    On `(n, K)` scores, the mean of each class against the rest. It is undefined with no positive row.
    """

    _logged_as = "auc_pr"
    _curve = Curve(curves.precision, is_roc=True)

    def _of_curves(self, found: CurveSums) -> np.ndarray:
        return np.minimum(ratio(found.first, found.y), 1)


class KS(_OfClasses):
    """Kolmogorov and Smirnov's statistic: the largest gap, either way, between the true and false positive rates.

    On `(n, K)` scores, the mean of each class against the rest. It is undefined with only one class.
    """

    _curve = Curve(curves.gap, is_roc=True, largest=True)

    def _of_curves(self, found: CurveSums) -> np.ndarray:
        return np.minimum(ratio(found.first, found.x * found.y), 1)


class Gini(OrderedMetric):
    """The area between the Lorenz curve and the diagonal, over that area in the labels' own order. Labels are ≥ 0.

    A weight is an exposure, and the label an amount for each unit of it. On two classes it is 2·AUC − 1. It is
    undefined if all labels are equal.
    """

    _labels = ranges.NON_NEGATIVE

    def _kept_apart(self, rows: Rows, scores: np.ndarray, labels: np.ndarray) -> Rows:
        """A constant on the labels changes both areas by one factor."""
        return unrounded.holding(rows, unrounded.ranks(scores), labels - labels.min(axis=0))

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        def lift(scores: np.ndarray) -> np.ndarray:
            below, above, _, _ = traced(runner, rows, Curve(curves.area), scores, rows.labels)
            return ratio(below - above, below + above)

        def best_lift() -> np.ndarray:
            best = lift(rows.labels)
            return np.where(best > _ROUNDING, best, np.nan)

        live = rows.labels, ordered.weights_of(rows)
        best = rows.derived.get("best lift", best_lift, *live, fixed=[rows.groups], runner=runner)
        return mean_over_groups(rows, lift(rows.scores) / best)


class Capture(OrderedMetric):
    """The share of the weighted labels' total that lies in the top-scored share `top` of the weight. Labels are ≥ 0.

    A row or a tie that straddles the cut counts in proportion. It is undefined if all labels are 0.
    """

    top: float = 0.1

    _ranges = {"top": ranges.Range(0, 1, open_low=True)}
    _labels = ranges.NON_NEGATIVE

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        curve = Curve(curves.captured, parameter=self.top, has_one_cut=True)
        found = traced(runner, rows, curve, rows.scores, rows.labels)
        return mean_over_groups(rows, np.minimum(ratio(found.first, found.y), 1))
