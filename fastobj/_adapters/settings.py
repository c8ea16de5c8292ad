"""What every entry point does with its arguments before training: reconcile them, or refuse them."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._core.description import describe
from .._core.links import Task
from .._losses.base import Loss
from .._losses.binary import Logistic
from ..metrics._base import Metric
from ..metrics._margins import MarginMetric, singly


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def with_positive_weight(loss: Loss, weight: Any) -> Loss:
    """Both libraries ignore `scale_pos_weight` beside a custom objective, so move it into the loss."""
    if weight is None or float(weight) == 1:
        return loss
    if not isinstance(loss, Logistic):
        raise ValueError(
            f"{loss} cannot honour scale_pos_weight={weight}. Use Logistic, Focal(alpha=), class_weight= or row weights"
        )
    if loss.scale_pos_weight not in (1, float(weight)):
        raise ValueError(f"{loss} disagrees with scale_pos_weight={weight} in the parameters. Give only one")
    return loss.replace(scale_pos_weight=float(weight))


def with_classes(loss: Loss, count: Any) -> Loss:
    """Move `num_class` into the loss."""
    if count is None or int(count) <= 1:
        return loss
    if describe(loss).link.task is not Task.MULTICLASS:
        raise ValueError(f"{loss} is not a multiclass loss, but there are {count} classes. Use Softmax or SoftmaxFocal")
    if describe(loss).parameters["n_classes"] not in (None, int(count)):
        raise ValueError(f"{loss} disagrees with the {count} classes of the model")
    return loss.replace(n_classes=int(count))


def one_by_one(metrics: Iterable[Any], loss: Loss | None) -> list[Any]:
    """Single metrics. Beside a loss ours all take margins, so its link is applied exactly once."""
    singles: list[Any] = []
    for metric in metrics:
        if isinstance(metric, type) or not callable(metric):
            raise TypeError(f"a custom metric must be a function or an instance such as RMSE(), got {metric!r}")
        if isinstance(metric, Metric) and loss is not None and not metric.takes_margin:
            metric = loss.metric(metric)
        singles += singly(metric) if isinstance(metric, MarginMetric) else [metric]
    return singles


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"metrics must have different names, got {list(names)}")
