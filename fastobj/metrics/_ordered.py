"""The base class of the metrics that sort or group rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastobj_kernels.ordered import arranging
from fastobj_kernels.ordered.arranging import Arrangement
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data import unrounded
from .._data.arrays import ratio, width
from .._data.groups import By, Grouping, checked_key
from .._data.rows import Rows
from .._model.description import describe
from .._model.links import Link
from .._passes import ordered
from ._base import Metric, safe_name
from ._description import MetricDescription


class OrderedMetric(Metric):
    """A metric that orders rows. It is a mean over several outputs, and with `by` over the groups that define it."""

    by: By | None = None

    maximize = True

    # Its name in the logs, if that is not the class's.
    _logged_as: ClassVar[str | None] = None
    # Whether it depends on the order of the scores alone, which a link that rises with the margin does not change.
    _only_ranks: ClassVar[bool] = True
    _are_queries: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(by=checked_key(self._name, self.by, optional=not self._are_queries))

    def _description_with(self, **traits: Any) -> MetricDescription:
        return super()._description_with(grouping=Grouping(self.by, self._are_queries), **traits)

    def _log_name(self) -> str:
        return safe_name((self._logged_as or self._name) + self._changed_parameters(), self.maximize)

    def _of_scores(self, rows: Rows, link: Link) -> float:
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return np.nan
        if self._needs_link(link):
            rows = self._predictions_of(rows, link)
        self._check(rows)
        if rows.unrounded is not None:
            rows = self._kept_apart(rows, *rows.unrounded)
        runner = ordered.runner_for(describe(self), rows)
        if rows.scores.ndim == 1:
            return float(self._of_output(runner, _contiguous(rows)))
        values = np.array([self._of_output(runner, output) for output in _outputs(rows)])
        return float(ratio(np.nansum(values), np.count_nonzero(values == values)))

    def _needs_link(self, link: Link) -> bool:
        return link.joint or not self._only_ranks

    def _kept_apart(self, rows: Rows, scores: np.ndarray, labels: np.ndarray) -> Rows:
        """Float32 rows that have the metric of these values."""
        return replace(rows, scores=unrounded.ranks(scores))

    def _check(self, rows: Rows) -> None:
        ordered.require_all_rows(describe(self), rows)
        ordered.checked_weight(describe(self), rows)

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        """The metric of rows that have one label and one score."""
        raise NotImplementedError


def _contiguous(rows: Rows) -> Rows:
    return rows if rows.scores.flags.c_contiguous else replace(rows, scores=np.ascontiguousarray(rows.scores))


def _outputs(rows: Rows) -> Iterator[Rows]:
    """Each target in turn, or each class against the rest."""
    for output in range(width(rows.scores)):
        labels = rows.labels == output if rows.labels.ndim == 1 else rows.labels[:, output]
        scores, labels = (np.ascontiguousarray(column, np.float32) for column in (rows.scores[:, output], labels))
        yield replace(rows, scores=scores, labels=labels)


def for_sorting(runner: TaskRunner, rows: Rows, scores: np.ndarray) -> Arrangement:
    """The groups, or else buckets of these scores."""
    return rows.groups or arranging.by_score(runner, scores, "places")


def mean_over_groups(rows: Rows, values: np.ndarray) -> float:
    """The mean of one value for each group, or the only one if there are no groups."""
    if rows.groups is None and rows.cluster.size == 1:
        return values[0]
    weight, total = ordered.group_totals(rows, values, rows.group_weights)
    return ratio(total, weight)
