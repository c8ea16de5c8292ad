"""What every loss must do. A new class is picked up by itself, and needs only its entry in `references`."""

import copy
import pickle

import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastobj
from fastobj._model.description import describe
from tests.helpers import references, textbook
from tests.helpers.calls import ready
from tests.helpers.catalogue import (
    DISTRIBUTIONS,
    EVERY_LOSS,
    EVERY_METRIC,
    LOSSES,
    VARIANTS,
    data_for,
    matrix,
    weights_for,
)
from tests.helpers.distribution_references import CUSTOM_TWINS
from tests.stored.results import of_loss, of_metric

every_loss = pytest.mark.parametrize("loss", LOSSES + VARIANTS, ids=repr)


def away_from_kinks(loss):
    y, margin = data_for(loss)
    residual = np.abs(margin.reshape(len(y), -1) - y[:, None])
    keep = ((residual > 0.01) & (np.abs(residual - getattr(loss, "delta", 9)) > 0.01)).all(axis=1)
    return y[keep], margin[keep]


@every_loss
def test_value_is_the_weighted_mean_of_the_loss(loss):
    y, margin = data_for(loss)
    rows = references.per_row(loss, y, margin).reshape(len(y), -1).mean(axis=1)
    for weight in (None, weights_for(len(y))):
        assert loss.value(y, margin, weight) == pytest.approx(np.average(rows, weights=weight), rel=2e-6)
        assert loss.metric()(margin, matrix(y, weight)) == (type(loss).__name__, loss.value(y, margin, weight))


@every_loss
@pytest.mark.any_xgboost
def test_gradient_is_the_derivative_of_the_loss(loss):
    y, margin = away_from_kinks(loss)
    assert_allclose(loss.grad_hess(y, margin)[0], references.differences(loss, y, margin)[0], rtol=1e-5, atol=2e-6)


@every_loss
def test_hessian_is_the_intended_one(loss):
    y, margin = away_from_kinks(loss)
    assert_allclose(loss.grad_hess(y, margin)[1], references.hessian(loss, y, margin), rtol=1e-4, atol=3e-6)


@every_loss
@pytest.mark.parametrize("size", [1, 1000])
def test_training_call_differs_by_one_positive_factor_for_each_output(loss, size):
    """Large residuals are what lifts the robust losses."""
    y, margin = data_for(loss)
    y = y * size if describe(loss).link.meaning == "identity" else y
    if getattr(loss, "link", None) == "log":  # whose Hessian is small on small labels, or far below them
        is_percentage = "Percentage" in type(loss).__name__
        y, margin = y if is_percentage else y / size, margin - np.log(np.float32(size))
    if type(loss) is fastobj.Linex:  # its Hessian is small only on the linear side
        y = np.abs(y) * np.sign(loss.a)
    weight, before = weights_for(len(y)), margin.copy()
    grad, hess = loss(margin, matrix(y, weight))
    plain_grad, plain_hess = loss.grad_hess(y, margin, weight)
    assert grad.dtype == hess.dtype == np.float32 and grad.shape == hess.shape == margin.shape
    if wanted := references.mean_hessian_in_training(loss):
        mean = plain_hess.sum(axis=0, dtype=float) / weight.sum(dtype=float)
        assert (np.min(mean) < wanted[0]) or size == 1
        factor = np.clip(mean, *wanted) / mean
        assert_allclose([grad, hess], [factor * plain_grad, factor * plain_hess], rtol=1e-5)
    else:
        assert_array_equal([grad, hess], [plain_grad, plain_hess])
    assert_array_equal(margin, before)


@every_loss
@pytest.mark.any_xgboost
@given(seed=st.integers(0, 1000), n_rows=st.integers(8, 300))
def test_integer_weights_equal_repeated_rows(loss, seed, n_rows):
    y, margin = data_for(loss, n_rows, seed)
    counts = np.random.default_rng(seed).integers(0, 4, n_rows) + (np.arange(n_rows) == y.argmax())
    rows = np.repeat(np.arange(n_rows), counts)
    weighted = [part.copy() for part in loss(margin, matrix(y, counts))]
    for once, repeated in zip(weighted, loss(margin[rows], matrix(y[rows])), strict=True):
        total = np.zeros(once.shape)
        np.add.at(total, rows, repeated)
        assert_allclose(once, total, rtol=1e-5, atol=1e-12)
    assert loss.value(y, margin, counts) == pytest.approx(loss.value(y[rows], margin[rows]), rel=1e-6)


