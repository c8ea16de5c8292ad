"""Translates a graph into a program for the kernels."""

import operator
from collections.abc import Sequence

from fastobj_kernels.loops.fused import Program, Step

from .nodes import Node, topological_order
from .operations import OPERATIONS


def program(roots: Sequence[Node], inputs: Sequence[Node], nodes: Sequence[Node] = ()) -> Program:
    """The steps that compute the roots from the inputs, which may be any nodes. `nodes` spares `ordered`."""
    positions = {given: position for position, given in enumerate(inputs)}
    steps, rows = [], dict[Node, int]()
    for row, current in enumerate(nodes or topological_order(roots, positions.__contains__)):
        rows[current] = row
        if current in positions:
            steps.append(Step("input", current.dtype, (positions[current],)))
        elif current.operation == "cast":
            steps.append(Step("cast", current.dtype, (rows[current.operands[0]],)))
        else:
            operands = tuple([rows[x] for x in current.operands])
            steps.append(Step(OPERATIONS[current.operation].emit, current.dtype, operands))
    return Program(tuple(steps), tuple([rows[root] for root in roots]))


def widened(narrow: Program) -> Program:
    """The program with float64 wherever it has float32."""
    steps = (step._replace(dtype="float64") if step.dtype == "float32" else step for step in narrow.steps)
    return Program(tuple(steps), narrow.results)


def in_float64(narrow: Program, split: range) -> Program:
    """The same float32 inputs and results, with float64 between them.

    Each input in `split` has a second part, which is added to it. Those parts are the inputs that follow the range.
    """
    steps: list[Step] = []
    rows: list[int] = []
    for operation, dtype, operands in narrow.steps:
        wide = "float64" if dtype == "float32" else dtype
        steps.append(Step(operation, wide, operands if operation == "input" else tuple(rows[row] for row in operands)))
        if operation == "input" and operands[0] in split and wide == "float64":
            steps.append(Step("input", wide, (operands[0] + len(split),)))
            steps.append(Step(operator.add, wide, (len(steps) - 2, len(steps) - 1)))
        rows.append(len(steps) - 1)
    results = [Step("cast", "float32", (rows[row],)) for row in narrow.results]
    return Program((*steps, *results), tuple(range(len(steps), len(steps) + len(results))))
