"""Raw-pointer operations for the loops.

Loops take addresses, not arrays: one signature then serves read-only, borrowed and staged data, and
Numba has little to compile.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .lane import FLOATS, Lane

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
integers_at = _pointer_to(types.int64)


@intrinsic(prefer_literal=True)
def take(typing: Any, source: Any, start: Any, count: Any) -> Any:
    """`count` items from `start` on as a tuple, which LLVM then keeps in registers across a loop.

    Parameters travel as float64 and come out as float32.
    """
    item = types.float32 if source.dtype == types.float64 else source.dtype
    result = types.Tuple([item] * count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(values[0], [values[1]])
        loaded = [builder.load(builder.gep(first, [INT64(i)])) for i in range(len(result))]
        return context.make_tuple(builder, result, [context.cast(builder, v, source.dtype, item) for v in loaded])

    return result(source, types.int64, count), emit


@intrinsic
def row_of(typing: Any, addresses: Any, row: Any) -> Any:
    """One float32 from each of a tuple of columns."""
    result = types.Tuple([types.float32] * len(addresses))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        columns = cgutils.unpack_tuple(builder, values[0], len(addresses))
        loaded = [builder.load(element(builder, column, values[1], FLOATS[32])) for column in columns]
        return context.make_tuple(builder, result, loaded)

    return result(addresses, types.int64), emit


def add_in_any_order(total: Lane, term: Lane) -> Lane:
    """Only this addition may be reordered, which is what lets a sum run in several lanes."""
    return Lane(total.builder, total.builder.fadd(total.value, term.value, flags=("reassoc", "contract")))


@intrinsic
def accumulate(typing: Any, totals: Any, weight: Any, terms: Any) -> Any:
    """The float64 tuple `totals + weight * (1, *terms)`. One term need not be in a tuple."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        several = isinstance(terms, types.BaseTuple)
        unpacked = cgutils.unpack_tuple(builder, values[2], len(terms)) if several else [values[2]]
        w, *wide = (Lane(builder, value).convert(FLOATS[64]) for value in (values[1], *unpacked))
        pairs = zip(cgutils.unpack_tuple(builder, values[0]), (w, *(w * term for term in wide)), strict=True)
        return context.make_tuple(builder, totals, [add_in_any_order(Lane(builder, a), b).value for a, b in pairs])

    return totals(totals, weight, terms), emit


@intrinsic
def deposit(typing: Any, sums: Any, totals: Any) -> Any:
    """Add a tuple of float64 totals to the array `sums`, and tell whether all of them were finite."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        finite = Lane(builder, cgutils.true_bit)
        for i, total in enumerate(cgutils.unpack_tuple(builder, values[1])):
            slot = builder.gep(values[0], [INT64(i)])
            builder.store(builder.fadd(builder.load(slot), total), slot)
            finite &= abs(Lane(builder, total)) < float("inf")
        return finite.value

    return types.boolean(sums, totals), emit


@intrinsic
def fetch_and_add(typing: Any, pointer: Any, index: Any, amount: Any) -> Any:
    """Atomically add to `pointer[index]`, and return what it held."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(values[0], [values[1]]), values[2], "monotonic")

    return types.int64(pointer, types.int64, types.int64), emit


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the compiled function at `address`, whose arguments and result are 64-bit integers or pointers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(INT64, [value.type for value in unpacked])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.int64(types.int64, arguments), emit
