"""Weighted sums of other losses, whose own kinds compute each term."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.runtime.tasks import TaskRunner

from .._across import running_hessian
from .._across.computations import Computation, columns_of
from .._across.unrolling import cell
from .._data.arrays import width
from .._data.rows import Rows
from .._fitting import scales, search, starts
from .._fitting.joined_cells import MOST_JOINED, JoinedCells
from .._fitting.surfaces import AnyKind
from .._graph.algebra import add, apply, multiply
from .._graph.nodes import Node, node
from .._model.links import Task
from .._model.objective import NO_OPTIONS, Coupling, DerivativeOptions, History, Kind, Objective
from .._passes.reading import check_widths
from .._passes.sweep import Sweep


class Term(NamedTuple):
    weight: float
    objective: Objective

    def rows_in(self, rows: Rows) -> Rows:
        """The sum's rows with this term's columns alone, which its loops take by position."""
        own, by = self.objective, self.objective.grouping and self.objective.grouping.by
        check_widths(own, width(rows.labels), width(rows.scores))
        groups = rows.groupings[by] if by else None
        return replace(rows, columns={name: rows.columns[name] for name in own.columns}, groups=groups)


def _factor(name: str, output: int) -> Node:
    return node("parameter", "float32", value=(name, output))


@cache
def _adding(n_outputs: int, *, is_first: bool, takes_absolute: bool) -> Computation:
    """Writes a pair times its factors, on top of the sums so far. It sums the Hessians that it adds."""
    parts = {name: [multiply(_factor(name, k), cell(name, k)) for k in range(n_outputs)] for name in ("grad", "hess")}
    if takes_absolute:
        parts["hess"] = [apply("absolute", x) for x in parts["hess"]]
    written = [
        x if is_first else add(cell(f"{name} so far", k), x) for name, own in parts.items() for k, x in enumerate(own)
    ]
    return Computation(written, parts["hess"])


@dataclass(frozen=True, eq=False)
class Terms(Kind):
    # None has the weight 0.
    terms: Sequence[Term]

    why_no_row_values = ""

    def _kinds(self) -> Iterator[Kind]:
        return (term.objective.kind for term in self.terms)

    @property
    def coupling(self) -> Coupling:
        return Coupling(*map(any, zip(*(kind.coupling for kind in self._kinds()), strict=True)))

    @property
    def has_d2(self) -> bool:  # type: ignore[override]
        return all(kind.has_d2 for kind in self._kinds())

    @property
    def averages_targets(self) -> bool:  # type: ignore[override]
        return all(kind.averages_targets for kind in self._kinds())

    @property
    def longest_leaf(self) -> float | None:
        return min(filter(None, (kind.longest_leaf for kind in self._kinds())), default=None)

    @property
    def paces(self) -> Sequence[float]:
        return next(filter(None, (kind.paces for kind in self._kinds())), ())

    @property
    def rulers(self) -> Sequence[str]:
        return next((kind.rulers for kind in self._kinds() if any(kind.rulers)), ("",))

    def in_training(self, learning_rate: float | None, history: History | None) -> Self:
        terms = [Term(weight, objective.in_training(learning_rate, history)) for weight, objective in self.terms]
        return replace(self, terms=terms)

    def kink_gaps(self, objective: Objective, rows: Rows) -> dict[Any, np.ndarray]:
        found = (term.objective.kind.kink_gaps(term.objective, term.rows_in(rows)) for term in self.terms)
        return {formula: gaps for of_term in found for formula, gaps in of_term.items()}

    @property
    def beyond_built_in_metrics(self) -> str:
        return next(filter(None, (kind.beyond_built_in_metrics for kind in self._kinds())), "")

    def _joined(self, objective: Objective, rows: Rows) -> JoinedCells | None:
        if len(self.terms) > MOST_JOINED or not all(kind.of_cells for kind in self._kinds()):
            return None
        sweeps = [Sweep(term.objective, term.rows_in(rows), term.objective.labels) for term in self.terms]
        terms = [(sweep.owner.kind.of_cells, sweep) for sweep in sweeps]
        return JoinedCells(objective, rows, [term.weight for term in self.terms], terms)

    def _row_checks(self, rows: Rows) -> list[Callable[[], None]]:
        checks = [(term.objective.check_rows, term) for term in self.terms]
        return [partial(check, term.objective, term.rows_in(rows)) for check, term in checks if check]

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        self.prepared_gradients(objective, rows, outputs, training)()

    def prepared_gradients(
        self, objective: Objective, rows: Rows, outputs: Columns, training: bool
    ) -> Callable[[], Any]:
        rows = rows.remembering()
        if self.coupling.needs_running_hessian:
            return partial(running_hessian.write, objective, rows, outputs, training)
        one_by_one = partial(self._write_one_by_one, objective, rows, outputs, training)
        if (joined := self._joined(objective, rows)) is None:
            return one_by_one
        write_joined, checks = joined.gradients(outputs, training), self._row_checks(rows)

        def write() -> None:
            if write_joined():
                for check in checks:
                    check()
            else:
                one_by_one()  # which names what is wrong

        return write

    def _write_one_by_one(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        masses = self._add_up(objective, rows, outputs, NO_OPTIONS)
        if training:
            self._scale(objective, rows, outputs, masses.tolist())

    def write_derivatives(
        self, objective: Objective, rows: Rows, outputs: Columns, options: DerivativeOptions = NO_OPTIONS
    ) -> None:
        joined = self._joined(objective, rows)
        if joined and joined.gradients(outputs, training=False)():
            for check in self._row_checks(rows):
                check()
            return
        self._add_up(objective, rows, outputs, options._replace(omits_constant_curvature=False))

    def _add_up(self, objective: Objective, rows: Rows, outputs: Columns, options: DerivativeOptions) -> np.ndarray:
        """Each term's total Hessian, for each output."""
        pair, count, masses = _spare_pair(rows), width(rows.scores), []
        for place, term in enumerate(self.terms):
            own, own_rows = term.objective, term.rows_in(rows)
            if self.coupling.needs_running_hessian:
                own.kind.write_derivatives(own, own_rows, pair, options)
            else:
                own.kind.write_gradients(own, own_rows, pair, training=False)
            if own.check_rows:
                own.check_rows(own, own_rows)
            weight = self._weight_of(term, count)
            adding = _adding(count, is_first=place == 0, takes_absolute=self.coupling.needs_running_hessian)
            masses.append(_combined(objective, rows, adding, pair, outputs, np.full((2, count), weight)))
        return np.array(masses)

    def _weight_of(self, term: Term, n_outputs: int) -> float:
        return term.weight / (n_outputs if term.objective.kind.averages_targets and not self.averages_targets else 1)

    def _scale(self, objective: Objective, rows: Rows, outputs: Columns, masses: list[list[float]]) -> None:
        place, count = scales.most_curved(masses), len(masses[0])
        leader = self.terms[place]
        own = [mass / (self._weight_of(leader, count) or 1) for mass in masses[place]]
        factor = leader.objective.kind.hessian_factor(leader.objective, leader.rows_in(rows))
        factors = np.array(scales.factors_of_sum(masses, own, factor))
        both = np.array([factors * (self.paces or 1.0), factors])
        if (both != 1).any():
            _combined(objective, rows, _adding(count, is_first=True, takes_absolute=False), outputs, outputs, both)

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        return self.prepared_totals(objective, rows)()

    def prepared_totals(self, objective: Objective, rows: Rows) -> Callable[[], Any]:
        rows = rows.remembering()
        joined, checks = self._joined(objective, rows), self._row_checks(rows)
        get_joined = joined.value() if joined else lambda: None

        @cache
        def values() -> list[tuple[float, Callable[[], float]]]:
            return [(term.weight, term.objective.prepared_value(term.rows_in(rows))) for term in self.terms]

        def totals() -> np.ndarray:
            if (mean := get_joined()) is None:
                return np.array([1.0, sum(weight * value() for weight, value in values())])
            for check in checks:
                check()
            return np.array([1.0, mean])

        return totals

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        values = np.zeros(len(rows.labels))
        for term in self.terms:
            values += term.weight * term.objective.kind.per_row(term.objective, term.rows_in(rows)).astype(np.float64)
        return values

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        """A search, from the start of each term."""
        rows = rows.remembering()
        bare, offset = replace(rows, offset=None), starts.mean_offset(rows)
        if rows.offset is not None and rows.offsets_first and rows.offset.ndim == 1:
            offset = offset * (np.arange(width(rows.scores)) == 0)
        # With the sum's link, since only one term may know the number of classes.
        candidates = [
            replace(term.objective, link=objective.link).start(term.rows_in(bare)) - offset for term in self.terms
        ]
        if objective.link.task is Task.MULTICLASS:  # a search could end at one certain class, with no gradient left
            best = min(candidates, key=lambda margins: self.totals(objective, rows.at(margins))[1])
            return search.of_a_formula(objective, rows, best)
        is_settled = len(candidates) == 1 and rows.offset is None
        return candidates[0] if is_settled else search.of_any_kind(AnyKind(objective, rows), candidates)


def _spare_pair(rows: Rows) -> Columns:
    buffers = TaskRunner(buffers=rows.buffers)
    return Columns([buffers.buffer(name, rows.scores.size).reshape(rows.scores.shape) for name in ("term g", "term h")])


def _combined(
    objective: Objective, rows: Rows, adding: Computation, pair: Columns, outputs: Columns, factors: np.ndarray
) -> np.ndarray:
    """`factors` has a row for the gradient and one for the Hessian. It gives the added Hessians' totals."""
    arrays = dict(zip(("grad", "hess", "grad so far", "hess so far"), [*pair.arrays, *outputs.arrays], strict=True))
    numbers = {(name, k): x for name, row in zip(("grad", "hess"), factors, strict=True) for k, x in enumerate(row)}
    sums = adding.run(objective, rows, arrays, numbers, columns_of(*outputs.arrays))
    if sums[-1]:
        raise ValueError(f"{objective.title}: the gradient or Hessian overflows. Lower the weights of the terms")
    return sums[:-1]
