"""Losses across rows in training: the pace, the start, the entry points, and the quality of the models."""

import lightgbm
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
import fastobj.lightgbm
from fastobj._fitting.trials import Trials
from fastobj._model.description import describe
from fastobj._passes.reading import read_dataset
from tests.helpers import across_rows as textbook
from tests.helpers.across_rows import PARAMS, ROUNDS, Table, held_out_loss, of_the_mean
from tests.helpers.problems import WEIGHTS, X, labels, margins, needs_starts

TRUTH, BAGS = labels("real"), np.random.default_rng(0).permutation(len(X)) // 5
OF_BAGS = Table(X, TRUTH.astype(float), {"bag": BAGS}).by_bag("mean")


def error_of(predictions):
    """A constant has 1.5, and the noise is 1."""
    return np.sqrt(np.mean((predictions - TRUTH) ** 2))


def test_every_way_to_train_learns_rows_from_their_bags():
    loss, y, row_data, small = of_the_mean(), OF_BAGS.y, OF_BAGS.columns, {"max_depth": 3}
    dataset, quiet = fo.attach(lightgbm.Dataset(X, y), **row_data), {"verbose": -1, "num_leaves": 8}
    ours = fo.train(small, OF_BAGS.matrix(), 15, obj=loss)
    assert_array_equal(margins(xgb.train(small, OF_BAGS.matrix(), 15, obj=loss)), margins(ours))
    estimator = fo.XGBRegressor(objective=loss, n_estimators=15, **small).fit(X, y, row_data=row_data)
    assert_array_equal(estimator.predict(X), margins(ours))
    assert estimator.score(X, y, row_data=row_data) == pytest.approx(-loss.value(y, margins(ours), row_data=row_data))
    assert fo.loss_of(ours) == loss
    others = [
        margins(xgb.train(small | {"base_score": 10}, OF_BAGS.matrix(), 15, obj=lambda *call: loss(*call))),
        margins(fo.train(small | {"rate_drop": 0.1}, OF_BAGS.matrix(), 15, obj=loss)),
        margins(fo.train(small, OF_BAGS.matrix(), 8, xgb_model=ours[:7], obj=loss)),
        fo.lightgbm.train(quiet, dataset, 40, obj=loss).predict(X),
        fo.lightgbm.LGBMRegressor(objective=loss, n_estimators=40, **quiet).fit(X, y, row_data=row_data).predict(X),
    ]
    built_in = error_of(margins(xgb.train(small, OF_BAGS.matrix(), 15)))
    assert max(map(error_of, [margins(ours), *others])) < 1.15 and built_in > 1.3


@pytest.mark.parametrize("is_steered", [True, False])
def test_a_training_inherits_nothing_from_the_last(is_steered):
    loss, dtrain = textbook.absolute_of_the_mean(), OF_BAGS.matrix()
    obj = loss if is_steered else lambda *call: loss(*call)
    first, _, again = (margins(xgb.train({"base_score": start}, dtrain, 6, obj=obj)) for start in (10, 3, 10))
    assert_array_equal(first, again)


