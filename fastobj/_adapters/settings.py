"""What every entry point does with its arguments before training: reconcile them, or refuse them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._dicts import full_name
from .._losses.base import Loss
from .._model.description import describe
from .._model.immutable import public_name
from .._model.links import Link, Task
from .._passes.reading import read_arrays
from .._training.evaluation import LoggedMetric
from ..metrics._base import Metric
from ..metrics._function import name_of
from ..metrics._margins import MarginMetric, single_metrics
from . import sklearn_metrics, suited_losses

USE_MAKE_METRIC = "Pass a function of (y, prediction) through fastobj.make_metric(function, maximize=...)"


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def require_objective(obj: Any) -> None:
    """Check what was given as `obj=`, or as an objective that is not the name of a built-in."""
    if isinstance(obj, type):
        raise TypeError(f"the objective must be an instance: {obj.__name__}(), not {obj.__name__}")
    if isinstance(obj, Metric) or sklearn_metrics.is_one(obj):
        name = obj if isinstance(obj, Metric) else name_of(obj)
        raise TypeError(f"{name} is a metric, and gives no gradients. {suited_losses.advice_for(obj)}")
    if isinstance(obj, str):
        cure = f"Write fastobj.{full_name(obj)}()" if is_name_of_a_loss(obj) else "A built-in's name is the `objective`"
        raise TypeError(f"expected a loss or a function, got the text {obj!r}. {cure}")
    if obj is not None and not callable(obj):
        cure = ". Pass a dictionary through fastobj.from_dict" if isinstance(obj, dict) else ""
        raise TypeError(f"the objective must be a loss or a function, got {obj!r:.80}{cure}")


def is_name_of_a_loss(objective: Any) -> bool:
    name = full_name(objective) if isinstance(objective, str) else None
    return name is not None and not name.startswith("metrics.")


def may_be_built_in(objective: Any) -> bool:
    """Any other text is the library's to know or to refuse."""
    return isinstance(objective, str) and not is_name_of_a_loss(objective)


def chosen_objective(obj: Any, named: Any, is_built_in: bool, get_stored: Callable[[], Any]) -> tuple[Any, Any]:
    """The loss or callback to train with, if there is any, and the objective that the parameters then still name.

    With neither, a model goes on with its own loss, as it would with its own built-in objective.
    """
    if obj is None and not is_built_in:
        obj, named = get_stored() if named is None else named, None
    require_objective(obj)
    return obj, named


def with_positive_weight(loss: Loss, weight: Any) -> Loss:
    """Both libraries ignore `scale_pos_weight` beside a custom objective, so move it into the loss."""
    if weight is None or float(weight) == 1:
        return loss
    if public_name(loss) != "Logistic":
        raise ValueError(
            f"{loss} cannot honour scale_pos_weight={weight}. Use Logistic, Focal(alpha=), class_weight= or row weights"
        )
    if describe(loss).parameters["scale_pos_weight"] not in (1, float(weight)):
        raise ValueError(f"{loss} disagrees with scale_pos_weight={weight} in the parameters. Give only one")
    return loss.replace(scale_pos_weight=float(weight))


def with_classes(loss: Loss, count: Any) -> Loss:
    """Move `num_class` into the loss."""
    if count is None or int(count) <= 1:
        return loss
    if not describe(loss).link.task.counts_classes:
        raise ValueError(f"{loss} is not a multiclass loss, but there are {count} classes. Use Softmax or SoftmaxFocal")
    if describe(loss).outputs.n_classes not in (None, int(count)):
        raise ValueError(f"{loss} disagrees with the {count} classes of the model")
    return loss._with_classes(int(count))


def is_of_grades(objective: Any) -> bool:
    """Whether it is a loss whose model predicts one score for ordered classes."""
    return isinstance(objective, Loss) and describe(objective).link.task is Task.GRADES


def n_classes_in(loss: Loss, labels: Any) -> int:
    """The number that the loss has been told, or else that these labels need."""
    of_labels_alone = replace(describe(loss), columns=(), offset=None, grouping=None)
    return of_labels_alone.outputs.count_classes(of_labels_alone.title, read_arrays(of_labels_alone, labels))


