"""Losses and metrics that XGBoost's own `train`, `cv` or estimators call, with no entry point of ours in between.

In its first call a loss finds the training that it is part of, and hands that to an `XGBoostSteering`.
"""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xgboost

from ..._data.columns import exactly_attached_to
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.objective import Pair
from ...metrics._base import Metric, without_spaces
from .. import estimator_rules, settings
from ..attaching import ColumnNeeds
from ..caller import Checked, Stack
from ..dask import workers as dask_workers
from . import carriers, internals, parameters, patches, stopping
from .c_api import view_of_boundaries, view_of_prediction
from .folds import CrossValidation
from .internals import XGBOOST
from .preparing import TrainingSetup
from .steering import XGBoostSteering, as_dict


class _DropInSteering(XGBoostSteering):
    """Steers boosters that XGBoost has made from the user's own parameters. They predict what they would have."""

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

    def join(self, loop: Checked, *, takes_updates: bool) -> None:
        """With `takes_updates` later rounds are those of `fastobj.train`, and do not go through the loss."""
        container, self._takes_updates = internals.container_of(loop), takes_updates
        weakref.finalize(container, self._driven.release)  # for a Ctrl-C that lands between two steps
        self._directions = stopping.directions(internals.callbacks_of(container), self.custom_metrics)
        self._make_drivers(internals.callbacks_of(container), internals.boosters_of(loop), loop.get("xgb_model"))
        patches.steer(container, self)

    def gradients_for(self, booster: xgboost.Booster, dtrain: xgboost.DMatrix, margins: np.ndarray | None) -> Pair:
        """A booster that stays driven would have shown XGBoost the margins of a snapshot."""
        if booster not in self._drivers:
            raise XGBOOST.changed("its loop updates a booster that it did not make", XGBOOST.use_ours)
        return self._drivers[booster].gradients_at(dtrain, None if patches.is_driven(booster) else margins)

    def has_its_margins(self, booster: xgboost.Booster) -> bool:
        """Whether those that XGBoost computed before the loss joined still hold, for a model that is continued."""
        return not self._drivers[booster].has_edited_trees

    def steered(self, step: Callable[[], Any]) -> Any:
        return self._driven.during(step, self._drivers, self._directions, stay=self._takes_updates)


def gradients(loss: Loss, stack: Stack, margins: Any, dtrain: Any) -> Pair | None:
    """What XGBoost's own training is to get from this loss. None for any other caller."""
    if (loop := stack.loop_calling(loss)) is None:
        return _in_own_loop(loss, stack, margins, dtrain)
    booster, _ = internals.booster_and_objective(stack)
    if in_estimator := not isinstance(dtrain, xgboost.DMatrix):
        margins, dtrain = internals.margins_and_matrix(stack)
    if steering := patches.steering_of(internals.container_of(loop)):
        return steering.gradients_for(booster, dtrain, margins)
    if in_estimator and not _fits_estimator(loss, booster):
        return None

    steering = _for_cv(loss, booster, loop) if "nfold" in loop else _for_train(loss, booster, loop, in_estimator)
    # A wrapper around `Booster.update` has to see every round.
    steering.join(loop, takes_updates=stack.is_called_by_loop())
    if steering.continuing and not describe(loss).has_open_link and steering.has_its_margins(booster):
        return steering.gradients_for(booster, dtrain, margins)
    # XGBoost computed its margins before the start value or the link was set, and perhaps before the fold had its rows.
    grad, hess = steering.gradients_for(booster, dtrain, None)
    if len(grad) == len(margins):
        return grad, hess
    return grad.view(patches.RecountedGradients), hess.view(patches.RecountedGradients)


def _in_own_loop(loss: Loss, stack: Stack, margins: Any, dtrain: Any) -> Pair | None:
    """A user's loop may go on with a model for which an earlier training chose the log link."""
    if not (describe(loss).has_open_link and stack.is_updating()):
        return None
    booster, objective = internals.booster_and_objective(stack)
    is_log = objective is loss and carriers.link_of_model(booster) == "log"
    return loss._with_link("log")(margins, dtrain) if is_log else None


def _fits_estimator(loss: Loss, booster: xgboost.Booster) -> bool:
    """Whether it has the loss's link. If not, only a loss of bare margins can go on, as the plain function."""
    applied = carriers.link_of_model(booster)
    if estimator_rules.needs_a_link(loss) and (applied == "identity" or applied != describe(loss).link.name):
        raise estimator_rules.lost_link(loss, "XGBoost", "fastobj.XGB")
    return applied == describe(loss).link.name


def _metrics_of(loop: Checked) -> list[Any]:
    """The loop's metrics. Ours and scikit-learn's lose the wrapper that an estimator has put around each."""
    pairs = internals.metrics_in(internals.metric_of(internals.container_of(loop)))
    return [metric if estimator_rules.needs_steering(metric) else wrapper for metric, wrapper in pairs]


