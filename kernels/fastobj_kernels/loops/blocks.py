"""What a loop does with its block: unpack columns, parameters and work planes, and keep float64 sums."""

from typing import Any

from ..deferred import cgutils, intrinsic, types
from ..math.lane import FLOATS, Lane
from ..runtime.memory import INT64, element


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
        if item != source.dtype:
            # Without the fence LLVM chooses between two parameters in float64, and narrows on every row.
            loaded = [Lane(builder, value).convert(FLOATS[32]).llvm("arithmetic.fence").value for value in loaded]
        return context.make_tuple(builder, result, loaded)

    return result(source, types.int64, count), emit


@intrinsic(prefer_literal=True)
def planes(typing: Any, address: Any, pitch: Any, count: Any) -> Any:
    """The first `count` planes at an address, as a tuple of float32 pointers."""
    result = types.UniTuple(types.CPointer(types.float32), count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = [builder.mul(values[1], INT64(index)) for index in range(len(result))]
        return context.make_tuple(builder, result, [element(builder, values[0], i, FLOATS[32]) for i in starts])

    return result(types.int64, types.int64, count), emit


@intrinsic
def row_of(typing: Any, addresses: Any, row: Any) -> Any:
    """One float32 from each of a tuple of columns."""
    result = types.Tuple([types.float32] * len(addresses))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        columns = cgutils.unpack_tuple(builder, values[0], len(addresses))
        loaded = [builder.load(element(builder, column, values[1], FLOATS[32])) for column in columns]
        return context.make_tuple(builder, result, loaded)

    return result(addresses, types.int64), emit


@intrinsic
def across(typing: Any, pointers: Any, row: Any) -> Any:
    """One float32 from each of a tuple of planes."""
    result = types.UniTuple(types.float32, len(pointers))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cells = [builder.gep(plane, values[1:], inbounds=True) for plane in cgutils.unpack_tuple(builder, values[0])]
        return context.make_tuple(builder, result, [builder.load(cell) for cell in cells])

    return result(pointers, types.int64), emit


@intrinsic
def spread_over(typing: Any, pointers: Any, row: Any, numbers: Any, factors: Any, weight: Any) -> Any:
    """Write each number, times its factor and the weight, to its plane. Gives 0 if all are finite, and else NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        targets, given, scales = (cgutils.unpack_tuple(builder, values[index]) for index in (0, 2, 3))
        residue = Lane(builder, FLOATS[32](0))
        for plane, number, factor in zip(targets, given, scales, strict=True):
            product = Lane(builder, number) * Lane(builder, factor) * Lane(builder, values[4])
            builder.store(product.value, builder.gep(plane, [values[1]], inbounds=True))
            residue += product * 0
        return residue.value

    return types.float32(pointers, types.int64, numbers, factors, types.float32), emit


@intrinsic
def all_between(typing: Any, numbers: Any, lowest: Any, highest: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        inside, low, high = Lane(builder, cgutils.true_bit), Lane(builder, values[1]), Lane(builder, values[2])
        for number in cgutils.unpack_tuple(builder, values[0]):
            inside &= (Lane(builder, number) >= low) & (Lane(builder, number) <= high)
        return inside.value

    return types.boolean(numbers, types.float32, types.float32), emit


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
