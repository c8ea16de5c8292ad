"""Loops for a traced formula of K classes, with sums, maxima and matrix products along them.

The formula comes as stages. Each is one pass over the classes, and may use what earlier ones have added up. A pack of
rows goes through all the stages as one vector, so what is known of each row stays in registers, and what is kept for
each class stays in the nearest cache. The columns are (scores, y, weight, *row_data), and then any outputs.
"""

import math
from typing import Any, Literal, NamedTuple

from llvmlite import ir

from ..deferred import cgutils, intrinsic, once, types
from ..math.lane import FLOATS, Lane, where
from ..math.vector_math import at_least
from ..runtime.compiler import Loop, compile_loop
from ..runtime.memory import INT64, element, floats_at
from ..scalar import ZERO
from .blocks import accumulate, deposit
from .classes import is_sound
from .elementwise import HEADER_SIZE, LABELS, WEIGHTS
from .fused import Program, emit_program

# A tile's pitch is a multiple of this, so the last pack may run past the last row.
_PACK_ROWS = 32
# A product's terms that take the time of moving one cell.
_TERMS_IN_A_MOVE = 8
_PACK = ir.VectorType(FLOATS[32], _PACK_ROWS)
# After the header: the address of the float32 constants, and then the formula's parameters.
_CONSTANTS, _PARAMETERS = HEADER_SIZE, HEADER_SIZE + 1


class Place(NamedTuple):
    """Where a stage reads a value, or puts one.

    | kind | has a value for each | position |
    |---|---|---|
    | column, planes | row; row and class | among the loop's columns |
    | sum, max | row | among all that stages add up |
    | buffer | row and class | among all that stages keep |
    | constants | class | of the first, among the constants |
    | parameter | call | among the formula's |
    | class, count | class: its number; call: the number of classes | |
    """

    kind: Literal["column", "planes", "sum", "max", "buffer", "constants", "parameter", "class", "count"]
    position: int = 0


class Stage(NamedTuple):
    width: int | None  # None for the number of classes
    program: Program
    sources: tuple[Place, ...]
    targets: tuple[Place, ...]


class Product(NamedTuple):
    """The product of a buffer and a matrix, into another buffer. The matrix lies among the constants by columns."""

    shape: tuple[int, int]
    first_constant: int
    source: int
    target: int


class Staged(NamedTuple):
    """A row's result is the value to add up, or in a loop with outputs, 0 if they are finite."""

    stages: tuple[Stage | Product, ...]
    n_buffers: int
    result: Place


