"""Training with LightGBM."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _links, _threads, metrics
from ._adapters import lightgbm_text, settings
from ._loss import Loss, Pair
from ._metric import Metric

try:
    import lightgbm
except ImportError as error:
    raise ImportError(f'fastobj.lightgbm needs its extra: pip install "fastobj[lightgbm]" ({error})') from error

__all__ = ["train"]

_OBJECTIVE = ("objective", "objective_type", "app", "application", "loss")
_METRIC = ("metric", "metrics", "metric_types")
_THREADS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")
_LINK_OF_OBJECTIVE = {
    "identity": ("regression", "regression_l2", "l2", "mse", "rmse", "regression_l1", "l1", "mae",
                 "huber", "fair", "quantile", "mape"),
    "log": ("poisson", "gamma", "tweedie"),
    "logit": ("binary", "cross_entropy", "xentropy"),
    "softmax": ("multiclass", "softmax"),
}  # fmt: skip
_NOTHING = ("", "none", "null", "na", "custom")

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


def _pop(params: dict[str, Any], aliases: tuple[str, ...]) -> Any:
    return next(iter([params.pop(name) for name in aliases if name in params]), None)


class _Objective:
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

    def __call__(self, scores: np.ndarray, dataset: lightgbm.Dataset) -> Pair:
        # As with a built-in, initial scores (from the user, or from a model to continue) replace the start.
        if not self._started and dataset.get_init_score() is None:
            self.start = self.loss._start(self.loss._read_dataset(dataset))
        self._started = True
        return self.loss(self.margins(scores), dataset)

    def __deepcopy__(self, memo: Any) -> "_Objective":
        """LightGBM copies its parameters, and the start value must be found in this object."""
        return self


def _feval(metric: Any, objective: _Objective | None, name: str | None = None) -> Callable[..., Any]:
    def evaluate(scores: np.ndarray, dataset: lightgbm.Dataset) -> Any:
        if not isinstance(metric, Metric):
            return metric(scores + objective.start if objective else scores, dataset)
        own_name, value = metric(objective.margins(scores) if objective else scores, dataset)
        if name is None:
            return own_name, value, metric.maximize
        return name, 1 - value if metric.maximize else value, False

    return evaluate


def _take_metrics(params: dict[str, Any], objective: _Objective) -> list[Callable[..., Any]]:
    """Leave to LightGBM the metrics it gets right, and return the others."""
    given = _pop(params, _METRIC)
    names = given.split(",") if isinstance(given, str) else list(given or ())
    names = [name.strip().lower() for name in names if name.strip().lower() not in _NOTHING]
    params["metric"] = [name for name in names if name in _RANKING_METRICS] or "None"
    fevals = []
    for name in names:
        aliases = next((aliases for aliases in _EQUIVALENTS if name in aliases), None)
        if aliases:
            fevals.append(_feval(objective.loss.metric(_EQUIVALENTS[aliases]), objective, aliases[0]))
        elif name not in _RANKING_METRICS:
            raise ValueError(
                f"LightGBM would compute its metric {name!r} on raw scores, without the start value and link. "
                "Pass one from fastobj.metrics, or a fastobj.custom_metric, as feval="
            )
    return fevals


def _objective_for(loss: Loss, params: dict[str, Any], train_set: lightgbm.Dataset) -> _Objective:
    if loss._link is _links.SORTED:
        raise ValueError(f"{loss}: a LightGBM model cannot keep several quantiles in order. Train one for each alpha")
    if str(_pop(params, ("is_unbalance", "unbalance", "unbalanced_sets"))).lower() in ("true", "+"):
        raise ValueError(f"{loss} cannot honour is_unbalance. Use Logistic(scale_pos_weight=) or row weights")
    loss = settings.with_positive_weight(loss, params.pop("scale_pos_weight", None))
    loss = settings.with_classes(loss, _pop(params, ("num_class", "num_classes")))
    if loss._link is not _links.SOFTMAX:
        return _Objective(loss, 1)
    count = vars(loss)["n_classes"]
    if count is None and train_set.label is None:
        raise ValueError(f"{loss}: give n_classes=, as this Dataset's labels are not known before training")
    params["num_class"] = count or loss._n_outputs(loss._read_arrays(train_set.label, None, None, None))
    return _Objective(settings.with_classes(loss, params["num_class"]), params["num_class"])


def train(
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    valid_sets: Any = None,
    valid_names: Any = None,
    feval: Any = None,
    init_model: Any = None,
    keep_training_booster: bool = False,
    callbacks: Any = None,
    *,
    obj: Any = None,
    custom_metric: Any = None,
) -> lightgbm.Booster:
    """`lightgbm.train`, giving a model whose `predict` includes the loss's start value and link.

    The loss is `obj`, or `params["objective"]`. `feval` and `custom_metric` each take one metric or a list;
    with none, and no `metric` in the parameters, the loss is the metric.
    """
    params = dict(params)
    named = _pop(params, _OBJECTIVE)
    if obj is None:
        obj, named = named, None
    given = settings.as_list(feval) + settings.as_list(custom_metric)
    objective, fevals = None, []
    if isinstance(obj, Loss):
        if named is not None and named not in (*_NOTHING, *_LINK_OF_OBJECTIVE[obj._link.name]):
            raise ValueError(f"{obj} has the {obj._link.name} link, but the parameters ask for the objective {named!r}")
        if keep_training_booster:
            raise ValueError("keep_training_booster is not supported with a fastobj loss. Continue with init_model=")
        objective = _objective_for(obj, params, train_set)
        if not given and not params.keys() & set(_METRIC):
            given = [objective.loss.metric()]
        fevals = _take_metrics(params, objective)
    elif not callable(obj) and any(isinstance(metric, Metric) and metric.takes_margin for metric in given):
        raise ValueError("beside a built-in objective LightGBM gives metrics no margins. Use one from fastobj.metrics")
    fevals += [
        _feval(metric, objective) for metric in settings.one_by_one(given, objective.loss if objective else None)
    ]
    params |= {} if obj is None else {"objective": objective or obj}
    with _threads.limited_to(int(_pop(dict(params), _THREADS) or 0)):
        booster = lightgbm.train(
            params, train_set, num_boost_round, valid_sets, valid_names,
            feval=fevals or None, init_model=init_model,
            keep_training_booster=keep_training_booster, callbacks=callbacks,
        )  # fmt: skip
    if objective:
        text = booster.model_to_string(num_iteration=-1)
        booster.model_from_string(lightgbm_text.completed(text, objective.loss._link.name, objective.start))
    return booster
