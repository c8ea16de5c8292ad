import math
import pickle

import joblib
import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastobj as fo
from fastobj._model.description import describe
from tests.helpers import problems, references
from tests.helpers.catalogue import LOSSES, VARIANTS, data_for, is_multiclass, matrix, weights_for

ELEMENTWISE = [loss for loss in LOSSES + VARIANTS if not is_multiclass(loss) and data_for(loss)[1].ndim == 1]
Y, MARGIN = data_for(fo.SquaredError())


def rewritten(loss, **options):
    return fo.custom_loss(link=describe(loss).link.name, **options)(references.function_of(loss))(
        **describe(loss).parameters
    )


@fo.custom_loss
def overshoot(y, margin, *, penalty=5.0):
    r = margin - y
    return np.where(r > 0, penalty, 1.0) * r**2


@fo.custom_loss(link="logit", labels=(0, 1))
def costly(margin, y, cost):
    return cost * (np.logaddexp(0, margin) - y * margin)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss", ELEMENTWISE, ids=repr)
def test_catalogue_rewritten(loss):
    y, margin = data_for(loss)
    kinked = isinstance(loss, fo.AbsoluteError | fo.Quantile | fo.AbsolutePercentageError)
    custom, weight = rewritten(loss, hessian="secant" if kinked else "exact"), weights_for(len(y))
    (grad, hess), expected = custom.grad_hess(y, margin, weight), loss.grad_hess(y, margin, weight)
    assert_allclose(grad, expected[0], rtol=0, atol=1e-5 * np.abs(expected[0]).max())
    if isinstance(loss, fo.Quantile) and loss.link is None:
        distance = np.abs(margin - y)
        assert_allclose(
            hess, weight / 2 / np.maximum(distance, 0.1 * np.average(distance**0.5, weights=weight) ** 2), 1e-4
        )
    elif not kinked:
        exact = weight * references.differences(loss, y, margin)[1]
        assert np.isclose(hess, exact, rtol=1e-3, atol=1e-5).mean() > 0.99
    assert custom.value(y, margin, weight) == pytest.approx(loss.value(y, margin, weight), rel=1e-5)
    assert custom.intercept(y, weight) == pytest.approx(loss.intercept(y, weight), rel=1e-4, abs=1e-5)


UNARY = [
    np.negative, np.abs, np.square, np.tanh, np.arctan, expit, np.sign,
    *(lambda x, f=f: f(2 * np.tanh(x)) for f in (np.exp, np.expm1, np.sinh, np.cosh)),
    *(lambda x, f=f: f(x * x + 0.5) for f in (np.log, np.log1p, np.log2, np.log10, np.sqrt)),
    lambda x: np.clip(x, -0.7, 1.3), lambda x: x**3, lambda x: (1 + x * x) ** -0.7, lambda x: 1 / (1 + np.exp(-x)),
    lambda x: np.log(1 + np.exp(np.arctan(x))), lambda x: 1 - expit(x), lambda x: 2 ** np.tanh(x),
]  # fmt: skip
BINARY = [
    np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.logaddexp,
    lambda a, b: a / (1 + b * b), lambda a, b: (1.5 + np.tanh(a)) ** np.tanh(b),
    lambda a, b: np.where((a > 0.1) & ~(b < -0.2) | (a < -1), a, b), lambda a, b: (a > 0.3) * b,
]  # fmt: skip


def random_expression(random, depth):
    if depth == 0:
        scale, shift = random.uniform(-1, 1, 2).tolist()
        return lambda y, margin: scale * margin + shift * y
    operation = random.choice([*UNARY, *BINARY, *BINARY])
    operands = [random_expression(random, depth - 1) for _ in range(1 + (operation in BINARY))]
    return lambda y, margin: operation(*(operand(y, margin) for operand in operands))


