"""`custom_loss(link="softmax")`. Each function also runs on real arrays, which is its reference."""

import pickle

import lightgbm
import numpy as np
import pytest
import sklearn
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastobj
from tests.helpers import problems, tables
from tests.helpers.catalogue import data_for, matrix, weights_for
from tests.helpers.textbook import cross_entropy

softmax_loss = fastobj.custom_loss(link="softmax")
COSTS = np.random.default_rng(0).uniform(0, 5, (4, 4))
GROUPS = np.array([[1, 0], [1, 0], [0, 1], [0.5, 0.5]])


def expected_cost(y, prediction):
    return np.sum(prediction * (y @ COSTS), axis=1)


def by_hand(y, margin, *, smoothing=0.1):
    top = margin.max(axis=1, keepdims=True)
    log_p = margin - top - np.log(np.exp(margin - top).sum(axis=1))[:, None]
    return -((y * (1 - smoothing) + smoothing / y.shape[1]) * log_p).sum(axis=-1)


def ordinal(y, prediction):
    gaps = (prediction - y) @ np.triu(np.ones((4, 4)))
    return np.mean(gaps**2, axis=1) + (prediction @ np.arange(4) - np.dot(y, [0, 1, 2, 3])) ** 2


def of_groups(y, prediction):
    grouped = prediction @ GROUPS
    return -np.sum((y @ GROUPS) * np.log(grouped), axis=1) * np.max(grouped * [1, 2], axis=1)


def hinge(y, prediction):
    rival = np.max(prediction * (1 - y), axis=1)
    return np.logaddexp(0, 3 * (rival - np.sum(y * prediction, axis=1))) + np.min(prediction, axis=1)


def with_columns(y, prediction, amount, price, *, fee=2.0):
    missed = amount * y[:, -1] * (1 - prediction[:, 3]) ** 2 + np.tanh(price[:, 0] * prediction[:, 1])
    return missed + np.sum(amount[:, None] * (price + fee) * np.where(y > 0, 0, prediction), axis=1)


def rows_for(function, n_rows=200, n_classes=4):
    y, margin = data_for(fastobj.Softmax(), n_rows, n_classes=n_classes)
    random = np.random.default_rng(3)
    columns = {"amount": random.random(n_rows, "float32"), "price": random.random((n_rows, n_classes), "float32")}
    return y, margin, columns if function is with_columns else {}


def in_numpy(function, y, margin, columns):
    scores = margin if function is by_hand else special.softmax(margin, axis=1)
    return function(np.eye(margin.shape[1])[y.astype(int)], scores, *columns.values())


def differences(function, y, margin, columns, step=1e-4):
    margin, steps = margin.astype(float), np.eye(margin.shape[1]) * step
    above, below = (np.array([in_numpy(function, y, margin + d, columns) for d in ds]).T for ds in (steps, -steps))
    here = in_numpy(function, y, margin, columns)[:, None]
    return (above - below) / (2 * step), (above + below - 2 * here) / step**2


@pytest.mark.any_xgboost
@pytest.mark.parametrize("function", [cross_entropy, expected_cost, by_hand, ordinal, of_groups, hinge, with_columns])
def test_value_gradient_and_diagonal_are_those_of_the_function(function):
    (y, margin, columns), loss = rows_for(function), fastobj.custom_loss(link="softmax", hessian="exact")(function)()
    weight = weights_for(len(y))
    expected = np.average(in_numpy(function, y, margin.astype(float), columns), weights=weight)
    assert loss.value(y, margin, weight, row_data=columns) == pytest.approx(expected, rel=1e-6)
    found = loss.grad_hess(y, margin, weight, row_data=columns)
    assert_allclose(found, weight[:, None] * np.array(differences(function, y, margin, columns)), rtol=1e-4, atol=1e-5)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("n_classes", [2, 3, 100, 1000])
def test_cross_entropy_is_the_catalogues_for_any_number_of_classes(n_classes):
    y, margin, _ = rows_for(cross_entropy, 1001, n_classes)
    loss, twin = softmax_loss(cross_entropy)(), fastobj.Softmax()
    gradient = twin.grad_hess(y, margin)[0]
    assert_allclose(loss(margin, matrix(y)), [gradient, np.abs(gradient)], rtol=1e-5, atol=2e-7)
    assert_allclose(loss.intercept(y), twin.intercept(y), rtol=1e-6)
    assert loss.value(y, 100 * margin) == pytest.approx(twin.value(y, 100 * margin), rel=1e-6)


