"""What a search chooses by: an estimator's `score`, and the scores of quantiles and intervals."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy import stats
from sklearn import metrics as sk
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV

import fastobj as fo
from fastobj import distributions
from fastobj.metrics import Coverage, Pinball
from tests.helpers import families
from tests.helpers.problems import WEIGHTS, X, labels, needs_starts

LIBRARIES = {
    "XGBoost": lambda kind, **params: getattr(fo, f"XGB{kind}")(max_depth=2, **params),
    "LightGBM": lambda kind, **params: getattr(fo.lightgbm, f"LGBM{kind}")(max_depth=2, verbose=-1, **params),
}
each_library = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)
NORMAL = distributions.Normal()


@each_library
@pytest.mark.parametrize(
    "loss, y",
    [
        (fo.Cox(), families.CENSORED),
        (fo.AFT(), families.CENSORED),
        (fo.Quantile(alpha=0.95), labels("real")),
        (fo.AsymmetricSquaredError(under=50), labels("real")),
        pytest.param(NORMAL, np.exp(X[:, 0]) * np.random.default_rng(5).normal(size=len(X)), marks=needs_starts),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_search_with_no_scoring_prefers_the_better_model(make, loss, y):
    search = GridSearchCV(make("Regressor", objective=loss, learning_rate=0.1), {"n_estimators": [1, 60]}, cv=2)
    assert search.fit(X, y).best_params_ == {"n_estimators": 60}


@each_library
def test_it_is_the_usual_score_or_the_share_of_the_loss_that_is_removed(make):
    for kind, loss, label, usual in [
        ("Regressor", fo.SquaredError(), "real", sk.r2_score),
        ("Regressor", fo.Poisson(), "count", sk.r2_score),
        ("Regressor", fo.AbsoluteError(), "real", sk.d2_absolute_error_score),
        ("Regressor", fo.Quantile(alpha=0.9), "real", partial(sk.d2_pinball_score, alpha=0.9)),
        ("Classifier", fo.Logistic(), "binary", sk.accuracy_score),
        ("Classifier", fo.Softmax(), "classes", sk.accuracy_score),
    ]:
        y = labels(label)
        model = make(kind, objective=loss, n_estimators=10).fit(X, y)
        assert model.score(X, y, WEIGHTS) == pytest.approx(usual(y, model.predict(X), sample_weight=WEIGHTS), abs=1e-4)


@each_library
@pytest.mark.parametrize(
    "given", [{"objective": fo.Logistic(scale_pos_weight=5)}, {"objective": fo.Logistic(), "scale_pos_weight": 5}]
)
def test_a_classifier_with_costs_is_scored_by_them(make, given):
    y = labels("binary")
    model, costs = make("Classifier", n_estimators=10, **given).fit(X, y), np.where(y, 5, 1)
    ours = sk.log_loss(y, model.predict_proba(X), sample_weight=costs)
    constant = sk.log_loss(y, np.full(len(y), np.average(y, weights=costs)), sample_weight=costs)
    assert model.score(X, y) == pytest.approx(1 - ours / constant, rel=1e-4)


@each_library
def test_it_follows_the_loss_of_the_last_fit_and_its_offset(make):
    y, table = labels("count"), pd.DataFrame({"known": X[:, 0] / 2})
    model = make("Regressor", objective=fo.Poisson().with_offset("known"), n_estimators=5).fit(X, y, row_data=table)
    exposure = np.exp(table.known)
    deviances = [sk.mean_poisson_deviance(y, rate * exposure) for rate in (model.predict(X), y.sum() / exposure.sum())]
    model.set_params(objective=fo.SquaredError())
    assert model.score(X, y, row_data=table) == pytest.approx(1 - deviances[0] / deviances[1], rel=1e-4)
    with pytest.raises(ValueError, match="row_data="):
        model.score(X, y)


@pytest.mark.parametrize("alpha", [0.9, (0.1, 0.9)])
def test_pinball_scores_that_quantile_of_a_distribution(alpha):
    y, margins = labels("real"), np.column_stack([10 + X[:, 0], X[:, 1] / 4]).astype("float32")
    forecast = stats.norm(margins[:, 0], np.exp(margins[:, 1]))
    expected = np.mean([sk.mean_pinball_loss(y, forecast.ppf(level), alpha=level) for level in np.ravel(alpha)])
    metric = Pinball(alpha=alpha)
    found = [
        metric(y, forecast),
        NORMAL.metric(metric)(y, margins),
        NORMAL.metric(metric)(margins, xgb.DMatrix(X, y))[1],
    ]
    assert found == pytest.approx([expected] * 3, rel=1e-5)


@needs_starts
def test_so_do_its_scorer_and_scikit_learns_function():
    y, theirs = labels("real"), partial(sk.mean_pinball_loss, alpha=0.9)
    model = fo.XGBRegressor(objective=NORMAL, n_estimators=5, eval_metric=theirs)
    model.fit(X[:1400], y[:1400], eval_set=[(X[1400:], y[1400:])], verbose=False)
    expected = theirs(y[1400:], model.predict_distribution(X[1400:]).ppf(0.9))
    assert model.evals_result()["validation_0"]["mean_pinball_loss"][-1] == pytest.approx(expected, rel=1e-5)
    assert Pinball(alpha=0.9).scorer()(model, X[1400:], y[1400:]) == pytest.approx(-expected, rel=1e-5)


class FixedSpread(BaseEstimator):
    def __init__(self, std=1.0):
        self.std = std

    def fit(self, X, y):
        return self

    def predict_distribution(self, X):
        return stats.norm(np.zeros(len(X)), self.std)


@pytest.mark.any_xgboost
def test_a_search_by_coverage_prefers_what_is_nearest_the_level():
    search = GridSearchCV(FixedSpread(), {"std": [0.5, 50, 1, 2]}, scoring=Coverage().scorer(), cv=2)
    assert search.fit(X, X[:, 0]).best_params_ == {"std": 1}


@pytest.mark.any_xgboost
def test_coverage_takes_bounds_as_users_hold_them():
    y, bounds = [0, 1, 2, 3], pd.DataFrame({"low": [0, 2, -np.inf, 1], "high": [1, 3, 2, np.inf]})
    assert Coverage()(y, bounds) == Coverage()(y, bounds.to_numpy().tolist()) == 0.75
    assert Coverage()(y, bounds, [1, 5, 1, 1]) == 0.375
    assert Coverage()(bounds.to_numpy(), xgb.DMatrix(X[:4], y)) == ("Coverage", 0.75)
    for wrong, message in [
        (bounds[["high", "low"]], "row 0 are crossed"),
        (y, r"shape \(rows, 2\)"),
        (bounds * np.nan, "nan"),
    ]:
        with pytest.raises(ValueError, match=message):
            Coverage()(y, wrong)


def test_another_losss_metric_must_have_the_same_link():
    dtrain = xgb.DMatrix(X, labels("positive"))
    with pytest.raises(ValueError, match="applies the log link"):
        fo.train({}, xgb.DMatrix(X, labels("count")), 1, obj=fo.Huber(), custom_metric=fo.Poisson().metric())
    for metric in (fo.AbsoluteError().metric(), fo.SquaredLogError().metric(fo.metrics.MAE())):
        with pytest.raises(ValueError, match="applies the identity link"):
            fo.train({}, dtrain, 1, obj=fo.Gamma(), custom_metric=metric)
    with pytest.raises(ValueError, match="applies the identity and log link"):
        fo.lightgbm.LGBMRegressor(objective=distributions.Gamma()).fit(
            X, labels("positive"), eval_metric=NORMAL.metric()
        )


def test_one_that_has_the_same_link_or_is_written_for_margins_gets_them():
    y, log = labels("positive"), {}
    of_logs = fo.custom_loss(lambda y, margin: np.abs(margin - np.log(y)))()
    others, dtrain = [of_logs, fo.GroupSquaredError(), fo.Poisson()], xgb.DMatrix(X, y, qid=np.arange(len(X)) // 20)
    metrics = [other.metric() for other in others]
    model = fo.train({}, dtrain, 2, [(dtrain, "t")], fo.Gamma(), custom_metric=metrics, evals_result=log)
    expected = [metric(model.predict(dtrain, output_margin=True), dtrain)[1] for metric in metrics]
    assert [values[-1] for values in log["t"].values()] == pytest.approx(expected)