def _settled(booster: xgboost.Booster, params: Mapping[str, Any], xgb_model: Any = None) -> tuple[str, dict[str, Any]]:
    """What the booster has that the parameters need not show: its objective, and a start that a callback gave it."""
    learner = carriers.learner_config(booster)
    model = learner["learner_model_param"]
    has_start = xgb_model is None and model["boost_from_average"] == "0" and "boost_from_average" not in params
    return learner["objective"]["name"], {"base_score": model["base_score"]} if has_start else {}


def _without_none(params: Any) -> dict[str, Any]:
    """XGBoost passes over those."""
    return {name: value for name, value in as_dict(params).items() if value is not None}


def _for_train(loss: Loss, booster: xgboost.Booster, loop: Checked, in_estimator: bool) -> _DropInSteering:
    """An estimator puts its default objective into the parameters, which is then no choice of the user's."""
    params, xgb_model = _without_none(loop["params"]), loop["xgb_model"]
    if describe(loss).has_open_link and in_estimator:
        del params["objective"]
        if xgb_model is not None:
            booster.set_param("objective", carriers.learner_config(xgb_model)["objective"]["name"])
            patches.take_model_of(booster, booster.copy())  # without the margins that it has made under the other link
    if xgb_model is not None and "objective" in params:
        carriers.require_link_kept(booster, xgb_model)
    objective, start = _settled(booster, params, xgb_model)
    return _DropInSteering(start | params, loss, _metrics_of(loop), objective, xgb_model)


def _for_cv(loss: Loss, booster: xgboost.Booster, cv: Checked) -> _DropInSteering:
    folds, custom = internals.boosters_of(cv), _metrics_of(cv)
    params, whole = _without_none(cv["params"]), cv["dtrain"]
    (objective, start), metrics = _settled(booster, params), {"eval_metric": list(cv["metrics"])}

    def steer(own: dict[str, Any]) -> _DropInSteering:
        return _DropInSteering(start | _without_none(own) | metrics, loss, custom, objective)

    validation = CrossValidation(steer, params, whole, cv["fpreproc"])
    if cv["fpreproc"] or exactly_attached_to(whole) or len(view_of_boundaries(whole)):
        # XGBoost has kept neither the rows of its folds nor the parameters from `fpreproc`, so they are cut again.
        given = {name: cv[name] for name in ("folds", "stratified", "shuffle", "seed")}
        options = validation.options(cv["nfold"], given)
        again = internals.make_folds(
            dall=validation.slicer, nfold=len(folds), param={}, fpreproc=validation.prepare, **options
        )
        for (model, _, used), (*_, new) in zip(folds, map(internals.unpacked, again), strict=True):
            model.save_config()  # at which XGBoost 2 counts the features, in the matrices that it was made with
            for (dmatrix, _), (other, _) in zip(used, new, strict=True):  # the training set, and the test set
                patches.take_data_of(dmatrix, other)
    else:
        validation.steering.folds = [steer(validation.params) for _ in folds]
    return validation.steering


def _join_evaluation(metric: Metric, stack: Stack, dmatrix: xgboost.DMatrix, called: Any) -> bool:
    """Whether the evaluation under way was given this metric. If so, its matrix and early stopping are set up."""
    given = [one for one, _ in internals.metrics_in(called)]
    if not any(one is metric for one in given):
        return False
    if container := internals.container_among(stack):
        callbacks, singles = internals.callbacks_of(container), []
        for one in given:
            singles += settings.as_single_metrics([one], None) if isinstance(one, Metric) else [one]
        dask_workers.complete_matrices(ColumnNeeds(singles), dmatrix)
        if not any(isinstance(one, stopping.AwaitingAChange) for one in callbacks):
            internals.put_first(container, stopping.AwaitingAChange(stopping.among(callbacks)))
        # XGBoost would store its guess there next.
        for callback, maximize in stopping.directions(callbacks, singles):
            callback.maximize = maximize
    return True


def score(metric: Metric, stack: Stack, scores: Any, _: Any) -> Any:
    """What `Booster.eval_set` is to get from this metric. None for any other caller.

    Beside a loss of ours the steering calls the metrics. This is for a built-in objective or a plain callback.
    """
    if not stack.is_evaluating() and stack.loop_calling(metric) is None:
        # XGBoost's ranker has each query scored in a pool's thread. That call is a plain one.
        if (waiting := stack.in_waiting_thread()) and waiting.is_evaluating():
            _, dmatrix, called, _ = internals.evaluation_in(waiting)
            _join_evaluation(metric, waiting, dmatrix, called)
        return None
    booster, dmatrix, called, gives_margins = internals.evaluation_in(stack)
    if not _join_evaluation(metric, stack, dmatrix, called):
        return None
    # An estimator gives arrays, in which XGBoost 2 has flattened the labels of several targets.
    in_estimator = called is not metric
    if in_estimator or bool(gives_margins) != metric.takes_margin:
        scores = view_of_prediction(booster, dmatrix, margin=metric.takes_margin)
    result = metric(scores, dmatrix)
    results = result if isinstance(result, list) else [result]
    return results[-1][1] if in_estimator else [(without_spaces(name), value) for name, value in results]
