"""Correlations between the labels and the predictions."""

import numpy as np

from fastobj_kernels.ordered import curves, sums
from fastobj_kernels.ordered.curves import Curve
from fastobj_kernels.ordered.segments import Segments
from fastobj_kernels.ordered.sums import Moments
from fastobj_kernels.runtime.tasks import TaskRunner, cuts_of_rows

from .._data import unrounded
from .._data.arrays import ratio
from .._data.rows import Rows
from .._model.description import describe
from .._passes import ordered
from ._curves import traced
from ._ordered import OrderedMetric, for_sorting, mean_over_groups

# Mid-ranks run from -1 to 1. A mean square below this is that of equal values.
_ROUNDING = 1e-20


def _merged(parts: Moments) -> Moments:
    """The moments of all the parts' rows. The parts' means are measured from one of them, so equal ones give 0."""
    weight, origin = parts.weight.sum(keepdims=True), np.argmax(parts.weight)
    s, y = parts.mean_score - parts.mean_score[origin], parts.mean_label - parts.mean_label[origin]
    shift_s, shift_y = ((parts.weight * gaps).sum() / (weight[0] or 1) for gaps in (s, y))
    s, y = s - shift_s, y - shift_y
    products = zip(parts[3:], (s * s, s * y, y * y), strict=True)
    centred = [(own + parts.weight * between).sum(keepdims=True) for own, between in products]
    return Moments(weight, parts.mean_score[[origin]] + shift_s, parts.mean_label[[origin]] + shift_y, *centred)


class Pearson(OrderedMetric):
    """The weighted correlation of the label and the prediction. It is undefined if either is constant."""

    _only_ranks = False

    def _kept_apart(self, rows: Rows, scores: np.ndarray, labels: np.ndarray) -> Rows:
        return unrounded.holding(rows, unrounded.centred(scores, rows), unrounded.centred(labels, rows))

    def _check(self, rows: Rows) -> None:
        ordered.checked_weight(describe(self), rows)

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        given = {"scores": rows.scores, "labels": rows.labels, "weights": ordered.weights_of(rows)}
        columns = [ordered.in_groups(runner, rows, column, name) for name, column in given.items()]
        if rows.groups is None:
            blocks = Segments(np.append(0, cuts_of_rows(len(rows.labels))))  # so that even no rows make one
            found = _merged(sums.moments(runner, blocks, *columns))
            if rows.cluster.size > 1:
                found = _merged(Moments(*rows.cluster.gather(np.ravel(found)).T))
        else:
            found = sums.moments(runner, rows.groups.segments, *columns)
        spread = np.sqrt(found.score_score * found.label_label)
        return mean_over_groups(rows, np.clip(ratio(found.score_label, spread), -1, 1))


class Spearman(OrderedMetric):
    """The weighted correlation of the ranks of the label and the prediction. It is undefined if either is constant.

    Tied rows share their mean rank, and a row of weight 2 ranks as two rows would.
    """

    def _kept_apart(self, rows: Rows, scores: np.ndarray, labels: np.ndarray) -> Rows:
        return unrounded.holding(rows, unrounded.ranks(scores), unrounded.ranks(labels))

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        weights = ordered.weights_of(rows)

        def rank_labels() -> tuple[np.ndarray, np.ndarray]:
            by = for_sorting(runner, rows, rows.labels)
            return curves.mid_ranks(runner, by, rows.groups is None, rows.labels, weights)

        ranks, label_squares = rows.derived.get(
            "ranks", rank_labels, rows.labels, weights, fixed=[rows.groups], runner=runner
        )
        # The scores' ranks here run from -weight to weight.
        products, score_squares, weight, _ = traced(runner, rows, Curve(curves.rank_moments), rows.scores, ranks)
        varies = (label_squares > _ROUNDING * weight) & (score_squares > _ROUNDING * weight * weight * weight)
        values = np.clip(ratio(products, np.sqrt(label_squares * score_squares)), -1, 1)
        return mean_over_groups(rows, np.where(varies, values, np.nan))
