"""Beside our loss, a built-in metric's name gives the value that the library would give the right predictions."""

import inspect

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import fastobj as fo
import fastobj.lightgbm
from fastobj import metrics as m
from tests.helpers.families import CENSORED, GROUPS
from tests.helpers.problems import WEIGHTS, X, labels, margins, needs_starts
from tests.helpers.references import XGBOOST

QUIET, OFFSET = {"verbose": -1, "n_jobs": 1}, X[:, 4] / 4
AMOUNTS = ["rmse", "rmsle", "mae", "mape", "mphe", "quantile", "poisson-nloglik", "gamma-nloglik", "gamma-deviance"]
AMOUNTS += ["tweedie-nloglik@1.3", *["expectile"] * (XGBOOST >= (3, 5))]
BOUNDS = {"label_lower_bound": np.abs(CENSORED), "label_upper_bound": np.where(CENSORED > 0, CENSORED, np.inf)}
SETTINGS = {"huber_slope": 2, "quantile_alpha": 0.3} | ({"expectile_alpha": 0.8} if XGBOOST >= (3, 5) else {})


def logged_by_xgboost(train, params, dtrain, loss, dvalid=None):
    log, evals = {}, [(dvalid or dtrain, "v")]
    model = train(params, dtrain, 3, obj=loss, evals=evals, evals_result=log, verbose_eval=False)
    return model, {name: values[-1] for name, values in log["v"].items()}


def xgboosts_own(params, dmatrix, all_margins):
    dmatrix.set_base_margin(all_margins)
    line = xgb.train(params | {"eta": 0}, dmatrix, 1).eval(dmatrix, "v")
    return {name[2:]: float(value) for name, _, value in (one.rpartition(":") for one in line.split("\t")[1:])}


def assert_same_results(found, expected):
    assert list(found) == list(expected)
    assert_allclose([*found.values()], [*expected.values()], rtol=2e-4)


@pytest.mark.parametrize("train, offset", [(xgb.train, None), (xgb.train, "shift"), (fo.train, "shift")])
@pytest.mark.parametrize(
    "loss, fields, params",
    [
        (fo.Gamma(), {"label": labels("positive")}, {"objective": "reg:gamma", "eval_metric": AMOUNTS} | SETTINGS),
        (
            fo.Focal(),
            {"label": labels("binary")},
            {"objective": "binary:logistic", "eval_metric": ["logloss", "auc", "error", "error@0.30"]},
        ),
        (
            fo.Softmax(),
            {"label": labels("classes")},
            {"objective": "multi:softprob", "num_class": 3, "eval_metric": ["mlogloss", "merror"]},
        ),
        (fo.Cox(), {"label": CENSORED, "weight": None}, {"objective": "survival:cox", "eval_metric": "cox-nloglik"}),
        (fo.AFT(), BOUNDS, {"objective": "survival:aft", "eval_metric": "aft-nloglik"}),
        (
            fo.LambdaRank(),
            {"label": labels("binary"), "qid": GROUPS, "weight": None},
            {"objective": "rank:ndcg", "eval_metric": ["ndcg@5", "map"]},
        ),
    ],
    ids=["amounts", "two classes", "classes", "Cox", "AFT", "ranking"],
)
def test_in_xgboost(loss, fields, params, train, offset):
    shift = X[:, 2:] / 4 if "num_class" in params else OFFSET
    dtrain = fo.attach(xgb.DMatrix(X, **{"weight": WEIGHTS} | fields), shift=shift)
    without_link = {name: value for name, value in params.items() if name != "objective"}
    model, found = logged_by_xgboost(train, without_link, dtrain, loss.with_offset(offset))
    shifted = margins(model) + (shift if offset else 0)
    assert_same_results(found, xgboosts_own(params, dtrain, shifted))