@every_loss
@pytest.mark.any_xgboost
@given(seed=st.integers(0, 1000), weighted=st.booleans())
def test_intercept_is_the_minimum(loss, seed, weighted):
    y, margin = data_for(loss, 300, seed)
    weight = weights_for(len(y)) if weighted else None
    intercept = loss.intercept(y, weight)
    assert np.shape(intercept) == margin.shape[1:]

    def mean_loss(constant):
        rows = references.per_row(loss, y, np.broadcast_to(constant, margin.shape))
        return np.average(rows.reshape(len(y), -1).mean(axis=1), weights=weight)

    directions = np.random.default_rng(seed).normal(size=(8, *margin.shape[1:]))
    others = [mean_loss(intercept + size * direction) for direction in directions for size in (1e-3, -1e-3, 0.1, 1)]
    assert mean_loss(intercept) <= min(others) + 1e-9


@every_loss
def test_results_are_finite_at_extreme_margins_and_labels(loss):
    low, high = describe(loss).labels.bounds
    edges = [0, 3] if describe(loss).link.task.counts_classes else [low, high, -1e6, -1e-6, 0, 1e-6, 1, 1e6]
    edges = [y for y in edges if describe(loss).labels.holds(y) and abs(y) <= 1e6]
    y, margin = (grid.ravel() for grid in np.meshgrid(edges, [-1e9, -1e4, -100, -20, -1, 0, 1e-30, 20, 100, 1e4, 1e9]))
    n_outputs = data_for(loss)[1].shape[1:]
    margin = margin[:, None] * np.linspace(-1, 1, *n_outputs) if n_outputs else margin
    for grad, hess in (loss.grad_hess(y, margin), loss(margin, matrix(y))):
        assert np.isfinite(grad).all() and np.isfinite(hess).all() and (hess >= 0).all()
    assert 0 <= loss.value(y, margin) < np.inf


@every_loss
def test_labels_of_one_value_start_and_stay_finite(loss):
    for label in (value for value in (0, 1) if describe(loss).labels.holds(value)):
        y = np.full(50, label)
        start = loss.intercept(y)
        assert np.isfinite(start).all()
        assert np.isfinite(loss(np.broadcast_to(start, (50, *np.shape(start))), matrix(y))).all()


@every_loss
def test_serial_and_parallel_give_the_same_bits(loss, always_parallel, launches):
    y, margin = data_for(loss, 40_001)
    dtrain, weight = matrix(y, weights_for(len(y))), weights_for(len(y))
    serial, parallel = loss.replace(n_threads=1), loss.replace(n_threads=2)
    assert_array_equal(serial(margin, dtrain), parallel(margin, dtrain))
    assert launches[-1] == ("team", 2)
    assert serial.value(y, margin, weight) == parallel.value(y, margin, weight)
    assert launches[-1] == ("pool", 2)


@every_loss
def test_no_rows_are_no_error(loss):
    y, margin = (array[:0] for array in data_for(loss))
    assert loss.grad_hess(y, margin)[0].shape == margin.shape
    assert loss(np.empty((0, 0), "float32"), matrix(y))[1].shape == (0, 0)
    assert np.isnan(loss.value(y, margin))
    assert not np.any(loss.intercept(y))


@every_loss
def test_bad_labels_are_named(loss):
    y, margin = data_for(loss, 5000)
    for bad in (value for value in (np.nan, np.inf, -1, -0.5, 0, 0.5, 2.5) if not describe(loss).labels.holds(value)):
        spoilt = y.copy()
        spoilt[[3001, 4000]] = bad
        calls = [(loss.grad_hess, spoilt, margin), (loss.value, spoilt, margin), (loss.intercept, spoilt)]
        for function, *arguments in calls + ([(loss, margin, matrix(spoilt))] if np.isfinite(bad) else []):
            with pytest.raises(ValueError, match=rf"{type(loss).__name__}.*label {float(bad)} in row 3001"):
                function(*arguments)


