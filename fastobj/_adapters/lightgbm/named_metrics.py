"""The `metric` parameter. Beside a custom objective LightGBM would compute those metrics on raw scores."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import metrics
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.immutable import public_name
from ...metrics._base import Metric
from ...metrics._function import make_metric
from .. import settings
from ..objective_parameters import parsed
from .callbacks import as_feval
from .parameters import METRIC, NDCG, metric_names, pop
from .scores import ScoreObjective

# Each entry has LightGBM's name for a metric, then its aliases. These only rank rows, and can stay with LightGBM.
_RANKING = (
    ("auc",),
    ("average_precision",),
    NDCG,
    ("map", "mean_average_precision"),
)
_DEPTHS = ("eval_at", "ndcg_eval_at", "ndcg_at", "map_eval_at", "map_at")
# The usual others are computed here. An error rate is 1 - accuracy.
_EQUIVALENTS: dict[tuple[str, ...], Metric] = {
    ("l1", "mae", "mean_absolute_error", "regression_l1"): metrics.MAE(),
    ("l2", "mse", "mean_squared_error", "regression_l2", "regression"): metrics.MSE(),
    ("rmse", "root_mean_squared_error", "l2_root"): metrics.RMSE(),
    ("binary_logloss", "binary"): metrics.LogLoss(),
    ("cross_entropy", "xentropy"): metrics.LogLoss(),
    ("multi_logloss", "multiclass", "softmax"): metrics.MultiLogLoss(),
    ("binary_error",): metrics.Accuracy(),
    ("multi_error",): metrics.Accuracy(),
}


def _aliases(name: str) -> tuple[str, ...]:
    for aliases in (*_RANKING, *_EQUIVALENTS):
        if name in aliases:
            return aliases
    raise ValueError(
        f"LightGBM would compute its metric {name!r} on raw scores, without the start value and link. "
        "Pass one from fastobj.metrics or sklearn.metrics, or a fastobj.custom_metric, as feval="
    )


def _top_k_error(y: np.ndarray, margins: np.ndarray, sample_weight: Any = None, *, k: int) -> float:
    """As in LightGBM, classes that tie with the true one count against it."""
    own = np.take_along_axis(margins, y.astype(np.intp)[:, None], axis=1)
    return float(np.average((margins >= own).sum(axis=1) > k, weights=sample_weight))


class InGivenOrder:
    """A callback that restores the user's order, in which `first_metric_only` counts. LightGBM puts its own first."""

    def __init__(self, names: list[str]) -> None:
        self.order = -math.inf  # LightGBM sorts its callbacks by this
        self._places = {name: place for place, name in enumerate(names)}

    def __call__(self, env: Any) -> None:
        results = env.evaluation_result_list
        datasets = [result[0] for result in results]

        def place(result: Any) -> tuple[int, float]:
            return datasets.index(result[0]), self._places.get(result[1].partition("@")[0], math.inf)

        results.sort(key=place)


def _at_depths(name: str, params: dict[str, Any], loss: Loss) -> dict[str, Metric]:
    """Ours for `ndcg` or `map`, by their names. LightGBM's know nothing of the loss's gain, and rank ties by row."""
    own = describe(loss).parameters if public_name(loss) == "LambdaRank" else {}
    if name == "ndcg" and params.get("label_gain") is None:
        metric: Metric = metrics.NDCG(exp_gain=own.get("exp_gain", True), by=own.get("by", "qid"))
    elif name == "map" and own.get("metric") == "map":  # LightGBM's takes grades too
        metric = metrics.MAP(by=own["by"])
    else:
        return {}
    given = pop(dict(params), _DEPTHS)
    depths = range(1, 6) if given is None else parsed(f"[{given}]" if isinstance(given, str) else [*np.ravel(given)])
    return {f"{name}@{k}": metric.replace(k=k) for k in sorted({*map(int, np.ravel(depths))})}


def take_over(
    params: dict[str, Any], loss: Loss, objective: ScoreObjective
) -> tuple[list[Callable[..., Any]], InGivenOrder]:
    """Leave to LightGBM the metrics it gets right, and return the others."""
    wanted = list(dict.fromkeys(map(_aliases, metric_names(params))))
    pop(params, METRIC)
    top_k, fevals, left = int(params.get("multi_error_top_k") or 1), [], []
    for aliases in wanted:
        name = aliases[0]
        ours = {name: _EQUIVALENTS[aliases]} if aliases in _EQUIVALENTS else _at_depths(name, params, loss)
        if name == "multi_error" and top_k > 1:
            error = functools.partial(_top_k_error, k=top_k)
            ours = {f"{name}@{top_k}": make_metric(error, maximize=False, takes_margin=True)}
        if not ours:
            left.append(name)
        for title, metric in ours.items():
            fevals.append(as_feval(loss.metric(metric), objective, title, as_error=metric == metrics.Accuracy()))
    settings.require_fit_for(loss, left)
    params["metric"] = left or "None"
    return fevals, InGivenOrder([aliases[0] for aliases in wanted])
