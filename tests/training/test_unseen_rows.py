"""Quantiles and intervals cover new rows, with or without a validation set, in every entry point."""

import itertools
import pickle
from functools import partial

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastobj as fo
from fastobj import distributions
from fastobj._data.cluster import ALONE
from fastobj._model import ranges
from fastobj._training import choosing
from fastobj._training.far_labels import are_far
from fastobj.metrics import Coverage, Pinball
from tests.fitting.test_real_data import time_to_landing
from tests.helpers import families
from tests.helpers.problems import needs_starts
from tests.helpers.references import XGBOOST

QUANTILE, NORMAL, QUIET = fo.Quantile(alpha=0.9), distributions.Normal(), {"verbose": -1, "num_threads": 1}
LOSSES = [QUANTILE, pytest.param(NORMAL, marks=needs_starts)]
_random = np.random.default_rng(0)
_X = _random.normal(size=(12_000, 4)).astype("float32")
_Y = (_X[:, 0] + np.exp(_X[:, 1] / 2) * _random.normal(size=len(_X))).astype("float32")
(X, VALID_X, NEW_X), (Y, VALID_Y, NEW_Y) = (np.split(column, [4000, 6000]) for column in (_X, _Y))


def margins_of(model, features=NEW_X):
    if isinstance(model, lgb.Booster | lgb.LGBMModel):
        return model.predict(features, raw_score=True)
    return model.predict(xgb.DMatrix(features) if isinstance(model, xgb.Booster) else features, output_margin=True)


def covered(loss, margins, y=NEW_Y):
    return np.mean(y <= margins) if isinstance(loss, fo.Quantile) else Coverage()(y, loss.distribution(margins))


def held_back_of(n_rows, seed=0):
    """If no label comes twice."""
    return choosing.runs(n_rows, 0.15, seed)


def without_shift(loss):
    return loss.replace(**{"fit_shift" if isinstance(loss, fo.Quantile) else "fit_spread": False})


def in_xgboost(loss, params=None, rounds=60, data=(X, Y), train=fo.train, **options):
    return train(params or {}, xgb.DMatrix(*data), rounds, obj=loss, verbose_eval=False, **options)


def in_lightgbm(loss, params=None, rounds=60, data=(X, Y), **options):
    return fo.lightgbm.train(QUIET | {"eta": 0.3} | (params or {}), lgb.Dataset(*data), rounds, obj=loss, **options)


def as_objective(loss):
    """What LightGBM's own functions need to be told."""
    return QUIET | {"eta": 0.3, "objective": loss, "num_class": len(getattr(loss, "outputs", [0]))}


class Folds(xgb.callback.TrainingCallback):
    def after_training(self, model):
        self.first = model.cvfolds[0].bst
        return model


def in_xgboosts_cv(loss):
    xgb.cv({}, xgb.DMatrix(X, Y), 60, obj=loss, callbacks=[folds := Folds()])
    return folds.first


FOLDS = {"nfold": 3, "stratified": False, "return_cvbooster": True}
ROUTES = {
    "train": in_xgboost,
    "cv": lambda loss: fo.cv({}, xgb.DMatrix(X, Y), 60, obj=loss, return_models=True)[1][0].model,
    "XGBRegressor": lambda loss: fo.XGBRegressor(objective=loss, n_estimators=60).fit(X, Y),
    "xgboost.train": partial(in_xgboost, train=xgb.train),
    "xgboost.cv": in_xgboosts_cv,
    "xgboost.XGBRegressor": lambda loss: xgb.XGBRegressor(objective=loss, n_estimators=60).fit(X, Y),
    "LightGBM train": in_lightgbm,
    "LightGBM cv": lambda loss: fo.lightgbm.cv(as_objective(loss), lgb.Dataset(X, Y), 60, **FOLDS)[
        "cvbooster"
    ].boosters[0],
    "LGBMRegressor": lambda loss: fo.lightgbm.LGBMRegressor(objective=loss, learning_rate=0.3, verbose=-1).fit(X, Y),
    "lightgbm.train": lambda loss: lgb.train(as_objective(loss), lgb.Dataset(X, Y), 60),
    "lightgbm.cv": lambda loss: lgb.cv(as_objective(loss), lgb.Dataset(X, Y), 60, **FOLDS)["cvbooster"].boosters[0],
}


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
# LightGBM 4.6 makes up names for its features, which scikit-learn then misses.
@pytest.mark.filterwarnings("error", "ignore:X does not have valid feature names")
def test_with_no_validation_set_new_rows_are_covered(route, loss):
    if route == "xgboost.XGBRegressor" and loss is NORMAL:
        with pytest.raises(ValueError, match="Use fastobj.XGBRegressor"):
            ROUTES[route](loss)
        return
    model, plain = ROUTES[route](loss), ROUTES[route](without_shift(loss))
    assert covered(loss, margins_of(plain)) < 0.865 < covered(loss, margins_of(model)) < 0.935
    report = fo.held_back(model)
    # One label is far. It falls in a run of the whole table, and in none of the first fold.
    n_far = loss is NORMAL and "cv" not in route
    assert report["rows"] == round(0.15 * report["of"]) - n_far and fo.held_back(plain) is None


