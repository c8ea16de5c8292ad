"""The Hessian of a loss whose rows depend on each other: h = κ·D, for each output.

A tree moves many rows of a group together, so the exact diagonal says little about its step. D shares curvature out
among the rows, and κ is the curvature that was met along the last step. `docs/hessians.md` gives the rule.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.runtime.jobs import Columns

from .._data.arrays import width
from .._data.groups import By
from .._data.rows import History, Rows
from .._graph import rowwise
from .._graph.algebra import ONE, ZERO, add, apply, divide, multiply, subtract, where
from .._graph.nodes import Node, node, number
from .._graph.unrolling import cell
from .._model.objective import Objective
from .._passes import ordered
from .._passes.computations import Computation, columns_of
from .._passes.coupled import WEIGHTS, checked_weight, is_weighted
from . import secants
from .coupled import Trials, by_output, have_units, totals_of

# Of D, the part that does not follow a row's own curvature.
_EVEN_PART = 0.1
_ROWS_COMPARED = 256


def _parameter(name: str, output: int) -> Node:
    return node("parameter", "float32", value=(name, output))


class _Passes(NamedTuple):
    # Remembers the margins and the gradient. For each output it sums a, d·Δg, Σ share·d² and Σ a·d².
    measuring: Computation
    summing_hessians: Computation
    scaling: Computation


@cache
def _passes(with_units: tuple[bool, ...], has_shares: bool, is_curved: bool) -> _Passes:
    share = cell("shares") if has_shares else ONE
    margins, gradients, measures, hessians, factors = [], [], [], [], []
    for k, has_units in enumerate(with_units):
        margin, gradient, own = cell("margins", k), cell("gradient", k), cell("own curvature", k) if is_curved else ZERO
        step, change = subtract(margin, cell("last margins", k)), subtract(gradient, cell("last gradient", k))
        square = multiply(step, step)
        measures += [own, multiply(step, change), multiply(share, square), multiply(own, square)]
        hessian = add(multiply(_parameter("even", k), share), multiply(_parameter("own", k), own))
        # A logarithm or a logit takes no step longer than 1.
        pull = apply("absolute", gradient)
        hessians.append(hessian if has_units else where(apply("greater", pull, hessian), pull, hessian))
        margins.append(margin)
        gradients.append(gradient)
        factors.append(_parameter("factor", k))
    scaled = [*map(multiply, factors, gradients), *map(multiply, factors, hessians)]
    return _Passes(Computation([*margins, *gradients], measures), Computation([], hessians), Computation(scaled))


@cache
def _sharing(keys: tuple[By, ...]) -> Computation:
    weight = cell(WEIGHTS)
    means = [rowwise.mean(weight, by) for by in keys or [None]]
    return Computation([multiply(number(0.5), add(weight, divide(reduce(add, means), number(len(means)))))])


def _shares(objective: Objective, rows: Rows) -> np.ndarray | None:
    """They add up to the total weight. A row with no weight of its own still moves the loss of its group's others."""
    if not is_weighted(rows):
        return None
    if not objective.kind.coupling.of_rows:
        return rows.weights
    shares = np.empty(len(rows.labels), np.float32)
    _sharing(tuple(rows.groupings)).run(objective, rows, {WEIGHTS: rows.weights}, {}, [shares])
    return shares


