"""LightGBM's parameters: their aliases, and those that a loss takes over or cannot honour."""

from typing import Any

from ..._core.description import describe
from ..._core.links import Sorted, Task
from ..._core.reading import read_arrays
from ..._losses.base import Loss
from .. import settings

OBJECTIVE = ("objective", "objective_type", "app", "application", "loss")
METRIC = ("metric", "metrics", "metric_types")
THREADS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")
_LINK_OF_OBJECTIVE = {
    "identity": ("regression", "regression_l2", "l2", "mse", "rmse", "regression_l1", "l1", "mae",
                 "huber", "fair", "quantile", "mape"),
    "log": ("poisson", "gamma", "tweedie"),
    "logit": ("binary", "cross_entropy", "xentropy"),
    "softmax": ("multiclass", "softmax"),
}  # fmt: skip
NOTHING = ("", "none", "null", "na", "custom")


def pop(params: dict[str, Any], aliases: tuple[str, ...]) -> Any:
    return next(iter([params.pop(name) for name in aliases if name in params]), None)


def require_link(loss: Loss, named: Any) -> None:
    link = describe(loss).link.name
    if named is not None and named not in (*NOTHING, *_LINK_OF_OBJECTIVE[link]):
        raise ValueError(f"{loss} has the {link} link, but the parameters ask for the objective {named!r}")


def reconciled(loss: Loss, params: dict[str, Any], train_set: Any) -> Loss:
    """The loss with the parameters that are its business. Of those, only `num_class` is in `params` afterwards."""
    if isinstance(describe(loss).link, Sorted):
        raise ValueError(f"{loss}: a LightGBM model cannot keep several quantiles in order. Train one for each alpha")
    if str(pop(params, ("is_unbalance", "unbalance", "unbalanced_sets"))).lower() in ("true", "+"):
        raise ValueError(f"{loss} cannot honour is_unbalance. Use Logistic(scale_pos_weight=) or row weights")
    loss = settings.with_positive_weight(loss, params.pop("scale_pos_weight", None))
    loss = settings.with_classes(loss, pop(params, ("num_class", "num_classes")))
    objective = describe(loss)
    if objective.link.task is not Task.MULTICLASS:
        return loss
    count = objective.parameters["n_classes"]
    if count is None and train_set.label is None:
        raise ValueError(f"{loss}: give n_classes=, as this Dataset's labels are not known before training")
    params["num_class"] = count or objective.outputs.count(objective.title, read_arrays(objective, train_set.label))
    return settings.with_classes(loss, params["num_class"])
