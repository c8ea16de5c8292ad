"""LambdaRank, in which a row's gradient comes from its pairs with the other rows of its query."""

from dataclasses import dataclass

import numpy as np

from fastobj_kernels.ordered import pairs, queries
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data.arrays import ratio
from .._data.rows import Rows
from .._fitting import starts
from .._model.objective import Kind, Objective
from .._passes import ordered, ranking

# In one query. They take a few seconds on one thread, and no part of a query can be interrupted.
MAX_PAIRS = 2**32


@dataclass(frozen=True, eq=False)
class RankedPairs(Kind):
    """LambdaRank's kind. Its only scale is XGBoost's, which brings the mean weight of a query to 1."""

    metric: str
    k: int | None
    exp_gain: bool

    why_no_row_values = "it scores the order of a whole query"

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        ordered.checked_weight(objective, rows)
        runner, groups = ordered.runner_for(objective, rows), ordered.groups_of(rows)
        with rows.cluster.failing_together(objective.title):
            if (n_pairs := pairs.count(longest := groups.segments.longest, self.k)) > MAX_PAIRS:
                raise ValueError(
                    f"a query of {longest:,} rows has {n_pairs:.3g} pairs, and the limit is {MAX_PAIRS:.3g}. Give a "
                    "smaller k=, or split the query"
                )
        if self.metric == "ndcg":
            gains, _, query_factors = ranking.gains(runner, rows, self.k, self.exp_gain)
        else:
            gains, query_factors = ordered.in_groups(runner, rows, rows.labels, "labels"), None
        scores = ordered.in_groups(runner, rows, rows.scores, "scores")
        weights = ordered.in_groups(runner, rows, ordered.weights_of(rows), "weights")
        factors = _inverse_mean_weight(runner, rows), 1.0 if objective.follows_lightgbm else 2.0
        with groups.writing(runner, outputs.arrays) as staged:
            pairs.write_lambdas(
                runner, self.metric, self.k, groups.segments, scores, gains, weights, factors, query_factors, staged
            )

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        """The shortfall from 1 of MAP, or else of NDCG."""
        is_exponential = self.exp_gain and self.metric != "map"
        ordered.checked_weight(objective, rows, ranking.EXPONENTIAL.labels if is_exponential else None)
        runner = ordered.runner_for(objective, rows)
        if self.metric == "map":
            weight, total = ranking.totals(runner, rows, queries.average_precision, self.k)
        else:
            weight, total = ranking.ndcg_totals(runner, rows, self.k, self.exp_gain)
        return np.array([weight, weight - total])

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        return starts.at_zero(objective, rows)


def _inverse_mean_weight(runner: TaskRunner, rows: Rows) -> float:
    """XGBoost scales the weights of queries so that their mean is 1."""
    weights, n_queries = ranking.query_weights(runner, rows), len(ordered.groups_of(rows).segments)
    count, total = rows.cluster.sum([n_queries, n_queries if weights is None else weights.sum(dtype=np.float64)])
    return ratio(count, total) if total else 0.0
