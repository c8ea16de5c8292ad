"""Training with LightGBM."""

from typing import Any

from ._adapters import settings
from ._adapters.lightgbm import model_text, parameters
from ._adapters.lightgbm.callbacks import ScoreObjective, as_feval, take_metrics
from ._core import threads
from ._core.description import describe
from ._losses.base import Loss
from .metrics._base import Metric

try:
    import lightgbm
except ImportError as error:
    raise ImportError(f'fastobj.lightgbm needs its extra: pip install "fastobj[lightgbm]" ({error})') from error

__all__ = ["train"]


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
    named = parameters.pop(params, parameters.OBJECTIVE)
    if obj is None:
        obj, named = named, None
    given = settings.as_list(feval) + settings.as_list(custom_metric)
    objective, fevals = None, []
    if isinstance(obj, Loss):
        parameters.require_link(obj, named)
        if keep_training_booster:
            raise ValueError("keep_training_booster is not supported with a fastobj loss. Continue with init_model=")
        loss = parameters.reconciled(obj, params, train_set)
        objective = ScoreObjective(loss, params.get("num_class", 1))
        if not given and not params.keys() & set(parameters.METRIC):
            given = [loss.metric()]
        fevals = take_metrics(params, objective)
    elif not callable(obj) and any(isinstance(metric, Metric) and metric.takes_margin for metric in given):
        raise ValueError("beside a built-in objective LightGBM gives metrics no margins. Use one from fastobj.metrics")
    fevals += [
        as_feval(metric, objective) for metric in settings.one_by_one(given, objective.loss if objective else None)
    ]
    params |= {} if obj is None else {"objective": objective or obj}
    with threads.limited_to(int(parameters.pop(dict(params), parameters.THREADS) or 0)):
        booster = lightgbm.train(
            params, train_set, num_boost_round, valid_sets, valid_names,
            feval=fevals or None, init_model=init_model,
            keep_training_booster=keep_training_booster, callbacks=callbacks,
        )  # fmt: skip
    if objective:
        text = booster.model_to_string(num_iteration=-1)
        booster.model_from_string(model_text.completed(text, describe(objective.loss).link.name, objective.start))
    return booster
