"""LightGBM's own `train` or `cv`, once a loss has found itself in one, and hands it to a `LightGBMSteering`."""

import math
from collections.abc import Callable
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
from ..overriding import undoing
from . import dart, internals, parameters
from .folds import finish_folds
from .held_out import Hook, has_unknown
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
    steering.hold_out(() if "nfold" in loop else booster.valid_sets, loop["callbacks"], training)
    steering.model.booster = booster
    return steering


class JoinedLoop:
    """It takes the place of the loop's callbacks after a round, and so sees the training end, however it does."""

    order = -math.inf

    def __init__(self, loss: Loss, loop: Checked, *, takes_updates: bool) -> None:
        """With `takes_updates` later rounds go straight to their driver, and not through the loss."""
        if loop.get("keep_training_booster"):
            raise ValueError("keep_training_booster is not supported with a fastobj loss. Continue with init_model=")
        self._model, after_round = internals.model_of(loop), internals.callbacks_after_round(loop)
        boosters = internals.boosters_in(self._model)
        self._steerings = {booster: _steering_of(loss, booster, loop) for booster in boosters}
        self._lead = next(iter(self._steerings.values()))
        self._lead.folds = list(self._steerings.values())
        theirs, before_round = self._lead.showing_snapshots(after_round), internals.callbacks_before_round(loop)
        self._callbacks = sorted([*theirs, *self._lead.after_rounds(after_round)], key=attrgetter("order"))
        # A callback of the user's is to see a plain booster, and may keep it. Without one the patches can stay.
        self._shows_boosters = has_unknown([*before_round, *after_round])
        self._are_wanted = self._shows_boosters or loop.get("return_cvbooster", True)
        before_round[:] = self._lead.showing_snapshots(before_round)
        before_round += [Hook(self._patch, math.inf)] if self._shows_boosters else []
        after_round[:] = [self]
        self._on_threads, self._evaluated_sets = self._lead.on_its_threads(), set[str]()
        # Each booster's attributes, with the methods that it has for a round, and what takes those away.
        self._patches: list[tuple[dict[str, Any], dict[str, Any], Callable[[], None]]] = []
        for booster, steering in self._steerings.items():
            methods = self._methods_of(booster, steering, takes_updates)
            self._patches.append((vars(booster), methods, undoing(vars(booster), methods.keys())))
        self._patch()

    def _methods_of(self, booster: lightgbm.Booster, steering: LightGBMSteering, takes_updates: bool) -> dict[str, Any]:
        theirs = {"eval_train": booster.eval_train, "eval_valid": booster.eval_valid}
        if parameters.drops_trees(steering.params):
            theirs = dart.evaluations(booster)
        ours: dict[str, Any] = {name: partial(self._evaluated, evaluate, steering) for name, evaluate in theirs.items()}
        if takes_updates:
            ours["update"] = partial(self._update, booster.update, steering.params["objective"])
        return ours

    def _patch(self, _: Any = None) -> None:
        for attributes, methods, _ in self._patches:
            attributes.update(methods)

    def _unpatch(self) -> None:
        for *_, undo in self._patches:
            undo()

    def _step(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """LightGBM's loop has no `finally` for us."""
        try:
            with self._on_threads:
                return method(*arguments)
        except BaseException:
            self._unpatch()
            raise

    def gradients_for(self, booster: lightgbm.Booster, scores: np.ndarray) -> Pair:
        if booster not in self._steerings:
            raise LIGHTGBM.changed("its loop updates a booster that it did not make", LIGHTGBM.use_ours)
        return self._step(self._steerings[booster].params["objective"], scores, booster.train_set)

    def _update(self, update: Callable[..., bool], objective: Any, *arguments: Any, **named: Any) -> bool:
        """The loop names one function, which is the loss or its wrapper."""
        named = {name: objective if callable(value) else value for name, value in named.items()}
        return self._step(partial(update, *arguments, **named))

    def _evaluated(
        self, evaluate: Callable[[Any], list[Any]], steering: LightGBMSteering, feval: Any = None
    ) -> list[Any]:
        """LightGBM's own metrics lack the start value. Ours of the same names come later, and replace them."""
        results = {}
        for result in self._step(evaluate, steering.evaluate):
            results[result[0], result[1]] = result
            self._evaluated_sets.add(result[0])
        return [*results.values()]

    def __call__(self, env: Any) -> None:
        if self._shows_boosters:
            self._unpatch()
        for result in env.evaluation_result_list:
            if result[0] not in self._evaluated_sets:
                raise LIGHTGBM.changed("its loop has not called the booster's own eval_valid and eval_train")
        try:
            for callback in self._callbacks:
                callback(env)
        except lightgbm.callback.EarlyStopException as stop:
            for booster in self._steerings:
                booster.best_iteration = stop.best_iteration + 1
            self._finish()
            raise
        if env.iteration + 1 == env.end_iteration:
            self._finish()

    def _finish(self) -> None:
        self._unpatch()
        finish_folds(self._lead, self._model, are_wanted=self._are_wanted)
        self._patches = []  # which refer to this object
        if not internals.is_cv(self._model):
            _spare_the_copy(self._model, self._lead.finished_text)


def _spare_the_copy(booster: lightgbm.Booster, own_text: str | None) -> None:
    """`train` ends with `model_from_string(model_to_string())`, and the booster has just been made from this text."""

    def to_string(*arguments: Any, **options: Any) -> Any:
        undo()
        return booster.model_to_string(*arguments, **options) if arguments or options else own_text

    def from_string(model_str: str) -> lightgbm.Booster:
        undo()
        return booster if model_str is own_text else booster.model_from_string(model_str)

    methods = {"model_to_string": to_string, "model_from_string": from_string}
    undo = undoing(vars(booster), methods.keys())
    vars(booster).update(methods)
