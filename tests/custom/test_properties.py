"""What must not change how a formula trains or computes. Each property is tried on many formulas."""

import contextlib
import functools
import inspect
import itertools
import pickle

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy.special import gammaln

import fastobj as fo
from benches.trial.formulas import FORMULAS, PROBLEMS
from benches.trial.shares import LIBRARIES, scored
from benches.trial.tables import TABLES, halves
from tests.helpers.catalogue import DISTRIBUTIONS, LOSSES, ORDERED_LOSSES
from tests.helpers.problems import needs_starts
from tests.helpers.references import XGBOOST as XGBOOST_VERSION

ROUNDS, XGBOOST = 60, LIBRARIES["XGBoost"]
_random = np.random.default_rng(0)
X, NOISE = _random.normal(size=(4000, 4)), _random.normal(size=(2, 4000))


def some(names, count, seed):
    return sorted(np.random.default_rng(seed).choice(sorted(names), count, replace=False).tolist())


def gain_of(model, name, library=XGBOOST):
    """On held-out rows, over the start."""
    loss, (training, test) = PROBLEMS[name].loss, halves(TABLES["hotels"], PROBLEMS[name].labels)
    start = np.tile(loss.intercept(training.y, row_data=training.columns), (len(test.y), 1))
    return scored(loss, test, start) - scored(loss, test, next(library.margins(model, test.X)))


def training_rows(name):
    return halves(TABLES["hotels"], PROBLEMS[name].labels)[0]


OF_ONE_OUTPUT = [name for name, (_, options) in FORMULAS.items() if options.get("link") != "softmax"]
OF_ONE_OUTPUT = [name for name in OF_ONE_OUTPUT if "outputs" not in FORMULAS[name][1]]
TERMS = {
    "square": lambda y, score: (score - y) ** 2,
    "size": lambda y, score: score**2,
    "kink": lambda y, score: np.abs(score - y),
}


def with_term(name, term):
    """It is a millionth of the loss's gain, or less."""
    (formula, options), rows = FORMULAS[name], training_rows(name)
    usual = XGBOOST.by_default(PROBLEMS[name].loss, rows, ROUNDS)
    factor = 1e-6 * gain_of(usual, name) / np.mean(TERMS[term](rows.y, np.abs(rows.y).max()))

    @functools.wraps(formula)
    def longer(y, score, *others):
        return formula(y, score, *others) + factor * TERMS[term](y, score)

    return usual, XGBOOST.by_default(fo.custom_loss(**options)(longer)(), rows, ROUNDS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, term",
    [*zip(["dead_zone", "ramp", "any_row", "drawdown", "smape", *some(OF_ONE_OUTPUT, 6, 0)], itertools.cycle(TERMS))],
)
def test_a_negligible_term_changes_nothing(name, term):
    usual, other = with_term(name, term)
    assert gain_of(other, name) == pytest.approx(gain_of(usual, name), rel=0.07)


@pytest.mark.parametrize("size", [0.01, 1000])
def test_a_pinball_loss_with_a_tiny_square_is_a_pinball_loss(size):
    def pinball(y, prediction, *, square):
        return np.where(y >= prediction, 0.9, 0.1) * np.abs(y - prediction) + square * (y - prediction) ** 2

    y = size * (X[:, 0] + X[:, 1] * X[:, 2] + NOISE[0])
    losses = [fo.custom_loss(pinball)(square=1e-4 / size), fo.Quantile(alpha=0.9, fit_shift=False)]
    models = [fo.train({}, xgb.DMatrix(X[:2000], y[:2000]), 40, obj=loss) for loss in losses]
    found, expected = (losses[1].value(y[2000:], model.predict(xgb.DMatrix(X[2000:]))) for model in models)
    assert found < 1.05 * expected


def normal(y, mean, width):
    return np.log(width) + ((y - mean) / width) ** 2 / 2


def gamma(y, mean, shape):
    return gammaln(shape) + shape * (y / mean - np.log(shape * y / mean))


def two_normals(y, first, second, first_width, second_width, tilt, other):
    u = (y - first) / first_width
    return np.log(first_width * second_width) + (u**2 + ((other - second - tilt * u) / second_width) ** 2) / 2


