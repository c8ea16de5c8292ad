"""`make_metric`, functions from `sklearn.metrics`, and other plain functions."""

import pickle
import warnings
from functools import partial

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from sklearn import metrics as sk

import fastobj as fo
from fastobj import metrics as m
from tests.helpers.catalogue import matrix
from tests.helpers.problems import WEIGHTS, X, dmatrix, labels


def gap(y, prediction, sample_weight=None):
    return np.average(np.abs(y - prediction), weights=sample_weight)


def logged(params, dtrain, **options):
    log = {}
    model = fo.train(params, dtrain, 3, [(dtrain, "t")], evals_result=log, verbose_eval=False, **options)
    return model, {name: values[-1] for name, values in log["t"].items()}


def test_it_gets_predictions_or_margins():
    of_margins = fo.make_metric(gap, maximize=False, name="raw", takes_margin=True)
    metrics, y, dtrain = [fo.make_metric(gap, maximize=False), of_margins], labels("positive"), dmatrix("positive")
    for params, obj in (({}, fo.Gamma()), ({"objective": "reg:gamma", "disable_default_eval_metric": 1}, None)):
        model, log = logged(params, dtrain, obj=obj, custom_metric=metrics)
        expected = [gap(y, model.predict(dtrain, output_margin=margin), WEIGHTS) for margin in (False, True)]
        assert log == pytest.approx({"gap": expected[0], "raw": expected[1]}, rel=1e-5)


def test_its_arrays_are_its_own():
    kept = []

    def spoil(y, prediction, cost, *, sample_weight):
        kept.append([(array, array.copy()) for array in (y, prediction, cost, sample_weight)])
        for array, _ in kept[-1]:
            assert type(array) is np.ndarray
            array += 1
        return 0

    dtrain = fo.attach(dmatrix("real"), cost=WEIGHTS)
    logged({}, dtrain, obj=fo.Huber(), custom_metric=fo.make_metric(spoil, maximize=True))
    for array, as_given in kept[0]:
        assert_array_equal(array, as_given + 1)
    assert_array_equal([dtrain.get_weight(), fo.attached(dtrain)["cost"], kept[-1][2][1]], [WEIGHTS] * 3)
    assert_array_equal(dtrain.get_label(), labels("real"))


def test_arguments_and_results():
    def profit(y, prediction, price, /, cut=0.5, *, fee, **others):
        return ((prediction > cut) * (y * price - fee)).sum()

    metric = fo.make_metric(profit, maximize=True)
    table = {"price": [10, 20], "fee": [1, 2], "cut": [9, 9]}
    assert (metric.name, metric.maximize, metric([1, 0], [1, 1], row_data=table)) == ("profit", True, 7)
    assert fo.make_metric(partial(profit, fee=0), maximize=True)([1, 0], [1, 1], [1, 1], table) == 10
    with pytest.raises(ValueError, match="have weights.*`sample_weight`"):
        metric([1, 0], [1, 1], [1, 2], table)
    with pytest.raises(ValueError, match="'price' is missing"):
        metric(np.ones(2), matrix([0, 1]))
    with pytest.raises(TypeError, match="must return one number"):
        fo.make_metric(lambda y, p: y - p, maximize=False)([1, 2], [1, 2])
    with pytest.raises(TypeError, match=r"must take \(y, prediction\)"):
        fo.make_metric(lambda y: 0, maximize=False)
    with pytest.raises(TypeError, match="True or False"):
        fo.make_metric(gap, maximize="min")
    with pytest.raises(ValueError, match="no tab or ':'"):
        fo.make_metric(gap, maximize=False, name="my:gap")


def test_a_lambda_can_be_pickled():
    local = pickle.loads(pickle.dumps(fo.make_metric(lambda y, p: (y * p).sum(), maximize=True, name="dot")))
    assert (local.name, local([1, 2], [3, 4])) == ("dot", 11)


def probabilities(model):
    both = model.predict_proba(X[1500:])
    return both[:, 1] if both.shape[1] == 2 else both


def predictions(model):
    return model.predict(X[1500:])


