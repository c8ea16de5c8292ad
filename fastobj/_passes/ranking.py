"""The gains and weights of queries, which the ranking metrics and `LambdaRank` share."""

from typing import NamedTuple

import numpy as np

from fastobj_kernels.ordered import queries
from fastobj_kernels.runtime.tasks import TaskRunner
from fastobj_kernels.scalar import Formula

from .._data.rows import Rows
from .._model.ranges import NON_NEGATIVE, Range
from . import ordered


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
    # Its inverse, or 0 where there is no gain to find.
    inverse_ideal: np.ndarray


def gains(runner: TaskRunner, rows: Rows, k: int | None, exp_gain: bool) -> Gains:
    """2^y - 1, or y."""
    groups = ordered.groups_of(rows)

    def derive() -> Gains:
        labels = groups.arranged(runner, rows.labels)
        of_rows = (np.exp2(labels, dtype=np.float64) - 1).astype(np.float32) if exp_gain else labels.copy()
        ideal = np.empty(len(groups.segments))
        queries.measured(runner, queries.discounted_gain, groups.segments, of_rows, of_rows, k, values=ideal)
        return Gains(of_rows, ideal, np.divide(1, ideal, out=np.zeros_like(ideal), where=ideal > 0))

    return rows.derived.get("gains", derive, rows.labels, fixed=[groups], runner=runner)


def query_weights(runner: TaskRunner, rows: Rows) -> np.ndarray | None:
    """Each query's own weight or, as in LightGBM, the mean of its rows'."""
    if rows.group_weights is not None or not rows.weighted:
        return rows.group_weights
    groups = ordered.groups_of(rows)

    def derive() -> np.ndarray:
        weights, sizes = groups.arranged(runner, rows.weights), groups.segments.sizes()
        sums = np.bincount(np.repeat(np.arange(len(sizes)), sizes), weights, len(sizes))
        return (sums / np.maximum(sizes, 1)).astype(np.float32)

    return rows.derived.get("query weights", derive, rows.weights, fixed=[groups], runner=runner)


def _totals(
    runner: TaskRunner, rows: Rows, measure: Formula, k: int | None, of_rows: np.ndarray, ideal: np.ndarray | None
) -> np.ndarray:
    scores, weights = ordered.in_groups(runner, rows, rows.scores, "scores"), query_weights(runner, rows)
    segments = ordered.groups_of(rows).segments
    return rows.cluster.sum(
        queries.measured(runner, measure, segments, scores, of_rows, k, ideal=ideal, weights=weights)
    )


def totals(runner: TaskRunner, rows: Rows, measure: Formula, k: int | None) -> np.ndarray:
    """The queries' total weight, and the weighted sum of a measure of their labels."""
    return _totals(runner, rows, measure, k, ordered.in_groups(runner, rows, rows.labels, "labels"), None)


def ndcg_totals(runner: TaskRunner, rows: Rows, k: int | None, exp_gain: bool) -> np.ndarray:
    """The `totals` of NDCG, which as in XGBoost is 1 for a query with no gain to find."""
    of_rows, ideal, _ = gains(runner, rows, k, exp_gain)
    return _totals(runner, rows, queries.discounted_gain, k, of_rows, ideal)