def hurdle(y, chance, median, width):
    logarithm = np.log(np.maximum(y, 1e-6) / median)
    return np.where(y > 0, np.log(width / chance) + (logarithm / width) ** 2 / 2, -np.log(1 - chance))


def two_tasks(y, chance, amount, other):
    return -y * np.log(chance) - (1 - y) * np.log(1 - chance) + (amount - other) ** 2


WIDTH, POSITIVE = np.exp(X[:, 1] / 2), np.exp(X[:, 0] + NOISE[0] / 2)
OTHER = {"other": X[:, 2] + WIDTH * (NOISE[0] + NOISE[1])}
# Each has its outputs, those that are spreads, and its labels.
NAMED = {
    normal: ({"mean": "identity", "width": "log"}, {"width"}, 1e4 * (5 + X[:, 0] + WIDTH * NOISE[0])),
    gamma: ({"mean": "log", "shape": "log"}, {"shape"}, 1e4 * POSITIVE),
    two_normals: (
        {"first": "identity", "second": "identity", "first_width": "log", "second_width": "log", "tilt": "identity"},
        {"first_width", "second_width"},
        X[:, 0] + NOISE[0],
    ),
    hurdle: ({"chance": "logit", "median": "log", "width": "log"}, {"width"}, POSITIVE * (X[:, 2] + NOISE[1] > 0)),
    two_tasks: ({"chance": "logit", "amount": "identity"}, set(), 1.0 * (X[:, 0] + NOISE[0] > 0)),
}


def held_out_loss(loss, y, other, rounds=ROUNDS):
    """And that of the start."""
    dtrain, rest = fo.attach(xgb.DMatrix(X[:2000], y[:2000]), other=other[:2000]), {"other": other[2000:]}
    margins = fo.train({"max_depth": 3}, dtrain, rounds, obj=loss).predict(xgb.DMatrix(X[2000:]), output_margin=True)
    start = np.tile(loss.intercept(y[:2000], row_data={"other": other[:2000]}), (2000, 1))
    return [loss.value(y[2000:], scores, row_data=rest) for scores in (margins, start)]


@needs_starts
@pytest.mark.parametrize("formula", NAMED, ids=lambda formula: formula.__name__)
def test_the_order_of_named_outputs_does_not_matter(formula):
    (outputs, spreads, y), found = NAMED[formula], []
    for order in (outputs, reversed(outputs)):
        loss = fo.custom_loss(outputs={name: outputs[name] for name in order})(formula)()
        assert {*np.ravel(loss.to_dict()["spread"] or [])} == spreads and fo.from_dict(loss.to_dict()) == loss
        found.append(held_out_loss(loss, y, OTHER["other"]))
    (first, start), (second, _) = found
    assert first < start - 0.2 and abs(first - second) < 0.02 * (start - first)


@needs_starts
def test_each_of_several_spreads_fits_new_rows():
    outputs, _, y = NAMED[two_normals]
    loss = fo.custom_loss(outputs=outputs, spread=["second_width", "first_width"])(two_normals)()
    dtrain = fo.attach(xgb.DMatrix(X[:2000], y[:2000]), other=OTHER["other"][:2000])

    def deviations(seed):
        model = fo.train({"seed": seed}, dtrain, 100, obj=loss)
        first, second, first_width, second_width, tilt = loss.predict(model.predict(xgb.DMatrix(X[2000:]))).T
        u = (y[2000:] - first) / first_width
        return u.std(), np.std((OTHER["other"][2000:] - second - tilt * u) / second_width)

    assert_allclose(np.mean([deviations(seed) for seed in range(5)], axis=0), 1, atol=0.12)
    assert pickle.loads(pickle.dumps(loss)) == loss == fo.custom_loss(outputs=outputs)(two_normals)()


