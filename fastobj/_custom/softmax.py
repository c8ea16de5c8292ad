"""A recorded loss of the softmax as kernel formulas."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from fastobj_kernels.loops import staged
from fastobj_kernels.loops.elementwise import LABELS, SCORES, SHARED_COLUMNS, WEIGHTS
from fastobj_kernels.loops.staged import Place
from fastobj_kernels.runtime.compiler import Loop
from fastobj_kernels.runtime.jobs import Columns

from .._core import intercept, ranges
from .._core.description import Description
from .._core.objective import Objective
from .._core.scales import Scaling
from .._core.sweep import Sweep, ratio
from .._data.arrays import width
from .._data.rows import Rows
from .._graph import classwise
from .._graph.algebra import ZERO, add, multiply
from .._graph.nodes import Node, node, ordered
from .._graph.stages import Stages
from .compiling import LABEL
from .hessians import by_rule
from .recording import Recording
from .stand_ins import column
from .symbols import UnsupportedCode

_WEIGHT, _FACTOR = column("row weight"), column("factor c")
# With its derivatives. Each stage is one fused loop, whose time to compile grows faster than its length.
_MAX_NODES = 3000
# Of a row's Hessians together, where all classes are equally likely. Cross-entropy has 1 to 2.
_LEAST_HESSIAN = 0.5


def _residue(*tables: Node) -> Node:
    """0 on a row where all their values are finite, and else NaN. `multiply` would simplify it away."""
    return classwise.total(reduce(add, (node("multiply", "float32", ZERO, x) for x in tables)), None)


class _Pass:
    """One compiled loop: a value for each row, and any outputs."""

    def __init__(self, recording: Recording, result: Node, *outputs: Node) -> None:
        places = {classwise.MARGINS: Place("planes", SCORES), LABEL: Place("column", LABELS)}
        places[_WEIGHT] = Place("column", WEIGHTS)
        for position, name in enumerate(recording.columns, SHARED_COLUMNS):
            places |= {column(name): Place("column", position), classwise.by_class(name): Place("planes", position)}
        parts, self._arguments = recording.arguments([result, *outputs, *Stages.NUMBERS])
        places |= {x: Place("parameter", position) for position, x in enumerate([_FACTOR, *parts])}
        self._stages = Stages(result, dict(enumerate(outputs, SHARED_COLUMNS + len(recording.columns))), places)
        self._sums_up = not outputs

    def on(self, rows: Rows, factor: float = 1.0) -> tuple[Loop, list[Any]]:
        """The loop, and its parameters."""
        loop = staged.loop(self._stages.staged, width(rows.scores), sums_up=self._sums_up)
        return loop, [self._stages.constants.ctypes.data, factor, *self._arguments]


class SoftmaxFormulas:
    def __init__(self, recording: Recording, rule: str) -> None:
        (value,) = recording.formulas
        try:
            derivatives = classwise.Derivatives(value)
        except classwise.TooDeep:
            raise UnsupportedCode(
                f"{recording.name}: the predictions pass through two matrices, with other operations between them. "
                "That cannot be compiled"
            ) from None
        self.gradient, hessian = derivatives.gradient, by_rule(rule, derivatives.gradient, derivatives.diagonal)
        if len(ordered([self.gradient, hessian])) > _MAX_NODES:
            raise UnsupportedCode(
                f"{recording.name}: with its derivatives the formula has more than {_MAX_NODES:,} operations, the "
                "limit for a softmax. In place of a loop, multiply by a constant vector or matrix"
            )
        outputs = [multiply(multiply(_FACTOR, _WEIGHT), x) for x in (self.gradient, hessian)]
        self._recording, self._rescales = recording, rule == "auto"
        self._gradients = _Pass(recording, _residue(classwise.MARGINS, *outputs), *outputs)
        self._value = _Pass(recording, add(value, _residue(classwise.MARGINS)))
        self._hessians = _Pass(recording, classwise.total(hessian, None))
        self._narrow = {x.value for x in ordered([value]) if x.operation == "column"} & {*recording.columns}

    def write_gradients(self, owner: Description, rows: Rows, outputs: Columns, rule: Scaling, training: bool) -> None:
        if rows.scores.ndim == 2:  # only no rows at all come without classes
            sweep = self._sweep(owner, rows, "the gradient or Hessian")
            factor = self._factor(owner, rows) if training and self._rescales else 1.0
            sweep.write(*self._gradients.on(rows, factor), outputs)

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        if rows.scores.ndim == 1:
            return np.zeros((2, 1))
        return self._sweep(owner, rows, "the loss").totals(*self._value.on(rows))

    def count(self, sweep: Sweep, flag: Node) -> float:
        """The weighted number of rows on which it is 1 for some class."""
        counter = _Pass(self._recording, classwise.largest(flag, None))
        return float(sweep.unchecked_totals(*counter.on(sweep.rows))[1, 0])

    def _factor(self, owner: Description, rows: Rows) -> float:
        """From the loss's own size, and not from the model's progress: a fit that is nearly perfect should end."""
        level = replace(rows, offset=None).at(np.zeros(width(rows.scores)))
        weight, total = self._sweep(owner, level, "").unchecked_totals(*self._hessians.on(rows), sample=True)[:, 0]
        mean = ratio(total, weight)
        return float(_LEAST_HESSIAN / mean) if 1e-36 < mean < _LEAST_HESSIAN else 1.0

    def _sweep(self, owner: Description, rows: Rows, result: str) -> Sweep:
        n_classes = width(rows.scores)
        if n_classes < self._recording.least_classes:
            raise ValueError(
                f"{owner.title}: the function reads a column that needs {self._recording.least_classes} classes, "
                f"but there are {n_classes}"
            )
        for name in owner.class_columns:
            if (found := width(rows.columns[name])) != n_classes or name in self._narrow:
                raise ValueError(
                    f"{owner.title}: the function uses the per-row column {name!r} as if it had a value for each of "
                    f"the {n_classes} classes, and it has {found}. If it has one for each row, write {name}[:, None]; "
                    "and use it in one way throughout"
                )
        return Sweep(owner, rows, ranges.classes(n_classes), result=result)


def at_class_shares(objective: Objective, rows: Rows) -> np.ndarray:
    """Not at the best constant, which for a cost is one certain class, where no gradient is left."""
    totals = intercept.class_totals(objective, replace(rows, offset=None, columns={}))
    intercept.require_weight(objective, totals)
    return objective.link.invert(totals / totals.sum()) - intercept.mean_offset(rows)
