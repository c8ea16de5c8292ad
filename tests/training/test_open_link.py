"""The losses of relative errors have the log link wherever we steer a training, if that is safe."""

import functools

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy.special import ndtri

import fastobj as fo
from fastobj.metrics import RMSLE
from tests.helpers.references import XGBOOST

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


def xgboosts_train(loss, y=Y, **options):
    return in_xgboost(loss, y, train=xgb.train, **options)


def xgboosts_estimator(loss, y=Y):
    return xgb.XGBRegressor(objective=loss).fit(X, y)


def lightgbms_train(loss, y=Y, params=None, rounds=100, margin=None, **options):
    params = QUIET | (params or {}) | {"objective": loss or "regression"}
    return lgb.train(params, lgb.Dataset(X, y, init_score=margin), rounds, **options)


def lightgbms_estimator(loss, y=Y):
    return lgb.LGBMRegressor(objective=loss, **QUIET).fit(X, y)


OURS = [in_xgboost, xgboost_estimator, xgboost_fold, in_lightgbm, lightgbm_estimator, lightgbm_fold]
THEIRS = [xgboosts_train, xgboosts_estimator, lightgbms_train, lightgbms_estimator]


@pytest.mark.parametrize("train", OURS + THEIRS)
def test_with_many_zeros_it_is_as_good_as_squared_error_on_logarithms(train):
    model, usual = train(LOSS, Y), train(None, np.log1p(Y))
    assert link_of(model) == "log" and fo.loss_of(model) == LOSS.replace(link="log") and predicted(model).min() > 0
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
        model = train(loss, rounds=2, **options)
        assert link_of(model) == "identity" and (fo.loss_of(model).link == "identity" or loss.hessian == "exact")
    continued = train(LOSS, rounds=3, **{earlier: train(LOSS, rounds=2)})
    assert_allclose(predicted(continued), predicted(train(LOSS, rounds=5)), rtol=1e-4)
    with pytest.raises(ValueError, match='label -0.5 in row.*give link="identity"'):
        train(LOSS.replace(link="log"), Y - 0.5)


@pytest.mark.parametrize("train, earlier", [(xgboosts_train, "xgb_model"), (lightgbms_train, "init_model")])
def test_a_librarys_own_train_keeps_the_link_that_its_model_or_its_margins_have(train, earlier):
    for options in ({"y": Y - 0.5}, {"margin": np.full(len(Y), 100.0)}, {earlier: train(None, rounds=2)}):
        assert link_of(train(LOSS, rounds=2, **options)) == "identity"
    continued = train(LOSS, rounds=3, **{earlier: train(LOSS, rounds=2)})
    assert_allclose(predicted(continued), predicted(train(LOSS, rounds=5)), rtol=1e-4)


def test_xgboost_goes_on_with_the_models_link_in_its_estimator_and_in_a_loop():
    first = xgb.XGBRegressor(objective=LOSS, n_estimators=2).fit(X, Y).get_booster()
    continued, dtrain = xgb.XGBRegressor(objective=LOSS, n_estimators=3).fit(X, Y, xgb_model=first), xgb.DMatrix(X, Y)
    for iteration in range(2, 5):
        first.update(dtrain, iteration, fobj=LOSS)
    expected = predicted(xgb.XGBRegressor(objective=LOSS, n_estimators=5).fit(X, Y))
    assert_allclose(predicted(continued), expected, rtol=1e-4)
    assert_allclose(predicted(first), expected, rtol=0.2)
    assert link_of(xgboosts_train(LOSS, params=LOSS.params(dtrain), rounds=2)) == "identity"


def test_in_the_libraries_own_train_and_cv_a_plain_metric_gets_amounts():
    seen, new = [], xgb.DMatrix(NEW_X, NEW_Y)

    def plain(scores, dataset):
        seen.append(scores.copy())
        return ("plain", 0.0, False) if isinstance(dataset, lgb.Dataset) else ("plain", 0.0)

    assert_allclose(predicted(xgboosts_train(LOSS, rounds=3, custom_metric=plain, evals=[(new, "v")])), seen[-1], 1e-5)
    model = lightgbms_train(LOSS, rounds=3, feval=plain, valid_sets=[lgb.Dataset(NEW_X, NEW_Y)])
    assert_allclose(predicted(model), seen[-1], 1e-5)
    seen.clear()
    ours = xgb.cv({}, xgb.DMatrix(X, Y), 20, obj=LOSS, custom_metric=RMSLE(), as_pandas=False)
    assert ours == fo.cv({}, xgb.DMatrix(X, Y), 20, obj=LOSS, custom_metric=RMSLE(), as_pandas=False)
    xgb.cv({}, xgb.DMatrix(X, Y), 20, obj=LOSS, custom_metric=plain)
    lgb.cv(QUIET | {"objective": LOSS}, lgb.Dataset(X, Y), 40, nfold=2, stratified=False, feval=plain)
    assert min(scores.min() for scores in seen) > 0 and min(seen[-1].max(), seen[119].max()) > 500


