"""`train` and `cv`, with XGBoost's signatures."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xgboost
from xgboost.callback import TrainingCallback

from ..._core.description import describe
from ..._core.links import Task
from .. import folds
from .c_api import view_of_boundaries
from .folds import Slicer
from .steering import Steering, as_dict


def train(
    params: Any,
    dtrain: xgboost.DMatrix,
    num_boost_round: int = 10,
    evals: Any = None,
    obj: Any = None,
    feval: Any = None,
    *,
    custom_metric: Any = None,
    maximize: bool | None = None,
    xgb_model: Any = None,
    callbacks: Any = None,
    **options: Any,
) -> xgboost.Booster:
    """`xgboost.train`, with the start value, link, metric, stopping direction and threads set for you.

    `custom_metric` is one metric or a list; with none, and no `eval_metric`, the loss is the metric.
    `feval` is its older name, and gives a plain callback margins, as it always did.
    """
    steering = Steering(params, obj, custom_metric, feval=feval, xgb_model=xgb_model)
    steering.dtrain = dtrain
    with steering.callbacks(callbacks, xgboost_stops=bool(options.get("early_stopping_rounds"))) as steered:
        return xgboost.train(
            steering.params,
            dtrain,
            num_boost_round,
            evals=evals,
            obj=steering.obj,
            maximize=steering.maximize() if maximize is None else maximize,
            xgb_model=xgb_model,
            callbacks=steered,
            **options,
        )


class Fold(NamedTuple):
    model: xgboost.Booster
    test_rows: np.ndarray


class _ModelKeeper(TrainingCallback):
    def after_training(self, model: Any) -> Any:
        self.models = [_at_best_round(fold.bst) for fold in model.cvfolds]
        return model


def _at_best_round(booster: xgboost.Booster) -> xgboost.Booster:
    best = booster.attr("best_iteration")
    # Either way the result lets go of the fold's data.
    return booster.copy() if best is None or int(best) + 1 == booster.num_boosted_rounds() else booster[: int(best) + 1]


def cv(
    params: Any,
    dtrain: xgboost.DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    *,
    metrics: Any = (),
    obj: Any = None,
    feval: Any = None,
    custom_metric: Any = None,
    maximize: bool | None = None,
    callbacks: Any = None,
    fpreproc: Any = None,
    return_models: bool = False,
    **options: Any,
) -> Any:
    """`xgboost.cv`, set up as `train` is. Each fold has its own intercept and its own rows' attached data.

    No fold splits a query: a group of the matrix, or one that a loss of groups or a ranking metric names.

    With `return_models` the result is `(history, folds)`. Each fold is a pair `(model, test_rows)`: the
    model at the round that early stopping chose, or else the last, and the indices of the rows it never saw.
    """
    if isinstance(dtrain, xgboost.QuantileDMatrix):
        raise ValueError("cv needs a DMatrix: XGBoost cannot slice a QuantileDMatrix into folds")
    if isinstance(options.get("folds"), Iterator):  # XGBoost reads them twice
        options["folds"] = list(options["folds"])
    params = as_dict(params)
    metrics = metrics or params.get("eval_metric")

    def steer(params: dict[str, Any]) -> Steering:
        return Steering(params | {"eval_metric": metrics}, obj, custom_metric, feval=feval)

    steering = steer(params)
    if steering.loss and describe(steering.loss).link.task is Task.MULTICLASS:  # a fold may lack the last class
        params["num_class"] = steering.loss.params(dtrain)["num_class"]

    named = steering.reads.groups(only_queries=True)
    if (queries := folds.queries_of(dtrain, dtrain.num_row(), view_of_boundaries(dtrain), named)) is not None:
        options |= {"folds": folds.of_whole_queries(dtrain.get_label(), queries, nfold, options), "stratified": False}

    def prepare_fold(training: xgboost.DMatrix, test: xgboost.DMatrix, _: Any) -> tuple[Any, Any, dict[str, Any]]:
        """`fpreproc` may give each fold its own parameters, such as `scale_pos_weight`."""
        training, test, own = fpreproc(training, test, dict(params)) if fpreproc else (training, test, params)
        steering.folds.append(steer(own))
        return (
            training,
            test,
            {name: value for name, value in steering.folds[-1].params.items() if name != "eval_metric"},
        )

    slicer: Any = Slicer(dtrain)
    keeper = _ModelKeeper()
    with steering.callbacks(callbacks, xgboost_stops=bool(options.get("early_stopping_rounds"))) as steered:
        history = xgboost.cv(
            steering.params,
            slicer,
            num_boost_round,
            nfold=nfold,
            fpreproc=prepare_fold,
            obj=steering.obj,
            maximize=steering.maximize() if maximize is None else maximize,
            callbacks=steered + [keeper] * return_models,
            **options,
        )
    if not return_models:
        return history
    # Each fold slices its training rows, then its test rows.
    return history, [Fold(*fold) for fold in zip(keeper.models, slicer.slices[1::2], strict=True)]
