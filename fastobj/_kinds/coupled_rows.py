"""Losses that a user has written across rows, groups, pairs or targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastobj_kernels.runtime.jobs import Columns

from .._data.arrays import ratio, width
from .._data.rows import Rows
from .._fitting import coupled_start, pace, starts
from .._fitting.coupled import spreads_of_labels, totals_of
from .._graph import adjoints
from .._graph.algebra import ZERO, apply, multiply, where
from .._graph.derivative import derivative
from .._graph.nodes import Node
from .._graph.unrolling import spelt_out
from .._model.links import LOG, Task
from .._model.objective import Coupling, Kind, Objective, new_pair
from .._passes.coupled import CoupledFormula, Rider, checked_weight, is_within_float32


@dataclass(frozen=True, kw_only=True, eq=False)
class CoupledRows(Kind):
    formula: CoupledFormula
    coupling: Coupling = Coupling()
    # As `hessian=` has it. Any but "auto" gives the Hessian itself, and "function" takes it from the second formula.
    rule: str
    given_hessian: CoupledFormula | None = None
    # Of named outputs, as `JointOutputs` has them.
    have_units: Sequence[bool] = ()
    paces: Sequence[float] = ()

    lacks_row_values = ""

    @property
    def beyond_built_in_metrics(self) -> str:
        return "tell the outputs apart" if len(self.formula.scores) > 1 else ""

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        rows = rows.remembering()
        if self.coupling.needs_pace:
            pace.write_paced(objective, rows, outputs, training, self._write_slopes_with)
        else:
            checked_weight(objective, rows)
            self.write_slopes(objective, rows, outputs)

    def write_slopes(
        self, objective: Objective, rows: Rows, outputs: Columns, *, spares_even: bool = False
    ) -> np.ndarray | None:
        totals = self.formula.write_slopes(objective, rows, outputs.arrays, self._curvatures, spares_even)
        return totals if len(totals) else None

    def _write_slopes_with(self, objective: Objective, rows: Rows, outputs: Columns, rider: Rider) -> np.ndarray:
        return self.formula.write_slopes(objective, rows, outputs.arrays, self._curvatures, True, rider)

    def _curvatures(self, gradients: list[Node], margins: list[Node], weight: Node) -> list[Node]:
        if self.given_hessian is not None:
            return [multiply(weight, self.given_hessian.unrolled(len(margins)))] * len(margins)
        if self.rule == "auto":
            sizes = [apply("absolute", x) for x in map(adjoints.own_curvature, gradients, margins)]
            return [where(is_within_float32(size), size, ZERO) for size in sizes]
        exact = [*map(derivative, spelt_out(gradients, frozenset()), margins)]
        return exact if self.rule == "exact" else [apply("absolute", x) for x in exact]

    def means(self, objective: Objective, rows: Rows, *, checked: bool = True) -> np.ndarray:
        """For the shift of a spread: a row of mean gradients, and a row of curvatures that keep its steps short."""
        pair = new_pair(rows.scores.shape)
        self.write_slopes(objective, rows, pair)
        grad, own = pair.arrays
        sums = [totals_of(rows, grad), totals_of(rows, np.maximum(own, np.abs(grad)))]
        return ratio(np.array(sums), checked_weight(objective, rows))

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        rows = rows.remembering()
        return np.array([checked_weight(objective, rows), self.formula.total(objective, rows)])

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        return self.formula.per_row(objective, rows)

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        rows, link = rows.remembering(), objective.link
        checked_weight(objective, rows)
        if link.task is Task.MULTICLASS:
            return starts.at_class_shares(objective, rows)
        return coupled_start.search(objective, rows, self._candidates(objective, rows))

    def _candidates(self, objective: Objective, rows: Rows) -> list[np.ndarray]:
        """The margins that predict the mean label come first."""
        link, count, offset = objective.link, width(rows.scores), starts.mean_offset(rows)
        means = starts.label_means(objective, replace(rows, offset=None))[0]
        if link.outputs.names:  # of which the first is usually a location, and the others sizes
            first, spread = link.parts[0].invert(means[0]) - np.ravel(offset)[0], spreads_of_labels(rows)[0] or 1.0
            sizes = [[part.invert(size) for part in link.parts[1:]] for size in (0.5, spread, spread**2)]
            return [np.array([first, *others], float) for others in [[0.0] * (count - 1), *sizes]]
        others = [LOG.invert(means)] if self.coupling.is_exponential else []
        quantiles = starts.margin_quantiles(link, rows, count, n_levels=9)
        return [link.invert(means) - offset, *(other - offset for other in others), *quantiles, np.zeros(count)]
