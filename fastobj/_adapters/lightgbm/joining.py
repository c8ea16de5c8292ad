"""LightGBM's own `train` or `cv`, once a loss has found itself in one, and hands it to a `LightGBMSteering`."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from typing import Any

import lightgbm
import numpy as np

from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.objective import Pair
from .. import estimator_rules, settings
from ..caller import Checked
from ..overriding import overriding
from . import dart, internals, parameters
from .folds import finish_folds
from .internals import LIGHTGBM
from .steering import LightGBMSteering


def _unwrapped(metric: Any) -> Any:
    """One of our metrics or of scikit-learn's, without the wrapper that an estimator has put around it."""
    inner = internals.inside_wrapper(metric)
    return inner if estimator_rules.needs_steering(inner) else metric


def _steering_of(loss: Loss, booster: lightgbm.Booster, loop: Checked) -> LightGBMSteering:
    metrics, training = [*map(_unwrapped, settings.as_list(loop["feval"]))], booster.train_set
    # With an open link the model predicts amounts, as it would without one.
    labels, is_open = training.get_label(), describe(loss).has_open_link
    steering = LightGBMSteering(booster.params, loss, metrics, labels, loop["init_model"], stores_link=is_open)
    if (n_outputs := steering.params.get("num_class", 1)) != booster.num_model_per_iteration():
        raise ValueError(f"{loss} has {n_outputs} outputs. Give num_class={n_outputs}, or use fastobj.lightgbm.train")
    for name in parameters.SET_BY_A_LOSS:
        if steering.params.get(name) != booster.params.get(name):
            booster.reset_parameter({name: steering.params[name]})
    steering.hold_out(() if "nfold" in loop else booster.valid_sets, loop["callbacks"])
    steering.model.booster = booster
    return steering


class JoinedLoop:
    """It takes the place of the loop's callbacks after a round, and so sees the training end, however it does."""

    order = -math.inf

    def __init__(self, loss: Loss, loop: Checked) -> None:
        if loop.get("keep_training_booster"):
            raise ValueError("keep_training_booster is not supported with a fastobj loss. Continue with init_model=")
        self._model, after_round = internals.model_of(loop), internals.callbacks_after_round(loop)
        boosters = internals.boosters_in(self._model)
        self._steerings = {booster: _steering_of(loss, booster, loop) for booster in boosters}
        self._lead = next(iter(self._steerings.values()))
        self._lead.folds = list(self._steerings.values())
        theirs, before_round = self._lead.showing_snapshots(after_round), internals.callbacks_before_round(loop)
        self._callbacks = sorted([*theirs, *self._lead.after_rounds()], key=attrgetter("order"))
        before_round[:] = self._lead.showing_snapshots(before_round)
        self._until_evaluated = ExitStack()
        self._evaluated_sets: set[str] = set()
        after_round[:] = [self]

    def gradients_for(self, booster: lightgbm.Booster, scores: np.ndarray) -> Pair:
        if booster not in self._steerings:
            raise LIGHTGBM.changed("its loop updates a booster that it did not make", LIGHTGBM.use_ours)
        steering = self._steerings[booster]
        with steering.on_its_threads():
            pair = steering.params["objective"](scores, booster.train_set)
        theirs = {"eval_train": booster.eval_train, "eval_valid": booster.eval_valid}
        if parameters.drops_trees(steering.params):
            theirs = dart.evaluations(booster)
        ours = {name: partial(self._evaluated, evaluate, steering) for name, evaluate in theirs.items()}
        self._until_evaluated.enter_context(overriding(booster, ours))
        return pair

    def _evaluated(
        self, evaluate: Callable[[Any], list[Any]], steering: LightGBMSteering, feval: Any = None
    ) -> list[Any]:
        """LightGBM's own metrics lack the start value. Ours of the same names come later, and replace them."""
        with steering.on_its_threads():
            results = {(result[0], result[1]): result for result in evaluate(steering.evaluate)}
        self._evaluated_sets |= {dataset for dataset, _ in results}
        return [*results.values()]

    def __call__(self, env: Any) -> None:
        self._until_evaluated.close()
        if any(result[0] not in self._evaluated_sets for result in env.evaluation_result_list):
            raise LIGHTGBM.changed("its loop has not called the booster's own eval_valid and eval_train")
        try:
            for callback in self._callbacks:
                callback(env)
        except lightgbm.callback.EarlyStopException as stop:
            for booster in self._steerings:
                booster.best_iteration = stop.best_iteration + 1
            finish_folds(self._lead, self._model)
            raise
        if env.iteration + 1 == env.end_iteration:
            finish_folds(self._lead, self._model)