def _sample_of(margins: np.ndarray) -> np.ndarray:
    return margins[:: len(margins) // _ROWS_COMPARED + 1].copy()


def _are_constant(rows: Rows) -> bool:
    """Nearly always the first rows settle it."""
    margins = rows.scores
    vary = (margins[:_ROWS_COMPARED] != margins[:1]).any() or (margins != margins[:1]).any()
    return not rows.cluster.max([vary])[0]


class Pace:
    """That of one training. It is made in the first round, whose slopes it leaves in the outputs."""

    def __init__(
        self, objective: Objective, rows: Rows, outputs: Columns, data: list[object], *, training: bool
    ) -> None:
        self.data, self.shape, self._first_margins = data, rows.scores.shape, _sample_of(rows.scores)
        trials, is_constant = Trials(objective, rows), _are_constant(rows)
        is_one_training = rows.history is not None and rows.history.is_one_training
        self._noise = None
        if training and (is_constant or is_one_training):
            self._noise = trials.needed_noise(rows.scores if is_constant else _level_of(rows))
        rows = self._with_noise(rows)
        self._is_curved = objective.kind.write_slopes(objective, rows, outputs, spares_even=True)
        grad, own = outputs.arrays
        self._shares, self._weight = _shares(objective, rows), totals_of(rows, rows.weights)[0]
        own = own if self._is_curved else np.zeros_like(own)
        even, by_own = self._parts(totals_of(rows, own))
        shares = even * (1 if self._shares is None else self._shares[:, None]) + by_own * by_output(own)
        line = secants.Line(trials, rows.scores, grad, shares)
        if training and (is_constant or is_one_training):
            line.require_a_minimum(requires_a_slope=is_one_training)
        self._kappa = self._first_kappa = line.curvatures()
        self._last = rows.scores.copy(), grad.copy()

    def _with_noise(self, rows: Rows) -> Rows:
        return rows if self._noise is None else replace(rows, scores=rows.scores + self._noise)

    def _parts(self, own_totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """D is the first times a row's share, plus the second times its own curvature. It adds up to the weight."""
        is_curved = own_totals > 0
        by_own = (1 - _EVEN_PART) * self._weight / np.where(is_curved, own_totals, np.inf)
        return np.where(is_curved, _EVEN_PART, 1.0), by_own

    def is_back_at_its_start(self, rows: Rows) -> bool:
        return not rows.cluster.max([not np.array_equal(_sample_of(rows.scores), self._first_margins)])[0]

    def write(self, objective: Objective, rows: Rows, outputs: Columns, *, training: bool, has_slopes: bool) -> None:
        is_again = not (rows.history and rows.history.is_one_training) and self.is_back_at_its_start(rows)
        rows = self._with_noise(rows)
        if not has_slopes:
            _write_slopes(objective, rows, outputs)
        (grad, own), count = outputs.arrays, width(rows.scores)
        with_units = have_units(objective, count)
        passes = _passes(with_units, self._shares is not None, self._is_curved)
        arrays: dict[str, Any] = {
            "margins": rows.scores,
            "gradient": grad,
            "own curvature": own,
            "shares": self._shares,
        }
        arrays["last margins"], arrays["last gradient"] = self._last

        def run(computation: Computation, targets: Sequence[np.ndarray] = (), **numbers: np.ndarray) -> np.ndarray:
            parameters = {(name, k): value for name, values in numbers.items() for k, value in enumerate(values)}
            columns = [column for one in targets for column in columns_of(one)]
            return computation.run(objective, rows, arrays, parameters, columns)[:-1]

        own_totals, change, even_squares, own_squares = run(passes.measuring, self._last).reshape(count, -1).T
        if not np.isfinite(even_squares).all():  # from a margin, which this names
            checked_weight(objective, rows)
        even, by_own = self._parts(own_totals)
        squares = even * even_squares + by_own * own_squares
        # It falls by half at most, since one flat step says little about the next.
        met = np.divide(np.abs(change), squares, out=self._kappa.copy(), where=squares > 0)
        met = np.maximum(met, self._kappa / 2)
        self._kappa = self._first_kappa if is_again else met
        hessian, factors = {"even": self._kappa * even, "own": self._kappa * by_own}, np.ones(count)
        if training and self._weight > 0:
            factors = 1 / self._kappa if all(with_units) else self._weight / run(passes.summing_hessians, **hessian)
        run(passes.scaling, (grad, own), factor=factors, **hessian)


def _write_slopes(objective: Objective, rows: Rows, outputs: Columns) -> None:
    """Of rows that an earlier round has checked. A margin that has gone bad since is the likely cause of an error."""
    try:
        objective.kind.write_slopes(objective, rows, outputs, spares_even=True)
    except ValueError:
        checked_weight(objective, rows)
        raise


def _level_of(rows: Rows) -> np.ndarray:
    """Each output's mean margin, on every row."""
    means = totals_of(rows, rows.scores) / rows.cluster.sum([len(rows.labels)])
    return np.full(rows.scores.shape, means, np.float32)


def write_paced(objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
    """The gradient and the Hessian. With no history, each call is a first round."""
    history = rows.history if training and rows.history else History(is_one_training=False)
    # Another object as soon as the labels, the weights, the groups or the per-row data have changed.
    live = rows.labels, ordered.weights_of(rows)
    stamp = rows.derived.get("stamp", object, *live, runner=ordered.runner_for(objective, rows))
    data = [stamp, *rows.groupings.values(), *rows.columns.values(), *rows.orders.values()]
    pace: Pace | None = history.state
    is_new = pace is None or [*map(id, pace.data)] != [*map(id, data)] or pace.shape != rows.scores.shape
    is_new = bool(rows.cluster.max([is_new])[0])
    if pace is not None and not is_new and not history.is_one_training:
        is_new = _are_constant(rows) and not pace.is_back_at_its_start(rows)
    if pace is None or is_new:
        checked_weight(objective, rows)
        history.state = None  # or both would be in memory at once
        pace = history.state = Pace(objective, rows, outputs, data, training=training)
    pace.write(objective, replace(rows, stamp=pace.data), outputs, training=training, has_slopes=is_new)
