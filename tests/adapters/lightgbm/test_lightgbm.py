import pickle

import lightgbm as lgb
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastobj as fo
from fastobj import metrics as m
from tests.helpers import problems
from tests.helpers.problems import WEIGHTS, X, labels

pytestmark = pytest.mark.any_xgboost

PARAMS = {"num_leaves": 8, "verbose": -1, "num_threads": 1}


def dataset(kind, **options):
    return lgb.Dataset(X, labels(kind), weight=WEIGHTS, free_raw_data=False, **options)


def trained(params, kind, **options):
    log, data = {}, dataset(kind)
    booster = fo.lightgbm.train(PARAMS | params, data, 10, [data], callbacks=[lgb.record_evaluation(log)], **options)
    return booster, {name: values[-1] for name, values in log["training"].items()}


@pytest.mark.parametrize(
    "loss, objective, kind, params",
    [
        (fo.SquaredError(), "regression", "real", {"metric": ["l1", "rmse", "mse"]}),
        (fo.SquaredError(), "regression", "real", {"metric": "l2", "linear_tree": True}),
        (fo.Logistic(), "binary", "binary", {"metric": "auc,binary_logloss,binary_error"}),
    ],
)
def test_matches_the_built_in_and_its_metrics(loss, objective, kind, params):
    ours, our_log = trained(params, kind, obj=loss)
    built_in, log = trained(params | {"objective": objective}, kind)
    assert_allclose(ours.predict(X), built_in.predict(X), atol=1e-4)
    assert_allclose(
        ours.predict(X, pred_contrib=False, num_iteration=1), built_in.predict(X, num_iteration=1), atol=1e-4
    )
    assert our_log == pytest.approx(log, rel=1e-5)


def test_models_hold_start_value_and_link(tmp_path):
    cases = [
        (fo.Quantile(alpha=0.9, fit_shift=False), "real"),
        (fo.Tweedie(), "count"),
        (fo.Focal(), "binary"),
        (fo.Softmax(), "classes"),
    ]
    results = [trained({"objective": loss}, kind) for loss, kind in cases]
    saved = problems.predict_without_fastobj([booster for booster, _ in results], tmp_path)
    for (loss, kind), (booster, log), elsewhere in zip(cases, results, saved, strict=True):
        margin, y = booster.predict(X, raw_score=True), labels(kind)
        assert log == {type(loss).__name__: pytest.approx(loss.value(y, margin, WEIGHTS), rel=1e-5)}
        assert loss.value(y, margin, WEIGHTS) < 0.9 * loss.value(y, np.full(margin.shape, loss.intercept(y)), WEIGHTS)
        for found in (booster.predict(X), elsewhere, pickle.loads(pickle.dumps(booster)).predict(X)):
            assert_allclose(found, loss.predict(margin), rtol=1e-5)


def test_initial_scores_and_models_act_as_with_a_built_in():
    built_in = PARAMS | {"objective": "binary"}
    unfitted = PARAMS | {"boost_from_average": False}
    ours = fo.lightgbm.train(unfitted, dataset("binary", init_score=X[:, 3]), 5, obj=fo.Logistic())
    assert_allclose(
        ours.predict(X), lgb.train(built_in, dataset("binary", init_score=X[:, 3]), 5).predict(X), atol=1e-4
    )
    first = fo.lightgbm.train(PARAMS, dataset("binary"), 5, obj=fo.Logistic())
    second = fo.lightgbm.train(PARAMS, dataset("binary"), 5, obj=fo.Logistic(), init_model=first)
    assert_allclose(second.predict(X), lgb.train(built_in, dataset("binary"), 10).predict(X), atol=1e-4)


def test_early_stopping_per_row_data_and_other_callbacks():
    @fo.custom_loss(link="log")
    def exposed(y, margin, exposure):
        return exposure * np.exp(margin) - y * margin

    mean_margin = fo.make_metric(lambda y, margin: margin.mean(), maximize=False, name="mean", takes_margin=True)
    y = labels("count")
    train = fo.attach(lgb.Dataset(X[:1400], y[:1400]), exposure=np.full(1400, 1.0))
    valid, log = lgb.Dataset(X[1400:], y[1400:]), {}
    callbacks = [lgb.early_stopping(5, first_metric_only=True, verbose=False), lgb.record_evaluation(log)]
    booster = fo.lightgbm.train(
        PARAMS, train, 900, [valid], obj=exposed(), feval=[m.R2(), mean_margin], callbacks=callbacks
    )
    best = booster.best_iteration - 1
    assert 5 < best == np.argmax(log["valid_0"]["R2"])
    assert log["valid_0"]["R2"][best] == pytest.approx(m.R2()(y[1400:], booster.predict(X[1400:])), rel=1e-5)
    assert log["valid_0"]["mean"][best] == pytest.approx(booster.predict(X[1400:], raw_score=True).mean())


