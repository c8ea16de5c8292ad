import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import xgboost as xgb

import fastobj
from fastobj._adapters.xgboost import team
from fastobj._passes import threads as policy
from fastobj_kernels.runtime import processors
from tests.helpers import problems
from tests.helpers.catalogue import data_for, matrix
from tests.helpers.references import XGBOOST

pytestmark = pytest.mark.platform

COLD = {"FASTOBJ_NO_CACHE": "1"}

STRESS = """
    import os
    from concurrent.futures import ThreadPoolExecutor
    import numba, numpy as np, psutil, xgboost as xgb

    n_threads = psutil.Process().num_threads
    before = n_threads()
    with numba.core.event.install_recorder("numba:compile") as compilations:
        import fastobj
    assert not compilations.buffer and n_threads() == before and not numba.np.ufunc.parallel._is_initialized

    from fastobj._passes import threads
    threads.TEAM_WORK = threads.POOL_WORK = 0
    y = np.random.default_rng(0).random(300_000, "float32")
    dtrain, loss = xgb.DMatrix(y[:, None], y, nthread=1), fastobj.Logistic()
    expected = [loss.grad_hess(y, y + shift)[0] for shift in range(4)]
    assert numba.threading_layer()

    def right(shift):
        on_pool_and_team = (loss, loss.replace(n_threads=2)) * 15
        return all(np.array_equal(call(y + shift, dtrain)[0], expected[shift]) for call in on_pool_and_team)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(right, range(4)))
    values = {loss.replace(n_threads=count).value(y, y) for count in (1, 2, 3, 5, 99)}
    assert len(values) == 1 and numba.get_num_threads() == 5

    assert right(0)
    if hasattr(os, "fork"):
        if os.fork() == 0:
            os._exit(0 if right(1) else 1)
        assert os.wait()[1] == 0
    print("done")
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_import_threads_and_fork(layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "5", "OMP_NUM_THREADS": "5"}
    assert problems.run_python(STRESS, without=problems.OPTIONAL, env=environment) == "done\n"


FORK_WHILE_COMPILING = """
    import os, signal, threading
    import numba, numpy as np, fastobj

    y, compiling = np.ones(10, "float32"), threading.Event()

    class Signal(numba.core.event.Listener):
        def on_start(self, event):
            compiling.set()

        def on_end(self, event):
            pass

    numba.core.event.register("numba:run_pass", Signal())
    for loss in (fastobj.Huber(), fastobj.Fair(), fastobj.Softmax()):
        margin = np.ones((10, 2)) if loss == fastobj.Softmax() else y
        compiling.clear()
        thread = threading.Thread(target=loss.value, args=(y, margin))
        thread.start()
        compiling.wait()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int(fastobj.Gamma().value(y, 0 * y) != 0 or not loss.value(y, margin) >= 0))
        thread.join()
        assert os.wait()[1] == 0
    print("done")
"""

FORK_BEFORE_IMPORT = """
    import os, signal
    import numpy as np, xgboost as xgb

    X = np.random.default_rng(0).random((300_000, 1), "float32")
    xgb.train({"nthread": 2}, xgb.DMatrix(X, X), 1)
    if os.fork() == 0:
        signal.alarm(60)
        import fastobj
        dtrain = xgb.DMatrix(X, X, nthread=1)
        os._exit(int(fastobj.Logistic(n_threads=2)(X, dtrain)[0].shape != X.shape))
    assert os.wait()[1] == 0
    print("done")
"""

SAME_THREADS = """
    import sys
    import numba, numpy as np, psutil, xgboost as xgb, fastobj
    from fastobj_kernels.runtime import threads

    def living():
        return {thread.id for thread in psutil.Process().threads()}

    X = np.random.default_rng(0).random((300_000, 1), "float32")
    params, dtrain = {"nthread": int(sys.argv[1])}, xgb.DMatrix(X, X, nthread=1)
    workers, launch = set(), threads.launch

    def watched(job, allowed):
        before = living()
        launch(job, allowed)
        assert living() == before
        workers.add(job.n_workers)

    xgb.train(params, dtrain, 1)
    threads.launch = watched
    for n_threads in (None, 2):
        fastobj.train(params, dtrain, 3, [(dtrain, "t")], obj=fastobj.Huber(n_threads=n_threads), verbose_eval=False)
    assert not numba.np.ufunc.parallel._is_initialized
    print(max(workers))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("code", [FORK_WHILE_COMPILING, FORK_BEFORE_IMPORT], ids=["while compiling", "before import"])
def test_a_forked_child_does_not_hang(code):
    environment = os.environ | COLD | {"OMP_NUM_THREADS": "2"}
    assert problems.run_python(code, without=problems.OPTIONAL, env=environment) == "done\n"


