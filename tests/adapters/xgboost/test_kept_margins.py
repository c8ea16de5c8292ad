"""A round fetches each matrix's margins once. Beside `base_margin` it goes through the new trees alone."""

from collections import Counter

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
from fastobj._adapters.xgboost.c_api import RoundCalls
from fastobj._training.training import Training
from tests.helpers.problems import MATCHING, X, labels
from tests.helpers.references import XGBOOST

GIVEN = np.log(np.random.default_rng(5).uniform(0.1, 1, len(X))).astype("float32")
QUIET = {"verbose_eval": False}
needs_3_5 = pytest.mark.skipif(XGBOOST < (3, 5), reason="earlier versions keep these margins themselves")


class Each(xgb.callback.TrainingCallback):
    def __init__(self, call):
        self._call = call

    def after_iteration(self, model, epoch, evals_log):
        self._call(model, epoch)


def matrices(kind="count", given=GIVEN, sort=xgb.DMatrix):
    dtrain = sort(X, labels(kind), base_margin=given)
    return dtrain, xgb.DMatrix(
        X[:500], np.roll(labels(kind), 1)[:500], base_margin=None if given is None else given[:500]
    )


@pytest.fixture
def fetches(monkeypatch):
    """For each prediction of a round: the matrix's rows, the booster's rounds, and how many of those it read."""
    found, predict = [], RoundCalls.prediction

    def watched(calls, dmatrix, **options):
        margins, n_rounds = predict(calls, dmatrix, **options), calls._booster.num_boosted_rounds()
        found.append((dmatrix.num_row(), n_rounds, n_rounds - options.get("first_round", 0)))
        return margins

    monkeypatch.setattr(RoundCalls, "prediction", watched)
    return found


@pytest.fixture
def trained_at(monkeypatch):
    """The margins from which each round's gradients came."""
    found, gradients = [], Training.gradients
    monkeypatch.setattr(Training, "gradients", lambda *call: found.append(call[1].copy()) or gradients(*call))
    return found


def by_train(train):
    def run(params, n_rounds):
        dtrain, dvalid = matrices()
        train(params, dtrain, n_rounds, evals=[(dtrain, "t"), (dvalid, "v")], obj=fo.Poisson(), **QUIET)

    return run


def by_an_estimator(params, n_rounds):
    model, y = fo.XGBRegressor(objective=fo.Poisson(), n_estimators=n_rounds, **params), labels("count")
    model.fit(X, y, base_margin=GIVEN, eval_set=[(X[:500], y[:500])], base_margin_eval_set=[GIVEN[:500]], verbose=False)


ROUTES = {
    "fastobj.train": by_train(fo.train),
    "xgb.train": by_train(xgb.train),
    "fastobj.cv": lambda params, n_rounds: fo.cv(params, matrices()[0], n_rounds, obj=fo.Poisson()),
    "xgb.cv": lambda params, n_rounds: xgb.cv(params, matrices()[0], n_rounds, obj=fo.Poisson()),
    "an estimator": by_an_estimator,
}


@needs_3_5
@pytest.mark.parametrize("params", [{}, {"eval_metric": "rmse"}], ids=["our metric", "a built-in metric"])
@pytest.mark.parametrize("route", ROUTES)
def test_no_round_goes_through_earlier_trees(route, params, fetches, monkeypatch):
    evaluate, asked = xgb.Booster.eval_set, []
    monkeypatch.setattr(xgb.Booster, "eval_set", lambda *call: asked.extend(call[1]) or evaluate(*call))
    ROUTES[route](params, 12)
    assert {n_read for _, n_rounds, n_read in fetches if n_rounds > 1} == {1} and asked == []


@needs_3_5
def test_nor_does_one_of_a_plain_objective(fetches):
    def objective(margins, dtrain):
        margins -= dtrain.get_label()  # which it may do to an array of its own
        return margins, np.ones_like(margins)

    dtrain, _ = matrices("real")
    found, expected = (train(MATCHING, dtrain, 8, obj=objective).predict(dtrain) for train in (fo.train, xgb.train))
    assert [n_read for *_, n_read in fetches] == [0] + [1] * 7
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("train", [fo.train, xgb.train])
@pytest.mark.parametrize("sort", [xgb.DMatrix, xgb.QuantileDMatrix])
@pytest.mark.parametrize(
    "loss, kind, given, params",
    [
        (fo.Poisson(), "count", GIVEN, {}),
        (fo.Poisson(), "count", GIVEN, {"num_parallel_tree": 2, "subsample": 0.7}),
        (fo.SquaredError(), "real", GIVEN + 10, {"eta": 0.1}),
        (fo.Softmax(), "classes", np.column_stack([GIVEN, 0 * GIVEN, -GIVEN]), {"num_class": 3}),
    ],
    ids=["counts", "a forest", "large margins", "classes"],
)
def test_they_are_xgboosts_own_margins(train, sort, loss, kind, given, params, trained_at):
    dtrain, _ = matrices(kind, given, sort)
    model = train(MATCHING | params, dtrain, 60, obj=loss)
    for n_rounds in (1, 2, 59):
        expected = model.predict(dtrain, output_margin=True, iteration_range=(0, n_rounds))
        assert_allclose(trained_at[n_rounds], expected, atol=1e-5, rtol=0)
    assert_array_equal(dtrain.get_base_margin().ravel(), given.ravel())


