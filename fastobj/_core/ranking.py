"""The gains and weights of queries, which the ranking metrics and `LambdaRank` share."""

from typing import NamedTuple

import numpy as np

from fastobj_kernels.ordered import queries
from fastobj_kernels.runtime.tasks import Workbench
from fastobj_kernels.scalar import Formula

from .._data.rows import Rows
from . import ordering
from .ranges import NON_NEGATIVE, Range


class Relevance(NamedTuple):
    """The labels that a way of ranking takes."""

    labels: Range
    hint: str


GRADED = Relevance(NON_NEGATIVE, "A relevance cannot be negative")
# XGBoost's limit. Beyond it the best rows' gains leave all others none.
EXPONENTIAL = Relevance(Range(0, 31), "A relevance cannot be negative, nor above 31 unless exp_gain=False")
RELEVANT_OR_NOT = Relevance(Range(0, 1, whole=True), "MAP takes no negative or graded relevance; NDCG takes grades")


class Gains(NamedTuple):
    of_rows: np.ndarray  # in the order of the queries
    # Each query's discounted gain in the best order.
    ideal: np.ndarray


def gains(bench: Workbench, rows: Rows, k: int | None, exp_gain: bool) -> Gains:
    """2^y - 1, or y."""
    groups = ordering.groups_of(rows)

    def derive() -> Gains:
        labels = groups.arranged(bench, rows.labels)
        of_rows = (np.exp2(labels, dtype=np.float64) - 1).astype(np.float32) if exp_gain else labels.copy()
        ideal = queries.measured(bench, queries.discounted_gain, groups.segments, of_rows, of_rows, k)
        return Gains(of_rows, ideal.copy())

    return rows.kept.derived("gains", derive, rows.labels, fixed=groups)


def query_weights(bench: Workbench, rows: Rows) -> np.ndarray | None:
    """Each query's own weight or, as in LightGBM, the mean of its rows'."""
    if rows.group_weights is not None or not rows.weighted:
        return rows.group_weights
    groups = ordering.groups_of(rows)

    def derive() -> np.ndarray:
        weights, sizes = groups.arranged(bench, rows.weights), groups.segments.sizes()
        sums = np.bincount(np.repeat(np.arange(len(sizes)), sizes), weights, len(sizes))
        return sums / np.maximum(sizes, 1)

    return rows.kept.derived("query weights", derive, rows.weights, fixed=groups)


def totals(bench: Workbench, rows: Rows, measure: Formula, k: int | None) -> np.ndarray:
    """The queries' total weight, and the weighted sum of a measure of their labels."""
    scores = ordering.in_groups(bench, rows, rows.scores, "scores")
    labels = ordering.in_groups(bench, rows, rows.labels, "labels")
    values = queries.measured(bench, measure, ordering.groups_of(rows).segments, scores, labels, k)
    return ordering.group_totals(rows, values, query_weights(bench, rows))


def ndcg_totals(bench: Workbench, rows: Rows, k: int | None, exp_gain: bool) -> np.ndarray:
    """The same for NDCG, which as in XGBoost is 1 for a query with no gain to find."""
    of_rows, ideal = gains(bench, rows, k, exp_gain)
    scores = ordering.in_groups(bench, rows, rows.scores, "scores")
    found = queries.measured(bench, queries.discounted_gain, ordering.groups_of(rows).segments, scores, of_rows, k)
    with np.errstate(invalid="ignore"):
        found /= ideal
    return ordering.group_totals(rows, np.fmin(found, 1, out=found), query_weights(bench, rows))
