"""A recorded formula for a known number of outputs, with one node for each in place of a node for all of them.

Its only leaves of data are *cells*, each one column of a named array. What is left of a sum or a maximum across a row's
outputs is one node with many operands, so that it can be held still like a crossing of rows.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce

import numpy as np

from .._graph import classwise
from .._graph.algebra import COMPARISONS, ONE, ZERO, add, apply, as_type, multiply, subtract
from .._graph.nodes import Node, node, number, topological_order
from . import crossings

# The array of margins or predictions. No column of the user's has a space in its name.
SCORES = "the scores"
# "constant" is its operand, and counts as having no slope.
ACROSS_OUTPUTS = ("output_sum", "output_max", "constant")
# Each thousand take some seconds to compile, with their derivatives.
MAX_NODES = 10_000


def cell(array: str, output: int = 0) -> Node:
    return node("column", "float32", value=(array, output))


def across_outputs(operation: str, terms: Sequence[Node]) -> Node:
    spelt = _spelt(operation, terms)
    # A term of pairs must stay where the sum over the partners can see it.
    return spelt if spelt.uniform or crossings.partners_in(spelt) else node(operation, "float32", *terms)


def _spelt(operation: str, terms: Sequence[Node]) -> Node:
    return reduce(lambda a, b: apply("maximum", a, b) if operation == "output_max" else add(a, b), terms)


def _log_total(margins: Sequence[Node]) -> Node:
    top = node("constant", "float32", _spelt("output_max", margins))
    return add(top, apply("log", across_outputs("output_sum", [apply("exp", subtract(m, top)) for m in margins])))


class _Unroller:
    def __init__(self, n_outputs: int, scores: Sequence[Node], groupings: Mapping[str, Hashable], weight: Node) -> None:
        self._n_outputs, self._groupings, self._weight, self._n_nodes = n_outputs, groupings, weight, 0
        margins = [cell(SCORES, k) for k in range(n_outputs)]
        # Each node has one value for all outputs, or a list of them.
        self.values: dict[Node, Node | list[Node]] = dict(zip(scores, margins, strict=False))
        self.values |= {classwise.MARGINS: margins, classwise.N_CLASSES: number(n_outputs)}
        self.values[classwise.LOG_TOTAL] = _log_total(margins)
        self.values[crossings.N_ROWS] = crossings.total(weight, None)

    def add(self, x: Node) -> None:
        operands = [self.values[operand] for operand in x.operands]
        if x.operation == "column":
            self.values[x] = self._leaf(x)
        elif classwise.is_crossing(x):
            self.values[x] = self._across_classes(x, operands[0])
        elif widths := [len(operand) for operand in operands if isinstance(operand, list)]:
            by_output = zip(*(_each(operand, min(widths)) for operand in operands), strict=True)
            self.values[x] = [self._rebuilt(x, own) for own in by_output]
        else:
            self.values[x] = self._rebuilt(x, [_each(operand, 1)[0] for operand in operands])

    def _count(self, n_nodes: int) -> None:
        self._n_nodes += n_nodes
        if self._n_nodes > MAX_NODES:
            raise ValueError(
                f"for {self._n_outputs} output(s) the formula is past the limit of {MAX_NODES:,} operations"
            )

    def _leaf(self, x: Node) -> Node | list[Node]:
        if isinstance(x.value, str):
            return cell(x.value)
        if isinstance(x.value, bytes):
            return [number(value) for value in np.frombuffer(x.value, np.float32)]
        return [cell(x.value[0], k) for k in range(self._n_outputs)]

    def _across_classes(self, x: Node, operand: Node | list[Node]) -> Node | list[Node]:
        if x.operation != "product":
            terms = _each(operand, x.value or self._n_outputs)
            kept = [term for term in terms if term is not ZERO] if x.operation == "sum" else terms
            return across_outputs(f"output_{x.operation}", kept) if len(kept) > 1 else (kept or terms)[0]
        matrix = classwise.matrix_of(x)
        self._count(int(np.count_nonzero(matrix)))
        terms = _each(operand, len(matrix))
        products = ([multiply(number(a), x) for a, x in zip(column, terms, strict=True) if a] for column in matrix.T)
        return [across_outputs("output_sum", own or [ZERO]) for own in products]

    def _rebuilt(self, x: Node, operands: Sequence[Node]) -> Node:
        self._count(1)
        if x.operation == "cast":
            return as_type(operands[0], x.dtype)
        if x.operation != "other" and not crossings.is_crossing(x):
            return apply(x.operation, *operands) if operands else x
        grouping = self._groupings.get(crossings.grouping_of(x))
        if x.operation == "group_size":
            return crossings.size(grouping)
        if x.operation == "other":
            return crossings.other(operands[0], grouping)
        if x.operation == "group_cumsum":  # its key orders the rows, and is no data of the pass
            return node(x.operation, x.dtype, operands[0], value=(grouping, *x.value[1:], (*operands, None)[1]))
        if x.operation == "pair_max" and not crossings.partners_in(operands[0]):
            return operands[0]
        if x.operation == "total":
            return crossings.simplified_total(multiply(self._weight, operands[0]), None)
        if x.operation == "pair_sum":
            return over_partners(operands[0], grouping)
        return (crossings.largest if x.operation.endswith("max") else crossings.simplified_total)(operands[0], grouping)


def over_partners(x: Node, grouping: Hashable) -> Node:
    """The sum of x over a row's partners, also if simplifying has left it no partner."""
    return crossings.total(x, grouping) if crossings.partners_in(x) else multiply(crossings.size(grouping), x)


def _each(value: Node | list[Node], count: int) -> list[Node]:
    return value[:count] if isinstance(value, list) else [value] * count


def unrolled(
    root: Node, n_outputs: int, scores: Sequence[Node], groupings: Mapping[str, Hashable], weight: Node = ONE
) -> Node:
    """`scores` are the leaves that stand for single outputs. A grouping's name is replaced by its `by`.

    In a sum over all rows, and in their number, a row counts as often as its `weight` says.
    """
    unroller, nodes = _Unroller(n_outputs, scores, groupings, weight), topological_order([root])
    widths = [x.value for x in nodes if x.operation in ("sum", "max") and x.value]
    unroller.values[classwise.CLASS_NUMBER] = [number(k) for k in range(max([n_outputs, *widths]))]
    for x in nodes:
        if x not in unroller.values:
            unroller.add(x)
    return _each(unroller.values[root], 1)[0]


def spelt_out(roots: Sequence[Node], in_float64: frozenset[str]) -> list[Node]:
    """The roots with only operations that kernels have. `in_float64` names the arrays that are no float32.

    A label of 0.1 in float32 is above 0.1 in float64. So a number is rounded where it is compared with such data.
    """

    def is_rounded(x: Node) -> bool:
        if x.operation in ("other", "group_max", "negative", "absolute"):
            return is_rounded(x.operands[0])
        return x.operation == "column" and x.value[0] not in in_float64

    rebuilt: dict[Node, Node] = {}
    for x in topological_order(roots):
        operands = [rebuilt[operand] for operand in x.operands]
        if x.operation in COMPARISONS and any(map(is_rounded, operands)):
            operands = [node("in_float32", "float32", side) if side.uniform else side for side in operands]
        is_marker = x.operation in ACROSS_OUTPUTS
        rebuilt[x] = (
            _spelt(x.operation, operands) if is_marker else node(x.operation, x.dtype, *operands, value=x.value)
        )
    return [rebuilt[root] for root in roots]
