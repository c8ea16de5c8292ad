"""A recorded formula whose rows or outputs depend on each other: its values and its derivatives on a call's rows."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import width
from .._data.cluster import ALONE
from .._data.groups import By
from .._data.rows import Rows
from .._graph.algebra import ONE, apply, divide, multiply
from .._graph.nodes import Node, node, number
from .._model import ranges
from .._model.description import Description
from .._model.objective import DerivativeOptions
from .._passes import ordered
from . import adjoints, crossings
from .computations import Computation, columns_of
from .tile_stages import NO_EPILOGUE, Epilogue
from .unrolling import SCORES, cell, unrolled

MAX_OUTPUTS = 128
WEIGHTS = "the weights"
_LARGEST = number(float(np.finfo(np.float32).max))

# From a row's value, its margins and its weight, what is to be written and what is to be summed.
Builder = Callable[[Node, list[Node], Node], tuple[list[Node], list[Node]]]


class BoundEpilogue(NamedTuple):
    """An epilogue to the pass for derivatives, with the arrays that it reads and the columns that it writes."""

    epilogue: Epilogue
    arrays: Mapping[str, Any]
    targets: Sequence[np.ndarray]


NO_BOUND_EPILOGUE = BoundEpilogue(NO_EPILOGUE, {}, ())


def is_within_float32(x: Node) -> Node:
    return apply("less_equal", apply("absolute", x), _LARGEST)


def per_unit(output: int) -> Node:
    """The parameter that is 1 over that output's `DerivativeOptions.units`."""
    return node("parameter", "float32", value=("per unit", output))


def is_weighted(rows: Rows) -> bool:
    """On any worker, since all must make the same passes."""
    return rows.cluster.any(rows.weighted)


def checked_weight(owner: Description, rows: Rows) -> float:
    """The total weight. Raises for the first bad row."""
    return prepared_weight(owner, rows)()


def prepared_weight(owner: Description, rows: Rows) -> Callable[[], float]:
    labels = ranges.classes(width(rows.scores)) if owner.labels == ranges.CLASS else owner.labels
    get_sums = ordered.prepared_checks(owner, rows, labels)
    return lambda: get_sums().item(0)


def arrays_of(rows: Rows) -> dict[str, np.ndarray]:
    given = rows.unrounded or (rows.scores, rows.labels)
    return {**rows.columns, SCORES: given[0], "y": given[1], WEIGHTS: rows.weights}


