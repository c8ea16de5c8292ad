"""One booster's training, as `train`, each fold of `cv` and the estimators set it up and finish it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.links import Link
from ..._passes import threads
from ..._training.evaluation import LoggedMetric
from ..._training.training import PlainTraining, Training
from ...metrics._function import name_of
from .. import notes, settings, stored_loss
from ..attaching import ColumnNeeds
from . import dart, held_out, internals, model_text, named_metrics, parameters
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
        """A block in which kernels keep to LightGBM's number of threads."""
        return threads.limited_to(int(parameters.pop(dict(self.params), parameters.THREADS) or 0))

    @contextmanager
    def callbacks(self, others: Any) -> Iterator[list[Any]]:
        """Our callbacks and the user's. Train inside the block."""
        callbacks = list(others or ())
        if self.has_own_objective:
            callbacks.append(held_out.first(self._before_round, before_iteration=True))
        if self.loss:
            settings.require_no_plain_margins(self.metrics, self.loss, describe(self.loss).link.name)
            callbacks += self.after_rounds()
        elif self.metrics:
            callbacks += [held_out.passing_over_undefined()]
        with self.on_its_threads(), ExitStack() as until_evaluated:
            if self.metrics and parameters.drops_trees(self.params):
                callbacks += dart.hooks(until_evaluated)
            yield callbacks

    def after_rounds(self) -> list[Any]:
        """A loss's callbacks for the end of a round."""
        undirected = [one.metric.name for one in self.metrics if not settings.has_direction(one.metric)]
        ending = held_out.Hook(self._stop_if_all_have_stopped, math.inf)
        stopping = [held_out.hiding(undirected), held_out.passing_over_undefined()]
        return [self._reordering, held_out.first(self._after_round), *stopping, ending]

    def _drivers(self) -> list[LossDriver]:
        return [one.driver for one in self.folds or [self] if one.driver]

    def _before_round(self, env: Any) -> None:
        for steering, booster in zip(self.folds or [self], internals.boosters_in(env.model), strict=True):
            steering.model.booster = booster
            internals.declare_no_objective(booster)

    def _after_round(self, env: Any) -> None:
        for driver in self._drivers():
            driver.end_round(env.iteration + 1, is_last=env.iteration + 1 == env.end_iteration)

    def _stop_if_all_have_stopped(self, env: Any) -> None:
        if all(driver.training.has_stopped for driver in self._drivers()):
            raise lightgbm.callback.EarlyStopException(env.iteration, env.evaluation_result_list)

    def hold_out(self, valid_sets: Iterable[Any], callbacks: Any) -> None:
        """Name the sets that are not trained on. With early stopping, the first fits the shift."""
        if self.driver:
            self.driver.may_end_at_any_round = held_out.has_unknown(callbacks or ())
            if held_out.stops_early(self.params, callbacks or ()):
                self.driver.watched = next(iter(valid_sets), None)

    def evaluate(self, scores: np.ndarray, dataset: Any) -> list[Any]:
        """Compute all metrics, as one `feval`."""
        self.model.shown = dataset, scores
        results = self._training.evaluate(dataset)
        self.model.shown = None, None
        return results

    def finish(self, booster: lightgbm.Booster) -> str:
        """Write the start value, the shift and the link into the model, and return any warning about it."""
        if (driver := self.driver) is None:
            return self._training.finish(None).warning
        driver.require_whole_rounds()
        with self.on_its_threads():
            outcome = self._training.finish(driver.rounds_after.get(booster.best_iteration))
        start, n_rounds = self.model.start, outcome.n_rounds or booster.current_iteration()
        assert start is not None
        if outcome.shift is not None:
            start = start + outcome.shift
            booster.best_iteration = n_rounds if booster.best_iteration > 0 else booster.best_iteration
        found = {notes.LOSS: stored_loss.note_of(self._remembered)} | notes.of_outcome(outcome)
        text = model_text.completed(booster.model_to_string(num_iteration=n_rounds), self.link, start, found)
        booster.model_from_string(text).free_dataset()
        # SHAP and the converters to ONNX look here for the link, and not in the model.
        booster.params["objective"] = (self.link and model_text.objective_for(self.link)) or "none"
        return outcome.warning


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
