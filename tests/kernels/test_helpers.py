"""Our own threads, which serve where a library has no team."""

import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastobj_kernels.runtime import helpers
from fastobj_kernels.runtime.compiler import compile_function, signature_of_integers
from fastobj_kernels.runtime.table import JobTable, count_up, job_at
from tests.helpers.problems import OPTIONAL, SLOWNESS, run_python

pytestmark = [pytest.mark.any_xgboost, pytest.mark.platform]

PATIENCE = 30 * SLOWNESS


def start(function, size):
    """Have the threads call a Python function."""
    callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(lambda argument: function())
    helpers.start(ctypes.cast(callback, ctypes.c_void_p).value, 0, size)


def threads_that_meet(size):
    together, met = threading.Barrier(size), []
    start(lambda: (together.wait(PATIENCE), met.append(threading.current_thread())), size)
    return set(met)


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_the_calls_run_side_by_side_and_threads_are_kept():
    five, two, one, again = map(threads_that_meet, (5, 2, 1, 5))
    assert [len(five), len(two)] == [5, 2] and one == {threading.current_thread()} and two < five == again


def test_it_returns_only_when_a_slow_helper_is_done():
    caller, together, done = threading.current_thread(), threading.Barrier(3), []

    def work():
        together.wait(PATIENCE)
        time.sleep(0 if threading.current_thread() is caller else 0.2)
        done.append(1)

    start(work, 3)
    assert len(done) == 3


def _count(address):
    return count_up(job_at(address, 0), "next_worker")


def test_no_call_is_lost_or_doubled_whether_helpers_are_awake_or_not():
    counting = compile_function(signature_of_integers(1), _count)

    def miscounts(_):
        table, wrong = JobTable(), 0
        for turn in range(3000):
            table.next_worker, size = 0, 1 + turn % 4
            helpers.start(counting.address, ctypes.addressof(table), size)
            time.sleep(0.001) if turn % 50 == 0 else None
            wrong += table.next_worker != size
        return wrong

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(miscounts, range(3))) == [0] * 3


def test_helpers_end_with_their_caller():
    threads = in_a_new_thread(lambda: threads_that_meet(4))
    for thread in threads:
        thread.join(PATIENCE)
    assert len(threads) == 4 and not any(thread.is_alive() for thread in threads)


def test_where_no_thread_can_be_started_the_caller_does_all():
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    def callers():
        found = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            start(lambda: found.append(threading.current_thread()), 3)
        return found == [threading.current_thread()] * 3

    assert in_a_new_thread(callers)


WITHOUT_OPENMP = """
    import os, signal, sys, threading, warnings
    import numpy as np, xgboost as xgb, fastobj
    from fastobj._adapters.xgboost import team
    from fastobj_kernels.runtime import processors

    team.openmp, processors.available = lambda: None, lambda: 2
    y = np.random.default_rng(0).random(100_000, "float32")
    dtrain, loss = xgb.DMatrix(y[:, None], y, nthread=1), fastobj.Logistic(n_threads=2)
    expected = loss(y, dtrain)[0].copy()
    if hasattr(os, "fork"):
        if os.fork() == 0:
            signal.alarm(600)
            os._exit(int(not np.array_equal(loss(y, dtrain)[0], expected)))
        assert os.wait()[1] == 0
    loss(y, dtrain)
    print([thread.name for thread in threading.enumerate()], "numba" in sys.modules)
"""


def test_a_process_with_helpers_forks_and_exits_and_the_next_needs_no_numba():
    environment = os.environ | {"FASTOBJ_NO_CACHE": "0"}
    _, second = (run_python(WITHOUT_OPENMP, without=OPTIONAL, env=environment) for _ in range(2))
    assert second == "['MainThread', 'fastobj'] False\n"
