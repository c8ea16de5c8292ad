"""Corners of XGBoost and LightGBM in which a custom objective or metric would go wrong in silence."""

import json
import warnings

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import fastobj as fo
import fastobj.lightgbm
from fastobj import metrics as m
from tests.helpers import families, problems
from tests.helpers.problems import X, dmatrix, labels, needs_starts

pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear.* is deprecated", "ignore:The argument 'eval_set'")

QUIET, LINEAR = {"verbose": -1}, {"booster": "gblinear", "updater": "coord_descent"}
# Beside a custom objective LightGBM's draws of trees differ from run to run. So every tree is dropped.
DROP_ALL = {"skip_drop": 0, "drop_rate": 1, "uniform_drop": True}
DART = QUIET | DROP_ALL | {"boosting_type": "dart"}
Y = labels("real")


def squared(scores, dataset):
    return scores - dataset.get_label(), np.ones_like(scores)


@pytest.mark.parametrize(
    "params, message",
    [({"bagging_by_query": True}, "cannot honour bagging_by_query"), ({"boosting_type": "rf"}, "random forest")],
)
def test_what_lightgbm_does_only_for_its_own_objectives_is_refused(params, message):
    params = QUIET | params | {"bagging_fraction": 0.5, "bagging_freq": 1}
    data = {"data": X, "label": labels("classes"), "group": [20] * 100}
    for call in (
        lambda: fo.lightgbm.train(params, lgb.Dataset(**data), 2, obj=fo.LambdaRank()),
        lambda: fo.lightgbm.cv(params, lgb.Dataset(**data), 2, obj=squared),
        lambda: fo.lightgbm.LGBMRegressor(objective=fo.Huber(), **params).fit(X, Y),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert fo.lightgbm.train(params | {"objective": "lambdarank"}, lgb.Dataset(**data), 2).num_trees() == 2


def by_train(objective, metric, watched, callbacks):
    data = fo.attach(lgb.Dataset(X, Y), cost=np.ones(len(Y)))
    other = fo.attach(lgb.Dataset(X[:500], Y[:500]), cost=np.ones(500))
    params = DART | {"objective": objective, "metric": "None"}
    return fo.lightgbm.train(params, data, 20, [data, other] * watched, feval=metric, callbacks=callbacks)


def by_lightgbms_own(objective, metric, watched, callbacks):
    data, other = lgb.Dataset(X, Y), lgb.Dataset(X[:500], Y[:500])
    return lgb.train(
        DART | {"objective": objective}, data, 20, [data, other] * watched, feval=metric, callbacks=callbacks
    )


def by_estimator(objective, metric, watched, callbacks):
    model = fo.lightgbm.LGBMRegressor(objective=objective, n_estimators=20, **DART)
    return model.fit(X, Y, eval_set=[(X, Y), (X[:500], Y[:500])] * watched, eval_metric=metric, callbacks=callbacks)


@pytest.mark.parametrize(
    "train, objective",
    [
        (by_train, families.costly()),
        (by_train, "regression"),
        (by_lightgbms_own, fo.SquaredError()),
        (by_estimator, fo.SquaredError()),
    ],
)
def test_under_dart_watching_the_training_set_changes_nothing(train, objective):
    log = {}
    found = train(objective, m.RMSE(), True, [lgb.record_evaluation(log)]).predict(X)
    assert_allclose(found, train(objective, m.RMSE(), False, []).predict(X), rtol=1e-9)
    expected = {"training": m.RMSE()(Y, found), "valid_1": m.RMSE()(Y[:500], found[:500])}
    assert {name: results["RMSE"][-1] for name, results in log.items()} == pytest.approx(expected, rel=1e-5)


def test_under_dart_a_shift_and_folds_take_the_training_set_too():
    loss = fo.Quantile(alpha=0.9)
    assert_allclose(by_train(loss, None, True, []).predict(X), by_train(loss, None, False, []).predict(X), rtol=1e-9)
    found = fo.lightgbm.cv(DART, lgb.Dataset(X, Y), 9, obj=fo.Huber(), eval_train_metric=True, return_cvbooster=True)
    folds = [(booster, booster.valid_sets[0].used_indices) for booster in found["cvbooster"].boosters]
    expected = np.mean([fo.Huber().value(Y[rows], booster.predict(X[rows])) for booster, rows in folds])
    assert found["train Huber-mean"][-1] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="dart drops trees"):
        by_lightgbms_own("regression", m.RMSE(), True, [])


WIDE = np.random.default_rng(0).normal(size=(1500, 60))
NOISY = WIDE[:, 0] + np.exp(WIDE[:, 1] / 2) * np.random.default_rng(1).normal(size=1500)


