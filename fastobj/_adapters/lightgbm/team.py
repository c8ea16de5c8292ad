"""LightGBM's own OpenMP threads. A job that runs on them wakes no second pool to spin against them."""

import ctypes
from functools import cache
from typing import Any

from fastobj_kernels.runtime.threads import Team, starter_in

from ..._passes import threads
from . import internals, parameters


@cache
def _runtime() -> Any:
    """How to start its team, and how to ask for the size that OpenMP gives a team by default."""
    library = internals.compiled_library()
    start = starter_in(library)
    return start and (start, ctypes.CFUNCTYPE(ctypes.c_int)(("omp_get_max_threads", library)))


def _most_threads() -> int:
    """What `LGBM_SetMaxThreads` has set for the whole process, or else -1."""
    most = ctypes.c_int()
    internals.compiled_library().LGBM_GetMaxThreads(ctypes.byref(most))
    return most.value


def on_threads_of(params: dict[str, Any]) -> threads.limited_to:
    """A block in which kernels run on the team that LightGBM has under these parameters."""
    wanted = int(parameters.pop(dict(params), parameters.THREADS) or 0)
    if (runtime := _runtime()) is None:
        return threads.limited_to(wanted)
    start, get_default = runtime
    size, most = wanted if wanted > 0 else get_default(), _most_threads()
    return threads.limited_to(wanted, Team(start, min(size, most) if most > 0 else size))
