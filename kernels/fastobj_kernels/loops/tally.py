"""A histogram on a logarithmic scale. Unlike a sort it gives a weighted percentile that workers can add up."""

from typing import Any

from ..deferred import once
from ..runtime.compiler import Loop, compile_loop
from ..runtime.memory import floats_at
from ..scalar import Formula, unary
from .blocks import row_of, take
from .elementwise import HEADER_SIZE, LABELS, SCORES, SHARED_COLUMNS, WEIGHTS

# A float32's bin is its exponent and the first two bits of its mantissa: four bins to each doubling.
N_BINS = 1024
_bin_of = unary(lambda x: ((x.reinterpret() >> 21) & (N_BINS - 1)).convert(x.value.type))


@once
def tally_loop(formula: Formula, n_parameters: int, n_row_data: int) -> Loop:
    """Sums the weights in each bin of the formula's size, then the weighted values in each. It checks nothing.

    One more parameter follows the formula's: a label whose rows are left out, or NaN.
    """

    def tally(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, labels, weights = floats_at(columns[SCORES]), floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        row_data = take(columns, SHARED_COLUMNS, n_row_data)
        parameters = take(table, HEADER_SIZE, n_parameters)
        (left_out,) = take(table, HEADER_SIZE + n_parameters, 1)
        for i in range(n_rows):
            if labels[i] != left_out:
                value = formula(scores[i], labels[i], *(parameters + row_of(row_data, i)))
                index, weight = int(_bin_of(value)), float(weights[i])
                sums[index] += weight
                sums[N_BINS + index] += weight * value
        return False

    return compile_loop(tally, n_sums=2 * N_BINS)
