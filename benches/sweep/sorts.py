"""The sweep's rows: a sort of loss, the built-ins that it is timed against, and a table of its own form."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import fastobj
from tests.helpers.textbook import cross_entropy

N_FEATURES, QUERY_ROWS = 12, 25


class Table(NamedTuple):
    X: Any
    y: np.ndarray
    weight: np.ndarray | None
    # The sizes of its queries.
    group: np.ndarray | None


class Sort(NamedTuple):
    title: str
    get_loss: Callable[[], fastobj.Loss]
    # The parameters of each library's built-in objective. None if it has none that grows as many trees.
    xgboost: dict[str, Any] | None
    lightgbm: dict[str, Any] | None
    # From targets of about unit spread, with a column for each.
    labels: Callable[[np.ndarray], np.ndarray] = lambda targets: targets[:, 0]
    form: str = "dense"
    role: str = "Regressor"
    # Whether the built-in is the same loss. Otherwise it is the nearest, and mostly a cheaper one.
    is_twin: bool = True
    # Of both sides.
    learning_rate: float = 0.1


def asymmetric(y, margin):
    return np.where(margin > y, 3.0, 1.0) * (margin - y) ** 2


def unbiased(y, margin):
    return (margin - y) ** 2 + 0.5 * np.mean(margin - y) ** 2


def amounts(targets):
    return np.exp(targets[:, 0] / 2)


def grades(targets):
    return np.digitize(targets[:, 0], [0, 1, 2])


def classes(count):
    return lambda targets: targets[:, :count].argmax(axis=1)


def softmaxes(count):
    return {"objective": "multi:softprob", "num_class": count}, {"objective": "multiclass", "num_class": count}


SQUARED = {"objective": "reg:squarederror"}, {"objective": "l2"}
SORTS = {
    "squared": Sort("`SquaredError`", fastobj.SquaredError, *SQUARED),
    "logistic": Sort(
        "`Logistic`, sparse", fastobj.Logistic, {"objective": "binary:logistic"}, {"objective": "binary"},
        lambda targets: (targets[:, 0] > 0.5).astype(int), "sparse", "Classifier",
    ),
    "poisson": Sort(
        "`Poisson`, categorical", fastobj.Poisson, {"objective": "count:poisson"}, {"objective": "poisson"},
        lambda targets: np.floor(amounts(targets)), "categorical",
    ),
    "tweedie": Sort(
        "`Tweedie`, weighted", fastobj.Tweedie, {"objective": "reg:tweedie"}, {"objective": "tweedie"},
        lambda targets: np.maximum(targets[:, 0], 0), "weighted",
    ),
    "targets": Sort("`SquaredError`, 6 targets", fastobj.SquaredError, SQUARED[0], None, lambda many: many[:, :6]),
    "classes": Sort("`Softmax`, 12 classes", fastobj.Softmax, *softmaxes(12), classes(12), role="Classifier"),
    "ranking": Sort(
        "`LambdaRank`", fastobj.LambdaRank, {"objective": "rank:ndcg"}, {"objective": "lambdarank"}, grades, "queries",
        "Ranker",
    ),
    "cox": Sort("`Cox`", fastobj.Cox, {"objective": "survival:cox"}, None, amounts),
    # A distribution stops once its unseen rows stop gaining. At this rate it takes all its rounds.
    "normal": Sort("`Normal`", fastobj.distributions.Normal, {"objective": "reg:normal"}, None, learning_rate=0.02),
    "quantile": Sort(
        "`Quantile(alpha=0.9)`", lambda: fastobj.Quantile(alpha=0.9),
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9}, {"objective": "quantile", "alpha": 0.9},
        is_twin=False,
    ),
    "custom": Sort("A custom loss", fastobj.custom_loss(asymmetric), *SQUARED, is_twin=False),
    "custom_classes": Sort(
        "A custom loss of 3 classes", fastobj.custom_loss(link="softmax")(cross_entropy), *softmaxes(3), classes(3),
        role="Classifier", is_twin=False,
    ),
    "sum": Sort("A sum", lambda: fastobj.SquaredError() + 0.5 * fastobj.AbsoluteError(), *SQUARED, is_twin=False),
    "across": Sort("A loss across rows", fastobj.custom_loss(unbiased), *SQUARED, is_twin=False),
}  # fmt: skip


def _in_form(form: str, X: np.ndarray, random: np.random.Generator) -> Any:
    if form == "sparse":
        noise = sparse.random_array((len(X), 100), density=0.03, dtype="float32", rng=random)
        return sparse.csr_matrix(sparse.hstack([sparse.csr_array(np.maximum(X, 0)), noise]))
    if form == "categorical":
        levels = {
            name: pd.Categorical(np.digitize(X[:, name], np.linspace(-2, 2, 19)), range(20)) for name in (0, 3, 5)
        }
        return pd.DataFrame(dict(enumerate(X.T)) | levels).add_prefix("x")
    return X


@lru_cache(2)
def table(name: str, n_rows: int) -> Table:
    sort, random = SORTS[name], np.random.default_rng(n_rows)
    X = random.standard_normal((n_rows, N_FEATURES), "float32")
    signals = 0.7 * X + 0.5 * np.roll(X, 1, axis=1) * np.roll(X, 2, axis=1) + 0.3 * np.abs(np.roll(X, 3, axis=1))
    y = sort.labels(signals + 0.6 * random.standard_normal(X.shape, "float32"))
    weight = random.uniform(0.2, 3, n_rows) if sort.form == "weighted" else None
    group = np.full(n_rows // QUERY_ROWS, QUERY_ROWS) if sort.form == "queries" else None
    return Table(_in_form(sort.form, X, random), y, weight, group)