@pytest.mark.parametrize("name", ["rmse", "poisson-nloglik", "mae", "mphe", "logloss", "cox-nloglik"])
def test_a_built_in_metric_logs_its_own_values(name):
    """Ours would refuse these labels for `logloss`, and we have none for the last."""
    (dtrain, dvalid), log = matrices(), {}
    evals = [(dtrain, "t"), (dvalid, "v")]
    model = fo.train({"eval_metric": name}, dtrain, 9, evals, obj=fo.Poisson(), evals_result=log, **QUIET)
    expected = [float(result.rpartition(":")[2]) for result in model.eval_set(evals).split()[1:]]
    assert [log["t"][name][-1], log["v"][name][-1]] == pytest.approx(expected, rel=1e-5)


def another_model(model, dtrain):
    model.load_model(fo.train({"max_depth": 1}, dtrain, 6, obj=fo.Poisson()).save_raw())


CHANGES = {
    "other margins": lambda model, dtrain: dtrain.set_base_margin(GIVEN / 2),
    "another model": another_model,
    "a round of its own": lambda model, dtrain: xgb.Booster.boost(model, dtrain, 0, grad=X[:, 0], hess=1 + 0 * X[:, 0]),
}


@needs_3_5
@pytest.mark.parametrize("change", CHANGES)
def test_they_follow_what_a_callback_changes(change, trained_at):
    dtrain, _ = matrices()
    changing = Each(lambda model, epoch: epoch == 3 and CHANGES[change](model, dtrain))
    model = fo.train({}, dtrain, 7, [(dtrain, "t")], obj=fo.Poisson(), callbacks=[changing], **QUIET)
    all_but_last = (0, model.num_boosted_rounds() - 1)
    assert_allclose(trained_at[-1], model.predict(dtrain, output_margin=True, iteration_range=all_but_last), atol=1e-5)


@needs_3_5
def test_dropout_that_a_callback_begins_is_seen_by_the_log():
    (dtrain, dvalid), log = matrices(), {}
    dropping = Each(lambda model, epoch: epoch == 3 and model.set_param("rate_drop", 0.5))
    options = {"callbacks": [dropping], "evals_result": log, "custom_metric": fo.metrics.MAE()}
    model = fo.train({"base_score": 1}, dtrain, 9, [(dvalid, "v")], obj=fo.Poisson(), **options, **QUIET)
    assert log["v"]["MAE"][-1] == pytest.approx(np.abs(model.predict(dvalid) - dvalid.get_label()).mean(), rel=1e-5)


@pytest.mark.parametrize("train", [fo.train, xgb.train])
@pytest.mark.parametrize("given", [None, GIVEN], ids=["plain", "beside base_margin"])
@pytest.mark.parametrize("loss", [fo.Huber(), fo.Quantile(alpha=0.9)], ids=repr)
def test_each_matrix_is_fetched_once_a_round(train, given, loss, fetches):
    dtrain, dvalid = matrices("real", given)
    metric = loss.metric(fo.metrics.MAE(), fo.metrics.RMSE())
    train({}, dtrain, 6, evals=[(dtrain, "t"), (dvalid, "v")], obj=loss, custom_metric=metric, **QUIET)
    assert Counter(fetch[:2] for fetch in fetches if fetch[1]) == {(n, k): 1 for n in (500, 2000) for k in range(1, 7)}


@pytest.mark.parametrize("place", ["callback", "metric", "make_metric"])
@pytest.mark.parametrize("loss", [fo.Huber(), fo.Quantile(alpha=0.9)], ids=repr)
def test_the_users_predictions_between_rounds_change_nothing(place, loss):
    (dtrain, dvalid), kept, other = matrices("real", None), [], xgb.DMatrix(-X)

    def predict(*_):
        for booster in kept[-1:]:
            xgb.Booster.predict(booster, other)
        return "constant", 0.0

    def trained(callback, *metrics):
        options = {"callbacks": [Each(callback)], "custom_metric": [*metrics, fo.metrics.MAE()], "evals_result": {}}
        model = fo.train({}, dtrain, 5, [(dvalid, "v"), (dtrain, "t")], obj=loss, **options, **QUIET)
        return model.get_dump(), [log["MAE"] for log in options["evals_result"].values()]

    expected = trained(lambda *_: None)
    made = fo.make_metric(lambda y, prediction: predict()[1], maximize=False)
    metrics = {"callback": [], "metric": [predict], "make_metric": [made]}[place]
    assert trained(lambda model, _: (kept.append(model), predict()), *metrics) == expected
