"""Sixteen numbers as one Numba value, with arithmetic, comparisons and the functions of `scalar`.

LLVM vectorises a loop only if it is long, and a query has as few as five rows. A pack is a vector from the start. It
is one register with AVX-512, and LLVM splits it for other processors.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..math import lane
from ..math.lane import Lane

LANES = 16
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class Pack(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(name=f"Pack({dtype})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.VectorType(manager.lookup(pack.dtype).get_value_type(), LANES))


def _spread(context: Any, builder: Any, value: Any, kind: types.Type, pack: Pack) -> Lane:
    """A number beside a pack takes its type, and fills every lane."""
    if isinstance(kind, Pack):
        return Lane(builder, value)
    blank = context.get_value_type(pack)(ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, pack.dtype), ir.IntType(32)(0))
    return Lane(builder, builder.shuffle_vector(first, blank, _INDICES(0)))


def _pack_among(*kinds: types.Type) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Pack)), None)


def _define(symbol: Callable[..., Any], function: Callable[[Lane, Lane], Lane], result: Pack | None = None) -> None:
    @type_callable(symbol)
    def typing(context: Any) -> Any:
        return lambda left, right: _pack_among(left, right) and (result or _pack_among(left, right))

    @lower_builtin(symbol, Pack, Pack)
    @lower_builtin(symbol, Pack, types.Number)
    @lower_builtin(symbol, types.Number, Pack)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pack, operands = _pack_among(*signature.args), zip(values, signature.args, strict=True)
        return function(*(_spread(context, builder, value, kind, pack) for value, kind in operands)).value


for _symbol in (operator.add, operator.sub, operator.mul, operator.truediv, operator.and_):
    _define(_symbol, _symbol)
_define(operator.iadd, operator.add)
for _symbol in (operator.lt, operator.gt):
    _define(_symbol, _symbol, Pack(types.boolean))


def _place(context: Any, builder: Any, values: Any, pack: Pack) -> Any:
    return builder.bitcast(builder.gep(values[0], [values[1]]), context.get_value_type(pack).as_pointer())


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_place(context, builder, values, signature.return_type), align=4)

    return Pack(array.dtype)(array, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, pack: Any) -> Any:
    """`pack` may be one number, for all the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = _spread(context, builder, values[2], pack, Pack(array.dtype)).value
        builder.store(value, _place(context, builder, values, Pack(array.dtype)), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, pack), emit


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(context, builder, values[0], number, Pack(number)).value

    return Pack(number)(number), emit


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """0, 1, ... 15, in int32."""
    return Pack(types.int32)(), lambda context, builder, signature, values: _INDICES(list(range(LANES)))


@intrinsic
def where(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """At least one of the two choices is a pack."""
    pack = _pack_among(if_true, if_false)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = [_spread(context, builder, values[i], signature.args[i], pack) for i in (1, 2)]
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
            partners = _INDICES([index ^ distance for index in range(LANES)])
            sums += Lane(builder, builder.shuffle_vector(sums.value, sums.value, partners))
        return builder.extract_element(sums.value, ir.IntType(32)(0))

    return pack.dtype(pack), emit
