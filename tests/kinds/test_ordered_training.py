"""Ranking and survival in real training: beside the built-ins, in every entry point, and on a real table."""

import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold

import fastobj as fo
from fastobj import metrics as m
from tests.helpers import tables
from tests.helpers.catalogue import ORDERED_LOSSES
from tests.helpers.ordered_references import DISTRIBUTIONS, bounds_of, grouped_matrix, labels_for
from tests.helpers.problems import MATCHING, N_ROWS, WEIGHTS, X, margins, predict_without_fastobj

QID = np.arange(N_ROWS) // 50
SIGNAL = X[:, 0] + 0.5 * X[:, 1] * X[:, 2]
QUIET = {"verbose_eval": False}


def labels(loss):
    return labels_for(loss, SIGNAL, np.random.default_rng(2))


def row_data(loss):
    return {"qid": QID} if getattr(loss, "by", None) else None


def dmatrix_for(loss):
    return grouped_matrix(labels(loss), QID if row_data(loss) else None, X=X)


def assert_matches(loss, params, dmatrix, n_rounds):
    def steeper(predt, dtrain):
        grad, hess = loss(predt, dtrain)
        return grad, hess * 1.01

    expected = margins(xgb.train(MATCHING | params, dmatrix, n_rounds))
    assert_allclose(margins(fo.train(MATCHING | params, dmatrix, n_rounds, obj=loss)), expected, rtol=0, atol=1e-4)
    assert np.abs(margins(xgb.train(MATCHING | params, dmatrix, n_rounds, obj=steeper)) - expected).max() > 1e-4


@pytest.mark.parametrize("metric", ["ndcg", "map", "pairwise"])
@pytest.mark.parametrize("weights", [None, WEIGHTS[:40]], ids=["unweighted", "weighted"])
def test_lambdarank_matches_the_built_in(metric, weights):
    loss = fo.LambdaRank(metric=metric)
    params = {"objective": f"rank:{metric}", "base_score": 0.0}
    assert_matches(loss, params, grouped_matrix(labels(loss), QID, weights, X), 3)


def continuous_times():
    random = np.random.default_rng(2)
    times = np.exp(0.3 * SIGNAL + 0.3 * random.normal(size=N_ROWS)).astype("float32")
    assert len(set(times)) == N_ROWS
    return times * random.choice([-1, 1], N_ROWS, p=[0.3, 0.7])


def test_cox_matches_the_built_in():
    assert_matches(fo.Cox(), {"objective": "survival:cox", "base_score": 1.0}, xgb.DMatrix(X, continuous_times()), 10)


def test_cox_matches_the_built_in_on_many_rows():
    random = np.random.default_rng(0)
    features = random.normal(size=(50_000, 2))
    ranks = np.argsort(np.argsort(0.3 * features[:, 0] + random.normal(size=len(features))))
    dmatrix = xgb.DMatrix(features, (1 + ranks) * random.choice([-1, 1], len(ranks), p=[0.3, 0.7]))
    params = MATCHING | {"objective": "survival:cox", "base_score": 1.0}
    built_in, ours = xgb.train(params, dmatrix, 3), fo.train(params, dmatrix, 3, obj=fo.Cox())
    assert_allclose(*(model.predict(dmatrix, output_margin=True) for model in (built_in, ours)), rtol=0, atol=1e-4)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("intervals", [False, True])
def test_aft_matches_the_built_in(distribution, intervals):
    lower, upper = bounds_of(continuous_times())
    if intervals:
        lower[::5], upper[1::5] = 0, 2 * upper[1::5]
    dmatrix = xgb.DMatrix(X, weight=WEIGHTS, label_lower_bound=lower, label_upper_bound=upper)
    params = {"aft_loss_distribution": distribution, "aft_loss_distribution_scale": 1.2, "base_score": 1.5}
    assert_matches(fo.AFT(distribution=distribution, scale=1.2), params | {"objective": "survival:aft"}, dmatrix, 10)


