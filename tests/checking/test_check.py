import re
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy.special import expit, softmax

import fastobj as fo
from tests.helpers import callbacks, problems, references
from tests.helpers.catalogue import LOSSES, VARIANTS, data_for, matrix, weights_for


def unweighted(kind, scale=1):
    return matrix(problems.labels(kind) * scale)


def of(formula):
    return lambda predt, dtrain: formula(predt, dtrain.get_label())


def altered(callback, grad=1, hess=1):
    return lambda predt, dtrain: tuple(k * part for k, part in zip((grad, hess), callback(predt, dtrain), strict=True))


@pytest.mark.parametrize("loss", LOSSES + VARIANTS, ids=repr)
def test_passes_every_catalogue_loss(loss):
    y, _ = data_for(loss, 2000)
    for per_row in (None, partial(references.per_row, loss)):
        report = fo.check(loss, matrix(y, weights_for(len(y))), per_row)
        assert report.ok and not report.problems, report


@pytest.mark.parametrize(
    "objective, dtrain, loss, stand_in",
    [
        (callbacks.squared_error, unweighted("real", 1e4), references.squared_error, False),
        (callbacks.logistic, unweighted("binary"), references.logistic, False),
        (callbacks.tweedie, unweighted("count", 1000), references.tweedie, False),
        (callbacks.focal, unweighted("binary"), references.focal, False),
        (callbacks.squared_log_error, unweighted("positive"), references.squared_log_error, False),
        (callbacks.softmax, unweighted("classes"), references.softmax, True),
        (lambda y_true, y_pred: (y_pred - y_true, np.ones(len(y_true))), unweighted("real"), None, False),
        (of(lambda m, y: (np.sign(m - y), np.ones_like(m))), unweighted("real"), references.absolute_error, True),
        (of(lambda m, y: (np.tanh(m - y), np.ones_like(m))), unweighted("real"), references.log_cosh, True),
        (of(lambda m, y: (expit(m) - y, np.full_like(m, 0.25))), unweighted("binary"), None, True),
        (of(lambda m, y: (np.exp(m) - y, np.exp(m + 0.7))), unweighted("count"), references.poisson, True),
        (lambda predt, dtrain: fo.Quantile(alpha=0.9)(predt, dtrain), problems.dmatrix("real"), None, True),
        (lambda predt, dtrain: fo.Cauchy()(predt, dtrain), problems.dmatrix("real"), references.cauchy, True),
    ],
)
def test_passes_sound_callbacks(objective, dtrain, loss, stand_in):
    for per_row in (None, loss):
        report = fo.check(objective, dtrain, per_row)
        assert report.ok, report
        assert ("stand-in" in str(report)) == stand_in


@pytest.mark.parametrize(
    "objective, dtrain, loss, message",
    [
        (of(lambda m, y: ((m - y)[1:], np.ones_like(m))), unweighted("real"), None, "Wrong shape"),
        (of(lambda m, y: (m - y[:, None], np.ones_like(m))), unweighted("real"), None, "Wrong shape"),
        (of(lambda m, y: (m - y, 1.0)), unweighted("real"), None, "Wrong shape"),
        (of(lambda m, y: (m - np.log(y), np.ones_like(m))), unweighted("count"), None, "not finite"),
        (of(lambda m, y: (1 - y / m, y / np.sqrt(m))), unweighted("binary"), None, "not finite"),
        (altered(callbacks.squared_error, grad=-1), unweighted("real"), None, "uphill"),
        (altered(callbacks.logistic, grad=-1), unweighted("binary"), None, "uphill"),
        (altered(callbacks.tweedie, grad=-1), unweighted("count"), None, "uphill"),
        (altered(callbacks.softmax, grad=-1), unweighted("classes"), None, "uphill"),
        (altered(callbacks.logistic, grad=-1), unweighted("binary"), references.logistic, "uphill"),
        (
            altered(callbacks.squared_error, 2, 2),
            unweighted("real"),
            references.squared_error,
            "2 times its derivative",
        ),
        (callbacks.logistic, unweighted("binary"), references.focal, "disagrees with the loss"),
        (altered(callbacks.squared_error, grad=2), unweighted("real"), None, "not the gradient's derivative but 0.5"),
        (altered(callbacks.logistic, hess=10), unweighted("binary"), None, "not the gradient's derivative"),
        (altered(callbacks.logistic, hess=-1), unweighted("binary"), None, "not the gradient's derivative"),
        (of(lambda m, y: (expit(m) - y, expit(m))), unweighted("binary"), None, "not the gradient's derivative"),
        (callbacks.squared_log_error, unweighted("positive", 1e4), None, "too small ever to split"),
        (fo.SquaredLogError(hessian="exact"), unweighted("positive", 1e4), None, "too small ever to split"),
        (of(lambda m, y: (np.sign(m - y), 0 * m)), unweighted("real"), None, "too small ever to split"),
        (callbacks.logistic, problems.dmatrix("binary"), None, "Weights are ignored by the gradient and the Hessian"),
        (fo.Gamma(), unweighted("count"), None, "label 0.0"),
    ],
)
def test_catches(objective, dtrain, loss, message):
    report = fo.check(objective, dtrain, loss)
    assert not report.ok and any(message in problem for problem in report.problems), report
    assert "  problem: " in str(report)


