"""`custom_loss` with no options trains, and leaves a sound loss as it is."""

import pickle
import warnings

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastobj as fo
from fastobj._model.description import describe
from tests.fitting.test_real_data import air_time, time_to_landing
from tests.helpers import problems, references, tables
from tests.helpers.catalogue import matrix
from tests.helpers.textbook import TWINS


@pytest.mark.slow
@pytest.mark.any_xgboost
@pytest.mark.parametrize("size", [1, 100, 10_000])
@pytest.mark.parametrize("function", TWINS, ids=lambda function: function.__name__)
def test_textbook_losses_train_at_any_size(function, size, record_property):
    X, y = time_to_landing(size)
    (train, test), loss, twin = next(tables.splits(len(y))), fo.custom_loss(function)(), TWINS[function]
    dtrain, dtest = xgb.DMatrix(X[train], y[train]), xgb.DMatrix(X[test])
    ours, theirs = (loss.value(y[test], fo.train({}, dtrain, 100, obj=obj).predict(dtest)) for obj in (loss, twin))
    record_property("ratio", ours / theirs)
    assert ours <= (1.1 if twin else 1.05) * theirs


SOUND = [fo.SquaredError(), fo.AsymmetricSquaredError(over=5), fo.Logistic(), fo.Focal(), fo.Poisson(), fo.Gamma()]


@pytest.mark.parametrize("size", [0.01, 1, 10_000])
@pytest.mark.parametrize("twin", SOUND, ids=repr)
def test_sound_losses_keep_the_absolute_second_derivative(twin, size):
    (X, y), link = air_time(size), describe(twin).link.name
    dtrain = xgb.DMatrix(X[:4000], y[:4000] > 1.5 * size if link == "logit" else y[:4000])
    losses = (
        fo.custom_loss(link=link, hessian=rule)(references.function_of(twin))(**describe(twin).parameters)
        for rule in ("auto", "abs")
    )
    assert_array_equal(*(fo.train({}, dtrain, 40, obj=loss).predict(dtrain) for loss in losses))


@pytest.mark.parametrize(
    "bounded",
    [
        lambda p: (np.clip(p, 1e-15, 1 - 1e-15), 1 - np.clip(p, 1e-15, 1 - 1e-15)),
        lambda p: (np.maximum(p, 1e-15), np.maximum(1 - p, 1e-15)),
        lambda p: (p + 1e-15, 1 - p + 1e-15),
        lambda p: (p + 1e-15, 1 + 1e-15 - p),
    ],
)
def test_the_clipped_log_loss(bounded):
    def log_loss(y, margin):
        p, q = bounded(expit(margin))
        return -y * np.log(p) - (1 - y) * np.log(q)

    loss = fo.custom_loss(link="logit")(log_loss)()
    grad, hess = loss.grad_hess([0, 0], [10, 16])
    assert_allclose(grad, 1, rtol=1e-4)
    assert_allclose(hess, [4.54e-5, 1.125e-7], atol=5e-7)
    y = problems.X[:, 0] + 0.5 * problems.X[:, 1] > 0
    model = fo.train({"eta": 1}, xgb.DMatrix(problems.X, y), 400, obj=loss)
    assert loss.value(y, problems.margins(model)) < 0.01


def terms(count):
    def long(y, margin, cost, *, k=2.0):
        return k * sum(np.logaddexp(0, (margin - y) * (1 + i / count) * (-1) ** i) * cost for i in range(count)) / count

    return long


