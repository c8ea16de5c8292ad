import pickle
from functools import partial

import numpy as np
import pytest
import sklearn.metrics as sk
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import fastobj
from fastobj import metrics as m
from fastobj._model.description import describe
from tests.helpers import problems
from tests.helpers.catalogue import METRICS, data_for, matrix, metric_data, weights_for


def mean_of(terms):
    return lambda y, p, sample_weight: np.average(terms(y, p), weights=sample_weight)


def at(threshold, score):
    return lambda y, p, sample_weight: score(y, p > threshold, sample_weight=sample_weight)


kappa = partial(sk.cohen_kappa_score, weights="quadratic")
REFERENCES = {
    m.SSE(): lambda y, p, sample_weight: np.sum((p - y) ** 2 * (1 if sample_weight is None else sample_weight)),
    m.MSE(): sk.mean_squared_error,
    m.RMSE(): sk.root_mean_squared_error,
    m.RMSLE(): sk.root_mean_squared_log_error,
    m.MAE(): sk.mean_absolute_error,
    m.MAPE(): sk.mean_absolute_percentage_error,
    m.SMAPE(): mean_of(lambda y, p: 2 * abs(p - y) / (abs(p) + abs(y))),
    m.WAPE(): lambda y, p, sample_weight: (
        mean_of(lambda y, p: abs(p - y))(y, p, sample_weight) / np.average(abs(y), weights=sample_weight)
    ),
    m.RMSPE(): lambda y, p, sample_weight: mean_of(lambda y, p: (p / y - 1) ** 2)(y, p, sample_weight) ** 0.5,
    m.R2(): sk.r2_score,
    m.Pinball(): sk.mean_pinball_loss,
    m.Pinball(alpha=0.9): partial(sk.mean_pinball_loss, alpha=0.9),
    m.PoissonDeviance(): sk.mean_poisson_deviance,
    m.GammaDeviance(): sk.mean_gamma_deviance,
    **{m.TweedieDeviance(power=p): partial(sk.mean_tweedie_deviance, power=p) for p in (-1, 0, 1, 1.1, 1.5, 2, 3)},
    m.LogLoss(): sk.log_loss,
    m.Brier(): sk.brier_score_loss,
    m.MultiLogLoss(): lambda y, p, sample_weight: sk.log_loss(
        y, p / p.sum(1, keepdims=True), sample_weight=sample_weight
    ),
    m.Accuracy(): at(0.5, sk.accuracy_score),
    **{m.F1(threshold=t): at(t, sk.f1_score) for t in (0.5, 0.25)},
    **{m.MCC(threshold=t): at(t, sk.matthews_corrcoef) for t in (0.5, 0.75)},
    m.QuadraticKappa(): at(0.5, kappa),
}
BY_CLASS = {
    m.Accuracy(): sk.accuracy_score,
    m.F1(): partial(sk.f1_score, average="macro"),
    m.MCC(): sk.matthews_corrcoef,
    m.QuadraticKappa(): kappa,
}


def test_every_metric_has_a_reference():
    assert set(METRICS) <= set(REFERENCES)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("metric", REFERENCES, ids=repr)
@given(seed=st.integers(0, 1000), n_rows=st.integers(100, 5000), weighted=st.booleans())
def test_agrees_with_the_reference(metric, seed, n_rows, weighted):
    y, p = metric_data(metric, n_rows, seed)
    weight = weights_for(n_rows).astype(float) if weighted else None
    expected = REFERENCES[metric](y.astype(float), p.astype(float), sample_weight=weight)
    assert metric(y, p, weight) == pytest.approx(expected, rel=1e-5)
    assert metric(p, matrix(y, weight)) == (metric.name, metric(y, p, weight))


