"""Best thresholds beside scikit-learn's curve, and ordered grades beside XGBoost's softmax."""

from functools import partial

import numpy as np
import pytest
import xgboost as xgb
from sklearn.metrics import precision_recall_curve

import fastobj

from .test_call import large
from .test_training import table

N_GRADES, N_ROUNDS = 8, 20


def best_f1_by_the_curve(y, p, weights):
    precision, recall, _ = precision_recall_curve(y, p, sample_weight=weights)
    return np.max(2 * precision * recall / np.maximum(precision + recall, 1e-300))


@pytest.mark.parametrize("form", ["float32", *map(large, ["float64", "weighted", "tied"])])
@pytest.mark.parametrize("n_rows", [2000, large(1_000_000)])
def test_best_threshold(compare, n_rows, form):
    """The last two forms are in float64 too."""
    random = np.random.default_rng(0)
    p = 1 / (1 + np.exp(2 - 1.5 * random.normal(size=n_rows)))
    p = {"float32": p.astype("float32"), "tied": p.round(3)}.get(form, p)
    y, weights = 1 * (random.random(n_rows) < p), random.uniform(0.5, 2, n_rows) if form == "weighted" else None
    subject = partial(fastobj.metrics.F1(threshold="best"), y, p, weights)
    assert subject() == pytest.approx(best_f1_by_the_curve(y, p, weights), abs=1e-8)
    compare(subject, {"scikit-learn": partial(precision_recall_curve, y, p, sample_weight=weights)})


@pytest.mark.parametrize("evaluation", ["alone", *map(large, ["loss", "kappa"])])
@pytest.mark.parametrize("size", [2000, large(20_000), large(1_000_000)])
def test_ordinal(compare, size, evaluation):
    """An evaluation set has a fifth as many rows. XGBoost's scores it by its log loss."""
    X, amount = table(size)
    y = np.digitize(amount, np.quantile(amount, np.arange(1, N_GRADES) / N_GRADES))
    dtrain = xgb.QuantileDMatrix(X, y)
    dvalid = xgb.QuantileDMatrix(X[: size // 5], y[: size // 5], ref=dtrain)
    options = {} if evaluation == "alone" else {"evals": [(dvalid, "valid")], "verbose_eval": False}
    metric = fastobj.metrics.QuadraticKappa(cuts="best") if evaluation == "kappa" else None
    subject = partial(fastobj.train, {}, dtrain, N_ROUNDS, obj=fastobj.Ordinal(), custom_metric=metric, **options)
    built_in = partial(xgb.train, {"objective": "multi:softprob", "num_class": N_GRADES}, dtrain, N_ROUNDS, **options)
    subject()  # which compiles
    compare(subject, {"built-in": built_in}, rounds=5, slow_rounds=5, warm=False)