@pytest.mark.parametrize(
    "loss, name",
    [(fo.Cox(), "cox-nloglik"), (fo.AFT(distribution="logistic", scale=0.7), "aft-nloglik")],
)
def test_the_value_is_the_built_in_metric(loss, name):
    y, history = continuous_times(), {}
    dmatrix = xgb.DMatrix(X, y, **dict(zip(("label_lower_bound", "label_upper_bound"), bounds_of(y), strict=True)))
    options = {"evals": [(dmatrix, "set")], "evals_result": history, "custom_metric": [loss.metric(), m.Concordance()]}
    fo.train({"eval_metric": name}, dmatrix, 3, obj=loss, **options, **QUIET)
    assert_allclose(history["set"][name], history["set"][type(loss).__name__], rtol=1e-5)
    assert history["set"]["Concordance"][-1] > 0.7


def test_the_built_ins_parameters_reach_the_loss_or_are_refused():
    dmatrix = dmatrix_for(fo.LambdaRank())
    params = {"lambdarank_num_pair_per_sample": 4, "ndcg_exp_gain": False, "lambdarank_pair_method": "topk"}
    expected = margins(fo.train({}, dmatrix, 3, obj=fo.LambdaRank(k=4, exp_gain=False)))
    for metric in ({}, {"eval_metric": "ndcg@5"}):
        assert_allclose(margins(fo.train(params | metric, dmatrix, 3, obj=fo.LambdaRank())), expected)
        with pytest.raises(ValueError, match="cannot honour lambdarank_pair_method=mean"):
            fo.train({"lambdarank_pair_method": "mean"} | metric, dmatrix, 1, obj=fo.LambdaRank())


@pytest.mark.parametrize("loss", ORDERED_LOSSES, ids=repr)
def test_every_entry_point_trains_it(loss, tmp_path):
    y, dmatrix, metric, history = labels(loss), dmatrix_for(loss), loss.metric(), {}
    options = {"evals": [(dmatrix, "set")], "evals_result": history, **QUIET}
    plain = xgb.train(loss.params(dmatrix), dmatrix, 10, obj=loss, custom_metric=metric, **options)
    assert history["set"][metric.name][-1] < 0.95 * loss.value(
        y, loss.intercept(y, row_data=row_data(loss)), row_data=row_data(loss)
    )
    model = fo.train({}, dmatrix, 5, obj=loss, xgb_model=fo.train({}, dmatrix, 5, obj=loss))
    estimator = fo.XGBRegressor(objective=loss, n_estimators=10).fit(X, y, row_data=row_data(loss))
    assert_allclose(margins(model), margins(plain), atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(estimator)).predict(X, output_margin=True), margins(plain), atol=1e-5)
    assert fo.check(loss, dmatrix).ok

    dataset, history = lgb.Dataset(X, y, group=np.bincount(QID) if row_data(loss) else None), {}
    logged = {"valid_sets": [dataset], "callbacks": [lgb.record_evaluation(history)]}
    other = fo.lightgbm.train({"verbose": -1}, dataset, 30, obj=loss, **logged)
    raw = other.predict(X, raw_score=True)
    assert history["training"][metric.name][-1] == pytest.approx(loss.value(y, raw, row_data=row_data(loss)), rel=1e-4)
    assert np.corrcoef(raw, SIGNAL)[0, 1] > 0.7
    for found, scores in zip(predict_without_fastobj([model, other], tmp_path), (margins(model), raw), strict=True):
        assert_allclose(found, loss.predict(scores), rtol=1e-5, atol=1e-6)


def test_lightgbm_ranks_with_its_own_metric_and_parameters():
    loss, history = fo.LambdaRank(), {}
    dataset = lgb.Dataset(X, labels(loss), group=np.bincount(QID), weight=WEIGHTS)
    params = {
        "verbose": -1,
        "objective": "lambdarank",
        "metric": "ndcg",
        "eval_at": 5,
        "lambdarank_truncation_level": 8,
    }
    options = {"valid_sets": [dataset], "feval": m.NDCG(k=5), "callbacks": [lgb.record_evaluation(history)]}
    model = fo.lightgbm.train(params, dataset, 5, obj=loss, **options)
    assert_allclose(history["training"]["ndcg@5"], history["training"]["ndcg_score@5"], rtol=1e-6)
    assert_allclose(model.predict(X), fo.lightgbm.train({"verbose": -1}, dataset, 5, obj=loss.replace(k=8)).predict(X))
    with pytest.raises(ValueError, match="cannot honour label_gain"):
        fo.lightgbm.train(params | {"label_gain": [0, 1, 2, 3]}, dataset, 1, obj=loss)


