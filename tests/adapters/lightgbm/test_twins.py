"""A loss that LightGBM has built in keeps pace with that built-in."""

import lightgbm as lgb
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastobj as fo
from tests.helpers.problems import X, labels

QUIET = {"verbose": -1, "num_threads": 1, "max_depth": 3}


@pytest.mark.parametrize("train", [fo.lightgbm.train, lgb.train])
@pytest.mark.parametrize(
    "loss, objective, label, params",
    [
        (fo.SquaredError(), "regression", "real", {}),
        (fo.Poisson(), "poisson", "count", {}),
        (fo.Gamma(), "gamma", "positive", {}),
        (fo.Tweedie(), "tweedie", "count", {}),
        (fo.Logistic(), "binary", "binary", {}),
        (fo.Softmax(), "multiclass", "classes", {"num_class": 3}),
    ],
    ids=repr,
)
def test_a_smooth_twin_grows_the_built_ins_trees(train, loss, objective, label, params):
    ours, theirs = (
        train(QUIET | params | {"objective": one}, lgb.Dataset(X, labels(label)), 10) for one in (loss, objective)
    )
    found, expected = (loss.predict(model.predict(X, raw_score=True)) for model in (ours, theirs))
    assert_allclose(found, expected, rtol=1e-4)


def test_so_does_lambdarank():
    ours, theirs = (
        fo.lightgbm.train(QUIET | {"objective": one}, lgb.Dataset(X, labels("classes"), group=[20] * 100), 1)
        for one in (fo.LambdaRank(), "lambdarank")
    )
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


@pytest.mark.parametrize(
    "loss, built_in",
    [
        (fo.AbsoluteError(), {"objective": "l1"}),
        (fo.Huber(delta=0.9), {"objective": "huber"}),
        (fo.Fair(), {"objective": "fair"}),
    ],
    ids=repr,
)
def test_a_robust_twin_starts_as_fast(loss, built_in):
    y = labels("positive") / labels("positive").std()
    ours, theirs = (
        fo.lightgbm.train(QUIET | one, lgb.Dataset(X[:1500], y[:1500]), 10) for one in ({"objective": loss}, built_in)
    )
    assert loss.value(y[1500:], ours.predict(X[1500:])) < 1.03 * loss.value(y[1500:], theirs.predict(X[1500:]))


def test_rare_counts_have_their_total_after_ten_rounds():
    random = np.random.default_rng(0)
    exposure = random.uniform(0.1, 2, len(X))
    y = random.poisson(0.02 * exposure * np.exp(X[:, 0] / 2))
    data = fo.attach(lgb.Dataset(X, y), log_exposure=np.log(exposure))
    model = fo.lightgbm.train({"verbose": -1}, data, 10, obj=fo.Poisson().with_offset("log_exposure"))
    assert model.predict(X) @ exposure == pytest.approx(y.sum(), rel=0.1)


def test_a_rare_label_moves_no_margin_by_more_than_four_in_a_round():
    y = np.r_[np.full(20, 1000), np.zeros(len(X) - 20)]
    features, params = np.c_[y, X], QUIET | {"learning_rate": 1}
    ours, theirs = (
        fo.lightgbm.train(params | {"objective": one}, lgb.Dataset(features, y), 1) for one in (fo.Poisson(), "poisson")
    )
    highest, their_highest = (model.predict(features, raw_score=True).max() for model in (ours, theirs))
    assert highest == pytest.approx(np.log(y.mean()) + 4, rel=1e-4) and their_highest > 40


@pytest.mark.parametrize("train", [fo.lightgbm.train, lgb.train])
def test_quantized_gradients_harm_it_no_more_than_the_built_in(train):
    random, loss = np.random.default_rng(1), fo.Poisson()
    features = random.normal(size=(12_000, 4))
    y, params = random.poisson(np.exp(features[:, 0])), QUIET | {"use_quantized_grad": True, "max_depth": -1}
    models = [
        train(params | {"objective": one}, lgb.Dataset(features[:8000], y[:8000]), 60) for one in (loss, "poisson")
    ]
    ours, theirs = (loss.value(y[8000:], model.predict(features[8000:], raw_score=True)) for model in models)
    assert ours < theirs and "[quant_train_renew_leaf: 1]" in models[0].model_to_string()


def test_under_quantized_gradients_squared_error_is_the_built_in():
    params = QUIET | {"use_quantized_grad": True}
    ours, theirs = (
        fo.lightgbm.train(params | {"objective": one}, lgb.Dataset(X, labels("real")), 5).predict(X)
        for one in (fo.SquaredError(), "regression")
    )
    assert_allclose(ours, theirs, rtol=1e-4)
