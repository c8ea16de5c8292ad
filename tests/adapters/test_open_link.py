"""`SquaredLogError()` has the log link in our entry points, where that is safe."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import fastobj as fo
from fastobj.metrics import RMSLE

LOSS, QUIET = fo.SquaredLogError(), {"verbose": -1, "num_threads": 1}
_random = np.random.default_rng(0)
X, NEW_X = _random.normal(size=(2, 2000, 6))
Y, NEW_Y = (np.maximum(0, 500 * (x[:, 0] + 0.5 * x[:, 1] + 0.6) + 60 * _random.normal(size=2000)) for x in (X, NEW_X))


def in_xgboost(loss, y=Y, params=None, rounds=100, margin=None, train=fo.train, **options):
    return train(params or {}, xgb.DMatrix(X, y, base_margin=margin), rounds, obj=loss, verbose_eval=False, **options)


def in_lightgbm(loss, y=Y, params=None, rounds=100, margin=None, **options):
    return fo.lightgbm.train(QUIET | (params or {}), lgb.Dataset(X, y, init_score=margin), rounds, obj=loss, **options)


def xgboost_estimator(loss, y=Y):
    return fo.XGBRegressor(objective=loss).fit(X, y)


def lightgbm_estimator(loss, y=Y):
    return fo.lightgbm.LGBMRegressor(objective=loss, **QUIET).fit(X, y)


def xgboost_fold(loss, y=Y):
    return fo.cv({}, xgb.DMatrix(X, y), 100, obj=loss, return_models=True)[1][0].model


def lightgbm_fold(loss, y=Y):
    results = fo.lightgbm.cv(QUIET, lgb.Dataset(X, y), 100, nfold=3, stratified=False, obj=loss, return_cvbooster=True)
    return results["cvbooster"].boosters[0]


def predicted(model, *, margin=False):
    if isinstance(model, lgb.Booster | lgb.LGBMModel):
        return model.predict(NEW_X, raw_score=margin)
    return model.predict(xgb.DMatrix(NEW_X) if isinstance(model, xgb.Booster) else NEW_X, output_margin=margin)


def link_of(model):
    return "identity" if np.allclose(predicted(model), predicted(model, margin=True)) else "log"


@pytest.mark.parametrize(
    "train", [in_xgboost, xgboost_estimator, xgboost_fold, in_lightgbm, lightgbm_estimator, lightgbm_fold]
)
def test_with_many_zeros_it_is_as_good_as_squared_error_on_logarithms(train):
    model, usual = train(LOSS, Y), train(None, np.log1p(Y))
    assert link_of(model) == "log"
    assert RMSLE()(NEW_Y, predicted(model)) < 1.03 * RMSLE()(NEW_Y, np.expm1(predicted(usual)))


@pytest.mark.parametrize("train, earlier", [(in_xgboost, "xgb_model"), (in_lightgbm, "init_model")])
def test_the_link_stays_the_identity_where_the_log_would_be_wrong(train, earlier):
    identity = "reg:squarederror" if train is in_xgboost else "regression"
    for loss, options in [
        (LOSS, {"y": Y - 0.5}),
        (LOSS, {"margin": np.full(len(Y), 100.0)}),
        (LOSS, {"params": {"objective": identity}}),
        (LOSS, {earlier: train(LOSS.replace(link="identity"), rounds=2)}),
        (LOSS.replace(link="identity"), {}),
        (LOSS.replace(hessian="exact"), {"y": Y / 500}),
    ]:
        assert link_of(train(loss, rounds=2, **options)) == "identity"
    continued = train(LOSS, rounds=3, **{earlier: train(LOSS, rounds=2)})
    assert_allclose(predicted(continued), predicted(train(LOSS, rounds=5)), rtol=1e-4)
    with pytest.raises(ValueError, match='label -0.5 in row.*give link="identity"'):
        train(LOSS.replace(link="log"), Y - 0.5)


def test_in_the_libraries_own_train_margins_are_predictions():
    models = [
        in_xgboost(LOSS, train=xgb.train),
        in_xgboost(LOSS, params=LOSS.params(xgb.DMatrix(X, Y)), train=xgb.train),
        lgb.train(QUIET | {"objective": LOSS}, lgb.Dataset(X, Y)),
    ]
    for model in models:
        assert (
            link_of(model) == "identity"
            and np.corrcoef(predicted(model), NEW_Y)[0, 1] > 0.7
            and predicted(model).max() > 100
        )


def test_every_kind_of_metric_gets_what_it_would_under_the_identity():
    def plain(scores, dataset):
        value = RMSLE()(dataset.get_label(), scores)
        return ("plain", value, False) if isinstance(dataset, lgb.Dataset) else ("plain", value)

    of_margins = fo.make_metric(lambda y, margin: RMSLE()(y, margin), maximize=False, name="own", takes_margin=True)
    metrics, ours, theirs = [RMSLE(), plain, of_margins, LOSS.metric(fo.metrics.MAE()), LOSS.metric()], {}, {}
    models = [
        in_xgboost(LOSS, rounds=5, custom_metric=metrics, evals=[(xgb.DMatrix(NEW_X, NEW_Y), "v")], evals_result=ours),
        in_lightgbm(
            LOSS,
            rounds=5,
            feval=metrics,
            valid_sets=[lgb.Dataset(NEW_X, NEW_Y)],
            callbacks=[lgb.record_evaluation(theirs)],
        ),
    ]
    for model, log in zip(models, (ours["v"], theirs["valid_0"]), strict=True):
        error = RMSLE()(NEW_Y, predicted(model))
        expected = [error, error, error, np.abs(NEW_Y - predicted(model)).mean(), error**2 / 2]
        assert link_of(model) == "log"
        assert_allclose([values[-1] for values in log.values()], expected, rtol=1e-5)


@pytest.mark.parametrize("fit", [xgboost_estimator, lightgbm_estimator])
def test_the_losss_scorer_has_its_value_under_either_link(fit):
    for loss in (LOSS, LOSS.replace(link="log"), LOSS.replace(link="identity")):
        model = fit(loss)
        expected = RMSLE()(NEW_Y, predicted(model)) ** 2 / 2
        assert loss.metric().scorer()(model, NEW_X, NEW_Y) == pytest.approx(-expected, rel=1e-5)
        assert model.score(NEW_X, NEW_Y) == pytest.approx(1 - 2 * expected / np.log1p(NEW_Y).var(), rel=1e-5)
