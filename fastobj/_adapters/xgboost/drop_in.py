"""Losses and metrics that XGBoost's own `train`, `cv` or estimators call, with no entry point of ours in between.

In its first call a loss finds the training that it is part of, and hands that to an `XGBoostSteering`.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache
from types import CodeType
from typing import Any

import numpy as np
import xgboost
from xgboost import training
from xgboost.callback import CallbackContainer

from ..._data.columns import exactly_attached_to
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.objective import Pair
from ...metrics._base import Metric, without_spaces
from .. import caller, estimator_rules, settings
from ..attaching import ColumnNeeds
from ..dask import workers as dask_workers
from . import carriers, parameters, patches, stopping
from .c_api import view_of_boundaries, view_of_prediction
from .driver import TrainingSetup
from .folds import CrossValidation
from .steering import XGBoostSteering, as_dict

_UPDATE, _EVAL_SET = caller.code_of(xgboost.Booster.update), caller.code_of(xgboost.Booster.eval_set)
_AFTER_ITERATION = caller.code_of(CallbackContainer.after_iteration)
_LOOPS = (caller.code_of(training.train), caller.code_of(training.cv))


@cache
def _code_made_by(decorator: str) -> CodeType:
    from xgboost import sklearn

    return caller.code_of(getattr(sklearn, decorator)(lambda labels, scores: None))


def _estimators_wrapper(decorator: str) -> CodeType | None:
    """The estimators wrap a callback of `(labels, scores)`. Whichever it is, its wrapper has the same code.

    None while no estimator can exist. XGBoost 3.5 puts off importing them, since scikit-learn is slow to import.
    """
    return _code_made_by(decorator) if "xgboost.sklearn" in sys.modules else None


class _DropInSteering(XGBoostSteering):
    """For boosters that XGBoost has made from the user's own parameters. They predict what they would have."""

    def __init__(self, params: dict[str, Any], loss: Loss, metric: Any, objective: str, xgb_model: Any = None) -> None:
        """`objective` is the booster's, which the user need not have chosen."""
        if not describe(loss).has_open_link:  # which predicts amounts under either link
            params = {"objective": objective} | params
        objective = params.get("objective", objective)
        super().__init__(params, loss, metric, xgb_model=xgb_model, stores_link=not carriers.omits(loss, objective))
        # A built-in metric may need one of these from the loss.
        names = {name for parameter in parameters.OF_OBJECTIVES for name in parameter.names}
        self.chosen = {name: value for name, value in self.params.items() if name in names} | self.chosen
        self._defaults = carriers.neutral_parameters(objective)
        self._directions: patches.Directions = []

    def setup(self) -> TrainingSetup:
        ours = [value for value in (self.loss, *self.custom_metrics) if isinstance(value, Loss | Metric)]
        n_threads = max(one.n_threads or 0 for one in ours)
        return super().setup()._replace(defaults=self._defaults, n_threads=n_threads, is_under_way=True)

    def join(self, container: CallbackContainer, boosters: list[tuple[xgboost.Booster, Any, Any]]) -> None:
        self._stoppers = stopping.among(container.callbacks)
        self.watch(container.callbacks)
        self._directions = stopping.directions(container.callbacks, self.custom_metrics)
        self._make_drivers(boosters)
        patches.steer(container, self)

    def gradients(self, booster: xgboost.Booster, dtrain: xgboost.DMatrix, margins: np.ndarray) -> Pair:
        return self._drivers[booster].gradients(booster, dtrain, margins)

    def steered(self, step: Callable[[], Any]) -> Any:
        return self._driven.during(step, self._drivers, self._directions)

    def finish(self, model: Any) -> Any:
        return self._driven.during(lambda: self.after_training(model), self._drivers, [])


def gradients(loss: Loss, margins: Any, dtrain: Any) -> Pair | None:
    """What XGBoost's own training is to get from this loss. None for any other caller."""
    loop, update = caller.within("xgboost", loss, *_LOOPS), caller.within("xgboost", loss, _UPDATE)
    if update is None and caller.within("xgboost", loss, _EVAL_SET):
        raise settings.misplaced_loss(loss)
    if loop is None or update is None:
        return None if update is None else _in_own_loop(loss, update, margins, dtrain)
    in_estimator = caller.directly(loss, _estimators_wrapper("_objective_decorator"))
    if in_estimator and in_estimator[0]["func"] is loss:
        margins, dtrain = in_estimator[0]["preds"], in_estimator[0]["dmatrix"]
    elif loop["obj"] is not loss:
        return None
    booster, container = update["self"], loop["callbacks_container" if "cvfolds" in loop else "cb_container"]
    if steering := patches.steering_of(container):
        return steering.gradients(booster, dtrain, margins)
    if update["iteration"] > 0 or (in_estimator and not _fits_estimator(loss, booster)):
        return None

    if container.is_cv:
        steering = _join_cv(loss, booster, container, loop)
    else:
        steering = _join_train(loss, booster, container, loop, names_objective=not in_estimator)
    if steering.continuing and not describe(loss).has_open_link:
        return steering.gradients(booster, dtrain, margins)
    # XGBoost computed its margins before the start value or the link was set, and perhaps before the fold had its rows.
    grad, hess = steering.gradients(booster, dtrain, view_of_prediction(booster, dtrain, margin=True, training=False))
    if len(grad) == len(margins):
        return grad, hess
    return grad.view(patches.RecountedGradients), hess.view(patches.RecountedGradients)


def _in_own_loop(loss: Loss, update: caller.Variables, margins: Any, dtrain: Any) -> Pair | None:
    """A user's loop may go on with a model for which an earlier training chose the log link."""
    if describe(loss).has_open_link and update["fobj"] is loss and carriers.link_of_model(update["self"]) == "log":
        return loss._with_link("log")(margins, dtrain)
    return None


