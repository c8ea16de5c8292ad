"""The catalogue's losses of the softmax, as `fastobj_kernels.formulas.multiclass` writes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastobj_kernels.loops import classes
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.scalar import Formula

from .._data.arrays import width
from .._data.rows import Rows
from .._fitting import search, starts
from .._fitting.scales import least_curvature_at
from .._fitting.surfaces import AnyKind
from .._model import ranges
from .._model.objective import Kind, Objective
from .._passes.sweep import GRADIENTS, LOSS, Sweep


@dataclass(frozen=True, kw_only=True, eq=False)
class Classes(Kind):
    """The kind of the catalogue's softmax losses. Its Hessians have no units, so it has no scale."""

    emphasis: Formula
    loss: Formula
    gamma: float
    smoothing: float
    absolute_hessian: bool
    # Given the number of classes. None balances those of the rows.
    class_weights: Callable[[int], Sequence[float]] | None
    # The constant prediction with the least loss, given the classes' weighted shares.
    best_probabilities: Callable[[np.ndarray], np.ndarray]

    has_d2 = True
    why_no_row_values = ""

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        if rows.scores.ndim == 2:  # only no rows at all come without classes
            sweep = Sweep(objective, rows, ranges.classes(width(rows.scores)), result=GRADIENTS)
            loop = classes.gradient_loop(self.emphasis, self.absolute_hessian and not objective.follows_lightgbm)
            sweep.write(loop, self._parameters(objective, rows), outputs)

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        if rows.scores.ndim == 1:
            return np.zeros((2, 1))
        sweep = Sweep(objective, rows, ranges.classes(width(rows.scores)), result=LOSS)
        return sweep.totals(classes.value_loop(self.loss), self._parameters(objective, rows))

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        values, unweighted = np.empty(len(rows.labels), np.float32), rows.without_weights()
        sweep = Sweep(objective, unweighted, ranges.classes(width(rows.scores)), result=LOSS)
        sweep.write(classes.value_loop(self.loss, writes=True), self._parameters(objective, rows), Columns([values]))
        return values

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        totals = starts.class_totals(objective, replace(rows, offset=None))
        totals = totals * self._weights_of_classes(objective, rows)
        starts.require_weight(objective, totals)
        shares = totals / totals.sum()
        margins = objective.link.invert(self.best_probabilities(shares))
        if objective.offset is None:
            return margins
        margins = margins - starts.mean_offset(rows)
        # A class that no row has would fall for ever.
        reach = tuple(np.where(shares > 0, side * np.inf, margins) for side in (-1, 1))
        margins = search.best_constant(AnyKind(objective, rows, is_convex=True), [margins], reach=reach)
        return margins - margins.mean()

    def _weights_of_classes(self, objective: Objective, rows: Rows) -> Sequence[float]:
        if self.class_weights is not None:
            return self.class_weights(width(rows.scores))
        totals = starts.class_totals(objective, replace(rows, offset=None))
        return np.divide(
            totals.sum(), np.count_nonzero(totals) * totals, np.ones(len(totals)), where=totals > 0
        ).tolist()

    def _parameters(self, objective: Objective, rows: Rows) -> list[float]:
        """A Hessian that starts from the variance gets the built-in's factor."""
        count, factor, least = width(rows.scores), 2.0, 0.0
        if objective.follows_lightgbm:
            factor, least = count / max(count - 1, 1), least_curvature_at(objective.learning_rate)
        return classes.parameters(self._weights_of_classes(objective, rows), self.gamma, self.smoothing, factor, least)
