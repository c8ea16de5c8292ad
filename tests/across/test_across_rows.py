"""Formulas across rows, groups, pairs and targets: their values and gradients, their stored forms, and refusals."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastobj as fo
from fastobj import metrics as m
from tests.helpers import across_rows as textbook
from tests.helpers.catalogue import matrix
from tests.helpers.random_formulas import PandasGroups, in_pandas, random_formula, slope_along

pytestmark = pytest.mark.any_xgboost


def data(n_rows, sizes=(1, 2, 3, 5, 9, 20), n_targets=None, shuffled=True, seed=0):
    """Labels, margins, weights and per-row data. Neighbouring ids are one float64, and the days one float32."""
    random, shape = np.random.default_rng(seed), (n_rows, n_targets) if n_targets else n_rows
    bags = (
        np.repeat(np.arange(n_rows), np.resize(sizes, n_rows))[:n_rows]
        if len(sizes) > 1
        else np.arange(n_rows) // sizes
    )
    row_data = {
        "bag": 2**62 + (random.permutation(bags) if shuffled else bags),
        "shop": -(2**60) + random.integers(0, 4, n_rows),
        "day": 10**12 + random.integers(0, 30, n_rows),
        "cost": random.uniform(0.5, 2, n_rows).astype("float32").astype(float),
    }
    y, margins = random.standard_normal((2, *np.ravel(shape)), "float32")
    return y, margins, (random.uniform(0, 2, n_rows) * (random.random(n_rows) > 0.1)).astype("float32"), row_data


def assert_is_its_pandas_form(loss, function, y, margins, weights, row_data, directions=None):
    def total(scores):
        return in_pandas(function, y, scores, row_data, weights) @ weights.astype(float)

    assert_allclose(loss.per_row(y, margins, row_data=row_data), in_pandas(function, y, margins, row_data), 1e-9, 1e-9)
    expected = total(margins) / weights.sum(dtype=float)
    assert loss.value(y, margins, weights, row_data=row_data) == pytest.approx(expected, rel=1e-9)
    grad, hess = loss.grad_hess(y, margins, weights, row_data=row_data)
    directions = np.random.default_rng(1).normal(size=(directions or 6, *margins.shape))
    slopes = [slope_along(total, margins.astype(float), direction, 1e-7) for direction in directions]
    assert_allclose([np.vdot(grad, direction) for direction in directions], slopes, atol=2e-5 * np.linalg.norm(grad))
    assert grad.any() and (hess >= 0).all() and hess.any()


def through_text(value):
    return fo.from_dict(json.loads(json.dumps(value.to_dict(), allow_nan=False, sort_keys=True)))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_a_random_formula_is_its_pandas_form(seed):
    function = random_formula(seed, targets=seed % 3 == 1)
    loss = fo.custom_loss(groups=("bag", "shop"), multi_target=seed % 3 == 1)(function)()
    assert_is_its_pandas_form(loss, function, *data(61, n_targets=3 * (seed % 3 == 1), shuffled=seed % 4, seed=seed))
    assert through_text(loss) == pickle.loads(pickle.dumps(loss)) == loss


def nested(y, margin, cost, day, bag, shop):
    share = np.exp(margin - bag.max(margin))
    spread = bag.std(margin * cost) + shop.mean(np.abs(margin - bag.mean(y)))
    running = bag.cumsum(margin - y, order=-day) / np.sqrt(bag.size())
    return y * share / bag.sum(share) + (spread - np.mean(margin * y)) ** 2 + bag.mean(np.tanh(running / 9) ** 2)


def of_groups_alone(y, margin, cost, bag):
    return bag.max(margin * cost) + (bag.mean(margin) - y) ** 2 * bag.std(np.tanh(margin - bag.mean(y)) + cost)


LAYOUTS = {
    "small": ((1, 2, 3, 5, 9, 20), False), "scattered": ((1, 2, 3, 5, 9, 20), True), "singles": ((1,), False),
    "scattered pairs": ((2,), True), "one group": ((10**6,), False), "large among small": ((3, 9001, 1, 700), False),
    "large and scattered": ((3, 9001, 1, 700), True),
}  # fmt: skip


@pytest.mark.parametrize("function", [pytest.param(nested, marks=pytest.mark.slow), of_groups_alone])
@pytest.mark.parametrize("sizes, shuffled", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_the_pandas_form_with_the_same_bits_on_any_threads(
    function, sizes, shuffled, always_parallel, launches
):
    y, margins, weights, row_data = data(21_001, sizes, shuffled=shuffled)
    definition = fo.custom_loss(groups=("bag", "shop") if function is nested else "bag")(function)
    assert_is_its_pandas_form(definition(), function, y, margins, weights, row_data, directions=1)
    dmatrix, found = fo.attach(matrix(y, weights), **row_data), []
    for loss in (definition(n_threads=1), definition(n_threads=2)):
        rounds = [np.array(loss(scale * margins, dmatrix)) for scale in (1, 0.9, 0.8)]
        found.append([*rounds, loss.metric()(margins, dmatrix)[1]])
    np.testing.assert_equal(*found)
    assert max(count for _, count in launches) == 2
    # The third round has taken some sums from the first two.
    grad = definition().grad_hess(y, 0.8 * margins, weights, row_data=row_data)[0]
    assert_allclose(rounds[2][0], grad * (np.vdot(rounds[2][0], grad) / np.vdot(grad, grad)), rtol=1e-4, atol=1e-6)


def of_pairs(y, margin, bag):
    gap = bag.other(margin) - margin
    return (
        bag.std(gap * y)
        + bag.min(np.abs(gap) + bag.other(y))
        + bag.mean(np.abs(gap))
        + np.abs(margin - bag.max(margin))
    )


def test_kinks_that_a_row_has_with_itself_add_nothing():
    assert_is_its_pandas_form(fo.custom_loss(groups="bag")(of_pairs)(), of_pairs, *data(61))


def test_a_maximum_finds_its_row_although_its_sums_could_be_added_in_two_orders():
    def function(y, margin, day, bag, shop):
        x = shop.cumsum(margin, order=day) / shop.std(y + 3 * margin)
        return shop.std(bag.max(x)) * margin + (x == bag.max(x))

    assert_is_its_pandas_form(fo.custom_loss(groups=("bag", "shop"))(function)(), function, *data(61))


def test_rows_that_tie_for_a_maximum_share_it():
    loss = fo.custom_loss(groups="bag")(lambda y, margin, bag: (bag.max(margin) - y) ** 2 / 2)()
    assert_allclose(loss.grad_hess([0, 0, 0], [2, 1, 2], row_data={"bag": [7, 7, 7]})[0], [3, 0, 3])


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_group_of_equal_predictions_has_no_spread_and_no_slope_in_it(shuffled):
    """Their mean is off by a rounding, whose root has a huge slope."""
    _, _, weights, row_data = data(2000, (3, 7, 11, 600), shuffled=shuffled)
    margins = np.sin(row_data["bag"] - 2**62)
    built_in = fo.custom_loss(groups="bag", link="log")(lambda y, prediction, bag: bag.std(prediction))()
    by_hand = fo.custom_loss(groups="bag", link="log")(
        lambda y, prediction, bag: np.sqrt(bag.mean((prediction - bag.mean(prediction)) ** 2))
    )()
    assert not built_in.per_row(margins, margins, row_data=row_data).any()
    for loss in (built_in, by_hand):
        assert np.abs(loss.grad_hess(margins, margins, weights, row_data=row_data)[0]).max() < 1e-9


def test_a_nan_in_the_branch_not_taken_does_no_harm():
    loss = fo.custom_loss(groups="bag")(
        lambda y, margin, bag: np.where(y > 0, bag.sum(np.log(margin)) ** 2, margin**2)
    )()
    assert_allclose(loss.grad_hess([1, 0], [np.e, -3], row_data={"bag": [0, 1]})[0], [2 / np.e, -6], rtol=1e-6)


def of_targets(y, prediction, cost):
    errors = (prediction - y) * [1, 2, 0.5]
    by_column = np.mean(np.sqrt(np.mean(errors**2, axis=0)))
    mixed = np.linalg.norm(errors @ np.arange(6).reshape(3, 2), axis=1) + errors[:, -1] ** 2 + np.var(errors, axis=1)
    return cost * mixed + by_column + np.sum(errors) / 100


def test_targets_take_constants_columns_and_sums_along_either_axis():
    assert_is_its_pandas_form(fo.custom_loss(multi_target=True)(of_targets)(), of_targets, *data(61, n_targets=3))


def test_a_softmax_and_named_outputs_may_cross_rows():
    y, margins, weights, row_data = data(61, n_targets=3)
    classes, bag = y.argmax(axis=1), PandasGroups(row_data["bag"])

    def proportions(y, prediction, bag):
        return -np.sum(bag.mean(y) * np.log(bag.mean(prediction)), axis=1)

    def of_totals(y, centre, width, bag):
        return np.log(bag.sum(width)) + (bag.mean(centre) - y) ** 2 / bag.sum(width)

    outputs = {"centre": "identity", "width": "log"}
    for options, function, labels, scores, values in [
        (
            {"link": "softmax"},
            proportions,
            classes,
            margins,
            lambda s: (np.eye(3)[classes], special.softmax(s, axis=1)),
        ),
        ({"outputs": outputs}, of_totals, y[:, 0], margins[:, :2], lambda s: (y[:, 0], s[:, 0], np.exp(s[:, 1]))),
    ]:
        loss, scores = fo.custom_loss(groups="bag", **options)(function)(), scores.astype(float)
        direction = np.random.default_rng(0).normal(size=scores.shape)
        slope = slope_along(lambda s, f=function, v=values: f(*v(s), bag) @ weights, scores, direction)
        assert np.vdot(loss.grad_hess(labels, scores, weights, row_data=row_data)[0], direction) == pytest.approx(
            slope, 1e-5
        )
        assert_allclose(loss.per_row(labels, scores, row_data=row_data), function(*values(scores), bag))
        assert through_text(loss) == loss


@pytest.mark.parametrize("rule, power", [("exact", 1), ("abs", 1), (lambda y, margin: 3 + 0 * y, None)])
def test_a_hessian_that_is_asked_for_is_given(rule, power):
    if power is None:
        loss = fo.custom_loss(hessian=rule)(lambda y, margin: (margin - np.mean(margin) - y) ** 2)()
        return assert_allclose(loss([1, 2], [0, 5], [1, 2])[1], [3, 6])
    loss = fo.custom_loss(multi_target=True, hessian=rule)(lambda y, margin: np.sin(np.sum(margin * y, axis=1)))()
    expected = -np.sin(1.1) * np.array([[1, 4]])
    assert_allclose(loss([[1, 2]], [[0.5, 0.3]])[1], np.abs(expected) if rule == "abs" else expected, rtol=1e-6)


DAYS = np.array([3, 1, 2, 1])
ORDERS = {
    "dates": np.datetime64("2024-05-01T00:00:00") + DAYS.astype("m8[s]"), "text": np.array([*"cabb"])[[0, 1, 2, 1]],
    "integers": 2**60 + DAYS, "floats": 1e9 + DAYS / 1000, "a series": pd.Series(DAYS, index=[9, 8, 7, 6]),
}  # fmt: skip


@pytest.mark.parametrize("days", ORDERS.values(), ids=ORDERS)
def test_a_running_sum_follows_a_columns_own_values(days):
    loss = fo.custom_loss(groups="bag")(lambda y, margin, day, bag: bag.cumsum(margin, order=day))()
    margins, row_data = np.array([1.0, 10, 100, 1000]), {"bag": list("aaaa"), "day": days}
    assert_array_equal(loss.per_row(DAYS, margins, row_data=row_data), [1111, 10, 1110, 1010])
    assert loss.metric()(margins, fo.attach(matrix(DAYS), **row_data))[1] == 3241 / 4


def test_a_label_equals_the_number_that_it_was_rounded_from():
    metric = fo.custom_metric(groups="bag")(lambda y, prediction, bag: bag.sum((y == 0.1) & (prediction <= 0.3)))()
    for dtype in ("float32", "float64"):
        assert metric(np.array([0.1, 0.2], dtype), np.array([0.3, 0.3], dtype), None, {"bag": [1, 1]}) == 1


def test_a_metric_is_its_pandas_form_in_float64():
    y, _, weights, row_data = data(61)
    y, predictions = 1e9 + y.astype(float), 1e9 + np.random.default_rng(3).normal(size=61)

    def function(y, prediction, cost, bag):
        return cost * bag.mean(prediction - y) ** 2 + bag.sum(np.tanh(bag.other(prediction) - prediction)) / np.std(y)

    metric = fo.custom_metric(groups="bag", maximize=True)(function)()
    expected = np.average(in_pandas(function, y, predictions, row_data, weights), weights=weights)
    assert metric(y, predictions, weights, row_data) == pytest.approx(expected, rel=1e-6)
    assert through_text(metric) == pickle.loads(pickle.dumps(metric)) == metric and metric.maximize


def test_a_metric_of_targets_gets_predictions_after_the_link():
    metric = fo.custom_metric(multi_target=True)(lambda y, prediction: np.max(np.abs(prediction - y), axis=1))()
    margins = np.log([[1, 2], [3, 4]], dtype="float32")
    assert fo.Poisson().metric(metric)(margins, matrix(np.ones((2, 2))))[1] == pytest.approx(2)
    assert through_text(metric) == metric


def test_a_metric_takes_named_outputs_after_their_links():
    metric = fo.custom_metric(outputs={"mu": "identity", "sd": "log"})(lambda y, mu, sd: np.abs(y - mu) < sd)()
    margins, normal = [[0, np.log(2)], [0, np.log(2)], [5, 0]], fo.distributions.Normal()
    assert metric([1, 3, 5.5], margins) == normal.metric(metric)([1, 3, 5.5], margins) == pytest.approx(2 / 3)
    assert through_text(metric) == pickle.loads(pickle.dumps(metric)) == metric
    for loss in (fo.distributions.Gamma(), fo.Huber()):
        with pytest.raises(ValueError, match="takes the outputs .* in that order, but"):
            fo.train({}, xgb.DMatrix(np.eye(3), [1, 2, 3]), 1, obj=loss, custom_metric=metric)


def test_several_columns_are_one_key():
    y, margins, _, row_data = data(200)
    row_data |= {"shop": row_data["shop"].astype(str), "day": row_data["day"] % 3}
    row_data["bag"] = PandasGroups(row_data["shop"], row_data["day"])._ids
    dmatrix, key = fo.attach(matrix(np.abs(y)), **row_data), ["shop", "day"]
    of_cells = fo.custom_loss(groups={"bag": key})(textbook.of_the_mean.__wrapped__)()
    pairs = [(cls(by=key), cls(by="bag")) for cls in (fo.GroupSquaredError, fo.Cox, m.Spearman, m.NDCG)]
    for several, one in [*pairs, (of_cells, textbook.of_the_mean())]:
        assert through_text(several) == pickle.loads(pickle.dumps(several)) == several
        several, one = (x.metric() if isinstance(x, fo.Loss) else x for x in (several, one))
        expected = pytest.approx(one(np.abs(y), margins, None, row_data))
        assert (
            several(margins, dmatrix)[1] == expected
            and several(np.abs(y), margins, None, pd.DataFrame(row_data)) == expected
        )
    assert m.Spearman(by=key).name == "Spearman@shop,day" and fo.Cox(by=["shop"]) == fo.Cox(by="shop")
    with pytest.raises(ValueError, match="the group 'day' is missing in row 1"):
        m.Spearman(by=key)([1, 2], [1, 2], None, {"shop": [1, 1], "day": [1, None]})


def test_qid_is_the_matrixs_own_and_may_have_empty_groups():
    loss = fo.custom_loss(groups="qid")(lambda y, margin, qid: (qid.sum(margin) - y) ** 2)()
    dmatrix = matrix(np.zeros(3))
    dmatrix.set_group([2, 0, 1])
    assert loss.metric()(np.array([1.0, 2, 4]), dmatrix)[1] == pytest.approx(34 / 3)


REFUSED = {
    "A result that holds bag.other": lambda y, margin, bag, shop: margin - bag.other(margin),
    "shop's sum of bag.other": lambda y, margin, bag, shop: shop.sum(margin * bag.other(y)),
    "bag.other that holds bag.other": lambda y, margin, bag, shop: bag.sum(bag.other(bag.other(margin))),
    "over all rows that holds": lambda y, margin, bag, shop: np.mean(margin * bag.other(y)),
    "bag.median cannot be compiled. Groups have sum": lambda y, margin, bag, shop: bag.median(margin),
    "Arithmetic on the groups `bag`": lambda y, margin, bag, shop: margin * bag,
    "order='day'": lambda y, margin, bag, shop: bag.cumsum(margin, order="day"),
    "axis=1 .*multi_target=True": lambda y, margin, bag, shop: np.sum(margin, axis=1),
    "np.cumsum .*groups=": lambda y, margin, bag, shop: np.cumsum(margin),
    "np.std with ddof": lambda y, margin, bag, shop: np.std(margin, ddof=1),
    "more than 64 sums": lambda y, margin, bag, shop: sum(bag.sum(np.tanh(margin + k)) for k in range(65)),
    "gradient is zero everywhere": lambda y, margin, bag, shop: bag.sum(margin > y),
}


@pytest.mark.parametrize("message, function", REFUSED.items(), ids=range(len(REFUSED)))
def test_a_formula_that_cannot_be_compiled_says_why(message, function):
    with pytest.raises(ValueError, match=message):
        fo.custom_loss(groups=("bag", "shop"))(function)()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"groups": "shop"}, "positional argument named `shop`"),
        ({"groups": "y"}, "positional argument named `y`"),
        ({"groups": [1, 2]}, "groups takes .qid. or the name"),
        ({"groups": "bag", "hessian": "exact"}, 'takes hessian="auto" or a function'),
        ({"groups": "bag", "multi_target": True, "link": "softmax"}, "a softmax takes one"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fo.custom_loss(**options)(textbook.of_the_mean.__wrapped__)()


def test_bad_data_is_named():
    loss, y, bags = textbook.of_the_mean(), np.arange(4.0), {"bag": [1, 1, 2, 2]}
    priced = fo.custom_loss(groups="bag")(lambda y, margin, cost, bag: bag.sum(cost * (margin - y)) ** 2)()
    chosen = fo.custom_loss(groups="bag")(lambda y, margin, cost, bag: y * bag.sum((cost > 1) * margin) ** 2)()
    costs = bags | {"cost": [2, 2, np.nan, 2]}
    for message, call in {
        "the groups 'bag' are missing": lambda: loss.value(y, y),
        "the label nan in row 2": lambda: loss.grad_hess([0, 1, np.nan, 1], y, row_data=bags),
        "the margin inf in row 3": lambda: loss.value(y, [0, 0, 0, np.inf], row_data=bags),
        "2 labels. .* multi_target=True": lambda: loss.value(np.ones((4, 2)), np.ones((4, 2)), row_data=bags),
        "not finite in row 2 .* 'cost' is not finite in row 2": lambda: priced.grad_hess(y, y, row_data=costs),
        "'cost' is NaN in 1 row": lambda: chosen.value(y, y, row_data=costs),
        "written for 3 outputs, but a row has 2": lambda: fo.custom_loss(multi_target=True)(of_targets)().value(
            np.ones((4, 2)), np.ones((4, 2)), row_data=costs
        ),
        "the limit is 128": lambda: textbook.distance().value(np.ones((2, 129)), np.ones((2, 129))),
        "for 128 output.s. .* limit of 10,000 operations": lambda: fo.custom_loss(multi_target=True)(
            lambda y, margin: sum(np.tanh(margin - k * y) for k in range(500)).sum(axis=1)
        )().value(np.ones((2, 128)), np.ones((2, 128))),
        "10,000,000,000 pairs .* limit is 1,000,000,000": lambda: textbook.pairwise().value(
            np.ones(10**5), np.ones(10**5), row_data={"bag": np.zeros(10**5)}
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_no_rows_are_no_error():
    loss, row_data = textbook.pairwise(), {"bag": []}
    assert np.isnan(loss.value([], [], row_data=row_data)) and loss.per_row([], [], row_data=row_data).shape == (0,)
    assert loss.grad_hess([], [], row_data=row_data)[0].shape == (0,)


@pytest.mark.parametrize(
    "step, message",
    [
        (["group_sum", 0, "shop"], "not among the formula's groups"),
        (["other", 0, "bag"], "A result that holds"),
        (["group_cumsum", 0, "bag", 0, "day", False], "ordered by a step, a column or neither"),
        (["total", 0, "bag"], "takes 1 argument"),
    ],
)
def test_a_damaged_step_is_refused(step, message):
    with pytest.raises(ValueError, match=message):
        fo.from_dict(textbook.of_the_mean().to_dict() | {"formula": [["margin"], step]})
