"""What a formula shows of its margins' units: the data that they are compared with."""

from collections.abc import Collection, Iterable
from functools import reduce

import numpy as np

from ..._across import crossings
from ..._graph import classwise
from ..._graph.algebra import COMPARISONS, ONE, add, evaluate, multiply
from ..._graph.nodes import Node, topological_order
from ..recording import Recording
from ..stand_ins import column

_TINY_FACTOR, _MOST_TERMS = 2e-4, 64
_MEETINGS = ("add", "subtract", "divide", "maximum", "minimum", *COMPARISONS)
# The result of each has the units of an operand.
_KEEPING_UNITS = (
    "add", "subtract", "negative", "absolute", "maximum", "minimum", "where", "other", "sum", "max",
    *crossings.CROSSINGS,
)  # fmt: skip
_EXPONENTIALS, _SATURATING = ("exp", "expm1", "cosh", "sinh"), ("tanh", "expit", "erf", "ndtr", "arctan")


def _terms_of(value: Node) -> list[tuple[Node, Node]]:
    """The terms of x, each as a factor that all rows share, and the rest. Their signs are left out."""
    terms, pending = list[tuple[Node, Node]](), [(ONE, value)]
    while pending and len(terms) + len(pending) < _MOST_TERMS:
        factor, x = pending.pop()
        if x.operation in ("add", "subtract", "negative"):
            pending += [(factor, operand) for operand in x.operands if not operand.uniform]
        elif x.operation == "multiply" and x.operands[0].uniform:
            pending.append((multiply(factor, x.operands[0]), x.operands[1]))
        else:
            terms.append((factor, x))
    return terms + pending


def leading_part(recording: Recording, margin: Node) -> Node:
    """The loss without terms whose factor is tiny beside another's. Those must not decide what sort of loss it is."""
    value = recording.formulas[0]
    moving = holding(nodes := topological_order([value]), [margin, classwise.MARGINS])
    terms = [(factor, x) for factor, x in _terms_of(value) if x in moving]
    if len({factor for factor, _ in terms}) < 2:
        return value
    sizes = np.abs(evaluate([factor for factor, _ in terms], recording.parameters))
    leading = [x for (_, x), size in zip(terms, sizes, strict=True) if size > _TINY_FACTOR * sizes.max()]
    with_data = holding(nodes, [column(name) for name in ("y", *recording.columns)])
    return value if len(leading) == len(terms) or with_data.isdisjoint(leading) else reduce(add, leading)


def holding(nodes: Iterable[Node], leaves: Collection[Node]) -> set[Node]:
    """The leaves, and those of the nodes that hold one. The nodes are in topological order."""
    found = set(leaves)
    for x in nodes:
        if not found.isdisjoint(x.operands):
            found.add(x)
    return found


def _in_units_of(nodes: Iterable[Node], leaves: Collection[Node]) -> set[Node]:
    found = set(leaves)
    for x in nodes:
        is_mean = x.operation == "divide" and x.operands[1].operation in ("group_size", "n_rows")
        if (is_mean or x.operation in _KEEPING_UNITS) and x.dtype != "bool" and not found.isdisjoint(x.operands):
            found.add(x)
    return found


def _meet(nodes: Iterable[Node], some: set[Node], others: set[Node]) -> bool:
    some, others = some - others, others - some
    meetings = (x.operands for x in nodes if x.operation in _MEETINGS)
    return any(not some.isdisjoint(pair) and not others.isdisjoint(pair) for pair in meetings)


def meets_label(value: Node, margin: Node) -> bool:
    """Whether a function of the margin is set against a function of the label, as in `sqrt(m) - sqrt(y)`."""
    nodes = topological_order([value])
    return _meet(nodes, holding(nodes, [margin]), holding(nodes, [column("y")]))


def ruler_of(recording: Recording, margin: Node) -> str:
    """The name of the label or per-row column whose units the margin has, or "" if the formula does not show it."""
    nodes = topological_order([leading_part(recording, margin)])
    of_margin = _in_units_of(nodes, [margin, classwise.MARGINS])
    for name in ("y", *recording.columns):
        if _meet(nodes, of_margin, _in_units_of(nodes, [column(name), classwise.by_class(name)])):
            return name
    return ""


def takes_pure_number(recording: Recording) -> bool:
    """Whether a margin itself is an exponent or the like. An error over a width says nothing about its units.

    A function that saturates counts only if the margin is compared with no data, whose size it could have to reach.
    """
    nodes = topological_order(leading_part(recording, margin) for margin in recording.scores)
    bare = {*recording.scores, classwise.MARGINS}
    for x in nodes:
        if x.operation in ("add", "subtract", "negative", "other", "where") and not bare.isdisjoint(x.operands):
            bare.add(x)
    has_ruler = any(ruler_of(recording, margin) for margin in recording.scores)
    functions = _EXPONENTIALS if has_ruler else (*_EXPONENTIALS, *_SATURATING)
    return any(x.operation in functions and x.operands[0] in bare for x in nodes)