# The target of each is the column `other`. The number is the power of its unit that the loss's gain has.
IN_ANY_UNITS = {
    "absolute": (lambda y, margin, other: np.abs(margin - other), {}, 1),
    "root": (lambda y, margin, other: np.abs(margin - other) ** 0.75, {}, 0.75),
    "unbiased": (lambda y, margin, other: np.abs(margin - other) + np.abs(np.mean(margin - other)), {}, 1),
    "RMSE": (lambda y, margin, other: np.sqrt(np.mean((margin - other) ** 2)), {}, 1),
    "cover": (lambda y, margin, other: np.abs(margin - other) * (1 + np.mean(np.tanh(margin - other)) / 99), {}, 1),
    "profit": (lambda y, margin, other: -other * np.tanh(margin), {}, 1),
    "Sharpe": (lambda y, margin, other: -np.mean(g := other * np.tanh(margin)) / np.sqrt(np.mean(g * g)), {}, 0),
    "normal": (lambda y, mean, width, other: normal(other, mean, width), {"outputs": NAMED[normal][0]}, 0),
}


@needs_starts
@pytest.mark.parametrize("name", IN_ANY_UNITS)
def test_the_units_of_a_label_in_a_column_do_not_matter(name):
    (formula, options, power), gains = IN_ANY_UNITS[name], []
    loss, target = fo.custom_loss(**options)(formula)(), 2 * X[:, 0] + NOISE[0]
    for unit in (1, 1e-4 if XGBOOST_VERSION >= (3, 5) else 1e-2, 1e5):  # earlier ones drop splits of such tiny gains
        found, start = held_out_loss(loss, NAMED[two_tasks][2], unit * target)
        gains.append((start - found) / unit**power)
    assert gains[0] > 0.3
    assert_allclose(gains, gains[0], rtol=0.05)


@needs_starts
def test_two_tasks_learn_their_amount_in_any_units():
    (outputs, _, y), errors = NAMED[two_tasks], []
    for unit in (1, 1000):
        dtrain = fo.attach(xgb.DMatrix(X, y), other=unit * X[:, 1])
        margins = fo.train({}, dtrain, 30, obj=fo.custom_loss(outputs=outputs)(two_tasks)()).predict(dtrain)
        errors.append(np.std(margins[:, 1] / unit - X[:, 1]))
    assert max(errors) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pinball_of_the_mean", "unbiased", "peak", "worst_row", "error_and_bias"])
def test_the_units_of_the_label_do_not_matter(name):
    loss, rows, gains = PROBLEMS[name].loss, training_rows(name), []
    for unit in (1e-4, 1e4):
        sized = rows._replace(y=unit * rows.y)
        margins = next(XGBOOST.margins(XGBOOST.by_default(loss, sized, ROUNDS), rows.X)) / unit
        gains.append(scored(loss, rows, np.full(len(margins), rows.y.mean())) - scored(loss, rows, margins))
    assert gains[0] == pytest.approx(gains[1], rel=0.03)


def in_steps(name, library, rounds):
    model, rows = None, training_rows(name)
    for _ in range(rounds):
        model = library.by_default(PROBLEMS[name].loss, rows, 1, earlier=model)
    return model, library.by_default(PROBLEMS[name].loss, rows, rounds)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "name",
    ["pinball_of_the_mean", "budget"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ["sharpe", "any_row", *some(OF_ONE_OUTPUT, 6, 1)]],
)
def test_one_round_at_a_time_does_as_well_as_one_call(name, library):
    stepwise, at_once = (gain_of(model, name, LIBRARIES[library]) for model in in_steps(name, LIBRARIES[library], 25))
    assert stepwise == pytest.approx(at_once, rel=0.03)


def test_a_pace_is_not_inherited_from_another_loss():
    rows, loss = training_rows("budget"), PROBLEMS["absolute_gap"].loss
    earlier = XGBOOST.by_default(PROBLEMS["budget"].loss, rows, 3)
    forgetful = earlier.copy()
    forgetful.set_attr(fastobj_pace=None)
    assert earlier.attr("fastobj_pace")
    assert_allclose(
        *(next(XGBOOST.margins(XGBOOST.by_default(loss, rows, 3, m), rows.X)) for m in (earlier, forgetful))
    )


OVER_ALL_ROWS = [
    lambda y, prediction: np.mean((prediction - y) ** 2),
    lambda y, prediction: np.sum(np.abs(prediction - y)) / np.sum(y * y),
    lambda y, prediction: (prediction - y) ** 2 + np.abs(np.var(prediction) - np.var(y)),
    lambda y, prediction: -np.mean((prediction - np.mean(prediction)) * y) / np.std(prediction),
    lambda y, prediction: np.log1p(np.sum(1 + 0 * y)) * np.mean(np.exp(prediction - np.mean(y)) * np.std(y)),
]