@pytest.mark.parametrize(
    "train, params",
    [
        (in_xgboost, {"booster": "dart", "rate_drop": 0.1}),
        (in_xgboost, {"booster": "gblinear"}),
        (in_xgboost, {"tree_method": "approx", "subsample": 0.7}),
        (in_xgboost, {"tree_method": "exact", "num_parallel_tree": 2}),
        (in_xgboost, {"multi_strategy": "multi_output_tree"}),
        (in_xgboost, {"base_score": 1.0}),
        (in_lightgbm, {"boosting": "dart"}),
        (in_lightgbm, {"data_sample_strategy": "goss"}),
        (in_lightgbm, {"linear_tree": True, "bagging_fraction": 0.7, "bagging_freq": 1}),
    ],
)
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_every_kind_of_booster_is_shifted(train, params, loss):
    assert 0.87 < covered(loss, margins_of(train(loss, params, 30))) < 0.935


@pytest.mark.slow
@needs_starts
@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize(
    "loss", [QUANTILE, NORMAL, distributions.StudentT(), distributions.LogNormal(), distributions.Gamma()], ids=repr
)
def test_on_a_real_table_with_a_long_tail(train, loss):
    features, y = time_to_landing(10_000)
    model = train(loss, {"eta": 0.3}, 100, (features[:8000], y[:8000]))
    low, high = (0.88, 0.92) if loss is QUANTILE else (0.85, 0.96)
    assert low < covered(loss, margins_of(model, features[8000:]), y[8000:]) < high


