"""Losses and metrics that sort, pair or group rows: whole jobs, single calls, and data of unusual shapes."""

from functools import lru_cache, partial
from itertools import cycle
from typing import Any, NamedTuple
from unittest.mock import patch

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb

import fastobj
from fastobj import metrics
from fastobj._adapters.xgboost import team
from tests.helpers.calls import ordered_data, ready
from tests.helpers.catalogue import ORDERED_LOSSES, ORDERED_METRICS, matrix, weights_for
from tests.helpers.ordered_references import bounds_of

from .contenders import ordered
from .test_call import large, named
from .test_resources import allocated

SIZES = [20_000, large(1_000_000)]
N_ROUNDS = 20


@lru_cache(1)
def table(n_rows, n_features):
    """Features, a target of about unit spread, and the features as LightGBM bins them."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_features), "float32")
    target = 0.6 * X[:, 0] + 0.4 * X[:, 1] * X[:, 2] + 0.5 * random.standard_normal(n_rows, "float32")
    return X, target, lgb.Dataset(X, target, params={"verbose": -1}).construct()


def grades(target):
    return np.digitize(target, [0, 0.7, 1.4, 2])


def times(target):
    """Noisy, as lives are. On a strong signal the built-in Cox diverges, and then stops growing trees."""
    random = np.random.default_rng(1)
    return np.exp(target / 2) * random.exponential(size=len(target)) * random.choice([-1, 1], len(target), p=[0.3, 0.7])


class Job(NamedTuple):
    loss: fastobj.Loss
    metric: fastobj.Metric | None  # None for the loss itself
    labels: Any
    built_in: tuple[str, str]
    lightgbm: tuple[str, str] | None = None
    query_rows: int = 0


JOBS = {
    "AUC": Job(fastobj.Logistic(), metrics.AUC(), lambda t: t > 0.5, ("binary:logistic", "auc"), ("binary", "auc")),
    **{
        f"ranking{rows}": Job(
            fastobj.LambdaRank(), metrics.NDCG(k=32), grades, ("rank:ndcg", "ndcg@32"), ("lambdarank", "ndcg"), rows
        )
        for rows in (20, 100, 1000)
    },
    "Cox": Job(fastobj.Cox(), None, times, ("survival:cox", "cox-nloglik")),
    "AFT": Job(fastobj.AFT(), None, times, ("survival:aft", "aft-nloglik")),
}


def matrix_of(job, n_rows, n_features):
    X, target, _ = table(n_rows, n_features)
    sizes = np.full(n_rows // job.query_rows, job.query_rows) if job.query_rows else None
    return xgb.QuantileDMatrix(X, job.labels(target), group=sizes), sizes


def fresh_arguments(job, **changes):
    """So that nothing derived is kept."""
    return {"obj": job.loss.replace(**changes), "custom_metric": job.metric and job.metric.replace(**changes)}


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("n_rows, n_features", [(20_000, 20), large(1_000_000, 20), large(1_000_000, 136)])
def test_job(compare, n_rows, n_features, name):
    """Scored on the training set each round. Every run has a new loss and metric, so nothing derived is kept."""
    job, dataset = JOBS[name], table(n_rows, n_features)[2]
    dtrain, sizes = matrix_of(job, n_rows, n_features)
    y, fresh = dtrain.get_label(), partial(fresh_arguments, job)
    if name == "AFT":
        dtrain.set_info(**dict(zip(("label_lower_bound", "label_upper_bound"), bounds_of(y), strict=True)))
    options = {"num_boost_round": N_ROUNDS, "evals": [(dtrain, "train")], "verbose_eval": False}

    def subject():
        models["fastobj"] = fastobj.train({}, dtrain, **fresh(), **options)

    def built_in():
        models["built-in"] = xgb.train({"objective": objective, "eval_metric": eval_metric}, dtrain, **options)

    def metric_alone():
        params = {"objective": objective, "disable_default_eval_metric": 1}
        xgb.train(params, dtrain, custom_metric=job.metric.replace(), **options)

    def drop_in():
        xgb.train({}, dtrain, **fresh(), **options)

    (objective, eval_metric), models, others = job.built_in, {}, {"built-in": built_in}
    if n_features == 20:
        others |= {"drop-in": drop_in} | ({"metric alone": metric_alone} if name == "AUC" else {})
    if name == "Cox" and n_rows == SIZES[0]:
        others["no cap"] = lambda: fastobj.train({"max_delta_step": 0}, dtrain, **fresh(), **options)
    if job.lightgbm:
        dataset.set_label(y).set_field("group", sizes)
        params = dict(zip(("objective", "metric"), job.lightgbm, strict=True))
        params |= {"max_depth": 6, "num_leaves": 64, "eta": 0.3, "eval_at": 32, "lambdarank_truncation_level": 32}
        others["LightGBM"] = partial(lgb.train, params | {"verbose": -1}, dataset, N_ROUNDS, [dataset])
    fastobj.train({}, dtrain, **fresh(), **options | {"num_boost_round": 1})
    repeats = 31 if n_rows == SIZES[0] else 5 if n_features == 20 else 3
    compare(subject, others, rounds=repeats, slow_rounds=repeats, warm=False)["n_rounds"] = N_ROUNDS
    ours, theirs = ("".join(model.get_dump()).count("leaf") for model in models.values())
    assert ours == pytest.approx(theirs, rel=0.1), "the times are not those of like trees"


@pytest.mark.parametrize("name", ["ranking100", "Cox", "AUC"])
@pytest.mark.parametrize("n_rows", SIZES)
def test_own_threads(compare, n_rows, name):
    """The same jobs with XGBoost's OpenMP hidden from fastobj. If it has one, its idle threads spin against ours."""
    job = JOBS[name]
    dtrain, _ = matrix_of(job, n_rows, 20)

    def train(**changes):
        fastobj.train({}, dtrain, N_ROUNDS, [(dtrain, "train")], verbose_eval=False, **fresh_arguments(job, **changes))

    def on_own_threads():
        with patch.object(team, "openmp", lambda: None):
            train()

    on_own_threads()
    repeats = 61 if n_rows == SIZES[0] else 7
    others = {"team": train, "serial": partial(train, n_threads=1)}
    compare(on_own_threads, others, rounds=repeats, slow_rounds=repeats, warm=False)