@needs_starts
def test_beside_a_distribution_it_scores_the_mean_of_the_best_round():
    y, loss = labels("positive"), fo.distributions.LogNormal()
    dtrain, dvalid = xgb.DMatrix(X[:1400], y[:1400]), xgb.DMatrix(X[1400:], y[1400:])
    model, found = logged_by_xgboost(fo.train, {"eval_metric": "mae"}, dtrain, loss, dvalid)
    assert found == {"mae": pytest.approx(m.MAE()(y[1400:], loss.distribution(model.predict(dvalid)).mean()), rel=1e-3)}


def test_it_sees_a_shift():
    y = labels("real")
    dtrain, dvalid = xgb.DMatrix(X[:1400], y[:1400]), xgb.DMatrix(X[1400:], y[1400:])
    model, found = logged_by_xgboost(fo.train, {"eval_metric": "mphe"}, dtrain, fo.Quantile(alpha=0.9), dvalid)
    assert_same_results(found, xgboosts_own({"eval_metric": "mphe"}, dvalid, model.predict(dvalid)))


def test_a_model_that_is_continued_brings_its_metrics():
    dtrain, loss = xgb.DMatrix(X, labels("binary")), fo.Logistic()
    first, log = logged_by_xgboost(xgb.train, {"eval_metric": "logloss"}, dtrain, loss)[0], {}
    model = xgb.train({}, dtrain, 2, obj=loss, xgb_model=first, evals=[(dtrain, "t")], evals_result=log)
    assert log["t"]["logloss"][-1] == pytest.approx(loss.value(labels("binary"), margins(model)), rel=1e-5)


def test_a_matrix_with_no_rows_needs_no_feature_names():
    """A worker's evaluation set may be such."""
    dtrain, empty, log = xgb.DMatrix(X, labels("real"), feature_names=[*"abcde"]), xgb.DMatrix(X[:0], X[:0, 0]), {}
    fo.train({}, dtrain, 1, [(empty, "v")], fo.Huber(), evals_result=log, verbose_eval=False)
    assert np.isnan(log["v"]["Huber"]).all()


def test_a_matrix_with_other_features_is_still_refused():
    y, params = labels("binary"), {"eval_metric": "logloss"}
    dtrain, dvalid = (xgb.DMatrix(X, y, feature_names=[*names]) for names in ("abcde", "abced"))
    with pytest.raises(ValueError, match="feature_names"):
        logged_by_xgboost(xgb.train, params, dtrain, fo.Logistic(), dvalid)


OF_AMOUNTS = ["l1", "mse", "quantile", "huber", "fair", "poisson", "mape", "gamma", "gamma_deviance", "tweedie"]
OF_AMOUNTS += ["r2"] * (lgb.__version__ >= "4.7")


@pytest.mark.parametrize("train", [lgb.train, fo.lightgbm.train])
@pytest.mark.parametrize("offset", [None, "shift"])
@pytest.mark.parametrize(
    "loss, kind, objective, params",
    [
        (fo.Gamma(), "positive", "gamma", {"metric": OF_AMOUNTS}),
        (
            fo.Gamma(),
            "positive",
            "gamma",
            {"metric": OF_AMOUNTS, "alpha": 0.3, "fair_c": 2, "tweedie_variance_power": 1.2},
        ),
        (fo.Focal(), "binary", "binary", {"metric": ["kldiv", "auc", "average_precision", "binary", "binary_error"]}),
        (fo.Softmax(), "classes", "multiclass", {"metric": ["ova", "multi_error"], "num_class": 3}),
    ],
    ids=["amounts", "with settings", "two classes", "classes"],
)
def test_in_lightgbm(loss, kind, objective, params, offset, train):
    def dataset(**fields):
        return lgb.Dataset(X, labels(kind), weight=WEIGHTS, params=QUIET, **fields)

    shift = X[:, 2:] / 4 if "num_class" in params else OFFSET
    data = fo.attach(dataset(), shift=shift)
    own = {"metric": [name for name in params["metric"] if name != "ova"] + ["softmax"] * (kind == "classes")}
    model = train(QUIET | params | {"objective": loss.with_offset(offset)}, data, 3, [data], ["t"])
    shifted = model.predict(X, raw_score=True) + (shift if offset else 0)
    theirs = lgb.Booster(QUIET | params | own | {"objective": objective}, dataset(init_score=shifted)).eval_train()
    assert model.best_score["t"] == pytest.approx({result[1]: result[2] for result in theirs}, rel=2e-4)