def test_leaves_the_matrix_alone_and_reads_attached_columns():
    @fo.custom_loss
    def scaled(margin, y, cost):
        return cost * (margin - y) ** 2

    dtrain = fo.attach(xgb.QuantileDMatrix(problems.X, problems.labels("real")), cost=problems.WEIGHTS)
    assert str(fo.check(scaled(), dtrain, scaled)).startswith("scaled(): no problems found\n  note: Trained on 2,000")
    assert dtrain.get_weight().size == 0


def real(kind, scale=1, **options):
    return xgb.DMatrix(problems.X, problems.labels(kind) * scale, **options)


def poisson(margin, dataset):
    return np.exp(margin) - dataset.get_label(), np.exp(margin)


def pseudo_huber(m, y):
    return (m - y) / np.sqrt(1 + (m - y) ** 2), (1 + (m - y) ** 2) ** -1.5


def own_class_only(predt, dtrain):
    p = softmax(predt, axis=1)
    grad = -np.eye(predt.shape[1])[dtrain.get_label().astype(int)] * (1 - p) ** 3 / (p + 1e-8)
    return grad, 0.1 - 0.01 * grad


@pytest.mark.parametrize(
    "objective, dtrain, message",
    [
        (poisson, real("positive", 1000), "not finite after 1 round.*base_score=8.2"),
        (poisson, unweighted("positive", 1000), "not finite after 1 round"),
        (of(lambda m, y: (np.sign(m - y), np.ones_like(m))), real("positive", 1000), "no tree split"),
        (of(lambda m, y: (np.sign(m - y + 1e4), np.ones_like(m))), real("real", 1000), "hardly moved"),
        (of(lambda m, y: (np.sign(m - y), np.ones_like(m))), real("real", 1e-4), "overshot"),
        (of(pseudo_huber), real("real"), "overshot"),
        (altered(callbacks.squared_error, hess=60), real("real"), "worse than a constant"),
        (own_class_only, real("classes"), "never positive"),
        (fo.Linex(), real("real", 1000), "no tree split.*parameters suit"),
    ],
)
def test_catches_what_cannot_train(objective, dtrain, message):
    report = fo.check(objective, dtrain)
    assert re.search(message, " ".join(report.problems)), report
    assert "served in training" not in " ".join(report.notes)


def test_its_advice_on_the_start_can_be_followed():
    dtrain = real("positive", 1000)
    start = float(re.search(r"base_score=([\d.]+)", fo.check(poisson, dtrain).problems[0])[1])
    assert fo.check(poisson, dtrain, start=start).ok
    assert fo.check(poisson, real("positive", 1000, base_margin=np.full(2000, start))).ok
    assert np.isfinite(xgb.train({"base_score": start}, dtrain, 30, obj=poisson).predict(dtrain)).all()


@pytest.mark.parametrize("objective, kind", [(callbacks.squared_error, "real"), (callbacks.logistic, "binary")])
def test_features_that_tell_nothing_are_no_fault_of_the_objective(objective, kind):
    y = np.resize(problems.labels(kind), 50_000)
    dtrain = xgb.DMatrix(np.random.default_rng(0).integers(0, 3, (len(y), 2)), y)
    report = fo.check(objective, dtrain, start=y.mean() if kind == "real" else -1)
    assert report.ok and "Trained on 10,000 rows" in str(report), report


def bag_mean(predt, dtrain, hess=0.01):
    return (predt.reshape(-1, 10).mean(1).repeat(10) - dtrain.get_label()) / 10, np.full(len(predt), hess)