@pytest.mark.parametrize(
    "objective, kind, function, best, gets",
    [
        (fo.Gamma(), "positive", sk.mean_absolute_error, min, predictions),
        (fo.Gamma(), "positive", sk.r2_score, max, predictions),
        (fo.Poisson(), "count", sk.mean_poisson_deviance, min, predictions),
        ("reg:gamma", "positive", sk.r2_score, max, predictions),
        (fo.Logistic(), "binary", sk.f1_score, max, predictions),
        (fo.Logistic(), "binary", partial(sk.fbeta_score, beta=2), max, predictions),
        (fo.Focal(), "binary", sk.log_loss, min, probabilities),
        (fo.Softmax(), "binary", sk.roc_auc_score, max, probabilities),
        ("binary:logistic", "binary", sk.matthews_corrcoef, max, predictions),
        (fo.Softmax(), "classes", sk.accuracy_score, max, predictions),
        (fo.Softmax(), "classes", sk.log_loss, min, probabilities),
        ("multi:softmax", "classes", sk.cohen_kappa_score, max, predictions),
    ],
)
def test_scikit_learns_need_no_wrapping(objective, kind, function, best, gets):
    y, estimator = labels(kind), fo.XGBClassifier if kind in ("binary", "classes") else fo.XGBRegressor
    model = estimator(objective=objective, eval_metric=function, early_stopping_rounds=5, max_depth=2)
    with warnings.catch_warnings(action="error"):
        evaluation = {"eval_set": [(X[1500:], y[1500:])], "sample_weight_eval_set": [WEIGHTS[1500:]]}
        model.fit(X[:1500], y[:1500], verbose=False, **evaluation)
    history = model.evals_result()["validation_0"][getattr(function, "func", function).__name__]
    assert min(history) < max(history) and model.best_score == best(history)
    assert model.best_score == pytest.approx(function(y[1500:], gets(model), sample_weight=WEIGHTS[1500:]), rel=1e-5)
    assert model.set_params(n_jobs=1).eval_metric is function


def test_scikit_learns_in_the_other_entry_points():
    y, dataset = labels("binary"), lgb.Dataset(X, labels("binary"))
    model, log = logged({}, xgb.DMatrix(X, y), obj=fo.Logistic(), custom_metric=sk.f1_score)
    assert log == {"f1_score": sk.f1_score(y, model.predict(xgb.DMatrix(X)) > 0.5)}
    assert fo.cv({}, xgb.DMatrix(X, y), 3, obj=fo.Logistic(), metrics=sk.accuracy_score).iloc[-1, 0] > 0.8
    for obj in (fo.Logistic(), "binary"):
        model = fo.lightgbm.train({"verbose": -1, "objective": obj}, dataset, 9, [dataset], feval=sk.f1_score)
        assert model.best_score["training"]["f1_score"] == sk.f1_score(y, model.predict(X) > 0.5)


def test_an_evaluation_set_may_lack_a_class():
    y = labels("classes")
    model = fo.XGBClassifier(objective=fo.Softmax(), eval_metric=sk.log_loss, n_estimators=2)
    logs = model.fit(X, y, eval_set=[(X[y < 2], y[y < 2])], verbose=False).evals_result()["validation_0"]
    assert logs["log_loss"][-1] == pytest.approx(sk.log_loss(y[y < 2], model.predict_proba(X[y < 2]), labels=[0, 1, 2]))