@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_the_seed_chooses_the_rows_and_no_tree_sees_them(train, loss):
    first, again, other = (train(loss, {"seed": seed}, 5) for seed in (1, 1, 2))
    assert_array_equal(margins_of(first), margins_of(again))
    assert not np.allclose(margins_of(first), margins_of(other), atol=0.01)
    held = held_back_of(len(Y), seed=1)
    changed = Y.copy()
    changed[held] = Y[held[::-1]]
    shuffled = train(loss, {"seed": 1}, 1, (X, changed))
    moved = margins_of(shuffled) - margins_of(train(loss, {"seed": 1}, 1))
    assert np.abs(moved).max() > 0.01 and np.ptp(moved, axis=0).max() < 1e-4


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_the_report_is_saved_with_the_model(loss, tmp_path):
    ours, theirs = in_xgboost(loss, {"seed": 7}), in_lightgbm(loss, {"seed": 7})
    ours.save_model(tmp_path / "model.json")
    theirs.save_model(tmp_path / "model.txt")
    reloaded = xgb.Booster(model_file=tmp_path / "model.json"), lgb.Booster(model_file=tmp_path / "model.txt")
    for model, saved, n_rounds in zip(
        (ours, theirs), reloaded, (ours.num_boosted_rounds(), theirs.current_iteration()), strict=True
    ):
        report = fo.held_back(model)
        assert report == {"rows": 600, "of": 4000, "seed": 7, "rounds": n_rounds, "shift": report["shift"]}
        assert report == fo.held_back(saved) == fo.held_back(pickle.loads(pickle.dumps(model)))
        assert (n_rounds < 60) == (loss is NORMAL) and report["shift"][-1] > 0
        assert_array_equal(margins_of(saved), margins_of(model))
    with pytest.raises(TypeError, match="a booster or a fitted estimator"):
        fo.held_back(loss)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_with_early_stopping_the_model_ends_at_its_best_round_and_has_every_row(loss):
    log, valid = {}, xgb.DMatrix(VALID_X, VALID_Y)
    ours = in_xgboost(loss, {}, 500, evals=[(valid, "valid")], early_stopping_rounds=50, evals_result=log)
    stopping = {"valid_sets": [lgb.Dataset(VALID_X, VALID_Y)], "callbacks": [lgb.early_stopping(50, verbose=False)]}
    theirs = in_lightgbm(loss, {}, 500, **stopping)
    assert ours.num_boosted_rounds() == ours.best_iteration + 1 == len(*log["valid"].values()) - 50
    assert theirs.current_iteration() == theirs.best_iteration
    for model, best in ((ours, ours.best_score), (theirs, *theirs.best_score["valid_0"].values())):
        assert loss.value(VALID_Y, margins_of(model, VALID_X)) == pytest.approx(best, rel=1e-5)
        assert 0.88 < covered(loss, margins_of(model)) < 0.93 and fo.held_back(model) is None


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_stopping_on_a_copy_of_the_training_set_holds_rows_back(loss):
    model = in_xgboost(loss, evals=[(xgb.DMatrix(X, Y), "valid")], early_stopping_rounds=5)
    assert fo.held_back(model)["rows"] == (599 if loss is NORMAL else 600)  # a distribution trains on one far label
    assert 0.87 < covered(loss, margins_of(model)) < 0.935


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_the_last_entry_of_the_log_is_that_of_the_model(loss):
    ours, theirs = {}, {}
    models = [
        in_xgboost(loss, evals=[(xgb.DMatrix(VALID_X, VALID_Y), "valid")], evals_result=ours),
        in_lightgbm(loss, valid_sets=[lgb.Dataset(VALID_X, VALID_Y)], callbacks=[lgb.record_evaluation(theirs)]),
    ]
    for model, log in zip(models, (ours["valid"], theirs["valid_0"]), strict=True):
        (values,) = log.values()
        assert values[-1] == pytest.approx(loss.value(VALID_Y, margins_of(model, VALID_X)), rel=1e-5)


@pytest.mark.parametrize("loss", [QUANTILE, NORMAL], ids=repr)
def test_a_lightgbm_callback_of_the_users_may_end_the_training(loss):
    def out_of_time(env):
        if env.iteration == 12:
            raise lgb.callback.EarlyStopException(env.iteration, [])

    data = partial(lgb.Dataset, X, Y)
    for train, boosting in itertools.product((fo.lightgbm.train, lgb.train), ("gbdt", "dart")):
        params = as_objective(loss) | {"boosting": boosting}
        model, planned = train(params, data(), 60, callbacks=[out_of_time]), train(params, data(), 13)
        assert_allclose(margins_of(model), margins_of(planned), atol=1e-3)


@needs_starts
@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
def test_rows_that_are_held_back_do_not_pass_for_gradients_that_vary(train):
    assert_allclose(margins_of(train(NORMAL, {}, 3, (X, np.ones(len(X)))))[:, 0], 1)


def test_xgboosts_own_metrics_see_the_shift():
    log, evals = {}, [(xgb.DMatrix(VALID_X, VALID_Y), "valid")]
    model = in_xgboost(QUANTILE, {"eval_metric": ["mae", "quantile"]}, evals=evals, evals_result=log)
    found = margins_of(model, VALID_X)
    assert log["valid"]["mae"][-1] == pytest.approx(np.abs(found - VALID_Y).mean(), rel=1e-5)
    assert log["valid"]["quantile"][-1] == pytest.approx(Pinball(alpha=0.9)(VALID_Y, found), rel=1e-5)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_a_continued_model_is_shifted_anew(loss):
    for train, earlier in ((in_xgboost, "xgb_model"), (in_lightgbm, "init_model")):
        first = train(loss, {}, 3)
        second = train(loss, {}, 40, **{earlier: first})
        assert fo.held_back(second)["rounds"] > 3 and 0.87 < covered(loss, margins_of(second)) < 0.935
        assert loss.value(NEW_Y, margins_of(second)) < loss.value(NEW_Y, margins_of(first))
        assert fo.held_back(train(without_shift(loss), {}, 1, **{earlier: first})) is None