@every_loss
def test_other_bad_input_is_named(loss):
    y, margin = data_for(loss, 5000)
    name, weight, spoilt = type(loss).__name__, np.ones(5000), margin.copy()
    weight[2500], spoilt[2600] = -2, np.nan
    for function in (loss.grad_hess, loss.value):
        with pytest.raises(ValueError, match=rf"{name}.*weight -2.0 in row 2500 is negative"):
            function(y, margin, weight)
        with pytest.raises(ValueError, match=rf"{name}.*margin nan in row 2600"):
            function(y, spoilt)
        for arguments in ((y[1:], margin), (y, margin, weight[1:]), (np.ones((5000, 7)), margin)):
            with pytest.raises(ValueError, match=f"{name}.*shapes disagree"):
                function(*arguments)
    with pytest.raises(ValueError, match=f"{name}.*labels are missing"):
        loss(margin, matrix(y).__class__(np.zeros((5000, 1))))
    grouped = matrix(y)
    grouped.set_info(group=[2000, 3000], weight=[1, 2])
    with pytest.raises(ValueError, match=f"{name}.*per-group weights"):
        loss(margin, grouped)
    with pytest.raises(ValueError, match=f"{name}.*every weight is zero"):
        loss.intercept(y, np.zeros(5000))


@every_loss
@pytest.mark.any_xgboost
def test_bad_parameters_are_refused_at_construction(loss):
    for name in [*describe(loss).parameters, "n_threads"]:
        for bad in (np.nan, np.inf, "1", 0 if name == "a" else -1):
            with pytest.raises(ValueError, match=f"{type(loss).__name__}.*{name}"):
                loss.replace(**{name: bad})


def largest_error(y, prediction, sample_weight=None):
    return np.abs(prediction - y).max()


ORDERED_VARIANTS = [
    fastobj.LambdaRank(metric="map", k=32),
    fastobj.LambdaRank(metric="pairwise", k=32),
    fastobj.Cox(by="qid"),
    *(fastobj.AFT(distribution=name, scale=0.8) for name in ("logistic", "extreme")),
]
CATALOGUE = [*EVERY_LOSS, *VARIANTS, *ORDERED_VARIANTS, *DISTRIBUTIONS, *map(ready, EVERY_METRIC)]
MADE = [
    fastobj.custom_loss(references.function_of(fastobj.Huber()))(),
    fastobj.custom_loss(link="softmax")(textbook.cross_entropy)(),
    CUSTOM_TWINS["Normal"](fit_spread=False),
    CUSTOM_TWINS["Normal"](fit_spread=False).with_offset("cost"),
    fastobj.custom_metric(lambda y, prediction, *, power=1.5: np.abs(prediction - y) ** power)(),
    fastobj.make_metric(largest_error, maximize=False),
    fastobj.make_metric(largest_error, maximize=True),
    fastobj.Tweedie().with_offset("cost"),
    fastobj.Focal().metric(fastobj.metrics.LogLoss(), fastobj.metrics.F1()),
    fastobj.metrics.AUC(by="qid"),
]


@pytest.mark.any_xgboost
@pytest.mark.parametrize("value", CATALOGUE + MADE, ids=repr)
def test_is_an_immutable_value(value):
    """This one is for every sort of loss and metric."""
    results_of = of_loss if isinstance(value, fastobj.Loss) else of_metric
    before, expected = pickle.dumps(value), results_of(value)
    assert pickle.dumps(value) == before  # use has left no buffers in it
    twins = [pickle.loads(before), copy.deepcopy(value), sklearn.clone(value), value.replace()]
    if value in CATALOGUE:
        assert len(before) < 300
        twins.append(eval(repr(value), {type(value).__name__: type(value)}))
    for twin in twins:
        np.testing.assert_equal(results_of(twin), expected)
    for twin in [*twins, value.replace(n_threads=1)]:
        assert twin == value and hash(twin) == hash(value)
    assert sum(other == value for other in CATALOGUE + MADE) == 1
    with pytest.raises(AttributeError):
        value.n_threads = 2
