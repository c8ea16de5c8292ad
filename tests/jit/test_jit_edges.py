"""`jit` at the edges of its promise: exact numbers, other libraries, attributes, threads and Ctrl-C."""

import functools
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score

import fastobj
from tests.helpers import problems
from tests.helpers.catalogue import matrix

N = 64
RANDOM = np.random.default_rng(0)
PREDT, LABELS = RANDOM.standard_normal(N, "float32"), np.arange(N) % 2
TABLE = pd.DataFrame({"cost": np.arange(N) + 1.0})


def fused(function, *arrays):
    with warnings.catch_warnings(action="error"):
        return fastobj.jit(function)(*(array.copy() for array in arrays))


@pytest.mark.platform
@pytest.mark.parametrize("integer", ["int32", "int64"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float_that_no_integer_holds_is_cast_as_this_machines_numpy_casts_it(dtype, integer):
    """Each number alone. On Arm, NumPy's vector code for float64 to int32 disagrees with that for the last items."""
    edges = [sign * size for sign in (1, -1) for size in (np.inf, 1e30, 2.0**63, 1e12, 2.0**31, 2.0**31 - 0.5, 2.7)]
    a = np.array([np.nan, *edges] * 9, dtype)
    with np.errstate(invalid="ignore"):
        expected = [a[index : index + 1].astype(integer)[0] for index in range(len(a))]
    assert_array_equal(fused(lambda a: a.astype(integer), a), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.sqrt(a * a - b * b),
        lambda a, b: np.sign(1.1 * a - 1.1 * b),
        lambda a, b: (a**2 + 0.3 * b) / 7 - a * b * 0.1,
        *(lambda a, b, digits=digits: np.round(a * 100, digits) for digits in (-1, 0, 1, 3)),
        lambda a, b: np.around(a, decimals=2) + b.round(),
    ],
)
def test_arithmetic_has_numpys_very_bits(function, dtype):
    a = np.r_[RANDOM.normal(size=1001), 0.5, 1.5, 2.675, -0.125].astype(dtype)
    assert_array_equal(fused(function, a, a), function(a, a), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logarithms_are_exact_on_powers(dtype):
    limits = np.finfo(dtype)
    twos = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    assert_array_equal(fused(np.log2, np.ldexp(1.0, twos).astype(dtype)), twos)
    tens = np.arange(int(np.log10(limits.tiny)), int(np.log10(limits.max)) + 1)
    assert_array_equal(fused(np.log10, np.array([float(f"1e{k}") for k in tens], dtype)), tens)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool"])
@pytest.mark.parametrize(
    "function",
    [
        np.std,
        lambda a: np.var(a, ddof=1),
        lambda a: a.reshape(-1, 2).std(),
        lambda a: a[a != 0].var(axis=0),
        lambda a: np.std(a + 1e4),
        lambda a: np.average(a * np.float32(1), weights=a != 0),
    ],
)
def test_reductions_are_fused_with_numpys_types(function, dtype):
    a = np.rint(3 * PREDT).astype(dtype)
    assert_allclose(fused(function, a), function(a), rtol=1e-5, strict=True)


def reshaped_in_place(p, d):
    p.shape = (-1, 4)
    return p * 2


def reshaped_after_numpy_took_over(p, d):
    p.max()
    return reshaped_in_place(p, d)


def shuffled(p, d):
    rows = p.reshape(-1, 2)
    np.random.default_rng(0).shuffle(rows)
    rows[0][0] = 7
    return rows


def in_threads(p, d):
    e = np.exp(p.reshape(-1, 4))
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda k: (e * k)[:, k % 4].sum(), range(16)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "callback",
    [
        lambda p, d: fastobj.Logistic()(p * 2, d),
        lambda p, d: fastobj.Huber().grad_hess(d.get_label(), p),
        lambda p, d: fastobj.metrics.RMSE()(p, d)[1],
        lambda p, d: fastobj.Logistic().predict(p),
        lambda p, d: isinstance(p, np.ndarray),
        lambda p, d: np.ma.array(p, mask=LABELS > 0).mean(),
        lambda p, d: (p * np.ma.masked_less(LABELS, 1)).sum(),
        lambda p, d: TABLE[p > 0].cost.sum(),
        lambda p, d: TABLE.loc[d.get_label() == 1, "cost"].sum(),
        lambda p, d: TABLE.groupby(d.get_label()).cost.mean(),
        lambda p, d: TABLE.assign(p=p * 2).groupby(LABELS).p.rank(),
        lambda p, d: pd.unique(d.get_label()),
        lambda p, d: pd.Series(p + 1).rank(),
        lambda p, d: pd.Series(p + 1, copy=False).rolling(3, min_periods=1).mean(),
        lambda p, d: pd.DataFrame({"p": p, "y": d.get_label()}).corr("spearman"),
        lambda p, d: pd.DataFrame(p.reshape(-1, 2)).sort_values(0),
        lambda p, d: pd.qcut(p, 4, labels=False),
        lambda p, d: (TABLE.cost * p).nlargest(3),
        lambda p, d: pl.Series(p * 2).rank(),
        lambda p, d: pl.DataFrame({"p": p}).to_numpy(),
        lambda p, d: p @ sparse.eye(N, format="csr"),
        lambda p, d: sparse.eye(N, format="csr") @ (p + 1),
        lambda p, d: p * sparse.eye(N, format="csr"),
        lambda p, d: stats.rankdata(p),
        lambda p, d: stats.spearmanr(p, d.get_label())[0],
        lambda p, d: roc_auc_score(d.get_label(), p),
        reshaped_in_place,
        reshaped_after_numpy_took_over,
        shuffled,
        in_threads,
    ],
)
def test_what_works_undecorated_works(callback):
    ours, theirs = PREDT.copy(), PREDT.copy()
    found, expected = fastobj.jit(callback)(ours, matrix(LABELS)), callback(theirs, matrix(LABELS))
    assert type(found) is type(expected)
    assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-6, strict=True)
    assert_array_equal(ours, theirs, strict=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "insists", [numba.njit(lambda a: a.sum()), memoryview, lambda a: RANDOM.shuffle(a.reshape(2, -1), axis=1)]
)
def test_a_library_that_insists_on_a_real_array_is_given_the_cure(insists):
    with pytest.raises(Exception, match="np.asarray") as caught:
        fastobj.jit(insists)(PREDT.copy())
    assert "np.asarray" in str(caught.value)
    fastobj.jit(lambda p: insists(np.asarray(p)))(PREDT.copy())


