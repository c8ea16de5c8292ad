"""Makes and compares copies of long columns on several threads. A short one is not worth compiling for."""

import numpy as np

from ..runtime.tasks import Kernel, TaskRunner, Words, cuts_of_rows

FEWEST_SHARED = 1 << 17

Copy = bytes | np.ndarray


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
    return column.size >= FEWEST_SHARED and column.itemsize == 4 and column.flags.c_contiguous


def is_copy(runner: TaskRunner, copy: Copy, column: np.ndarray) -> bool:
    """Bit for bit."""
    if isinstance(copy, bytes):
        return len(copy) == column.nbytes and copy.startswith(np.ascontiguousarray(column).data)
    if not _is_shared_out(column) or copy.size != column.size:
        return False
    differs = np.zeros(1, np.int32)
    runner.run(_compare, cuts_of_rows(column.size), copy, column.view(np.int32), differs)
    return not differs[0]


def copied(runner: TaskRunner, column: np.ndarray, spare: Copy | None) -> Copy:
    """A copy of the array, in `spare`, an earlier copy, if that fits."""
    if not _is_shared_out(column):
        return column.tobytes()
    if not isinstance(spare, np.ndarray) or spare.size != column.size:
        return column.view(np.int32).copy()
    runner.run(_copy, cuts_of_rows(column.size), column.view(np.int32), spare)
    return spare
