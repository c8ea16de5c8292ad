"""`jit` promises the undecorated callback's results, so every case runs both ways."""

import inspect
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, j1

import fastobj
from tests.helpers import callbacks, problems
from tests.helpers.catalogue import matrix, weights_for

N = 3000
LABELS = np.random.default_rng(0).integers(0, 2, N).astype("float32")


def weighted_with_helper(predt, dtrain, state):
    def sigmoid(x):
        return expit(x)

    p, weight = sigmoid(predt), dtrain.get_weight()
    weight = weight if weight.size else np.ones(len(predt))
    return (p - dtrain.get_label()) * weight, p * (1 - p) * weight


def float64_by_accident(predt, dtrain, state):
    r = (dtrain.get_label() - predt).astype("float")
    return np.where(r < 0, -20.0 * r, -2.0 * r), np.where(r < 0, 20.0, 2.0)


def float64_on_purpose(predt, dtrain, state):
    p = predt.astype(np.float64)
    return (np.exp(p * 1e-9) - 1) * 1e9, np.log(1 + 1e-9 * p * p) * 1e9


def constant_hessian(predt, dtrain, state):
    return predt.ravel() - dtrain.get_label().reshape(predt.shape), np.ones(predt.shape[0])


def in_place_through_views(predt, dtrain, state):
    before, view = predt.copy(), predt.reshape(-1, 1)
    view *= 2
    predt -= dtrain.get_label()
    np.clip(predt, -1, 1, out=predt)
    return predt, before**2 + np.ones_like(before)


def masks_on_both_sides(predt, dtrain, state):
    r = predt - dtrain.get_label()
    grad, hess, far = np.zeros_like(r), np.full_like(r, 0.1), np.abs(r) > 1
    grad[far] = np.sign(r[far])
    grad[~far] = r[~far]
    hess[~far] += 1
    state["far"] = r[far]
    return grad, hess / np.mean(r[far] ** 2)


def schedule_and_counter(predt, dtrain, state):
    state["round"] = state.get("round", 0) + 1
    return (predt - dtrain.get_label()) * 0.9 ** state["round"], np.abs(predt) ** (1 / state["round"])


def changes_an_enclosed_array(predt, dtrain, state):
    cost = state.setdefault("cost", weights_for(N))
    grad = cost * predt
    cost *= 1.5
    return grad, cost + np.zeros_like(predt)


def keeps_arrays_between_rounds(predt, dtrain, state):
    grad = predt - dtrain.get_label()
    state["momentum"] = 0.5 * state.get("momentum", 0) + grad
    state.setdefault("first", predt)
    return state["momentum"], 1 + (predt - state["first"]) ** 2


def edits_its_labels(predt, dtrain, state):
    y = dtrain.get_label()
    y[y == 0] = -1
    sign = (2 * (predt > 0).astype(int) - 1) * y.astype(np.int32)
    return sign, (sign > 0) | np.logical_and(y, predt < -1)


def reductions(predt, dtrain, state):
    r = predt - dtrain.get_label()
    state["wrong"], state["same"] = np.sum(np.abs(r) > 1), dtrain is state.setdefault("matrix", dtrain)
    return (r - r.mean()) / np.sqrt(np.average(r**2, weights=predt**2)), r * r / (r * r).sum() * r.size


def median_scale(predt, dtrain, state):
    predt[predt < -1] = -1
    r = predt - dtrain.get_label()
    r /= np.median(np.abs(r))
    predt += 1
    return r, np.exp(-r * r)


def other_library(predt, dtrain, state):
    return j1(predt * 0.5), np.exp(-(predt**2))


def slices_and_branches(predt, dtrain, state):
    grad = predt - dtrain.get_label()
    head = grad[:10]
    head *= 0
    return grad, np.ones_like(grad) * (1 if grad.max() > 0 else 2)


def fills_a_real_array(predt, dtrain, state):
    hess = np.ones(len(predt))
    hess[predt > 0] = 2
    return predt - 1, hess


def with_pandas(predt, dtrain, state):
    cost = pd.Series(weights_for(N))
    return np.asarray(cost * (predt - 1)), np.asarray((predt + 1) * cost)


def relabels(predt, dtrain, state):
    grad = predt - dtrain.get_label()
    dtrain.set_label(1 - dtrain.get_label())
    return grad, dtrain.get_label()


def plain(callback):
    return pytest.param(lambda predt, dtrain, state: callback(predt, dtrain), id=callback.__name__)


FUSED = [
    *map(plain, (callbacks.squared_log_error, callbacks.rmsle, callbacks.logistic, callbacks.focal, callbacks.tweedie)),
    weighted_with_helper, float64_by_accident, float64_on_purpose, constant_hessian, in_place_through_views,
    masks_on_both_sides, schedule_and_counter, changes_an_enclosed_array, keeps_arrays_between_rounds,
    edits_its_labels, reductions,
]  # fmt: skip
NOT_FUSED = [median_scale, other_library, slices_and_branches, fills_a_real_array, with_pandas, relabels]