@pytest.mark.parametrize("objective", ["survival:cox", "survival:aft"])
def test_concordance_knows_a_built_ins_direction(objective):
    y, history = continuous_times(), {}
    dmatrix = xgb.DMatrix(X, y, **dict(zip(("label_lower_bound", "label_upper_bound"), bounds_of(y), strict=True)))
    options = {"evals": [(dmatrix, "set")], "evals_result": history, "custom_metric": m.Concordance()}
    fo.train({"objective": objective}, dmatrix, 5, **options, **QUIET)
    assert history["set"]["Concordance"][-1] > 0.7


def test_the_regressor_takes_two_columns_of_bounds():
    y = np.column_stack(bounds_of(continuous_times()))
    model = fo.XGBRegressor(objective=fo.AFT(), eval_metric=m.Concordance(), n_estimators=5)
    model.fit(X, y, eval_set=[(X[:500], y[:500])], verbose=False)
    assert_allclose(model.predict(X), clone(model).fit(X, continuous_times()).predict(X))
    logged = model.evals_result()["validation_0"]["Concordance"][-1]
    assert m.Concordance().scorer()(model, X[:500], continuous_times()[:500]) == pytest.approx(logged, abs=1e-5)


def test_the_classifier_stops_on_auc():
    y = labels(m.AUC())
    model = fo.XGBClassifier(eval_metric=m.AUC(), early_stopping_rounds=3)
    model.fit(X[:1500], y[:1500], eval_set=[(X[1500:], y[1500:])], verbose=False)
    assert model.best_score == max(model.evals_result()["validation_0"]["auc_roc"])
    assert m.AUC().scorer()(model, X[1500:], y[1500:]) == pytest.approx(model.best_score)


def test_the_ranker_trains_stops_scores_and_saves(tmp_path):
    loss, y = fo.LambdaRank(), labels(fo.LambdaRank())
    frame = pd.DataFrame(X, columns=list("abcde")).assign(qid=QID)
    model = fo.XGBRanker(objective=loss, n_estimators=5).fit(X, y, qid=QID, sample_weight=WEIGHTS[:40])
    assert_allclose(model.predict(X), margins(fo.train({}, grouped_matrix(y, QID, WEIGHTS[:40], X), 5, obj=loss)))

    model = fo.XGBRanker(objective=loss, eval_metric=[m.MRR(), m.NDCG(k=5)], early_stopping_rounds=3)
    model.fit(frame[:1500], y[:1500], eval_set=[(frame[1500:], y[1500:])], verbose=False)
    assert model.best_score == max(model.evals_result()["validation_0"]["ndcg_score@5"]) and model.objective is loss
    assert pickle.loads(pickle.dumps(model)).score(frame[1500:], y[1500:]) == pytest.approx(model.best_score)
    model.save_model(tmp_path / "model.json")
    (plain := xgb.XGBRanker()).load_model(tmp_path / "model.json")
    assert_allclose(plain.predict(frame), model.predict(frame))

    grid = {"objective__metric": ["ndcg", "pairwise"], "objective__k": [4]}
    search = GridSearchCV(fo.XGBRanker(objective=loss, n_estimators=5), grid, cv=GroupKFold(2), error_score="raise")
    unranked = m.NDCG(k=4)(y, 0, None, {"qid": QID})
    assert search.fit(frame, y, groups=QID).best_score_ > 2 * unranked and search.best_estimator_.objective.k == 4


@pytest.mark.parametrize("metric", [None, "map@3", roc_auc_score])
def test_the_ranker_scores_as_xgboosts_does(metric):
    frame, y = pd.DataFrame(X, columns=list("abcde")).assign(qid=QID), labels(m.MAP())
    # With enough trees that no scores tie, which XGBoost would rank by row.
    options = {"n_estimators": 40, "eval_metric": metric, "base_score": 0.0, **MATCHING}
    expected = xgb.XGBRanker(**options).fit(frame, y).score(frame, y)
    for objective in ("rank:ndcg", fo.LambdaRank()):
        watched = [(frame[:200], y[:200])]
        model = fo.XGBRanker(objective=objective, **options).fit(frame, y, eval_set=watched, verbose=False)
        assert model.score(frame, y) == pytest.approx(expected, abs=1e-5)


