"""One booster's training, as `train`, each fold of `cv` and the estimators set it up and finish it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import lightgbm
import numpy as np

from ..._data.cluster import ALONE
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.links import Link
from ..._passes import threads
from ...metrics._function import name_of
from .. import holding_back, no_split, notes, settings, stored_loss
from ..attaching import ColumnNeeds
from . import dart, held_out, model_text, named_metrics, parameters
from .callbacks import WithoutReset, as_feval, boosters_in
from .scores import ScoreObjective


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
        if obj is None and named is None and init_model is not None:
            obj = stored_loss.as_given(init_model)
        if obj is not None or not parameters.is_built_in(named):
            settings.require_objective(named if obj is None else obj)
        if obj is None:
            obj, named = named, None
        if callable(obj):
            parameters.require_own_gradients_possible(self.params, repr(obj) if isinstance(obj, Loss) else name_of(obj))
        self.loss: Loss | None = None
        # The same without what the labels settle, which others may settle otherwise.
        self._remembered: Loss | None = None
        self.fevals: list[Callable[..., Any]] = []
        # In cross-validation each fold has settings of its own.
        self.folds: list[LightGBMSteering] = []
        self.scored: ScoreObjective | None = None
        # Each dataset's results in the best round, for a model that will end there.
        self._best_results: dict[Any, list[Any]] = {}
        if isinstance(obj, Loss):
            self._remembered = parameters.with_its_parameters(obj, self.params)
            self.loss = parameters.with_its_outputs(self._remembered, self.params, labels)
            was_open, continues = describe(obj).has_open_link, init_model is not None
            of_booster = parameters.settings_of(self.params, continues=continues, link_was_open=was_open)
            pace = stored_loss.pace_of(init_model, self._remembered) if continues else None
            linked = _with_same_link(self.loss, named, init_model, stores_link)
            obj = self.scored = ScoreObjective(linked, of_booster, pace)
            if not metrics and not self.params.keys() & set(parameters.METRIC):
                metrics = [self.loss.metric()]
            self.fevals, self._reordering = named_metrics.take_over(self.params, self.loss, self.scored)
        self._metrics = settings.as_single_metrics(metrics, self.loss)
        if self.loss:
            self._metrics = settings.with_one_to_stop_on(self._metrics, self.loss)
        elif not callable(obj):
            parameters.require_no_margins(self._metrics)
        self.fevals += [as_feval(metric, self.scored) for metric in self._metrics]
        self._title = repr(self.loss) if self.loss else name_of(obj)
        self._last = no_split.LastGradients()
        if obj is not None:
            self.params["objective"] = self._last.watching(obj) if callable(obj) else obj

    @property
    def has_own_objective(self) -> bool:
        """A loss or a callback, and not one of LightGBM's."""
        return callable(self.params.get("objective"))

    @property
    def reads(self) -> ColumnNeeds:
        return ColumnNeeds([self.loss, *self._metrics])

    @property
    def link(self) -> Link | None:
        """That which the model stores. Until the first round it may be open."""
        return describe(self.scored.loss).link if self.scored and self._stores_link else None

    def on_its_threads(self) -> Any:
        """A block in which kernels keep to LightGBM's number of threads."""
        return threads.limited_to(int(parameters.pop(dict(self.params), parameters.THREADS) or 0))

    @contextmanager
    def callbacks(self, others: Any) -> Iterator[list[Any]]:
        """Ours and the user's. Train inside the block."""
        callbacks = list(others or ())
        if self.has_own_objective:
            callbacks.append(WithoutReset())
        if self.loss:
            settings.require_no_plain_margins(self._metrics, self.loss, describe(self.loss).link.name)
            callbacks += [held_out.first(lambda env: self.meet(env.model), before_iteration=True), *self.after_rounds()]
        elif self.fevals:
            callbacks += [held_out.passing_over_undefined()]
        with self.on_its_threads(), ExitStack() as until_evaluated:
            if self.fevals and parameters.drops_trees(self.params):
                callbacks += dart.hooks(until_evaluated)
            yield callbacks

    def after_rounds(self) -> list[Any]:
        """A loss's callbacks for the end of a round."""
        undirected = [metric.name for metric in self._metrics if not settings.has_direction(metric)]
        ending = held_out.Hook(self._stop_if_all_have_stopped, math.inf)
        stopping = [held_out.hiding(undirected), held_out.passing_over_undefined()]
        return [self._reordering, held_out.first(self._after_round), *stopping, ending]

    def _of_boosters(self) -> list[ScoreObjective]:
        return [one.scored for one in self.folds or [self] if one.scored]

    def meet(self, model: Any) -> None:
        for scored, booster in zip(self._of_boosters(), boosters_in(model), strict=True):
            scored.booster = booster

    def _after_round(self, env: Any) -> None:
        for scored in self._of_boosters():
            scored.after_round(env.iteration + 1, is_last=env.iteration + 1 == env.end_iteration)

    def _stop_if_all_have_stopped(self, env: Any) -> None:
        if all(scored.unseen and scored.unseen.has_stopped for scored in self._of_boosters()):
            raise lightgbm.callback.EarlyStopException(env.iteration, env.evaluation_result_list)

    def hold_out(self, valid_sets: Iterable[Any], callbacks: Any) -> None:
        """Name the sets that are not trained on. With early stopping, the first fits the shift."""
        if self.scored:
            self.scored.may_end_at_any_round = held_out.has_unknown(callbacks or ())
            if held_out.stops_early(self.params, callbacks or ()):
                self.scored.watched = next(iter(valid_sets), None)

    def evaluate(self, scores: np.ndarray, dataset: Any) -> list[Any]:
        """All of `fevals` as one."""
        if self.scored and self.scored.unseen:
            self.scored.observe()
            if not self.scored.unseen.is_best:
                return self._best_results[dataset]
        results = [feval(scores, dataset) for feval in self.fevals]
        flat = [one for result in results for one in (result if isinstance(result, list) else [result])]
        self._best_results[dataset] = flat
        return flat

    def finish(self, booster: lightgbm.Booster, train_set: Any) -> str:
        """Write the start value, the shift and the link into the model, and return any warning about it."""
        verdict, scored = self._why_constant(booster, train_set), self.scored
        if scored is None:
            return verdict
        start, n_rounds, report = scored.start, booster.current_iteration(), None
        if unseen := scored.unseen:
            n_rounds = min(
                n_rounds, unseen.best_rounds or n_rounds, scored.rounds_after.get(booster.best_iteration, n_rounds)
            )
            if n_rounds not in unseen.shift.by_round:
                raise ValueError(
                    f"{self.loss}: a callback has ended dart's training before the last round, in which its shift is "
                    f"fitted. Train to the end, or give the loss {unseen.shift.switch}=False"
                )
            shift = unseen.shift.final(n_rounds)
            start, report = start + shift, holding_back.report_of(unseen, n_rounds, shift)
            booster.best_iteration = n_rounds if booster.best_iteration > 0 else booster.best_iteration
        text = model_text.completed(booster.model_to_string(num_iteration=n_rounds), self.link, start)
        with self.on_its_threads():
            verdict, pace = (verdict, None) if verdict else scored.conclusion(model_text.restraints(text))
        found = {notes.LOSS: stored_loss.note_of(self._remembered), notes.HELD_BACK: report, notes.PACE: pace}
        text = notes.into_lightgbm(text, found)
        booster.model_from_string(text).free_dataset()
        # SHAP and the converters to ONNX look here for the link, and not in the model.
        booster.params["objective"] = (self.link and model_text.objective_for(self.link)) or "none"
        scored.booster = None
        return verdict

    def _why_constant(self, booster: lightgbm.Booster, train_set: Any) -> str:
        if self._last.pair is None or booster.feature_importance(iteration=-1).any():
            return ""
        grad, hess = (np.reshape(part, (train_set.num_data(), -1), order="F") for part in self._last.pair)
        limits = model_text.split_limits(booster.model_to_string())
        unseen = self.scored and self.scored.unseen
        weights = unseen.trained_weights(train_set) if unseen else train_set.get_weight()
        return no_split.explain(self._title, grad, hess, weights, limits, ALONE)


def _with_same_link(loss: Loss, named: Any, init_model: Any, stores_link: bool) -> Loss:
    """The loss, once it is known to have the link of the parameters and of the model to continue."""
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
    return loss
