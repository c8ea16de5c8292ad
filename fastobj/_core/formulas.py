"""A loss's formulas, together with the kind of loop that runs them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastobj_kernels.loops import classes, elementwise
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.scalar import Formula

from .._data.arrays import width
from .._data.rows import Rows
from . import ranges
from .description import Description
from .scales import Scaling
from .sweep import Sweep

_GRADIENTS, _LOSS = "the gradient or Hessian", "the loss"


class Computable(Protocol):
    """What an objective asks of its formulas. A loss that couples rows or outputs in a new way is a new kind.

    One that reads margins only through a `Sweep` may have a true `adds_offset`, and its loops then add any offset.
    """

    def write_gradients(self, owner: Description, rows: Rows, outputs: Columns, rule: Scaling, training: bool) -> None:
        """Fill two arrays of the scores' shape with the weighted gradient and Hessian."""

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        """A row of total weights and a row of total weighted losses."""


class Formulas(NamedTuple):
    """For a loss in which each cell stands alone."""

    gradient: Formula  # (m, y, *arguments, *hessian_arguments, *floor, *row_data) -> (grad, hess)
    loss: Formula  # (m, y, *arguments, *row_data) -> loss
    arguments: Sequence[Any] = ()
    hessian_arguments: Sequence[Any] = ()

    @property
    def adds_offset(self) -> bool:
        return True

    def write_gradients(self, owner: Description, rows: Rows, outputs: Columns, rule: Scaling, training: bool) -> None:
        sweep = Sweep(owner, rows, owner.labels, result=_GRADIENTS)
        given = [*self.arguments, *self.hessian_arguments]
        gradient, arguments, factor = rule.plan(sweep, self.gradient, given, training)
        loop = elementwise.gradient_loop(sweep.fitted(gradient), len(arguments), len(sweep.columns), rows.weighted)
        sweep.write(loop, [*arguments, factor], outputs)

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        return Sweep(owner, rows, owner.labels, result=_LOSS).sums(self.loss, self.arguments)


class ClassFormulas(NamedTuple):
    """For a loss of the softmax, as `fastobj_kernels.formulas.multiclass` writes them."""

    emphasis: Formula
    loss: Formula
    gamma: float
    smoothing: float
    absolute_hessian: bool
    class_weights: Callable[[int], Sequence[float]]  # given the number of classes

    def write_gradients(self, owner: Description, rows: Rows, outputs: Columns, rule: Scaling, training: bool) -> None:
        if rows.scores.ndim == 2:  # only no rows at all come without classes
            sweep = Sweep(owner, rows, ranges.classes(width(rows.scores)), result=_GRADIENTS)
            sweep.write(classes.gradient_loop(self.emphasis, self.absolute_hessian), self._parameters(rows), outputs)

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        if rows.scores.ndim == 1:
            return np.zeros((2, 1))
        sweep = Sweep(owner, rows, ranges.classes(width(rows.scores)), result=_LOSS)
        return sweep.totals(classes.value_loop(self.loss), self._parameters(rows))

    def _parameters(self, rows: Rows) -> list[float]:
        return [self.gamma, self.smoothing, *self.class_weights(width(rows.scores))]
