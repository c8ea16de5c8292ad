"""The Hessian of a loss whose rows depend on each other: h = κ·D, for each output.

A tree moves many rows of a group together, so the exact diagonal says little about its step. D shares curvature out
among the rows, and κ is the curvature that was met along the last step. `docs/hessians.md` gives the rule.
"""

from collections.abc import Callable, Sequence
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
from .._graph.tile_stages import Sequel
from .._graph.unrolling import SCORES, cell
from .._model.objective import Objective
from .._passes import ordered
from .._passes.computations import Computation, columns_of
from .._passes.coupled import WEIGHTS, Rider, checked_weight, is_weighted
from . import secants
from .coupled import Trials, by_output, have_units, totals_of

# Of D, the part that does not follow a row's own curvature.
_EVEN_PART = 0.1
# As a share of the first. Where the loss is flat, halving would otherwise end at 0.
_LEAST_KAPPA = 1e-15
# A mean Hessian in this range is that of a likelihood, for which `min_child_weight` and `lambda` are meant.
_MEAN_WITHOUT_UNITS = (0.01, 1.0)
_ROWS_COMPARED = 256

# A formula's way to write its slopes and measure them in one pass, as `CoupledFormula.write_slopes` does.
SlopesWith = Callable[[Objective, Rows, Columns, Rider], np.ndarray]


def _parameter(name: str, output: int) -> Node:
    return node("parameter", "float32", value=(name, output))


class _Passes(NamedTuple):
    # Remembers the margins and the gradient. For each output it sums a, d·Δg, Σ share·d² and Σ a·d².
    measuring: Computation
    measuring_after_slopes: Sequel
    summing_hessians: Computation
    scaling: Computation


@cache
def _passes(with_units: tuple[bool, ...], has_shares: bool, is_curved: bool) -> _Passes:
    share = cell("the shares") if has_shares else ONE
    margins, gradients, curvatures, measures, hessians, factors = [], [], [], [], [], []
    for k, has_units in enumerate(with_units):
        margin, gradient = cell(SCORES, k), cell("the gradient", k)
        own = cell("the own curvature", k) if is_curved else ZERO
        step, change = subtract(margin, cell("the last margins", k)), subtract(gradient, cell("the last gradient", k))
        square = multiply(step, step)
        measures += [own, multiply(step, change), multiply(share, square), multiply(own, square)]
        hessian = add(multiply(_parameter("even", k), share), multiply(_parameter("own", k), own))
        # A logarithm or a logit takes no step longer than 1.
        pull = apply("absolute", gradient)
        hessians.append(hessian if has_units else where(apply("greater", pull, hessian), pull, hessian))
        margins.append(margin)
        gradients.append(gradient)
        curvatures += [own] if is_curved else []
        factors.append(_parameter("factor", k))
    paces = [_parameter("paced", k) for k in range(len(with_units))]
    scaled = [*map(multiply, paces, gradients), *map(multiply, factors, hessians)]
    sequel = Sequel((*gradients, *curvatures), (*margins, *gradients), tuple(measures))
    return _Passes(Computation(sequel.written, measures), sequel, Computation([], hessians), Computation(scaled))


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


