"""Training with LightGBM."""

from typing import Any

import numpy as np

from ._adapters import no_split, settings
from ._adapters.lightgbm import held_out, model_text, named_metrics, parameters
from ._adapters.lightgbm.callbacks import ScoreObjective, as_feval
from ._core import threads
from ._core.description import describe
from ._core.spread import NO_STOPPING, too_narrow
from ._core.warning import warn
from ._data.cluster import ALONE
from ._losses.base import Loss
from .metrics._base import Metric
from .metrics._function import name_of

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
    objective = None
    fevals: list[Any] = []
    if isinstance(obj, Loss):
        _require_same_link(obj, named, init_model)
        if keep_training_booster:
            raise ValueError("keep_training_booster is not supported with a fastobj loss. Continue with init_model=")
        loss = parameters.reconciled(obj, params, train_set)
        obj = objective = ScoreObjective(loss, params.get("num_class", 1), parameters.fits_a_start(params))
        if not given and not params.keys() & set(parameters.METRIC):
            given = [loss.metric()]
        fevals, reordering = named_metrics.take_over(params, objective)
        callbacks = [reordering, *(callbacks or ())]
    singles = settings.one_by_one(given, objective.loss if objective else None)
    if objective:
        singles = settings.with_one_to_stop_on(singles, objective.loss)
        objective.held_out = held_out.first_held_out(params, callbacks, train_set, settings.as_list(valid_sets))
        undirected = [metric.name for metric in singles if not settings.has_direction(metric)]
        callbacks.append(held_out.BeforeStopping(objective.shift, undirected))
        settings.warn_of_margins(singles, objective.loss, describe(objective.loss).link.name)
    elif not callable(obj) and any(isinstance(metric, Metric) and metric.takes_margin for metric in singles):
        raise ValueError("beside a built-in objective LightGBM gives metrics no margins. Use one from fastobj.metrics")
    fevals += [as_feval(metric, objective) for metric in singles]
    last = no_split.LastPair()
    params |= {} if obj is None else {"objective": last.watching(obj) if callable(obj) else obj}
    with threads.limited_to(int(parameters.pop(dict(params), parameters.THREADS) or 0)):
        booster = lightgbm.train(
            params, train_set, num_boost_round, valid_sets, valid_names,
            feval=fevals or None, init_model=init_model,
            keep_training_booster=keep_training_booster, callbacks=callbacks,
        )  # fmt: skip
    if callable(obj):
        _warn_if_constant(booster, train_set, last.pair, repr(objective.loss) if objective else name_of(obj))
    if objective:
        text, start = booster.model_to_string(num_iteration=-1), objective.start + _shift(objective, booster)
        booster.model_from_string(model_text.completed(text, describe(objective.loss).link, start))
    return booster


def _shift(objective: ScoreObjective, booster: lightgbm.Booster) -> Any:
    """What the held-out rows add to the start, at the round that the model ends with."""
    if objective.shift is None:
        return 0.0
    shift = objective.shift.of(booster.best_iteration) if booster.best_iteration > 0 else None
    if shift is None:
        warn(too_narrow(objective.loss, NO_STOPPING))
    return 0.0 if shift is None else shift


def _require_same_link(loss: Loss, named: Any, init_model: Any) -> None:
    parameters.require_link(loss, named, "the parameters ask for the objective")
    if init_model is not None:
        model = init_model if isinstance(init_model, lightgbm.Booster) else lightgbm.Booster(model_file=init_model)
        stored = model_text.objective_of(model.model_to_string(num_iteration=1))
        parameters.require_link(loss, stored, "the model to continue has the objective")


def _warn_if_constant(booster: lightgbm.Booster, train_set: lightgbm.Dataset, pair: Any, title: str) -> None:
    if pair is None or booster.feature_importance(iteration=-1).any():
        return
    grad, hess = (np.reshape(part, (train_set.num_data(), -1), order="F") for part in pair)
    limits = model_text.split_limits(booster.model_to_string())
    if verdict := no_split.explain(title, grad, hess, train_set.get_weight(), limits, ALONE):
        warn(verdict)
