"""Teaches Numba the type of a pack, and its operators. `packs` imports this only when it is being compiled."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

from ..math.lane import LANES, Lane

INDICES = ir.VectorType(ir.IntType(32), LANES)


class Pack(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(name=f"Pack({dtype})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.VectorType(manager.lookup(pack.dtype).get_value_type(), LANES))


def spread(context: Any, builder: Any, value: Any, kind: types.Type, pack: Pack) -> Lane:
    """A number beside a pack takes its type, and fills every lane."""
    if isinstance(kind, Pack):
        return Lane(builder, value)
    blank = context.get_value_type(pack)(ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, pack.dtype), ir.IntType(32)(0))
    return Lane(builder, builder.shuffle_vector(first, blank, INDICES(0)))


def pack_among(*kinds: types.Type) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Pack)), None)


def _define(symbol: Callable[..., Any], function: Callable[[Lane, Lane], Lane], result: Pack | None = None) -> None:
    @type_callable(symbol)
    def typing(context: Any) -> Any:
        return lambda left, right: pack_among(left, right) and (result or pack_among(left, right))

    @lower_builtin(symbol, Pack, Pack)
    @lower_builtin(symbol, Pack, types.Number)
    @lower_builtin(symbol, types.Number, Pack)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pack, operands = pack_among(*signature.args), zip(values, signature.args, strict=True)
        return function(*(spread(context, builder, value, kind, pack) for value, kind in operands)).value


for _symbol in (operator.add, operator.sub, operator.mul, operator.truediv, operator.and_):
    _define(_symbol, _symbol)
_define(operator.iadd, operator.add)
for _symbol in (operator.lt, operator.gt):
    _define(_symbol, _symbol, Pack(types.boolean))
# A compilation is under way, and has read the registries already.
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