def test_the_ranker_refuses_a_plain_objective():
    with pytest.raises(ValueError, match="not supported"):
        fo.XGBRanker(objective=lambda y, p: (y, p))
    with pytest.raises(ValueError, match="takes a fastobj loss"):
        fo.XGBRanker(objective=fo.LambdaRank()).set_params(objective=lambda y, p: (y, p)).fit(X, QID % 2, qid=QID)


def delayed_flights():
    """How long a late flight is late, in whole minutes, for someone who stops waiting at a random time."""
    features, delay = tables.sample("dep_delay", 30_000)
    patience = np.random.default_rng(0).integers(1, 200, len(delay))
    return features[delay > 0], np.where(delay <= patience, delay, -patience)[delay > 0].astype("float32")


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    [fo.Cox(), *(fo.AFT(distribution=name, scale=scale) for name in DISTRIBUTIONS for scale in (1, 0.2))],
    ids=repr,
)
def test_survival_on_a_real_table_is_as_good_as_the_built_in(loss):
    (features, y), found = delayed_flights(), []
    train, test = next(tables.splits(len(y)))
    bounds = dict(zip(("label_lower_bound", "label_upper_bound"), bounds_of(y[train]), strict=True))
    dtrain, params = xgb.DMatrix(features[train], y[train], **bounds), {"max_depth": 4, "eta": 0.1}
    built_in = {name: value for name, value in loss.params(dtrain).items() if name.startswith(("objective", "aft"))}
    for model in (xgb.train(params | built_in, dtrain, 60), fo.train(params, dtrain, 60, obj=loss)):
        stops = [model[:rounds].inplace_predict(features[test], predict_type="margin") for rounds in (5, 20, 60)]
        found.append(min(loss.value(y[test], margin) for margin in stops))
    assert found[1] < 1.01 * found[0] and found[1] < loss.value(y[test], loss.intercept(y[train]))


@pytest.mark.parametrize("distribution", ["logistic", "extreme"])
def test_aft_trains_from_far_below_its_labels_with_no_parameters(distribution):
    (features, y), loss = tables.sample("air_time", 5000), fo.AFT(distribution=distribution, scale=0.3)
    model = xgb.train({"max_depth": 4}, xgb.DMatrix(features, y), 100, obj=loss)
    assert loss.value(y, model.inplace_predict(features)) < loss.value(y, loss.intercept(y)) - 0.5


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["ndcg", "map", "pairwise"])
def test_ranking_on_a_real_table_is_as_good_as_the_built_in(metric):
    """Which of a day's flights from an airport will be latest."""
    table = tables.flights().query("month <= 3").sort_values(["month", "day", "origin"])
    qid, loss = table.groupby(["month", "day", "origin"]).ngroup().to_numpy(), fo.LambdaRank(metric=metric)
    y = np.digitize(table.arr_delay, [15] if metric == "map" else [0, 15, 60])
    features = table[tables.FEATURES].to_numpy("float32")
    dtrain, dtest = (grouped_matrix(y[rows], qid[rows], X=features[rows]) for rows in (qid % 2 > 0, qid % 2 == 0))
    params = {"max_depth": 4, "eta": 0.1}
    models = xgb.train(params | {"objective": f"rank:{metric}"}, dtrain, 20), fo.train(params, dtrain, 20, obj=loss)
    built_in, ours = (1 - loss.metric()(model.predict(dtest), dtest)[1] for model in models)
    assert ours > 0.99 * built_in


@pytest.mark.parametrize("n_rows", [2000, 100_001])
def test_cox_does_not_diverge_on_a_strong_signal(n_rows):
    """With the exact Hessian the first trees throw the earliest deaths hundreds of units up."""
    random, loss = np.random.default_rng(0), fo.Cox()
    features = random.normal(size=(n_rows, 2))
    y = np.exp(features[:, 0] + 0.2 * random.normal(size=n_rows)) * random.choice([-1, 1], n_rows, p=[0.3, 0.7])
    dtrain, floor = xgb.DMatrix(features, y), loss.value(y, -5 * features[:, 0])
    models = [train({}, dtrain, 60, obj=loss) for train in (fo.train, xgb.train)]
    found = [model.inplace_predict(features, predict_type="margin") for model in models]
    other = fo.lightgbm.train({"verbose": -1}, lgb.Dataset(features, y), 120, obj=loss)
    assert max(loss.value(y, scores) for scores in (*found, other.predict(features, raw_score=True))) < floor + 0.1
