"""The Hessian of a loss whose rows depend on each other: h = κ·D, for each output.

A tree moves many rows of a group together, so the exact diagonal says little about its step. D shares curvature out
among the rows, and κ is the curvature that was met along the last step. `docs/contributing/hessians.md` gives the rule.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from statistics import geometric_mean
from typing import Any

import numpy as np

from fastobj_kernels.runtime.jobs import Columns

from .._data.arrays import by_output, width
from .._data.rows import Rows
from .._fitting import scales
from .._fitting.trials import Trials, have_units, shown_units, totals_of
from .._model.objective import DerivativeOptions, History, Objective
from .._passes import ordered
from . import secants
from .computations import Computation, columns_of
from .formula import BoundEpilogue, checked_weight
from .hessian_passes import passes_for, shares_of
from .kinks import StiffKinks
from .unrolling import SCORES

# Of D, the part that does not follow a row's own curvature.
_EVEN_PART = 0.1
# As a share of the first. Where the loss is flat, halving would otherwise end at 0.
_LEAST_KAPPA = 1e-15
# A mean Hessian in this range is that of a likelihood, for which `min_child_weight` and `lambda` are meant.
_MEAN_WITHOUT_UNITS = (0.01, 1.0)
_ROWS_COMPARED = 256
_KINKS_MEASURED_EVERY = 8

# A formula's way to write its derivatives, and to run an epilogue in the same pass. It returns their sums.
FusedDerivatives = Callable[[Objective, Rows, Columns, DerivativeOptions, BoundEpilogue], np.ndarray]


def _sample_of(margins: np.ndarray) -> bytes:
    return margins[:: len(margins) // _ROWS_COMPARED + 1].tobytes()


def _vary(margins: np.ndarray) -> bool:
    """Nearly always two rows settle it."""
    return margins[:1].tobytes() != margins[-1:].tobytes() or bool((margins != margins[:1]).any())


class RunningHessian:
    """The Hessian of one training. It is made in the first round, whose derivatives it leaves in the outputs."""

    def __init__(
        self, objective: Objective, rows: Rows, outputs: Columns, history: History, version: object, *, training: bool
    ) -> None:
        self.version, self.first_margins, self._shape = version, _sample_of(rows.scores), rows.scores.shape
        shown, is_constant = shown_units(objective, rows), not rows.cluster.any(_vary(rows.scores))
        self._options = DerivativeOptions(np.nan_to_num(shown, nan=1.0).tolist())
        self._noise, is_examined = None, training and (is_constant or objective.is_steered)
        if is_examined:
            trials = Trials(objective, rows, self._options)
            self._noise = trials.needed_noise(rows.scores if is_constant else _level_of(rows))
        rows = self._with_noise(rows)
        self._shares, self._weight = shares_of(objective, rows), float(totals_of(rows, rows.weights)[0])
        self._kinks: StiffKinks | None = None
        if inherited := history.inherited:
            history.inherited = None
            self._resume(objective, rows, outputs, inherited)
        else:
            self._begin(objective, rows, outputs, shown, is_examined=is_examined)
        self._last = rows.scores.copy(), outputs.arrays[0].copy()
        self._with_units = have_units(objective, width(rows.scores))
        self._passes = passes_for(self._with_units, self._shares is not None, self._even_totals is None)

    def serves(self, rows: Rows, version: object) -> bool:
        return version is self.version and rows.scores.shape == self._shape

    def _use_kinks(self, kinks: StiffKinks, gaps: dict[Any, np.ndarray]) -> None:
        self._kinks, self._options = kinks, self._options._replace(kink_slopes=kinks.by_formula(gaps))

    def _write_derivatives(self, objective: Objective, rows: Rows, outputs: Columns) -> None:
        options = self._options._replace(omits_constant_curvature=True)
        self._even_totals = objective.kind.write_derivatives(objective, rows, outputs, options)

    def _line(self, objective: Objective, rows: Rows, outputs: Columns) -> secants.Line:
        self._write_derivatives(objective, rows, outputs)
        grad, own = outputs.arrays
        own = own if self._even_totals is None else np.zeros_like(own)
        even, by_own = np.transpose([*map(self._parts, totals_of(rows, own))])
        shares = even * (1 if self._shares is None else self._shares[:, None]) + by_own * by_output(own)
        return secants.Line(Trials(objective, rows, self._options), rows.scores, grad, shares)

    def _begin(
        self, objective: Objective, rows: Rows, outputs: Columns, shown: np.ndarray, *, is_examined: bool
    ) -> None:
        line = self._line(objective, rows, outputs)
        if is_examined:
            line.require_a_minimum(requires_a_gradient=objective.is_steered)
        if objective.is_steered and (gaps := objective.kind.kink_gaps(objective, rows)):
            self._use_kinks(StiffKinks.at_start(Trials(objective, rows, self._options), gaps, line.shares), gaps)
            line = self._line(objective, rows, outputs)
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
            self._use_kinks(StiffKinks(**stored["kinks"]), objective.kind.kink_gaps(objective, rows))
        self._write_derivatives(objective, rows, outputs)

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
        self, objective: Objective, rows: Rows, outputs: Columns, fused: FusedDerivatives | None
    ) -> np.ndarray:
        """Write the derivatives of rows that an earlier round has checked, and measure them."""
        try:
            if fused is None:
                self._write_derivatives(objective, rows, outputs)
                return self._run(self._passes.measuring, objective, rows, outputs, self._last)
            bound = BoundEpilogue(
                self._passes.measuring_as_epilogue, self._arrays(rows, outputs), columns_of(*self._last)
            )
            sums = fused(objective, rows, outputs, self._options._replace(omits_constant_curvature=True), bound)
        except ValueError:
            checked_weight(objective, rows)  # a margin that has gone bad since is the likely cause
            raise
        n_measures = len(bound.epilogue.summed)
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
                self._ceiling.measure(Trials(objective, rows, self._options), step, squares, met, self._n_rounds)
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
        fused: FusedDerivatives | None,
        *,
        rate: float,
        training: bool,
        has_derivatives: bool,
        is_first: bool,
    ) -> None:
        """Write one round's pair. This reckons in lists, since NumPy is slow on so few numbers."""
        rows, passes, with_units, step = self._with_noise(rows), self._passes, self._with_units, None
        if self._kinks:
            gaps = objective.kind.kink_gaps(objective, rows)
            if not has_derivatives:
                self._kinks.follow(gaps, geometric_mean(self._kappas))
            self._use_kinks(self._kinks, gaps)
        if has_derivatives:
            sums = self._run(passes.measuring, objective, rows, outputs, self._last)
        else:
            step = rows.scores - self._last[0] if self._ceiling.is_due(self._n_rounds + 1) else None
            sums = self._measure_anew(objective, rows, outputs, fused)
        found = self._advance(objective, rows, sums, step, is_first=is_first)
        hessian = {"even": [kappa * even for kappa, even, _ in found], "own": [kappa * own for kappa, _, own in found]}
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
            self._kinks.measure(Trials(objective, rows, self._options), gaps, stiffness, geometric_mean(self._kappas))


