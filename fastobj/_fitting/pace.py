"""The Hessian of a loss whose rows depend on each other: h = κ·D, for each output.

A tree moves many rows of a group together, so the exact diagonal says little about its step. D shares curvature out
among the rows, and κ is the curvature that was met along the last step. `docs/hessians.md` gives the rule.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from statistics import geometric_mean
from typing import Any

import numpy as np

from fastobj_kernels.runtime.jobs import Columns

from .._data.arrays import by_output, width
from .._data.rows import History, Rows
from .._graph.unrolling import SCORES
from .._model.objective import Objective
from .._passes import ordered
from .._passes.computations import Computation, columns_of
from .._passes.coupled import Rider, checked_weight
from . import scales, secants
from .coupled import Trials, have_units, shown_units, totals_of
from .kinks import StiffKinks
from .pace_passes import passes_for, shares_of

# Of D, the part that does not follow a row's own curvature.
_EVEN_PART = 0.1
# As a share of the first. Where the loss is flat, halving would otherwise end at 0.
_LEAST_KAPPA = 1e-15
# A mean Hessian in this range is that of a likelihood, for which `min_child_weight` and `lambda` are meant.
_MEAN_WITHOUT_UNITS = (0.01, 1.0)
_ROWS_COMPARED = 256
_KINKS_MEASURED_EVERY = 8

# A formula's way to write its slopes and measure them in one pass, as `CoupledFormula.write_slopes` does.
SlopesWith = Callable[[Objective, Rows, Columns, Rider], np.ndarray]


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
        shown, is_constant = shown_units(objective, rows), not rows.cluster.max([_vary(rows.scores)])[0]
        self._units, self._noise = np.nan_to_num(shown, nan=1.0).tolist(), None
        rows = self._as_seen(rows)
        if training and (is_constant or rows.is_steered):
            trials = Trials(objective, rows)
            self._noise = trials.needed_noise(rows.scores if is_constant else _level_of(rows))
        rows = self._as_seen(rows)
        self._shares, self._weight = shares_of(objective, rows), float(totals_of(rows, rows.weights)[0])
        self._kinks: StiffKinks | None = None
        if rows.history and (inherited := rows.history.inherited):
            rows.history.inherited = None
            self._resume(objective, rows, outputs, inherited)
        else:
            self._begin(objective, rows, outputs, shown, is_examined=training and (is_constant or rows.is_steered))
        self._last = rows.scores.copy(), outputs.arrays[0].copy()
        self._with_units = have_units(objective, width(rows.scores))
        self._passes = passes_for(self._with_units, self._shares is not None, self._even_totals is None)

    def _write_slopes(self, objective: Objective, rows: Rows, outputs: Columns) -> None:
        # Of a curvature that is the same on every row, and so has no array.
        self._even_totals = objective.kind.write_slopes(objective, rows, outputs, spares_even=True)

    def _line(self, objective: Objective, rows: Rows, outputs: Columns) -> secants.Line:
        self._write_slopes(objective, rows, outputs)
        grad, own = outputs.arrays
        own = own if self._even_totals is None else np.zeros_like(own)
        even, by_own = np.transpose([*map(self._parts, totals_of(rows, own))])
        shares = even * (1 if self._shares is None else self._shares[:, None]) + by_own * by_output(own)
        return secants.Line(Trials(objective, rows), rows.scores, grad, shares)

    def _begin(
        self, objective: Objective, rows: Rows, outputs: Columns, shown: np.ndarray, *, is_examined: bool
    ) -> None:
        line = self._line(objective, rows, outputs)
        if is_examined:
            line.require_a_minimum(requires_a_slope=rows.is_steered)
        if rows.is_steered and (gaps := objective.kind.kink_gaps(objective, rows)):
            self._kinks = StiffKinks.at_start(Trials(objective, rows), gaps, line.shares)
            line = self._line(objective, self._kinks.given_to(rows, gaps), outputs)
        kappas = line.curvatures()
        self._first_kappas, self._kappas, self._n_rounds = kappas.tolist(), kappas.tolist(), 0
        units = np.nan_to_num(np.where(np.isnan(shown), line.reach(kappas), shown), nan=1.0, posinf=1.0)
        self._ceiling = secants.Ceiling((secants.WIDTH * units).tolist(), kappas.tolist(), kappas.tolist())
        # At a kink the first κ may already be too high.
        self._ceiling.is_outgrown = objective.kind.coupling.has_kinks

    def stored(self) -> dict[str, Any]:
        """Plain data, from which a later training of the same model goes on."""
        return {
            "rounds": self._n_rounds,
            "first": self._first_kappas,
            "kappas": self._kappas,
            "ceiling": asdict(self._ceiling),
            "kinks": self._kinks and asdict(self._kinks),
        }

    def _resume(self, objective: Objective, rows: Rows, outputs: Columns, stored: dict[str, Any]) -> None:
        stored = copy.deepcopy(stored)  # each fold of a cross-validation has the same
        self._n_rounds, self._first_kappas, self._kappas = stored["rounds"], stored["first"], stored["kappas"]
        self._ceiling = secants.Ceiling(**stored["ceiling"])
        if stored["kinks"]:
            self._kinks = StiffKinks(**stored["kinks"])
            rows = self._kinks.given_to(rows, objective.kind.kink_gaps(objective, rows))
        self._write_slopes(objective, rows, outputs)

    def _as_seen(self, rows: Rows) -> Rows:
        rows.units = self._units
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
                self._write_slopes(objective, rows, outputs)
                return self._run(self._passes.measuring, objective, rows, outputs, self._last)
            rider = Rider(self._passes.measuring_after_slopes, self._arrays(rows, outputs), columns_of(*self._last))
            sums = slopes_with(objective, rows, outputs, rider)
        except ValueError:
            checked_weight(objective, rows)  # a margin that has gone bad since is the likely cause
            raise
        n_measures = len(rider.sequel.summed)
        self._even_totals = sums[:-n_measures] if len(sums) > n_measures else None
        return sums[-n_measures:]

    def _advance(
        self, objective: Objective, rows: Rows, sums: np.ndarray, step: np.ndarray | None, *, is_first: bool
    ) -> list[tuple[float, float, float]]:
        """Each output's κ for this round, and the two parts of its D. With the last `step`, a wide secant is taken."""
        parts, squares, met = [], [], []
        for k, measures in enumerate(sums.reshape(len(self._kappas), -1).tolist()):
            own_total, change, even_squares, own_squares = measures
            parts.append(self._parts(own_total))
            squares.append(parts[-1][0] * even_squares + parts[-1][1] * own_squares)
            met.append(abs(change) / squares[-1] if squares[-1] > 0 else self._kappas[k])
        if is_first:
            self._kappas = [*self._first_kappas]
        elif any(squares):
            self._n_rounds += 1
            if step is not None:
                self._ceiling.measure(Trials(objective, rows), step, squares, met, self._n_rounds)
            for k, (last, first) in enumerate(zip(self._kappas, self._first_kappas, strict=True)):
                # It falls by half at most, since one flat step says little about the next.
                self._kappas[k] = self._ceiling.applied(k, met[k], max(last / 2, _LEAST_KAPPA * first))
        kappas = [*self._kappas]
        for k, has_units in enumerate(self._with_units):
            # As a squared error has. It allows no longer step than that error's own.
            if self._even_totals is not None and has_units:
                kappas[k] = max(kappas[k], float(self._even_totals[k]) / (self._weight or 1))
        return [(kappa, *own) for kappa, own in zip(kappas, parts, strict=True)]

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
        rows, passes, with_units, step = self._as_seen(rows), self._passes, self._with_units, None
        if self._kinks:
            gaps = objective.kind.kink_gaps(objective, rows)
            if not has_slopes:
                self._kinks.follow(gaps, geometric_mean(self._kappas))
            rows = self._kinks.given_to(rows, gaps)
        if has_slopes:
            sums = self._run(passes.measuring, objective, rows, outputs, self._last)
        else:
            step = rows.scores - self._last[0] if self._ceiling.is_due(self._n_rounds + 1) else None
            sums = self._measure_anew(objective, rows, outputs, slopes_with)
        found = self._advance(objective, rows, sums, step, is_first=is_first)
        hessian = {"even": [kappa * even for kappa, even, _ in found], "own": [kappa * own for kappa, _, own in found]}
        rate = rows.history.learning_rate if rows.history else None
        hessian["pull"] = [1 / scales.haste_at(rate)] * len(with_units)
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
        if self._kinks and (self._n_rounds < 3 or self._n_rounds % _KINKS_MEASURED_EVERY == 0):
            stiffness = by_output(outputs.arrays[1]) / (np.array(paced) * (rate or 1))
            self._kinks.measure(Trials(objective, rows), gaps, stiffness, geometric_mean(self._kappas))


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
        rows.stamp = rows.units = None
    history.state = pace
