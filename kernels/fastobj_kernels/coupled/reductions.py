"""Sums and maxima over a run of rows, in vectors of a fixed width.

Groups are mostly shorter than what LLVM's own vector loops take at once, so those would leave them to scalar code.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from ..deferred import cgutils
from ..math.lane import FLOATS, Lane, where
from ..math.vector_math import at_least
from ..runtime.memory import INT64
from .tile import folded, spread

WIDTH = 8
_VECTOR = ir.VectorType(FLOATS[64], WIDTH)


class Reduction(NamedTuple):
    combine: Callable[[Lane, Lane], Lane]
    neutral: float


def _larger(a: Lane, b: Lane) -> Lane:
    """A NaN in either stays."""
    return where(b.compare("!=", b), b, at_least(a, b))


SUM, MAX = Reduction(operator.add, 0.0), Reduction(_larger, -math.inf)


def emit_reductions(
    builder: ir.IRBuilder,
    start: ir.Value,
    stop: ir.Value,
    reductions: Sequence[Reduction],
    terms_from: Callable[[ir.Value], Sequence[Lane]],
) -> list[Lane]:
    """`terms_from(row)` gives a vector for each reduction. Its lanes from `stop` on are passed over."""
    totals = [cgutils.alloca_once_value(builder, _VECTOR(reduction.neutral)) for reduction in reductions]
    lane_numbers = Lane(builder, ir.VectorType(INT64, WIDTH)(list(range(WIDTH))))
    with cgutils.for_range_slice(builder, start, stop, INT64(WIDTH)) as (row, _):
        is_inside = lane_numbers < spread(Lane(builder, builder.sub(stop, row)), WIDTH)
        for (combine, neutral), total, terms in zip(reductions, totals, terms_from(row), strict=True):
            builder.store(combine(Lane(builder, builder.load(total)), where(is_inside, terms, neutral)).value, total)
    return [
        folded(Lane(builder, builder.load(total)), one.combine) for one, total in zip(reductions, totals, strict=True)
    ]
