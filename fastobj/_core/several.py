"""Several outputs for one label: the formulas of such a loss, and the factors that it trains with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.loops import several
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.scalar import Formula

from .._data.arrays import width
from .._data.rows import Rows
from . import scales
from .description import Description
from .sweep import JointSweep, Sweep, ratio

# Of the gradient of a spread or a shape. At full pace it shrinks to the training residuals before the centre is learnt.
SLOW = 0.25
# A likelihood's split gains the factor c times its chi-square, and XGBoost drops any gain below 1e-6.
_LEAST_FACTOR = 1e-6
# An output that has ceased to matter, such as the share of zeros where there are none, must be let to come to rest.
_MOST_FACTOR_WITHOUT_UNITS = 1e4


class LocationFloor(NamedTuple):
    """The floor under a location's distance from its label. Its formulas take that margin alone."""

    output: int
    floor: scales.Floor
    arguments: Sequence[Any]


def _of_output(rows: Rows, output: int) -> Rows:
    """An offset goes to the first alone."""
    return replace(rows, scores=rows.scores[:, output], offset=rows.offset if output == 0 else None)


class JointFormulas(NamedTuple):
    derivatives: Formula  # (*margins, y, *arguments, *floors, *row_data) -> (*gradients, *hessians)
    loss: Formula  # (*margins, y, *arguments, *row_data) -> loss
    # For each output: whether it is measured as the label is, and what training multiplies its gradient by.
    locations: Sequence[bool]
    paces: Sequence[float]
    arguments: Sequence[Any] = ()
    floors: Sequence[LocationFloor] = ()

    @property
    def adds_offset(self) -> bool:
        return True

    def write_gradients(
        self, owner: Description, rows: Rows, outputs: Columns, rule: scales.Scaling, training: bool
    ) -> None:
        sweep, arguments = self._prepared(owner, rows)
        count = len(self.paces)
        factors = self._factors(sweep, arguments) if training else [1.0] * (2 * count)
        form = count, len(arguments), len(sweep.columns), rows.weighted, rows.scores.flags.c_contiguous
        loop = several.gradient_loop(sweep.fitted(self.derivatives), *form)
        sweep.write(loop, [*arguments, *factors], outputs)

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        return JointSweep(owner, rows, owner.labels, result="the loss").sums(self.loss, self.arguments)

    def mean_loss(self, owner: Description, rows: Rows, *, sample: bool) -> float:
        """For a search: infinite where a row is bad."""
        weight, total = JointSweep(owner, rows, owner.labels).unchecked_sums(self.loss, self.arguments, sample=sample)
        return float(np.nan_to_num(ratio(total, weight)[0], nan=np.inf, posinf=np.inf, neginf=np.inf))

    def means(self, owner: Description, rows: Rows, *, sample: bool = False, checked: bool = False) -> np.ndarray:
        """A row of mean gradients, and a row of mean Hessians."""
        sweep, arguments = self._prepared(owner, rows)
        call = self.derivatives, arguments, 2 * len(self.paces)
        sums = sweep.sums(*call) if checked else sweep.unchecked_sums(*call, sample=sample)
        return ratio(sums[1:], sums[0]).reshape(2, -1)

    def _prepared(self, owner: Description, rows: Rows) -> tuple[Sweep, list[Any]]:
        floors = [
            scales.floor_alone(Sweep(owner, _of_output(rows, output), owner.labels), floor, given)
            for output, floor, given in self.floors
        ]
        return JointSweep(owner, rows, owner.labels, result="the gradient or Hessian"), [*self.arguments, *floors]

    def _factors(self, sweep: Sweep, arguments: Sequence[Any]) -> list[float]:
        """Those of the gradients, then those of the Hessians, which bring each output's mean Hessian to 1."""
        count = width(sweep.rows.scores)
        means = scales.typical(sweep, self.derivatives, arguments, 2 * count, needed=count).means[count:]
        factors = []
        for output, ((mean,), is_location) in enumerate(zip(means, self.locations, strict=True)):
            factor = max(scales.factors_of([mean], scales.UNIT_MEAN), _LEAST_FACTOR)
            factors.append(factor if is_location or output == 0 else min(factor, _MOST_FACTOR_WITHOUT_UNITS))
        return [factor * pace for factor, pace in zip(factors, self.paces, strict=True)] + factors
