"""Turns expressions over a recording's columns and parameters into formulas for the kernels."""

from collections.abc import Sequence

from fastobj_kernels.loops import stepwise
from fastobj_kernels.scalar import Formula

from .._graph.nodes import Node
from .._graph.programs import program
from .recording import Recording, column

MARGIN, LABEL = column("margin"), column("y")
# Not a Python name, so no column of the user's can have it.
FLOOR = column("secant floor")


class Compiler:
    """For formulas that take the same `arguments`: the values of all that is the same on every row in `roots`."""

    def __init__(self, recording: Recording, roots: Sequence[Node]) -> None:
        self._recording = recording
        self._parts, self.arguments = recording.arguments(roots)

    def formula(self, *roots: Node, takes_floor: bool = False) -> Formula:
        scores, columns = column(self._recording.score), map(column, self._recording.columns)
        return stepwise.formula(program(roots, [scores, LABEL, *self._parts, *[FLOOR] * takes_floor, *columns]))
