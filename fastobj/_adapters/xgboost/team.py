"""The threads for work beside XGBoost: its own OpenMP team if it has one, so that no second pool spins against it."""

import ctypes
import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import xgboost

from fastobj_kernels.runtime.processors import quota_of
from fastobj_kernels.runtime.threads import Team, own_team

from .c_api import openmp

_CGROUP = Path("/sys/fs/cgroup")
_STATUS = Path("/proc/self/stat")
# The kernel's PF_FORKNOEXEC, among the flags that are the seventh field after the process's name.
_FORKED_WITHOUT_EXEC = 0x40


def team_of(nthread: int) -> Team:
    """The calling thread's team under this `nthread`, sized as XGBoost's `Context::Threads` does it."""
    if (runtime := openmp()) is None:
        return own_team(nthread if nthread > 0 else default_threads())
    limits = [*(count() for count in _counts_of(runtime.library)), _cpu_quota() or 0, nthread]
    return Team(runtime.start, min(limit for limit in limits if limit > 0))


@cache
def _counts_of(runtime: ctypes.CDLL) -> list[Callable[[], int]]:
    """Microsoft's runtime is too old to have the last."""
    names = "omp_get_num_procs", "omp_get_max_threads", "omp_get_thread_limit"
    return [runtime[name] for name in names if hasattr(runtime, name)]


def presumed_team(n_threads: int) -> Team | None:
    """The team, where XGBoost may in truth be on one thread, as it must be after a fork if its parent used more."""
    team = None if _is_a_fork() else team_of(n_threads)
    # If XGBoost is held to one thread, Numba's pool can still give the user theirs.
    return team if team and team.size > 1 else None


def default_threads() -> int | None:
    """Numba reads neither of the two ways to set XGBoost's default."""
    default = str(xgboost.get_config().get("nthread") or os.environ.get("OMP_NUM_THREADS"))
    return int(default) if default.isdigit() else None


@cache
def _cpu_quota() -> int | None:
    """The quota as XGBoost reads it: at the top alone, rounded up under cgroup v2 and down under v1."""
    if (_CGROUP / "cpu.max").exists():
        return math.ceil(quota) if (quota := quota_of(_CGROUP)) else None
    return max(math.floor(quota), 1) if (quota := quota_of(_CGROUP / "cpu")) else None


@cache
def _is_a_fork() -> bool:
    """The kernels see every fork after their import. Only Linux can tell of one before it."""
    if sys.platform == "linux":
        with suppress(OSError):
            return bool(int(_STATUS.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return False
