"""A model keeps the loss that it was trained with."""

import json

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost as xgb
from numpy.testing import assert_allclose

import fastobj as fo
import fastobj.lightgbm
from tests.helpers import families, problems
from tests.helpers.problems import X, labels, needs_starts

QUIET = {"verbose": -1}
ROW_DATA = pd.DataFrame({"cost": 1 + X[:, 3] ** 2, "shift": X[:, 4] / 4})
SMALL = {"n_estimators": 5, "max_depth": 2}


def reloaded(model, folder, blank=None):
    model.save_model(folder / "model.json")
    blank = type(model)(**SMALL) if blank is None else blank
    blank.load_model(folder / "model.json")
    return blank


@pytest.mark.parametrize(
    "cls, loss, kind",
    [
        (fo.XGBRegressor, fo.Quantile(alpha=0.9), "real"),
        (fo.XGBRegressor, fo.SquaredLogError(), "positive"),
        (fo.XGBRegressor, fo.Poisson().with_offset("shift"), "count"),
        (fo.XGBRegressor, families.costly(), "real"),
        (fo.XGBClassifier, fo.Focal(gamma=1), "binary"),
        (fo.XGBClassifier, fo.Softmax(class_weight={1: 3}), "classes"),
        (fo.XGBRanker, fo.LambdaRank(k=5), "classes"),
        pytest.param(fo.XGBRegressor, fo.distributions.Gamma().with_offset("shift"), "positive", marks=needs_starts),
    ],
    ids=lambda value: getattr(value, "__name__", repr(value)),
)
def test_a_reloaded_estimator_is_the_one_that_was_saved(cls, loss, kind, tmp_path):
    y, given = labels(kind), {"row_data": ROW_DATA} | ({"qid": families.GROUPS} if cls is fo.XGBRanker else {})
    model = cls(objective=loss, **SMALL).fit(X, y, **given)
    loaded = reloaded(model, tmp_path)
    assert loaded.objective == loss and loaded.base_score is None
    assert fo.loss_of(loaded) == (loss.replace(link="log") if isinstance(loss, fo.SquaredLogError) else loss)
    if cls is not fo.XGBRanker:
        assert loaded.score(X, y, row_data=ROW_DATA) == pytest.approx(model.score(X, y, row_data=ROW_DATA))
    if hasattr(loss, "distribution"):
        assert_allclose(*(one.predict_distribution(X, row_data=ROW_DATA).ppf(0.9) for one in (loaded, model)))
    anew = sklearn.clone(loaded).fit(X, y, **given)
    assert_allclose(anew.predict(X, output_margin=True), model.predict(X, output_margin=True), atol=1e-6)
    for one in (loaded, model):
        one.fit(X, y, xgb_model=one.get_booster(), **given)
    assert loaded.get_booster().num_boosted_rounds() == 10
    assert_allclose(loaded.predict(X, output_margin=True), model.predict(X, output_margin=True), atol=1e-5)


def test_only_a_loss_that_the_estimator_was_given_stays(tmp_path):
    first, second = (
        fo.XGBRegressor(objective=loss, **SMALL).fit(X, labels("real")) for loss in (fo.Huber(), fo.Fair())
    )
    assert reloaded(second, tmp_path, reloaded(first, tmp_path)).objective == fo.Fair()
    assert reloaded(second, tmp_path, fo.XGBRegressor(objective=fo.Cauchy())).objective == fo.Cauchy()
    built_in = fo.XGBRegressor(**SMALL).fit(X, labels("real"), xgb_model=first.get_booster())
    assert reloaded(built_in, tmp_path, reloaded(first, tmp_path)).objective == "reg:squarederror"


def in_xgboost(loss, y, model=None, params=None, train=fo.train):
    return train(params or {}, xgb.DMatrix(X, y), 10, obj=loss, xgb_model=model)


def in_xgboosts_own(loss, y, model=None):
    return in_xgboost(loss, y, model, train=xgb.train)


def in_lightgbm(loss, y, model=None, params=None):
    return fo.lightgbm.train(QUIET | (params or {}), lgb.Dataset(X, y), 10, obj=loss, init_model=model)


def in_lightgbms_own(loss, y, model=None):
    return lgb.train(QUIET | {"objective": loss}, lgb.Dataset(X, y), 10, init_model=model)


def saved(model, folder):
    path = folder / ("model.ubj" if isinstance(model, xgb.Booster) else "model.txt")
    model.save_model(path)
    return path


def predictions(model):
    return model.predict(xgb.DMatrix(X) if isinstance(model, xgb.Booster) else X)


@pytest.mark.parametrize(
    "train, alpha, built_in",
    [(in_xgboost, "quantile_alpha", "reg:squarederror"), (in_lightgbm, "alpha", "regression")],
)
def test_with_no_objective_a_model_trains_on_with_its_own(train, alpha, built_in, tmp_path):
    y, loss = labels("real"), fo.Quantile(alpha=0.8)
    path = saved(train(fo.Quantile(n_threads=1), y, params={alpha: 0.8}), tmp_path)
    continued = train(None, y, path)
    assert fo.loss_of(continued) == loss and fo.loss_of(continued).n_threads is None
    assert_allclose(predictions(continued), predictions(train(loss, y, path)))
    as_a_mean = train(None, y, path, {"objective": built_in})
    assert fo.loss_of(as_a_mean) is None and fo.held_back(as_a_mean) is None


@pytest.mark.parametrize("train", [in_xgboost, in_xgboosts_own, in_lightgbm, in_lightgbms_own])
def test_a_loss_of_another_link_cannot_continue_a_model(train, tmp_path):
    y = labels("binary")
    path = saved(train(fo.Poisson(), y), tmp_path)
    for other in (fo.Logistic(), fo.Huber()):
        with pytest.raises(ValueError, match="link, but the model to continue"):
            train(other, y, path)
    assert fo.loss_of(train(fo.Tweedie(), y, path)) == fo.Tweedie()


@pytest.mark.parametrize("train", [pytest.param(in_xgboost, marks=families.needs_quantiles), in_lightgbm])
def test_two_quantiles_do_not_go_on_as_a_mean_and_a_spread(train):
    with pytest.raises(ValueError, match="identity and log link, but the model to continue was trained with Quantile"):
        train(fo.distributions.Normal(), labels("real"), train(fo.Quantile(alpha=(0.1, 0.9)), labels("real")))


@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
def test_a_loss_with_python_code_is_stored_as_its_formula(train, tmp_path):
    @fo.custom_loss(intercept=np.median)
    def shaped(y, margin, *, shape=np.square):
        return shape(margin - y) * np.where(margin > y, 3, 1)

    model = train(shaped(), labels("real"))
    assert fo.loss_of(model).shape == "square" and fo.loss_of(model).value([0, 0], [1, -1]) == 2
    assert_allclose(problems.predict_without_fastobj([model], tmp_path)[0], predictions(model))


def test_a_loss_that_does_not_open_is_named(tmp_path):
    booster = in_xgboost(fo.Huber(), labels("real"))
    booster.set_attr(fastobj_loss=json.dumps({"name": "Invented"}))
    with pytest.raises(ValueError, match="may be of a later fastobj.*'Invented'"):
        fo.XGBRegressor().load_model(saved(booster, tmp_path))
    with pytest.raises(TypeError, match="loss_of takes a booster"):
        fo.loss_of("model.json")
