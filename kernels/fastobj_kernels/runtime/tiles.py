"""Copies between row-major data and tiles that hold each output's values side by side.

With a plane of the tile per class, the vector runs across rows, however few classes there are.
"""

from typing import Any

from llvmlite import ir

from ..deferred import intrinsic, once, types
from ..math.lane import FLOATS
from .compiler import Compiled, compile_function, signature_of_integers
from .memory import INT64, call, floats_at
from .table import column_at, job_at

_ROWS = 16
_SIX_INTEGERS = signature_of_integers(6)
FROM_TILE, TO_TILE = 0, 1


def _copy_tile(job_address: int, column_address: int, data: int, tile: int, n_rows: int, to_tile: int) -> int:
    """Copy float32 rows to their tile, or back: in whole blocks if they are C-ordered, and the rest one by one."""
    job, column = job_at(job_address, 0), column_at(column_address, 0)
    plane_bytes, done = 4 * job.block_rows, 0
    if column.plane_stride == 4 and column.row_stride == 4 * column.n_planes:
        done = call(job.transposer, (data, tile, plane_bytes, n_rows, column.n_planes, to_tile))
    for plane in range(column.n_planes):
        in_tile = floats_at(tile + plane * plane_bytes)
        for row in range(done, n_rows):
            in_data = floats_at(data + row * column.row_stride + plane * column.plane_stride)
            if to_tile:
                in_tile[row] = in_data[0]
            else:
                in_data[0] = in_tile[row]
    return 0


@once
def copier() -> Compiled:
    """Compiled apart from the worker, so that a job with no tiles does not wait for it."""
    return compile_function(_SIX_INTEGERS, _copy_tile)


def _pick(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Any) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _joined(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    while len(vectors) > 1:
        vectors += vectors[-1:] * (len(vectors) % 2)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_pick(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def _transposed_squares(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """Four vectors are 4 x 4 squares side by side. Transposing each moves nothing between 128-bit lanes."""

    def mixed(first: ir.Value, second: ir.Value, pattern: tuple[int, ...]) -> ir.Value:
        """In the pattern, 0 to 3 are a square's values in the first vector, and 4 to 7 those in the second."""
        lanes = [square + index % 4 + _ROWS * (index // 4) for square in range(0, _ROWS, 4) for index in pattern]
        return _pick(builder, first, second, lanes)

    a, b, c, d = vectors
    halves = [(mixed(a, b, pattern), mixed(c, d, pattern)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(ab, cd, pattern) for ab, cd in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _places(builder: ir.IRBuilder, address: ir.Value, step: ir.Value, count: int, length: int) -> list[ir.Value]:
    pointer = ir.VectorType(FLOATS[32], length).as_pointer()
    return [builder.inttoptr(builder.add(address, builder.mul(step, INT64(i))), pointer) for i in range(count)]


def _move_wide(builder: ir.IRBuilder, rows: list[ir.Value], planes: list[ir.Value], to_tile: bool) -> None:
    """Four values from each of 16 rows."""
    if to_tile:
        gathered = [_joined(builder, [builder.load(row, align=4) for row in rows[i::4]]) for i in range(4)]
        for vector, plane in zip(_transposed_squares(builder, gathered), planes, strict=True):
            builder.store(vector, plane, align=4)
        return
    vectors = _transposed_squares(builder, [builder.load(plane, align=4) for plane in planes])
    for index, row in enumerate(rows):
        vector, square = vectors[index % 4], index - index % 4
        builder.store(_pick(builder, vector, vector, range(square, square + 4)), row, align=4)


def _move_narrow(builder: ir.IRBuilder, rows: list[ir.Value], planes: list[ir.Value], to_tile: bool) -> None:
    """16 whole rows of 2 or 3 values, which lie together as one vector."""
    width = len(planes)
    if to_tile:
        block = builder.load(rows[0], align=4)
        for index, plane in enumerate(planes):
            builder.store(_pick(builder, block, block, range(index, _ROWS * width, width)), plane, align=4)
        return
    block = _joined(builder, [builder.load(plane, align=4) for plane in planes])
    order = [plane * _ROWS + row for row in range(_ROWS) for plane in range(width)]
    builder.store(_pick(builder, block, block, order), rows[0], align=4)


def _block_mover(width: int) -> Any:
    """Transposes 16 rows of `width` values with vector shuffles."""
    move, n_pieces = (_move_wide, _ROWS) if width == 4 else (_move_narrow, 1)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, row_bytes, tile, plane_bytes, to_tile = values
        rows = _places(builder, data, row_bytes, n_pieces, _ROWS * width // n_pieces)
        planes = _places(builder, tile, plane_bytes, width, _ROWS)
        with builder.if_else(builder.icmp_signed("!=", to_tile, INT64(0))) as (inwards, outwards):
            with inwards:
                move(builder, rows, planes, True)
            with outwards:
                move(builder, rows, planes, False)
        return context.get_dummy_value()

    return intrinsic(lambda typing, data, row, tile, plane, to_tile: (types.none(*[types.int64] * 5), emit))


def transposer(n_planes: int) -> Compiled:
    """A compiled function for C-ordered rows. It moves whole blocks of 16 rows, and returns how many rows that was."""
    return _transposer(min(n_planes, 4))


@once
def _transposer(width: int) -> Compiled:
    move_block = _block_mover(width)

    def transpose(data: int, tile: int, plane_bytes: int, rows: int, planes: int, to_tile: int) -> int:
        for row in range(0, rows - _ROWS + 1, _ROWS):
            for start in range(0, planes, width):
                plane = min(start, planes - width)  # the last block overlaps the one before it
                in_data, in_tile = data + 4 * (row * planes + plane), tile + plane * plane_bytes + 4 * row
                move_block(in_data, 4 * planes, in_tile, plane_bytes, to_tile)
        return rows - rows % _ROWS

    return compile_function(_SIX_INTEGERS, transpose)