def _level_of(rows: Rows) -> np.ndarray:
    """Each output's mean margin, on every row."""
    means = totals_of(rows, rows.scores) / rows.cluster.sum([len(rows.labels)])
    return np.full(rows.scores.shape, means, np.float32)


def write(
    objective: Objective, rows: Rows, outputs: Columns, training: bool, fused: FusedDerivatives | None = None
) -> None:
    """Write the gradient and the Hessian. A call on arrays, or one that is not for training, is a first round."""
    history = (objective.history or rows.derived.get("the user's own loop", History)) if training else History()
    # Another object as soon as the labels, the weights, the groups or the per-row data have changed.
    live, runner = (rows.labels, ordered.weights_of(rows)), ordered.runner_for(objective, rows)
    fixed = [*rows.groupings.values(), *rows.columns.values(), *rows.orders.values()]
    version = rows.derived.get("version", object, *live, fixed=fixed, runner=runner)
    # An error may leave it with half a round, so the history is without it until this one has ended.
    hessian, history.state = history.state, None
    is_new, is_first = hessian is None or not hessian.serves(rows, version), False
    if objective.is_steered:
        is_new = rows.cluster.any(is_new)
    else:
        is_new, is_first = _in_own_loop(hessian, rows, is_new)
    if is_new:
        del hessian  # or two would be in memory at once
        checked_weight(objective, rows)
        hessian = RunningHessian(objective, rows, outputs, history, version, training=training)
    try:
        rows.version = version
        this_round = {"training": training, "has_derivatives": is_new, "is_first": is_first}
        hessian.write(objective, rows, outputs, fused, rate=history.learning_rate, **this_round)
    finally:
        rows.version = None
    history.state = hessian


def _in_own_loop(hessian: RunningHessian | None, rows: Rows, is_new: bool) -> tuple[bool, bool]:
    """Whether to begin anew, and whether these are the first round's margins again.

    Nothing tells a plain function that another training has begun. It has if the margins are those, or all equal.
    """
    has_moved = hessian is None or _sample_of(rows.scores) != hessian.first_margins
    is_new, has_moved, vary = rows.cluster.max([is_new, has_moved, hessian is None or _vary(rows.scores)]).tolist()
    return bool(is_new or (has_moved and not vary)), not has_moved