@pytest.mark.skipif(team.openmp() is None, reason="XGBoost has no team")
@pytest.mark.parametrize("nthread", [0, 2, 5])
def test_training_neither_starts_nor_ends_a_thread(nthread):
    """A team of the wrong size would. XGBoost lowers an `nthread` of 5 to OpenMP's default."""
    environment = os.environ | {"OMP_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "5"}
    assert problems.run_python(SAME_THREADS, nthread, without=problems.OPTIONAL, env=environment) == "2\n"


def test_threads_that_meet_a_new_loss_together_compile_it_once(monkeypatch):
    loss, together = fastobj.custom_loss(lambda y, margin: (margin - y - 0.25) ** 2 / 77)(), threading.Barrier(4)
    compiled, cfunc = [], numba.cfunc
    fastobj.SquaredError().value([1], [2])  # the worker, which all losses share
    monkeypatch.setenv("FASTOBJ_NO_CACHE", "1")
    monkeypatch.setattr(numba, "cfunc", lambda *given, **options: (compiled.append(1), cfunc(*given, **options))[1])

    def first_call(_):
        together.wait()
        return loss.value([1], [2])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first_call, range(4))) == pytest.approx([0.75**2 / 77] * 4)
    assert len(compiled) == 1


def test_threads_that_meet_aft_together_compile_it_once():
    """Its formulas are made on first use too, so quickly that only frequent switches between threads show a race."""
    code = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import fastobj, numba

        compiled, cfunc, together = [], numba.cfunc, threading.Barrier(4)
        fastobj.AFT().value([1], [2])
        numba.cfunc = lambda *given, **options: (compiled.append(1), cfunc(*given, **options))[1]
        sys.setswitchinterval(1e-6)

        def first_call(loss):
            together.wait()
            return loss.value([1], [2])

        with ThreadPoolExecutor(4) as pool:
            for distribution in ("logistic", "extreme"):
                list(pool.map(first_call, [fastobj.AFT(distribution=distribution)] * 4))
        print(len(compiled))
    """
    assert problems.run_python(code, without=problems.OPTIONAL, env=os.environ | COLD) == "2\n"


def test_members_of_a_team_beyond_the_limit_stay_idle(launches):
    y, margin = data_for(fastobj.Logistic(), 300_000)
    with policy.limited_to(None, team.team_of(0)._replace(size=5)):
        found = fastobj.Logistic(n_threads=2).grad_hess(y, margin)
    assert launches == [("team", 2)]
    assert np.array_equal(found, fastobj.Logistic(n_threads=1).grad_hess(y, margin))


def trained(loss, n_rows, launches, train=fastobj.train, **params):
    """The threads of the last round's gradients."""
    train(params, matrix(data_for(loss, n_rows)[0]), 1, obj=loss)
    return launches[-1]


def test_a_costly_loop_gets_threads_sooner(two_threads, launches):
    assert trained(fastobj.Focal(), 40_000, launches) == ("team", 2)
    assert trained(fastobj.SquaredError(), 40_000, launches) == ("alone", 1)
    assert trained(fastobj.SquaredError(), 100_000, launches) == ("team", 2)


def test_huge_data_stays_on_the_team(two_threads, launches, monkeypatch):
    monkeypatch.setattr(policy, "POOL_WORK", 50_000)
    assert trained(fastobj.Logistic(), 100_000, launches) == ("team", 2)
    assert trained(fastobj.Logistic(), 100_000, launches, nthread=1) == ("alone", 1)


def test_metrics_and_jit_callbacks_share_the_team(two_threads, launches):
    dtrain = matrix(data_for(fastobj.SquaredError(), 100_000)[0])
    squared_error = fastobj.jit(lambda predt, dtrain: (predt - dtrain.get_label(), np.ones_like(predt)))
    fastobj.train({}, dtrain, 1, [(dtrain, "t")], obj=squared_error, custom_metric=fastobj.metrics.MAE())
    assert launches == [("team", 2)] * 2


def test_a_wrapped_loss_gets_threads_on_the_users_word_or_for_big_data(two_threads, launches, monkeypatch):
    def wrapping(*arguments, obj):
        return xgb.train(*arguments, obj=lambda *call: obj(*call))

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(policy, "POOL_WORK", 200_000)
    assert trained(fastobj.Focal(), 150_000, launches, wrapping) == ("alone", 1)
    assert trained(fastobj.Focal(n_threads=2), 150_000, launches, wrapping) == ("team", 2)
    assert trained(fastobj.Focal(), 200_000, launches, wrapping) == ("pool", 2)


def test_n_threads_holds_where_xgboost_is_kept_to_one(launches, monkeypatch):
    monkeypatch.setattr(policy, "POOL_WORK", 100_000)
    whose = "pool" if team.openmp() else "team"  # OpenMP's own default is 1 here
    assert trained(fastobj.Logistic(n_threads=2), 100_000, launches, xgb.train) == (whose, 2)


