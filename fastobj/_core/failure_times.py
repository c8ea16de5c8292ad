"""The accelerated failure time model as a loss's formulas, and its start."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastobj_kernels.formulas import survival
from fastobj_kernels.loops import elementwise
from fastobj_kernels.runtime.jobs import Columns

from .._data.rows import Rows
from . import intercept, minima, times
from .description import Description
from .objective import Objective
from .ranges import NON_NEGATIVE
from .scales import Scaling
from .sweep import Sweep

# In the tails of the logistic and extreme distributions the loss is straight, and Newton's step has no bound. These
# limits leave alone what trains well with the exact Hessian, and so matches the built-in.
# A row that is this many scales from its label gets a floor under its Hessian.
_FAR_TAIL = 15.0
# Every row gets that floor if this share of the pull comes from where the loss is straight.
_STRAIGHT_SHARE = 0.1
# No leaf is longer than this many scales.
LONGEST_STEP = 10.0


class FailureTimes(NamedTuple):
    distribution: str
    scale: float

    @property
    def adds_offset(self) -> bool:
        return True

    def prepared(self, owner: Description, rows: Rows, result: str) -> tuple[Sweep, survival.Formulas]:
        """Labels that are all exact or censored on the right have formulas that take half the time."""
        signed = times.as_signed(owner, rows)
        formulas = survival.formulas(self.distribution, signed is None)
        if signed is not None:
            return Sweep(owner, replace(rows, labels=signed), owner.labels, result=result), formulas
        assert rows.upper is not None
        return Sweep(owner, replace(rows, columns={"upper bound": rows.upper}), NON_NEGATIVE, result=result), formulas

    def write_gradients(self, owner: Description, rows: Rows, outputs: Columns, rule: Scaling, training: bool) -> None:
        sweep, formulas = self.prepared(owner, rows, "the gradient or Hessian")
        tail = _FAR_TAIL
        if training:
            *_, pull, straight_pull = sweep.unchecked_sums(formulas.survey, [self.scale], 4, sample=True)
            tail = 0.0 if straight_pull > _STRAIGHT_SHARE * pull else tail
        loop = elementwise.gradient_loop(sweep.fitted(formulas.gradient), 2, len(sweep.columns), rows.weighted)
        sweep.write(loop, [self.scale, tail, 1.0], outputs)

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        sweep, formulas = self.prepared(owner, rows, "the loss")
        return sweep.sums(formulas.loss, [self.scale])


def start(objective: Objective, rows: Rows) -> np.ndarray:
    """The loss is convex. If it has no minimum, as when every row is censored, the mean logarithm of the times."""
    model = objective.formulas
    assert isinstance(model, FailureTimes)
    sweep, formulas = model.prepared(objective, rows, "the loss")
    weight, total = sweep.sums(formulas.log_time)
    intercept.require_weight(objective, weight)
    typical = total / weight - intercept.mean_offset(rows)

    def slope_and_curvature(margin: float) -> np.ndarray:
        at_margin = Sweep(objective, sweep.rows.at(margin), sweep.labels)
        return at_margin.unchecked_sums(formulas.survey, [model.scale], 4)[1:3, 0]

    def slope(margins: np.ndarray) -> np.ndarray:
        return slope_and_curvature(float(margins[0]))[:1]

    reach = intercept.reach_of(objective.link, rows, typical)
    found = np.array([minima.newton(slope_and_curvature, float(typical[0]), model.scale, reach)])
    if np.isnan(found[0]):  # where the loss is exponential, each of Newton's steps is only one scale long
        found = minima.descend(slope, typical, np.array([model.scale]), reach)
        # A slope that has only faded away is no minimum.
        if np.isnan(found[0]) or not slope(found - model.scale)[0] < 0 < slope(found + model.scale)[0]:
            return typical
    return found.astype(np.float64)
