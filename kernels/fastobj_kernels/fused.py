"""Compiles a recorded expression into one loop.

A program holds operations and types but no values, so one compilation serves every value of its
numbers. It becomes LLVM instructions directly: no source text is generated.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from . import vector_math
from .hints import interleave_loops
from .lane import FLOATS, Lane, where
from .memory import INT64, add_in_any_order, element
from .passes import Loop
from .scalar import Formula
from .workers import compile_loop

TYPES = {
    "bool": ir.IntType(1),
    "int32": ir.IntType(32),
    "int64": INT64,
    "float32": FLOATS[32],
    "float64": FLOATS[64],
}
_STORED = TYPES | {"bool": ir.IntType(8)}


class Step(NamedTuple):
    operation: str
    dtype: str
    operands: tuple[int, ...]  # earlier steps; for "input", its position


class Program(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[int, ...]


def _comparison(symbol: str) -> Callable[[Lane, Lane], Lane]:
    return lambda a, b: a.compare(symbol, b)


def _is_nan(x: Lane) -> Lane:
    return x.compare("!=", x)


_FLOAT_FUNCTIONS = (
    "arctan", "cosh", "exp", "expm1", "log", "log10", "log1p", "log2", "log_cosh", "logaddexp", "power", "sinh",
    "softplus", "sqrt", "tanh",
)  # fmt: skip
# Named as NumPy and SciPy name them. The operands of each have one type, a condition aside.
FLOAT_OPERATIONS: dict[str, Callable[..., Lane]] = {
    **{name: getattr(vector_math, name) for name in _FLOAT_FUNCTIONS},
    **{name: partial(Lane.llvm, name=name) for name in ("ceil", "floor", "rint")},
    "divide": operator.truediv,
    "expit": vector_math.sigmoid,
    "isfinite": lambda x: abs(x) < math.inf,
    "isnan": _is_nan,
}
COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
OPERATIONS: dict[str, Callable[..., Lane]] = {
    **FLOAT_OPERATIONS,
    **{name: _comparison(symbol) for name, symbol in COMPARISONS.items()},
    "absolute": operator.abs,
    "add": operator.add,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "maximum": lambda a, b: where((a > b) | _is_nan(a), a, b),
    "minimum": lambda a, b: where((a < b) | _is_nan(a), a, b),
    "multiply": operator.mul,
    "negative": operator.neg,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, abs(x))),
    "subtract": operator.sub,
    "where": where,
}


def _cast(x: Lane, target: ir.Type) -> Lane:
    if x.is_float and isinstance(target, ir.IntType) and target.width > 1:
        # Out of range is undefined in LLVM; NumPy on x86 gives the lowest integer.
        limit = 2.0 ** (target.width - 1)
        x = where(abs(x) < limit, x, -limit)
    return x.convert(target)


def _emit(program: Program, inputs: Sequence[Lane]) -> list[Lane]:
    lanes: list[Lane] = []
    for operation, dtype, operands in program.steps:
        if operation in ("input", "cast"):
            lanes.append(_cast((inputs if operation == "input" else lanes)[operands[0]], TYPES[dtype]))
        else:
            lanes.append(OPERATIONS[operation](*(lanes[index] for index in operands)))
    return [lanes[index] for index in program.results]


@cache
def formula(program: Program) -> Formula:
    """A float32 program as a formula for the loops in `loops`. It returns a tuple of its results."""
    result = types.UniTuple(types.float32, len(program.results))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        inputs = [Lane(builder, value) for value in cgutils.unpack_tuple(builder, values[0])]
        return context.make_tuple(builder, result, [lane.value for lane in _emit(program, inputs)])

    return intrinsic(lambda typing, *inputs: (result(types.StarArgTuple.from_types(inputs)), emit))


@cache
def array_loop(program: Program, column_dtypes: tuple[str, ...], n_numbers: int, n_outputs: int) -> Loop:
    """A loop that checks and weights nothing, for code that must behave as NumPy would.

    The program's inputs are the columns, then the numbers. Its first results are written to output
    columns, and the rest are summed in float64.
    """
    n_sums = len(program.results) - n_outputs
    output_dtypes = [program.steps[index].dtype for index in program.results[:n_outputs]]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        columns, table, sums, n_rows = values

        def item(array: ir.Value, index: int) -> ir.Value:
            return builder.gep(array, [INT64(index)])

        dtypes = (*column_dtypes, *output_dtypes)
        addresses = [builder.load(item(columns, index)) for index in range(len(dtypes))]
        numbers = [Lane(builder, builder.load(item(table, index))) for index in range(n_numbers)]
        totals = [cgutils.alloca_once_value(builder, FLOATS[64](0)) for _ in range(n_sums)]
        with cgutils.for_range(builder, n_rows) as loop:
            cells = [
                element(builder, a, loop.index, _STORED[dtype]) for a, dtype in zip(addresses, dtypes, strict=True)
            ]
            loaded = [Lane(builder, builder.load(cell)) for cell in cells[: len(column_dtypes)]]
            results = _emit(program, loaded + numbers)
            for cell, dtype, lane in zip(cells[len(loaded) :], output_dtypes, results[:n_outputs], strict=True):
                builder.store(lane.convert(_STORED[dtype]).value, cell)
            for total, lane in zip(totals, results[n_outputs:], strict=True):
                builder.store(
                    add_in_any_order(Lane(builder, builder.load(total)), lane.convert(FLOATS[64])).value,
                    total,
                )
        interleave_loops(context, builder)
        for index, total in enumerate(totals):
            builder.store(builder.fadd(builder.load(item(sums, index)), builder.load(total)), item(sums, index))
        return INT64(0)

    body = intrinsic(lambda typing, columns, table, sums, n_rows: (types.int64(columns, table, sums, n_rows), emit))

    def fused(columns: Any, table: Any, sums: Any, n_rows: int, n_planes: int, pitch: int) -> int:
        return body(columns, table, sums, n_rows)

    return Loop(compile_loop(fused), n_sums)
