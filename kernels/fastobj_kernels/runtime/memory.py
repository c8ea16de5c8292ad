"""Raw-pointer operations for the loops and the worker.

Loops take addresses, not arrays: one signature then serves read-only, borrowed and staged data, and
Numba has little to compile.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INT64 = ir.IntType(64)


def element(builder: ir.IRBuilder, address: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    """A pointer to item `index` of the array at an integer address."""
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index], inbounds=True)


def _pointer_to(item: types.Type) -> Any:
    pointer = types.CPointer(item)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return intrinsic(lambda typing, address: (pointer(types.int64), emit))


floats_at = _pointer_to(types.float32)
doubles_at = _pointer_to(types.float64)
integers_at = _pointer_to(types.int64)


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the compiled function at `address`, whose arguments and result are 64-bit integers or pointers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(INT64, [value.type for value in unpacked])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.int64(types.int64, arguments), emit