@pytest.mark.any_xgboost
@pytest.mark.parametrize("n_targets", [(), (3,)])
def test_a_long_formula_is_right(n_targets):
    random, function = np.random.default_rng(0), terms(700)
    y, margin = random.normal(size=(2, 700, *n_targets))
    cost, weight = random.uniform(0.5, 2, (2, 700))
    column = cost.reshape(-1, *[1] * len(n_targets))
    below, here, above = (function(y, margin + step, column, k=3) for step in (-1e-4, 0, 1e-4))
    loss, given = fo.custom_loss(function)(k=3), {"sample_weight": weight, "row_data": {"cost": cost}}
    grad, hess = (part / weight.reshape(column.shape) for part in loss.grad_hess(y, margin, **given))
    assert_allclose(grad, (above - below) / 2e-4, atol=1e-4)
    exact = fo.custom_loss(hessian="exact")(function)(k=3).grad_hess(y, margin, row_data={"cost": cost})[1]
    assert_allclose(exact, (above - 2 * here + below) / 1e-8, atol=1e-3)
    assert (hess > 0).all()
    expected = np.average(here.reshape(700, -1).mean(axis=1), weights=weight)
    assert loss.value(y, margin, **given) == pytest.approx(expected, rel=1e-5)
    y[613] = np.nan
    with pytest.raises(ValueError, match="label nan in row 613"):
        loss.grad_hess(y, margin, **given)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("step", [lambda x: 0.999 * np.tanh(x), lambda x: np.maximum(x, -5) + 1e-4, lambda x: -x])
def test_a_deep_formula_needs_no_recursion(step):
    def deep(y, margin):
        r = margin - y
        for _ in range(2500):
            r = step(r)
        return r**2

    loss = fo.custom_loss(deep)()
    assert loss.value([0], [1]) == pytest.approx(deep(0.0, 1.0), rel=1e-3)
    assert loss.grad_hess([0], [1])[0] == pytest.approx((deep(0, 1.001) - deep(0, 0.999)) / 0.002, rel=0.01)
    assert loss == pickle.loads(pickle.dumps(loss))


@pytest.mark.parametrize("alpha", [0.05, 0.95])
def test_at_a_low_rate_a_lopsided_kink_is_learnt_faster_than_by_the_plain_secant(alpha):
    def pinball(y, margin):
        return np.maximum(alpha * (y - margin), (1 - alpha) * (margin - y))

    X, y = air_time(1)
    dtrain, dtest = xgb.DMatrix(X[:8000], y[:8000]), xgb.DMatrix(X[8000:])
    paced, plain = (
        loss.value(y[8000:], fo.train({"eta": 0.1}, dtrain, 60, obj=loss).predict(dtest))
        for loss in (fo.custom_loss(pinball)(), fo.custom_loss(hessian="secant")(pinball)())
    )
    assert paced < 0.8 * plain


def test_a_formula_past_the_limit_is_refused_as_it_is_recorded():
    with pytest.raises(TypeError, match="limit of 8,000 operations"):
        fo.custom_loss(terms(10**9))()


def test_nan_in_a_column_that_decides_a_comparison_is_refused():
    loss = fo.custom_loss(lambda y, margin, cost: np.where(cost > 1, 2, 1) * (margin - y) ** 2)()
    dtrain = fo.attach(xgb.DMatrix(problems.X, problems.X[:, 0]), cost=np.where(np.arange(2000) < 7, np.nan, 2))
    with pytest.raises(ValueError, match="'cost' is NaN in 7 row"):
        fo.train({}, dtrain, 3, obj=loss)
    metric = fo.custom_metric(lambda y, prediction, limit: prediction > limit)()
    with pytest.raises(ValueError, match="'limit' is NaN in 1 row"):
        metric([0, 0], [1, 1], row_data={"limit": [0, np.nan]})


@pytest.mark.parametrize(
    "formula",
    [
        lambda y, margin, limit: np.where(y > 0, np.where(margin > limit, 2, 1), 1) * (margin - y) ** 2,
        lambda y, margin, limit: np.where((y > 0) & (margin > limit), 2, 1) * (margin - y) ** 2,
        lambda y, margin, limit: (margin - np.where(limit != limit, y, limit)) ** 2,
    ],
)
def test_nan_in_a_branch_not_taken_is_allowed(formula):
    with warnings.catch_warnings(action="error"):
        grad, _ = fo.custom_loss(formula)()(np.ones(2), fo.attach(matrix([0, 3]), limit=[np.nan, 3]))
    assert_array_equal(grad, [2, -4])
