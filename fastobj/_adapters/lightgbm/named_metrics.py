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
from ..._training.evaluation import LoggedMetric
from ...metrics._base import Metric
from ...metrics._function import make_metric
from .. import built_in_metrics as formulas
from ..built_in_metrics import traced
from ..objective_parameters import parsed
from .parameters import METRIC, NDCG, metric_names, pop

# LightGBM's other names for a metric.
_ALIASES = {
    "l1": ("mae", "mean_absolute_error", "regression_l1"),
    "l2": ("mse", "mean_squared_error", "regression_l2", "regression"),
    "rmse": ("root_mean_squared_error", "l2_root"),
    "mape": ("mean_absolute_percentage_error",),
    "binary_logloss": ("binary",),
    "cross_entropy": ("xentropy",),
    "kullback_leibler": ("kldiv",),
    "multi_logloss": ("multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr"),
    "ndcg": NDCG,
    "map": ("mean_average_precision",),
}
_IN_THE_CATALOGUE = {
    "l1": "MAE", "l2": "MSE", "rmse": "RMSE", "r2": "R2", "gamma_deviance": "GammaDeviance", "auc": "AUC",
    "average_precision": "AveragePrecision", "binary_logloss": "LogLoss", "cross_entropy": "LogLoss",
    "multi_logloss": "MultiLogLoss", "binary_error": "Accuracy", "multi_error": "Accuracy",
}  # fmt: skip
_FORMULAS: dict[str, Callable[..., Any]] = {
    "poisson": formulas.poisson,
    "gamma": formulas.gamma,
    "mape": formulas.error_over_at_least_one,
    "kullback_leibler": formulas.kullback_leibler,
}
_DEPTHS = ("eval_at", "ndcg_eval_at", "ndcg_at", "map_eval_at", "map_at")


def _times_total_weight(mean: float, dataset: Any) -> float:
    weights = dataset.get_weight()
    return mean * (dataset.num_data() if weights is None else float(np.sum(weights, dtype=np.float64)))


# From the value of our metric to that of LightGBM's.
_CONVERSIONS = {
    "binary_error": formulas.shortfall_from_one,
    "multi_error": formulas.shortfall_from_one,
    "gamma_deviance": _times_total_weight,
}


def _top_k_error(y: np.ndarray, margins: np.ndarray, sample_weight: Any = None, *, k: int) -> float:
    """The share of rows whose class is not among the top k. As in LightGBM, classes that tie count against it."""
    own = np.take_along_axis(margins, y.astype(np.intp)[:, None], axis=1)
    return float(np.average((margins >= own).sum(axis=1) > k, weights=sample_weight))


class InGivenOrder:
    """A callback that restores the user's order, in which `first_metric_only` counts. LightGBM puts its own first."""

    def __init__(self, names: list[str]) -> None:
        self.order = -math.inf  # LightGBM sorts its callbacks by this
        self.matters = len(names) > 1
        self._places = {name: place for place, name in enumerate(names)}

    def __call__(self, env: Any) -> None:
        results = env.evaluation_result_list
        datasets = [result[0] for result in results]

        def place(result: Any) -> tuple[int, float]:
            return datasets.index(result[0]), self._places.get(result[1].partition("@")[0], math.inf)

        results.sort(key=place)


def _at_depths(name: str, params: dict[str, Any], loss: Loss) -> dict[str, Metric | None]:
    own = describe(loss).parameters if public_name(loss) == "LambdaRank" else {}
    gain = {"exp_gain": own.get("exp_gain", True)} if name == "ndcg" else {}
    given = pop(dict(params), _DEPTHS)
    depths = range(1, 6) if given is None else parsed(f"[{given}]" if isinstance(given, str) else [*np.ravel(given)])
    metric = getattr(metrics, name.upper())(by=own.get("by", "qid"), **gain)
    return {f"{name}@{k}": metric.replace(k=k) for k in sorted({*map(int, np.ravel(depths))})}


def _twins_of(name: str, params: dict[str, Any], loss: Loss) -> dict[str, Metric | None]:
    """Our metrics with the values of LightGBM's of this name, by the names in its log. None stands for none."""

    def setting(key: str, default: float, twin: str, own_name: str) -> Any:
        own = describe(loss).parameters[own_name] if public_name(loss) == twin else default
        return own if params.get(key) is None else parsed(params[key])

    match name:
        case "multi_error" if (top_k := int(params.get("multi_error_top_k") or 1)) > 1:
            error = functools.partial(_top_k_error, k=top_k)
            return {f"{name}@{top_k}": make_metric(error, maximize=False, takes_margin=True)}
        case "ndcg" | "map" if name == "map" or params.get("label_gain") is None:
            return _at_depths(name, params, loss)
        case "quantile":
            return {name: metrics.Pinball(alpha=setting("alpha", 0.9, "Quantile", "alpha"))}
        case "huber":
            return {name: traced(formulas.huber, delta=setting("alpha", 0.9, "Huber", "delta"))}
        case "fair":
            return {name: traced(formulas.fair, delta=setting("fair_c", 1.0, "Fair", "delta"))}
        case "tweedie":
            return {name: traced(formulas.tweedie, power=setting("tweedie_variance_power", 1.5, "Tweedie", "power"))}
    if name in _FORMULAS:
        return {name: traced(_FORMULAS[name])}
    return {name: getattr(metrics, _IN_THE_CATALOGUE[name])() if name in _IN_THE_CATALOGUE else None}


def _stays_with_lightgbm(name: str, params: dict[str, Any], loss: Loss) -> bool:
    """A metric that only ranks rows can. Its `ndcg` and `map` lack a loss's gain, and rank ties by row.

    But its `map` takes grades too, and its `ndcg` a `label_gain`.
    """
    if name == "map":
        return not (public_name(loss) == "LambdaRank" and describe(loss).parameters["metric"] == name)
    return name in ("auc", "average_precision") or (name == "ndcg" and params.get("label_gain") is not None)


def take_over(params: dict[str, Any], given: dict[str, Any], loss: Loss) -> tuple[list[LoggedMetric], InGivenOrder]:
    """Leave in `params` the metrics that LightGBM gets right, and return the others. `given` is what the user gave."""
    names = (next((main for main, others in _ALIASES.items() if name in others), name) for name in metric_names(params))
    wanted, lack = list(dict.fromkeys(names)), formulas.what_built_ins_lack(loss)
    left = [name for name in wanted if not lack and _stays_with_lightgbm(name, given, loss)]
    pop(params, METRIC)
    params["metric"] = left or "None"
    ours = [
        formulas.in_place_of(title, twin, loss, lack or "see the start value and the link", _CONVERSIONS.get(title))
        for name in wanted
        if name not in left
        for title, twin in _twins_of(name, given, loss).items()
    ]
    return ours, InGivenOrder(wanted)