@pytest.mark.parametrize(
    "loss, kind, params",
    [
        (fo.Tweedie(), "count", {"metric": "l1"}),
        (fo.Logistic(), "binary", {"scale_pos_weight": 3, "metric": "binary_logloss"}),
        (fo.Softmax(), "classes", {"num_class": 3}),
        (fo.Quantile(), "real", {"alpha": 0.8}),
        (fo.distributions.Normal(), "real", {"num_class": 2}),
    ],
    ids=repr,
)
def test_lightgbms_own_train_gives_the_margins_log_and_best_round_of_ours(loss, kind, params):
    y, models, logs = labels(kind), [], ({}, {})
    params = PARAMS | params | {"objective": loss, "eta": 0.5, "early_stopping_round": 3}
    for train, log in zip((lgb.train, fo.lightgbm.train), logs, strict=True):
        training, valid = lgb.Dataset(X[:1400], y[:1400]), lgb.Dataset(X[1400:], y[1400:])
        models.append(train(params, training, 100, [valid], callbacks=[lgb.record_evaluation(log)]))
    theirs, ours = models
    assert 1 < theirs.best_iteration == ours.best_iteration < 90 and logs[0] == logs[1]
    assert_allclose(theirs.predict(X), ours.predict(X, raw_score=True), atol=1e-6)


def test_a_loss_is_also_an_objective_in_lightgbms_own_train_and_regressor():
    for params in (PARAMS | {"boost_from_average": False}, PARAMS):
        expected = lgb.train(params, dataset("real"), 10).predict(X)
        found = lgb.train(params | {"objective": fo.SquaredError()}, dataset("real"), 10)
        assert_allclose(found.predict(X), expected, atol=1e-4)
    regressor = lgb.LGBMRegressor(objective=fo.SquaredError(), n_estimators=10, num_leaves=8, verbose=-1)
    assert_allclose(regressor.fit(X, labels("real"), sample_weight=WEIGHTS).predict(X), expected, atol=1e-4)
    with pytest.raises(ValueError, match="fastobj.lightgbm.LGBMClassifier"):
        lgb.LGBMClassifier(objective=fo.Softmax(), verbose=-1).fit(X, labels("classes"))


@pytest.mark.parametrize(
    "params, options, message",
    [
        ({"objective": "regression"}, {"obj": fo.Logistic()}, "logit link"),
        ({"is_unbalance": True}, {"obj": fo.Logistic()}, "is_unbalance"),
        ({"scale_pos_weight": 2}, {"obj": fo.Focal()}, "scale_pos_weight"),
        (
            {"metric": "cross_entropy_lambda"},
            {"obj": fo.Logistic()},
            "cannot see the start value.*none of that meaning",
        ),
        ({"num_class": 3}, {"obj": fo.Quantile(alpha=[0.1, 0.9])}, "has 2 outputs"),
        ({}, {"obj": fo.Huber(), "keep_training_booster": True}, "init_model"),
        ({"objective": "binary"}, {"feval": fo.Logistic().metric()}, "no margins"),
    ],
)
def test_refusals(params, options, message):
    with pytest.raises(ValueError, match=message):
        trained(params, "binary", **options)


@pytest.mark.parametrize("features", [X[:30], np.ones((100, 2))], ids=["few rows", "constant features"])
def test_with_no_feature_to_split_on_the_model_is_the_start(features):
    y = labels("count")[: len(features)]
    with pytest.warns(UserWarning, match="no tree split"):
        booster = fo.lightgbm.train(PARAMS, lgb.Dataset(features, y), 3, obj=fo.Poisson())
    with pytest.warns(UserWarning, match="no tree split"):
        results = fo.lightgbm.cv(PARAMS, lgb.Dataset(features, y), 3, nfold=2, obj=fo.Poisson(), return_cvbooster=True)
    assert_allclose(booster.predict(features), y.mean(), rtol=1e-6)
    assert_allclose(np.mean(results["cvbooster"].predict(features)), y.mean(), rtol=1e-6)


def test_classes_are_counted_beside_an_offset_or_per_row_data():
    @fo.custom_loss(link="softmax")
    def priced(y, prediction, price):
        return -price * np.sum(y * np.log(prediction), axis=1)

    columns = {"prior": X[:, :3] / 4, "price": WEIGHTS}
    for loss in (fo.Softmax().with_offset("prior"), priced()):
        counted, told = (
            fo.lightgbm.train(PARAMS | given, fo.attach(dataset("classes"), **columns), 3, obj=loss).predict(X)
            for given in ({}, {"num_class": 3})
        )
        assert counted.shape == (len(X), 3) and np.array_equal(counted, told)