@dataclass(frozen=True, eq=False)
class CoupledFormula:
    """It is unrolled and compiled for each form of the data that it meets."""

    root: Node
    # The leaves that stand for single outputs.
    scores: Sequence[Node]
    groupings: Mapping[str, By]
    parameters: Mapping[str, Any]
    # The number of outputs that its constants imply, and the fewest that its single columns need.
    n_outputs: int | None = None
    least_outputs: int = 0
    _built: dict[Hashable, Computation] = field(default_factory=dict)
    _is_kinked: dict[int, bool] = field(default_factory=dict)

    def unrolled(self, n_outputs: int, weight: Node = ONE) -> Node:
        return unrolled(self.root, n_outputs, self.scores, self.groupings, weight)

    def _check_shapes(self, owner: Description, rows: Rows, count: int) -> None:
        if count > MAX_OUTPUTS:
            raise ValueError(f"a row has {count:,} outputs, and for a formula of this sort the limit is {MAX_OUTPUTS}")
        if count != (self.n_outputs or count) or count < self.least_outputs:
            wanted = self.n_outputs or f"at least {self.least_outputs}"
            raise ValueError(f"the function is written for {wanted} outputs, but a row has {count}")
        for name, column in rows.columns.items() if len(rows.labels) else ():
            if name in owner.class_columns and width(column) != count:
                raise ValueError(
                    f"the function uses the per-row column {name!r} as if it had a value for each of the {count} "
                    f"outputs, and it has {width(column)}. If it has one for each row, write {name}[:, None]"
                )
            if name not in owner.class_columns and width(column) > 1:
                raise ValueError(
                    f"the function uses the per-row column {name!r} as if it had one value for each row, and it has "
                    f"{width(column)}"
                )

    def run(
        self, owner: Description, rows: Rows, name: Hashable, build: Builder, targets: Sequence[np.ndarray] = ()
    ) -> np.ndarray:
        """What `build` gives is kept under the name."""
        computation = self._computation(owner, rows, name, build, targets[0].dtype.name if targets else "float32")
        return computation.run(owner, rows, arrays_of(rows), self.parameters, targets)

    def _computation(
        self,
        owner: Description,
        rows: Rows,
        name: Hashable,
        build: Builder,
        dtype: str,
        epilogue: Epilogue = NO_EPILOGUE,
    ) -> Computation:
        if rows.cluster.size == 1 and (known := rows.bindings.get((self, name, id(epilogue)))):
            return known
        arrays, count, weighted = arrays_of(rows), width(rows.scores), is_weighted(rows)
        with rows.cluster.failing_together(owner.title):
            self._check_shapes(owner, rows, count)
        in_float64 = frozenset(name for name, array in arrays.items() if array.dtype == np.float64)
        if (key := (name, count, weighted, in_float64, epilogue)) not in self._built:
            weight = cell(WEIGHTS) if weighted else ONE
            with ALONE.failing_together(owner.title):  # as every worker does
                value, margins = self.unrolled(count, weight), [cell(SCORES, k) for k in range(count)]
            parts = build(value, margins, weight)
            self._built[key] = Computation(*parts, dtype=dtype, in_float64=in_float64, epilogue=epilogue)
        rows.bindings[self, name, id(epilogue)] = self._built[key]
        return self._built[key]

    def total(self, owner: Description, rows: Rows) -> float:
        """The sum of the rows' weighted values."""
        total = self.run(owner, rows, "total", lambda value, _, weight: ([], [multiply(weight, value)])).item(0)
        if not math.isfinite(total):
            self._refuse(owner, rows, "the value", self.per_row(owner, rows))
        return total

    def per_row(self, owner: Description, rows: Rows) -> np.ndarray:
        values = np.empty(len(rows.labels))
        self.run(owner, rows, "per row", lambda value, *_: ([value], []), [values])
        return values

    def kink_gaps(self, owner: Description, rows: Rows) -> np.ndarray:
        """How far past each of its stiff kinks the margins are."""
        if not self._has_stiff_kinks(width(rows.scores)):
            return np.empty(0)

        def build(value: Node, margins: list[Node], _: Node) -> tuple[list[Node], list[Node]]:
            return [], [divide(gap, crossings.N_ROWS) for gap in adjoints.stiff_kinks(value, margins).values()]

        return self.run(owner, rows, "kink gaps", build)[:-1]

    def _has_stiff_kinks(self, count: int) -> bool:
        if count not in self._is_kinked:
            margins = [cell(SCORES, k) for k in range(count)]
            self._is_kinked[count] = bool(adjoints.stiff_kinks(self.unrolled(count), margins))
        return self._is_kinked[count]

    def write_derivatives(
        self,
        owner: Description,
        rows: Rows,
        pair: Sequence[np.ndarray],
        curvatures_of: Callable[[list[Node], list[Node], Node], list[Node]],
        options: DerivativeOptions,
        bound: BoundEpilogue,
    ) -> np.ndarray:
        """Write the gradients to the first array, and `curvatures_of(gradients, margins, weight)` to the second.

        It returns the totals of a curvature that it has omitted, and then the epilogue's sums.
        """
        given = {("kink", k): slope for k, slope in enumerate(options.kink_slopes.get(self, ()))}

        def build(value: Node, margins: list[Node], weight: Node) -> tuple[list[Node], list[Node]]:
            slopes = [node("parameter", "float32", value=name) for name in given]
            kinks = dict(zip(adjoints.stiff_kinks(value, margins), slopes, strict=False))
            gradients = adjoints.gradients(value, margins, weight, kinks)
            curvatures = curvatures_of(gradients, margins, weight)
            is_omitted = options.omits_constant_curvature and all(crossings.is_same_within(x, None) for x in curvatures)
            return (gradients, curvatures) if is_omitted else ([*gradients, *curvatures], [])

        name = "derivatives", options.omits_constant_curvature, len(given)
        computation = self._computation(owner, rows, name, build, "float32", bound.epilogue)
        targets = columns_of(*pair)[: computation.n_written]
        numbers: dict[Any, Any] = given | dict[Any, Any](self.parameters)
        numbers |= {("per unit", k): 1 / unit for k, unit in enumerate(options.units or [1.0] * width(rows.scores))}
        sums = computation.run(owner, rows, {**arrays_of(rows), **bound.arrays}, numbers, [*targets, *bound.targets])
        if sums[-1]:
            self._refuse(owner, rows, "the gradient or Hessian", np.column_stack(targets))
        return sums[:-1]

    def _refuse(self, owner: Description, rows: Rows, result: str, values: np.ndarray) -> None:
        with rows.cluster.failing_together(owner.title):
            if not (is_finite := np.isfinite(values)).all():
                raise ValueError(_explained(rows, result, int(np.argwhere(~is_finite)[0, 0]), owner.score_noun))
        raise ValueError(f"{owner.title}: {result} overflows")


def _explained(rows: Rows, result: str, row: int, noun: str) -> str:
    named = {"label": rows.labels, noun: rows.scores, "weight": rows.weights, **rows.columns}
    found = ", ".join(f"{name} {column[row]!s}" for name, column in named.items())
    missing = [
        f"The per-row column {name!r} is not finite in row {np.argwhere(~np.isfinite(column))[0, 0]}"
        for name, column in rows.columns.items()
        if not np.isfinite(column).all()
    ]
    hint = "If the formula divides by a spread, which is 0 where all of a group are equal, add a small number to that"
    return f"{result} is not finite in row {row} ({found}). The cause may lie in another row. {[*missing, hint][0]}"
