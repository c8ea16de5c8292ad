"""Orders expressions of `rowwise` into passes over the rows.

A pass meets the rows along one axis, and does that axis's crossings within its tiles. Any other crossing comes from an
earlier pass: a total as a number, and the rest as an array.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from . import rowwise
from .nodes import Node, topological_order
from .tile_stages import TilePass


class Axis(NamedTuple):
    """A grouping's `by`, and what a running sum orders the rows of a group by."""

    by: Any
    column: str | None = None
    is_descending: bool = False
    key: Node | None = None


def _axis_of(x: Node) -> Axis:
    return Axis(*x.value) if x.operation in rowwise.RUNNING_SUMS else Axis(x.value)


def _is_local(x: Node, axis: Axis | None) -> bool:
    """Only a running sum minds the order within a group."""
    if axis is None or x.operation == "total":
        return False
    return _axis_of(x) == axis if x.operation in rowwise.RUNNING_SUMS else x.value == axis.by


def _home_of(roots: Iterable[Node]) -> Axis | None:
    """The axis along which most of the work is. None if the rows may come in any order."""
    nodes = topological_order(roots, lambda x: x.operation == "total")
    axes = [_axis_of(x) for x in nodes if rowwise.is_crossing(x) and x.operation != "total"]
    if not axes:
        return None
    ((by, _),) = Counter(axis.by for axis in axes).most_common(1)
    return next((axis for axis in axes if axis.by == by and axis != Axis(by)), Axis(by))


def _foreign_to(axis: Axis | None, roots: Iterable[Node]) -> list[Node]:
    def is_foreign(x: Node) -> bool:
        return rowwise.is_crossing(x) and not _is_local(x, axis)

    return [x for x in topological_order(roots, is_foreign) if is_foreign(x)]


class Scheduled(NamedTuple):
    """A pass. All but the last find crossings for later ones: some as arrays, and then some totals."""

    axis: Axis | None
    tiles: TilePass
    arrays: Sequence[Node] = ()
    totals: Sequence[Node] = ()


def schedule(written: Sequence[Node], dtype: str, summed: Sequence[Node], wide: frozenset[str]) -> list[Scheduled]:
    """The last pass writes arrays of this dtype, and sums. `wide` names the arrays that it reads as float64."""
    depths: dict[Node, int] = {}
    batches: dict[tuple[int, Axis | None], list[Node]] = defaultdict(list)

    def depth_of(x: Node) -> int:
        if x not in depths:
            roots = x.operands if x.operation == "total" else [x]
            axis = _home_of(roots) if x.operation == "total" else _axis_of(x)
            depths[x] = 1 + max(map(depth_of, _foreign_to(axis, roots)), default=0)
            batches[depths[x], axis].append(x)
        return depths[x]

    def along(axis: Axis | None, written: Sequence[Node], dtype: str, summed: Sequence[Node]) -> TilePass:
        return TilePass(written, dtype, summed, set(_foreign_to(axis, [*written, *summed])), wide)

    home, passes = _home_of([*written, *summed]), []
    for x in _foreign_to(home, [*written, *summed]):
        depth_of(x)
    for (_, axis), batch in sorted(batches.items(), key=lambda item: item[0][0]):
        arrays, totals = [x for x in batch if x.operation != "total"], [x for x in batch if x.operation == "total"]
        passes.append(Scheduled(axis, along(axis, arrays, "float64", [x.operands[0] for x in totals]), arrays, totals))
    return [*passes, Scheduled(home, along(home, written, dtype, summed))]
