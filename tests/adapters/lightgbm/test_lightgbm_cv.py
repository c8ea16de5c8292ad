import lightgbm as lgb
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold

import fastobj as fo
from fastobj import metrics as m
from tests.adapters.lightgbm.test_lightgbm import PARAMS, dataset
from tests.helpers.problems import WEIGHTS, X, labels

pytestmark = pytest.mark.any_xgboost

QID = np.arange(len(X)) // 20


def folds_of(results):
    return [(booster, np.array(booster.valid_sets[0].used_indices)) for booster in results["cvbooster"].boosters]


@pytest.mark.parametrize(
    "loss, objective, kind, metrics",
    [(fo.SquaredError(), "regression", "real", ["l1", "l2"]), (fo.Logistic(), "binary", "binary", ["auc", "binary"])],
)
def test_matches_the_built_in_fold_by_fold(loss, objective, kind, metrics):
    options = {"nfold": 3, "metrics": metrics, "seed": 4, "eval_train_metric": True, "return_cvbooster": True}
    ours = fo.lightgbm.cv(PARAMS, dataset(kind), 8, obj=loss, **options)
    theirs = lgb.cv(PARAMS | {"objective": objective}, dataset(kind), 8, stratified=kind == "binary", **options)
    assert_allclose(ours.pop("cvbooster").predict(X), theirs.pop("cvbooster").predict(X), atol=1e-4)
    assert ours.keys() == theirs.keys() and len(ours) == 8
    assert_allclose([ours[name] for name in theirs], list(theirs.values()), atol=1e-5)


def test_columns_follow_their_rows_and_each_fold_has_its_own_start():
    exposure = np.exp(3 * X[:, 4])
    y = np.random.default_rng(0).poisson(exposure * np.exp(X[:, 0]))
    loss, table = fo.Poisson().with_offset("offset"), {"offset": np.log(exposure)}
    data = fo.attach(lgb.Dataset(X, y, weight=WEIGHTS), **table)
    results = fo.lightgbm.cv(PARAMS | {"learning_rate": 1e-9}, data, 1, nfold=4, obj=loss, return_cvbooster=True)
    values = []
    for booster, test in folds_of(results):
        rest, margins = np.setdiff1d(np.arange(len(X)), test), booster.predict(X[test], raw_score=True)
        start = loss.intercept(y[rest], WEIGHTS[rest], row_data={"offset": table["offset"][rest]})
        assert_allclose(margins, start, atol=1e-5)
        values.append(loss.value(y[test], margins, WEIGHTS[test], row_data={"offset": table["offset"][test]}))
    assert results["valid Poisson-mean"] == pytest.approx([np.mean(values)], rel=1e-5)
    with pytest.raises(ValueError, match="the column 'offset' has 4000 rows, but the Dataset has 2000"):
        fo.lightgbm.cv(PARAMS, fo.attach(lgb.Dataset(X, y), offset=np.zeros(4000)), 1, obj=loss)


def test_stops_in_the_metrics_direction_and_returns_whole_models():
    y, stopping = labels("count"), [lgb.early_stopping(5, verbose=False)]
    options = {"obj": fo.Poisson(), "custom_metric": m.R2(), "callbacks": stopping, "return_cvbooster": True}
    results = fo.lightgbm.cv(PARAMS, lgb.Dataset(X, y), 900, nfold=3, **options)
    assert 10 < results["cvbooster"].best_iteration == np.argmax(results["valid R2-mean"]) + 1 < 900
    scores = [m.R2()(y[test], booster.predict(X[test])) for booster, test in folds_of(results)]
    assert results["valid R2-mean"][-1] == pytest.approx(np.mean(scores), rel=1e-5)


