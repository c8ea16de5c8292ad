"""Between our float32 rows and a library that keeps float64 scores, and its gradients, one output after the other."""

from ..runtime.tasks import Doubles, Floats, Kernel

# The outputs of so many rows stay in the cache while each is visited in turn.
_ROWS_AT_A_TIME = 128


@Kernel
def to_margins(
    first: int, last: int, work: int, scores: Doubles, start: Doubles, margins: Floats, n_rows: int, n_outputs: int
) -> None:
    """Each score plus its output's start, rounded once."""
    if n_outputs == 1:
        constant = start[0]
        for row in range(first, last):
            margins[row] = scores[row] + constant
        return
    for block in range(first, last, _ROWS_AT_A_TIME):
        for output in range(n_outputs):
            constant = start[output]
            for row in range(block, min(block + _ROWS_AT_A_TIME, last)):
                margins[row * n_outputs + output] = scores[output * n_rows + row] + constant


@Kernel
def to_columns(first: int, last: int, work: int, rows: Floats, columns: Floats, n_rows: int, n_outputs: int) -> None:
    for block in range(first, last, _ROWS_AT_A_TIME):
        for output in range(n_outputs):
            for row in range(block, min(block + _ROWS_AT_A_TIME, last)):
                columns[output * n_rows + row] = rows[row * n_outputs + output]
