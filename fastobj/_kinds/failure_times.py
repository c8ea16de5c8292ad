"""The accelerated failure time model, in which a label is a time that may be censored on either side."""

from dataclasses import dataclass, replace

import numpy as np

from fastobj_kernels.formulas import survival
from fastobj_kernels.loops import elementwise
from fastobj_kernels.runtime.jobs import Columns

from .._data.rows import Rows
from .._fitting import search, starts
from .._fitting.surfaces import BoundFormula, SumsOfCells
from .._model.objective import Kind, Objective
from .._model.ranges import NON_NEGATIVE
from .._passes import times
from .._passes.sweep import GRADIENTS, LOSS, Sweep

# In the tails of the logistic and extreme distributions the loss is straight, and Newton's step has no bound. These
# limits leave alone what trains well with the exact Hessian, and so matches the built-in.
# A row that is this many scales from its label gets a floor under its Hessian.
_FAR_TAIL = 15.0
# Every row gets that floor if this share of the pull comes from where the loss is straight.
_STRAIGHT_SHARE = 0.1
# No leaf is longer than this many scales.
_LONGEST_STEP = 10.0


@dataclass(frozen=True, eq=False)
class FailureTimes(Kind):
    distribution: str
    scale: float

    adds_offset = True
    why_no_row_values = ""

    @property
    def longest_leaf(self) -> float | None:
        return None if self.distribution == "normal" else _LONGEST_STEP * self.scale

    def _prepared(self, objective: Objective, rows: Rows, result: str) -> tuple[Sweep, survival.FailureTimeFormulas]:
        """Labels that are all exact or censored on the right have formulas that take half the time."""
        signed = times.as_signed(objective, rows)
        formulas = survival.formulas(self.distribution, signed is None)
        if signed is not None:
            return Sweep(objective, replace(rows, labels=signed), objective.labels, result=result), formulas
        assert rows.upper is not None
        bounded = replace(rows, columns={"upper bound": rows.upper})
        return Sweep(objective, bounded, NON_NEGATIVE, result=result), formulas

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        sweep, formulas = self._prepared(objective, rows, GRADIENTS)
        tail = _FAR_TAIL
        if training:
            *_, pull, straight_pull = sweep.unchecked_sums(formulas.survey, [self.scale], 4, sample=True)
            tail = 0.0 if straight_pull > _STRAIGHT_SHARE * pull else tail
        _, gradient, _ = sweep.fitted(formulas.gradient, ())
        loop = elementwise.gradient_loop(gradient, 2, len(sweep.columns), rows.weighted)
        sweep.write(loop, [self.scale, tail, 1.0], outputs)

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        sweep, formulas = self._prepared(objective, rows, LOSS)
        return sweep.sums(formulas.loss, [self.scale])

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        sweep, formulas = self._prepared(objective, rows, LOSS)
        return sweep.values(formulas.loss, [self.scale])

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        """The loss is convex. If it has no minimum, as when every row is censored, the mean logarithm of the times."""
        sweep, formulas = self._prepared(objective, rows, LOSS)
        weight, total = sweep.sums(formulas.log_time)
        starts.require_weight(objective, weight)
        typical = total / weight - starts.mean_offset(rows)
        loss, survey = BoundFormula(formulas.loss, [self.scale]), BoundFormula(formulas.survey, [self.scale], 4)
        surface = SumsOfCells(sweep, loss, survey, is_convex=True)
        surface.units = np.array([self.scale])
        return search.best_constant(surface, [typical]).astype(np.float64)
