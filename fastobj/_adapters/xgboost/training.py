"""`train` and `cv`, with XGBoost's signatures."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xgboost
from xgboost.callback import TrainingCallback

from ..._model.public_paths import public, stored
from . import internals, stopping
from .carriers import learner_config
from .folds import CrossValidation
from .steering import XGBoostSteering, as_dict
from .writing.editing import BestRound


@public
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
    steering = XGBoostSteering(params, obj, custom_metric, feval=feval, xgb_model=xgb_model)
    with steering.callbacks(callbacks, stopping.after(options.get("early_stopping_rounds"), maximize)) as steered:
        return xgboost.train(
            steering.params,
            dtrain,
            num_boost_round,
            evals=evals,
            obj=steering.obj,
            maximize=steering.maximize(maximize),
            xgb_model=xgb_model,
            callbacks=steered,
            **options,
        )


@stored
class Fold(NamedTuple):
    model: xgboost.Booster
    test_rows: np.ndarray


class _ModelKeeper(TrainingCallback):
    def before_training(self, model: Any) -> Any:
        self._best_rounds = {booster: BestRound(learner_config(booster)) for booster, *_ in internals.folds_of(model)}
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        for booster, best_round in self._best_rounds.items():
            best_round.before_round(booster)
        return False

    def after_training(self, model: Any) -> Any:
        self.models = [_at_best_round(*pair) for pair in self._best_rounds.items()]
        return model


def _at_best_round(booster: xgboost.Booster, best_round: BestRound) -> xgboost.Booster:
    best = booster.attr("best_iteration")
    # Either way the result lets go of the fold's data.
    if best is None or int(best) + 1 == booster.num_boosted_rounds():
        return booster.copy()
    return best_round.cut(booster, int(best) + 1)


@public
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
    if isinstance(options.get("folds"), Iterator):  # XGBoost reads them twice
        options["folds"] = list(options["folds"])
    params = as_dict(params)
    metrics = metrics or params.get("eval_metric")

    def steer(params: dict[str, Any]) -> XGBoostSteering:
        return XGBoostSteering(params | {"eval_metric": metrics}, obj, custom_metric, feval=feval)

    validation, keeper = CrossValidation(steer, params, dtrain, fpreproc), _ModelKeeper()
    steering, options = validation.steering, validation.options(nfold, options)
    with steering.callbacks(callbacks, stopping.after(options.get("early_stopping_rounds"), maximize)) as steered:
        history = xgboost.cv(
            steering.params,
            validation.slicer,
            num_boost_round,
            nfold=nfold,
            fpreproc=validation.prepare,
            obj=steering.obj,
            maximize=steering.maximize(maximize),
            callbacks=[*steered, keeper] if return_models else steered,
            **options,
        )
    if not return_models:
        return history
    # Each fold slices its training rows, then its test rows.
    return history, [Fold(*fold) for fold in zip(keeper.models, validation.slicer.slices[1::2], strict=True)]
