"""Losses in which a row's gradient depends on sums over its group."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from fastobj_kernels.formulas.scores import any_label
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.runtime.tasks import Kernel, TaskRunner

from .._data.arrays import ratio
from .._data.groups import numbers_of
from .._data.rows import Rows
from .._fitting import starts
from .._model.objective import Coupling, Kind, Objective
from .._model.ranges import FINITE, Range
from .._passes import ordered
from .._passes.sweep import Sweep

# With labels and margins up to the first, and a total weight up to the second, no gradient can overflow.
_SAFE_SIZE, _SAFE_WEIGHT = 1e15, 1e10


@cache
def _safe_part(allowed: Range) -> Range:
    return Range(max(allowed.low, -_SAFE_SIZE), _SAFE_SIZE)


def _cannot_overflow(objective: Objective, rows: Rows) -> bool:
    """It also raises for a bad row. One pass tells both for usual data, whose gradients then need no look."""
    sums = Sweep(objective, rows, _safe_part(objective.labels), _safe_part(FINITE)).sums_if_sound(any_label, (), 1)
    if sums is None:
        ordered.checked_weight(objective, rows)
    return sums is not None and sums[0, 0] <= _SAFE_WEIGHT


@dataclass(frozen=True, eq=False)
class GroupSums(Kind):
    """The kind of a loss from `fastobj_kernels.ordered.sums`. Its Hessians have no units, so it has no scale."""

    kernel: Kernel
    why_no_row_values: str = ""

    coupling = Coupling(of_rows=True)

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        runner, is_safe = ordered.runner_for(objective, rows), _cannot_overflow(objective, rows)
        with ordered.groups_of(rows).writing(runner, outputs.arrays) as (grad, hess):
            self._run(runner, objective, rows, grad, hess, None)
        if not is_safe:
            with rows.cluster.failing_together(objective.title):
                if not (is_finite := np.isfinite(outputs.arrays).all(axis=0)).all():
                    raise ValueError(f"the gradient or Hessian is not finite in row {is_finite.argmin()}")

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        ordered.checked_weight(objective, rows)
        runner = ordered.runner_for(objective, rows)
        totals = runner.buffer("totals", 2 * len(ordered.groups_of(rows).segments), np.float64)
        self._run(runner, objective, rows, None, None, totals)
        return rows.cluster.sum([totals[0::2].sum(), totals[1::2].sum()])

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        """Each row's centred square. No other kernel has such values."""
        if self.why_no_row_values:
            return super().per_row(objective, rows)
        numbers, residuals = numbers_of(ordered.groups_of(rows)), np.subtract(rows.scores, rows.labels, dtype=float)
        means = ratio(np.bincount(numbers, rows.weights * residuals), np.bincount(numbers, rows.weights))
        return (residuals - np.nan_to_num(means)[numbers]) ** 2 / 2

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        return starts.at_zero(objective, rows)

    def _run(self, runner: TaskRunner, objective: Objective, rows: Rows, *results: np.ndarray | None) -> None:
        segments = ordered.groups_of(rows).segments
        given = {"scores": rows.scores, "labels": rows.labels, "weights": ordered.weights_of(rows)}
        columns = [ordered.in_groups(runner, rows, column, name) for name, column in given.items()]
        longest_task = np.diff(segments.starts[segments.cuts]).max(initial=0)
        runner.run(self.kernel, segments.cuts, segments.starts, *columns, *results, work_bytes=8 * int(longest_task))