@pytest.mark.parametrize("change", ["labels", "weights", "groups"])
def test_nothing_goes_stale(change):
    loss, dtrain, scores = textbook.absolute_of_the_mean(), OF_BAGS.matrix(), TRUTH / 2 + 5
    loss(TRUTH, dtrain), loss(scores, dtrain)
    if change == "groups":
        fo.attach(dtrain, bag=BAGS // 2)
    else:
        dtrain.set_label(TRUTH) if change == "labels" else dtrain.set_weight(WEIGHTS)
    assert_array_equal(loss(scores, dtrain), loss.replace()(scores, dtrain))
    with pytest.raises(ValueError, match="the margin nan in row 7"):
        loss(np.where(np.arange(len(X)) == 7, np.nan, scores), dtrain)


def test_the_hessian_is_the_curvature_along_the_last_step():
    """Of a quadratic, here 2·mean(d)² over mean(d²), within each bag."""
    loss, dtrain, step = of_the_mean(), OF_BAGS.matrix(), X[:, 0] + 1
    loss(TRUTH, dtrain)
    grad, hess = loss(TRUTH + step, dtrain)
    kappa = 2 * np.mean(Table(X, step, OF_BAGS.columns).by_bag("mean").y ** 2) / np.mean(step**2)
    assert_allclose(hess, 1, rtol=1e-6)
    assert_allclose(grad * kappa, loss.grad_hess(OF_BAGS.y, TRUTH + step, row_data=OF_BAGS.columns)[0], 1e-4, 1e-5)


@fo.custom_loss(groups="bag", multi_target=True)
def distance(y, prediction, bag):
    return np.sqrt(1 + np.sum((prediction - y * bag.mean(prediction)) ** 2, axis=1))


@pytest.mark.any_xgboost
@pytest.mark.parametrize("bag_rows, is_shuffled", [(20, False), (20, True), (2, True), (9000, False)])
@pytest.mark.parametrize("loss, n_targets", [(textbook.group_softmax(), 1), (distance(), 90)], ids=["1", "90"])
def test_a_step_is_measured_alike_beside_the_slopes_and_in_a_pass_of_its_own(loss, n_targets, bag_rows, is_shuffled):
    """A sum takes the second way. So many targets need several loops, which share their planes."""
    random, bags = np.random.default_rng(0), np.arange(10_000) // bag_rows
    y, *rounds = random.random((4, len(bags), n_targets), "float32").squeeze()
    dtrain = xgb.DMatrix(np.zeros((len(bags), 1)), y, weight=random.random(len(bags)))
    fo.attach(dtrain, bag=random.permutation(bags) if is_shuffled else bags)
    alone, in_a_sum = loss.replace(), 1 * loss
    for scores in rounds:
        assert_allclose(alone(scores, dtrain), in_a_sum(scores, dtrain), rtol=1e-5)


def test_bags_without_weight_teach_nothing():
    is_kept = BAGS % 2 == 0
    whole = fo.attach(xgb.DMatrix(X, np.where(is_kept, OF_BAGS.y, 1e4), weight=is_kept), bag=BAGS)
    models = [
        fo.train({"tree_method": "exact"}, d, 5, obj=of_the_mean()) for d in (whole, OF_BAGS._among(is_kept).matrix())
    ]
    assert_allclose(*(margins(model)[is_kept] for model in models), atol=1e-3)


def test_the_start_is_the_best_constant_or_zero():
    y, row_data = OF_BAGS.y, OF_BAGS.columns
    of_sums = fo.custom_loss(groups="bag")(lambda y, prediction, bag: (bag.sum(prediction) - y) ** 2)()
    assert of_sums.intercept(1e5 * y, row_data=row_data) == pytest.approx(1e5 * y.mean() / 5, rel=1e-5)
    assert textbook.poisson_of_the_mean().intercept(y, row_data=row_data) == pytest.approx(np.log(y.mean()), rel=1e-5)
    shifted = of_the_mean().with_offset("offset").intercept(y, row_data=row_data | {"offset": TRUTH - 4})
    assert shifted == pytest.approx(4, rel=1e-4)
    for loss in (textbook.pearson(), textbook.pairwise(), textbook.plackett_luce()):
        assert loss.intercept(1e5 * TRUTH, row_data=row_data) == 0
    # Far from the labels this one is flat.
    assert textbook.concordance_correlation().intercept(1e5 + TRUTH) == pytest.approx(1e5 + 10, abs=2)
    # The point from which three corners are 120° apart.
    assert_allclose(textbook.distance().intercept([[-1, 0], [1, 0], [0, 9]]), [0, 3**-0.5], atol=2e-3)


def correlation(y, prediction, bag):
    covariance = bag.mean((prediction - bag.mean(prediction)) * (y - bag.mean(y)))
    return -covariance / (bag.std(prediction) * bag.std(y))


@pytest.mark.parametrize("size", [5, 100])
def test_a_correlation_trains_with_no_guard_even_if_its_groups_tie(size):
    dtrain = fo.attach(xgb.DMatrix(X, TRUTH), bag=np.arange(len(X)) // size)
    model = fo.train({"max_depth": 3}, dtrain, 30, obj=fo.custom_loss(groups="bag")(correlation)())
    assert np.corrcoef(margins(model), TRUTH)[0, 1] > 0.7


@pytest.mark.parametrize(
    "function, bags, message",
    [
        (lambda y, margin, bag: -bag.mean(margin * y), BAGS, "falls without end"),
        (lambda y, margin, bag: -((bag.mean(margin) - y) ** 2), BAGS, "falls without end"),
        (lambda y, margin, bag: bag.std(margin) ** 2 + 0 * y, BAGS, "Add a term that follows the labels"),
        (textbook.pairwise.__wrapped__, np.arange(len(X)), "Every group has one row"),
    ],
)
def test_a_loss_that_cannot_train_says_why(function, bags, message):
    with pytest.raises(ValueError, match=message):
        fo.train({}, fo.attach(xgb.DMatrix(X, TRUTH), bag=bags), 3, obj=fo.custom_loss(groups="bag")(function)())


@pytest.mark.parametrize("library", ["XGBoost", "LightGBM"])
def test_folds_keep_every_grouping_whole(library):
    """A fold's metric is 0 only if each of its groups has all its rows."""
    row_data = {"bag": BAGS, "shop": BAGS // 4, "day": np.arange(len(X)).astype("M8[D]")}
    lost = fo.custom_metric(groups=("bag", "shop"))(
        lambda y, prediction, day, bag, shop: 25 - bag.size() - shop.max(shop.cumsum(1, order=day))
    )()
    options = {"obj": of_the_mean(), "custom_metric": lost, "nfold": 3}
    if library == "XGBoost":
        history = fo.cv({}, fo.attach(xgb.DMatrix(X, TRUTH), **row_data), 2, as_pandas=False, **options)
    else:
        history = fo.lightgbm.cv({"verbose": -1}, fo.attach(lightgbm.Dataset(X, TRUTH), **row_data), 2, **options)
    assert history and not np.any([*history.values()])


def test_a_fairness_penalty_closes_its_gap():
    is_member = X[:, 0] > 0.5
    dtrain = fo.attach(xgb.DMatrix(X, TRUTH), member=is_member)
    models = [fo.train({"max_depth": 3}, dtrain, 40, obj=obj) for obj in (textbook.equal_means(), None)]
    fair, plain = (margins(model)[is_member].mean() - margins(model)[~is_member].mean() for model in models)
    assert abs(fair) < 0.1 < 1.5 < plain and error_of(margins(models[0])) < 1.35


@needs_starts
def test_targets_and_classes_train():
    targets = np.column_stack([1e5 * TRUTH, X[:, 3]])
    model = fo.XGBRegressor(objective=textbook.distance(), n_estimators=20, max_depth=3).fit(X, targets)
    assert error_of(model.predict(X)[:, 0] / 1e5) < 1.05

    @fo.custom_loss(link="softmax", groups="bag")
    def of_shares(y, prediction, bag):
        return -np.sum(bag.mean(y) * np.log(bag.mean(prediction)), axis=1)

    classes = np.digitize(X[:, 0], [-0.5, 0.5])
    classifier = fo.XGBClassifier(objective=of_shares(), n_estimators=20, max_depth=2)
    assert np.mean(classifier.fit(X, classes, row_data=OF_BAGS.columns).predict(X) == classes) > 0.95


@needs_starts
def test_a_spread_across_rows_is_fitted_to_whole_groups_that_are_held_back():
    @fo.custom_loss(outputs={"centre": "identity", "variance": "log"}, groups="bag")
    def of_totals(y, centre, variance, bag):
        return np.log(bag.sum(variance)) + (bag.sum(centre) - 5 * y) ** 2 / bag.sum(variance)

    training, test = OF_BAGS.sized(1e6).halves()
    model = fo.train({"max_depth": 3}, training.matrix(), 60, obj=of_totals())
    centres, variances = (
        test._replace(y=x).by_bag("sum").y for x in of_totals().predict(model.predict(test.matrix())).T
    )
    assert 0.75 < np.std((centres - 5 * test.y) / np.sqrt(variances)) < 1.3 and fo.held_back(model)["rows"] % 5 == 0
    assert error_of(margins(model)[:, 0] / 1e5) < 1.35


@pytest.mark.parametrize("definition", [of_the_mean, textbook.pearson, textbook.pairwise, textbook.equal_means])
def test_check_finds_no_fault(definition):
    dtrain = fo.attach(xgb.DMatrix(X, TRUTH, weight=WEIGHTS), bag=BAGS // 8, member=X[:, 1] > 0)
    report = fo.check(definition(), dtrain, loss=definition)
    assert report.ok, report


def test_check_points_a_callback_across_rows_here():
    def callback(predt, dtrain):
        return np.bincount(BAGS, predt - dtrain.get_label())[BAGS], np.ones_like(predt)

    assert "groups=" in str(fo.check(callback, OF_BAGS.matrix()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "twin, loss, table",
    [
        (textbook.group_squared_error(), fo.GroupSquaredError(by="bag"), textbook.delays),
        (textbook.group_softmax(), fo.GroupSoftmax(by="bag"), lambda: textbook.winners(textbook.wages())),
    ],
    ids=["squared error", "softmax"],
)
def test_a_twin_trains_as_well_as_the_catalogue(twin, loss, table):
    training, test = table().halves()
    found, expected = (
        held_out_loss(loss, test, fo.train(PARAMS, training.matrix(), ROUNDS, obj=x)) for x in (twin, loss)
    )
    assert found < 1.03 * expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Absolute error of a bag's mean", "A fairness penalty", "Noisy-or", "Soft F1"])
def test_a_loss_across_rows_beats_the_nearest_built_in(name):
    problem = textbook.PROBLEMS[name]
    training, test = (problem.table().sized(100_000) if problem.has_sizes else problem.table()).halves()
    ours = fo.train(PARAMS, training.matrix(), ROUNDS, obj=problem.loss)
    theirs = xgb.train(PARAMS | {"objective": problem.built_in}, training.matrix(), ROUNDS)
    assert held_out_loss(problem.loss, test, ours) < 0.9 * held_out_loss(problem.loss, test, theirs)


def with_best_constant(loss, training, test):
    """The least held-out loss of constant Hessians a factor of 2 apart, from the same start and with the same noise."""
    dtrain, objective = training.matrix(), describe(loss)
    rows = read_dataset(objective, dtrain)
    start = objective.start(rows)
    trials = Trials(objective, rows.at(start))
    noise = trials.needed_noise(trials.rows.scores)
    noise = 0 if noise is None else noise
    usual = loss.grad_hess(training.y, trials.rows.scores + noise, row_data=training.columns)[1].mean()
    dtrain.set_base_margin(trials.rows.scores)

    def loss_with(power):
        def callback(margins, _):
            gradient = trials.gradient(margins + noise)
            if gradient is None or not np.abs(gradient).max() < 1e15 * usual * 2.0**power:
                raise FloatingPointError
            return gradient / (usual * 2.0**power), np.ones_like(gradient)

        try:
            model = xgb.train(PARAMS | {"base_score": 0}, dtrain, ROUNDS, obj=callback)
            margins = model.predict(xgb.DMatrix(test.X), output_margin=True) + start
            return loss.value(test.y, margins, row_data=test.columns)
        except (FloatingPointError, ValueError):
            return np.inf

    found = {0: loss_with(0)}
    while untried := {min(found, key=found.get) + step for step in range(-3, 4)} - found.keys():
        found |= {power: loss_with(power) for power in untried}
    return min(found.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Absolute error of a bag's mean", "A fairness penalty"])
def test_the_rule_is_near_the_best_constant(name):
    problem = textbook.PROBLEMS[name]
    training, test = (problem.table().sized(100_000) if problem.has_sizes else problem.table()).halves()
    # Labels that must be 0 or 1 keep their size, and the loss takes it instead.
    loss = problem.loss if problem.has_sizes else 100_000 * problem.loss
    ours = held_out_loss(loss, test, fo.train(PARAMS, training.matrix(), ROUNDS, obj=loss))
    assert ours / with_best_constant(loss, training, test) < 1.05
