"""Losses that a user has written across rows, groups, pairs or targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastobj_kernels.runtime.jobs import Columns

from .._data.arrays import ratio, width
from .._data.rows import Rows
from .._fitting import joint_start, search, starts
from .._fitting.surfaces import AnyKind
from .._fitting.trials import totals_of
from .._graph.algebra import ZERO, add, apply, multiply, where
from .._graph.derivative import derivative
from .._graph.nodes import Node, number
from .._model.links import LOG, Task
from .._model.objective import NO_OPTIONS, Coupling, DerivativeOptions, Kind, Objective, new_pair
from .._model.roles import Role, paces_of
from . import adjoints, running_hessian
from .formula import (
    NO_BOUND_EPILOGUE,
    BoundEpilogue,
    CoupledFormula,
    checked_weight,
    is_within_float32,
    per_unit,
    prepared_weight,
)
from .unrolling import spelt_out

_KINK_SHARE = 0.02


def _own_curvature(gradient: Node, margin: Node, output: int) -> Node:
    """A kink counts as a curve over many units. So it shares out curvature only where there is next to none."""
    of_kinks = multiply(per_unit(output), adjoints.own_jumps(gradient, margin))
    return add(apply("absolute", adjoints.own_curvature(gradient, margin)), multiply(number(_KINK_SHARE), of_kinks))


@dataclass(frozen=True, kw_only=True, eq=False)
class CoupledRows(Kind):
    formula: CoupledFormula
    coupling: Coupling = Coupling()
    rulers: Sequence[str] = ()
    # As `hessian=` has it. Any but "auto" gives the Hessian itself, and "function" takes it from the second formula.
    rule: str
    given_hessian: CoupledFormula | None = None
    # Of named outputs, as `JointOutputs` has them.
    roles: Sequence[Role] = ()
    spreads: Sequence[int] = ()

    why_no_row_values = ""

    @property
    def paces(self) -> Sequence[float]:
        return paces_of(self.roles, self.spreads)

    @property
    def beyond_built_in_metrics(self) -> str:
        return "tell the outputs apart" if len(self.formula.scores) > 1 else ""

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        rows = rows.remembering()
        if self.coupling.needs_running_hessian:
            running_hessian.write(objective, rows, outputs, training, self._derivatives_and_sums)
        else:
            checked_weight(objective, rows)
            self.write_derivatives(objective, rows, outputs)

    def write_derivatives(
        self, objective: Objective, rows: Rows, outputs: Columns, options: DerivativeOptions = NO_OPTIONS
    ) -> np.ndarray | None:
        totals = self._derivatives_and_sums(objective, rows, outputs, options, NO_BOUND_EPILOGUE)
        return totals if len(totals) else None

    def _derivatives_and_sums(
        self, objective: Objective, rows: Rows, outputs: Columns, options: DerivativeOptions, bound: BoundEpilogue
    ) -> np.ndarray:
        return self.formula.write_derivatives(objective, rows, outputs.arrays, self._curvatures, options, bound)

    def _curvatures(self, gradients: list[Node], margins: list[Node], weight: Node) -> list[Node]:
        if self.given_hessian is not None:
            return [multiply(weight, self.given_hessian.unrolled(len(margins), weight))] * len(margins)
        if self.rule == "auto":
            sizes = [_own_curvature(*pair, output) for output, pair in enumerate(zip(gradients, margins, strict=True))]
            return [where(is_within_float32(size), size, ZERO) for size in sizes]
        exact = [*map(derivative, spelt_out(gradients, frozenset()), margins)]
        return exact if self.rule == "exact" else [apply("absolute", x) for x in exact]

    def means(self, objective: Objective, rows: Rows, *, checked: bool = True) -> np.ndarray:
        """A row of mean gradients, and a row of curvatures that keep the steps of a spread's shift short."""
        pair = new_pair(rows.scores.shape)
        self.write_derivatives(objective, rows, pair)
        grad, own = pair.arrays
        sums = [totals_of(rows, grad), totals_of(rows, np.maximum(own, np.abs(grad)))]
        return ratio(np.array(sums), checked_weight(objective, rows))

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        return self.prepared_totals(objective, rows)()

    def prepared_totals(self, objective: Objective, rows: Rows) -> Callable[[], Any]:
        rows = rows.remembering()
        get_weight = prepared_weight(objective, rows)
        return lambda: np.array([get_weight(), self.formula.total(objective, rows)])

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        return self.formula.per_row(objective, rows)

    def kink_gaps(self, objective: Objective, rows: Rows) -> dict[Any, np.ndarray]:
        gaps = self.formula.kink_gaps(objective, rows)
        return {self.formula: gaps} if len(gaps) else {}

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        rows, link = rows.remembering(), objective.link
        checked_weight(objective, rows)
        surface = AnyKind(objective, rows)
        if link.outputs.names:
            best = joint_start.start(surface, self.roles, self.spreads)
            return search.with_a_slope(surface, best, joint_start.plain_starts(objective, self.roles), apart=False)
        if link.task is Task.MULTICLASS:
            return search.of_a_formula(objective, rows, starts.at_class_shares(objective, rows), surface)
        return search.of_any_kind(surface, self._candidates(objective, rows))

    def _candidates(self, objective: Objective, rows: Rows) -> list[np.ndarray]:
        """The margins that predict the mean label come first."""
        link, count, offset = objective.link, width(rows.scores), starts.mean_offset(rows)
        means = starts.label_means(objective, replace(rows, offset=None))[0]
        others = [LOG.invert(means)] if self.coupling.takes_pure_numbers else []
        quantiles = starts.margin_quantiles(link, rows, count, n_levels=9)
        return [link.invert(means) - offset, *(other - offset for other in others), *quantiles, np.zeros(count)]
