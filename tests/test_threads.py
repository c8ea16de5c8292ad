import os

import numpy as np
import pytest
import xgboost as xgb

import fastobj
from fastobj_kernels import loops, passes
from fastobj_kernels.formulas import squared

from . import problems
from .references import XGBOOST

STRESS = """
    import os
    from concurrent.futures import ThreadPoolExecutor
    import numba, numpy as np, xgboost as xgb

    def n_threads():
        return len(os.listdir("/proc/self/task")) if os.path.exists("/proc/self/task") else 0

    before = n_threads()
    with numba.core.event.install_recorder("numba:compile") as compilations:
        import fastobj
    assert not compilations.buffer and n_threads() == before and not numba.np.ufunc.parallel._is_initialized

    from fastobj_kernels import threads
    threads.PARALLEL_CELLS = 0
    y = np.random.default_rng(0).random(300_000, "float32")
    dtrain, loss = xgb.DMatrix(y[:, None], y, nthread=1), fastobj.Logistic()
    expected = [loss.grad_hess(y, y + shift)[0] for shift in range(4)]
    assert numba.threading_layer()

    def right(shift):
        return all(np.array_equal(loss(y + shift, dtrain)[0], expected[shift]) for _ in range(30))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(right, range(4)))
    values = {loss.replace(n_threads=count).value(y, y) for count in (1, 2, 3, 5, 99)}
    assert len(values) == 1 and numba.get_num_threads() == 5

    if hasattr(os, "fork"):
        if os.fork() == 0:
            os._exit(0 if right(1) else 1)
        assert os.wait()[1] == 0
    print("done")
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_import_threads_and_fork(layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "5", "OMP_NUM_THREADS": "5"}
    assert problems.run_python(STRESS, env=environment) == "done\n"


def test_training_uses_no_more_threads_than_nthread(thread_counts):
    dtrain = problems.dmatrix("real")
    fastobj.train({"nthread": 1}, dtrain, 2, obj=fastobj.Huber(n_threads=2), evals=[(dtrain, "t")])
    fastobj.XGBRegressor(objective=fastobj.Huber(), n_jobs=1, n_estimators=2).fit(problems.X, problems.labels("real"))
    assert set(thread_counts) == {1}
    fastobj.Huber(n_threads=2).value([1], [1])
    assert thread_counts[-1] == 2


def test_xgboosts_default_thread_count_is_a_limit(thread_counts, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    fastobj.Huber().value([1], [1])
    monkeypatch.delenv("OMP_NUM_THREADS")
    if XGBOOST >= (3, 0):
        with xgb.config_context(nthread=1):
            fastobj.Huber().value([1], [1])
    assert set(thread_counts) == {1}


def test_row_numbers_are_64_bit():
    """Columns that repeat one value make 2^31 rows out of no memory."""
    n_rows = 2**31 + 5
    ones = passes.constant(1, n_rows)
    outcome = passes.run(loops.sum_loop(squared.label_term, 1, 0), [ones] * 3, (), loops.Header(0, 1, 0, 1))
    assert outcome.sums.tolist() == [[n_rows, n_rows]] and not outcome.faulty


def test_a_pass_refuses_columns_of_other_lengths():
    with pytest.raises(ValueError, match="shape"):
        passes.run(loops.sum_loop(squared.label_term, 1, 0), [np.ones(n, "float32") for n in (3, 2, 3)])
