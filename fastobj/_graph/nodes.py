"""The expression graph, and its stored form."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

# One row of a stored graph: operation, dtype, the rows of its operands, and a leaf's value.
Table = list[tuple[str, str, tuple[int, ...], Any]]

# Whatever their operands are, these depend on the rows.
_OF_THE_DATA = frozenset(
    ("column", "n_rows", "total", "group_size", "group_sum", "group_max", "group_cumsum", "group_cumsum_backwards")
)


class Node:
    """An operation on other nodes, or a leaf: a "number", a named "parameter" or a "column" of rows.

    Equal expressions that come from `node` are one object, so `is` compares them. `jit` builds its own
    directly, since it records anew on every call and LLVM finds the shared work anyway.
    """

    __slots__ = ("__weakref__", "dtype", "operands", "operation", "uniform", "value")

    def __init__(self, operation: str, dtype: str, operands: tuple[Node, ...] = (), value: Any = None) -> None:
        self.operation, self.dtype, self.operands, self.value = operation, dtype, operands, value
        # Whether it is the same on every row.
        self.uniform: bool = operation not in _OF_THE_DATA and False not in [operand.uniform for operand in operands]


_nodes: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def node(operation: str, dtype: str, *operands: Node, value: Any = None) -> Node:
    # A float goes by its text, since 0.0 equals -0.0 and NaN does not equal itself.
    # Operands go by their ids: were the key to hold them, freeing a long chain would recurse through callbacks.
    key = (operation, dtype, tuple(map(id, operands)), value.hex() if isinstance(value, float) else value)
    found = _nodes.get(key)
    if found is None:
        found = _nodes[key] = Node(operation, dtype, operands, value)
    return found


def number(value: Any, dtype: str = "float32") -> Node:
    return node("number", dtype, value=float(value))


def cast(x: Node, dtype: str) -> Node:
    return x if x.dtype == dtype else node("cast", dtype, x)


def shared(root: Node) -> Node:
    """The same expression from `node`, so that it can be compared."""
    rebuilt: dict[Node, Node] = {}
    for x in topological_order([root]):
        rebuilt[x] = node(x.operation, x.dtype, *map(rebuilt.__getitem__, x.operands)) if x.operands else x
    return rebuilt[root]


def topological_order(roots: Iterable[Node], is_leaf: Callable[[Node], bool] = ().__contains__) -> list[Node]:
    """Every node under the roots once, each after its operands."""
    done: dict[Node, None] = {}
    pending = [(root, False) for root in roots][::-1]
    while pending:
        current, expanded = pending.pop()
        if expanded or not current.operands or is_leaf(current):
            done[current] = None
        elif current not in done:
            pending.append((current, True))
            pending += [(operand, False) for operand in current.operands if operand not in done]
    return list(done)


def to_table(root: Node) -> Table:
    """Plain data for a pickle, the root last. Stored losses hold these operation names: they cannot change."""
    rows = {current: row for row, current in enumerate(topological_order([root]))}
    return [(x.operation, x.dtype, tuple(rows[operand] for operand in x.operands), x.value) for x in rows]


def from_table(table: Table) -> Node:
    nodes: list[Node] = []
    for operation, dtype, operands, value in table:
        nodes.append(node(operation, dtype, *(nodes[row] for row in operands), value=value))
    return nodes[-1]
