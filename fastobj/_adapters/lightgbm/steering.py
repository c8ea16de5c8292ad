"""One booster's training, as `train`, each fold of `cv` and the estimators set it up and finish it."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.links import Link
from ..._training.evaluation import LoggedMetric
from ..._training.training import Outcome, PlainTraining, Training
from ...metrics._function import name_of
from .. import notes, settings, stored_loss
from ..attaching import ColumnNeeds
from ..warning import warn
from . import checkpoints, dart, held_out, internals, model_text, named_metrics, parameters, team
from .driver import LossDriver
from .model import LightGBMModel


class LightGBMSteering:
    """`params` is what to start LightGBM with, and `evaluate` its metric.

    The objective is `obj`, or else the one in the parameters. `labels` serve to count a softmax's classes.
    """

    def __init__(
        self, params: Any, obj: Any, metrics: list[Any], labels: Any, init_model: Any, *, stores_link: bool = True
    ) -> None:
        self.params, self._stores_link = dict(params), stores_link
        named = parameters.pop(self.params, parameters.OBJECTIVE)
        # Only the command line reads it, and among a loaded model's parameters it has that model's notes.
        self.params.pop(notes.LIGHTGBM_PARAMETER, None)
        if init_model is not None and not isinstance(init_model, lightgbm.Booster):
            init_model = lightgbm.Booster(model_file=init_model)
        get_stored = partial(stored_loss.as_given, init_model)
        obj, named = settings.chosen_objective(obj, named, parameters.is_built_in(named), get_stored)
        title = repr(obj) if isinstance(obj, Loss) else name_of(obj)
        if obj is not None:
            parameters.require_own_gradients_possible(self.params, title)
        # In cross-validation each fold has settings of its own.
        self.folds: list[LightGBMSteering] = []
        self.model = LightGBMModel(drops_trees=parameters.drops_trees(self.params))
        self.loss: Loss | None = None
        self.driver: LossDriver | None = None
        self._training: PlainTraining
        # The text of the model that its booster has become.
        self.finished_text: str | None = None
        # The iteration that early stopping would choose if the training ended with this round, if any.
        self.get_best: Callable[[], int | None] = lambda: None
        self._stoppers: list[internals.Stopper] | None = None
        objective: Callable[[Any, Any], Any]
        if isinstance(obj, Loss):
            self.driver = self._driver_of(obj, named, metrics, labels, init_model)
            self._training, objective = self.driver.training, self.driver.gradients_at
        else:
            self.metrics = [LoggedMetric(one, False) for one in settings.as_single_metrics(metrics, None)]
            self._training = PlainTraining(self.model, title, self.metrics)
            objective = partial(self._training.gradients_of, obj)
        if obj is not None:  # a function is not copied when LightGBM copies its parameters
            self.params["objective"] = lambda scores, dataset: objective(scores, dataset)
        else:
            parameters.require_no_margins([one.metric for one in self.metrics])
            self.params |= {} if named is None else {"objective": named}

    def _driver_of(self, loss: Loss, named: Any, metrics: list[Any], labels: Any, init_model: Any) -> LossDriver:
        given = dict(self.params)
        parameters.require_one_machine(loss, given)
        # The loss without what the labels settle, which others may settle otherwise.
        self._remembered = parameters.with_its_parameters(loss, self.params)
        loss = self.loss = parameters.with_its_outputs(self._remembered, self.params, labels)
        link = _required_link(loss, named, init_model, self._stores_link)
        if not metrics and not given.keys() & set(parameters.METRIC):
            metrics = [loss.metric()]
        twins, self._reordering = named_metrics.take_over(self.params, given, loss)
        self.metrics = twins + settings.to_log(metrics, loss, plain_get_margins=True)
        facts_of = partial(parameters.facts_of, given, init_model=init_model, loss=self._remembered, link=link)
        return LossDriver(self.model, Training(self.model, loss, self.metrics), given, facts_of)

    @property
    def has_own_objective(self) -> bool:
        """Whether it has a loss or a callback, and not one of LightGBM's objectives."""
        return callable(self.params.get("objective"))

    @property
    def reads(self) -> ColumnNeeds:
        return ColumnNeeds([self.loss, *(one.metric for one in self.metrics if one.name is None)])

    @property
    def link(self) -> Link | None:
        """The link that the model stores, which the first round settles."""
        return self.model.link if self.driver and self._stores_link else None

    def on_its_threads(self) -> Any:
        """A block in which kernels run on LightGBM's threads."""
        return team.on_threads_of(self.params)

    @contextmanager
    def callbacks(self, others: Any) -> Iterator[list[Any]]:
        """Our callbacks and the user's. Train inside the block."""
        callbacks = list(others or ())
        if self.loss:
            callbacks = self.showing_snapshots(callbacks)
        if self.has_own_objective or self.metrics:
            callbacks.append(held_out.first(self._before_round, before_iteration=True))
        if self.loss:
            settings.require_no_plain_margins(self.metrics, self.loss, describe(self.loss).link.name)
            callbacks += self.after_rounds(callbacks)
        elif self.metrics:
            callbacks += [held_out.awaiting_a_change()]
        with self.on_its_threads(), ExitStack() as until_evaluated:
            if (self.metrics or self.loss) and parameters.drops_trees(self.params):
                callbacks += dart.hooks(until_evaluated)
            try:
                yield callbacks
            except BaseException:
                for steering in self.folds or [self]:
                    steering.break_off()
                raise

    def showing_snapshots(self, callbacks: Any) -> list[Any]:
        return checkpoints.showing_snapshots(
            callbacks, lambda: {one.model.booster: one for one in self.folds or [self] if one.model.booster}
        )

    def after_rounds(self, others: Any) -> list[Any]:
        """A loss's callbacks for the end of a round, beside the user's. Each costs time, so none is idle."""
        assert self.loss is not None
        hooks: list[Any] = [self._reordering] if self._reordering.matters else []
        hooks.append(held_out.first(self._after_round))
        if undirected := self._undirected():
            hooks.append(held_out.hiding(undirected))
        if held_out.stops_early(self.params, others):
            hooks.append(held_out.awaiting_a_change())
        if describe(self.loss).shift is not None:
            hooks.append(held_out.Hook(self._stop_if_all_have_stopped, math.inf))
        return hooks

    def _undirected(self) -> list[str]:
        return [one.metric.name for one in self.metrics if not settings.has_direction(one.metric)]

    def _drivers(self) -> list[LossDriver]:
        return [one.driver for one in self.folds or [self] if one.driver]

    def _before_round(self, env: Any) -> None:
        if env.iteration > env.begin_iteration:
            return
        for steering, booster in zip(self.folds or [self], internals.boosters_in(env.model), strict=True):
            steering.model.booster = booster
            if self.has_own_objective:
                internals.declare_no_objective(booster)

    def _after_round(self, env: Any) -> None:
        for driver in self._drivers():
            driver.end_round(env.iteration + 1, is_last=env.iteration + 1 == env.end_iteration)
        if self._stoppers is None:
            self._stoppers = internals.stoppers_of_this_loop()
        if self._stoppers:
            for steering in self.folds or [self]:
                steering.get_best = partial(self._best_if_last, env)

    def _best_if_last(self, env: Any) -> int | None:
        env = dataclasses.replace(env, evaluation_result_list=list(env.evaluation_result_list))
        self._reordering(env)
        held_out.hiding(self._undirected())(env)
        return next(filter(None, (stopper.best_if_last(env) for stopper in self._stoppers or ())), None)

    def _stop_if_all_have_stopped(self, env: Any) -> None:
        if all(driver.training.has_stopped for driver in self._drivers()):
            raise lightgbm.callback.EarlyStopException(env.iteration, env.evaluation_result_list)

    def hold_out(self, valid_sets: Iterable[Any], callbacks: Any, training_set: Any = None) -> None:
        """Name the evaluation sets, with the user's callbacks.

        The first that is not the training set fits any decision, and with early stopping the shift. A fold has none:
        its test rows give its score.
        """
        first = self._training.deciding_set = settings.deciding_set(valid_sets, training_set)
        if self.driver:
            stops_early = held_out.stops_early(self.params, callbacks or ())
            self.driver.may_end_at_any_round = stops_early or held_out.has_unknown(callbacks or ())
            self.driver.watched = first if stops_early and first is not training_set else None

    def evaluate(self, scores: np.ndarray, dataset: Any) -> list[Any]:
        """Compute all metrics, as one `feval`."""
        self.model.shown = dataset, scores
        results = self._training.evaluate(dataset)
        self.model.shown = None, None
        return results

    def finish(self, booster: lightgbm.Booster, *, ends_at_best: bool = False, is_wanted: bool = True) -> str:
        """Write the start value, the shift and the link into the model, and return any warning about it.

        With `ends_at_best` it loses the rounds after its best, as at the end of LightGBM's `train`. A model that
        nobody wants is only checked.
        """
        if (driver := self.driver) is None:
            return self._finish_plainly(booster, is_wanted=is_wanted)
        driver.require_whole_rounds()
        with self.on_its_threads():
            outcome = self._training.finish(driver.rounds_after.get(booster.best_iteration))
        if outcome.shift is not None and booster.best_iteration > 0:
            booster.best_iteration = outcome.n_rounds
        if ends_at_best and not outcome.n_rounds and booster.best_iteration > 0:
            outcome = outcome._replace(n_rounds=booster.best_iteration)
        if is_wanted:
            self._become(booster, self._text_of(booster, outcome))
        return outcome.warning

    def _finish_plainly(self, booster: lightgbm.Booster, *, is_wanted: bool) -> str:
        outcome = self._training.finish(booster.best_iteration if booster.best_iteration > 0 else None)
        if outcome.decision and is_wanted:
            text = booster.model_to_string(num_iteration=-1)
            booster.model_from_string(model_text.with_notes(text, {notes.DECISION: outcome.decision}))
        return outcome.warning

    def _text_of(self, booster: lightgbm.Booster, outcome: Outcome) -> str:
        assert self.model.start is not None
        start = self.model.start if outcome.shift is None else self.model.start + outcome.shift
        found = {notes.LOSS: stored_loss.note_of(self._remembered, outcome.cuts)} | notes.of_outcome(outcome)
        text = booster.model_to_string(num_iteration=outcome.n_rounds or booster.current_iteration())
        return model_text.completed(text, self.link, start, found)

    def _become(self, booster: lightgbm.Booster, text: str) -> None:
        self.finished_text = text
        booster.model_from_string(text).free_dataset()
        # SHAP and the converters to ONNX look here for the link, and not in the model.
        booster.params["objective"] = (self.link and model_text.objective_for(self.link)) or "none"

    def _text_so_far(self, most_rounds: int | None) -> str | None:
        if self.driver is None or not self.driver.rounds_after or self.finished_text:
            return None
        # Only a model that this training has grown has a shift.
        known = self.driver.rounds_after
        limits = [most_rounds if most_rounds in known.values() else None, known.get(self.get_best() or 0)]
        with self.on_its_threads():
            outcome = self.driver.training.so_far(min(filter(None, limits), default=None))
        if outcome.warning:
            warn(outcome.warning)
        return self._text_of(self.model.booster, outcome)

    def snapshot(self, most_rounds: int | None = None) -> lightgbm.Booster | None:
        """The model of a training that ends with this round, or with an earlier one. None before the first."""
        text = self._text_so_far(most_rounds)
        return None if text is None else lightgbm.Booster(model_str=text)

    def break_off(self) -> None:
        """A callback may have kept the booster of a training that fails. It becomes the model of its rounds so far."""
        with suppress(ValueError):  # the training's own error says more
            if self.driver and self.driver.may_end_at_any_round and (text := self._text_so_far(None)):
                self._become(self.model.booster, text)


def _required_link(loss: Loss, named: Any, init_model: Any, stores_link: bool) -> str | None:
    """The link of the parameters or of the model to continue, if there is any. This refuses a loss of another."""
    objectives = {"the parameters ask for the objective": named}
    if init_model is not None:
        of_model = model_text.objective_of(init_model.model_to_string(num_iteration=1))
        objectives["the model to continue has the objective"] = of_model
    for source, objective in objectives.items() if stores_link else ():
        loss = loss._with_link(parameters.link_of(objective))
        parameters.require_link(loss, objective, source)
    if init_model is not None:  # a model that names no objective predicts margins
        loss = loss._with_link("identity")
        stored_loss.require_same_link(loss, init_model, parameters.link_of(of_model))
    return None if describe(loss).has_open_link else describe(loss).link.name