def test_each_fold_fits_its_own_spread():
    y, loss = labels("real"), fo.distributions.Normal()
    options = {"obj": loss, "nfold": 2, "feval": m.Coverage(), "return_cvbooster": True}
    results = fo.lightgbm.cv(PARAMS | {"early_stopping_round": 10}, lgb.Dataset(X, y), 500, **options)
    values = [loss.value(y[test], booster.predict(X[test])) for booster, test in folds_of(results)]
    assert results["valid Normal-mean"][-1] == pytest.approx(np.mean(values), rel=1e-5)
    assert len({fo.held_back(booster)["shift"][1] for booster, _ in folds_of(results)}) == 2
    assert len(results["valid Normal-mean"]) > 20 and 0.87 < results["valid Coverage-mean"][-1] < 0.93


def test_a_fold_may_lack_a_class_and_have_its_own_parameters():
    y = np.where(np.arange(len(X)) == 0, 3, labels("classes"))
    results = fo.lightgbm.cv(PARAMS, lgb.Dataset(X, y), 2, KFold(2), obj=fo.Softmax(), return_cvbooster=True)
    assert np.shape(results["cvbooster"].predict(X)) == (2, len(X), 4)

    def weighted(training, test, params):
        return training, test, params | {"scale_pos_weight": 3}

    options = {"nfold": 2, "fpreproc": weighted, "return_cvbooster": True}
    ours = fo.lightgbm.cv(PARAMS, dataset("binary"), 3, obj=fo.Logistic(), **options)
    same = fo.lightgbm.cv(
        PARAMS, dataset("binary"), 3, nfold=2, obj=fo.Logistic(scale_pos_weight=3), return_cvbooster=True
    )
    assert_array_equal(ours["cvbooster"].predict(X), same["cvbooster"].predict(X))


@pytest.mark.parametrize("folds", [None, GroupKFold(3)])
@pytest.mark.parametrize("by", ["qid", "session"])
def test_no_fold_splits_a_query(by, folds):
    y, names = labels("classes"), QID if by == "qid" else np.char.add("s", (np.arange(len(X)) % 100).astype(str))
    data = lgb.Dataset(X, y, group=np.bincount(QID)) if by == "qid" else fo.attach(lgb.Dataset(X, y), session=names)
    options = {"obj": fo.LambdaRank(by=by), "feval": m.NDCG(k=5, by=by), "return_cvbooster": True}
    results = fo.lightgbm.cv(PARAMS, data, 3, folds, 3, **options)
    assert sum(len(np.unique(names[test])) for _, test in folds_of(results)) == 100
    scores = [options["feval"](y[t], model.predict(X[t]), None, {by: names[t]}) for model, t in folds_of(results)]
    assert results[f"valid {options['feval'].name}-mean"][-1] == pytest.approx(np.mean(scores))
    with pytest.raises(ValueError, match="the folds split the query"):
        fo.lightgbm.cv(PARAMS, data, 1, KFold(3, shuffle=True), **options)


def test_a_built_in_objective_trains_as_in_lightgbm_with_our_metrics_and_columns():
    costly = fo.custom_metric(name="costly")(lambda y, prediction, cost: cost * (y - prediction) ** 2)()
    params, data = (
        PARAMS | {"objective": "binary", "metric": "l2"},
        fo.attach(dataset("binary"), cost=np.full(len(X), 2)),
    )
    ours, theirs = fo.lightgbm.cv(params, data, 3, feval=costly), lgb.cv(params, dataset("binary"), 3)
    assert ours["valid l2-mean"] == theirs["valid l2-mean"] and "cvbooster" not in ours
    assert_allclose(ours["valid costly-mean"], 2 * np.array(theirs["valid l2-mean"]), rtol=1e-5)


def test_continues_a_model():
    first = fo.lightgbm.train(PARAMS, dataset("binary"), 5, obj=fo.Logistic())
    options = {"nfold": 2, "init_model": first, "metrics": "binary_logloss"}
    ours = fo.lightgbm.cv(PARAMS, dataset("binary"), 3, obj=fo.Logistic(), **options)
    theirs = lgb.cv(PARAMS | {"objective": "binary"}, dataset("binary"), 3, **options)
    assert_allclose(list(ours.values()), list(theirs.values()), atol=1e-5)