@pytest.mark.any_xgboost
@pytest.mark.parametrize("formula", OVER_ALL_ROWS)
def test_a_weight_of_two_is_the_row_twice_and_one_of_zero_no_row(formula):
    y, margins, counts = X[:300, 0], X[:300, 1], np.random.default_rng(0).integers(0, 4, 300)
    loss, metric, copies = fo.custom_loss(formula)(), fo.custom_metric(formula)(), np.repeat(np.arange(300), counts)
    expected = np.mean(formula(y[copies], margins[copies]))
    assert_allclose([loss.value(y, margins, counts), metric(y, margins, counts)], expected, rtol=1e-5)
    of_copies = np.bincount(copies, loss.grad_hess(y[copies], margins[copies])[0], 300)
    assert_allclose(loss.grad_hess(y, margins, counts)[0], of_copies, rtol=1e-4, atol=1e-6)
    assert loss.intercept(y, counts) == pytest.approx(loss.intercept(y[copies]), abs=0.03)


def test_rows_without_weight_teach_a_mean_nothing():
    is_bad = np.arange(len(X)) < 1000
    dtrain = xgb.DMatrix(X, X[:, 0] + 10 * is_bad, weight=~is_bad)
    model = fo.train({"max_depth": 3}, dtrain, 30, obj=fo.custom_loss(OVER_ALL_ROWS[0])())
    assert np.abs(model.predict(dtrain) - X[:, 0]).mean() < 0.05


@pytest.mark.any_xgboost
def test_the_methods_of_a_group_stay_unweighted():
    loss = fo.custom_loss(groups="bag")(lambda y, margin, bag: bag.mean(margin - y) ** 2 + np.mean(margin))()
    found = loss.per_row([0, 0, 0], [1, 3, 5], [0, 1, 3], row_data={"bag": [0, 0, 1]})
    assert_allclose(found, np.array([4, 4, 25]) + 4.5)


def by_class(y, prediction, *, costs):
    costs = np.array([costs[k] for k in range(3)], float)
    return -np.sum(costs * y * np.log(prediction), axis=1)


def edited(values):
    values[2] = 10
    return values


@pytest.mark.any_xgboost
@pytest.mark.parametrize(
    "make",
    [
        lambda costs: fo.custom_loss(link="softmax")(by_class)(costs=costs),
        lambda costs: fo.Softmax(class_weight=costs),
    ],
    ids=["custom", "catalogue"],
)
@pytest.mark.parametrize("container", [np.array, list, lambda values: dict(enumerate(values))])
def test_no_edit_of_a_parameter_reaches_a_loss_but_through_replace(make, container):
    given, call = container([1.0, 1.0, 1.0]), ([2, 0], np.eye(3)[:2])
    loss, name = make(given), "costs" if hasattr(make(given), "costs") else "class_weight"
    before = repr(loss), loss.to_dict(), loss.value(*call)
    edited(given)
    with contextlib.suppress(TypeError):  # a tuple cannot be edited
        edited(getattr(loss, name))
    assert (repr(loss), loss.to_dict(), loss.value(*call)) == before
    changed, fresh = loss.replace(**{name: given}), make(given)
    assert changed == fresh and changed.value(*call) == fresh.value(*call) != before[2]


@pytest.mark.any_xgboost
def test_the_text_of_a_loss_makes_the_same_loss():
    names = {name: getattr(fo, name) for name in fo.__all__ if inspect.isclass(getattr(fo, name))}
    sums = [fo.Huber(delta=1 / 3) / 7 + 1234567.891 * fo.AbsoluteError(), (1e-9 * fo.Poisson()).with_offset("days")]
    for loss in [*LOSSES, *ORDERED_LOSSES, *sums, fo.Quantile(alpha=[0.1, 2 / 3], link="log")]:
        assert eval(repr(loss), names) == loss
    for loss in DISTRIBUTIONS:
        assert eval(repr(loss), vars(fo.distributions) | {type(loss).__name__: type(loss)}) == loss
