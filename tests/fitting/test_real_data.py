"""The Hessians train: held-out loss on the flights table, beside what one would use otherwise."""

from functools import cache

import numpy as np
import pytest
import xgboost as xgb

import fastobj as fo
from fastobj._model.description import describe
from tests.helpers import tables
from tests.helpers.references import XGBOOST

pytestmark = pytest.mark.slow

PARAMS = {"nthread": 1}
CLEARLY_BETTER = 0.98


@cache
def air_time(size):
    X, y = tables.sample("air_time", 14_000)
    return X, y * size / y.mean()


@cache
def time_to_landing(size):
    """From the scheduled departure. Delays give it a long tail; on air time alone, most losses nearly agree."""
    X, minutes = tables.sample("air_time", 14_000)
    y = minutes + np.maximum(tables.sample("dep_delay", 14_000)[1], 0)
    return X, y * size / y.mean()


def held_out(X, y, params, loss=None, transform=lambda y: y):
    """For each of three splits, the test labels and the margins of a model of 100 rounds."""
    for train, test in tables.splits(len(y)):
        booster = fo.train(PARAMS | params, xgb.DMatrix(X[train], transform(y[train])), 100, obj=loss)
        is_open = loss is not None and describe(loss).has_open_link  # such a loss's margins are predictions
        yield y[test], booster.predict(xgb.DMatrix(X[test]), output_margin=not is_open)


@cache
def squared_error_on_time_to_landing(size):
    return list(held_out(*time_to_landing(size), {}))


def loss_ratio(loss, X, y, built_in, theirs=None):
    def as_margin(scores):
        return np.log(np.maximum(scores, 1e-3)) if describe(loss).link.name == "log" and not built_in else scores

    ours = sum(loss.value(labels, margin) for labels, margin in held_out(X, y, {}, loss))
    return ours / sum(loss.value(labels, as_margin(scores)) for labels, scores in theirs or held_out(X, y, built_in))


def beside_built_ins(spread):
    """Losses that XGBoost has too, each with the built-in's parameters."""
    expectile = {fo.Expectile(alpha=0.8): {"objective": "reg:expectileerror", "expectile_alpha": 0.8}}
    return (expectile if XGBOOST >= (3, 3) else {}) | {
        fo.SquaredError(): {"objective": "reg:squarederror"},
        fo.PseudoHuber(delta=spread): {"objective": "reg:pseudohubererror", "huber_slope": spread},
        fo.Poisson(): {"objective": "count:poisson"},
        fo.Gamma(): {"objective": "reg:gamma"},
        fo.Tweedie(): {"objective": "reg:tweedie"},
    }


def unlike_squared_error(spread):
    robust = [cls(delta=spread) for cls in (fo.Huber, fo.PseudoHuber, fo.LogCosh, fo.Fair, fo.Cauchy)]
    lopsided = [fo.AsymmetricSquaredError(over=4), fo.Expectile(alpha=0.8), fo.Linex(a=1 / spread)]
    return [*robust, *lopsided, fo.SquaredLogError(), fo.AbsolutePercentageError(), fo.SquaredPercentageError()]


def names(losses):
    return [type(loss).__name__ for loss in losses]


def named(name, losses):
    return next(loss for loss in losses if type(loss).__name__ == name)


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize("name", names(beside_built_ins(1)))
def test_losses_do_as_well_as_their_built_ins(name, size, record_property):
    X, y = air_time(size)
    cases = beside_built_ins(float(y.std()))
    loss = named(name, cases)
    # XGBoost 2's own start overflows on large labels.
    start = {"base_score": size} if XGBOOST < (3, 0) and describe(loss).link.name == "log" else {}
    record_property("ratio", ratio := loss_ratio(loss, X, y, cases[loss] | start))
    assert ratio <= 1.05


@pytest.mark.any_xgboost
@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize("name", names(unlike_squared_error(1)))
def test_losses_beat_squared_error_on_their_own_measure(name, size, record_property):
    X, y = time_to_landing(size)
    loss = named(name, unlike_squared_error(float(y.std())))
    record_property("ratio", ratio := loss_ratio(loss, X, y, {}, squared_error_on_time_to_landing(size)))
    assert ratio <= CLEARLY_BETTER


def test_a_loss_that_trained_as_squared_error_would_not(monkeypatch):
    (X, y), train = time_to_landing(1), fo.train
    monkeypatch.setattr(fo, "train", lambda *arguments, obj: train(*arguments, obj=obj and fo.SquaredError()))
    assert loss_ratio(fo.Huber(delta=float(y.std())), X, y, {}) > CLEARLY_BETTER


def test_negative_binomial_on_counts(record_property):
    record_property("ratio", ratio := loss_ratio(fo.NegativeBinomial(), *tables.late_departures_per_hour(), {}))
    assert ratio <= CLEARLY_BETTER


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
@pytest.mark.parametrize("alpha", [None, 0.1, 0.9])
def test_kinked_losses_at_every_scale(alpha, scale, record_property):
    X, y = tables.sample("air_time", 14_000)
    loss = fo.Quantile(alpha=alpha) if alpha else fo.AbsoluteError()
    built_in = (
        {"objective": "reg:quantileerror", "quantile_alpha": alpha} if alpha else {"objective": "reg:absoluteerror"}
    )
    record_property("ratio", ratio := loss_ratio(loss, X, y * scale, built_in))
    assert ratio <= 1.05
    # Times are recorded to the minute.
    continuous = (y + np.random.default_rng(0).uniform(-0.5, 0.5, len(y))) * scale
    covered = np.mean([np.mean(labels <= margin) for labels, margin in held_out(X, continuous, {"max_depth": 3}, loss)])
    record_property("coverage", float(covered))
    assert abs(covered - (alpha or 0.5)) <= 0.03


@pytest.mark.parametrize("size", [1e-4, 1, 100, 100_000])
def test_squared_log_error_on_labels_of_any_size(size, record_property):
    (X, y), rmsle = air_time(size), fo.metrics.RMSLE()
    ours = sum(rmsle(*split) for split in held_out(X, y, {}, fo.SquaredLogError()))
    on_logs = sum(rmsle(labels, np.expm1(margin)) for labels, margin in held_out(X, y, {}, transform=np.log1p))
    record_property("ratio", ours / on_logs)
    assert ours <= 1.03 * on_logs


@pytest.mark.parametrize("gamma", [0, 0.5, 1, 2, 5])
def test_focal_on_rare_events_is_calibrated_as_well_as_logistic(gamma, record_property):
    X, delay = tables.sample("arr_delay", 20_000, [*tables.FEATURES, "dep_delay"])
    y = delay > 120
    assert 0.01 < y.mean() < 0.05
    dtrain, dvalid = xgb.DMatrix(X[:14_000], y[:14_000]), xgb.DMatrix(X[14_000:], y[14_000:])

    def best(loss, calibrate):
        log_loss = fo.make_metric(lambda y, p: fo.metrics.LogLoss()(y, calibrate(p)), maximize=False)
        options = {"obj": loss, "custom_metric": log_loss, "early_stopping_rounds": 20, "verbose_eval": False}
        return fo.train(PARAMS, dtrain, 300, [(dvalid, "valid")], **options).best_score

    focal = fo.Focal(gamma=gamma)
    record_property("ratio", ratio := best(focal, focal.calibrate) / best(fo.Logistic(), lambda p: p))
    assert ratio <= 1.1
