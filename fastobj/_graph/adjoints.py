"""The gradient of an unrolled formula's weighted sum over all rows.

Between crossings all is elementwise, and `derivative` serves. So each crossing gets an *adjoint*: on each row, the
slope of that sum in the crossing's value there. A crossing along the same axis hands it down to the operand.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from . import rowwise
from .algebra import ONE, ZERO, add, apply, as_type, divide, multiply, where
from .derivative import derivative
from .nodes import Node, node, topological_order
from .rules import EVEN_AT_KINKS
from .unrolling import ACROSS_OUTPUTS, across_outputs, over_partners


def is_held(x: Node) -> bool:
    return rowwise.is_crossing(x) or x.operation in ACROSS_OUTPUTS


def moving_with(root: Node, margins: Sequence[Node]) -> set[Node]:
    """The parts of a formula that may have a slope in some margin."""
    moving = set(margins)
    for x in topological_order([root]):
        if x.dtype != "bool" and x.operation != "constant" and not moving.isdisjoint(x.operands):
            moving.add(x)
    return moving


def _is_top(x: Node, top: Node) -> Node:
    return as_type(apply("equal", x, top), "float32")


class _Adjoints:
    def __init__(self, value: Node, weight: Node, margins: Sequence[Node]) -> None:
        nodes = topological_order([value])
        self._moving, self._has_choices = moving_with(value, margins), any(x.operation == "where" for x in nodes)
        self.of: dict[Node, Node] = defaultdict(lambda: ZERO)
        self._pull(value, weight)
        for x in reversed(nodes):
            if is_held(x) and self.of[x] is not ZERO:
                for operand, seed in self._handed_down(x, self.of[x]):
                    self._pull(operand, seed)

    def _times(self, seed: Node, slope: Node) -> Node:
        """A NaN in a branch that is not taken must go no further."""
        product = multiply(seed, slope)
        is_safe = seed.uniform or slope.uniform or not self._has_choices
        return product if is_safe else where(apply("equal", seed, ZERO), ZERO, product)

    def _slopes(self, root: Node, seed: Node, is_input: Callable[[Node], bool]) -> Iterator[tuple[Node, Node]]:
        for x in topological_order([root], is_input):
            if x in self._moving and (is_input(x) or not x.operands):
                yield x, self._times(seed, derivative(root, x, is_input, EVEN_AT_KINKS))

    def _pull(self, root: Node, seed: Node) -> None:
        for x, slope in self._slopes(root, seed, is_held):
            self.of[x] = add(self.of[x], slope)

    def _handed_down(self, x: Node, adjoint: Node) -> list[tuple[Node, Node]]:
        """Each operand with its seed. Rows or outputs that tie for a maximum share it."""
        if x.operation in ACROSS_OUTPUTS:
            return self._across_outputs(x, adjoint)
        (operand,), grouping = x.operands, rowwise.grouping_of(x)
        if x.operation in rowwise.OF_PAIRS:
            return self._across_pairs(x, adjoint)
        if x.operation == "group_cumsum":
            return [(operand, node("group_cumsum_backwards", "float32", adjoint, value=x.value))]
        seed = rowwise.simplified_total(adjoint, grouping, splits=True)
        if x.operation == "group_max":
            is_top = _is_top(operand, x)
            seed = multiply(is_top, divide(seed, rowwise.total(is_top, grouping)))
        return [(operand, seed)]

    def _across_outputs(self, x: Node, adjoint: Node) -> list[tuple[Node, Node]]:
        held = across_outputs("output_sum", [adjoint])
        if x.operation == "output_sum":
            return [(operand, held) for operand in x.operands]
        are_top = [_is_top(operand, x) for operand in x.operands]
        share = divide(held, across_outputs("output_sum", are_top))
        return [(operand, multiply(is_top, share)) for operand, is_top in zip(x.operands, are_top, strict=True)]

    def _across_pairs(self, x: Node, adjoint: Node) -> list[tuple[Node, Node]]:
        """A row has a slope as itself, and one as the partner of each other row."""
        (body,), grouping = x.operands, x.value
        if x.operation == "pair_max":
            is_top = _is_top(body, x)
            adjoint = multiply(is_top, divide(adjoint, over_partners(is_top, grouping)))
        terms: dict[Node, list[Node]] = defaultdict(list)
        for given, slope in self._slopes(body, adjoint, set(rowwise.inputs_of_pairs(body)).__contains__):
            if given.operation == "other":
                terms[given.operands[0]].append(rowwise.swapped(slope, grouping))
            else:
                terms[given].append(slope)
        return [(operand, over_partners(reduce(add, own), grouping)) for operand, own in terms.items()]


def gradients(value: Node, margins: Sequence[Node], weight: Node = ONE) -> list[Node]:
    adjoints = _Adjoints(value, weight, margins)
    return [adjoints.of[margin] for margin in margins]


def own_curvature(gradient: Node, margin: Node) -> Node:
    """Its slope in the row's own margin, with every crossing held still."""
    return derivative(gradient, margin, is_held)
