"""The gradient of an unrolled formula's weighted sum over all rows.

Between crossings all is elementwise, and `derivative` serves. So each crossing gets an *adjoint*: on each row, the
slope of that sum in the crossing's value there. A crossing along the same axis hands it down to the operand.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce

from .._graph.algebra import ONE, ZERO, add, apply, as_type, divide, multiply, subtract, where
from .._graph.derivative import derivative
from .._graph.nodes import Node, node, number, topological_order
from .._graph.rules import EVEN_AT_KINKS, Rule
from . import crossings
from .unrolling import ACROSS_OUTPUTS, across_outputs, over_partners


def is_held(x: Node) -> bool:
    return crossings.is_crossing(x) or x.operation in ACROSS_OUTPUTS


def moving_with(root: Node, margins: Sequence[Node]) -> set[Node]:
    """The parts of a formula that may have a slope in some margin."""
    moving = set(margins)
    for x in topological_order([root]):
        if x.dtype != "bool" and x.operation != "constant" and not moving.isdisjoint(x.operands):
            moving.add(x)
    return moving


def stiff_kinks(value: Node, margins: Sequence[Node]) -> dict[Node, Node]:
    """The kinks that all rows pass together, as that of |np.mean(error)|. Each has a *gap*, which is 0 there."""
    moving = moving_with(value, margins)
    kinks = [x for x in topological_order([value]) if x.operation in EVEN_AT_KINKS and x in moving]
    kinks = [x for x in kinks if crossings.is_same_within(x, None) and not crossings.is_variance(x)]
    return {x: x.operands[0] if x.operation == "absolute" else subtract(*x.operands) for x in kinks}


def _with_given_slopes(slopes: Mapping[Node, Node]) -> dict[str, Rule]:
    """The rules at kinks. Those named take a number from −1 to 1 in place of the sign of their gap."""

    def rule(f: Node, *operands_and_slopes: Node) -> Node:
        if f not in slopes:
            return EVEN_AT_KINKS[f.operation](f, *operands_and_slopes)
        if f.operation == "absolute":
            return multiply(slopes[f], operands_and_slopes[1])
        da, db = operands_and_slopes[2:]
        side = add if f.operation == "maximum" else subtract
        return multiply(number(0.5), side(add(da, db), multiply(slopes[f], subtract(da, db))))

    return dict.fromkeys(EVEN_AT_KINKS, rule)


def _is_top(x: Node, top: Node) -> Node:
    return as_type(apply("equal", x, top), "float32")


class _Adjoints:
    def __init__(self, value: Node, weight: Node, margins: Sequence[Node], kink_slopes: Mapping[Node, Node]) -> None:
        nodes, self._rules = topological_order([value]), _with_given_slopes(kink_slopes)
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
                yield x, self._times(seed, derivative(root, x, is_input, self._rules))

    def _pull(self, root: Node, seed: Node) -> None:
        for x, slope in self._slopes(root, seed, is_held):
            self.of[x] = add(self.of[x], slope)

    def _handed_down(self, x: Node, adjoint: Node) -> list[tuple[Node, Node]]:
        """Each operand with its seed. Rows or outputs that tie for a maximum share it."""
        if x.operation in ACROSS_OUTPUTS:
            return self._across_outputs(x, adjoint)
        (operand,), grouping = x.operands, crossings.grouping_of(x)
        if x.operation in crossings.OF_PAIRS:
            return self._across_pairs(x, adjoint)
        if x.operation == "group_cumsum":
            return [(operand, node("group_cumsum_backwards", "float32", adjoint, value=x.value))]
        seed = crossings.simplified_total(adjoint, grouping, splits=True)
        if x.operation == "group_max":
            is_top = _is_top(operand, x)
            seed = multiply(is_top, divide(seed, crossings.total(is_top, grouping)))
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
        for given, slope in self._slopes(body, adjoint, set(crossings.inputs_of_pairs(body)).__contains__):
            if given.operation == "other":
                terms[given.operands[0]].append(crossings.swapped(slope, grouping))
            else:
                terms[given].append(slope)
        return [(operand, over_partners(reduce(add, own), grouping)) for operand, own in terms.items()]


def gradients(
    value: Node, margins: Sequence[Node], weight: Node = ONE, kink_slopes: Mapping[Node, Node] | None = None
) -> list[Node]:
    adjoints = _Adjoints(value, weight, margins, kink_slopes or {})
    return [adjoints.of[margin] for margin in margins]


def own_curvature(gradient: Node, margin: Node) -> Node:
    """The gradient's slope in the row's own margin, with every crossing held still."""
    return derivative(gradient, margin, is_held)


def own_jumps(gradient: Node, margin: Node) -> Node:
    """The size of those of its terms that only jump with the row's own margin, as the slope of |margin − y|/y does."""
    nodes, sloped, sizes = topological_order([gradient], is_held), {margin}, {margin: ZERO}
    for x in (x for x in nodes if not is_held(x) and any(operand in sizes for operand in x.operands)):
        inner = [sizes[operand] for operand in x.operands if operand in sizes]
        if x.dtype != "bool" and x.operation not in ("sign", "floor") and not sloped.isdisjoint(x.operands):
            sloped.add(x)
        if x.operation in ("add", "subtract", "negative"):
            sizes[x] = reduce(add, inner)
        elif len(inner) == 1 and (x.operation == "multiply" or (x.operation == "divide" and x.operands[0] in sizes)):
            factors = (sizes.get(operand) or apply("absolute", operand) for operand in x.operands)
            sizes[x] = ZERO if inner[0] is ZERO else apply(x.operation, *factors)
        else:
            sizes[x] = ZERO if x in sloped else ONE if x.operation == "sign" else apply("absolute", x)
    return sizes.get(gradient, ZERO)
