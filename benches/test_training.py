"""Whole training, beside a replay of recorded gradients: the same trees, with an objective that is free."""

import time
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pytest
import xgboost as xgb

import fastobj
from fastobj import metrics
from fastobj._training.training import Training
from tests.helpers import callbacks, tables
from tests.helpers.references import XGBOOST

from .test_call import large


def rmse(predt, dtrain):
    return "numpy", float(np.sqrt(np.mean((predt - dtrain.get_label()) ** 2)))


def rmse_of_exp(predt, dtrain):
    return rmse(np.exp(predt), dtrain)


def log_loss(predt, dtrain):
    return "numpy", float(np.mean(np.log1p(np.exp(predt)) - dtrain.get_label() * predt))


def multi_log_loss(predt, dtrain):
    own = predt[np.arange(len(predt)), dtrain.get_label().astype(int)]
    return "numpy", float(np.mean(np.log(np.exp(predt).sum(axis=1)) - own))


class Case(NamedTuple):
    loss: fastobj.Loss
    metric: fastobj.Metric
    built_in: tuple[str, str] | None
    callback: Any
    metric_callback: Any
    labels: Any  # from a target of about unit spread


def amounts(target):
    return np.maximum(target, 0)


# The first is squared error on ln(1 + y). XGBoost 3.5 deprecates the second.
SQUARED_LOG_ERROR = "reg:squaredlog1perror" if XGBOOST >= (3, 5) else "reg:squaredlogerror"
CASES = {
    "SquaredError": Case(
        fastobj.SquaredError(), metrics.RMSE(), ("reg:squarederror", "rmse"), callbacks.squared_error, rmse, np.positive
    ),
    "Logistic": Case(
        fastobj.Logistic(), metrics.LogLoss(), ("binary:logistic", "logloss"), callbacks.logistic, log_loss,
        lambda target: target > 0.5,
    ),
    "Tweedie": Case(
        fastobj.Tweedie(), metrics.RMSE(), ("reg:tweedie", "rmse"), callbacks.tweedie, rmse_of_exp, amounts
    ),
    "Focal": Case(fastobj.Focal(), metrics.LogLoss(), None, callbacks.focal, log_loss, lambda target: target > 0.5),
    "Softmax": Case(
        fastobj.Softmax(), metrics.MultiLogLoss(), ("multi:softprob", "mlogloss"),
        partial(callbacks.softmax, absolute=XGBOOST >= (3, 5)), multi_log_loss,
        lambda target: np.digitize(target, [-0.3, 0.5]),
    ),
    "SquaredLogError": Case(
        fastobj.SquaredLogError(), metrics.RMSLE(), (SQUARED_LOG_ERROR, "rmsle"),
        callbacks.squared_log_error, callbacks.rmsle, lambda target: np.log1p(np.exp(np.minimum(target, 20))),
    ),
}  # fmt: skip
# Boosting rounds, and how often each contender trains.
EFFORT = {20_000: (50, 21), 200_000: (15, 7), 1_000_000: (10, 5), 5_000_000: (5, 3), "flights": (15, 7)}


@lru_cache(1)
def table(size):
    if size == "flights":
        X, delay = tables.sample("arr_delay", len(tables.flights()))
        return X, delay / delay.std()
    random = np.random.default_rng(0)
    X = random.standard_normal((size, 20), "float32")
    return X, 0.6 * X[:, 0] + 0.4 * X[:, 1] * X[:, 2] + 0.3 * np.abs(X[:, 3]) + 0.5 * random.standard_normal(
        size, "float32"
    )


