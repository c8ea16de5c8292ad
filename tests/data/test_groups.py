"""What can name a group, and how groups follow their rows into folds."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold

import fastobj as fo
from fastobj import metrics as m
from tests.helpers.catalogue import matrix
from tests.helpers.ordered_references import grouped_matrix, metric_value, problem

Y, P, W, QID = problem(m.NDCG(), [5, 1, 9, 20, 3, 12] * 5)
SHUFFLED = np.random.default_rng(0).permutation(QID)
X = np.column_stack([P, W])
DAY = datetime.date(2020, 1, 1)
NAMES = {
    "small": lambda ids: ids.astype("int8") - 7,
    "falling": lambda ids: -ids,
    "beyond float32": lambda ids: ids + 2**40,
    "beyond float64": lambda ids: ids.astype("uint64") + np.uint64(2**64 - 100),
    "beyond 64 bits": lambda ids: [int(i) + 2**70 for i in ids],
    "of no one type": lambda ids: [int(i) + 2**63 if i else -1 for i in ids],
    "far apart": lambda ids: (ids - 15) * 2**59,
    "whole floats": lambda ids: ids + 1e15,
    "strings": lambda ids: np.char.add("user ", ids.astype(str)),
    "column": lambda ids: ids[:, None],
    "dates": lambda ids: [DAY + datetime.timedelta(int(i)) for i in ids],
    "nanoseconds": lambda ids: np.datetime64("2020-01-01", "ns") + ids,
    "pandas strings": lambda ids: pd.Series(ids).astype("string"),
    "pandas categories": lambda ids: pd.Series(ids).astype(str).astype("category"),
    "pandas integers": lambda ids: pd.Series(ids + 2**60, dtype="Int64"),
    "pandas zones": lambda ids: pd.Series(pd.to_datetime(ids, unit="s", utc=True)),
    "pandas periods": lambda ids: pd.Series(pd.period_range("2020-01", periods=30, freq="M")[ids]),
    "polars strings": lambda ids: pl.Series(ids).cast(pl.String),
}


@pytest.mark.parametrize("kind", NAMES)
@pytest.mark.parametrize("ids", [QID, SHUFFLED], ids=["together", "shuffled"])
def test_any_names_in_any_order(kind, ids):
    metric, loss, names = m.NDCG(by="user"), fo.GroupSquaredError(by="user"), NAMES[kind](ids)
    expected = pytest.approx(metric_value(metric, Y, P, None, ids))
    dmatrix = fo.attach(matrix(Y), user=names)
    assert metric(Y, P, None, {"user": names}) == expected and metric(P, dmatrix)[1] == expected
    residuals = pd.Series(P - Y)
    assert_allclose(loss(P, dmatrix)[0], residuals - residuals.groupby(ids).transform("mean"), atol=1e-6)


@pytest.mark.parametrize(
    "names, cause",
    [
        ([1, np.nan, 1], "is missing"),
        (["a", None, "a"], "is missing"),
        (["a", np.nan, "a"], "is missing"),
        (pd.Series(["a", None, "a"], dtype="string"), "is missing"),
        (pd.Series([1, None, 1], dtype="Int64"), "is missing"),
        (np.array(["2020", "NaT", "2020"], "datetime64[Y]"), "is missing"),
        (np.ma.array([1, 2, 1], mask=[0, 1, 0]), "is missing"),
        ([1, 1.5, 1], "is 1.5, and must be an integer, a string or a date,"),
    ],
)
def test_a_name_that_is_none_is_refused(names, cause):
    metric = m.MRR(by="user")
    with pytest.raises(ValueError, match=f"the group 'user' {cause} in row 1"):
        metric([0, 1, 0], [1, 2, 3], None, {"user": names})
    with pytest.raises(ValueError, match=f"the group 'user' {cause} in row 1"):
        metric([1, 2, 3], fo.attach(matrix([0, 1, 0]), user=names))


def test_attaching_again_is_seen_and_the_matrix_own_groups_come_first():
    metric, dmatrix = m.NDCG(), matrix(Y)
    for ids in (QID, SHUFFLED):
        assert metric(P, fo.attach(dmatrix, qid=ids))[1] == metric(Y, P, None, {"qid": ids})
    dmatrix.set_group(np.bincount(QID))
    assert metric(P, dmatrix)[1] == metric(Y, P, None, {"qid": QID})


def test_groups_that_are_empty_or_do_not_add_up():
    dmatrix = matrix([0, 1, 0])
    dmatrix.set_group([0, 3, 0])
    assert m.Pearson(by="qid")([0, 1, 0], dmatrix)[1] == pytest.approx(1)
    assert_allclose(fo.GroupSoftmax()([0, 0, 0], dmatrix)[0], [1 / 3, -2 / 3, 1 / 3])
    assert fo.LambdaRank().metric()([0, 1, 0], dmatrix)[1] == 0
    dmatrix.set_group([2, 2])
    with pytest.raises(ValueError, match="must add up to the 3 rows, but make 4"):
        fo.LambdaRank()([0, 1, 0], dmatrix)


def test_weights_of_queries_reach_the_rows_of_other_groupings():
    dmatrix = fo.attach(grouped_matrix(Y, QID, W[:30]), era=SHUFFLED % 3)
    for metric in (m.Spearman(), m.Spearman(by="era")):
        assert metric(P, dmatrix)[1] == metric(Y, P, W[QID], {"era": SHUFFLED % 3})


def assert_whole(folds, *groupings):
    assert_array_equal(np.sort(np.concatenate([rows for _, rows in folds])), np.arange(len(Y)))
    for ids in groupings:
        assert sum(len(set(ids[rows])) for _, rows in folds) == len(set(ids))


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"folds": GroupKFold(3)}], ids=str)
def test_cv_keeps_the_queries_of_the_matrix_with_their_weights(options):
    history, folds = fo.cv({}, grouped_matrix(Y, QID, W[:30], X), 3, obj=fo.LambdaRank(), return_models=True, **options)
    assert_whole(folds, QID)
    values = [
        fo.LambdaRank().value(Y[rows], model.inplace_predict(X[rows]), W[QID[rows]], row_data={"qid": QID[rows]})
        for model, rows in folds
    ]
    assert history["test-LambdaRank-mean"].iloc[-1] == pytest.approx(np.mean(values))


def test_cv_of_a_built_in_has_the_folds_of_xgboost():
    params, dmatrix = {"objective": "rank:ndcg"}, grouped_matrix(Y, QID, X=X)
    assert_allclose(fo.cv(params, dmatrix, 3, seed=4), xgb.cv(params, dmatrix, 3, seed=4))


def test_cv_keeps_attached_queries_but_not_strata():
    dmatrix = fo.attach(xgb.DMatrix(X, Y + 1), user=SHUFFLED + 2**40, pair=(SHUFFLED // 2).astype(str), half=QID % 2)
    options = {"return_models": True, "custom_metric": [m.NDCG(by="pair"), m.Spearman(by="half")]}
    assert_whole(fo.cv({}, dmatrix, 2, obj=fo.GroupSquaredError(by="user"), **options)[1], SHUFFLED, SHUFFLED // 2)
    _, folds = fo.cv({}, dmatrix, 2, obj=fo.Cox(by="half"), return_models=True)
    assert all(len(set(QID[rows] % 2)) == 2 for _, rows in folds)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"folds": [(np.arange(3, 250), np.arange(3))]}, "split the query of row 0"),
        ({"folds": KFold(3, shuffle=True, random_state=0)}, "split the query"),
        ({"stratified": True}, "would split queries"),
        ({"nfold": 31}, "there are 30"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_cv_refuses_to_split_a_query(options, message):
    with pytest.raises(ValueError, match=message):
        fo.cv({}, grouped_matrix(Y, QID, X=X), 1, obj=fo.LambdaRank(), **options)
