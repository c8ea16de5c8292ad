"""Loops in which each cell stands alone.

A formula is called as `formula(score, y, *parameters, *row_data)`. The gradient and sum loops read the
columns (score, y, weight, *row_data) and the parameters (*Header, *parameters), and report a bad row
from the same pass that does the work. Each has a version for unweighted rows, which takes the weights as 1.
"""

from typing import Any, NamedTuple

import numpy as np

from ..deferred import once
from ..runtime.compiler import Loop, compile_loop
from ..runtime.memory import floats_at
from ..scalar import ONE, ZERO, Formula, inlined
from .blocks import accumulate, across, all_between, deposit, planes, row_of, take
from .hints import interleave_loops_above

# The columns that every checked loop starts with.
SCORES, LABELS, WEIGHTS, SHARED_COLUMNS = range(4)


class Header(NamedTuple):
    """The parameters that every checked loop starts with. Bounds are inclusive."""

    lowest_label: float
    highest_label: float
    lowest_score: float
    highest_score: float


HEADER_SIZE = len(Header._fields)


@once
def gradient_loop(formula: Formula, n_parameters: int, n_row_data: int = 0, weighted: bool = True) -> Loop:
    """Writes the weighted (grad, hess) of `formula` to two output columns, times a factor: its last parameter."""

    def gradients(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, labels, weights = floats_at(columns[SCORES]), floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        row_data = take(columns, SHARED_COLUMNS, n_row_data)
        grad, hess = take(columns, SHARED_COLUMNS + n_row_data, 2)
        lowest, highest, _, _ = take(table, 0, HEADER_SIZE)
        parameters = take(table, HEADER_SIZE, n_parameters)
        (factor,) = take(table, HEADER_SIZE + n_parameters, 1)
        good = True
        for i in range(n_rows):
            margin, y, weight = scores[i], labels[i], weights[i] if weighted else ONE
            plain_g, plain_h = formula(margin, y, *(parameters + row_of(row_data, i)))
            g, h = plain_g * factor * weight, plain_h * factor * weight
            floats_at(grad)[i], floats_at(hess)[i] = g, h
            # Zero times anything but a finite number is NaN.
            finite = margin * ZERO + g * ZERO + h * ZERO == ZERO
            good &= finite & (y >= lowest) & (y <= highest) & (weight >= ZERO)
        interleave_loops_above()
        return not good

    return compile_loop(gradients, unread=() if weighted else (WEIGHTS,))


@once
def sum_loop(
    formula: Formula, n_terms: int, n_parameters: int, n_row_data: int = 0, weighted: bool = True, n_scores: int = 1
) -> Loop:
    """Sums in float64 the weights, then each of the formula's terms times the weight.

    A formula of several scores gets them all before `y`, and sums once for each row.
    """
    zeros = (0.0,) * (1 + n_terms)

    def weighted_sums(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores = planes(columns[SCORES], pitch, n_scores)
        labels, weights = floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        row_data = take(columns, SHARED_COLUMNS, n_row_data)
        lowest, highest, lowest_score, highest_score = take(table, 0, HEADER_SIZE)
        parameters = take(table, HEADER_SIZE, n_parameters)
        totals = zeros
        good = True
        for i in range(n_rows):
            own, y, weight = across(scores, i), labels[i], weights[i] if weighted else ONE
            totals = accumulate(totals, weight, formula(*(own + (y,) + parameters + row_of(row_data, i))))
            good &= all_between(own, lowest_score, highest_score)
            good &= (y >= lowest) & (y <= highest) & (weight >= ZERO)
        interleave_loops_above()
        return not (deposit(sums, totals) & good)

    return compile_loop(weighted_sums, n_sums=1 + n_terms, joint=n_scores > 1, unread=() if weighted else (WEIGHTS,))


@once
def value_loop(formula: Formula, n_parameters: int, n_row_data: int = 0, n_scores: int = 1) -> Loop:
    """Writes the formula's one term to an output column, without the weight. It checks nothing."""

    def values(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, labels = planes(columns[SCORES], pitch, n_scores), floats_at(columns[LABELS])
        row_data, target = take(columns, SHARED_COLUMNS, n_row_data), floats_at(columns[SHARED_COLUMNS + n_row_data])
        parameters = take(table, HEADER_SIZE, n_parameters)
        for i in range(n_rows):
            target[i] = formula(*(across(scores, i) + (labels[i],) + parameters + row_of(row_data, i)))
        return False

    return compile_loop(values, joint=n_scores > 1, unread=(WEIGHTS,))


@once
def map_loop(function: Formula, n_parameters: int = 0) -> Loop:
    """Writes `function(x, *parameters)` to one output column, and checks nothing."""

    def mapped(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        source, target = take(columns, 0, 2)
        parameters = take(table, 0, n_parameters)
        for i in range(n_rows):
            floats_at(target)[i] = function(floats_at(source)[i], *parameters)
        return False

    return compile_loop(mapped)


@once
def offset_loop() -> Loop:
    """Writes a score plus its offset, times the one parameter, to one output column. It checks nothing."""

    def shifted(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, offsets, target = take(columns, 0, 3)
        (share,) = take(table, 0, 1)
        for i in range(n_rows):
            floats_at(target)[i] = floats_at(scores)[i] + share * floats_at(offsets)[i]
        return False

    return compile_loop(shifted)


@once
def after_offset(formula: Formula) -> Formula:
    """A formula with one more input at its end, which is added to its first, so that an offset costs no pass."""

    @inlined
    def shifted(margin: float, *rest: float) -> Any:
        return formula(margin + rest[-1], *rest[:-1])

    return shifted


@once
def after_link(formula: Formula, link: Formula) -> Formula:
    """A formula of predictions as one of margins, so that the link costs no pass of its own."""

    @inlined
    def linked(margin: float, y: float, *rest: float) -> Any:
        return formula(link(margin), y, *rest)

    return linked


@once
def beside_hessian(term: Formula, gradient: Formula) -> Formula:
    """A formula of three terms, so that one pass sums them all: `term`, its square, and the Hessian of `gradient`."""

    @inlined
    def together(margin: float, y: float, *rest: float) -> Any:
        value = term(margin, y, *rest)
        _, hessian = gradient(margin, y, *rest)
        return value, value * value, hessian

    return together


@once
def in_two_parts(formula: Formula) -> Formula:
    """A formula in float64. What float32 has rounded off its score and its label comes as two more inputs."""

    @inlined
    def widened(score: float, y: float, *rest: float) -> Any:
        return formula(np.float64(score) + rest[-2], np.float64(y) + rest[-1], *rest[:-2])

    return widened
