"""The threads for work beside LightGBM: its own OpenMP team if it has one, so that no second pool spins against it."""

import ctypes
from functools import cache
from typing import Any

from fastobj_kernels.runtime.openmp import OpenMP, linked_to
from fastobj_kernels.runtime.threads import Team, own_team

from ..._passes import threads
from . import internals, parameters


@cache
def openmp() -> OpenMP | None:
    return linked_to(internals.compiled_library())


def _most_threads() -> int:
    """What `LGBM_SetMaxThreads` has set for the whole process, or else -1."""
    most = ctypes.c_int()
    internals.compiled_library().LGBM_GetMaxThreads(ctypes.byref(most))
    return most.value


def on_threads_of(params: dict[str, Any]) -> threads.limited_to:
    """A block in which kernels run on the team that LightGBM has under these parameters."""
    wanted = int(parameters.pop(dict(params), parameters.THREADS) or 0)
    return threads.limited_to(wanted, _team_of(wanted))


def _team_of(wanted: int) -> Team:
    if (runtime := openmp()) is None:
        team = own_team(wanted)
    else:
        team = Team(runtime.start, wanted if wanted > 0 else runtime.library.omp_get_max_threads())
    most = _most_threads()
    return team._replace(size=most) if 0 < most < team.size else team