@pytest.mark.parametrize("weights", ["unweighted", "weighted"])
@pytest.mark.parametrize("name, built_in", [("AUC", "auc"), ("AveragePrecision", "aucpr")], ids=["AUC", "AP"])
@pytest.mark.parametrize("n_trees", [10, 60])
@pytest.mark.parametrize("n_rows", SIZES)
def test_beside_xgboost(compare, n_rows, n_trees, name, built_in, weights):
    """On a model's own predictions, of which a young one has many ties. Both contenders use every core."""
    dtrain, model = classifier(n_rows, n_trees)
    dtrain.set_weight(weights_for(n_rows) if weights == "weighted" else np.empty(0))
    model = xgb.train({"objective": "binary:logistic", "eval_metric": built_in}, dtrain, 0, xgb_model=model)
    metric, predictions = getattr(metrics, name), model.predict(dtrain)
    others = {
        "built-in": partial(model.eval, dtrain),
        "one thread": partial(metric(n_threads=1), predictions, dtrain),
    }
    compare(partial(metric(n_threads=1024), predictions, dtrain), others, slow_rounds=15)


@lru_cache(1)
def classifier(n_rows, n_trees):
    X, target, _ = table(n_rows, 20)
    dtrain = xgb.QuantileDMatrix(X, target > 0.5)
    return dtrain, xgb.train({"objective": "binary:logistic"}, dtrain, n_trees)


def call_of(value, y, scores, query_rows=100):
    """Two sets of scores take turns, since Cox would reuse its terms at the same margins."""
    dmatrix, turns = matrix(y), cycle([scores, 0.99 * scores])
    dmatrix.set_group(np.full(len(y) // query_rows, query_rows))
    return lambda: value(next(turns), dmatrix)


@pytest.mark.parametrize("metric", [*map(ready, ORDERED_METRICS), metrics.Spearman(by="qid")], ids=lambda m: m.name)
@pytest.mark.parametrize("n_rows", SIZES)
def test_ordered_metric(compare, n_rows, metric):
    """On one thread. On a DMatrix what depends on the labels alone is kept, and on arrays nothing is."""
    y, scores = ordered_data(metric, n_rows)
    qid, metric = np.arange(n_rows) // 100, metric.replace(n_threads=1)
    source, peer = ordered.PEERS[metric.name]
    others = {"peer": partial(peer, y, scores, qid), "arrays": partial(metric, y, scores, None, {"qid": qid})}
    compare(call_of(metric, y, scores), others, rounds=7, slow_rounds=7)["source"] = source


@pytest.mark.parametrize("value", [*ORDERED_LOSSES, *map(ready, ORDERED_METRICS)], ids=named)
@pytest.mark.parametrize("n_rows", [10_000, large(1_000_000)])
def test_shapes(compare, n_rows, value):
    """On one thread, the time and memory for a row over those of the usual case: queries of 100, and margins near 0."""
    value = value.replace(n_threads=1)
    y, scores = ordered_data(value, n_rows)
    cases = {
        "margins of ±100": call_of(value, y, 100 * np.tanh(scores)),
        "ten times the rows": call_of(value, *ordered_data(value, 10 * n_rows)),
    }
    if getattr(value, "by", None):
        cases["queries of 1 row"] = call_of(value, y, scores, 1)
        cases["queries of a tenth"] = call_of(value, y, scores, n_rows // 10)
    usual = call_of(value, y, scores)
    call_of(value.replace(), y, scores)()  # compiling takes memory too
    memory = [allocated(call) for call in (usual, cases["ten times the rows"])]
    assert all(np.isfinite(call()[1]).all() for call in cases.values())
    found = compare(usual, cases, rounds=7, slow_rounds=7)
    found["per_row"] = {name: 1 / ratio / (10 if "ten times" in name else 1) for name, ratio in found["ratios"].items()}
    found["bytes_per_row"] = [memory[0] / n_rows, memory[1] / n_rows / 10]
