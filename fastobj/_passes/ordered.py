"""What every loss and metric that sorts, pairs or groups rows does around its kernels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastobj_kernels.formulas import scores
from fastobj_kernels.ordered.arranging import Arrangement
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data.rows import Rows
from .._model.description import Description
from .._model.ranges import Range
from . import threads
from .sweep import Sweep

# The time that a row takes, as a multiple of the time to move a cell's memory.
_COST = 10


def checked_weight(owner: Description, rows: Rows, labels: Range | None = None) -> np.ndarray:
    """The total weight. Raises for the first bad row, which the kernels do not look for."""
    return prepared_checks(owner, rows, labels or owner.labels)()[0]


def prepared_checks(owner: Description, rows: Rows, labels: Range) -> Callable[[], np.ndarray]:
    """The pass of `checked_weight`. The first row of its sums has that weight."""
    formula = scores.whole_label if labels.whole else scores.nonzero_label if labels.nonzero else scores.any_label
    return Sweep(owner, replace(rows, columns={}) if rows.columns else rows, labels).prepared_sums(formula, ())


def runner_for(owner: Description, rows: Rows) -> TaskRunner:
    load = threads.Workload(len(rows.labels), _COST * len(rows.labels))
    return TaskRunner(threads.allowed(load, owner.n_threads, rows.from_xgboost), rows.buffers)


def weights_of(rows: Rows) -> np.ndarray | None:
    return rows.weights if rows.weighted else None


def groups_of(rows: Rows) -> Arrangement:
    assert rows.groups is not None
    return rows.groups


def in_groups(runner: TaskRunner, rows: Rows, column: Any, name: str) -> Any:
    """A column with each group's rows together, in the buffer of that name if they have to move."""
    column = None if column is None else np.ascontiguousarray(column)
    return column if rows.groups is None else rows.groups.arranged(runner, column, name)


def require_all_rows(owner: Description, rows: Rows) -> None:
    if rows.groups is None and rows.cluster.size > 1:
        raise ValueError(
            f"{owner.title} orders all rows at once, and each of the {rows.cluster.size} workers has only its own. "
            'On several workers it needs by="qid", with every group on one worker'
        )


def group_totals(rows: Rows, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Over all workers, the weight of the groups whose value is not NaN, and the weighted sum of those values."""
    if np.isnan(values.sum()):
        is_defined = values == values
        values, weights = values[is_defined], None if weights is None else weights[is_defined]
    if weights is None:
        return rows.cluster.sum([len(values), values.sum()])
    return rows.cluster.sum([weights.sum(dtype=np.float64), (weights * values).sum()])