def history(callback, weight):
    """All that four rounds return and leave behind."""
    dtrain, state, seen = matrix(LABELS, weight), {}, []
    for seed in range(4):
        predt = np.random.default_rng(seed).standard_normal(N, "float32") * (0.25 if seed == 1 else 1)
        seen += [*callback(predt, dtrain, state), predt]
    assert not vars(dtrain).keys() & {"get_label", "set_label"}
    state.pop("matrix", None)
    return [*seen, dtrain.get_label()], [np.asarray(value) for value in state.values()]


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert (type(a), np.shape(a), np.asarray(a).dtype) == (type(b), np.shape(b), np.asarray(b).dtype)
        if isinstance(b, str):
            assert a == b
        else:
            assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("callback", FUSED + NOT_FUSED)
def test_same_results_round_after_round(callback):
    jitted = fastobj.jit(callback)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for weight in (None, weights_for(N)):
            for found, expected in zip(history(jitted, weight), history(callback, weight), strict=True):
                assert_same(found, expected)
    assert len(caught) == (callback in NOT_FUSED)


def test_the_warning_names_the_operation_and_the_line():
    line = inspect.getsourcelines(median_scale)[1] + 3
    with pytest.warns(UserWarning, match=rf"np.median \(.*test_jit.py, line {line}\)"):
        history(fastobj.jit(median_scale), None)


def test_several_outputs_and_broadcasting():
    y, predt = np.random.default_rng(0).random((2, 200, 3), "float32")

    def by_target(predt, dtrain):
        r = predt - dtrain.get_label().reshape(predt.shape)
        return r * np.array([1, 2, 3]), np.ones_like(r) * dtrain.get_weight()[:, None]

    for callback, dtrain in ((by_target, matrix(y, weights_for(200))), (callbacks.softmax, matrix(LABELS[:200]))):
        with pytest.warns(UserWarning, match="cannot fuse"):
            assert_same(fastobj.jit(callback)(predt, dtrain), callback(predt, dtrain))


@pytest.mark.filterwarnings("ignore:fastobj.jit")
def test_errors_are_the_callbacks_own():
    def fails_late(predt, other):
        predt += 1
        return predt - other

    predt = np.zeros(4, "float32")
    with pytest.raises(ValueError, match="broadcast"):
        fastobj.jit(fails_late)(predt, np.zeros(3))
    assert_array_equal(predt, 1)
    assert_array_equal(fastobj.jit(fails_late)(predt, predt), 0)
    predt.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fastobj.jit(fails_late)(predt, 1)


def test_a_long_python_loop_falls_back_instead_of_compiling_for_ever():
    def count(predt):
        for _ in range(3000):
            predt += 1
        return predt

    with pytest.warns(UserWarning, match="cannot fuse"):
        assert_array_equal(fastobj.jit(count)(np.zeros(3, "float32")), 3000)


def test_changing_numbers_compile_nothing_and_memory_is_reused():
    jitted, dtrain = fastobj.jit(callbacks.tweedie), matrix(LABELS)
    address = jitted(LABELS.copy(), dtrain, 1.11)[0].ctypes.data
    with numba.core.event.install_recorder("numba:compile") as compilations:
        assert address in [array.ctypes.data for array in jitted(LABELS.copy(), dtrain, 1.37)]
    assert not compilations.buffer


@fastobj.jit
def sklearn_style(y_true, y_pred, sample_weight=None):
    return (y_pred - y_true) * sample_weight, sample_weight * np.ones_like(y_pred)


def test_in_training_and_in_estimators():
    dtrain, y = problems.dmatrix("positive"), problems.labels("real")
    plain, fast = (
        problems.margins(xgb.train(problems.MATCHING, dtrain, 10, obj=wrap(callbacks.squared_log_error)))
        for wrap in (partial, fastobj.jit)
    )
    assert_allclose(fast, plain, atol=1e-4)
    models = [
        xgb.XGBRegressor(objective=objective, base_score=1, n_estimators=5) for objective in (sklearn_style, None)
    ]
    fast, plain = (pickle.loads(pickle.dumps(m)).fit(problems.X, y, sample_weight=problems.WEIGHTS) for m in models)
    assert_array_equal(fast.predict(problems.X), plain.predict(problems.X))


def test_methods_nesting_and_threads():
    class Scaled:
        scale = 2

        @fastobj.jit
        def objective(self, predt, dtrain):
            return [self.scale * part for part in fastobj.jit(callbacks.logistic)(predt, dtrain)]

    dtrain = matrix(LABELS)

    def compare(shift):
        predt = LABELS + shift / 20
        assert_allclose(Scaled().objective(predt, dtrain), 2 * np.array(callbacks.logistic(predt, dtrain)), atol=1e-6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compare, range(60)))