@pytest.mark.parametrize(
    "function, message",
    [(sk.confusion_matrix, "rise or fall"), (sk.fbeta_score, "beta.*partial"), (sk.f1_score, "predicts amounts")],
)
def test_scikit_learns_that_cannot_work_say_why(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        logged({}, dmatrix("count"), obj=fo.Poisson(), custom_metric=function)


def mean(scores, dataset):
    return ("mean", scores.mean()) if isinstance(dataset, xgb.DMatrix) else ("mean", scores.mean(), False)


def test_a_plain_function_is_refused_where_its_margins_are_not_predictions():
    y, dtrain, dataset = labels("positive"), dmatrix("positive"), lgb.Dataset(X, labels("positive"))
    for train in (
        lambda: fo.cv({}, dtrain, 2, obj=fo.Gamma(), custom_metric=mean),
        lambda: logged({"objective": "reg:gamma"}, dtrain, feval=mean),
        lambda: logged({}, dtrain, obj=fo.Huber().with_offset("shift"), custom_metric=mean),
        lambda: fo.XGBRegressor(objective=fo.Gamma(), eval_metric=gap).fit(X, y, eval_set=[(X, y)]),
        lambda: fo.lightgbm.train({"verbose": -1}, dataset, 2, [dataset], obj=fo.Gamma(), feval=mean),
        lambda: fo.lightgbm.LGBMRegressor(objective=fo.Gamma(), verbose=-1).fit(X, y, eval_metric=gap),
    ):
        with pytest.raises(ValueError, match="metric (mean|gap) would get margins.*make_metric"):
            train()
    with warnings.catch_warnings(action="error"):
        for params, obj in (({}, fo.Huber()), ({"objective": "reg:gamma"}, None)):
            model, log = logged(params, dtrain, obj=obj, custom_metric=mean)
            assert log["mean"] == pytest.approx(model.predict(dtrain).mean())


def within_a_fifth(y, prediction):
    return np.mean(np.abs(y - prediction) < 0.2 * y)


def best_round(objective, metric, **stopping):
    y, model = labels("positive"), fo.XGBRegressor(objective=objective, eval_metric=metric, max_depth=2, **stopping)
    return model.fit(X[:1500], y[:1500], eval_set=[(X[1500:], y[1500:])], verbose=False).best_iteration


@pytest.mark.parametrize("objective", [fo.AbsoluteError(), "reg:absoluteerror"], ids=repr)
def test_early_stopping_on_a_plain_function_needs_a_direction(objective):
    dtrain, stopping = dmatrix("positive"), partial(xgb.callback.EarlyStopping, rounds=5)
    options = {"obj": objective if callable(objective) else None, "custom_metric": mean}
    for train in (
        lambda: best_round(objective, within_a_fifth, early_stopping_rounds=5),
        lambda: best_round(objective, within_a_fifth, callbacks=[stopping(metric_name="within_a_fifth")]),
        lambda: best_round(objective, [m.R2(), within_a_fifth], callbacks=[stopping()]),
        lambda: logged({}, dtrain, early_stopping_rounds=5, **options),
        lambda: fo.cv({}, dtrain, 2, early_stopping_rounds=5, **options),
    ):
        with pytest.raises(ValueError, match="watches the metric (within_a_fifth|mean).*make_metric"):
            train()
    stated = best_round(objective, within_a_fifth, callbacks=[stopping(maximize=True)])
    assert 0 < stated == best_round(objective, fo.make_metric(within_a_fifth, maximize=True), early_stopping_rounds=5)
    assert logged({}, dtrain, early_stopping_rounds=5, maximize=False, **options)[0].best_iteration >= 0


@pytest.mark.filterwarnings("error")
def test_a_plain_function_may_be_logged_while_another_metric_stops():
    loss, named = fo.AbsoluteError(), partial(xgb.callback.EarlyStopping, rounds=5)
    expected = best_round(loss, m.MAE(), early_stopping_rounds=5)
    assert expected == best_round(loss, [within_a_fifth, m.MAE()], early_stopping_rounds=5)
    assert expected == best_round(loss, [m.MAE(), within_a_fifth], callbacks=[named(metric_name="MAE")])
    assert expected == best_round(loss, ["mae", within_a_fifth], callbacks=[named(metric_name="mae")])


@pytest.mark.parametrize("kind", ["binary", "classes"])
def test_a_classifier_of_plain_functions_trains_as_xgboosts_once_its_metric_asks_for_margins(kind):
    def objective(y, margin):
        target = y if margin.ndim == 1 else np.eye(3)[y.astype(int)]
        return margin - target, np.ones_like(margin)

    def highest(y, margin):
        return margin.max()

    y, options = labels(kind), {"objective": objective, "eval_metric": highest, "n_estimators": 3}
    theirs = xgb.XGBClassifier(**options)
    theirs._estimator_type = "classifier"  # XGBoost 2 needs it, and scikit-learn no longer provides it
    theirs.fit(X, y, eval_set=[(X, y)], verbose=False)
    with pytest.raises(ValueError, match="highest would get margins.*make_metric"):
        fo.XGBClassifier(**options).fit(X, y, eval_set=[(X, y)], verbose=False)
    options["eval_metric"] = fo.make_metric(highest, maximize=False, takes_margin=True)
    ours = fo.XGBClassifier(**options).fit(X, y, eval_set=[(X, y)], verbose=False)
    assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))
    found, expected = (model.evals_result()["validation_0"]["highest"] for model in (ours, theirs))
    assert found == pytest.approx(expected, abs=1e-6) and ours.objective is objective


def test_attached_columns_are_read_only():
    dtrain = fo.attach(matrix([0, 1]), cost=[2, 3])
    columns = fo.attached(dtrain)
    assert {name: list(values) for name, values in columns.items()} == {"cost": [2, 3]}
    assert not fo.attached(matrix([0]))
    with pytest.raises(ValueError, match="read-only"):
        columns["cost"][0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        columns["cost"].flags.writeable = True
    with pytest.raises(TypeError):
        columns["fee"] = np.ones(2)
    with pytest.raises(TypeError, match="expected an xgboost.DMatrix"):
        fo.attached(X)


def test_a_subclass_is_told_what_to_use():
    class Gini(fo.Metric):
        name, maximize = "gini", True

    class Mine(fo.Loss):
        pass

    with pytest.raises(TypeError, match="make_metric"):
        logged({}, dmatrix("real"), obj=fo.Huber(), custom_metric=Gini())
    with pytest.raises(TypeError, match="custom_loss"):
        logged({}, dmatrix("real"), obj=Mine())
