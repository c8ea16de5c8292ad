"""When a pass may use Numba's thread pool, and with how many threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numba

# Numba and XGBoost each have an OpenMP pool, and after its work each spins against the other for some
# milliseconds. Below this many cells, a training round loses more to that than the threads gain.
PARALLEL_CELLS = 4_000_000

# The workqueue layer aborts the process if two threads enter it at once.
_pool = threading.Lock()
# GNU OpenMP kills a forked child that uses its parent's pool.
_forked = threading.Event()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked.set)


def borrowed(wanted: int | None, cells: int) -> AbstractContextManager[int]:
    """Yield the number of threads to use. Above 1, the pool is the caller's alone and set to that size."""
    return nullcontext(1) if cells < PARALLEL_CELLS or wanted == 1 or _forked.is_set() else _pool_if_free(wanted)


@contextmanager
def _pool_if_free(wanted: int | None) -> Iterator[int]:
    if not _pool.acquire(blocking=False):
        yield 1
        return
    try:
        before = numba.get_num_threads()
        count = min(wanted, numba.config.NUMBA_NUM_THREADS) if wanted else before
        numba.set_num_threads(count)
        try:
            yield count
        finally:
            numba.set_num_threads(before)
    finally:
        _pool.release()