@pytest.mark.any_xgboost
@pytest.mark.parametrize("seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 30))])
def test_random_expressions(seed):
    expression = random_expression(np.random.default_rng(seed), 3)

    def formula(y, margin):
        return expression(y, margin) + margin**2

    loss, y, margin, step = fo.custom_loss(hessian="exact")(formula)(), Y.astype(float), MARGIN.astype(float), 1e-4
    below, here, above = (formula(y, margin + k * step) for k in (-1, 0, 1))
    grad, hess = loss.grad_hess(y, margin)
    assert loss.value(y, margin) == pytest.approx(here.mean(), rel=1e-5)
    # A row or two may lie within a step of a kink.
    assert np.isclose(grad, (above - below) / (2 * step), rtol=1e-4, atol=1e-4).mean() > 0.99
    assert np.isclose(hess, (above - 2 * here + below) / step**2, rtol=1e-3, atol=1e-3).mean() > 0.99
    jitted = fo.jit(formula)(Y, MARGIN)
    assert jitted.dtype == formula(Y, MARGIN).dtype
    assert_allclose(jitted, here, rtol=1e-5, atol=1e-5)


def test_smooth_loss_spelt_with_kinks_is_right_at_zero():
    loss = fo.custom_loss(lambda y, margin: np.maximum(margin, 0) - y * margin + np.log1p(np.exp(-np.abs(margin))))()
    assert_allclose(loss.grad_hess([0, 1], [0, 0]), [[0.5, -0.5], [0.25, 0.25]])


def test_naive_logistic_does_not_overflow():
    @fo.custom_loss(link="logit")
    def naive(y, margin):
        p = 1 / (1 + np.exp(-margin))
        return -y * np.log(p) - (1 - y) * np.log(1 - p)

    assert_allclose(naive().grad_hess([0, 1, 1, 1], [200, -200, 200, 0])[0], [1, -1, 0, -0.5])
    assert naive().value([0], [200]) == 200


@pytest.mark.parametrize(
    "formula",
    [
        lambda y, margin: np.where(margin > 0, margin * np.log(margin), margin**2),
        lambda y, margin: np.sqrt(np.where(margin > 0, margin, 0)) + margin**2,
        lambda y, margin: np.maximum(margin, 0) ** 0.3 + np.abs(margin - y) ** 1.5,
    ],
)
def test_nan_in_the_other_branch_stays_there(formula):
    loss = fo.custom_loss(formula)()
    assert np.isfinite(loss.grad_hess([0, 0, 0], [-1, 0, 2])).all()
    assert np.isfinite(loss.value([0, 0, 0], [-1, 0, 2]))


def test_hessian_rules():
    exact = rewritten(fo.Cauchy(), hessian="exact").grad_hess(Y, MARGIN)[1]
    assert exact.min() < 0
    assert_array_equal(rewritten(fo.Cauchy(), hessian="abs").grad_hess(Y, MARGIN)[1], np.abs(exact))
    given = rewritten(fo.Cauchy(delta=2), hessian=lambda margin, y, *, delta: delta + y * y)
    assert_allclose(given.grad_hess(Y, MARGIN)[1], 2 + Y * Y, rtol=1e-6)
    assert_array_equal(rewritten(fo.Cauchy(), hessian=lambda y, margin: 1).grad_hess(Y, MARGIN)[1], 1)


def test_zero_hessian_names_the_cure():
    for loss, margin in ((fo.AbsoluteError(), MARGIN), (fo.Huber(), Y + 5)):
        with pytest.raises(ValueError, match='zero on every row.*hessian="secant"'):
            rewritten(loss, hessian="abs")(margin, matrix(Y))


@pytest.mark.parametrize("link, kind", [("identity", "real"), ("log", "count"), ("logit", "binary")])
def test_secant_trains_under_every_link(link, kind):
    def formula(y, margin):
        if link == "logit":
            return np.maximum(0, 1 - (2 * y - 1) * margin)
        return np.abs((np.exp(margin) if link == "log" else margin) - y)

    loss, y = fo.custom_loss(link=link, hessian="secant")(formula)(), problems.labels(kind)
    booster = fo.train({}, xgb.DMatrix(problems.X, y), 30, obj=loss)
    assert loss.value(y, problems.margins(booster)) < 0.7 * loss.value(y, loss.intercept(y))


def test_intercept_option_and_fallback():
    assert rewritten(fo.Huber(), intercept=3).intercept(Y) == 3
    by_function = rewritten(fo.Huber(), intercept=lambda y, sample_weight: np.average(y, weights=sample_weight) + 1)
    assert pickle.loads(pickle.dumps(by_function)).intercept([1, 4], [2, 1]) == 3
    assert rewritten(fo.Huber(), intercept=np.median).intercept([1, 2, 9]) == 2
    with pytest.raises(ValueError, match="needs `sample_weight`"):
        rewritten(fo.Huber(), intercept=np.median).intercept([1, 2], [1, 2])
    endless = fo.custom_loss(link="logit")(lambda y, margin: expit(margin) * (1 - 2 * y))()
    assert endless.intercept([0, 0, 0, 1]) == pytest.approx(np.log(1 / 3))


def masked(y, margin):
    margin[margin < 0] = 0
    return margin


@pytest.mark.parametrize(
    "formula, message",
    [
        (lambda y, margin: margin if margin > y else y, "`if`.*np.where"),
        (lambda y, margin: max(margin, y), "np.maximum"),
        (lambda y, margin: np.tan(margin), "tan.*fastobj.jit"),
        (lambda y, margin: math.exp(margin), "`math`.*np.log"),
        (lambda y, margin: np.median(margin - y), "np.median.*np.mean.*groups="),
        (lambda y, margin: (margin - y).cumsum(), r"\.cumsum.*bag.cumsum"),
        (lambda y, margin: margin * Y, "ndarray.*fastobj.attach"),
        (lambda y, margin: margin / len(y), r"len\(\)"),
        (lambda y, margin: np.asarray(margin), "np.asarray"),
        (lambda y, margin: y & margin, "parentheses"),
        (lambda y, margin: (margin - y, 1), "derivatives are automatic"),
        (masked, "masked assignment.*np.where"),
        (lambda y_true, y_pred: y_true, "named `y` and `margin`"),
        (lambda y, margin, delta=1: y, r"after a `\*`"),
    ],
)
def test_what_cannot_be_compiled_is_named(formula, message):
    with pytest.raises(TypeError, match=message):
        fo.custom_loss(formula)()


def test_bad_options_and_parameters():
    for options in ({"link": "probit"}, {"hessian": "one"}, {"labels": (1, 0)}, {"labels": 3}, {"intercept": np.nan}):
        with pytest.raises(ValueError, match=next(iter(options))):
            fo.custom_loss(**options)
    with pytest.raises(TypeError, match="no parameter 'penality'"):
        overshoot(penality=1)
    with pytest.raises(TypeError, match="Call it first"):
        fo.train({}, matrix(Y), 1, obj=overshoot)
    with pytest.raises(ValueError, match=r"costly\(\): the label 2.0 in row 1 must be .* \[0, 1\]"):
        costly().value([0, 2], [0, 0], row_data={"cost": [1, 1]})


def test_new_parameter_values_compile_nothing():
    def use(gamma):
        loss = rewritten(fo.Focal(gamma=gamma, alpha=0.5))
        return loss.grad_hess([0, 1], [1, 2]), loss.value([0, 1], [1, 2])

    use(2.7)
    with numba.core.event.install_recorder("numba:compile") as compilations:
        values = [use(gamma)[1] for gamma in (0, 0.5, 1, 2, 3)]
    assert not compilations.buffer and len(set(values)) == 5


def test_in_place_arithmetic_follows_numpy():
    def formula(y, margin, *, k=2.0):
        r = alias = margin - y
        factor = k
        factor *= 3
        r *= factor
        return alias**2 + k

    assert fo.custom_loss(formula)().value(Y, MARGIN) == pytest.approx(formula(Y, MARGIN).mean())


def test_parameters_can_be_read_and_changed_on_workers():
    shift = 2

    @fo.custom_loss
    def local(y, margin, *, scale=1.0):
        return (margin - y - shift) ** 2 * (math.sqrt(scale) if scale > 1 else 1)

    loss = overshoot(penalty=3)
    assert (repr(loss), loss.penalty, isinstance(loss, fo.Loss)) == ("overshoot(penalty=3)", 3, True)
    assert loss == overshoot(penalty=3.0, n_threads=1) != overshoot()
    assert pickle.loads(pickle.dumps(loss)).replace(penalty=5) == overshoot()
    assert pickle.loads(pickle.dumps(local())).replace(scale=4).value([0], [0]) == 8
    jobs = (joblib.delayed(lambda loss, s: loss.replace(scale=s).value([0], [0]))(local(), s) for s in (1, 9))
    assert joblib.Parallel(2)(jobs) == [4, 12]


def test_a_pickle_from_main_opens_elsewhere(tmp_path):
    code = """
        import pickle, sys, fastobj
        @fastobj.custom_loss
        def mine(y, margin, *, k=2.0):
            return k * (margin - y) ** 2
        open(sys.argv[1], "wb").write(pickle.dumps(mine()))
    """
    problems.run_python(code, tmp_path / "loss")
    assert pickle.loads((tmp_path / "loss").read_bytes()).replace(k=3).value([0], [2]) == 12


def test_per_row_data():
    y, margin = data_for(fo.Logistic())
    cost, loss = weights_for(len(y)), costly()
    expected = fo.Logistic().grad_hess(y, margin, cost)
    dtrain = fo.attach(matrix(y), cost=cost.astype(float))
    assert_allclose(loss(margin, dtrain), expected, atol=1e-6)
    assert loss.params(dtrain)["base_score"] == pytest.approx(np.average(y, weights=cost))
    for table in (dict, pd.DataFrame, pl.DataFrame):
        assert_allclose(loss.grad_hess(y, margin, row_data=table({"cost": cost})), expected, atol=1e-6)
    with pytest.raises(ValueError, match="column 'cost' is missing"):
        loss(margin, matrix(y))
    with pytest.raises(ValueError, match="'cost' has 2 rows"):
        loss.value(y, margin, row_data={"cost": [1, 2]})
    with pytest.raises(ValueError, match="'cost' has 2 rows"):
        fo.attach(dtrain, cost=[1, 2])
    with pytest.raises(ValueError, match="not finite in row 1 .*cost nan"):
        loss.grad_hess([0, 1], [0, 0], row_data={"cost": [1, np.nan]})


def test_custom_metric():
    @fo.custom_metric(name="profit", maximize=True)
    def gain(prediction, y, price, *, cut=0.5):
        return (prediction > cut) * (y * price - 1)

    y, margin = data_for(fo.Logistic())
    price, weight, metric = 2 + Y, weights_for(len(y)), gain(cut=0.3)
    expected = np.average((expit(margin) > 0.3) * (y * price - 1), weights=weight)
    assert metric(y, expit(margin), weight, row_data={"price": price}) == pytest.approx(expected)
    linked = fo.Logistic().metric(pickle.loads(pickle.dumps(metric)))
    assert linked(margin, fo.attach(matrix(y, weight), price=price)) == ("profit", pytest.approx(expected))
    assert metric.maximize and linked.maximize


def test_custom_names_cannot_mislead_xgboost():
    def prediction_gap(y, prediction):
        return np.abs(y - prediction)

    assert fo.custom_metric(prediction_gap)().name == "Prediction_gap"
    assert fo.custom_metric(maximize=True)(prediction_gap)().name == "prediction_gap"
    with pytest.raises(ValueError, match="no tab or ':'"):
        fo.custom_metric(name="my:gap")


def test_a_perfect_fit_is_no_error_for_a_secant_that_is_undefined_further_away():
    loss = fo.custom_loss(hessian="secant")(lambda y, margin: np.abs(np.sqrt(margin) - np.sqrt(y)))()
    y = np.full(20, 0.25)
    assert np.isfinite(loss.grad_hess(y, y)).all() and np.isfinite(loss(y, y)).all()


def test_a_flag_column_can_be_inverted_and_come_as_a_series():
    loss = fo.custom_loss(lambda y, margin, event: np.where(~event, 3, 1) * (margin - y) ** 2)()
    assert loss.value([0, 0], [1, 2], row_data=pd.Series([True, False], name="event")) == 6.5
