"""Neither the order of a table's rows nor the slots in which they were shown may pass for merit."""

import itertools

import lightgbm as lgb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

import fastobj as fo
from fastobj.metrics import MAP, MRR, NDCG
from tests.helpers import ordered_references as references
from tests.helpers.problems import X, labels

pytestmark = pytest.mark.any_xgboost

QUIET = {"verbose": -1, "num_threads": 1, "num_leaves": 7}


@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([-0.0, 0.0, 1.0, -2.5])), min_size=1, max_size=6),
    st.integers(1, 4),
)
def test_tied_rows_get_the_mean_over_all_their_orders(rows, k):
    grades, scores = np.array(rows).T
    orders = [[*order] for order in itertools.permutations(range(len(rows))) if (np.diff(scores[[*order]]) <= 0).all()]
    for metric, y, of_an_order in [
        (NDCG(), grades, references.ndcg),
        (NDCG(k=k, exp_gain=False), grades, lambda ranked: references.ndcg(ranked, k, exp_gain=False)),
        (MAP(), grades // 2, references.average_precision),
        (MAP(k=k), grades // 2, lambda ranked: references.average_precision(ranked, k)),
        (MRR(), grades // 2, references.reciprocal_rank),
    ]:
        expected = np.mean([of_an_order(y[order]) for order in orders])
        assert metric(y, scores, row_data={"qid": np.zeros(len(y), int)}) == pytest.approx(expected, abs=1e-6)


def test_constant_scores_on_a_table_that_is_sorted_by_label():
    y, qid = np.tile([1] * 2 + [0] * 18, 50), np.repeat(np.arange(50), 20)
    for metric in (NDCG(), MAP(), MRR()):
        best_first, best_last = (metric(rows, np.zeros(1000), row_data={"qid": qid}) for rows in (y, y[::-1]))
        assert best_first == best_last < 0.6


@pytest.mark.parametrize("exp_gain", [False, True])
def test_eval_at_has_the_losss_gain_and_averages_ties(exp_gain):
    y, groups = 2 * labels("classes"), [20] * 100
    model = fo.lightgbm.LGBMRanker(objective=fo.LambdaRank(exp_gain=exp_gain), n_estimators=2, **QUIET)
    model.fit(X, y, group=groups, eval_set=[(X, y)], eval_group=[groups], eval_at=[5, 10])
    (log,), gains = model.evals_result_.values(), 2**y - 1 if exp_gain else y
    for k in (5, 10):
        expected = ndcg_score(gains.reshape(100, 20), model.predict(X).reshape(100, 20), k=k)
        assert log[f"ndcg@{k}"][-1] == pytest.approx(expected, abs=1e-6)


def clicks():
    """The second feature only says who was shown first."""
    random = np.random.default_rng(0)
    merit, promoted = random.normal(size=(2, 1000, 10))
    slot = np.argsort(np.argsort(-promoted - random.normal(size=(1000, 10))))
    clicked = random.random((1000, 10)) < 1 / (1 + np.exp(-2 * merit)) / (1 + slot)
    return np.column_stack([merit.ravel(), promoted.ravel()]), clicked.ravel(), slot.ravel()


def by_train(loss, dataset, **params):
    return fo.lightgbm.train(QUIET | params, dataset, 150, obj=loss)


def by_a_fold(loss, dataset, **params):
    return fo.lightgbm.cv(QUIET | params, dataset, 150, nfold=2, obj=loss, return_cvbooster=True)["cvbooster"].boosters[
        0
    ]


def by_lightgbms_train(loss, dataset, **params):
    return lgb.train(QUIET | params | {"objective": loss}, dataset, 150)


@pytest.mark.parametrize(
    "train, loss",
    [
        *((by_train, loss) for loss in (fo.LambdaRank(), fo.GroupSoftmax(), fo.GroupSquaredError())),
        (by_a_fold, fo.LambdaRank()),
        (by_lightgbms_train, fo.LambdaRank()),
    ],
)
def test_position_takes_the_slots_pull_out_of_the_scores(train, loss):
    features, clicked, slot = clicks()

    def pull(position, **params):
        dataset = lgb.Dataset(features, clicked, group=[10] * 1000, position=position)
        return np.corrcoef(train(loss, dataset, **params).predict(features), features[:, 1])[0, 1]

    plain = pull(None)
    assert plain > 0.35 and abs(pull(slot)) < plain / 2
    assert pull(slot, lambdarank_position_bias_regularization=1e4) == pytest.approx(plain, abs=0.05)


def test_position_bias_that_cannot_be_honoured_is_refused_by_name():
    features, clicked, slot = clicks()
    with pytest.raises(ValueError, match="cannot honour the Dataset's position="):
        by_train(fo.Logistic(), lgb.Dataset(features, clicked, position=slot))
    with pytest.raises(ValueError, match="cannot honour lambdarank_unbiased"):
        fo.XGBRanker(objective=fo.LambdaRank(), lambdarank_unbiased=True).fit(features, clicked, group=[10] * 1000)