def test_an_argument_that_has_another_name():
    buffer = np.ones(4)

    def by_closure(p, other=None):
        before = p * 2
        (buffer if other is None else other)[:] = 0
        return before

    class ByAttribute:
        def __call__(self, p):
            before = p * 2
            self.buffer[:] = 0
            return before

    owner = ByAttribute()
    owner.buffer = buffer
    for callback in (by_closure, functools.partial(by_closure, other=buffer), owner, owner.__call__):
        buffer[:] = 1
        assert_array_equal(fastobj.jit(callback)(buffer), 2)


KEPT = {"deep": [SimpleNamespace(buffer=np.ones(4))]}


def _clear_what_is_kept():
    KEPT["deep"][0].buffer[:] = 0


def test_an_argument_that_lies_deep_in_a_container_or_behind_a_helper():
    buffer = KEPT["deep"][0].buffer
    views = ({"tail": [buffer[::-1]]},)

    def by_helper(p):
        before = p * 2
        _clear_what_is_kept()
        return before

    def by_container(p, given=views):
        before = p * 2
        given[0]["tail"][0][:] = 0
        return before

    def by_argument(p, given):
        before = p * 2
        given[0]["tail"][0][:] = 0
        return before

    for callback, rest in ((by_helper, ()), (by_container, ()), (by_argument, (views,))):
        buffer[:] = 1
        assert_array_equal(fastobj.jit(callback)(buffer, *rest), 2)


def test_attributes_are_the_callbacks_own():
    class Scaled:
        k = _shift = 1.0

        def __call__(self, p):
            return self.k * p + self._shift

    jitted = fastobj.jit(inner := Scaled())
    jitted.k, jitted._shift = 5, 2
    assert (inner.k, jitted._shift, jitted(np.ones(1))[0]) == (5, 2, 7)
    del jitted.k
    assert jitted(np.ones(1))[0] == 3


def test_a_callback_that_names_itself_opens_elsewhere(tmp_path):
    code = """
        import pickle, sys, fastobj

        @fastobj.jit
        def counted(p):
            counted.calls += 1
            return p if counted.calls > 4 else twice(p)

        @fastobj.jit
        def twice(p):
            return 2 * counted(p)

        counted.calls = 3
        open(sys.argv[1], "wb").write(pickle.dumps(counted))
    """
    problems.run_python(code, tmp_path / "callback")
    opened = pickle.loads((tmp_path / "callback").read_bytes())
    assert (opened(np.ones(1))[0], opened.calls) == (2, 5)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_call_leaves_nothing_behind():
    """Python looks for signals as a function starts and after a C function returns. Each such point gets one."""
    dtrain, kind = matrix(LABELS), fastobj.jit(lambda p: type(p).__name__)
    jitted = fastobj.jit(lambda p, d: np.tanh(p - d.get_label()))
    expected, interrupted = jitted(PREDT, dtrain).copy(), []
    for moment in range(10_000):
        countdown = [moment]

        def interrupt(frame, event, argument, countdown=countdown):
            countdown[0] -= event in ("call", "c_return")
            if countdown[0] < 0:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            jitted(PREDT, dtrain)
        except KeyboardInterrupt as error:
            interrupted.append(error)  # a notebook keeps the traceback too
        finally:
            sys.setprofile(None)
        assert "get_label" not in vars(dtrain) and kind(PREDT) == "Lazy"
        assert type(xgb.DMatrix.get_label(dtrain)) is np.ndarray
        if countdown[0] >= 0:
            break
    assert len(interrupted) > 100
    assert_array_equal(jitted(PREDT, dtrain), expected)