def as_our_metric(metric: Any) -> Any:
    """A loss, or a function from `sklearn.metrics`, as one of our metrics. Anything else stays as it is."""
    if isinstance(metric, Loss):
        return metric.metric()
    return sklearn_metrics.as_metric(metric) if sklearn_metrics.is_one(metric) else metric


def as_single_metrics(metrics: Iterable[Any], loss: Loss | None) -> list[Any]:
    """Single metrics. Beside a loss ours all take margins, so its offset and link are applied exactly once."""
    singles: list[Any] = []
    for metric in metrics:
        if isinstance(metric, type) or not callable(metric):
            raise TypeError(f"a custom metric must be a function or an instance such as RMSE(), got {metric!r}")
        metric = as_our_metric(metric)
        if isinstance(metric, MarginMetric) and loss is not None:
            _require_same_margins(metric, loss)
        if isinstance(metric, Metric) and loss is not None and (describe(loss).offset or not metric.takes_margin):
            metric = loss.metric(metric)
        elif isinstance(metric, Metric) and loss is not None:
            metric._require_fit(describe(loss))
        singles += single_metrics(metric) if isinstance(metric, MarginMetric) else [metric]
    return singles


def _require_same_margins(metric: MarginMetric, loss: Loss) -> None:
    """Another loss's metric applies its own link, and with the identity takes any margins for predictions."""
    own, other = describe(loss), describe(metric.loss)
    # A loss of groups wants scores, and a formula of the user's may have been written for margins.
    is_of_margins = not metric.metrics and (other.grouping is not None or public_name(metric.loss) == "CustomLoss")
    if links_of(other.link) != links_of(own.link) and not (is_of_margins and other.link.is_identity):
        raise ValueError(
            f"{metric} applies the {' and '.join(links_of(other.link))} link, but would get the margins of {loss}, "
            "which has another. Use that loss's own metric(), or one from fastobj.metrics"
        )


def links_of(link: Link) -> list[str]:
    return [part.meaning for part in link.parts]


def has_direction(metric: Any) -> bool:
    return not isinstance(metric, Metric) or describe(metric).target is None


def to_log(metrics: Iterable[Any], loss: Loss | None, *, plain_get_margins: bool) -> list[LoggedMetric]:
    """Single metrics with one last that has a direction to stop on: the loss's own, if need be."""
    singles = sorted(as_single_metrics(metrics, loss), key=has_direction)
    singles += [loss.metric()] if loss and singles and not has_direction(singles[-1]) else []
    return [LoggedMetric(one, one.takes_margin if isinstance(one, Metric) else plain_get_margins) for one in singles]


def require_same_outputs(loss: Loss, stored: Link | None) -> None:
    """Refuse a loss whose outputs are not those of a model that is to be continued."""
    if stored and describe(loss).link.parts != stored.parts:
        raise ValueError(f"{loss} does not fit the model to continue, whose outputs are {stored.names_of_links}")


def require_no_plain_margins(metrics: Iterable[LoggedMetric], loss: Loss | None, link: str) -> None:
    """A plain function that would get margins may have been written for predictions.

    `link` names that of a model with no loss of ours.
    """
    names = [name_of(one.metric) for one in metrics if one.gets_margins and not isinstance(one.metric, Metric)]
    if loss is None:
        lacking = [] if link == "identity" else [f"the {link} link"]
    else:
        objective = describe(loss)
        lacking = [*filter(None, [objective.link.missing_from_margins, objective.offset and "the offset"])]
    if names and lacking:
        raise ValueError(
            f"the metric {' and '.join(names)} would get margins, without {' or '.join(lacking)}, and not predictions. "
            f"{USE_MAKE_METRIC}, with takes_margin=True if it does want margins"
        )


def never_defined(metric: str) -> ValueError:
    return ValueError(
        f"the metric {metric} was NaN in every round, so early stopping had nothing to go by. Check that the "
        "evaluation set, or each fold, has what it needs, such as both classes"
    )


def deciding_set(preferred: Iterable[Any], training_set: Any) -> Any:
    """The first evaluation set that has other rows than the training set, and otherwise that."""
    return next((one for one in preferred if one is not None and one is not training_set), training_set)


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"metrics must have different names, got {list(names)}")