def test_lightgbms_folds_of_a_continued_model_end_at_their_best_round():
    first, data = in_lightgbm(QUANTILE, {}, 30, (VALID_X, VALID_Y)), lgb.Dataset(X, Y, free_raw_data=False)
    results = fo.lightgbm.cv(as_objective(QUANTILE) | {"n_iter_no_change": 3}, data, 50, init_model=first, **FOLDS)
    logged, values = results["valid Quantile-mean"], []
    for booster in results["cvbooster"].boosters:
        rows = booster.valid_sets[0].used_indices
        values.append(QUANTILE.value(Y[rows], booster.predict(X[rows])))
        assert booster.current_iteration() == booster.best_iteration == 30 + len(logged)
    assert logged[-1] == pytest.approx(np.mean(values), rel=1e-5)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_beside_margins_of_the_users_own(loss):
    def known(features):
        return np.column_stack([3 * features[:, 2], 0 * features[:, 2]]) if loss is NORMAL else 3 * features[:, 2]

    y, new_y = Y + 3 * X[:, 2], NEW_Y + 3 * NEW_X[:, 2]
    with_margin = fo.train({}, xgb.DMatrix(X, y, base_margin=known(X)), 40, obj=loss)
    with_score = fo.lightgbm.train(QUIET, lgb.Dataset(X, y, init_score=known(X)), 100, obj=loss)
    with_offset = fo.train({}, fo.attach(xgb.DMatrix(X, y), known=3 * X[:, 2]), 40, obj=loss.with_offset("known"))
    for margins in (
        with_margin.predict(xgb.DMatrix(NEW_X, base_margin=known(NEW_X))),
        margins_of(with_score) + known(NEW_X),
        margins_of(with_offset) + known(NEW_X),
    ):
        assert 0.87 < covered(loss, margins, new_y) < 0.935


def test_rows_count_by_their_weights_and_those_with_none_are_not_chosen():
    weight = np.select([np.arange(len(Y)) % 4 == 0, np.arange(len(Y)) % 4 == 1], [0, 1e-3], 1)
    model = fo.train({}, xgb.DMatrix(X, np.where(weight < 1, 50, Y), weight=weight), 40, obj=QUANTILE)
    assert fo.held_back(model)["rows"] == 450 and 0.86 < covered(QUANTILE, margins_of(model)) < 0.94


@pytest.mark.parametrize("alpha, n_rows", [(0.5, 4000), (0.4, 4000), (0.9, 14)])
def test_a_quantile_near_the_median_or_of_a_tiny_table_holds_none_back(alpha, n_rows):
    loss, data = fo.Quantile(alpha=alpha), (X[:n_rows], Y[:n_rows])
    model = in_xgboost(loss, {}, 5, data)
    assert fo.held_back(model) is None
    assert_array_equal(margins_of(model), margins_of(in_xgboost(without_shift(loss), {}, 5, data)))


@needs_starts
def test_a_small_table_gives_up_more_rows_and_a_tiny_one_is_refused():
    assert [fo.held_back(in_xgboost(NORMAL, {}, 5, (X[:n], Y[:n])))["rows"] for n in (15, 60, 150)] == [5, 20, 30]
    with pytest.raises(ValueError, match="14 rows are too few.*fit_spread=False"):
        in_xgboost(NORMAL, {}, 5, (X[:14], Y[:14]))


@needs_starts
@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
def test_counts_stop_when_the_held_back_rows_stop_gaining(train):
    counts = np.random.default_rng(1).negative_binomial(2, 2 / (2 + np.exp(1 + _X[:, 0] / 2)))
    loss = distributions.NegativeBinomial()
    model, plain = (train(one, {}, 100, (X, counts[: len(X)])) for one in (loss, loss.replace(hold_back=False)))
    ours, theirs = (loss.value(counts[-len(NEW_X) :], margins_of(one)) for one in (model, plain))
    assert fo.held_back(model)["shift"] == [0, 0] and fo.held_back(model)["rounds"] < 50 and ours < theirs - 0.1


