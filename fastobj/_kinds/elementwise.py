"""Losses in which each cell stands alone: its gradient needs only its own margin, label and per-row data."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.scalar import Formula

from .._data.rows import Rows
from .._fitting import scales, search, starts
from .._fitting.surfaces import BoundFormula, SumsOfCells
from .._model.objective import Kind, Objective, StartRule
from .._passes.sweep import GRADIENTS, LOSS, Precomputed, Sweep


def _write(sweep: Sweep, scaled_call: Callable[[], scales.ScaledCall], outputs: Columns) -> None:
    sweep, loop, parameters = sweep.gradient_pass(*scaled_call())
    sweep.write(loop, parameters, outputs)


@dataclass(frozen=True, eq=False)
class Elementwise(Kind):
    gradient: Formula  # (m, y, *arguments, *hessian_arguments, *floor, *row_data) -> (grad, hess)
    loss: Formula  # (m, y, *arguments, *row_data) -> loss
    arguments: Sequence[Any] = ()
    _: KW_ONLY
    # They may depend on the objective's training.
    hessian_arguments: Callable[[Objective], Sequence[Any]] = lambda _: ()
    scale: scales.Scaling = scales.UNSCALED
    # A closed form for the start, which knows of no offset. Without one, or beside an offset, a search finds it.
    direct_start: StartRule | None = None
    # If it is not, the search sets out from several places.
    is_convex: bool = True
    # Whether its best constant may lie where no row pulls, as that of a user's formula may.
    may_be_flat: bool = False
    rulers: Sequence[str] = ("y",)

    adds_offset = has_d2 = averages_targets = True
    why_no_row_values = ""

    @property
    def of_cells(self) -> Self:
        return self

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        sweep = Sweep(objective, rows, objective.labels, result=GRADIENTS)
        _write(sweep, self.scaling_on(sweep, training), outputs)

    def prepared_gradients(
        self, objective: Objective, rows: Rows, outputs: Columns, training: bool
    ) -> Callable[[], Any]:
        sweep = Sweep(objective, rows, objective.labels, result=GRADIENTS)
        scaled_call = self.scaling_on(sweep, training)
        if self.scale is not scales.UNSCALED or isinstance(self.gradient, Precomputed):
            return partial(_write, sweep, scaled_call, outputs)
        _, loop, parameters = sweep.gradient_pass(*scaled_call())
        return sweep.prepared(loop, parameters, outputs)

    def scaling_on(self, sweep: Sweep[Objective], training: bool) -> Callable[[], scales.ScaledCall]:
        """What measures the sweep's rows as they then are, and says what to compute on them."""
        given = [*self.arguments, *self.hessian_arguments(sweep.owner)]
        return partial(self.scale.scaled_call, sweep, self.gradient, given, training)

    def hessian_factor(self, objective: Objective, rows: Rows) -> Any:
        return self.scaling_on(Sweep(objective, rows, objective.labels), training=True)().factor

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        return self.prepared_totals(objective, rows)()

    def prepared_totals(self, objective: Objective, rows: Rows) -> Callable[[], Any]:
        return Sweep(objective, rows, objective.labels, result=LOSS).prepared_sums(self.loss, self.arguments)

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        return Sweep(objective, rows, objective.labels).values(self.loss, self.arguments)

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        if self.direct_start is not None and objective.offset is None:
            return self.direct_start(objective, rows)
        floors = [scales.ANY_FLOOR] if self.scale.floor else []
        gradient = BoundFormula(self.gradient, [*self.arguments, *self.hessian_arguments(objective), *floors], 2)
        sweep, loss = Sweep(objective, rows, objective.labels), BoundFormula(self.loss, self.arguments)
        candidates = [starts.at_mean(objective, rows) - starts.mean_offset(rows)]
        if not self.is_convex:
            candidates += [*starts.margin_quantiles(objective.link, rows, len(candidates[0]))]
        best = search.best_constant(SumsOfCells(sweep, loss, gradient, is_convex=self.is_convex), candidates)
        objective.value(rows.at(best))  # for its checks
        return search.of_a_formula(objective, rows, best) if self.may_be_flat else best

    def with_arguments(self, *arguments: Any) -> Self:
        return replace(self, arguments=arguments)