def test_coupled_rows_are_moved_one_at_a_time():
    def loss(y, margin):
        return (margin.reshape(-1, 10).mean(1).repeat(10) - y) ** 2 / 20

    dtrain = xgb.DMatrix(problems.X, problems.X[:, 0].reshape(-1, 10).mean(1).repeat(10))
    report = fo.check(bag_mean, dtrain, loss)
    assert report.ok and "overshot" in report.notes[-1] and "learning_rate=0.03" in report.notes[-1], report
    margins = xgb.train({"learning_rate": 0.03}, dtrain, 100, obj=bag_mean).predict(dtrain)
    assert loss(dtrain.get_label(), margins).mean() < loss(dtrain.get_label(), 0 * margins).mean()
    assert "3 times it" in fo.check(partial(bag_mean, hess=0.03), dtrain).problems[0]


def listwise(predt, dtrain):
    """The likelihood of drawing each query's rows in the order of their labels."""
    size = np.diff(dtrain.get_uint_info("group_ptr"))[0]
    order = np.argsort(-dtrain.get_label().reshape(-1, size), axis=1, kind="stable")
    e = np.exp(np.take_along_axis(predt.reshape(-1, size).astype(float), order, 1))
    left = e[:, ::-1].cumsum(1)[:, ::-1]
    first, second = e * (1 / left).cumsum(1), e**2 * (1 / left**2).cumsum(1)
    return tuple(np.take_along_axis(part, order.argsort(1), 1).ravel() for part in (first - 1, first - second))


def test_a_ranking_gradient():
    dtrain = xgb.DMatrix(problems.X, np.digitize(problems.labels("real"), [11, 12, 13]), group=[20] * 100)
    report = fo.check(listwise, dtrain)
    assert report.ok and "Weights are ignored" in report.notes[0], report
    assert not fo.check(altered(listwise, grad=-1), dtrain).ok


def test_the_signature_is_found_by_trying():
    dtrain = real("real")
    assert fo.check(lambda actual, predicted: (predicted - actual, np.ones_like(actual)), dtrain).ok
    assert fo.check(lambda y, y_pred: callbacks.squared_error(y, y_pred), dtrain).ok
    assert fo.check(lambda a, b, w: ((b - a) * w, w), problems.dmatrix("real")).ok
    assert "labels first" in fo.check(lambda y_pred, y_true: (y_pred - y_true, 0 * y_true + 1), dtrain).problems[0]
    assert "`sample_weight`" in fo.check(lambda a, b: (b - a, 0 * a + 1), problems.dmatrix("real")).problems[0]
    failure = fo.check(lambda predt, dtrain: dtrain.get_lable(), dtrain).problems[0]
    assert "(predt, dtrain)" in failure and "'DMatrix' object has no attribute 'get_lable'" in failure


def test_lightgbm():
    def right(scores, dataset):
        return scores - dataset.label, np.ones_like(scores)

    X, y = problems.X, problems.labels("real")
    dataset = lgb.Dataset(pd.DataFrame(X), y)
    report = fo.check(right, dataset)
    assert report.ok and "rows from the margin 0: " in report.notes[-1], report
    assert lgb.train({"objective": right, "max_bin": 7, "verbose": -1}, dataset, 1).num_trees() == 1
    assert "in place of features" in fo.check(right, dataset).notes[-1]
    assert fo.check(right, real("real")).ok
    assert fo.check(callbacks.softmax, lgb.Dataset(X, problems.labels("classes"))).ok
    assert "dataset.get_weight()" in fo.check(right, lgb.Dataset(X, y, weight=problems.WEIGHTS)).problems[0]
    assert "init_score" in fo.check(poisson, lgb.Dataset(X, 1000 * y)).problems[0]
    offset = fo.attach(lgb.Dataset(X, y), shift=X[:, 4])
    assert fo.check(fo.Poisson().with_offset("shift"), offset, references.poisson).ok
    with pytest.raises(ValueError, match="no labels"):
        fo.check(right, lgb.Dataset(X))


def test_rescaling_is_advised_only_if_it_trains():
    assert "by the mean Hessian" in fo.check(altered(callbacks.squared_error, 1e-6, 1e-6), real("real")).problems[0]
    assert "custom_loss" in fo.check(of(lambda m, y: (np.sign(m - y), 0 * m)), real("real")).problems[0]


def test_labels_that_are_all_equal_are_no_fault_of_the_objective():
    assert fo.check(callbacks.squared_error, xgb.DMatrix(problems.X, np.full(2000, 3))).ok


def test_sees_a_gradient_that_drives_margins_without_end():
    def weighted(on_label, on_row):
        return of(lambda m, y: (on_row**y * (expit(m) - on_label * y), on_row**y * expit(m) * expit(-m)))

    report = fo.check(weighted(3, 1), unweighted("binary"))
    assert not report.ok and "drives margins up without end" in " ".join(report.problems)
    assert fo.check(weighted(1, 3), unweighted("binary")).ok
