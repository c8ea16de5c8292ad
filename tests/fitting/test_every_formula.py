"""Formulas that stall from their best constant, or with the curvature of their last step, learn all the same."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy.special import expit, log_ndtr, ndtr

import fastobj as fo
import fastobj.lightgbm
from benches.trial.formulas import PROBLEMS
from benches.trial.shares import LIBRARIES, share_of
from benches.trial.tables import TABLES
from tests.helpers.problems import needs_starts

_random = np.random.default_rng(0)
X, NOISE, HALF = _random.normal(size=(6000, 4)), _random.logistic(size=6000), 3000
MEMBER, BAG = 1.0 * (X[:, 1] > 0), np.arange(len(X)) // 10
COLUMNS = {"member": MEMBER, "bag": BAG, "era": BAG // 20, "cost": np.ones(len(X))}
TRAINING, TEST = ({name: column[part] for name, column in COLUMNS.items()} for part in np.split(np.arange(len(X)), 2))


def new_margins(loss, y, library="XGBoost", rounds=100):
    if library == "XGBoost":
        model = fo.train({"max_depth": 3}, fo.attach(xgb.DMatrix(X[:HALF], y[:HALF]), **TRAINING), rounds, obj=loss)
        return model.predict(xgb.DMatrix(X[HALF:]), output_margin=True)
    dataset = fo.attach(lgb.Dataset(X[:HALF], y[:HALF]), **TRAINING)
    return fo.lightgbm.train({"verbose": -1, "num_leaves": 8}, dataset, rounds, obj=loss).predict(
        X[HALF:], raw_score=True
    )


SIGNAL = 2 * X[:, 0]
AMOUNTS, CLASSES, RARE = SIGNAL + NOISE / 3, 1.0 * (SIGNAL + NOISE > 0), 1.0 * (SIGNAL + NOISE / 5 > 3.3)
# A formula's labels, and margins that are near its best.
LEARNABLE = {
    "trading_profit": (AMOUNTS, 10 * SIGNAL),
    "generalised_entropy": (RARE, 10 * (SIGNAL - 3.3)),
    "ramp": (CLASSES, 10 * SIGNAL),
    "balanced_accuracy": (1.0 * (SIGNAL + NOISE > 2), 10 * (SIGNAL - 1)),
    "sharpe": (AMOUNTS, 10 * SIGNAL),
    "unbiased": (AMOUNTS, SIGNAL),
    "absolute_gap": (1.0 * (SIGNAL + X[:, 1] / 2 + NOISE > 0), SIGNAL),
    "budget": (CLASSES, SIGNAL - 1.5),
    "any_row": (np.repeat(1.0 * (SIGNAL.reshape(-1, 10).max(axis=1) > 3), 10), 2 * (SIGNAL - 3)),
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", LEARNABLE)
def test_it_gains_most_of_what_the_true_signal_does(name, library):
    loss, (y, good) = PROBLEMS[name].loss, LEARNABLE[name]
    start = np.full(HALF, loss.intercept(y[:HALF], row_data=TRAINING))
    at_start, at_best, found = (
        loss.value(y[HALF:], margins, row_data=TEST) for margins in (start, good[HALF:], new_margins(loss, y, library))
    )
    assert at_start - found > 0.8 * (at_start - at_best) > 0


@pytest.mark.any_xgboost
def test_a_start_is_the_best_constant_unless_the_loss_is_flat_there():
    assert PROBLEMS["balanced_accuracy"].loss.intercept(RARE) == 0
    assert abs(PROBLEMS["trading_profit"].loss.intercept(100 * AMOUNTS + 20)) < 1
    assert PROBLEMS["exponential"].loss.intercept(RARE) == pytest.approx(np.log(RARE.mean() / (1 - RARE.mean())) / 2)
    assert PROBLEMS["unbiased"].loss.intercept(np.exp(AMOUNTS)) == pytest.approx(np.exp(AMOUNTS).mean(), rel=1e-5)
    capped = fo.custom_loss(lambda y, prediction: np.abs(np.minimum(prediction, -3) - np.minimum(y, -3)))()
    assert capped.grad_hess(AMOUNTS, capped.intercept(AMOUNTS))[0].any()


@needs_starts
def test_a_bounded_loss_of_classes_learns_a_rare_one():
    y = np.where(X[:, 1] > 2, 2, X[:, 0] > 0)
    loss = fo.custom_loss(link="softmax")(lambda y, prediction: np.sum(np.abs(prediction - y), axis=1))()
    assert np.mean(new_margins(loss, y, rounds=30).argmax(axis=1)[y[HALF:] == 2] == 2) > 0.8


def test_a_stiff_kink_holds_on_the_training_rows_in_every_late_round():
    loss, dtrain = PROBLEMS["budget"].loss, xgb.DMatrix(X, CLASSES)
    model = fo.train({"max_depth": 3}, dtrain, 40, obj=loss)
    assert_allclose([model.predict(dtrain, iteration_range=(0, end)).mean() for end in range(20, 41)], 0.3, atol=0.002)


def test_outside_a_training_of_ours_a_gradient_is_exact():
    margins, dtrain = np.float32(SIGNAL), xgb.DMatrix(X, 1000 * np.abs(AMOUNTS))
    for loss in (fo.Cauchy(), fo.Quantile(link="log"), PROBLEMS["welsch"].loss, PROBLEMS["unbiased"].loss):
        found, exact = loss(margins, dtrain)[0], loss.grad_hess(dtrain.get_label(), margins)[0]
        assert_allclose(found / np.abs(found).max(), exact / np.abs(exact).max(), atol=1e-6)


def tukey(y, prediction):
    return 1 - (1 - np.minimum(np.abs(prediction - y) / 5000, 1) ** 2) ** 3


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "loss",
    [
        fo.Cauchy(),
        2 * fo.Cauchy(),
        fo.custom_loss(tukey)(),
        fo.custom_loss(lambda y, margin: np.log1p((margin - y) ** 2))(),
    ],
    ids=["Cauchy", "a sum", "Tukey", "written"],
)
def test_a_loss_far_narrower_than_its_residuals_learns_prices(loss, library):
    y = 180_000 + 30_000 * AMOUNTS
    assert np.abs(y[HALF:] - new_margins(loss, y, library)).mean() < 1.25 * np.abs(10_000 * NOISE).mean()


def test_smape_on_many_zeros_beats_predicting_zero():
    y, loss = np.random.default_rng(1).poisson(np.exp(SIGNAL + X[:, 1] / 2)), PROBLEMS["smape"].loss
    assert loss.value(y[HALF:], new_margins(loss, y)) < 0.8 * loss.value(y[HALF:], 0)


def test_a_tiny_factor_does_not_keep_a_loss_of_classes_from_learning():
    loss = fo.custom_loss(link="logit")(lambda y, margin: 1e-5 * (np.logaddexp(0, margin) - y * margin))()
    assert fo.Logistic().value(CLASSES[HALF:], new_margins(loss, CLASSES, rounds=20)) < 0.5


@pytest.mark.parametrize(
    "cdf, width, slope",
    [(expit, 1, -1), (ndtr, 3, -np.exp(-(17**2) / 18 - log_ndtr(-17 / 3)) / 3 / (2 * np.pi) ** 0.5)],
)
def test_the_chance_of_a_far_interval_keeps_its_digits(cdf, width, slope):
    cuts = 6 * np.array([-2.5, -0.3, 0.4, 3.0])

    @fo.custom_loss
    def ordered(y, margin):
        low, high = (np.interp(y, np.arange(5), ends) for ends in (np.r_[-50, cuts], np.r_[cuts, 50]))
        return -np.log(cdf((high - margin) / width) - cdf((low - margin) / width))

    assert_allclose(ordered().grad_hess([4], [1.0])[0], slope, rtol=1e-3)
    y = np.digitize(4.5 * SIGNAL + NOISE, cuts)
    assert np.mean(np.digitize(new_margins(ordered(), y, rounds=30), cuts) == y[HALF:]) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("library, seed", [("XGBoost", 0), ("LightGBM", 1)])
def test_a_part_of_the_trial(library, seed):
    names = np.random.default_rng(seed).choice(sorted(PROBLEMS), 7, replace=False)
    shares = {name: share_of(LIBRARIES[library], PROBLEMS[name], TABLES["hotels"]) for name in names}
    assert np.median([*shares.values()]) > 0.97 and min(shares.values()) > 0.8, shares