@pytest.mark.parametrize("alpha", [0.9, 0.99])
def test_a_tail_is_learnt_about_as_fast_as_by_lightgbms_built_in(alpha):
    random = np.random.default_rng(0)
    features = random.normal(size=(12_000, 5))
    y = 1000 * np.exp(features[:, 0] + 0.5 * features[:, 1] + 0.1 * random.normal(size=12_000))
    loss, trees, data = fo.Quantile(alpha=alpha), {"eta": 0.1, "max_depth": 4}, (features[:8000], y[:8000])
    built_in = in_lightgbm(None, trees | {"objective": "quantile", "alpha": alpha}, 100, data)

    def value_of(model):
        return loss.value(y[8000:], margins_of(model, features[8000:]))

    # It matters which of the largest labels happen to be held back.
    theirs, seeds = value_of(built_in), [trees | {"seed": seed} for seed in range(5)]
    ours = [np.mean([value_of(train(loss, one, 100, data)) for one in seeds]) for train in (in_xgboost, in_lightgbm)]
    assert max(ours) < 1.2 * theirs
    if XGBOOST >= (3, 5):  # a few rows decide a tail, and earlier versions bin them otherwise
        assert ours[0] < 1.15 * theirs


@pytest.mark.slow
@pytest.mark.parametrize("alpha, bound", [(0.05, 1.05), (0.5, 1.05), (0.9, 1.05), (0.99, 1.2)])
def test_on_a_real_table_the_pinball_loss_is_about_that_of_lightgbms_built_in(alpha, bound):
    (features, y), loss = time_to_landing(10_000), fo.Quantile(alpha=alpha)
    data, gentle = (features[:8000], y[:8000]), {"eta": 0.1}
    built_in = in_lightgbm(None, gentle | {"objective": "quantile", "alpha": alpha}, 100, data)
    models = [built_in, in_xgboost(loss, gentle, 100, data), in_lightgbm(loss, gentle, 100, data)]
    theirs, *ours = (loss.value(y[8000:], margins_of(model, features[8000:])) for model in models)
    assert max(ours) < bound * theirs


@pytest.mark.parametrize(
    "regressor",
    [pytest.param(fo.XGBRegressor, marks=families.needs_quantiles), partial(fo.lightgbm.LGBMRegressor, verbose=-1)],
)
def test_several_quantiles_never_cross_and_two_of_them_cover(regressor):
    loss = fo.Quantile(alpha=(0.05, 0.45, 0.5, 0.55, 0.95))
    model = regressor(objective=loss).fit(X, Y)
    quantiles = model.predict(NEW_X)
    share = np.mean((quantiles[:, 0] <= NEW_Y) & (quantiles[:, -1] >= NEW_Y))
    assert (np.diff(quantiles) >= 0).all() and 0.87 < share < 0.93
    assert Coverage()(NEW_Y, quantiles[:, [0, -1]]) == pytest.approx(share)
    assert loss.metric(Coverage())(NEW_Y, margins_of(model)) == pytest.approx(share, abs=1e-3)
    assert Coverage().scorer()(model, NEW_X, NEW_Y) == pytest.approx(-abs(share - 0.9), abs=1e-3)
    with pytest.raises(ValueError, match="no two of the quantiles"):
        loss.metric(Coverage(level=0.8))


@needs_starts
@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize("loss", [NORMAL, distributions.StudentT(), distributions.Gamma()], ids=repr)
@pytest.mark.parametrize("share", [0.1, 0.6])
def test_a_list_price_is_covered_or_named(train, loss, share):
    random = np.random.default_rng(1)
    y = np.where(random.random(len(_X)) < share, 200, 200 + 20 * _X[:, 0] + 10 * random.normal(size=len(_X)))
    try:
        model = train(loss, {"eta": 0.1, "max_depth": 4}, 300, (X, y[: len(X)]))
    except ValueError as error:
        assert "of the rows have the label 200" in str(error) and share > 0.5 and loss == distributions.StudentT()
    else:
        assert 0.86 < covered(loss, margins_of(model), y[-len(NEW_X) :]) < 0.96