@pytest.mark.parametrize("metric", BY_CLASS, ids=repr)
@pytest.mark.parametrize("n_classes", [2, 3, 11])
def test_takes_class_probabilities_and_class_numbers(metric, n_classes):
    y, p = metric_data(m.MultiLogLoss(), 3000, n_classes=n_classes)
    p[:, 5:7] = 0
    y = np.where((np.arange(3000) % 2 == 0) | (y == 5), p.argmax(axis=1), y)  # class 5 never occurs
    for weight in (None, weights_for(3000).astype(float)):
        expected = BY_CLASS[metric](y, p.argmax(axis=1), sample_weight=weight)
        assert metric(y, p, weight) == pytest.approx(expected, rel=1e-5)
        if n_classes > 2:
            assert metric(y, p.argmax(axis=1), weight) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "metric", [m.PoissonDeviance(), m.GammaDeviance(), m.TweedieDeviance(), m.R2(), m.RMSLE()], ids=repr
)
def test_nothing_cancels_on_large_labels_that_are_nearly_met(metric):
    random = np.random.default_rng(0)
    y = random.normal(1e6, 1e3, 5000).astype("float32")
    p = (y + random.normal(0, 300, 5000)).astype("float32")
    assert metric(y, p) == pytest.approx(REFERENCES[metric](y.astype(float), p.astype(float)), rel=1e-5)


def test_edge_cases_follow_scikit_learn():
    y, p = np.array([0.0, 0, 1, 1]), np.array([0.0, 1, 0, 1])
    assert m.LogLoss()(y, p) == pytest.approx(sk.log_loss(y, p), rel=1e-6)
    assert m.MAPE()(y, p) == pytest.approx(sk.mean_absolute_percentage_error(y, p), rel=1e-6)
    for power in (-1, 1, 1.5, 1.99):
        expected = sk.mean_tweedie_deviance(y, p + 0.5, power=power)
        assert m.TweedieDeviance(power=power)(y, p + 0.5) == pytest.approx(expected, rel=1e-5)
    assert m.PoissonDeviance()(y, p + 0.5) == pytest.approx(sk.mean_poisson_deviance(y, p + 0.5), rel=1e-6)
    assert (m.R2()([0.1] * 9, [0.1] * 9), m.R2()([0.1] * 9, [0.2] * 9)) == (1, 0)
    assert m.F1()([0, 0], [0, 0]) == m.MCC()([0, 1], [1, 1]) == m.SMAPE()([0], [0]) == 0


def test_several_outputs():
    y, p = (array.reshape(-1, 2) * [1, 50] for array in metric_data(m.MSE()))
    assert m.R2()(y, p) == pytest.approx(sk.r2_score(y, p), rel=1e-5)
    assert m.RMSE()(y, p) == pytest.approx(sk.mean_squared_error(y, p) ** 0.5, rel=1e-5)
    each = [sk.mean_pinball_loss(y[:, 0], p[:, k], alpha=alpha) for k, alpha in enumerate((0.2, 0.7))]
    assert m.Pinball(alpha=[0.2, 0.7])(y[:, 0], p) == pytest.approx(np.mean(each), rel=1e-5)


def test_kappa_rounds_a_regression_into_the_labels_span():
    assert m.QuadraticKappa()([1, 2, 3, 3], [-4, 2.4, 2.6, 9]) == 1


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_has_a_name_that_xgboost_reads_rightly(metric):
    assert not metric.takes_margin
    y, p = metric_data(metric)
    assert np.isnan(metric(y[:0], p[:0])) or metric == m.SSE()
    dtrain, stopping, log = matrix(y), xgb.callback.EarlyStopping(rounds=1), {}
    fixed = lambda _, dmatrix: metric(p, dmatrix)  # noqa: E731
    xgb.train({}, dtrain, 1, evals=[(dtrain, "t")], custom_metric=fixed, callbacks=[stopping], evals_result=log)
    assert list(log["t"]) == ["rmse", metric.name]
    assert metric.maximize or not stopping.maximize
    assert metric.maximize == (type(metric).__name__ in ("R2", "Accuracy", "F1", "MCC", "QuadraticKappa"))