@pytest.mark.any_xgboost
def test_a_matrix_of_a_hundred_classes():
    costs = np.random.default_rng(0).random((100, 100))

    def function(y, prediction):
        return np.sum(y * (prediction @ costs) ** 2, axis=1)

    y, margin, _ = rows_for(function, 70, 100)
    grad, curvature = differences(function, y, margin, {}, step=1e-3)
    assert_allclose(
        softmax_loss(function)().grad_hess(y, margin), [grad, np.maximum(abs(grad), abs(curvature))], 1e-3, 1e-7
    )


@pytest.mark.any_xgboost
def test_classes_that_tie_share_a_maximum():
    grad, _ = softmax_loss(by_hand)(smoothing=0).grad_hess([1], np.zeros((1, 4)))
    assert_allclose(grad, [[0.25, -0.75, 0.25, 0.25]], atol=1e-7)


def test_threads_give_the_same_bits(always_parallel, launches):
    (y, margin, _), loss = rows_for(expected_cost, 40_001), softmax_loss(expected_cost)
    assert_array_equal(loss(n_threads=1)(margin, matrix(y)), loss(n_threads=2)(margin, matrix(y)))
    assert launches[-1] == ("team", 2)


def delays():
    """On time, late or very late, and a cost of 5 to 1 for calling a flight less late than it is."""
    X, delay = tables.sample("arr_delay", 8000)
    return X, np.digitize(delay, [0, 30]), np.tril(np.full((3, 3), 5), -1) + np.triu(np.ones((3, 3)), 1)


@pytest.mark.slow
def test_on_a_real_table_it_matches_softmax_and_beats_it_on_cost():
    X, y, costs = delays()

    def fitted(loss):
        model = fastobj.XGBClassifier(objective=loss, n_estimators=60, max_depth=4, learning_rate=0.1)
        return model.fit(X[:6000], y[:6000]).predict_proba(X[6000:])

    def cost(y, prediction, *, unit=1.0):
        return unit * np.sum(prediction * (y @ costs), axis=1)

    twin, log_loss = fitted(fastobj.Softmax()), fastobj.metrics.MultiLogLoss()
    assert log_loss(y[6000:], fitted(softmax_loss(cross_entropy)())) == pytest.approx(
        log_loss(y[6000:], twin), rel=0.01
    )
    paid = [
        costs[y[6000:], p.argmax(axis=1)].mean()
        for p in (twin, *(fitted(softmax_loss(cost)(unit=u)) for u in (1, 1e-6)))
    ]
    assert max(paid[1:]) < 0.7 * paid[0]


def test_every_entry_point_takes_it(tmp_path):
    loss, dtrain, y = softmax_loss(cross_entropy)(), problems.dmatrix("classes"), problems.labels("classes")
    models = [
        xgb.train(loss.params(dtrain), dtrain, 10, obj=loss),
        fastobj.train({"num_class": 4}, dtrain, 10, obj=loss),
        fastobj.cv({}, dtrain, 10, obj=loss, return_models=True)[1][0].model,
        fastobj.lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(problems.X, y), 20, obj=loss),
    ]
    for p, n_classes in zip(problems.predict_without_fastobj(models, tmp_path), (3, 4, 3, 3), strict=True):
        assert p.shape[1] == n_classes and fastobj.metrics.MultiLogLoss()(y, p) < 0.85
    assert fastobj.check(loss, dtrain, softmax_loss(cross_entropy)).ok
    with pytest.raises(ValueError, match="expected_cost.*disagrees with the 3 classes"):
        fastobj.XGBClassifier(objective=softmax_loss(expected_cost)()).fit(problems.X, y)


@pytest.mark.any_xgboost
def test_parameters_may_shape_its_constants():
    @softmax_loss
    def priced(y, prediction, *, miss=5.0, costs=None):
        return np.sum(prediction * (y @ (np.array([[0, 1], [miss, 0]]) if costs is None else miss * costs)), axis=1)

    flipped = priced(miss=2, costs=1 - np.eye(2))
    for loss, expected in ((priced(), 2.5), (priced().replace(miss=3), 1.5), (flipped, 1)):
        for twin in (loss, pickle.loads(pickle.dumps(loss)), sklearn.clone(loss)):
            assert twin == loss and twin.value([1], [[0, 0]]) == expected
    assert flipped != flipped.replace(costs=np.eye(2))


