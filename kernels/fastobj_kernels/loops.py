"""The elementwise loops, each written once and compiled around a formula on first use.

A formula is called as `formula(score, y, *parameters, *row_data)`. The gradient and sum loops read the
columns (score, y, weight, *row_data) and the parameters (*Header, *parameters), and report a bad row
from the same pass that does the work.
"""

from functools import cache
from typing import Any, NamedTuple

from .hints import interleave_loops_above
from .memory import accumulate, deposit, floats_at, row_of, take
from .passes import Loop
from .scalar import ONE, ZERO, Formula, inlined
from .workers import compile_loop


class Header(NamedTuple):
    """The parameters that every checked loop starts with. Bounds are inclusive."""

    lowest_label: float
    highest_label: float
    lowest_score: float
    highest_score: float
    factor: Any = 1.0  # multiplies gradient and Hessian


HEADER_SIZE = len(Header._fields)


@cache
def gradient_loop(formula: Formula, n_parameters: int, n_row_data: int = 0) -> Loop:
    """Writes the weighted (grad, hess) of `formula` to two output columns."""

    def gradients(columns: Any, table: Any, sums: Any, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, labels, weights = floats_at(columns[0]), floats_at(columns[1]), floats_at(columns[2])
        row_data = take(columns, 3, n_row_data)
        grad, hess = floats_at(columns[3 + n_row_data]), floats_at(columns[4 + n_row_data])
        lowest, highest, _, _, factor = take(table, 0, HEADER_SIZE)
        parameters = take(table, HEADER_SIZE, n_parameters)
        good = True
        for i in range(n_rows):
            margin, y, weight = scores[i], labels[i], weights[i]
            g, h = formula(margin, y, *(parameters + row_of(row_data, i)))
            g, h = g * factor * weight, h * factor * weight
            grad[i], hess[i] = g, h
            # Zero times anything but a finite number is NaN.
            finite = margin * ZERO + g * ZERO + h * ZERO == ZERO
            good &= finite & (y >= lowest) & (y <= highest) & (weight >= ZERO)
        interleave_loops_above()
        return not good

    return Loop(compile_loop(gradients))


@cache
def sum_loop(formula: Formula, n_terms: int, n_parameters: int, n_row_data: int = 0, weighted: bool = True) -> Loop:
    """Sums in float64 the weights, then each of the formula's terms times the weight.

    Widening the weights is a good part of a cheap metric's work, so there is a version that takes them as 1.
    """
    zeros = (0.0,) * (1 + n_terms)

    def weighted_sums(columns: Any, table: Any, sums: Any, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, labels, weights = floats_at(columns[0]), floats_at(columns[1]), floats_at(columns[2])
        row_data = take(columns, 3, n_row_data)
        lowest, highest, lowest_score, highest_score, _ = take(table, 0, HEADER_SIZE)
        parameters = take(table, HEADER_SIZE, n_parameters)
        totals = zeros
        good = True
        for i in range(n_rows):
            score, y, weight = scores[i], labels[i], weights[i] if weighted else ONE
            totals = accumulate(totals, weight, formula(score, y, *(parameters + row_of(row_data, i))))
            good &= (score >= lowest_score) & (score <= highest_score)
            good &= (y >= lowest) & (y <= highest) & (weight >= ZERO)
        interleave_loops_above()
        return not (deposit(sums, totals) & good)

    return Loop(compile_loop(weighted_sums), n_sums=1 + n_terms)


@cache
def map_loop(function: Formula, n_parameters: int = 0) -> Loop:
    """Writes `function(x, *parameters)` to one output column, and checks nothing."""

    def mapped(columns: Any, table: Any, sums: Any, n_rows: int, n_outputs: int, pitch: int) -> bool:
        source, target = floats_at(columns[0]), floats_at(columns[1])
        parameters = take(table, 0, n_parameters)
        for i in range(n_rows):
            target[i] = function(source[i], *parameters)
        return False

    return Loop(compile_loop(mapped))


@cache
def after_link(formula: Formula, link: Formula) -> Formula:
    """A formula of predictions as one of margins, so that the link costs no pass of its own."""

    @inlined
    def linked(margin: float, y: float, *rest: float) -> Any:
        return formula(link(margin), y, *rest)

    return linked
