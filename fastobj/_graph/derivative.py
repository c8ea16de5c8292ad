"""Symbolic differentiation.

It runs forwards, so a `where` chooses between finished derivatives, and a NaN in the branch not taken
goes no further.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType

from .algebra import ONE, ZERO
from .nodes import Node, topological_order
from .operations import OPERATIONS
from .rules import Rule


def derivative(
    root: Node,
    variable: Node,
    is_held: Callable[[Node], bool] = ().__contains__,
    own_rules: Mapping[str, Rule] = MappingProxyType({}),
) -> Node:
    """Nodes that are held count as constants, unless one is the variable. `own_rules` replace the usual ones."""
    slopes = {variable: ONE}
    for f in topological_order([root], is_held):
        if f is variable:
            continue
        inner = [] if is_held(f) else [slopes[operand] for operand in f.operands]
        if f.dtype == "bool" or all(slope is ZERO for slope in inner):
            slopes[f] = ZERO
        elif rule := own_rules.get(f.operation) or OPERATIONS[f.operation].derivative:
            slopes[f] = rule(f, *f.operands, *inner)
        else:
            raise NotImplementedError(f"no derivative rule for {f.operation}")
    return slopes[root]
