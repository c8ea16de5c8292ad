"""What every step of a script is: a compiled function of its arguments, which are addresses, and of one tile."""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..math.lane import FLOATS, Lane
from ..runtime.compiler import Compiled, compile_function
from ..runtime.memory import element
from ..runtime.table import integers, reader

# A step may read and write this many rows past the end of a scratch plane.
SPARE_ROWS = 16
# How far ahead memory is fetched, of rows that lie in order.
ROWS_STREAMED_AHEAD = 256
_INT32 = ir.IntType(32)


class TileTable(ctypes.Structure):
    _fields_ = integers(
        "first_row",
        "n_rows",
        "n_groups",  # 0 for a piece of a group
        "starts",  # the address of its first group's start
        "order",  # the address of its rows' numbers, or 0 if they lie in order
    )


tile_at = reader(TileTable)


def compile_step(step: Callable[[Any, int], int]) -> Compiled:
    return compile_function("int64(CPointer(int64), int64)", step, fastmath=False)


def vector_of(kind: ir.Type, width: int) -> ir.Type:
    return kind if width == 1 else ir.VectorType(kind, width)


def _pointer(builder: ir.IRBuilder, address: ir.Value, row: ir.Value, kind: ir.Type, width: int) -> ir.Value:
    return builder.bitcast(element(builder, address, row, kind), vector_of(kind, width).as_pointer())


def load(builder: ir.IRBuilder, address: ir.Value, row: ir.Value, width: int = 1, kind: ir.Type = FLOATS[64]) -> Lane:
    return Lane(builder, builder.load(_pointer(builder, address, row, kind, width), align=4))


def load_some(is_wanted: Lane, address: ir.Value, row: ir.Value, kind: ir.Type) -> Lane:
    """A vector with 0 in the other lanes, whose memory is not touched."""
    builder, width = is_wanted.builder, is_wanted.value.type.count
    vector = ir.VectorType(kind, width)
    arguments = [_pointer(builder, address, row, kind, width), _INT32(4), is_wanted.value, vector(0.0)]
    signature = ir.FunctionType(vector, [argument.type for argument in arguments])
    function = builder.module.declare_intrinsic(f"llvm.masked.load.v{width}{kind.intrinsic_name}.p0", (), signature)
    return Lane(builder, builder.call(function, arguments))


def store(lane: Lane, address: ir.Value, row: ir.Value, kind: ir.Type = FLOATS[64]) -> None:
    width = getattr(lane.value.type, "count", 1)
    lane.builder.store(lane.convert(kind).value, _pointer(lane.builder, address, row, kind, width), align=4)


def spread(number: Lane, width: int) -> Lane:
    """One number in every lane."""
    if width == 1:
        return number
    builder, blank = number.builder, ir.VectorType(number.value.type, width)(ir.Undefined)
    first = builder.insert_element(blank, number.value, _INT32(0))
    return Lane(builder, builder.shuffle_vector(first, blank, ir.VectorType(_INT32, width)(0)))


def folded(vector: Lane, combine: Callable[[Lane, Lane], Lane]) -> Lane:
    """All its lanes as one number, combined half with half."""
    builder, width = vector.builder, vector.value.type.count
    while width > 1:
        width //= 2
        places = [ir.VectorType(_INT32, width)(list(range(first, first + width))) for first in (0, width)]
        vector = combine(*(Lane(builder, builder.shuffle_vector(vector.value, vector.value, half)) for half in places))
    return Lane(builder, builder.extract_element(vector.value, _INT32(0)))
