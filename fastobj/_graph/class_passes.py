"""Orders the expressions of `classwise` into passes over the classes, for the kernels."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from fastobj_kernels.loops.traced_classes import Place, Product, Stage, Staged

from . import classwise
from .algebra import ONE, add, apply, divide, multiply, subtract
from .classwise import LOG_TOTAL, MARGINS, PROBABILITIES, Width
from .nodes import Node, node, topological_order
from .programs import program

# These end a pass. "kept" stores its operand for each class, and "written" does so in an output.
_ENDS = (*classwise.CROSSINGS, "kept", "written")


def _kept(x: Node, width: Width) -> Node:
    return x if x.operation in ("kept", "product") else node("kept", "float32", x, value=width)


def _softmax() -> dict[Node, Node]:
    """It has one exponential for each cell, however often it is used."""
    top = node("max", "float32", MARGINS)
    gaps = subtract(MARGINS, top)
    exponentials = apply("saturating_exp", gaps)
    total = node("sum", "float32", exponentials)
    return {
        PROBABILITIES: multiply(_kept(exponentials, None), divide(ONE, total)),
        PROBABILITIES.operands[0]: subtract(gaps, apply("log", total)),
        LOG_TOTAL: add(top, apply("log", total)),
    }


def _with_storage(roots: Sequence[Node]) -> list[Node]:
    """The roots with the softmax spelt out, and with each operand of a product or a maximum marked to be stored.

    Computed twice, that could round in two ways, and then no class would equal the maximum.
    """
    rebuilt, nodes = _softmax(), topological_order(roots)
    compared = {x.operands[0]: x.value for x in nodes if x.operation == "max" and x.operands[0].operands}
    for x in nodes:
        if x not in rebuilt:
            operands = [rebuilt[operand] for operand in x.operands]
            operands = [_kept(operands[0], x.value[0])] if x.operation == "product" else operands
            rebuilt[x] = node(x.operation, x.dtype, *operands, value=x.value)
        if x in compared:
            rebuilt[x] = _kept(rebuilt[x], compared[x])
    return [rebuilt[root] for root in roots]


def _is_end(x: Node) -> bool:
    return x.operation in _ENDS


class Stages:
    """`staged` computes one value for each row, and writes any `outputs` to their columns. It reads `constants`."""

    # Those that it adds to a formula, and so needs among its parameters.
    NUMBERS = (ONE,)

    def __init__(self, result: Node, outputs: Mapping[int, Node], places: Mapping[Node, Place]) -> None:
        """`places` has the formula's parameters and columns."""
        self._places = {classwise.CLASS_NUMBER: Place("class"), classwise.N_CLASSES: Place("count"), **places}
        self._constants: list[np.ndarray] = [np.empty(0, np.float32)]
        self._n_buffers = 0
        result, *written = _with_storage([result, *outputs.values()])
        last = node("sum", "float32", result, value=1)
        for column, x in zip(outputs, written, strict=True):
            self._places[node("written", "float32", x, value=(column,))] = Place("planes", column)
        ends = [x for x in topological_order([last, *filter(_is_end, self._places)]) if _is_end(x)]
        levels: dict[Node, int] = {}
        for x in ends:
            levels[x] = 1 + max((levels[y] for y in topological_order(x.operands, _is_end) if _is_end(y)), default=0)

        def order(x: Node) -> tuple[int, int]:
            """Products come last in their level. Other ends share a pass if they have the same width."""
            return levels[x], 1 << 30 if x.operation == "product" else _width(x) or 0

        stages: list[Stage | Product] = []
        for _, group in groupby(sorted(ends, key=order), order):
            alike = list(group)
            stages += map(self._product, alike) if alike[0].operation == "product" else [self._stage(alike)]
        self.staged = Staged(tuple(stages), self._n_buffers, self._places[last])
        self.constants = np.concatenate(self._constants)

    def _added(self, values: Any) -> int:
        self._constants.append(np.ravel(values))
        return sum(map(len, self._constants[:-1]))

    def _place(self, x: Node) -> Place:
        if x not in self._places:
            if x.operation in ("kept", "product"):
                self._places[x], self._n_buffers = Place("buffer", self._n_buffers), self._n_buffers + 1
            elif x.operation == "column":
                self._places[x] = Place("constants", self._added(np.frombuffer(x.value, np.float32)))
            else:
                self._places[x] = Place("sum" if x.operation == "sum" else "max", len(self._places))
        return self._places[x]

    def _stage(self, ends: list[Node]) -> Stage:
        def is_source(x: Node) -> bool:
            return x in self._places or x.operation == "column"

        roots = [x.operands[0] for x in ends]
        sources = [x for x in topological_order(roots, is_source) if is_source(x)]
        return Stage(_width(ends[0]), program(roots, sources), *(tuple(map(self._place, xs)) for xs in (sources, ends)))

    def _product(self, x: Node) -> Product:
        matrix = classwise.matrix_of(x)
        n_terms, n_results = matrix.shape
        source, target = self._place(x.operands[0]), self._place(x)
        return Product((n_terms, n_results), self._added(matrix.T), source.position, target.position)


def _width(end: Node) -> Width:
    return None if end.operation == "written" else end.value
