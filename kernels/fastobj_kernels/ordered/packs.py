"""Sixteen numbers as one Numba value, with arithmetic, comparisons and the functions of `scalar`.

LLVM vectorises a loop only if it is long, and a query has as few as five rows. A pack is a vector from the start. It
is one register with AVX-512, and LLVM splits it for other processors.
"""

from typing import Any

from llvmlite import ir

from ..deferred import LateModule, intrinsic, types
from ..math import lane
from ..math.lane import LANES, Lane

pack_type = LateModule(f"{__package__}.pack_type")


def _place(context: Any, builder: Any, values: Any, pack: Any) -> Any:
    return builder.bitcast(builder.gep(values[0], [values[1]]), context.get_value_type(pack).as_pointer())


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_place(context, builder, values, signature.return_type), align=4)

    return pack_type.Pack(array.dtype)(array, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, pack: Any) -> Any:
    """`pack` may be one number, for all the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = pack_type.spread(context, builder, values[2], pack, pack_type.Pack(array.dtype)).value
        builder.store(value, _place(context, builder, values, pack_type.Pack(array.dtype)), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, pack), emit


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return pack_type.spread(context, builder, values[0], number, pack_type.Pack(number)).value

    return pack_type.Pack(number)(number), emit


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """0, 1, ... 15, in int32."""
    return pack_type.Pack(types.int32)(), lambda context, builder, signature, values: pack_type.INDICES(
        list(range(LANES))
    )


@intrinsic
def where(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """At least one of the two choices is a pack."""
    pack = pack_type.pack_among(if_true, if_false)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = [pack_type.spread(context, builder, values[i], signature.args[i], pack) for i in (1, 2)]
        return lane.where(Lane(builder, values[0]), *choices).value

    return pack(condition, if_true, if_false), emit


@intrinsic
def magnitude(typing: Any, pack: Any) -> Any:
    return pack(pack), lambda context, builder, signature, values: abs(Lane(builder, values[0])).value


@intrinsic
def total(typing: Any, pack: Any) -> Any:
    """The sum of the lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = Lane(builder, values[0])
        for distance in (8, 4, 2, 1):
            partners = pack_type.INDICES([index ^ distance for index in range(LANES)])
            sums += Lane(builder, builder.shuffle_vector(sums.value, sums.value, partners))
        return builder.extract_element(sums.value, ir.IntType(32)(0))

    return pack.dtype(pack), emit
