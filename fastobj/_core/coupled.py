"""The formulas of losses in which a row's gradient depends on the other rows of its group."""

from functools import cache
from typing import NamedTuple

import numpy as np

from fastobj_kernels.formulas.scores import any_label
from fastobj_kernels.ordered import pairs, queries
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.runtime.tasks import Kernel, Workbench

from .._data.rows import Rows
from . import intercept, ordering, ranking
from .description import Description
from .objective import Objective
from .ranges import FINITE, Range
from .scales import Scaling
from .sweep import Sweep, ratio

# With labels and margins up to the first, and a total weight up to the second, no gradient can overflow.
_SAFE_SIZE, _SAFE_WEIGHT = 1e15, 1e10
# In one query. They take a few seconds on one thread, and no part of a query can be interrupted.
MAX_PAIRS = 2**32


def at_zero(objective: Objective, rows: Rows) -> np.ndarray:
    """The start of a loss that no constant changes."""
    intercept.require_weight(objective, ordering.checked_weight(objective, rows))
    if rows.groups is not None and rows.cluster.max([rows.groups.segments.longest])[0] == 1:
        raise ValueError(f"{objective.title}: every group has one row, so there is nothing to learn. Check the groups")
    return np.zeros(1)


@cache
def _safe_part(allowed: Range) -> Range:
    return Range(max(allowed.low, -_SAFE_SIZE), _SAFE_SIZE)


def _cannot_overflow(owner: Description, rows: Rows) -> bool:
    """It also raises for a bad row. One pass tells both for usual data, whose gradients then need no look."""
    sums = Sweep(owner, rows, _safe_part(owner.labels), _safe_part(FINITE)).sums_if_sound(any_label, (), 1)
    if sums is None:
        ordering.checked_weight(owner, rows)
    return sums is not None and sums[0, 0] <= _SAFE_WEIGHT


class GroupFormulas(NamedTuple):
    """For a loss from `fastobj_kernels.ordered.sums`."""

    kernel: Kernel

    def write_gradients(self, owner: Description, rows: Rows, outputs: Columns, rule: Scaling, training: bool) -> None:
        bench, is_safe = ordering.bench_for(owner, rows), _cannot_overflow(owner, rows)
        with ordering.groups_of(rows).writing(bench, outputs.arrays) as (grad, hess):
            self._run(bench, owner, rows, grad, hess, None)
        if not is_safe:
            with rows.cluster.failing_together(owner.title):
                if not (is_finite := np.isfinite(outputs.arrays).all(axis=0)).all():
                    raise ValueError(f"the gradient or Hessian is not finite in row {is_finite.argmin()}")

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        ordering.checked_weight(owner, rows)
        bench = ordering.bench_for(owner, rows)
        totals = bench.buffer("totals", 2 * len(ordering.groups_of(rows).segments), np.float64)
        self._run(bench, owner, rows, None, None, totals)
        return rows.cluster.sum([totals[0::2].sum(), totals[1::2].sum()])

    def _run(self, bench: Workbench, owner: Description, rows: Rows, *results: np.ndarray | None) -> None:
        segments = ordering.groups_of(rows).segments
        given = {"scores": rows.scores, "labels": rows.labels, "weights": ordering.weights_of(rows)}
        columns = [ordering.in_groups(bench, rows, column, name) for name, column in given.items()]
        longest_task = np.diff(segments.starts[segments.cuts]).max(initial=0)
        bench.run(self.kernel, segments.cuts, segments.starts, *columns, *results, work_bytes=8 * int(longest_task))


class Lambdas(NamedTuple):
    """For LambdaRank."""

    metric: str
    k: int | None
    exp_gain: bool

    def write_gradients(self, owner: Description, rows: Rows, outputs: Columns, rule: Scaling, training: bool) -> None:
        ordering.checked_weight(owner, rows)
        bench, groups = ordering.bench_for(owner, rows), ordering.groups_of(rows)
        with rows.cluster.failing_together(owner.title):
            if (n_pairs := pairs.count(longest := groups.segments.longest, self.k)) > MAX_PAIRS:
                raise ValueError(
                    f"a query of {longest:,} rows has {n_pairs:.3g} pairs, and the limit is {MAX_PAIRS:.3g}. Give a "
                    "smaller k=, or split the query"
                )
        if self.metric == "ndcg":
            gains, _, query_factors = ranking.gains(bench, rows, self.k, self.exp_gain)
        else:
            gains, query_factors = ordering.in_groups(bench, rows, rows.labels, "labels"), None
        scores = ordering.in_groups(bench, rows, rows.scores, "scores")
        weights = ordering.in_groups(bench, rows, ordering.weights_of(rows), "weights")
        factor = _inverse_mean_weight(bench, rows)
        with groups.writing(bench, outputs.arrays) as staged:
            pairs.write_lambdas(
                bench, self.metric, self.k, groups.segments, scores, gains, weights, factor, query_factors, staged
            )

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        """The shortfall from 1 of MAP, or else of NDCG."""
        is_exponential = self.exp_gain and self.metric != "map"
        ordering.checked_weight(owner, rows, ranking.EXPONENTIAL.labels if is_exponential else None)
        bench = ordering.bench_for(owner, rows)
        if self.metric == "map":
            weight, total = ranking.totals(bench, rows, queries.average_precision, self.k)
        else:
            weight, total = ranking.ndcg_totals(bench, rows, self.k, self.exp_gain)
        return np.array([weight, weight - total])


def _inverse_mean_weight(bench: Workbench, rows: Rows) -> float:
    """XGBoost scales the weights of queries so that their mean is 1."""
    weights, n_queries = ranking.query_weights(bench, rows), len(ordering.groups_of(rows).segments)
    count, total = rows.cluster.sum([n_queries, n_queries if weights is None else weights.sum(dtype=np.float64)])
    return ratio(count, total) if total else 0.0
