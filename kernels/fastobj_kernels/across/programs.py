"""The steps that are compiled for one formula: a program on each row of a tile, or on each pair within its groups."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from ..deferred import cgutils, intrinsic, once, types
from ..loops.fused import TYPES, Program, emit_program
from ..math.lane import FLOATS, Lane
from ..runtime.compiler import Compiled
from ..runtime.memory import INT64, after, element, emit_prefetch
from .reductions import REDUCTIONS, WIDTH, emit_reduction
from .tile import ROWS_STREAMED_AHEAD, compile_step, folded, load, spread, store, tile_at, vector_of

# Several vectors at once hide the latency of a long chain of operations. More would not fit the registers.
_ROWS_AT_ONCE = 8


class RowProgram(NamedTuple):
    """A program on rows. It takes its inputs, planes and then numbers, and its results, planes and then sums.
    The last is a flag, which it sets if it has written a float32 that is not finite.

    Before those, each program has one that says whether its planes are group planes.
    """

    program: Program
    input_dtypes: tuple[str, ...]
    n_numbers: int
    output_dtypes: tuple[str, ...]


class PairProgram(NamedTuple):
    """A program of a row's planes, those of its partner, and numbers. Its result is reduced to a plane."""

    program: Program
    n_own: int
    n_of_partner: int
    n_numbers: int
    reduction: str


def _arguments(builder: ir.IRBuilder, table: ir.Value, *counts: int) -> list[list[ir.Value]]:
    """So many addresses in each section."""
    addresses = iter([builder.load(builder.gep(table, [INT64(index)])) for index in range(sum(counts))])
    return [[next(addresses) for _ in range(count)] for count in counts]


def _emit_rows(spec: RowProgram, builder: ir.IRBuilder, table: ir.Value, n_rows: ir.Value, *_: ir.Value) -> None:
    n_outputs = len(spec.output_dtypes)
    counts = len(spec.input_dtypes), spec.n_numbers, n_outputs, len(spec.program.results) - n_outputs, 1
    inputs, number_arguments, outputs, sum_arguments, (flag,) = _arguments(builder, table, *counts)
    numbers = [load(builder, argument, INT64(0)) for argument in number_arguments]
    # A plane of float32 is usually the caller's own array, which is not yet in the cache.
    dtypes = [*spec.input_dtypes, *spec.output_dtypes]
    streamed = [argument for argument, dtype in zip([*inputs, *outputs], dtypes, strict=True) if dtype == "float32"]

    def over(start: ir.Value, stop: ir.Value, width: int) -> list[Lane]:
        """The sums, and then one that is 0 or NaN."""
        kinds = [FLOATS[64]] * len(sum_arguments) + [FLOATS[32]]
        totals = [cgutils.alloca_once_value(builder, vector_of(kind, width)(0.0)) for kind in kinds]
        with cgutils.for_range_slice(builder, start, stop, INT64(width)) as (row, _):
            for argument in streamed if width > 1 else ():
                emit_prefetch(
                    builder, element(builder, argument, builder.add(row, INT64(ROWS_STREAMED_AHEAD)), FLOATS[32])
                )
            planes = zip(inputs, spec.input_dtypes, strict=True)
            loaded = [load(builder, argument, row, width, TYPES[dtype]) for argument, dtype in planes]
            results = emit_program(spec.program, loaded + [spread(number, width) for number in numbers])
            residue = Lane(builder, vector_of(FLOATS[32], width)(-0.0))
            for argument, dtype, lane in zip(outputs, spec.output_dtypes, results, strict=False):
                store(written := lane.convert(TYPES[dtype]), argument, row, TYPES[dtype])
                residue = residue + written * 0 if dtype == "float32" else residue
            for total, lane in zip(totals, [*results[n_outputs:], residue], strict=True):
                builder.store((Lane(builder, builder.load(total)) + lane).value, total)
        return [Lane(builder, builder.load(total)) for total in totals]

    # A plane may be the caller's own array, which has no rows to spare.
    in_vectors = builder.and_(n_rows, INT64(-_ROWS_AT_ONCE))
    parts = zip(over(INT64(0), in_vectors, _ROWS_AT_ONCE), over(in_vectors, n_rows, 1), strict=True)
    *sums, residue = [folded(vector, operator.add) + rest for vector, rest in parts]
    for argument, total in zip(sum_arguments, sums, strict=True):
        store(total, argument, INT64(0))
    with builder.if_then(residue.compare("!=", 0).value, likely=False):
        store(residue.like(1), flag, INT64(0))


def _emit_pairs(spec: PairProgram, builder: ir.IRBuilder, table: ir.Value, *tile: ir.Value) -> None:
    _, first_row, n_groups, starts = tile
    counts = spec.n_own, spec.n_of_partner, spec.n_numbers, 1
    own_arguments, partner_arguments, number_arguments, (output,) = _arguments(builder, table, *counts)
    numbers = [spread(load(builder, argument, INT64(0)), WIDTH) for argument in number_arguments]
    with cgutils.for_range(builder, n_groups) as groups:
        ends = (element(builder, starts, builder.add(groups.index, INT64(side)), INT64) for side in (0, 1))
        start, stop = (builder.sub(builder.load(end), first_row) for end in ends)
        with cgutils.for_range_slice(builder, start, stop, INT64(1)) as (row, _):
            own = [spread(load(builder, argument, row), WIDTH) for argument in own_arguments]

            def with_partners(first: ir.Value, _: Lane) -> Lane:
                partners = [load(builder, argument, first, WIDTH) for argument in partner_arguments]
                return emit_program(spec.program, own + partners + numbers)[0]

            store(emit_reduction(builder, start, stop, REDUCTIONS[spec.reduction], with_partners), output, row)


def _forbid_fusing(function: ir.Function) -> None:
    """A value then has the same bits in every loop that computes it, so a row can be found to equal a maximum."""
    for block in function.blocks:
        for instruction in block.instructions:
            if instruction.opname in ("fadd", "fsub", "fmul", "fdiv"):
                instruction.flags.clear()


def _compiled(write: Callable[..., None], spec: RowProgram | PairProgram) -> Compiled:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        write(spec, builder, *cgutils.unpack_tuple(builder, values[0]))
        _forbid_fusing(builder.function)
        return context.get_dummy_value()

    body = intrinsic(lambda typing, arguments: (types.none(arguments), emit))

    def on_tile(arguments: Any, address: int) -> int:
        tile = tile_at(address, 0)
        body(
            (
                after(arguments, 1),
                tile.n_groups if arguments[0] else tile.n_rows,
                tile.first_row,
                tile.n_groups,
                tile.starts,
            )
        )
        return 0

    return compile_step(on_tile)


@once
def on_rows(spec: RowProgram) -> Compiled:
    return _compiled(_emit_rows, spec)


@once
def on_pairs(spec: PairProgram) -> Compiled:
    return _compiled(_emit_pairs, spec)
