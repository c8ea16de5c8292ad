"""The rows that fit a shift are really unseen: in panels, series and copies, in a continued model, and in a fold."""

import json

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
from fastobj._data.cluster import ALONE
from fastobj._training import choosing
from fastobj._training.shifts import some_rows
from tests.helpers.problems import needs_starts
from tests.training.test_unseen_rows import (
    LOSSES,
    NORMAL,
    QUANTILE,
    QUIET,
    covered,
    in_lightgbm,
    in_xgboost,
    margins_of,
)

EARLIER = {in_xgboost: "xgb_model", in_lightgbm: "init_model"}
in_both = pytest.mark.parametrize("train", EARLIER)


def table(n_rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=n_rows)


def panel(n_subjects, seed):
    random, subject = np.random.default_rng(seed), np.repeat(np.arange(n_subjects), 10)
    X = np.c_[random.normal(size=(n_subjects, 4))[subject], random.normal(size=len(subject))]
    return X, X[:, 0] + X[:, 4] + random.normal(size=n_subjects)[subject] + random.normal(size=len(X)) / 2, subject


NEW_X, NEW_Y = table(5000, seed=9)


def coverage_of(loss, model, X=NEW_X, y=NEW_Y):
    return covered(loss, margins_of(model, X), y)


def reloaded(model):
    if isinstance(model, lgb.Booster):
        return lgb.Booster(model_str=model.model_to_string())
    return xgb.Booster(model_file=model.save_raw())


@given(st.integers(1, 5000), st.floats(0, 1 / 3), st.integers(0, 99), st.none() | st.integers(1, 300))
def test_runs_have_their_share_of_the_rows(count, share, seed, n_runs):
    rows = choosing.runs(count, share, seed, n_runs)
    assert len(rows) == round(share * count) and np.isin(rows, np.arange(count)).all()
    assert (np.diff(rows) > 0).all() and np.sum(np.diff(rows) > 1) < (n_runs or 6)