@pytest.mark.parametrize(
    "metric", [x for x in METRICS if describe(x).predictions.low == 0 and x != m.QuadraticKappa()], ids=repr
)
def test_margins_are_refused_where_predictions_are_needed(metric):
    y, p = metric_data(metric)
    p[40] = -0.25
    with pytest.raises(ValueError, match=rf"{metric.name}.*prediction -0.25 in row 40.*loss.metric"):
        metric(y, p)


def test_rows_of_scores_must_add_up_to_one():
    with pytest.raises(ValueError, match="row 1 do not add up to 1"):
        m.MultiLogLoss()([0, 1], [[0.5, 0.5], [0.5, 0.7]])


@pytest.mark.parametrize(
    "loss, metrics",
    [
        (fastobj.Focal(), [m.LogLoss(), m.Brier(), m.QuadraticKappa(), m.F1()]),
        (fastobj.Poisson(), [m.PoissonDeviance(), m.RMSE()]),
        (fastobj.Softmax(), [m.MultiLogLoss(), m.MCC()]),
        (fastobj.Quantile(alpha=(0.1, 0.9)), [m.Pinball(alpha=(0.1, 0.9)), m.Pinball(alpha=(0.2, 0.8))]),
    ],
)
def test_a_loss_applies_its_link_once(loss, metrics):
    y, margin = data_for(loss)
    combined = loss.metric(*metrics[:-1], loss.metric(metrics[-1]))
    assert combined(margin, matrix(y)) == [(x.name, pytest.approx(x(y, loss.predict(margin)))) for x in metrics]
    assert combined.takes_margin and (combined.name, combined.maximize) == (metrics[-1].name, metrics[-1].maximize)
    assert pickle.loads(pickle.dumps(combined)) == combined


@pytest.mark.parametrize("spread", [1, 30, 1000])
def test_multi_log_loss_of_margins_keeps_its_floor(spread):
    loss, weight = fastobj.Softmax(), weights_for(500)
    y, margin = data_for(loss, 500)
    margin = margin * spread
    probabilities = softmax(margin.astype(float), axis=1)
    _, value = loss.metric(m.MultiLogLoss())(margin, matrix(y, weight))
    assert value == pytest.approx(sk.log_loss(y, probabilities, sample_weight=weight), rel=1e-5)


def test_early_stopping_on_sse_picks_the_round_that_rmse_picks():
    y = problems.labels("real")
    dtrain, dvalid = xgb.DMatrix(problems.X[:1500], y[:1500]), xgb.DMatrix(problems.X[1500:], y[1500:])
    loss, options = fastobj.SquaredError(), {"evals": [(dvalid, "valid")], "early_stopping_rounds": 5}
    ours = xgb.train(loss.params(dtrain), dtrain, 200, obj=loss, custom_metric=m.SSE(), **options)
    assert 0 < ours.best_iteration == xgb.train({}, dtrain, 200, **options).best_iteration < 190


@pytest.mark.parametrize("extra", [{"sample_weight": np.ones(2)}, {"row_data": {"cost": [1, 2]}}])
@pytest.mark.parametrize(
    "subject", [fastobj.Huber(), m.MAE(), fastobj.Huber().metric(), fastobj.Huber().metric(m.MAE())], ids=repr
)
def test_weights_or_row_data_beside_a_dmatrix_are_refused(subject, extra):
    with pytest.raises(ValueError, match="brings its own weights"):
        subject(np.ones(2), matrix([1, 2]), **extra)


def test_one_score_a_row_that_is_neither_probability_nor_class_names_its_row():
    with pytest.raises(ValueError, match="label 2.0 in row 1 must be 0 or 1"):
        m.Accuracy()([0, 2, 1], [0, 0.5, 1])
    with pytest.raises(ValueError, match="prediction 2.0 in row 2"):
        m.Accuracy()([0, 1, 1], [0, 1, 2])
