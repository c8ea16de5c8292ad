"""How many threads a kernel may use: never more than the user gave XGBoost, where that can be known."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import xgboost

from fastobj_kernels import threads

_limit: ContextVar[int | None] = ContextVar("fastobj_thread_limit", default=None)


def _lowest(*counts: int | None) -> int | None:
    return min((count for count in counts if count and count > 0), default=None)


def limited_to(count: int | None) -> AbstractContextManager[None]:
    """Lower the limit, in this thread. None and numbers below 1 mean no limit, as they do to XGBoost."""
    return _lowered(count) if count else nullcontext()


@contextmanager
def _lowered(count: int) -> Iterator[None]:
    token = _limit.set(_lowest(count, _limit.get()))
    try:
        yield
    finally:
        _limit.reset(token)


def allowed(n_threads: int | None, cells: int) -> int | None:
    """The limit for one pass, or None for Numba's own setting."""
    if cells < threads.PARALLEL_CELLS:
        return 1
    if limit := _lowest(n_threads, _limit.get()):
        return limit
    # Numba reads neither of the two ways to set XGBoost's default.
    default = str(xgboost.get_config().get("nthread") or os.environ.get("OMP_NUM_THREADS"))
    return int(default) if default.isdigit() else None
