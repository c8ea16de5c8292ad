"""What the estimators of every library do alike with a loss. This module does not import scikit-learn, an extra."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from .._losses.base import Loss
from .._model.description import describe
from .._model.links import Family, Link, Task
from ..metrics._base import Metric
from . import settings, sklearn_metrics


def is_ours(value: Any) -> bool:
    return isinstance(value, Loss | Metric)


def needs_steering(*values: Any) -> bool:
    """Whether an objective or a list of metrics holds anything that the library would get wrong or refuse."""
    return any(is_ours(one) or sklearn_metrics.is_one(one) for value in values for one in settings.as_list(value))


def nested_parameters(estimator: Any, owners: Sequence[str]) -> dict[str, Any]:
    """Such as `objective__gamma`, for those of the named parameters that hold a loss or a metric."""
    values: dict[str, Any] = {name: getattr(estimator, name, None) for name in owners}
    return {
        f"{name}__{key}": value
        for name, owner in values.items()
        if is_ours(owner)
        for key, value in describe(owner).parameters.items()
    }


def unnested(estimator: Any, params: dict[str, Any], owners: Sequence[str]) -> dict[str, Any]:
    """The arguments of `set_params`, with a changed copy of the loss in place of `objective__gamma=...`."""
    params = dict(params)
    for name in owners:
        prefix = name + "__"
        changes = {key.removeprefix(prefix): params.pop(key) for key in list(params) if key.startswith(prefix)}
        if changes:
            owner = params.get(name, getattr(estimator, name))
            if not is_ours(owner) or changes.keys() - {*describe(owner).parameters, "n_threads"}:
                raise ValueError(f"Invalid parameter for {name}={owner!r}: {', '.join(changes)}")
            params[name] = owner.replace(**changes)
    return params


def require_task(loss: Loss, family: str, role: str) -> None:
    """The estimator's name is `family + role`, such as "fastobj.XGB" + "Classifier"."""
    link = describe(loss).link
    if link.outputs.names and role != "Regressor":
        raise ValueError(f"{loss} has several outputs for one label: use {family}Regressor")
    if role == "Classifier" and link.task is Task.REGRESSION:
        raise ValueError(
            f"{loss} has the {link.name} link, which gives no probabilities. {family}Classifier needs Logistic, "
            'Focal, Softmax, SoftmaxFocal, Ordinal or custom_loss(link="logit")'
        )
    if role != "Classifier" and link.task is Task.MULTICLASS:
        raise ValueError(f"{loss} predicts classes: use {family}Classifier")


def needs_a_link(loss: Loss) -> bool:
    """Whether its margins are no predictions."""
    return bool(describe(loss).link.missing_from_margins)


def lost_link(loss: Loss, library: str, family: str) -> ValueError:
    """The error for a library's own estimator. Ours is named as in `require_task`."""
    link = describe(loss).link
    lost = "the links of its outputs" if link.outputs.names else f"its {link.meaning} link"
    only_roles = {Task.REGRESSION: ["Regressor"], Task.MULTICLASS: ["Classifier"]}
    roles = only_roles.get(link.task, ["Regressor", "Classifier"])
    return ValueError(
        f"{loss}: {library}'s own estimator cannot store {lost}, so its predictions would be wrong. "
        f"Use {' or '.join(family + role for role in roles)}"
    )


def num_class(loss: Loss, n_classes: int) -> int | None:
    """The parameter `num_class` for a classifier whose labels have so many classes."""
    if describe(loss).link.task.counts_classes:
        return n_classes
    if n_classes > 2:
        raise ValueError(f"Only binary classification is supported by {loss}. Use Softmax or SoftmaxFocal")
    return None


def require_order_of_grades(y: Any, objective: Any, metrics: Any) -> None:
    """A classifier numbers its classes as they sort, which for words is by the alphabet."""
    ours = [one for one in settings.as_list(metrics) if isinstance(one, Metric)]
    users: list[Any] = [metric for metric in ours if describe(metric).cuts_grades]
    if settings.is_of_grades(objective):
        users.append(objective)
    if not users or len(classes := np.unique(y).tolist()) <= 2:
        return
    if getattr(getattr(y, "dtype", None), "ordered", False):  # pandas' categories
        is_in_order = [grade for grade in y.dtype.categories if grade in classes] == classes
    else:
        is_in_order = isinstance(classes[0], Real)
    if not is_in_order:
        raise ValueError(
            f"{users[-1]} needs the order of the grades, and would take it to be {classes!r:.80}. Give them as "
            "numbers, such as y.cat.codes of an ordered categorical"
        )


def restricted_tags(tags: Any, loss: Any) -> Any:
    """scikit-learn's tags, saying which labels the loss takes."""
    if isinstance(loss, Loss) and tags.classifier_tags:
        tags.classifier_tags.multi_class = describe(loss).link.task.counts_classes
        tags.classifier_tags.multi_label &= not tags.classifier_tags.multi_class
    elif isinstance(loss, Loss):
        tags.target_tags.positive_only = describe(loss).labels.low > -np.inf
    return tags


def require_a_reader(row_data: Any, objective: Any, metrics: Any) -> None:
    if row_data is not None and not needs_steering(objective, metrics):
        raise ValueError("row_data is for a fastobj loss or metric, and this estimator has none")


def require_a_table_each(tables: Sequence[Any] | None, n_sets: int) -> None:
    if tables is not None and len(tables) != n_sets:
        raise ValueError(f"row_data_eval_set has {len(tables)} entries, but eval_set has {n_sets}")


def require_distribution(link: Link | None) -> Family:
    """The family of the link that a model was fitted with."""
    if link is None or link.family is None:
        raise ValueError(
            "predict_distribution needs a model that was fitted with one of fastobj.distributions, or with "
            "custom_loss(distribution=)"
        )
    return link.family
