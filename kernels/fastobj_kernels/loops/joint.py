"""The gradient loop for K margins that belong to one label, each with a formula of its own.

The formula is `(*margins, y, *parameters, *row_data) -> (*gradients, *hessians)`. As in `elementwise`, the loop reads
the columns (scores, y, weight, *row_data), and reports a bad row from the same pass.
"""

from typing import Any

from ..deferred import once
from ..runtime.compiler import Loop, compile_loop
from ..runtime.memory import floats_at
from ..scalar import ONE, ZERO, Formula
from .blocks import across, all_between, planes, row_of, spread_over, take
from .elementwise import HEADER_SIZE, LABELS, SCORES, SHARED_COLUMNS, WEIGHTS
from .hints import interleave_loops_above

# LLVM sorts so many outputs into vectors with a few shuffles.
_MOST_IN_PLACE = 4


@once
def gradient_loop(
    formula: Formula, n_scores: int, n_parameters: int, n_row_data: int, weighted: bool, contiguous: bool
) -> Loop:
    """Writes the weighted gradients and Hessians, each times its factor. Those are the last 2K parameters.

    If the scores are `contiguous` and few, it needs no tiles, and its arithmetic overlaps with the wait for memory.
    """
    n_results, takes_rows = 2 * n_scores, contiguous and n_scores <= _MOST_IN_PLACE
    step = n_scores if takes_rows else 1

    def gradients(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        apart = 1 if takes_rows else pitch
        scores = planes(columns[SCORES], apart, n_scores)
        labels, weights = floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        row_data = take(columns, SHARED_COLUMNS, n_row_data)
        grad, hess = take(columns, SHARED_COLUMNS + n_row_data, 2)
        targets = planes(grad, apart, n_scores) + planes(hess, apart, n_scores)
        lowest, highest, lowest_score, highest_score = take(table, 0, HEADER_SIZE)
        parameters = take(table, HEADER_SIZE, n_parameters)
        factors = take(table, HEADER_SIZE + n_parameters, n_results)
        good = True
        for i in range(n_rows):
            margins, y, weight = across(scores, i * step), labels[i], weights[i] if weighted else ONE
            results = formula(*(margins + (y,) + parameters + row_of(row_data, i)))
            good &= spread_over(targets, i * step, results, factors, weight) == ZERO
            good &= all_between(margins, lowest_score, highest_score)
            good &= (y >= lowest) & (y <= highest) & (weight >= ZERO)
        interleave_loops_above()
        return not good

    return compile_loop(gradients, joint=True, takes_rows=takes_rows, unread=() if weighted else (WEIGHTS,))