ORDERS = {
    "shuffled": lambda rows, y, random: random.permutation(rows.repeat(3)),
    "end to end": lambda rows, y, random: np.tile(rows, 3),
    "side by side": lambda rows, y, random: rows.repeat(3),
    "drawn with replacement": lambda rows, y, random: random.choice(rows, 3 * len(rows)),
    "sorted by label": lambda rows, y, random: np.argsort(y).repeat(3),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@in_both
def test_copies_of_a_row_stay_together(train, loss, order):
    X, y = table(1500)
    rows = ORDERS[order](np.arange(len(y)), y, np.random.default_rng(0))
    held = choosing.runs_and_copies(y[rows].astype("float32"), 0.15, 0, ALONE)
    assert np.isin(rows[held], np.delete(rows, held)).mean() < 0.03 and 0.12 < len(held) / len(rows) < 0.18
    assert 0.85 < coverage_of(loss, train(loss, {}, 60, (X[rows], y[rows]))) < 0.95


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("named_by", ["nothing", "qid", "group", "a column"])
def test_a_panel_covers_new_subjects(loss, named_by):
    def coverage(seed):
        X, y, subject = panel(300, seed)
        scattered = np.random.default_rng(seed).permutation(len(y))
        data = {
            "nothing": lambda: xgb.DMatrix(X, y),
            "qid": lambda: xgb.DMatrix(X, y, qid=subject),
            "group": lambda: lgb.Dataset(X, y, group=np.bincount(subject)),
            "a column": lambda: fo.attach(xgb.DMatrix(X[scattered], y[scattered]), qid=subject[scattered]),
        }[named_by]()
        train, params = (fo.lightgbm.train, QUIET) if named_by == "group" else (fo.train, {})
        return coverage_of(loss, train(params, data, 60, obj=loss), *panel(500, seed=9)[:2])

    assert 0.85 < np.mean([coverage(seed) for seed in range(5)]) < 0.95


@needs_starts
def test_a_series_with_a_wandering_level_covers_the_following_days():
    def coverage(seed):
        random = np.random.default_rng(seed)
        X = np.c_[np.repeat(np.arange(400), 10), random.normal(size=4000)]
        y = X[:, 1] + np.repeat(random.normal(size=80), 50) + random.normal(size=4000) / 2
        return coverage_of(NORMAL, in_xgboost(NORMAL, {}, 100, (X[:3000], y[:3000])), X[3000:], y[3000:])

    assert np.mean([coverage(seed) for seed in range(5)]) > 0.8


@in_both
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("rows, n_held", [(slice(2000), 300), (slice(3000), 450), (slice(2000, None), 300)])
def test_a_loaded_model_goes_on_with_its_own_rows_or_with_new_ones(train, loss, rows, n_held):
    X, y = table(4000)
    first = reloaded(train(loss, {"seed": 42}, 60, (X[:2000], y[:2000])))
    second = train(loss, {}, 10, (X[rows], y[rows]), **{EARLIER[train]: first})
    assert (fo.held_back(second)["seed"], fo.held_back(second)["rows"]) == (42, n_held)
    assert 0.86 < coverage_of(loss, second) < 0.94


@in_both
@pytest.mark.parametrize("rows", [np.arange(2000)[::-1], np.arange(1000, 3000)], ids=["reordered", "a moving window"])
def test_rows_that_its_trees_may_have_seen_are_refused_unless_others_are_watched(train, rows):
    X, y = table(4000)
    earlier = {EARLIER[train]: train(QUANTILE, {}, 60, (X[:2000], y[:2000]))}
    with pytest.raises(ValueError, match="may have seen any of these.*stop early on other rows"):
        train(QUANTILE, {}, 5, (X[rows], y[rows]), **earlier)
    if train is in_xgboost:
        stopping = {"evals": [(xgb.DMatrix(X[3000:], y[3000:]), "valid")], "early_stopping_rounds": 5}
    else:
        stopping = {
            "valid_sets": [lgb.Dataset(X[3000:], y[3000:])],
            "callbacks": [lgb.early_stopping(5, verbose=False)],
        }
    assert 0.87 < coverage_of(QUANTILE, train(QUANTILE, {}, 5, (X[rows], y[rows]), **earlier, **stopping)) < 0.93


def test_the_rows_of_a_model_that_the_library_alone_has_grown_are_not_unseen():
    data = table(2000)
    grown = xgb.train({}, xgb.DMatrix(*data), 5, xgb_model=in_xgboost(QUANTILE, {}, 5, data))
    assert fo.held_back(grown) is None
    with pytest.raises(ValueError, match="may have seen any of these"):
        in_xgboost(QUANTILE, {}, 5, data, xgb_model=grown)


def test_a_stored_model_that_notes_its_seed_alone_goes_on_with_those_rows():
    """As release 0.3 wrote it, with a random sample held back."""
    (X, y), held = table(2000), some_rows(2000, 0.15, 7)
    weight = ~np.isin(np.arange(len(y)), held)
    stored = fo.train({}, xgb.DMatrix(X, y, weight=weight), 60, obj=QUANTILE.replace(fit_shift=False))
    report = {"rows": 300, "of": 2000, "seed": 7, "rounds": 60, "shift": [0.0]}
    stored.set_attr(fastobj_held_back=json.dumps(report), fastobj_loss=json.dumps(QUANTILE.to_dict()))
    continued = in_xgboost(QUANTILE, {}, 5, (X, y), xgb_model=stored)
    assert np.mean(y[held] <= margins_of(continued, X[held])) == pytest.approx(0.9, abs=0.01)
    assert 0.86 < coverage_of(QUANTILE, continued) < 0.94
    with pytest.raises(ValueError, match="may have seen any of these"):
        in_xgboost(QUANTILE, {}, 5, (X[:1900], y[:1900]), xgb_model=stored)


def test_an_estimator_that_is_loaded_keeps_its_seed(tmp_path):
    X, y = table(3000)
    fo.XGBRegressor(objective=QUANTILE, random_state=42).fit(X, y).save_model(tmp_path / "model.json")
    model = fo.XGBRegressor(n_estimators=10)
    model.load_model(tmp_path / "model.json")
    model.fit(X, y, xgb_model=model.get_booster())
    assert fo.held_back(model)["seed"] == 42 and 0.87 < coverage_of(QUANTILE, model) < 0.93


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_no_fold_is_fitted_to_its_test_rows(loss):
    def models(y):
        stopping = {"early_stopping_rounds": 9, "return_models": True, "folds": folds}
        ours = fo.cv({"eta": 0.1}, xgb.DMatrix(X, y), 3, obj=loss, **stopping)[1][0].model
        stopping = {"callbacks": [lgb.early_stopping(9, verbose=False)], "return_cvbooster": True, "folds": folds}
        theirs = fo.lightgbm.cv(QUIET, lgb.Dataset(X, y), 3, obj=loss, **stopping)["cvbooster"].boosters[0]
        return [margins_of(model, X) for model in (ours, theirs)]

    (X, y), folds = table(2000), [(np.arange(1500), np.arange(1500, 2000))]
    assert_array_equal(models(y), models(np.r_[y[:1500], 1.2 * y[1500:]]))


def test_a_far_tail_of_a_small_table_keeps_its_shift():
    loss = fo.Quantile(alpha=0.99)
    assert np.mean([coverage_of(loss, in_xgboost(loss, {}, 100, table(1900, seed))) for seed in range(3)]) > 0.975


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_one_heavy_row_that_is_held_back_weighs_as_the_others(loss):
    (X, y), weight = table(3000), np.ones(3000)
    y[-1], weight[-1] = y[-1] + 3, 100
    plain, heavy = (fo.train({}, xgb.DMatrix(X, y, weight=one), 20, obj=loss) for one in (None, weight))
    assert_allclose(coverage_of(loss, heavy), coverage_of(loss, plain), atol=0.015)


@needs_starts
@in_both
@pytest.mark.parametrize("row", [5, -1], ids=["trained on", "held back"])
def test_a_label_with_three_zeros_too_many_is_named(train, row):
    X, y = table(1000)
    y = 40 + 5 * y
    y[row] = 45_000
    with pytest.raises(ValueError, match="the label 45000 is far from the others.*StudentT"):
        train(NORMAL, {}, 60, (X, y))