@needs_starts
@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
def test_a_spread_that_has_collapsed_is_refused(train):
    y = np.where(np.arange(len(Y)) % 5, 200, 200 + 20 * Y)
    with pytest.raises(ValueError, match="of the rows have the label 200.*Use Quantile"):
        train(distributions.StudentT(), {}, 100, (X, y))


def test_a_lightgbm_model_that_ends_in_the_spreads_turn_keeps_its_constraints():
    def stop(env):
        if env.iteration == 3:
            raise lgb.callback.EarlyStopException(env.iteration, [])

    model = in_lightgbm(NORMAL, {"monotone_constraints": [1, 0, 0, 0]}, callbacks=[stop])
    assert model.params["monotone_constraints"] == [1, 0, 0, 0]
    assert "[monotone_constraints: 1,0,0,0]" in model.model_to_string()


@needs_starts
@pytest.mark.parametrize("train, signs", [(in_xgboost, "(1,0)"), (in_xgboost, (1, 0)), (in_lightgbm, [1, 0])])
def test_a_monotone_constraint_binds_the_mean_and_leaves_the_spread_free(train, signs):
    features = np.random.default_rng(0).uniform(-2, 2, size=(6000, 2))
    y = stats.norm(features[:, 0] + np.sin(6 * features[:, 0]) / 3, np.exp(-0.6 * features[:, 0])).rvs(random_state=0)
    model = train(NORMAL, {"monotone_constraints": signs, "max_depth": 3}, 100, (features, y))
    mean, log_std = margins_of(model, np.column_stack([np.linspace(-1.8, 1.8, 200), np.zeros(200)])).T
    assert (np.diff(mean) >= -1e-6).all()
    assert_allclose([mean[-1] - mean[0], log_std[-1] - log_std[0]], [3, -2], atol=0.6)


@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize("alpha, n_rows", [(0.99, 2200), (0.01, 2200), (0.9, 220)])
def test_outliers_that_happen_to_be_held_back_do_not_place_a_quantile(train, alpha, n_rows):
    """Three labels lie beyond the quantile there. Of all rows, four outliers fill less than a fifth of the tail."""
    loss, y = fo.Quantile(alpha=alpha), Y[:n_rows].copy()
    clean = train(loss, {"eta": 0.1, "seed": 0}, 60, (X[:n_rows], y))
    y[held_back_of(n_rows)[:4]] = 999_999 * np.sign(alpha - 0.5)
    spoilt = train(loss, {"eta": 0.1, "seed": 0}, 60, (X[:n_rows], y))
    assert loss.value(NEW_Y, margins_of(spoilt)) < 2 * loss.value(NEW_Y, margins_of(clean))


@pytest.mark.parametrize("weight", [None, np.tile([1, 2], 1000)], ids=["plain", "weighted"])
def test_far_labels_place_a_quantile_only_if_they_clearly_fill_its_tail(weight):
    def shifted_by(n_far):
        valid = xgb.DMatrix(VALID_X, np.where(np.arange(len(VALID_Y)) < n_far, 1e6, VALID_Y), weight=weight)
        return np.median(margins_of(in_xgboost(QUANTILE, {}, 3, evals=[(valid, "valid")], early_stopping_rounds=5)))

    assert shifted_by(205) < 20 and shifted_by(250) == pytest.approx(1e6, rel=1e-3)


def test_one_heavy_outlier_that_is_held_back_does_not_place_a_quantile():
    y, weight, row = Y.copy(), np.ones(len(Y)), held_back_of(len(Y))[0]
    y[row], weight[row] = 999_999, 200
    assert np.median(margins_of(fo.train({}, xgb.DMatrix(X, y, weight=weight), 10, obj=QUANTILE))) < 20