WIDE, NEW_WIDE = (
    np.exp(5 + x[:, 0] + 0.7 * x[:, 1] + 0.5 * x[:, 2] + 0.1 * _random.normal(size=2000)) for x in (X, NEW_X)
)


@pytest.mark.parametrize("train", [in_xgboost, xgboosts_train, in_lightgbm, lightgbms_estimator])
@pytest.mark.parametrize(
    "loss",
    [fo.AbsolutePercentageError(), fo.SquaredPercentageError(), 3 * fo.AbsolutePercentageError() + LOSS],
    ids=repr,
)
def test_on_wide_labels_a_percentage_error_is_near_squared_error_on_logarithms(loss, train):
    model, mape = train(loss, WIDE), fo.metrics.MAPE()
    assert link_of(model) == "log"
    assert mape(NEW_WIDE, predicted(model)) < 1.15 * mape(NEW_WIDE, np.exp(predicted(train(None, np.log(WIDE)))))


WITH_LINKS = [
    LOSS,
    fo.AbsolutePercentageError(),
    fo.SquaredPercentageError(),
    fo.AbsoluteError(),
    fo.Quantile(alpha=0.8),
]


@pytest.mark.parametrize("loss", WITH_LINKS, ids=repr)
def test_under_the_log_link_a_loss_scores_the_exponential(loss):
    under_log, margins = loss.replace(link="log"), np.log(NEW_WIDE)
    assert under_log.value(WIDE, margins) == pytest.approx(loss.value(WIDE, NEW_WIDE), rel=1e-5)
    assert_allclose(under_log.grad_hess(WIDE, margins)[0], NEW_WIDE * loss.grad_hess(WIDE, NEW_WIDE)[0], 1e-3, 1e-5)
    assert under_log.value(WIDE, under_log.intercept(WIDE)) == pytest.approx(loss.value(WIDE, loss.intercept(WIDE)))
    assert fo.from_dict(under_log.to_dict()) == under_log != loss
    with pytest.raises(ValueError, match='label -.* give link="identity"'):
        in_xgboost(under_log, -WIDE / WIDE.max() / 2)
    with pytest.raises(ValueError, match="link must be one of"):
        loss.replace(link="logit")


SIZES = np.random.default_rng(1).choice([1e-3, 1.0, 1000.0], (2, 2000))


@pytest.mark.parametrize("fit", [fo.XGBRegressor, functools.partial(fo.lightgbm.LGBMRegressor, **QUIET)])
@pytest.mark.parametrize("alpha", [0.9, (0.1, 0.9)])
@pytest.mark.parametrize("zeros", [0, 0.02])
def test_quantiles_under_the_log_link_suit_series_of_every_size(fit, alpha, zeros):
    if np.ndim(alpha) and fit is fo.XGBRegressor and XGBOOST < (3, 4):
        pytest.skip("several alphas need XGBoost 3.4")
    random = np.random.default_rng(2)
    y, new_y = SIZES * np.exp(0.3 * np.array([X[:, 0], NEW_X[:, 0]]) + 0.2 * random.normal(size=SIZES.shape))
    y, new_y = np.array([y, new_y]) * (random.random(SIZES.shape) > zeros)
    model = fit(objective=fo.Quantile(alpha=alpha, link="log"), max_depth=3, n_estimators=300).fit(
        np.c_[SIZES[0], X], y
    )
    found = model.predict(np.c_[SIZES[1], NEW_X]).reshape(len(NEW_X), -1)
    assert found.min() > 0 and (np.diff(found) >= 0).all()
    assert_allclose(np.mean(new_y[:, None] <= found, axis=0), alpha, atol=0.06)  # the shift has 300 rows
    levels = (np.array(alpha) - zeros) / (1 - zeros)
    errors = np.log(found / SIZES[1, :, None]) - 0.3 * NEW_X[:, :1] - 0.2 * ndtri(levels)
    for size in np.unique(SIZES):
        assert np.abs(np.median(errors[SIZES[1] == size], axis=0)).max() < 0.3


@pytest.mark.skipif(XGBOOST < (3, 4), reason="several alphas need XGBoost 3.4")
def test_several_quantiles_under_the_log_link_have_the_same_margins_in_xgboosts_own_train():
    loss = fo.Quantile(alpha=(0.1, 0.9), link="log")
    assert_allclose(
        np.exp(predicted(xgboosts_train(loss, WIDE, rounds=5))), predicted(in_xgboost(loss, WIDE, rounds=5)), 1e-4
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
        for scored in (loss, LOSS, fo.loss_of(model)):
            assert scored.metric().scorer()(model, NEW_X, NEW_Y) == pytest.approx(-expected, rel=1e-5)
        assert model.score(NEW_X, NEW_Y) == pytest.approx(1 - 2 * expected / np.log1p(NEW_Y).var(), rel=1e-5)
