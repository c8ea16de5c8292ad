"""Beside `base_margin` or `init_score`, a model starts at the best constant on top of them."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import fastobj as fo
from tests.helpers import families
from tests.helpers.problems import MATCHING, WEIGHTS, X, labels, needs_starts

QUIET = {"verbose": -1, "num_threads": 1}
EXPOSURE = np.random.default_rng(0).uniform(100, 1000, len(X))
CLAIMS = np.random.default_rng(1).poisson(1e-3 * EXPOSURE * np.exp(X[:, 0] / 4))


def in_xgboost(loss, y, given, train=fo.train, rounds=2, **params):
    dtrain = xgb.DMatrix(X, y, base_margin=given)
    return train(params, dtrain, rounds, obj=loss).predict(dtrain, output_margin=True)


def in_xgboosts_train(loss, y, given):
    return in_xgboost(loss, y, given, xgb.train)


def in_a_fold(loss, y, given):
    dtrain = xgb.DMatrix(X, y, base_margin=given)
    folds = fo.cv({}, dtrain, 2, nfold=10, obj=loss, return_models=True)[1]
    return folds[0].model.predict(dtrain, output_margin=True)


def in_an_estimator(loss, y, given):
    model = fo.XGBRegressor(objective=loss, n_estimators=2).fit(X, y, base_margin=given)
    return model.predict(X, base_margin=given, output_margin=True)


def in_lightgbm(loss, y, given):
    return given + fo.lightgbm.train(QUIET, lgb.Dataset(X, y, init_score=given), 2, obj=loss).predict(X, raw_score=True)


@pytest.mark.parametrize("train", [in_xgboost, in_xgboosts_train, in_a_fold, in_an_estimator, in_lightgbm])
@pytest.mark.parametrize("loss", [fo.Poisson(), fo.Tweedie(), fo.NegativeBinomial(dispersion=0.1)], ids=repr)
def test_totals_are_right_at_once(train, loss):
    """With no start they are 100 times too high. Only Poisson's best constant has the very total, on its own rows."""
    assert np.exp(train(loss, CLAIMS, np.log(EXPOSURE))).sum() == pytest.approx(CLAIMS.sum(), rel=0.1)


@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize(
    "loss, kind, shape",
    [
        (fo.Logistic(), "binary", ()),
        (fo.Softmax(), "classes", (3,)),
        pytest.param(fo.Quantile(alpha=(0.2, 0.8)), "real", (2,), marks=families.needs_quantiles),
        pytest.param(fo.distributions.Normal(), "real", (2,), marks=needs_starts),
    ],
    ids=repr,
)
def test_a_constant_in_them_changes_nothing(train, loss, kind, shape):
    y, given = labels(kind), X[:, 2 : 2 + shape[0]] / 4 if shape else X[:, 4] / 4
    moved = given + (np.arange(1, shape[0] + 1) if shape else 3)
    found, expected = (loss.value(y, train(loss, y, margins)) for margins in (moved, given))
    assert found == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"tree_method": "approx", "num_parallel_tree": 2, "eta": 0.05},
        {"updater": "grow_colmaker,prune"},
        {"monotone_constraints": {"a": -1}, "max_bin": 16},
        {"interaction_constraints": [["a"], ["b", "c"]]},
    ],
)
def test_the_trees_and_the_log_are_those_of_a_start_that_was_added_by_hand(params):
    loss, given, params, logs = fo.Poisson(), np.log(EXPOSURE), MATCHING | params | {"eval_metric": "rmse"}, ({}, {})
    start = np.log(np.average(CLAIMS, weights=WEIGHTS) / np.average(EXPOSURE, weights=WEIGHTS))
    found = []
    for margins, unfitted, log in zip((given, given + start), ({}, {"boost_from_average": 0}), logs, strict=True):
        dtrain = xgb.DMatrix(X, CLAIMS, weight=WEIGHTS, base_margin=margins, feature_names=list("abcde"))
        model = fo.train(params | unfitted, dtrain, 5, [(dtrain, "t")], loss, evals_result=log, verbose_eval=False)
        found.append(model.predict(dtrain))
    assert_allclose(*found, rtol=1e-4)
    assert_allclose(logs[0]["t"]["rmse"], logs[1]["t"]["rmse"], rtol=1e-5)


@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
def test_a_loss_that_has_no_start_takes_them_too(train):
    moved, found = (train(fo.Cox(), families.CENSORED, constant + X[:, 4] / 4) for constant in (4, 0))
    assert np.median(moved - found) == pytest.approx(4, abs=1e-3)


@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize("intercept", [50.0, np.mean])
def test_a_custom_intercept_is_not_added_to_them(train, intercept):
    loss = fo.custom_loss(intercept=intercept)(lambda y, margin: (margin - y) ** 2)()
    assert train(loss, labels("real"), 10 + X[:, 0]).mean() == pytest.approx(10, abs=0.2)
