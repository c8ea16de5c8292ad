"""The steps that are the same for every formula: moving rows, and sums, maxima and running sums within groups.

Those within groups have three ports: a float64 plane, another for each row's result, and the tile's slot.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..deferred import cgutils, inlined, intrinsic, once, types
from ..math.lane import Lane
from ..runtime.compiler import Compiled
from ..runtime.memory import INT64, doubles_at, floats_at, integers_at, prefetch, words_at
from .reductions import MAX, SUM, WIDTH, Reduction, emit_reductions
from .tile import compile_step, load, spread, store, tile_at

_ROWS_AHEAD = 32


@once
def mover(itemsize: int, *, fetches: bool) -> Compiled:
    """Copies the tile's rows of a column to a plane, or back. The ports are the column, its stride, and the plane."""
    numbers_at = floats_at if itemsize == 4 else doubles_at

    @inlined
    def move_one(cell: int, plane: Any, place: int) -> None:
        if fetches:
            plane[place] = numbers_at(cell)[0]
        else:
            numbers_at(cell)[0] = plane[place]

    def move(ports: Any, address: int) -> int:
        tile, column, stride, plane = tile_at(address, 0), ports[0], ports[1], numbers_at(ports[2])
        first_row, n_rows, order = tile.first_row, tile.n_rows, words_at(tile.order)
        if tile.order == 0:
            for place in range(n_rows):
                move_one(column + (first_row + place) * stride, plane, place)
        else:
            for place in range(n_rows):
                prefetch(numbers_at(column + order[min(place + _ROWS_AHEAD, n_rows - 1)] * stride), 0)
                move_one(column + order[place] * stride, plane, place)
        return 0

    return compile_step(move)


def _over_rows(reduction: Reduction) -> Any:
    """`reduced(plane, start, stop)`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        plane, start, stop = values
        return emit_reductions(builder, start, stop, [reduction], lambda row: [load(builder, plane, row, WIDTH)])[
            0
        ].value

    return intrinsic(lambda typing, plane, start, stop: (types.float64(types.int64, types.int64, types.int64), emit))


@intrinsic
def _fill(typing: Any, plane: Any, start: Any, stop: Any, number: Any) -> Any:
    """In whole vectors. What they spill is overwritten by the next group."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = spread(Lane(builder, values[3]), WIDTH)
        with cgutils.for_range_slice(builder, values[1], values[2], INT64(WIDTH)) as (row, _):
            store(vector, values[0], row)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64, types.float64), emit


@inlined
def _count_rows(plane: int, start: int, stop: int) -> Any:
    return np.float64(stop - start)


def _in_each_group(reduced: Any) -> Compiled:
    def reduce_groups(ports: Any, address: int) -> int:
        tile, source, target, slot = tile_at(address, 0), ports[0], ports[1], doubles_at(ports[2])
        starts, first_row, n_rows = integers_at(tile.starts), tile.first_row, tile.n_rows
        if tile.n_groups == n_rows:
            for row in range(n_rows):
                doubles_at(target)[row] = 1.0 if counts else doubles_at(source)[row]
        elif tile.n_groups > 0:
            for group in range(tile.n_groups):
                start, stop = starts[group] - first_row, starts[group + 1] - first_row
                _fill(target, start, stop, reduced(source, start, stop))
        elif tile.is_collecting:
            slot[0] = reduced(source, 0, n_rows)
        else:
            _fill(target, 0, n_rows, slot[0])
        return 0

    counts = reduced is _count_rows
    return compile_step(reduce_groups)


def _running_sums(backwards: bool) -> Compiled:
    @inlined
    def run_through(source: Any, target: Any, start: int, stop: int, total: float) -> float:
        for place in range(start, stop):
            row = stop - 1 - (place - start) if backwards else place
            total += source[row]
            target[row] = total
        return total

    def accumulate_groups(ports: Any, address: int) -> int:
        tile, source, target = tile_at(address, 0), doubles_at(ports[0]), doubles_at(ports[1])
        starts, first_row, slot = integers_at(tile.starts), tile.first_row, doubles_at(ports[2])
        for group in range(tile.n_groups):
            run_through(source, target, starts[group] - first_row, starts[group + 1] - first_row, 0.0)
        if tile.n_groups == 0 and tile.is_collecting:
            slot[0] = run_through(source, target, 0, tile.n_rows, 0.0)
        elif tile.n_groups == 0:
            run_through(source, target, 0, tile.n_rows, slot[0])
        return 0

    return compile_step(accumulate_groups)


# From the results of all pieces, and the place of each group's first, what each piece is to find in its slot.
Joiner = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _shared(ufunc: np.ufunc) -> Joiner:
    return lambda parts, firsts: np.repeat(ufunc.reduceat(parts, firsts), np.diff(firsts, append=len(parts)))


def _carried(direction: int) -> Joiner:
    """Each group is summed apart from the others, which may be of quite another size."""

    def before_each(parts: np.ndarray) -> np.ndarray:
        return np.append(0, parts[::direction][:-1].cumsum())[::direction]

    return lambda parts, firsts: np.concatenate([before_each(own) for own in np.split(parts, firsts[1:])])


class GroupStep(NamedTuple):
    compiled: Callable[[], Compiled]
    joined: Joiner


GROUP_STEPS = {
    "group_sum": GroupStep(once(lambda: _in_each_group(_over_rows(SUM))), _shared(np.add)),
    "group_max": GroupStep(once(lambda: _in_each_group(_over_rows(MAX))), _shared(np.maximum)),
    "group_size": GroupStep(once(lambda: _in_each_group(_count_rows)), _shared(np.add)),
    "group_cumsum": GroupStep(once(lambda: _running_sums(backwards=False)), _carried(1)),
    "group_cumsum_backwards": GroupStep(once(lambda: _running_sums(backwards=True)), _carried(-1)),
}
