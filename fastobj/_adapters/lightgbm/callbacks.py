"""Losses and metrics as LightGBM calls them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import metrics
from ..._core.description import describe
from ..._core.objective import Pair
from ..._core.reading import read_dataset
from ..._losses.base import Loss
from ...metrics._base import Metric
from .parameters import METRIC, NOTHING, pop

# Beside a custom objective LightGBM's metrics see raw scores. Those that only rank rows do not mind.
_RANKING_METRICS = ("auc", "average_precision", "ndcg", "map")
# The usual others are computed here, under LightGBM's name for them. An error rate is 1 - accuracy.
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


class ScoreObjective:
    """A loss on LightGBM's scores, which lack the start value until the model is finished."""

    def __init__(self, loss: Loss, n_outputs: int) -> None:
        self.loss, self.start = loss, np.zeros(n_outputs)
        self._started = False
        self._margins: dict[tuple[int, ...], np.ndarray] = {}

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """From float64 in column-major order, in one pass, into a reused array."""
        if scores.shape not in self._margins:
            self._margins[scores.shape] = np.empty(scores.shape, np.float32)
        return np.add(scores, self.start, out=self._margins[scores.shape], casting="same_kind")

    def __call__(self, scores: np.ndarray, dataset: Any) -> Pair:
        # As with a built-in, initial scores (from the user, or from a model to continue) replace the start.
        if not self._started and dataset.get_init_score() is None:
            objective = describe(self.loss)
            self.start = objective.intercept(read_dataset(objective, dataset))
        self._started = True
        return self.loss(self.margins(scores), dataset)

    def __deepcopy__(self, memo: Any) -> "ScoreObjective":
        """LightGBM copies its parameters, and the start value must be found in this object."""
        return self


def as_feval(metric: Any, objective: ScoreObjective | None, name: str | None = None) -> Callable[..., Any]:
    def evaluate(scores: np.ndarray, dataset: Any) -> Any:
        if not isinstance(metric, Metric):
            return metric(scores + objective.start if objective else scores, dataset)
        own_name, value = metric(objective.margins(scores) if objective else scores, dataset)
        if name is None:
            return own_name, value, metric.maximize
        return name, 1 - value if metric.maximize else value, False

    return evaluate


def take_metrics(params: dict[str, Any], objective: ScoreObjective) -> list[Callable[..., Any]]:
    """Leave to LightGBM the metrics it gets right, and return the others."""
    given = pop(params, METRIC)
    names = given.split(",") if isinstance(given, str) else list(given or ())
    names = [name.strip().lower() for name in names if name.strip().lower() not in NOTHING]
    params["metric"] = [name for name in names if name in _RANKING_METRICS] or "None"
    fevals = []
    for name in names:
        aliases = next((aliases for aliases in _EQUIVALENTS if name in aliases), None)
        if aliases:
            fevals.append(as_feval(objective.loss.metric(_EQUIVALENTS[aliases]), objective, aliases[0]))
        elif name not in _RANKING_METRICS:
            raise ValueError(
                f"LightGBM would compute its metric {name!r} on raw scores, without the start value and link. "
                "Pass one from fastobj.metrics, or a fastobj.custom_metric, as feval="
            )
    return fevals
