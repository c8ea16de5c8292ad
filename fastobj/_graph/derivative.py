"""Symbolic differentiation.

It runs forwards, so a `where` chooses between finished derivatives, and a NaN in the branch not taken
goes no further.
"""

from collections.abc import Callable

from .algebra import ONE, ZERO
from .nodes import Node, topological_order
from .operations import OPERATIONS


def derivative(root: Node, variable: Node, is_held: Callable[[Node], bool] = ().__contains__) -> Node:
    """Nodes that are held count as constants, unless one is the variable."""
    slopes = {variable: ONE}
    for f in topological_order([root], is_held):
        if f is variable:
            continue
        inner = [] if is_held(f) else [slopes[operand] for operand in f.operands]
        if f.dtype == "bool" or all(slope is ZERO for slope in inner):
            slopes[f] = ZERO
        elif rule := OPERATIONS[f.operation].derivative:
            slopes[f] = rule(f, *f.operands, *inner)
        else:
            raise NotImplementedError(f"no derivative rule for {f.operation}")
    return slopes[root]