class _Emitter:
    """Writes the instructions for one block of rows."""

    def __init__(self, builder: ir.IRBuilder, staged: Staged, arguments: Any) -> None:
        self._builder, self._staged = builder, staged
        self._columns, self._table, self._work, self._n_rows, self._n_classes, self._pitch = arguments
        self._constants = builder.fptosi(self._item(self._table, _CONSTANTS), INT64)
        self._totals: dict[Place, ir.Value] = {}
        self._row: ir.Value = INT64(0)
        # Work planes: the results, then a copy of each column, in which the last pack has room.
        self._copies = {place: self._plane(self._work, INT64(1 + i)) for i, place in enumerate(_columns_of(staged))}
        self._buffers = self._plane(self._work, INT64(1 + len(self._copies)))

    def _item(self, array: ir.Value, index: int) -> ir.Value:
        return self._builder.load(self._builder.gep(array, [INT64(index)]))

    def _plane(self, address: ir.Value, index: ir.Value) -> ir.Value:
        return self._builder.add(address, self._builder.mul(self._builder.mul(index, self._pitch), INT64(4)))

    def _pack_of(self, plane: ir.Value) -> ir.Value:
        return self._builder.bitcast(element(self._builder, plane, self._row, FLOATS[32]), _PACK.as_pointer())

    def _spread(self, number: ir.Value) -> Lane:
        builder, blank = self._builder, _PACK(ir.Undefined)
        first = builder.insert_element(blank, Lane(builder, number).convert(FLOATS[32]).value, ir.IntType(32)(0))
        return Lane(builder, builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), _PACK_ROWS)(0)))

    def _constant(self, index: ir.Value) -> Lane:
        return self._spread(self._builder.load(element(self._builder, self._constants, index, FLOATS[32])))

    def _pointer(self, place: Place, k: ir.Value) -> ir.Value:
        builder = self._builder
        if place.kind == "buffer":
            index = builder.add(builder.mul(k, INT64(self._staged.n_buffers)), INT64(place.position))
            return element(builder, self._buffers, index, _PACK)
        if place.kind == "planes":
            return self._pack_of(self._plane(self._item(self._columns, place.position), k))
        return self._pack_of(self._copies[place]) if place.kind == "column" else self._totals[place]

    def _read(self, place: Place, k: ir.Value) -> Lane:
        if place.kind == "constants":
            return self._constant(self._builder.add(k, INT64(place.position)))
        if place.kind == "parameter":
            return self._spread(self._item(self._table, _PARAMETERS + place.position))
        if place.kind in ("class", "count"):
            return self._spread(k if place.kind == "class" else self._n_classes)
        return Lane(self._builder, self._builder.load(self._pointer(place, k), align=4))

    def _stage(self, stage: Stage) -> None:
        builder = self._builder
        for place in (place for place in stage.targets if place.kind in ("sum", "max")):
            self._totals[place] = cgutils.alloca_once(builder, _PACK)
            builder.store(_PACK(0.0 if place.kind == "sum" else -math.inf), self._totals[place])
        # What does not depend on the class is read first, so that LLVM can take its arithmetic out of the loop.
        by_row = ("column", "sum", "max", "parameter", "count")
        fixed = {place: self._read(place, INT64(0)) for place in stage.sources if place.kind in by_row}
        with cgutils.for_range(builder, self._n_classes if stage.width is None else INT64(stage.width)) as loop:
            inputs = [fixed[place] if place in fixed else self._read(place, loop.index) for place in stage.sources]
            for place, result in zip(stage.targets, emit_program(stage.program, inputs), strict=True):
                if place.kind in ("sum", "max"):
                    so_far = self._read(place, loop.index)
                    result = so_far + result if place.kind == "sum" else _larger(so_far, result)
                builder.store(result.value, self._pointer(place, loop.index), align=4)

    def _product(self, product: Product) -> None:
        builder, (n_terms, n_results) = self._builder, product.shape
        total = cgutils.alloca_once(builder, _PACK)
        with cgutils.for_range(builder, INT64(n_results)) as outer:
            builder.store(_PACK(0.0), total)
            first = builder.add(builder.mul(outer.index, INT64(n_terms)), INT64(product.first_constant))
            with cgutils.for_range(builder, INT64(n_terms)) as inner:
                factor = self._constant(builder.add(first, inner.index))
                term = self._read(Place("buffer", product.source), inner.index) * factor
                builder.store((Lane(builder, builder.load(total)) + term).value, total)
            builder.store(builder.load(total), self._pointer(Place("buffer", product.target), outer.index), align=4)

    def block(self) -> None:
        builder = self._builder
        for place, copy in self._copies.items():
            source = self._item(self._columns, place.position)
            ends = (builder.inttoptr(address, cgutils.voidptr_t) for address in (copy, source))
            cgutils.raw_memcpy(builder, *ends, self._n_rows, 4)
        with cgutils.for_range_slice(builder, INT64(0), self._n_rows, INT64(_PACK_ROWS)) as (self._row, _):
            for stage in self._staged.stages:
                self._product(stage) if isinstance(stage, Product) else self._stage(stage)
            builder.store(builder.load(self._totals[self._staged.result]), self._pack_of(self._work), align=4)


def _larger(a: Lane, b: Lane) -> Lane:
    """A NaN in either stays."""
    return where(b.compare("!=", b), b, at_least(a, b))


def _columns_of(staged: Staged) -> list[Place]:
    sources = (place for stage in staged.stages if isinstance(stage, Stage) for place in stage.sources)
    return sorted({place for place in sources if place.kind == "column"})


@once
def _compiled(staged: Staged, sums_up: bool) -> Loop:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _Emitter(builder, staged, cgutils.unpack_tuple(builder, values[0])).block()
        return context.get_dummy_value()

    body = intrinsic(lambda typing, arguments: (types.none(arguments), emit))

    def in_stages(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_classes: int, pitch: int) -> bool:
        body((columns, table, work, n_rows, n_classes, pitch))
        labels, weights, results = floats_at(columns[LABELS]), floats_at(columns[WEIGHTS]), floats_at(work)
        totals, good = (0.0, 0.0), True
        for i in range(n_rows):
            good &= is_sound(labels[i], weights[i], n_classes) & (results[i] * ZERO == ZERO)
            if sums_up:
                totals = accumulate(totals, weights[i], results[i])
        return not (good & (deposit(sums, totals) if sums_up else True))

    return compile_loop(in_stages, n_sums=2 * sums_up, joint=True, work_planes=1 + len(_columns_of(staged)))


def loop(staged: Staged, n_classes: int, *, sums_up: bool) -> Loop:
    """The loop, whose first parameter is the constants' address. With `sums_up` it sums weights and results."""
    widths = [max(stage.shape) if isinstance(stage, Product) else stage.width or 0 for stage in staged.stages]
    # The compiled loop's cost is that of its instructions, whatever the size of a matrix.
    n_terms = sum(math.prod(stage.shape) for stage in staged.stages if isinstance(stage, Product))
    compiled, work_bytes = _compiled(staged, sums_up), staged.n_buffers * max(n_classes, *widths) * 4 * _PACK_ROWS
    return compiled._replace(work_bytes=work_bytes, cost=compiled.cost + n_terms / (n_classes * _TERMS_IN_A_MOVE))
