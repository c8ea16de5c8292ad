"""Symbolic differentiation.

It runs forwards, so a `where` chooses between finished derivatives, and a NaN in the branch not taken
goes no further.
"""

from .algebra import ONE, ZERO
from .nodes import Node, ordered
from .operations import OPERATIONS


def derivative(root: Node, variable: Node) -> Node:
    slopes = {variable: ONE}
    for f in ordered([root]):
        if f is variable:
            continue
        inner = [slopes[operand] for operand in f.operands]
        if f.dtype == "bool" or all(slope is ZERO for slope in inner):
            slopes[f] = ZERO
        elif rule := OPERATIONS[f.operation].derivative:
            slopes[f] = rule(f, *f.operands, *inner)
        else:
            raise NotImplementedError(f"no derivative rule for {f.operation}")
    return slopes[root]
