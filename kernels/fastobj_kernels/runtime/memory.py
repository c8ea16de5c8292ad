"""Raw-pointer operations for the loops and the worker.

Loops take addresses, not arrays: one signature then serves read-only, borrowed and staged data, and
Numba has little to compile.
"""

from typing import Any

from llvmlite import ir

from ..deferred import cgutils, intrinsic, types

INT64 = ir.IntType(64)


def element(builder: ir.IRBuilder, address: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    """A pointer to item `index` of the array at an integer address."""
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index], inbounds=True)


def _pointer_to(item: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda typing, address: (types.CPointer(getattr(types, item))(types.int64), emit))


floats_at = _pointer_to("float32")
doubles_at = _pointer_to("float64")
integers_at = _pointer_to("int64")
words_at = _pointer_to("int32")


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, signature, values: builder.ptrtoint(values[0], INT64)


@intrinsic
def after(typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer to the item that lies `count` further on."""
    return pointer(pointer, types.int64), lambda context, builder, signature, values: builder.gep(values[0], values[1:])


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    # To read, into every level of the cache, as data.
    arguments = [builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", (), kind), arguments)


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Start to fetch an item that will soon be used. No address is harmful."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_prefetch(builder, builder.gep(values[0], values[1:]))
        return context.get_dummy_value()

    return types.none(pointer, types.int64), emit


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the compiled function at `address`, whose arguments and result are 64-bit integers or pointers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(INT64, [value.type for value in unpacked])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.int64(types.int64, arguments), emit
