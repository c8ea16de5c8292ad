"""The steps that are the same for every formula: moving rows, and sums, maxima and running sums within groups.

A *group plane* has a float64 for each group of a tile. A *table* has one for each group of all the rows.
"""

from typing import Any

import numpy as np

from ..deferred import cgutils, inlined, intrinsic, once, types
from ..loops.fused import TYPES
from ..loops.hints import keep_loops_rolled
from ..math.lane import FLOATS, Lane
from ..runtime.compiler import Compiled
from ..runtime.memory import INT64, doubles_at, floats_at, integers_at, prefetch, words_at
from .reductions import REDUCTIONS, WIDTH, emit_reduction
from .tile import ROWS_STREAMED_AHEAD, compile_step, load_some, spread, store, tile_at

# How far ahead memory is fetched, of rows that lie anywhere.
_ROWS_AHEAD = 32
_NUMBERS_AT = {"float32": floats_at, "float64": doubles_at}


@once
def mover(dtype: str, *, fetches: bool) -> Compiled:
    """Copies the tile's rows of a column to a plane, or back. It takes the column, its stride, and the plane."""
    numbers_at = _NUMBERS_AT[dtype]

    @inlined
    def move_one(cell: int, plane: Any, place: int) -> None:
        if fetches:
            plane[place] = numbers_at(cell)[0]
        else:
            numbers_at(cell)[0] = plane[place]

    def move(arguments: Any, address: int) -> int:
        tile, column, stride, plane = tile_at(address, 0), arguments[0], arguments[1], numbers_at(arguments[2])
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


@once
def reducer(name: str, dtype: str) -> Compiled:
    """The step from a plane to a group plane. A piece of a group has one result."""
    numbers_at = _NUMBERS_AT[dtype]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        plane, start, stop = values

        def terms(row: Any, is_inside: Lane) -> Lane:
            return load_some(is_inside, plane, row, TYPES[dtype])

        exact_in = TYPES[dtype] if name == "max" else FLOATS[64]
        return emit_reduction(builder, start, stop, REDUCTIONS[name], terms, exact_in).value

    reduced = intrinsic(lambda typing, plane, start, stop: (types.float64(types.int64, types.int64, types.int64), emit))

    def reduce_groups(arguments: Any, address: int) -> int:
        tile, source, target = tile_at(address, 0), arguments[0], doubles_at(arguments[1])
        starts, first_row, n_rows = integers_at(tile.starts), tile.first_row, tile.n_rows
        if tile.n_groups == n_rows:
            for row in range(n_rows):
                target[row] = numbers_at(source)[row]
        elif tile.n_groups == 0:
            target[0] = reduced(source, 0, n_rows)
        else:
            for group in range(tile.n_groups):
                start = starts[group] - first_row
                prefetch(numbers_at(source), start + ROWS_STREAMED_AHEAD)
                target[group] = reduced(source, start, starts[group + 1] - first_row)
        return 0

    return compile_step(reduce_groups)


def _count_rows(arguments: Any, address: int) -> int:
    tile, target = tile_at(address, 0), doubles_at(arguments[0])
    starts = integers_at(tile.starts)
    for group in range(tile.n_groups):
        target[group] = np.int32(starts[group + 1] - starts[group])
    return 0


@once
def counter() -> Compiled:
    """Writes the sizes of whole groups to a group plane."""
    return compile_step(_count_rows)


@intrinsic
def _fill(typing: Any, plane: Any, start: Any, stop: Any, number: Any) -> Any:
    """Fill a group's rows, in whole vectors. What they spill is overwritten by the next group."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = spread(Lane(builder, values[3]), WIDTH)
        with cgutils.for_range_slice(builder, values[1], values[2], INT64(WIDTH)) as (row, _):
            store(vector, values[0], row)
        keep_loops_rolled(builder)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64, types.float64), emit


def _expand(arguments: Any, address: int) -> int:
    tile, source, target = tile_at(address, 0), doubles_at(arguments[0]), arguments[1]
    starts, first_row, n_rows = integers_at(tile.starts), tile.first_row, tile.n_rows
    if tile.n_groups == n_rows:
        for row in range(n_rows):
            doubles_at(target)[row] = source[row]
    elif tile.n_groups == 0:
        _fill(target, 0, n_rows, source[0])
    else:
        for group in range(tile.n_groups):
            _fill(target, starts[group] - first_row, starts[group + 1] - first_row, source[group])
    return 0


@once
def expander() -> Compiled:
    """From a group plane to a plane, in which each row has its group's value."""
    return compile_step(_expand)


@once
def collector(name: str, dtype: str) -> Compiled:
    """Adds scattered rows to their groups. It takes a plane, its rows' groups, and the place of a table's address."""
    numbers_at, is_sum = _NUMBERS_AT[dtype], name == "sum"

    def collect(arguments: Any, address: int) -> int:
        source, groups, table = (
            numbers_at(arguments[0]),
            words_at(arguments[1]),
            doubles_at(integers_at(arguments[2])[0]),
        )
        for row in range(tile_at(address, 0).n_rows):
            group, value = groups[row], np.float64(source[row])
            so_far = table[group]
            if is_sum:
                table[group] = so_far + value
            else:
                table[group] = value if (value > so_far) | (value != value) else so_far
        return 0

    return compile_step(collect)


def _look_up(arguments: Any, address: int) -> int:
    table, groups, target = doubles_at(arguments[0]), words_at(arguments[1]), doubles_at(arguments[2])
    for row in range(tile_at(address, 0).n_rows):
        target[row] = table[groups[row]]
    return 0


@once
def table_reader() -> Compiled:
    """Gives scattered rows their groups' values. It takes a table, the rows' groups, and a plane."""
    return compile_step(_look_up)


@once
def scanner(*, backwards: bool) -> Compiled:
    """Running sums from one float64 plane to another. A piece starts from its third address, and ends in its fourth."""

    @inlined
    def run_through(source: Any, target: Any, start: int, stop: int, total: float) -> float:
        for place in range(start, stop):
            row = stop - 1 - (place - start) if backwards else place
            total += source[row]
            target[row] = total
        return total

    def scan_groups(arguments: Any, address: int) -> int:
        tile, source, target = tile_at(address, 0), doubles_at(arguments[0]), doubles_at(arguments[1])
        starts, first_row = integers_at(tile.starts), tile.first_row
        for group in range(tile.n_groups):
            run_through(source, target, starts[group] - first_row, starts[group + 1] - first_row, 0.0)
        if tile.n_groups == 0:
            doubles_at(arguments[3])[0] = run_through(source, target, 0, tile.n_rows, doubles_at(arguments[2])[0])
        return 0

    return compile_step(scan_groups)
