"""Compiles a recorded expression into one loop.

A program holds operations and types but no values, so one compilation serves every value of its
numbers. It becomes LLVM instructions directly: no source text is generated.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from llvmlite import ir

from ..deferred import cgutils, intrinsic, once, types
from ..math.lane import FLOATS, Lane, where
from ..runtime.compiler import Loop, compile_loop
from ..runtime.memory import INT64, element
from ..scalar import Formula
from .blocks import add_in_any_order
from .hints import interleave_loops

TYPES = {
    "bool": ir.IntType(1),
    "int32": ir.IntType(32),
    "int64": INT64,
    "float32": FLOATS[32],
    "float64": FLOATS[64],
}
_STORED = TYPES | {"bool": ir.IntType(8)}
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
# A loop of this many steps compiles in a second or two. Beyond it, the time grows ever faster.
MAX_STEPS = 500


# Writes the instructions of one operation. Its operands have one type, a condition aside.
Emitter = Callable[..., Lane]


class Step(NamedTuple):
    operation: Emitter | Literal["input", "cast"]
    dtype: str
    operands: tuple[int, ...]  # earlier steps; for "input", its position


class Program(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[int, ...]


def _cast(x: Lane, target: ir.Type) -> Lane:
    """A float that no integer holds is undefined in LLVM, and NumPy gives what its processor does.

    On x86 that is the lowest integer. On Arm it is the nearest, and 0 for NaN.
    """
    if not (x.is_float and isinstance(target, ir.IntType) and target.width > 1):
        return x.convert(target)
    limit = 2 ** (target.width - 1)
    whole = where(abs(x) < float(limit), x, -float(limit)).convert(target)
    if x.builder.module.triple.startswith("x86"):
        return whole
    return where(x < float(limit), whole, where(x > 0, whole.like(limit - 1), 0))


def emit_program(program: Program, inputs: Sequence[Lane], *, rounds_each_step: bool = False) -> list[Lane]:
    lanes: list[Lane] = []
    for operation, dtype, operands in program.steps:
        if isinstance(operation, str):
            lanes.append(_cast((inputs if operation == "input" else lanes)[operands[0]], TYPES[dtype]))
        else:
            lanes.append(operation(*(lanes[index] for index in operands)))
            if rounds_each_step and operation in _ARITHMETIC:
                lanes[-1].forbid_fusing()
    return [lanes[index] for index in program.results]


@once
def formula(program: Program) -> Formula:
    """A float32 program as a formula for the elementwise loops. It returns its one result, or a tuple."""
    n_results = len(program.results)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        inputs = [Lane(builder, value) for value in cgutils.unpack_tuple(builder, values[0])]
        results = [lane.value for lane in emit_program(program, inputs)]
        return context.make_tuple(builder, signature.return_type, results) if n_results > 1 else results[0]

    def typed(typing: Any, *inputs: Any) -> Any:
        result = types.UniTuple(types.float32, n_results) if n_results > 1 else types.float32
        return result(types.StarArgTuple.from_types(inputs)), emit

    return intrinsic(typed)


@once
def array_loop(program: Program, column_dtypes: tuple[str, ...], n_numbers: int, n_outputs: int) -> Loop:
    """A loop that checks and weights nothing, for code that must behave as NumPy would.

    No multiply is fused with an add: a*a - b*b must be 0 where a equals b.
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
            results = emit_program(program, loaded + numbers, rounds_each_step=True)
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

    def fused(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_planes: int, pitch: int) -> int:
        return body(columns, table, sums, n_rows)

    return compile_loop(fused, fastmath=False, n_sums=n_sums)