@lru_cache(1)
def matrices(size):
    X, _ = table(size)
    dtrain = xgb.QuantileDMatrix(X)
    return dtrain, xgb.QuantileDMatrix(X[: len(X) // 5], ref=dtrain)


class Stopwatch:
    """Adds up the time spent inside callbacks, and in the trainings around them."""

    inside = total = 0.0

    def timed(self, function, field="inside"):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            setattr(self, field, getattr(self, field) + time.perf_counter() - start)
            return result

        return call


@pytest.mark.parametrize("evaluation", ["evaluated", large("alone")])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("size", [20_000, *map(large, list(EFFORT)[1:])])
def test_training(compare, size, name, evaluation):
    case, (n_rounds, repeats), (dtrain, dvalid) = CASES[name], EFFORT[size], matrices(size)
    y = case.labels(table(size)[1])
    dtrain.set_label(y)
    dvalid.set_label(y[: dvalid.num_row()])
    # Squared log error is scored on all its training rows, the others on a set a fifth as large.
    evals = [(dtrain if name == "SquaredLogError" else dvalid, "set")] if evaluation == "evaluated" else []
    options = {"evals": evals, "verbose_eval": False}
    subject = partial(fastobj.train, {}, dtrain, n_rounds, obj=case.loss, custom_metric=case.metric, **options)
    # Training chooses the link of squared log error. Inside another function the loss has to name it.
    model = subject()
    loss = fastobj.loss_of(model)
    params, params_of_numpy = loss.params(dtrain), case.loss.params(dtrain)
    recorded = []

    def record(predt, dtrain):
        recorded.append(tuple(part.copy() for part in loss(predt, dtrain)))
        return recorded[-1]

    def train(objective, metric, params=params):
        return xgb.train(params, dtrain, n_rounds, obj=objective, custom_metric=metric, **options)

    def replay():
        rounds = iter(recorded)
        return train(lambda predt, dtrain: next(rounds), lambda predt, dtrain: ("free", 0.0))

    def watched(watch, objective, metric, params):
        return watch.timed(partial(train, watch.timed(objective), watch.timed(metric), params), "total")

    assert train(record, loss.metric(case.metric)).get_dump() == model.get_dump()
    watches = {"wrapped": Stopwatch(), "NumPy": Stopwatch()}
    others = {
        "NumPy": watched(watches["NumPy"], case.callback, case.metric_callback, params_of_numpy),
        "wrapped": watched(watches["wrapped"], loss, loss.metric(case.metric), params),
        "drop-in": partial(xgb.train, {}, dtrain, n_rounds, obj=case.loss, custom_metric=case.metric, **options),
    }
    if case.built_in:
        built_in = params_of_numpy | dict(zip(("objective", "eval_metric"), case.built_in, strict=True))
        others["built-in"] = partial(xgb.train, built_in, dtrain, n_rounds, **options)
    others["replay"] = replay
    found = compare(subject, others, rounds=repeats, slow_rounds=repeats, warm=False)
    found["n_rounds"], found["shares"] = n_rounds, {key: watch.inside / watch.total for key, watch in watches.items()}


@pytest.mark.parametrize("size", [20_000, large(1_000_000)])
def test_estimator(compare, size):
    (X, y), loss = table(size), fastobj.Huber()
    fit = partial(fastobj.XGBRegressor(objective=loss, n_estimators=20).fit, X, y)
    others = {"train": lambda: fastobj.train({}, xgb.QuantileDMatrix(X, y), 20, obj=loss)}
    others["train"]()
    compare(fit, others, rounds=5, slow_rounds=5, warm=False)


class RoundTimes(xgb.callback.TrainingCallback):
    def __init__(self):
        self.ends = []

    def after_iteration(self, model, epoch, evals_log):
        self.ends.append(time.perf_counter())


@pytest.mark.parametrize("size", [2_000, large(100_000)])
def test_base_margin(compare, monkeypatch, size):
    """200 rounds with an exposure, in XGBoost's own `train`. `growth` is the time of the last rounds over the tenth's.

    `error` is the furthest that the last round's margins lie from XGBoost's own.
    """
    (X, target), random = table(size), np.random.default_rng(1)
    offset = np.log(random.uniform(0.05, 1, size))
    y, loss, growths, seen = random.poisson(np.exp(offset + target / 2)), fastobj.Poisson(), {}, [None]
    given, attached = (
        xgb.QuantileDMatrix(X, y, base_margin=offset),
        fastobj.attach(xgb.QuantileDMatrix(X, y), offset=offset),
    )

    def train(name, params, dtrain, **options):
        model = xgb.train(params, dtrain, 200, callbacks=[clock := RoundTimes()], **options)
        rounds = np.diff(clock.ends)
        growths.setdefault(name, []).append(np.median(rounds[-9:]) / np.median(rounds[4:13]))
        return model

    subject, gradients = partial(train, "fastobj", {}, given, obj=loss), Training.gradients
    with monkeypatch.context() as patch:
        patch.setattr(Training, "gradients", lambda *call: seen.__setitem__(0, call[1].copy()) or gradients(*call))
        error = np.abs(subject().predict(given, output_margin=True, iteration_range=(0, 199)) - seen[0]).max()
    others = {
        "offset": partial(train, "offset", {}, attached, obj=loss.with_offset("offset")),
        "built-in": partial(train, "built-in", {"objective": "count:poisson"}, given),
    }
    others["offset"]()
    found = compare(subject, others, rounds=5, slow_rounds=5, warm=False)
    found["growth"], found["error"] = {name: float(np.median(values)) for name, values in growths.items()}, float(error)