@needs_starts
@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize(
    "loss, factor",
    [
        (NORMAL, 100),
        (NORMAL, -100),
        (distributions.Gamma(), 100),
        (distributions.LogNormal(), 1e-6),
        (distributions.NegativeBinomial(), 100),
    ],
    ids=repr,
)
def test_one_mistyped_label_is_never_held_back(train, loss, factor):
    y = np.random.default_rng(1).poisson(np.exp(4 + _X[:, 0] / 4)).astype(float)
    spoilt = y[: len(X)].copy()
    spoilt[-1] *= factor
    drawn = choosing.runs_and_copies(spoilt.astype("float32"), 0.15, 0, ALONE)
    model = train(loss, {"seed": 0}, 60, (X, spoilt))
    far = are_far(spoilt[drawn], spoilt, loss._labels)
    assert far.any() and fo.held_back(model)["rows"] == len(drawn) - far.sum()
    # Unlike a held-back label, it shapes the trees.
    halved = np.r_[spoilt[:-1], spoilt[-1] // 2 if factor > 1 else spoilt[-1] / 2]
    first, other = (margins_of(train(loss, {"seed": 0}, 3, (X, labels)), X) for labels in (spoilt, halved))
    assert np.ptp(first - other, axis=0).max() > 1e-3
    assert 0.85 < covered(loss, margins_of(model), y[-len(NEW_X) :]) < 0.96
    # A normal forecast that trains on the label is up to a fifth wider, by the seed.
    if loss is not NORMAL:

        def width(labels, seed):
            low, high = loss.distribution(margins_of(train(loss, {"seed": seed}, 60, (X, labels)))).interval(0.9)
            return np.median(high - low)

        clean, places = y[: len(X)], np.arange(len(X))
        ratios = [width(np.where(places == row, factor, 1) * clean, row) / width(clean, row) for row in places[-5:]]
        assert np.mean(ratios) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "allowed, labels, far",
    [
        (ranges.FINITE, np.linspace(-1, 1, 999), [-3, 3, 1e30]),
        (ranges.POSITIVE, np.linspace(1, 3, 999), [0.2, 1e-30, 5]),
        (ranges.STRICT_PROBABILITY, np.linspace(0.05, 0.95, 999), [1e-5, 1 - 1e-5]),
        (ranges.NON_NEGATIVE, np.r_[np.zeros(50_000), np.linspace(1000, 2000, 200)], [1, 5000]),
        (ranges.FINITE, np.array([1, 1, 1, 5]), []),
    ],
    ids=["any number", "amounts", "shares", "rare claims", "too few to say"],
)
@pytest.mark.filterwarnings("error")
def test_which_labels_are_far(allowed, labels, far):
    both = np.r_[labels, far]
    assert both[are_far(both, both, allowed)].tolist() == far


@needs_starts
def test_a_watched_label_that_widens_every_interval_is_named():
    spoilt = np.r_[5000, VALID_Y[1:]]

    def stopped_in_xgboost(loss, weight=None):
        return in_xgboost(loss, evals=[(xgb.DMatrix(VALID_X, spoilt, weight=weight), "v")], early_stopping_rounds=5)

    def stopped_in_lightgbm(loss):
        return in_lightgbm(loss, {"early_stopping_round": 5}, valid_sets=[lgb.Dataset(VALID_X, spoilt)])

    for stopped in (stopped_in_xgboost, stopped_in_lightgbm):
        with pytest.raises(ValueError, match="the label 5000 is far from the others.*StudentT"):
            stopped(NORMAL)
        assert 0.87 < covered(distributions.StudentT(), margins_of(stopped(distributions.StudentT()))) < 0.93
    assert 0.87 < covered(NORMAL, margins_of(stopped_in_xgboost(NORMAL, weight=spoilt < 5000))) < 0.93


@needs_starts
@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize("n_sentinels", [1, 40])
def test_sentinels_that_have_ruined_a_normal_forecast_are_named(train, n_sentinels):
    spoilt = np.where(np.arange(len(Y)) < n_sentinels, 999_999, Y)
    with pytest.raises(ValueError, match="the label 999999 is far from the others.*StudentT"):
        train(NORMAL, {}, 60, (X, spoilt))
    loss = distributions.StudentT()
    assert 0.85 < covered(loss, margins_of(train(loss, {}, 60, (X, spoilt)))) < 0.96