@pytest.mark.parametrize("loss", [pytest.param(fo.distributions.Normal(), marks=needs_starts), fo.Quantile(alpha=0.8)])
def test_a_linear_model_with_a_shift_is_that_of_its_best_round(loss):
    dtrain, dvalid = xgb.DMatrix(WIDE[:200], NOISY[:200]), xgb.DMatrix(WIDE[200:], NOISY[200:])
    model = problems.stopped(loss, dtrain, dvalid, LINEAR)
    assert model.num_boosted_rounds() == model.best_iteration + 1
    assert loss.value(NOISY[200:], model.predict(dvalid)) == pytest.approx(model.best_score, rel=1e-4)


@pytest.mark.parametrize("updater", ["coord_descent", "shotgun"])
def test_a_linear_model_keeps_its_pace_and_penalties(updater, tmp_path):
    params = {"booster": "gblinear", "updater": updater, "eta": 0.05, "lambda": 2, "alpha": 0.01, "base_score": 10}
    params |= {"objective": "reg:squarederror"}
    data, loss = dmatrix("real"), fo.SquaredError()
    xgb.train(params, data, 2).save_model(tmp_path / "model.json")
    expected = xgb.train(params, data, 5).predict(data)
    for train in (fo.train, xgb.train):
        assert_allclose(train(params, data, 5, obj=loss).predict(data), expected, rtol=1e-5)
        assert_allclose(
            train(params, data, 3, obj=loss, xgb_model=tmp_path / "model.json").predict(data), expected, rtol=1e-5
        )
    model = fo.XGBRegressor(booster="gblinear", updater=updater, learning_rate=0.05, reg_lambda=2, reg_alpha=0.01)
    model.set_params(objective=loss, n_estimators=5, base_score=10).fit(X, Y, sample_weight=problems.WEIGHTS)
    assert_allclose(model.predict(X), expected, rtol=1e-5)


def test_each_output_of_a_linear_model_has_its_own_start():
    y = labels("classes")
    model = fo.train(LINEAR | {"eta": 1e-9}, xgb.DMatrix(X, y), 1, obj=fo.Softmax())
    assert_allclose(model.predict(xgb.DMatrix(X[:1]))[0], np.bincount(y.astype(int)) / len(y), rtol=1e-5)
    with pytest.raises(ValueError, match="3 outputs, and gblinear must know that before it starts"):
        xgb.train(LINEAR, xgb.DMatrix(X, y), 1, obj=fo.Softmax())


def test_the_folds_of_a_linear_model_are_those_of_the_best_round():
    data, loss = xgb.DMatrix(WIDE[:200], NOISY[:200]), fo.Huber()
    history, folds = fo.cv(LINEAR | {"eta": 0.1}, data, 99, obj=loss, early_stopping_rounds=9, return_models=True)
    values = [loss.value(NOISY[rows], model.predict(xgb.DMatrix(WIDE[rows]))) for model, rows in folds]
    assert 1 < len(history) < 80 and np.mean(values) == pytest.approx(history["test-Huber-mean"].min(), rel=1e-5)


class Batches(xgb.DataIter):
    done = 0

    def next(self, input_data):
        if self.done < 2:
            input_data(data=X[self.done :: 2], label=Y[self.done :: 2])
        self.done += 1
        return self.done <= 2

    def reset(self):
        self.done = 0


@pytest.mark.parametrize("kind", ["DMatrix", "QuantileDMatrix", "ExtMemQuantileDMatrix"])
def test_cv_refuses_a_matrix_that_cannot_be_sliced(kind, tmp_path):
    if not hasattr(xgb, kind):
        pytest.skip("it came with XGBoost 3")
    data = getattr(xgb, kind)(Batches(cache_prefix=None if kind == "QuantileDMatrix" else str(tmp_path / "cache")))
    with pytest.raises(ValueError, match="cannot slice a QuantileDMatrix or external memory"):
        fo.cv({}, data, 2, obj=fo.Huber())


@pytest.mark.parametrize("train", [fo.train, xgb.train])
@pytest.mark.parametrize("loss", [fo.Huber(), fo.Quantile(alpha=0.9)])
def test_the_default_metric_is_back_after_training(train, loss):
    data, log = dmatrix("real"), {}
    model = train({}, data, 2, obj=loss)
    xgb.train({}, data, 1, evals=[(data, "set")], xgb_model=model, evals_result=log, verbose_eval=False)
    assert list(log["set"]) == ["rmse"] and "rmse" in model.eval(data)
    kept = train({"disable_default_eval_metric": 1}, data, 2, obj=loss)
    assert json.loads(kept.save_config())["learner"]["learner_train_param"]["disable_default_eval_metric"] == "1"


@pytest.mark.parametrize("train", [fo.train, xgb.train])
@pytest.mark.parametrize(
    "loss, params",
    [(loss, {"booster": "gblinear"}) for loss in (fo.Poisson(), fo.Cox(), fo.AFT(distribution="logistic"))]
    + [
        (fo.LambdaRank(), {"eval_metric": "ndcg"}),
        (fo.Tweedie(power=1.2), {}),
        (fo.PseudoHuber(), {"eval_metric": "mphe"}),
    ],
    ids=repr,
)
def test_xgboost_calls_none_of_our_parameters_unused(train, loss, params):
    data = xgb.DMatrix(X, 1 + labels("classes"), qid=families.GROUPS if isinstance(loss, fo.LambdaRank) else None)
    with warnings.catch_warnings(record=True, action="always") as caught:
        train(params, data, 2, obj=loss)
    assert not [warning for warning in caught if "not used" in str(warning.message)]


