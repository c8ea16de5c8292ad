"""Orders expressions of `crossings` into passes over the rows.

A pass meets the rows along one axis, and does that axis's crossings within its tiles. Any other crossing comes from an
earlier pass: a total as a number, and the rest as an array.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._graph.nodes import Node, topological_order
from . import crossings
from .tile_stages import Epilogue, TilePass


class Axis(NamedTuple):
    """A grouping's `by`, and what a running sum orders the rows of a group by."""

    by: Any
    column: str | None = None
    is_descending: bool = False
    key: Node | None = None


def _axis_of(x: Node) -> Axis:
    return Axis(*x.value) if x.operation in crossings.RUNNING_SUMS else Axis(x.value)


def _is_local(x: Node, axis: Axis | None) -> bool:
    """Only a running sum minds the order within a group."""
    if axis is None or x.operation == "total":
        return False
    return _axis_of(x) == axis if x.operation in crossings.RUNNING_SUMS else x.value == axis.by


def _home_of(roots: Iterable[Node]) -> Axis | None:
    """The axis along which most of the work is. None if the rows may come in any order."""
    nodes = topological_order(roots, lambda x: x.operation == "total")
    axes = [_axis_of(x) for x in nodes if crossings.is_crossing(x) and x.operation != "total"]
    if not axes:
        return None
    ((by, _),) = Counter(axis.by for axis in axes).most_common(1)
    return next((axis for axis in axes if axis.by == by and axis != Axis(by)), Axis(by))


def _computed_once(roots: Iterable[Node]) -> set[Node]:
    """The sums that no two passes may each compute for themselves.

    Running sums and pairs meet a group's rows in an order of their own, in which a sum rounds otherwise. If a maximum
    were taken of it, no row might then be found to equal that.
    """
    nodes = topological_order(roots)
    if not any(x.operation in (*crossings.RUNNING_SUMS, *crossings.OF_PAIRS) for x in nodes):
        return set()
    compared = [x.operands[0] for x in nodes if x.operation in ("group_max", "pair_max")]
    return {x for x in topological_order(compared) if x.operation in ("group_sum", "group_cumsum", "pair_sum")}


class Scheduled(NamedTuple):
    """A pass. All but the last find crossings for later ones: some as arrays, and then some totals."""

    axis: Axis | None
    tiles: TilePass
    arrays: Sequence[Node] = ()
    totals: Sequence[Node] = ()


def schedule(
    written: Sequence[Node], dtype: str, summed: Sequence[Node], wide: frozenset[str], epilogue: Epilogue
) -> list[Scheduled]:
    """The last pass writes arrays of this dtype, and sums. `wide` names the arrays that it reads as float64."""
    depths: dict[Node, int] = {}
    batches: dict[tuple[int, Axis | None], list[Node]] = defaultdict(list)
    computed_once = _computed_once([*written, *summed])

    def foreign_to(axis: Axis | None, roots: Sequence[Node], own: Sequence[Node] = ()) -> list[Node]:
        """The crossings that a pass reads. Its `own` are those that it is there to find."""

        def is_foreign(x: Node) -> bool:
            return crossings.is_crossing(x) and x not in own and (x in computed_once or not _is_local(x, axis))

        return [x for x in topological_order(roots, is_foreign) if is_foreign(x)]

    def depth_of(x: Node) -> int:
        if x not in depths:
            roots = x.operands if x.operation == "total" else [x]
            axis = _home_of(roots) if x.operation == "total" else _axis_of(x)
            depths[x] = 1 + max(map(depth_of, foreign_to(axis, roots, [x])), default=0)
            batches[depths[x], axis].append(x)
        return depths[x]

    home, passes = _home_of([*written, *summed]), []
    for x in foreign_to(home, [*written, *summed]):
        depth_of(x)
    for (_, axis), batch in sorted(batches.items(), key=lambda item: item[0][0]):
        arrays, totals = [x for x in batch if x.operation != "total"], [x for x in batch if x.operation == "total"]
        terms = [x.operands[0] for x in totals]
        tiles = TilePass(arrays, "float64", terms, set(foreign_to(axis, [*arrays, *terms], arrays)), wide)
        passes.append(Scheduled(axis, tiles, arrays, totals))
    last = TilePass(written, dtype, summed, set(foreign_to(home, [*written, *summed])), wide, epilogue)
    return [*passes, Scheduled(home, last)]
