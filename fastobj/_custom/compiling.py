"""Turns expressions over a recording's columns and parameters into formulas for the kernels."""

from collections.abc import Sequence

from fastobj_kernels.loops import stepwise
from fastobj_kernels.scalar import Formula

from .._graph.nodes import Node
from .._graph.programs import program
from .recording import Recording
from .stand_ins import column

MARGIN, LABEL = column("margin"), column("y")
# Not a Python name, so no column of the user's can have it.
FLOOR = column("secant floor")


class Compiler:
    """For formulas that take the same `arguments`: the values of all that is the same on every row in `roots`."""

    def __init__(self, recording: Recording, roots: Sequence[Node], scores: Sequence[Node] = ()) -> None:
        """The formulas take all the recording's scores, unless others are given."""
        self._recording, self._scores = recording, scores or recording.scores
        self._parts, self.arguments = recording.arguments(roots)

    def formula(self, *roots: Node, floors: Sequence[Node] = ()) -> Formula:
        columns = map(column, self._recording.columns)
        return stepwise.formula(program(roots, [*self._scores, LABEL, *self._parts, *floors, *columns]))