def _fits_estimator(loss: Loss, booster: xgboost.Booster) -> bool:
    """Whether it has the loss's link. If not, only a loss of bare margins can go on, as the plain function."""
    applied = carriers.link_of_model(booster)
    if estimator_rules.needs_a_link(loss) and (applied == "identity" or applied != describe(loss).link.name):
        raise estimator_rules.lost_link(loss, "XGBoost", "fastobj.XGB")
    return applied == describe(loss).link.name


def _unwrapped(metric: Any) -> Any:
    """One of ours or of scikit-learn's, without the wrapper that an estimator has put around it."""
    if not inspect.isfunction(metric) or metric.__code__ != _estimators_wrapper("_metric_decorator"):
        return metric
    inner = inspect.getclosurevars(metric).nonlocals["func"]
    return inner if estimator_rules.needs_steering(inner) else metric


def _settled(booster: xgboost.Booster, params: Mapping[str, Any], xgb_model: Any = None) -> tuple[str, dict[str, Any]]:
    """What the booster has that the parameters need not show: its objective, and a start that a callback gave it."""
    learner = carriers.learner_config(booster)
    model = learner["learner_model_param"]
    has_start = xgb_model is None and model["boost_from_average"] == "0" and "boost_from_average" not in params
    return learner["objective"]["name"], {"base_score": model["base_score"]} if has_start else {}


def _without_none(params: Any) -> dict[str, Any]:
    """XGBoost passes over those."""
    return {name: value for name, value in as_dict(params).items() if value is not None}


def _join_train(
    loss: Loss, booster: xgboost.Booster, container: Any, train: caller.Variables, *, names_objective: bool
) -> _DropInSteering:
    """An estimator puts its default objective into the parameters, which is then no choice of the user's."""
    params, xgb_model = _without_none(train["params"]), train["xgb_model"]
    if describe(loss).has_open_link and not names_objective:
        del params["objective"]
        if xgb_model is not None:
            booster.set_param("objective", carriers.learner_config(xgb_model)["objective"]["name"])
            patches.take_model_of(booster, booster.copy())  # without the margins that it has made under the other link
    if xgb_model is not None and "objective" in params:
        carriers.require_link_kept(booster, xgb_model)
    objective, start = _settled(booster, params, xgb_model)
    steering = _DropInSteering(start | params, loss, _unwrapped(container.metric), objective, xgb_model)
    steering.join(container, [(booster, train["dtrain"], train["evals"])])
    return steering


def _join_cv(loss: Loss, booster: xgboost.Booster, container: Any, cv: caller.Variables) -> _DropInSteering:
    params, whole, packs = _without_none(cv["params"]), cv["dtrain"], cv["cvfolds"]
    (objective, start), metrics = _settled(booster, params), {"eval_metric": list(cv["metrics"])}

    def steer(own: dict[str, Any]) -> _DropInSteering:
        return _DropInSteering(start | _without_none(own) | metrics, loss, container.metric, objective)

    validation = CrossValidation(steer, params, whole, cv["fpreproc"])
    if cv["fpreproc"] or exactly_attached_to(whole) or len(view_of_boundaries(whole)):
        # XGBoost has kept neither the rows of its folds nor the parameters from `fpreproc`, so they are cut again.
        given = {name: cv[name] for name in ("folds", "stratified", "shuffle", "seed")}
        options = validation.options(cv["nfold"], given)
        again = training.mknfold(
            dall=validation.slicer, nfold=len(packs), param={}, fpreproc=validation.prepare, **options
        )
        for pack, new in zip(packs, again, strict=True):
            patches.take_data_of(pack.dtrain, new.dtrain)
            patches.take_data_of(pack.dtest, new.dtest)
    else:
        validation.steering.folds = [steer(validation.params) for _ in packs]
    validation.steering.join(container, [(pack.bst, pack.dtrain, pack.watchlist) for pack in packs])
    return validation.steering


def score(metric: Metric, scores: Any, _: Any) -> Any:
    """What `Booster.eval_set` is to get from this metric. None for any other caller.

    Beside a loss of ours the steering calls the metrics. This is for a built-in objective or a plain callback.
    """
    wrapper = _estimators_wrapper("_metric_decorator")
    calls = caller.directly(metric, _EVAL_SET) or caller.directly(metric, wrapper, _EVAL_SET)
    if calls is None and caller.within("xgboost", metric, _UPDATE):
        settings.require_objective(metric)
    if calls is None or calls[0]["feval" if len(calls) == 1 else "func"] is not metric:
        return None
    if round_ := caller.within("xgboost", metric, _AFTER_ITERATION):
        callbacks, singles = round_["self"].callbacks, settings.as_single_metrics([metric], None)
        dask_workers.complete_matrices(ColumnNeeds(singles))
        stopping.pass_over_undefined(callbacks)
        # XGBoost would store its guess there next.
        for callback, maximize in stopping.directions(callbacks, singles):
            callback.maximize = maximize
    booster, dmatrix = calls[-1]["self"], calls[-1]["dmat"]
    # An estimator gives arrays, in which XGBoost 2 has flattened the labels of several targets.
    if len(calls) > 1 or bool(calls[-1]["output_margin"]) != metric.takes_margin:
        scores = view_of_prediction(booster, dmatrix, margin=metric.takes_margin, training=False)
    result = metric(scores, dmatrix)
    if len(calls) > 1:
        return result[1]
    return [(without_spaces(name), value) for name, value in (result if isinstance(result, list) else [result])]