@pytest.mark.parametrize(
    "loss, name, metric",
    [
        (fo.Quantile(alpha=0.2, fit_shift=False), "quantile", m.Pinball(alpha=0.2)),
        (fo.Quantile(alpha=(0.2, 0.7), fit_shift=False), "quantile", m.Pinball(alpha=(0.2, 0.7))),
        (fo.Huber(delta=0.3), "huber", fo.Huber(delta=0.3).metric()),
    ],
    ids=repr,
)
def test_lightgbms_metric_takes_its_setting_from_a_loss_of_its_name(loss, name, metric):
    data = lgb.Dataset(X, labels("real"))
    model = fo.lightgbm.train(QUIET | {"metric": name}, data, 3, [data], ["t"], obj=loss)
    assert model.best_score["t"] == {
        name: pytest.approx(metric(labels("real"), loss.predict(model.predict(X))), rel=1e-5)
    }


def best_round(eval_metric, **params):
    y = labels("real")
    model = xgb.XGBRegressor(n_estimators=60, early_stopping_rounds=5, eval_metric=eval_metric, **params)
    model._estimator_type = "regressor"  # XGBoost 2 looks for it, and scikit-learn has dropped it
    return model.fit(X[:1400], y[:1400], eval_set=[(X[1400:], y[1400:])], verbose=False).best_iteration


needs_lists = pytest.mark.skipif(XGBOOST < (3, 5), reason="XGBoost's estimators take a list of functions from 3.5")


@needs_lists
@pytest.mark.parametrize("objective", ["reg:squarederror", fo.Huber()], ids=repr)
def test_a_list_of_metrics_stops_where_its_last_does(objective):
    alone = best_round(m.R2(), objective=objective)
    for metrics in (["rmse", m.R2()], [m.R2(), "rmse"], [m.MAE(), m.R2()]):
        assert best_round(metrics, objective=objective) == alone > 2


@needs_lists
def test_a_metric_in_a_list_gets_predictions():
    y, model = labels("binary"), xgb.XGBClassifier(n_estimators=3, objective=fo.Focal(), eval_metric=[m.LogLoss()])
    (log,) = model.fit(X, y, eval_set=[(X, y)], verbose=False).evals_result().values()
    assert log["LogLoss"][-1] == pytest.approx(m.LogLoss()(y, model.predict_proba(X)[:, 1]), rel=1e-5)


def test_of_several_metrics_in_one_an_estimator_logs_the_last():
    assert best_round(fo.SquaredError().metric(m.MAE(), m.R2())) == best_round(m.R2())


def test_our_ranker_predicts_with_the_arguments_of_xgboosts():
    """XGBoost 2 takes them by position too."""
    *ours, added = inspect.signature(fo.XGBRanker.predict).parameters.values()
    theirs = inspect.signature(xgb.XGBRanker.predict).parameters.values()
    assert [(one.name, one.default) for one in ours] == [(one.name, one.default) for one in theirs]
    assert added.name == "row_data" and all(one.kind is one.POSITIONAL_OR_KEYWORD for one in ours)


@pytest.mark.parametrize("metric", [m.Spearman(), m.MAE()], ids=repr)
def test_xgboosts_ranker_stops_in_the_direction_of_a_metric_that_it_calls_in_other_threads(metric):
    y, model = (X[:, 0] + X[:, 1] * X[:, 2] > 0) * 1, xgb.XGBRanker(eval_metric=metric, early_stopping_rounds=3)
    model.fit(X[:1400], y[:1400], group=[50] * 28, eval_set=[(X[1400:1900], y[1400:1900])], eval_group=[[50] * 10])
    log = model.evals_result()["validation_0"][metric.name]
    assert np.argmax(log) != np.argmin(log)
    assert model.best_iteration == (np.argmax if metric.maximize else np.argmin)(log)