def test_weights_of_rows_beside_a_matrixs_queries_are_refused():
    y, loss = labels("binary"), fo.GroupSoftmax()
    with pytest.raises(ValueError, match=r"one weight for each.*attach\(dmatrix, qid="):
        fo.train({}, xgb.DMatrix(X, y, qid=families.GROUPS, weight=problems.WEIGHTS), 2, obj=loss)
    assert fo.train({}, fo.attach(dmatrix("binary"), qid=families.GROUPS), 2, obj=loss).num_boosted_rounds() == 2


@fo.custom_metric(name="close calls", maximize=True)
def close(y, prediction):
    return np.abs(y - prediction) < 1


def test_a_metrics_name_may_hold_a_space():
    data, logs = dmatrix("real"), ({}, {}, {}, {})
    options = {"evals": [(data, "set")], "verbose_eval": False}
    for train, obj, log in zip((fo.train, xgb.train, xgb.train), (None, fo.Huber(), None), logs, strict=False):
        stop = xgb.callback.EarlyStopping(rounds=2, metric_name="close_calls" if log is logs[2] else "close calls")
        model = train({}, data, 5, obj=obj, custom_metric=close(), callbacks=[stop], evals_result=log, **options)
        assert model.best_iteration == 4
    fo.train({}, data, 1, obj=fo.Huber(), custom_metric=lambda *_: ("my own", 1.0), evals_result=logs[3], **options)
    assert [list(log["set"])[-1] for log in logs] == ["close calls", "close calls", "close_calls", "my own"]
    assert "test-close calls-mean" in fo.cv({}, data, 2, obj=fo.Huber(), custom_metric=close())
    model = xgb.XGBRegressor(n_estimators=1, eval_metric=close())
    model._estimator_type = "regressor"  # XGBoost 2 looks for it, and scikit-learn has dropped it
    model.fit(X, Y, eval_set=[(X, Y)], verbose=False)
    assert "close_calls" in model.evals_result()["validation_0"]


def test_lightgbm_does_not_take_a_names_last_word_for_the_name():
    data, log = lgb.Dataset(X, Y), {}
    mine = fo.make_metric(lambda y, prediction: 0, maximize=False, name="my l1")
    params = QUIET | {"metric": ["l1", "l2"]}
    fo.lightgbm.train(params, data, 1, [data], obj=fo.Huber(), feval=mine, callbacks=[lgb.record_evaluation(log)])
    assert list(log["training"]) == ["l1", "l2", "my l1"]


def scripted(*scores):
    """A metric that has these scores in turn, on every dataset, and then the last for ever."""
    calls = {}

    def script(y, prediction):
        count = calls[key] = calls.get(key := (len(y), float(y[:9].sum())), -1) + 1
        return scores[min(count, len(scores) - 1)]

    return fo.make_metric(script, maximize=True)


def stopped_by_xgboost(train, obj, metric):
    data = xgb.DMatrix(X, Y)
    if train in (fo.cv, xgb.cv):
        return len(train({}, data, 20, obj=obj, custom_metric=metric, early_stopping_rounds=3)) - 1
    options = {"evals": [(data, "set")], "early_stopping_rounds": 3, "verbose_eval": False}
    return train({}, data, 20, obj=obj, custom_metric=metric, **options).best_iteration


def stopped_by_lightgbm(train, obj, metric):
    params = QUIET | {"objective": obj or "regression", "metric": "None", "early_stopping_round": 3}
    if train in (fo.lightgbm.cv, lgb.cv):
        return len(train(params, lgb.Dataset(X, Y), 20, feval=metric, stratified=False)["valid script-mean"]) - 1
    return train(params, lgb.Dataset(X, Y), 20, [lgb.Dataset(X[:99], Y[:99])], feval=metric).best_iteration - 1


@pytest.mark.parametrize("obj", [fo.Huber(), None], ids=["our loss", "a built-in"])
@pytest.mark.parametrize(
    "stopped, train",
    [(stopped_by_xgboost, train) for train in (fo.train, fo.cv, xgb.train, xgb.cv)]
    + [(stopped_by_lightgbm, train) for train in (fo.lightgbm.train, fo.lightgbm.cv, lgb.train, lgb.cv)],
)
def test_early_stopping_passes_over_nan(stopped, train, obj):
    assert stopped(train, obj, scripted(*[np.nan] * 5, 1, np.nan, 3, 2)) == 7
    if obj is None and train in (xgb.train, xgb.cv):  # a metric does not see the training end, and so it runs on
        assert stopped(train, obj, scripted(np.nan)) == 19
    else:
        with pytest.raises(ValueError, match="script was NaN in every round"):
            stopped(train, obj, scripted(np.nan))