def _sample_of(margins: np.ndarray) -> bytes:
    return margins[:: len(margins) // _ROWS_COMPARED + 1].tobytes()


def _vary(margins: np.ndarray) -> bool:
    """Nearly always two rows settle it."""
    return margins[:1].tobytes() != margins[-1:].tobytes() or bool((margins != margins[:1]).any())


class Pace:
    """That of one training. It is made in the first round, whose slopes it leaves in the outputs."""

    def __init__(
        self, objective: Objective, rows: Rows, outputs: Columns, data: list[object], *, training: bool
    ) -> None:
        self.data, self.shape, self.first_margins = data, rows.scores.shape, _sample_of(rows.scores)
        trials, is_constant = Trials(objective, rows), not rows.cluster.max([_vary(rows.scores)])[0]
        is_one_training = rows.history is not None and rows.history.is_one_training
        self._noise = None
        if training and (is_constant or is_one_training):
            self._noise = trials.needed_noise(rows.scores if is_constant else _level_of(rows))
        rows = self._with_noise(rows)
        # Of a curvature that is the same on every row, and so has no array.
        self._even_totals = objective.kind.write_slopes(objective, rows, outputs, spares_even=True)
        is_curved = self._even_totals is None
        grad, own = outputs.arrays
        self._shares, self._weight = _shares(objective, rows), float(totals_of(rows, rows.weights)[0])
        own = own if is_curved else np.zeros_like(own)
        even, by_own = np.transpose([*map(self._parts, totals_of(rows, own))])
        shares = even * (1 if self._shares is None else self._shares[:, None]) + by_own * by_output(own)
        line = secants.Line(trials, rows.scores, grad, shares)
        if training and (is_constant or is_one_training):
            line.require_a_minimum(requires_a_slope=is_one_training)
        self._first_kappas: list[float] = line.curvatures().tolist()
        self._kappas = [*self._first_kappas]
        self._last = rows.scores.copy(), grad.copy()
        self._with_units = have_units(objective, width(rows.scores))
        self._passes = _passes(self._with_units, self._shares is not None, is_curved)

    def _with_noise(self, rows: Rows) -> Rows:
        return rows if self._noise is None else replace(rows, scores=rows.scores + self._noise)

    def _parts(self, own_total: float) -> tuple[float, float]:
        """D is the first times a row's share, plus the second times its own curvature. It adds up to the weight."""
        return (_EVEN_PART, (1 - _EVEN_PART) * self._weight / own_total) if own_total > 0 else (1.0, 0.0)

    def _arrays(self, rows: Rows, outputs: Columns) -> dict[str, Any]:
        (grad, own), (last_margins, last_grad) = outputs.arrays, self._last
        now = {SCORES: rows.scores, "the gradient": grad, "the own curvature": own, "the shares": self._shares}
        return now | {"the last margins": last_margins, "the last gradient": last_grad}

    def _run(
        self,
        computation: Computation,
        objective: Objective,
        rows: Rows,
        outputs: Columns,
        targets: Sequence[np.ndarray],
        **numbers: list[float],
    ) -> np.ndarray:
        parameters = {(name, k): value for name, values in numbers.items() for k, value in enumerate(values)}
        sums = computation.run(objective, rows, self._arrays(rows, outputs), parameters, columns_of(*targets))
        if sums[-1]:
            checked_weight(objective, rows)  # which names a bad margin
            raise ValueError(f"{objective.title}: the gradient or Hessian overflows. Rescale the labels or the loss")
        return sums[:-1]

    def _measure_anew(
        self, objective: Objective, rows: Rows, outputs: Columns, slopes_with: SlopesWith | None
    ) -> np.ndarray:
        """Write the slopes of rows that an earlier round has checked, and measure them."""
        try:
            if slopes_with is None:
                self._even_totals = objective.kind.write_slopes(objective, rows, outputs, spares_even=True)
                return self._run(self._passes.measuring, objective, rows, outputs, self._last)
            rider = Rider(self._passes.measuring_after_slopes, self._arrays(rows, outputs), columns_of(*self._last))
            sums = slopes_with(objective, rows, outputs, rider)
        except ValueError:
            checked_weight(objective, rows)  # a margin that has gone bad since is the likely cause
            raise
        n_measures = len(rider.sequel.summed)
        self._even_totals = sums[:-n_measures] if len(sums) > n_measures else None
        return sums[-n_measures:]

    def _advance(self, k: int, measures: list[float], is_first: bool) -> tuple[float, float, float]:
        """One output's κ for this round, and the two parts of its D."""
        own_total, change, even_squares, own_squares = measures
        even, by_own = self._parts(own_total)
        squares, last, first = even * even_squares + by_own * own_squares, self._kappas[k], self._first_kappas[k]
        met = abs(change) / squares if squares > 0 else last
        # It falls by half at most, since one flat step says little about the next.
        kappa = self._kappas[k] = first if is_first else max(met, last / 2, _LEAST_KAPPA * first)
        # As a squared error has. It allows no longer step than that error's own.
        if self._even_totals is not None and self._with_units[k]:
            kappa = max(kappa, float(self._even_totals[k]) / (self._weight or 1))
        return kappa, even, by_own

    def write(
        self,
        objective: Objective,
        rows: Rows,
        outputs: Columns,
        slopes_with: SlopesWith | None,
        *,
        training: bool,
        has_slopes: bool,
        is_first: bool,
    ) -> None:
        """It reckons in lists, since NumPy is slow on so few numbers."""
        rows, passes, with_units = self._with_noise(rows), self._passes, self._with_units
        if has_slopes:
            sums = self._run(passes.measuring, objective, rows, outputs, self._last)
        else:
            sums = self._measure_anew(objective, rows, outputs, slopes_with)
        measures = sums.reshape(len(with_units), -1).tolist()
        found = [self._advance(k, own, is_first) for k, own in enumerate(measures)]
        hessian = {"even": [kappa * even for kappa, even, _ in found], "own": [kappa * own for kappa, _, own in found]}
        factors = [1.0] * len(with_units)
        if training and self._weight > 0 and all(with_units):
            factors = [1 / kappa for kappa, _, _ in found]
        elif training and self._weight > 0:
            means = self._run(passes.summing_hessians, objective, rows, outputs, (), **hessian) / self._weight
            factors = (np.where(with_units, 1.0, np.clip(means, *_MEAN_WITHOUT_UNITS)) / means).tolist()
        paced = factors
        if training and objective.kind.paces:
            paced = [factor * pace for factor, pace in zip(factors, objective.kind.paces, strict=True)]
        self._run(passes.scaling, objective, rows, outputs, outputs.arrays, factor=factors, paced=paced, **hessian)


def _level_of(rows: Rows) -> np.ndarray:
    """Each output's mean margin, on every row."""
    means = totals_of(rows, rows.scores) / rows.cluster.sum([len(rows.labels)])
    return np.full(rows.scores.shape, means, np.float32)


def write_paced(
    objective: Objective, rows: Rows, outputs: Columns, training: bool, slopes_with: SlopesWith | None = None
) -> None:
    """The gradient and the Hessian. With no history, each call is a first round."""
    history = rows.history if training and rows.history else History(is_one_training=False)
    # Another object as soon as the labels, the weights, the groups or the per-row data have changed.
    live = rows.labels, ordered.weights_of(rows)
    stamp = rows.derived.get("stamp", object, *live, runner=ordered.runner_for(objective, rows))
    data = [stamp, *rows.groupings.values(), *rows.columns.values(), *rows.orders.values()]
    pace: Pace | None = history.state
    is_new, has_moved, vary = True, True, True
    if pace is not None:
        is_new = [*map(id, pace.data)] != [*map(id, data)] or pace.shape != rows.scores.shape
    if pace is not None and not history.is_one_training:  # another may begin, from the same margins or from a constant
        has_moved, vary = _sample_of(rows.scores) != pace.first_margins, _vary(rows.scores)
    is_new, has_moved, vary = rows.cluster.max([is_new, has_moved, vary]).tolist()
    is_new = is_new or (has_moved and not vary)
    # An error may leave it with half a round. And two would be in memory at once.
    history.state = None
    if pace is None or is_new:
        del pace
        checked_weight(objective, rows)
        pace = Pace(objective, rows, outputs, data, training=training)
    try:
        rows.stamp = pace.data
        pace.write(objective, rows, outputs, slopes_with, training=training, has_slopes=is_new, is_first=not has_moved)
    finally:
        rows.stamp = None
    history.state = pace
