"""The loss of ordered grades, whose cuts are given, are learnt by a training, or else fit the rows of each call."""

from dataclasses import dataclass, replace

import numpy as np

from fastobj_kernels.loops import grades
from fastobj_kernels.runtime.jobs import Columns

from .._data.arrays import ratio
from .._data.rows import Rows
from .._fitting import cut_steps, search, starts
from .._fitting.surfaces import AnyKind
from .._model import ranges
from .._model.grades import Cuts, bounds_of
from .._model.links import LOGIT
from .._model.objective import Kind, Objective, new_pair
from .._passes.sweep import GRADIENTS, LOSS, Sweep

_LONGEST_STEP = 1.0
_MOST_STEPS, _SETTLED = 200, 1e-5
# A rise of the mean loss by this share may be rounding.
_ROUNDING = 1e-6


def _parameters(cuts: np.ndarray) -> list[float]:
    lower, upper, gap_factors = bounds_of(cuts)
    return [len(lower), *np.column_stack([lower, upper, -np.log(gap_factors)]).ravel().tolist()]


def _sweep(objective: Objective, rows: Rows, cuts: np.ndarray, result: str) -> Sweep:
    return Sweep(objective, rows, ranges.classes(len(cuts) + 1), result=result)


def _write(objective: Objective, rows: Rows, cuts: np.ndarray, outputs: Columns) -> np.ndarray:
    """It returns the sums of each grade."""
    loop = grades.gradient_loop(len(cuts) + 1, rows.weighted)
    sums = _sweep(objective, rows, cuts, GRADIENTS).totals(loop, _parameters(cuts), outputs)
    return sums.reshape(-1, grades.SUMS_OF_A_GRADE)


def _totals(objective: Objective, rows: Rows, cuts: np.ndarray) -> np.ndarray:
    return _sweep(objective, rows, cuts, LOSS).totals(grades.value_loop(rows.weighted), _parameters(cuts))


def _at_shares(objective: Objective, rows: Rows, count: int) -> np.ndarray:
    totals = starts.class_totals(objective, replace(rows, offset=None), count)
    starts.require_weight(objective, totals)
    return cut_steps.at_shares(totals)


def best_cuts(objective: Objective, rows: Rows) -> np.ndarray:
    """Those with the least loss at the rows' margins. The loss is convex in them."""
    count = objective.outputs.count_classes(objective.title, rows)
    cuts, pair, longest = _at_shares(objective, rows, count), new_pair(rows.scores.shape), _LONGEST_STEP
    _totals(objective, rows, cuts)  # for its checks
    cuts = cuts + ratio(*rows.cluster.sum([rows.scores.sum(dtype=np.float64), len(rows.scores)]))
    loss = _totals(objective, rows, cuts)[1, 0]
    for _ in range(_MOST_STEPS):
        step = cut_steps.newton_step(cuts, _write(objective, rows, cuts, pair), longest)
        if (length := np.abs(step).max()) < _SETTLED:
            break
        if (tried := _totals(objective, rows, cuts + step)[1, 0]) <= loss * (1 + _ROUNDING):
            cuts, loss, longest = cuts + step, tried, max(longest, 2 * length)
        else:
            longest = length / 4
    return cuts


@dataclass(frozen=True, eq=False)
class Graded(Kind):
    """Its Hessian has no units, so it has no scale."""

    cuts: Cuts

    why_no_row_values = ""
    beyond_built_in_metrics = "apply the cuts"

    def _cuts_for(self, objective: Objective, rows: Rows) -> np.ndarray:
        return best_cuts(objective, rows) if self.cuts.values is None else self.cuts.values

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        sums = _write(objective, rows, cuts := self._cuts_for(objective, rows), outputs)
        if self.cuts.are_learnt and objective.history:
            share = min(objective.history.learning_rate, 1)
            self.cuts.values = cuts + cut_steps.newton_step(cuts, sums, _LONGEST_STEP, left_to_trees=share)

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        return _totals(objective, rows, self._cuts_for(objective, rows))

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        cuts, values = self._cuts_for(objective, rows), np.empty(len(rows.labels), np.float32)
        loop = grades.value_loop(rows.weighted, writes=True)
        _sweep(objective, rows, cuts, LOSS).write(loop, _parameters(cuts), Columns([values]))
        return values

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        """Cuts that are still to be found suit any constant."""
        if (cuts := self.cuts.values) is None:
            return starts.at_zero(objective, rows)
        offset = starts.mean_offset(rows)
        near = np.mean(cuts - _at_shares(objective, rows, len(cuts) + 1), keepdims=True) - offset
        reach = cuts[:1] - LOGIT.reach - offset, cuts[-1:] + LOGIT.reach - offset
        return search.best_constant(AnyKind(objective, rows, is_convex=True), [near], reach=reach)
