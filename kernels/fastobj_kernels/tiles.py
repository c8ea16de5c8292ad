"""Copies between row-major data and tiles that hold each output's values side by side.

With a plane of the tile per class, the vector runs across rows, however few classes there are.
"""

from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .lane import FLOATS
from .memory import INT64, floats_at
from .scalar import OPTIONS, inlined

_ROWS = 16


@inlined
def copy_cells(source: tuple[int, int, int], target: tuple[int, int, int], rows: int, planes: int) -> None:
    """Copy float32 values one by one. Each side is an address, then the bytes between rows and between planes."""
    for plane in range(planes):
        for row in range(rows):
            value = floats_at(source[0] + row * source[1] + plane * source[2])[0]
            floats_at(target[0] + row * target[1] + plane * target[2])[0] = value


def _pick(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Any) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _joined(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    while len(vectors) > 1:
        vectors += vectors[-1:] * (len(vectors) % 2)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_pick(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def _block_mover(width: int) -> Any:
    """Transposes 16 rows of `width` values with vector shuffles. Rows narrower than 4 must be adjacent."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, row_bytes, tile, plane_bytes, to_tile = values

        def places(address: ir.Value, step: ir.Value, count: int) -> list[ir.Value]:
            pointer = ir.VectorType(FLOATS[32], _ROWS * width // count).as_pointer()
            return [builder.inttoptr(builder.add(address, builder.mul(step, INT64(i))), pointer) for i in range(count)]

        def move(sources: list[ir.Value], targets: list[ir.Value], order: list[int]) -> None:
            block, length = _joined(builder, [builder.load(x, align=4) for x in sources]), len(order) // len(targets)
            for i, target in enumerate(targets):
                builder.store(_pick(builder, block, block, order[i * length : (i + 1) * length]), target, align=4)

        rows, planes = places(data, row_bytes, _ROWS if width == 4 else 1), places(tile, plane_bytes, width)
        with builder.if_else(builder.icmp_signed("!=", to_tile, INT64(0))) as (inwards, outwards):
            with inwards:
                move(rows, planes, [row * width + plane for plane in range(width) for row in range(_ROWS)])
            with outwards:
                move(planes, rows, [plane * _ROWS + row for row in range(_ROWS) for plane in range(width)])
        return context.get_dummy_value()

    return intrinsic(lambda typing, data, row, tile, plane, to_tile: (types.none(*[types.int64] * 5), emit))


@cache
def transposer(width: int) -> Any:
    """A compiled function for C-ordered rows of K values, where `width` is min(K, 4).

    It moves whole blocks of 16 rows, and returns how many rows that was.
    """
    move_block = _block_mover(width)

    def transpose(data: int, tile: int, plane_bytes: int, rows: int, planes: int, to_tile: int) -> int:
        for row in range(0, rows - _ROWS + 1, _ROWS):
            for start in range(0, planes, width):
                plane = min(start, planes - width)  # the last block overlaps the one before it
                in_data, in_tile = data + 4 * (row * planes + plane), tile + plane * plane_bytes + 4 * row
                move_block(in_data, 4 * planes, in_tile, plane_bytes, to_tile)
        return rows - rows % _ROWS

    return numba.cfunc(types.int64(*[types.int64] * 6), **OPTIONS)(transpose)