@pytest.mark.parametrize("train", [fastobj.train, xgb.train])
def test_without_openmp_the_same_jobs_get_our_own_threads(train, no_openmp, launches):
    assert trained(fastobj.SquaredError(), 40_000, launches, train) == ("alone", 1)
    assert trained(fastobj.Focal(), 40_000, launches, train) == ("team", 2)
    assert trained(fastobj.SquaredError(), 100_000, launches, train, nthread=9) == ("team", 2)
    assert trained(fastobj.SquaredError(), 100_000, launches, train, nthread=1) == ("alone", 1)
    assert trained(fastobj.SquaredError(n_threads=1), 100_000, launches, train) == ("alone", 1)


def test_without_openmp_xgboosts_default_is_a_limit(no_openmp, launches, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert trained(fastobj.Focal(), 100_000, launches) == ("alone", 1)


@pytest.mark.parametrize("wanted, expected", [(0, ("team", 2)), (2, ("team", 2)), (1, ("alone", 1))])
def test_so_it_is_in_lightgbm(wanted, expected, no_openmp, launches):
    import lightgbm as lgb

    y = data_for(fastobj.Focal(), 100_000)[0]
    lgb.train({"objective": fastobj.Focal(), "num_threads": wanted, "verbose": -1}, lgb.Dataset(y[:, None], y), 1)
    assert launches[-1] == expected


def test_training_uses_no_more_threads_than_nthread_or_n_threads(always_parallel, launches):
    y = data_for(fastobj.Huber(), 40_000)[0]
    dtrain = matrix(y)
    fastobj.train({"nthread": 1}, dtrain, 2, obj=fastobj.Huber(n_threads=2), evals=[(dtrain, "t")])
    fastobj.train({"nthread": 2}, dtrain, 2, obj=fastobj.Huber(n_threads=1), evals=[(dtrain, "t")])
    fastobj.XGBRegressor(objective=fastobj.Huber(), n_jobs=1, n_estimators=2).fit(y[:, None], y)
    assert set(launches) == {("alone", 1)}
    fastobj.Huber(n_threads=2).value(y, y)
    assert launches[-1] == ("pool", 2)


def test_xgboosts_default_thread_count_is_a_limit(always_parallel, launches, monkeypatch):
    y = np.ones(40_000)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    fastobj.Huber().value(y, y)
    monkeypatch.delenv("OMP_NUM_THREADS")
    if XGBOOST >= (3, 0):
        # In a thread of its own, since there it cannot be unset.
        with ThreadPoolExecutor(1, initializer=lambda: xgb.set_config(nthread=1)) as pool:
            pool.submit(fastobj.Huber().value, y, y).result()
    assert set(launches) == {("alone", 1)}


@pytest.mark.parametrize(
    "files, expected",
    [
        ({}, None),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_quota_is_read_as_xgboost_reads_it(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(team, "_CGROUP", tmp_path)
    assert team._cpu_quota.__wrapped__() == expected


@pytest.mark.parametrize(
    "membership, files, expected",
    [
        ("0::/", {}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/seen/from/the/host", {"cpu.max": "50000 100000"}, 1),
        ("0::/jobs/7", {"jobs/cpu.max": "300000 100000", "jobs/7/cpu.max": "max 100000"}, 3),
        ("0::/jobs/7", {"jobs/cpu.max": "800000 100000", "jobs/7/cpu.max": "200000 50000", "other/cpu.max": "1 1"}, 4),
        ("4:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "250000", "cpu/job/cpu.cfs_period_us": "100000"}, 3),
        ("4:cpuset:/job", {"cpu/job/cpu.cfs_quota_us": "250000", "cpu/job/cpu.cfs_period_us": "100000"}, None),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_tightest_quota_above_the_process_counts(membership, files, expected, tmp_path, monkeypatch):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(processors, "_MOUNT", tmp_path)
    monkeypatch.setattr(processors, "_MEMBERSHIP", tmp_path / "membership")
    assert processors.quota.__wrapped__() == expected


@pytest.fixture(params=["quota", "affinity"])
def one_processor(request, monkeypatch):
    """Calling it takes the others away."""
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("needs Linux")
    before = os.sched_getaffinity(0)
    if request.param == "quota":
        yield lambda: monkeypatch.setattr(processors, "quota", lambda: 1)
    else:
        yield lambda: os.sched_setaffinity(0, {min(before)})
    os.sched_setaffinity(0, before)


def test_only_n_threads_gets_more_threads_than_there_are_processors(
    one_processor, always_parallel, launches, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    y, cases = np.ones(40_000), [fastobj.Huber(), fastobj.Huber(n_threads=2)]

    def workers():
        on_arrays = [(loss.value(y, y), launches[-1][1])[1] for loss in cases]
        return [*on_arrays, trained(cases[0], 40_000, launches, nthread=2)[1]]

    assert workers() == [2, 2, 2]
    one_processor()
    assert workers() == [1, 2, 1]
