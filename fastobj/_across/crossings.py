"""Operations that *cross* rows: along a group, along its pairs, or along all rows. Each has a value for every row.

A node's value names its grouping. `other(x)` is x at a row's partner. What holds one is *of pairs*, until "pair_sum" or
"pair_max" has run over the partners. Stored losses hold these names, so none can change.
"""

from collections.abc import Collection, Hashable, Iterable
from functools import reduce
from itertools import chain
from typing import Any

from .._graph.algebra import ONE, add, apply, as_type, divide, multiply, negative, subtract
from .._graph.nodes import Node, node, topological_order

OF_PAIRS = ("pair_sum", "pair_max")
RUNNING_SUMS = ("group_cumsum", "group_cumsum_backwards")
SAME_IN_A_GROUP = ("group_sum", "group_max", "group_size")
CROSSINGS = frozenset((*SAME_IN_A_GROUP, *RUNNING_SUMS, *OF_PAIRS, "total"))

_DEEPEST_TERM = 6

N_ROWS = node("n_rows", "float32")


def is_crossing(x: Node) -> bool:
    return x.operation in CROSSINGS


def couples_rows(roots: Iterable[Node]) -> bool:
    return any(is_crossing(x) or x is N_ROWS for x in topological_order(roots))


def grouping_of(x: Node) -> Any:
    """The grouping of a crossing or of `other`. None for a total. A running sum's value also has its order."""
    return x.value[0] if x.operation in RUNNING_SUMS else x.value


def partners_in(x: Node) -> list[Node]:
    """The `other` nodes that nothing has run over yet."""
    return [y for y in topological_order([x], is_crossing) if y.operation == "other"]


def size(grouping: Hashable) -> Node:
    return N_ROWS if grouping is None else node("group_size", "float32", value=grouping)


def other(x: Node, grouping: Hashable) -> Node:
    return x if x.uniform else as_type(node("other", "float32", as_type(x, "float32"), value=grouping), x.dtype)


def total(x: Node, grouping: Hashable) -> Node:
    """Over all rows if there is no grouping, and over each row's partners if x is of pairs."""
    x = as_type(x, "float32")
    if x.uniform:
        return multiply(size(grouping), x)
    operation = "total" if grouping is None else "pair_sum" if partners_in(x) else "group_sum"
    return node(operation, "float32", x, value=grouping)


def mean(x: Node, grouping: Hashable) -> Node:
    return x if x.uniform else divide(total(x, grouping), size(grouping))


def variance(x: Node, grouping: Hashable) -> Node:
    """What rounding has left in the mean is taken off, so that equal values have exactly none."""
    gap = subtract(x := as_type(x, "float32"), mean(x, grouping))
    left = mean(gap, grouping)
    return apply("absolute", subtract(mean(multiply(gap, gap), grouping), multiply(left, left)))


def is_variance(x: Node) -> bool:
    """Whether `variance` has made it. Its absolute value is no kink, since only rounding could reach that."""
    if x.operation != "absolute" or x.operands[0].operation != "subtract":
        return False
    square = x.operands[0].operands[1]
    return square.operation == "multiply" and len({*square.operands}) == 1 and square.operands[0].operation == "divide"


def deviation(x: Node, grouping: Hashable) -> Node:
    return apply("sqrt", variance(x, grouping))


def largest(x: Node, grouping: Hashable) -> Node:
    x = as_type(x, "float32")
    return x if x.uniform else node("pair_max" if partners_in(x) else "group_max", "float32", x, value=grouping)


def running_total(x: Node, grouping: str, key: Node | None, column: str | None, is_descending: bool) -> Node:
    """In the order of a key, of a column's own values, or else of the rows. Ties keep the order of the rows."""
    operands = [as_type(one, "float32") for one in (x, key) if one is not None]
    return node("group_cumsum", "float32", *operands, value=(grouping, column, is_descending))


def is_same_within(x: Node, grouping: Hashable) -> bool:
    """Whether it has one value for all rows of a group, or with no grouping for all rows."""
    return not any(
        y.operation in ("column", "other")
        or (is_crossing(y) and y.operation != "total" and not (y.operation in SAME_IN_A_GROUP and y.value == grouping))
        for y in topological_order([x], is_crossing)
    )


def _terms_of(x: Node, grouping: Hashable, operations: Collection[str], depth: int = 0) -> list[tuple[Node, Node]]:
    """x as a sum of products, each of a factor that is the same within a group and one that need not be."""
    if is_same_within(x, grouping):
        return [(x, ONE)]
    if depth == _DEEPEST_TERM or x.operation not in operations:
        return [(ONE, x)]
    *first, last = (_terms_of(operand, grouping, operations, depth + 1) for operand in x.operands)
    if x.operation in ("add", "subtract", "negative"):
        terms = [*chain(*first), *((same if x.operation == "add" else negative(same), rest) for same, rest in last)]
    elif len(last) == 1 or (x.operation == "multiply" and len(first[0]) == 1):
        # A factor of a divisor may be 0 in a term that adds nothing.
        last = last if x.operation == "multiply" or last[0][1] is ONE else [(ONE, x.operands[1])]
        terms = [(apply(x.operation, a, b), apply(x.operation, u, v)) for a, u in first[0] for b, v in last]
    else:
        return [(ONE, x)]
    # Numbers alone are not worth a sum of their own.
    return terms if len(terms) == 1 or not all(same.uniform for same, _ in terms) else [(ONE, x)]


def simplified_total(x: Node, grouping: Hashable, *, splits: bool = False) -> Node:
    """`total`, with factors that are the same within a group taken out. More sums are then shared, and fewer wait.

    With `splits` each term has a sum of its own, unless a root could blow up what rounding leaves of their difference.
    """
    splits = splits and not any(y.operation in ("sqrt", "power") for y in topological_order([x]))
    operations = ("negative", "multiply", "divide", *(("add", "subtract") if splits else ()))
    return reduce(add, (multiply(same, total(rest, grouping)) for same, rest in _terms_of(x, grouping, operations)))


def of_pairs_in(x: Node) -> set[Node]:
    """The parts of x that differ from partner to partner."""
    found: set[Node] = set()
    for y in topological_order([x], is_crossing):
        if y.operation == "other" or (not is_crossing(y) and not found.isdisjoint(y.operands)):
            found.add(y)
    return found


def inputs_of_pairs(x: Node) -> list[Node]:
    """The `other` nodes in x, and its largest parts that hold none."""
    of_pairs = of_pairs_in(x)

    def is_input(y: Node) -> bool:
        return y.operation == "other" or y not in of_pairs

    return [y for y in topological_order([x], is_input) if is_input(y)]


def swapped(x: Node, grouping: Hashable) -> Node:
    """The expression with the row and its partner changing places."""
    rebuilt = {
        y: y.operands[0] if y.operation == "other" else y if is_same_within(y, grouping) else other(y, grouping)
        for y in inputs_of_pairs(x)
    }
    for y in topological_order([x], set(rebuilt).__contains__):
        if y not in rebuilt:
            rebuilt[y] = node(y.operation, y.dtype, *map(rebuilt.__getitem__, y.operands), value=y.value)
    return rebuilt[x]
