"""Turns expressions over a recording's columns and parameters into formulas for the kernels."""

from collections.abc import Sequence

import numpy as np

from fastobj_kernels.loops import fused
from fastobj_kernels.scalar import Formula

from .._graph.nodes import Node, topological_order
from .._graph.programs import in_float64, program
from .recording import Recording
from .stand_ins import column

MARGIN, LABEL = column("margin"), column("y")
# Not a Python name, so no column of the user's can have it.
FLOOR, CAUTION = column("secant floor"), column("secant caution")
USUAL_SIZE, HASTE, STRETCH = column("size of the labels"), column("haste of a step"), column("stretch of a loss")
# A likelihood's terms of ln Γ grow as n ln n, and cancel to a few units. At a million, float32 would leave no digit.
_CANCELLING = ("gammaln", "betaln", "digamma")


class Compiler:
    """Compiles formulas that take the same `arguments`: the parts of `roots` that are the same on every row."""

    def __init__(
        self, recording: Recording, roots: Sequence[Node], scores: Sequence[Node] = (), *, is_wide: bool = False
    ) -> None:
        """The formulas take all the recording's scores, unless others are given."""
        self._recording, self._scores = recording, scores or recording.scores
        self._parts, self.arguments = recording.arguments(roots)
        self._in_float64 = is_wide or any(x.operation in _CANCELLING for x in topological_order(recording.formulas))
        # A loop's arguments are float32, so each then comes with what that rounds off.
        self._remainders = [column(f"remainder {index}") for index in range(len(self._parts) * self._in_float64)]
        if self._in_float64:
            with np.errstate(all="ignore"):
                remainders = np.array(self.arguments) - np.array(self.arguments, np.float32)
            self.arguments += np.where(np.isfinite(remainders), remainders, 0).tolist()

    def formula(self, *roots: Node, further: Sequence[Node] = ()) -> Formula:
        """It takes `further` inputs, such as floors, after the arguments and before the recording's columns."""
        leading, columns = [*self._scores, LABEL], map(column, self._recording.columns)
        inputs = [*leading, *self._parts, *self._remainders, *further, *columns]
        steps = program(roots, inputs)
        if self._in_float64:
            steps = in_float64(steps, range(len(leading), len(leading) + len(self._parts)))
        if len(steps.steps) <= fused.MAX_STEPS:
            return fused.formula(steps)
        from .._across.long_formula import LongFormula  # on first use, as few formulas need all that it imports

        return LongFormula(roots, inputs, len(self._scores), len(self._remainders))
