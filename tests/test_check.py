from functools import partial

import numpy as np
import pytest
import xgboost as xgb
from scipy.special import expit

import fastobj as fo

from . import callbacks, problems, references
from .catalogue import LOSSES, VARIANTS, data_for, matrix, weights_for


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
    assert str(fo.check(scaled(), dtrain, scaled)) == "scaled(): no problems found"
    assert dtrain.get_weight().size == 0
