"""Makes and compares copies of long columns on several threads. A short one is not worth compiling for."""

import numpy as np

from ..runtime.tasks import Kernel, Words, Workbench, cuts_of_rows

_FEWEST_SHARED = 1 << 17


@Kernel
def _compare(first: int, last: int, work: int, one: Words, other: Words, differs: Words) -> None:
    """Any task may set the flag, which spares the later ones their work."""
    if not differs[0]:
        bits = np.int32(0)
        for row in range(first, last):
            bits = np.int32(bits | (one[row] ^ other[row]))
        if bits:
            differs[0] = 1


@Kernel
def _copy(first: int, last: int, work: int, source: Words, target: Words) -> None:
    for row in range(first, last):
        target[row] = source[row]


def _is_shared_out(column: np.ndarray) -> bool:
    return column.size >= _FEWEST_SHARED and column.itemsize == 4 and column.flags.c_contiguous


def is_copy(bench: Workbench, copy: np.ndarray, column: np.ndarray) -> bool:
    """Bit for bit."""
    if copy.shape != column.shape or copy.dtype != column.dtype:
        return False
    if not _is_shared_out(column):
        return copy.tobytes() == column.tobytes()
    differs = np.zeros(1, np.int32)
    bench.run(_compare, cuts_of_rows(column.size), copy.view(np.int32), column.view(np.int32), differs)
    return not differs[0]


def copied(bench: Workbench, column: np.ndarray, spare: np.ndarray | None) -> np.ndarray:
    """In `spare`, an earlier copy, if that fits."""
    if not _is_shared_out(column) or spare is None or spare.shape != column.shape or spare.dtype != column.dtype:
        return column.copy()
    bench.run(_copy, cuts_of_rows(column.size), column.view(np.int32), spare.view(np.int32))
    return spare
