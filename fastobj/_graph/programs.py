"""Translates a graph into a program for the kernels."""

from collections.abc import Sequence

from fastobj_kernels.loops.fused import Program, Step

from .nodes import Node, ordered
from .operations import OPERATIONS


def program(roots: Sequence[Node], inputs: Sequence[Node], nodes: Sequence[Node] = ()) -> Program:
    """The steps that compute the roots from the inputs, which may be any nodes. `nodes` spares `ordered`."""
    positions = {given: position for position, given in enumerate(inputs)}
    steps, rows = [], dict[Node, int]()
    for row, current in enumerate(nodes or ordered(roots, positions.__contains__)):
        rows[current] = row
        if current in positions:
            steps.append(Step("input", current.dtype, (positions[current],)))
        elif current.operation == "cast":
            steps.append(Step("cast", current.dtype, (rows[current.operands[0]],)))
        else:
            operands = tuple([rows[x] for x in current.operands])
            steps.append(Step(OPERATIONS[current.operation].emit, current.dtype, operands))
    return Program(tuple(steps), tuple([rows[root] for root in roots]))