@pytest.mark.any_xgboost
def test_a_column_for_each_class_may_meet_their_number():
    y, margin, columns = rows_for(with_columns)
    loss = softmax_loss(lambda y, prediction, price: np.sum(price / y.shape[1] * prediction, axis=1))()
    expected = np.mean(columns["price"] * special.softmax(margin, axis=1))
    assert loss.value(y, margin, row_data=columns) == pytest.approx(expected, rel=1e-6)


@pytest.mark.any_xgboost
def test_an_offset_and_a_missing_value():
    y, margin, columns = rows_for(with_columns)
    loss = softmax_loss(cross_entropy)()
    assert loss.with_offset("price").value(y, margin, row_data=columns) == loss.value(y, margin + columns["price"])
    capped = softmax_loss(lambda y, prediction, price: np.sum(np.where(price > 0.5, prediction, 0), axis=1))()
    columns["price"][[3, 3, 9], [0, 1, 2]] = np.nan
    with pytest.raises(ValueError, match=r"'price' is NaN in 2 row"):
        capped.value(y, margin, row_data=columns)


@pytest.mark.any_xgboost
@pytest.mark.parametrize(
    "function, message",
    [
        (lambda y, prediction: y * prediction, r"one value for each row, such as np.sum"),
        (lambda y, prediction: np.max(y * prediction), "axis=None.*Use axis=1"),
        (lambda y, prediction: np.max(prediction, axis=0), "axis=0"),
        (lambda y, prediction: prediction / prediction.sum(axis=1), r"keepdims=True"),
        (lambda y, prediction: prediction[0], "indexing"),
        (lambda y, prediction: prediction[:, 1:], "indexing"),
        (lambda y, prediction: COSTS @ prediction, "table @ constant"),
        (lambda y, prediction: (y @ COSTS * prediction) @ np.ones(3), "Combining 3 and 4 columns"),
        (lambda y, prediction: prediction @ np.arange(y.shape[1]), "Make the number of classes a parameter"),
        (lambda y, prediction: prediction @ np.ones(5000), "limit of 1,000"),
        (lambda y, prediction: sum(prediction[:, k] for k in range(100)), "more than 48"),
        (lambda y, prediction: np.sum(np.exp(np.exp(prediction @ COSTS) @ COSTS), axis=1), "two matrices"),
        (lambda y, prediction: sum(np.tanh(k * prediction) for k in range(400)).sum(axis=1), "more than 3,000"),
        (lambda y, prediction: np.sum(y, axis=1), "gradient is zero"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_advice(function, message):
    with pytest.raises(ValueError, match=message):
        softmax_loss(function)()


@pytest.mark.any_xgboost
def test_bad_data_is_named():
    (y, margin, columns), loss = rows_for(with_columns, 5000), softmax_loss(cross_entropy)()
    for call in (loss.value, loss.grad_hess):
        for bad in (4, 0.5, np.nan):
            with pytest.raises(ValueError, match=f"cross_entropy.*label {float(bad)} in row 3001"):
                call(np.where(np.arange(5000) == 3001, bad, y), margin)
        with pytest.raises(ValueError, match="margin -inf in row 77"):
            call(y, np.where(np.arange(20_000).reshape(-1, 4) == 77 * 4 + 1, -np.inf, margin))
        with pytest.raises(ValueError, match="1,001 classes, and the limit is 1,000"):
            call([0], np.zeros((1, 1001)))
    loss = softmax_loss(with_columns)()
    with pytest.raises(ValueError, match=r"'price' as if.*4 classes, and it has 1.*price\[:, None\]"):
        loss.value(y, margin, row_data=columns | {"price": y})
    with pytest.raises(ValueError, match="shapes disagree.*'amount'"):
        loss.value(y, margin, row_data=columns | {"amount": margin})
    with pytest.raises(ValueError, match="needs 4 classes, but there are 3"):
        loss.value(y % 3, margin[:, :3], row_data=columns | {"price": margin[:, :3]})
