"""Whether a job is worth threads, and whose. It never gets more than the user gave XGBoost, where that is known."""

from collections.abc import Sequence
from contextvars import ContextVar, Token
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.runtime.compiler import Loop
from fastobj_kernels.runtime.jobs import Columns, Job
from fastobj_kernels.runtime.threads import SERIAL, Team, Threads

from .. import _libraries
from .._model.links import RunLoop

# Both are in cells of a loop that only moves memory. XGBoost's threads are awake, and cost microseconds to use.
TEAM_WORK = 50_000
# After its work Numba's pool spins against XGBoost's for some milliseconds. Below this a round loses more
# to that than the threads gain.
POOL_WORK = 4_000_000

_UNSET = Threads(None)
_current: ContextVar[Threads] = ContextVar("fastobj_threads", default=_UNSET)


def _lowest(count: int | None, limit: int | None) -> int | None:
    return limit if count is None or count < 1 else min(count, limit or count)


class limited_to:
    """In this thread, lower the limit and offer a team. None and numbers below 1 are no limit, as to XGBoost.

    A class, not a generator, because each round enters two. One can be entered any number of times.
    """

    __slots__ = ("_threads", "_tokens")

    def __init__(self, count: int | None, team: Team | None = None) -> None:
        outer = _current.get()
        self._threads = Threads(_lowest(count, outer.limit), team or outer.team)
        self._tokens: list[Token[Threads]] = []

    def __enter__(self) -> None:
        self._tokens.append(_current.set(self._threads))

    def __exit__(self, *_: Any) -> None:
        _current.reset(self._tokens.pop())


class Workload(NamedTuple):
    """The size of work that is no `Job`, in a job's terms."""

    cells: int
    work: float


def allowed(job: Job | Workload, n_threads: int | None, from_xgboost: bool = False) -> Threads:
    if job.work < TEAM_WORK:
        return SERIAL
    outer_limit, team, _ = _current.get()
    limit, is_chosen = _lowest(n_threads, outer_limit), n_threads is not None
    if team is None and limit and from_xgboost:
        team = _libraries.xgboost.presumed_team(limit)
    if team is not None:
        return Threads(limit, team, is_chosen)
    if limit:
        return Threads(limit, None, is_chosen) if job.work >= POOL_WORK else SERIAL
    # Nobody has said how many threads there are to use, so even a costly loop waits for big data.
    return Threads(_libraries.xgboost.default_threads()) if job.cells >= POOL_WORK else SERIAL


def run_once(
    loop: Loop,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    parameters: Sequence[Any],
    n_threads: int | None,
) -> Job:
    """Run a loop that checks nothing, in a job of its own."""
    sources, targets = Columns(inputs), Columns(outputs)
    job = Job(loop, sources, targets, len(parameters))
    job.run(sources, targets, parameters, allowed(job, n_threads))
    return job


def run_on(n_threads: int | None) -> RunLoop:
    return partial(run_once, n_threads=n_threads)
