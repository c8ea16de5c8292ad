"""Metrics of queries. Rows of equal score get the mean over all their orders, so that their own gives nothing away."""

from typing import ClassVar

import numpy as np

from fastobj_kernels.ordered import queries
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data.arrays import ratio
from .._data.groups import QID, By
from .._data.rows import Rows
from .._model.outputs import OneOutput
from .._passes import ranking
from ._description import MetricDescription
from ._ordered import OrderedMetric


class _OfQueries(OrderedMetric):
    by: By = QID

    _are_queries = True
    _relevance: ClassVar[ranking.Relevance] = ranking.GRADED

    def __post_init__(self) -> None:
        super().__post_init__()
        if (k := getattr(self, "k", None)) is not None:
            self._set(k=self._whole_number("k", k, least=1))

    def _describe(self) -> MetricDescription:
        return self._description_with(
            outputs=OneOutput(), labels=self._relevance.labels, label_hint=self._relevance.hint
        )

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        weight, total = self._totals(runner, rows)
        return ratio(total, weight)

    def _totals(self, runner: TaskRunner, rows: Rows) -> np.ndarray:
        raise NotImplementedError


class NDCG(_OfQueries):
    """XGBoost's `ndcg@k`: the sum of gain / log₂(1 + rank) over a query's top k rows, over that sum in the best order.

    The gain is 2^y − 1, or y with `exp_gain=False`. A query with no relevant row counts as 1.
    """

    k: int | None = None
    exp_gain: bool = True

    _logged_as = "ndcg_score"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("exp_gain", (True, False))
        self._set(exp_gain=bool(self.exp_gain), _relevance=ranking.EXPONENTIAL if self.exp_gain else ranking.GRADED)

    def _totals(self, runner: TaskRunner, rows: Rows) -> np.ndarray:
        return ranking.ndcg_totals(runner, rows, self.k, self.exp_gain)


class MAP(_OfQueries):
    """XGBoost's `map@k`: the sum of the precisions at a query's relevant rows in the top k, over min(k, relevant rows).

    Labels are 0 or 1. A query with no relevant row counts as 1.
    """

    k: int | None = None

    _logged_as = "map_score"
    _relevance = ranking.RELEVANT_OR_NOT

    def _totals(self, runner: TaskRunner, rows: Rows) -> np.ndarray:
        return ranking.totals(runner, rows, queries.average_precision, self.k)


class MRR(_OfQueries):
    """1 / the rank of a query's first row whose label is above 0. A query with no such row counts as 0."""

    def _totals(self, runner: TaskRunner, rows: Rows) -> np.ndarray:
        return ranking.totals(runner, rows, queries.reciprocal_rank, None)
