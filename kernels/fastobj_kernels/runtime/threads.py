"""Starts a job's workers: on the calling thread, on a team, or on Numba's pool."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..deferred import numba
from . import helpers, layout, processors, workers
from .table import JobTable, begin_run


class Team(NamedTuple):
    """The threads that are kept for the calling thread: another library's OpenMP team, or our own helpers."""

    # `start(function, argument, size)` makes that many calls of the function at an address, side by side.
    start: Callable[[int, int, int], None]
    size: int
    # Whether asking for any other number would end some of its threads, or start new ones.
    is_fixed: bool = True


def own_team(wanted: int | None) -> Team:
    """For a library that has none to join. None and numbers below 1 ask for all the processors, and none gets more."""
    most = processors.available()
    return Team(helpers.start, min(wanted, most) if wanted and wanted > 0 else most, is_fixed=False)


class Threads(NamedTuple):
    """The threads that a job may use."""

    limit: int | None  # None for as many as Numba is set to
    team: Team | None = None  # None for Numba's pool
    # Whether the user asked for this many, and so even if the process has fewer processors.
    is_chosen: bool = False


SERIAL = Threads(1)

# For each thread. It takes about a second.
_WORK_AT_A_TIME = 2e9

_scratch = threading.local()
# More than this is only wanted for a huge group, and is not kept for the thread's next job.
_MOST_KEPT_BYTES = 1 << 26
# The workqueue layer aborts the process if two threads enter it at once.
_pool = threading.Lock()
# In a forked child GNU OpenMP waits for ever on its parent's threads, or Numba kills the child first.
_forked = threading.Event()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked.set)


def launch_interruptibly(job: JobTable, threads: Threads, work: float) -> None:
    """Python sees Ctrl-C only between calls. So a long job is done a few tasks at a time, with the same result."""
    if work <= _WORK_AT_A_TIME:
        return launch(job, threads)
    n_rows, faults = job.n_rows, 0
    n_tasks, n_threads = -(-n_rows // job.task_rows), threads.limit or processors.available()
    step = n_threads * max(int(n_tasks * _WORK_AT_A_TIME / work), 1)
    try:
        for first in range(0, n_tasks, step):
            job.first_task, job.n_rows = first, min((first + step) * job.task_rows, n_rows)
            launch(job, threads)
            faults += job.faults
    finally:
        job.n_rows, job.first_task, job.faults = n_rows, 0, faults


def launch(job: JobTable, threads: Threads) -> None:
    """Do the job, and return when it is done. Where threads are unsafe or taken, the caller does it alone."""
    alone = threads.limit == 1 or job.n_rows <= job.task_rows or _forked.is_set()
    if not alone and threads.team is not None:
        _on_team(job, threads.team, threads)
    elif not alone and not _pool.locked() and (most := _most_on_pool(threads)) > 1:
        with _pool:  # unlike `acquire` and `finally`, Ctrl-C cannot leave it held
            _on_pool(job, most)
    else:
        workers.worker().run(_address_when_ready(job, 1))
    if _scratch.size > _MOST_KEPT_BYTES:
        vars(_scratch).clear()


@cache
def _setting_of_numba() -> int | None:
    """Read here, so that a job on a team does not import Numba."""
    setting = os.environ.get("NUMBA_NUM_THREADS", "")
    return int(setting) if setting.isdigit() else None


def _on_team(job: JobTable, team: Team, threads: Threads) -> None:
    """The team is already fitted to the affinity."""
    quota = None if threads.is_chosen else processors.quota()
    n_workers = min(filter(None, (team.size, threads.limit, quota, _setting_of_numba())))
    size = team.size if team.is_fixed else min(n_workers, -(-job.n_rows // job.task_rows))
    team.start(workers.worker().address, _address_when_ready(job, n_workers), size)


def _most_on_pool(threads: Threads) -> int:
    """If it can be seen to be 1 without Numba, that is not imported."""
    known = [count for count in (threads.limit, _setting_of_numba()) if count]
    most = min(known if threads.is_chosen else [*known, processors.available()])
    if most == 1:
        return 1
    return min(most, numba.config.NUMBA_NUM_THREADS if threads.limit else numba.get_num_threads())


def _on_pool(job: JobTable, n_workers: int) -> None:
    before = numba.get_num_threads()
    try:
        numba.set_num_threads(n_workers)
        workers.parallel_entry()(workers.worker().address, _address_when_ready(job, n_workers), n_workers)
    finally:
        numba.set_num_threads(before)


def _address_when_ready(job: JobTable, n_workers: int) -> int:
    """The job's address, once it is ready for so many workers. Their scratch space belongs to the calling thread."""
    size = n_workers * job.scratch_bytes
    if getattr(_scratch, "size", -1) < size:
        space = np.empty(size + layout.CACHE_LINE, np.uint8)
        vars(_scratch).update(space=space, size=size, address=layout.whole_lines(space.ctypes.data))
    begin_run(job, 0, 0, job.first_task, 0, n_workers, _scratch.address)
    return ctypes.addressof(job)
