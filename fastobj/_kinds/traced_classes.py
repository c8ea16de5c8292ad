"""Losses of the softmax that a user has written, which run in stages over the classes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.loops import traced_classes
from fastobj_kernels.runtime.compiler import Loop
from fastobj_kernels.runtime.jobs import Columns

from .._data.arrays import ratio, width
from .._data.rows import Rows
from .._fitting import search, starts
from .._graph.class_passes import Stages
from .._model import ranges
from .._model.description import Description
from .._model.objective import Kind, Objective
from .._passes.sweep import GRADIENTS, LOSS, Sweep

# Of a row's Hessians together, where all classes are equally likely. Cross-entropy has 1 to 2.
_LEAST_HESSIAN = 0.5


class StagedFormula(NamedTuple):
    """One compiled loop. It writes outputs, or else sums up a value for each row."""

    stages: Stages
    arguments: Sequence[float]
    sums_up: bool

    def on(self, rows: Rows, factor: float = 1.0) -> tuple[Loop, list[Any]]:
        """The loop, and its parameters."""
        loop = traced_classes.loop(self.stages.staged, width(rows.scores), sums_up=self.sums_up)
        return loop, [self.stages.constants.ctypes.data, factor, *self.arguments]


class ClassNeeds(NamedTuple):
    """What a formula demands of the rows' shapes."""

    # The fewest classes that its single columns need.
    least_classes: int
    # The per-row columns that it reads as one value for each row.
    narrow_columns: Collection[str]

    def sweep(self, owner: Description, rows: Rows, result: str) -> Sweep:
        n_classes = width(rows.scores)
        if n_classes < self.least_classes:
            raise ValueError(
                f"{owner.title}: the function reads a column that needs {self.least_classes} classes, "
                f"but there are {n_classes}"
            )
        for name in owner.class_columns:
            if (found := width(rows.columns[name])) != n_classes or name in self.narrow_columns:
                raise ValueError(
                    f"{owner.title}: the function uses the per-row column {name!r} as if it had a value for each "
                    f"of the {n_classes} classes, and it has {found}. If it has one for each row, write "
                    f"{name}[:, None]; and use it in one way throughout"
                )
        return Sweep(owner, rows, ranges.classes(n_classes), result=result)


@dataclass(frozen=True, kw_only=True, eq=False)
class TracedClasses(Kind):
    gradients: StagedFormula
    loss: StagedFormula
    # Writes a row's loss for each of its classes.
    row_values: StagedFormula
    # The sum of a row's Hessians, from which training takes the factor c. None leaves them as they are.
    total_hessian: StagedFormula | None
    needs: ClassNeeds

    has_d2 = True
    why_no_row_values = ""

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        if rows.scores.ndim == 2:  # only no rows at all come without classes
            sweep = self.needs.sweep(objective, rows, GRADIENTS)
            sweep.write(*self.gradients.on(rows, self.hessian_factor(objective, rows) if training else 1.0), outputs)

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        if rows.scores.ndim == 1:
            return np.zeros((2, 1))
        return self.needs.sweep(objective, rows, LOSS).totals(*self.loss.on(rows))

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        values = np.empty(rows.scores.shape, np.float32)
        self.needs.sweep(objective, rows, LOSS).write(*self.row_values.on(rows), Columns([values]))
        return values[:, 0]

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        return search.of_a_formula(objective, rows, starts.at_class_shares(objective, rows))

    def hessian_factor(self, objective: Objective, rows: Rows) -> float:
        """From the loss's own size, and not from the model's progress: a fit that is nearly perfect should end."""
        if self.total_hessian is None:
            return 1.0
        level = replace(rows, offset=None).at(np.zeros(width(rows.scores)))
        sweep = self.needs.sweep(objective, level, GRADIENTS)
        weight, total = sweep.unchecked_totals(*self.total_hessian.on(rows), sample=True)[:, 0]
        mean = ratio(total, weight)
        return float(_LEAST_HESSIAN / mean) if 1e-36 < mean < _LEAST_HESSIAN else 1.0
