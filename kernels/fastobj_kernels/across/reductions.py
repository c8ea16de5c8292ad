"""Sums and maxima over a run of rows, in vectors of a fixed width.

Groups are mostly shorter than what LLVM's own vector loops take at once, so those would leave them to scalar code.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir

from ..deferred import cgutils
from ..loops.hints import keep_loops_rolled
from ..math.lane import FLOATS, Lane, where
from ..math.vector_math import at_least
from ..runtime.memory import INT64
from .tile import folded, spread

WIDTH = 8
_INT32 = ir.IntType(32)


class Reduction(NamedTuple):
    combine: Callable[[Lane, Lane], Lane]
    neutral: float
    # Whether `combine` may lose a NaN. Looking for one apart takes less time than keeping it.
    drops_nan: bool = False


REDUCTIONS = {"sum": Reduction(operator.add, 0.0), "max": Reduction(at_least, -math.inf, drops_nan=True)}


def emit_reduction(
    builder: ir.IRBuilder,
    start: ir.Value,
    stop: ir.Value,
    reduction: Reduction,
    terms_from: Callable[[ir.Value, Lane], Lane],
    kind: ir.Type = FLOATS[64],
) -> Lane:
    """`terms_from(row, is_inside)` gives a vector. Its lanes from `stop` on are passed over."""
    total = cgutils.alloca_once_value(builder, ir.VectorType(kind, WIDTH)(reduction.neutral))
    met_nan = cgutils.alloca_once_value(builder, ir.VectorType(ir.IntType(1), WIDTH)(0))
    lane_numbers = Lane(builder, ir.VectorType(_INT32, WIDTH)(list(range(WIDTH))))
    with cgutils.for_range_slice(builder, start, stop, INT64(WIDTH)) as (row, _):
        is_inside = lane_numbers < spread(Lane(builder, builder.sub(stop, row)).convert(_INT32), WIDTH)
        terms = where(is_inside, terms_from(row, is_inside).convert(kind), reduction.neutral)
        builder.store(reduction.combine(Lane(builder, builder.load(total)), terms).value, total)
        builder.store((Lane(builder, builder.load(met_nan)) | terms.compare("!=", terms)).value, met_nan)
    keep_loops_rolled(builder)
    result = folded(Lane(builder, builder.load(total)), reduction.combine).convert(FLOATS[64])
    lanes_with_nan = Lane(builder, builder.bitcast(builder.load(met_nan), ir.IntType(WIDTH)))
    return where(lanes_with_nan.compare("==", 0), result, math.nan) if reduction.drops_nan else result
