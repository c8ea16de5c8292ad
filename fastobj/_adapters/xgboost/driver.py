"""One booster's rounds: gradients and metrics from views of its margins, computed on its own threads."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
import xgboost

from fastobj_kernels.runtime.threads import Team

from ..._data import cluster
from ..._data.rows import Rows
from ..._fitting.unseen import UnseenRows
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.links import IDENTITY
from ..._model.objective import Objective, Pair
from ..._passes import threads
from ..._passes.reading import read_dataset
from ..._passes.workspace import Workspace, workspace_for
from ...metrics._base import Metric
from .. import no_split, notes, open_link, settings, stored_loss
from ..alternating import AlternatingRounds
from ..objective_parameters import parsed
from ..progress import Progress
from ..starting import require_labels_within
from . import carriers, constants, parameters, preparing, stored_outputs
from .c_api import RoundCalls, view_of
from .carriers import learner_config
from .live_rows import LiveRows
from .shifting import BoosterShift
from .team import team_of

_ROWS_SEEN = 1000


class TrainingSetup(NamedTuple):
    """What a booster is to train with."""

    loss: Loss | None
    # What a warning calls the loss, or the plain objective.
    title: str
    # Each with whether it gets margins.
    metrics: Sequence[tuple[Any, bool]]
    # The user's parameters that override the loss's own.
    chosen: dict[str, Any]
    continuing: bool
    # Or else the model predicts margins.
    stores_link: bool = True
    # Parameters that the loss's own override.
    defaults: Mapping[str, Any] = {}
    # The kernels may have so many threads even if XGBoost has fewer.
    n_threads: int = 0
    # The loss as the model is to remember it: without what the labels settle, which others may settle otherwise.
    remembered: Loss | None = None
    # Whether XGBoost has already predicted with the booster.
    is_under_way: bool = False


class _Results(str):
    """A round's line. XGBoost takes it apart with `split()`, which would also cut a metric's name at a space."""

    def split(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return super().split(sep or "\t", maxsplit)


def _has_a_split(booster: xgboost.Booster) -> bool:
    """`get_score` would say, but in XGBoost 2 it crashes the process on a tree with several outputs."""
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    return any(tree["left_children"][0] >= 0 for tree in model.get("gbtree", model)["model"]["trees"])


def _rows_call(
    rounds: RoundCalls, objective: Objective, dtrain: xgboost.DMatrix, unseen: UnseenRows | None
) -> Callable[[np.ndarray], tuple[Workspace, Rows]]:
    """From margins, the rows to train on."""
    reading, space = LiveRows(rounds, objective, partial(read_dataset, objective)), workspace_for(objective, dtrain)
    if unseen is None:
        return lambda margins: (space, reading.rows(dtrain, margins))
    return lambda margins: (space, unseen.for_training(reading.rows(dtrain, margins)))


def _metric_call(rounds: RoundCalls, metric: Metric, dmatrix: xgboost.DMatrix) -> Callable[[np.ndarray], Any]:
    halves = metric._split_call(IDENTITY)
    if halves is None:
        return lambda scores: metric(scores, dmatrix)
    name, reading = metric.name, LiveRows(rounds, halves.reader, halves.read)
    return lambda scores: (name, halves.score(reading.rows(dmatrix, scores)))


def _with_link_settled(
    loss: Loss, setup: TrainingSetup, dtrain: xgboost.DMatrix, config: dict[str, Any]
) -> tuple[Loss, Sequence[tuple[Any, bool]]]:
    """The loss and the setup's metrics, under the log link if the loss's own is open and that suits."""
    if not describe(loss).has_open_link:
        return loss, setup.metrics
    if setup.continuing:
        is_log = carriers.link_of(config["objective"]["name"]) == "log"
    else:
        has_margins = constants.has_margins(dtrain) or np.min(parsed(setup.chosen.get("base_score", 1))) <= 0
        is_log = open_link.suits_the_log(loss, dtrain, has_margins)
    if not is_log:
        return loss, setup.metrics
    under_log = loss._with_link("log")
    twins = [(open_link.twin_of(metric, loss, under_log), metric) for metric, _ in setup.metrics]
    return under_log, [(twin or metric, twin is not None) for twin, metric in twins]


class RoundDriver:
    def __init__(self, setup: TrainingSetup, watched: xgboost.DMatrix | None) -> None:
        """`watched` is the evaluation set of early stopping, if there is any."""
        self._setup, self._watched = setup, watched
        self._shifting: BoosterShift | None = None
        self._alternation: AlternatingRounds | None = None
        # A start value that `base_score` cannot hold, until the model has taken it after its first round.
        self._unstored_start: np.ndarray | None = None
        # The results of the best round, for a model that will end there.
        self._best_results = ""
        self._prepared = False
        # What XGBoost forgets whenever a booster gets parameters that leave it out.
        self._of_updater: dict[str, Any] = {}
        self._nthread: int | None = None
        self._threads: tuple[int, Team | None] | None = None
        self._rounds: RoundCalls | None = None
        # The calls of the loss and of our metrics, by their ids and their matrix.
        self._calls: dict[tuple[int, xgboost.DMatrix], Callable[[np.ndarray], Any]] = {}
        # Whether the margins have shown that a tree has split, which spares a look at the trees.
        self._has_split = False
        # Evaluation sets that XGBoost has checked and has no metric for. Asking again would only copy their margins.
        self._unscored: Any = None
        self._last = no_split.LastGradients()
        self._progress: Progress | None = None
        self._dtrain: Any = None

    def prepare(self, booster: xgboost.Booster, dtrain: xgboost.DMatrix) -> None:
        """Set the parameters that need the data."""
        self._prepared, config, setup = True, learner_config(booster), self._setup
        with self._on_threads_of(booster, config):
            if setup.loss is not None:
                self._prepare_loss(setup.loss, booster, dtrain, config)
        # A model that is continued must not go on saying what held for its earlier rounds.
        outdated = dict.fromkeys([notes.HELD_BACK, notes.PACE])
        notes.into_xgboost(booster, {notes.LOSS: stored_loss.note_of(setup.remembered)} | outdated)

    def _prepare_loss(self, loss: Loss, booster: xgboost.Booster, dtrain: xgboost.DMatrix, config: Any) -> None:
        setup, trees = self._setup, parameters.of_trees(config) or {}
        preparing.require_weights_of_queries(loss, dtrain)
        loss, metrics = _with_link_settled(loss, setup, dtrain, config)
        loss = loss._at_learning_rate(float(trees.get("eta", 0)))
        pace = stored_loss.pace_of(booster, setup.remembered) if setup.continuing else None
        self._progress = Progress(parameters.learning_rate(config), is_judged=not setup.continuing, inherited_pace=pace)
        require_labels_within(loss, dtrain, preparing.LARGEST_ON_THE_IDENTITY)
        self._setup = setup._replace(loss=loss, metrics=metrics)
        self._shifting = BoosterShift.of(loss, dtrain, self._watched, config)
        self._alternation = AlternatingRounds.of(describe(loss), trees.get("monotone_constraints"))
        start = self._shifting and self._shifting.unseen.shift.start
        continued = booster if setup.continuing else None
        params, unstored = carriers.parameters_and_start(
            loss, dtrain, continued, setup.stores_link, start, is_linear=not trees
        )
        params = {
            **setup.defaults,
            **(params if parameters.sketches_by_hessian(config) else carriers.with_common_carrier(params)),
        }
        if not trees:
            params = preparing.for_linear_booster(loss, params, config, setup.is_under_way)
        self._of_updater = parameters.of_linear_updater(config)
        self._of_updater |= {name: value for name, value in setup.chosen.items() if name == "updater"}
        booster.set_param(self._of_updater | params | setup.chosen)
        stored_outputs.store(booster, describe(loss).link)
        if not setup.continuing and "base_score" in setup.chosen:
            carriers.require_storable(loss, params["objective"], parsed(setup.chosen["base_score"]))
        elif not setup.continuing:
            unstored = preparing.start_beside_base_score(loss, unstored, dtrain, config)
            self._unstored_start = unstored if unstored.any() else None

    @property
    def has_stopped(self) -> bool:
        """Whether more trees would only be cut off again."""
        return self._shifting is not None and self._shifting.unseen.has_stopped

    def parameters_changed(self) -> None:
        self._unscored = self._threads = None

    def _on_threads_of(self, booster: xgboost.Booster, config: Any = None) -> AbstractContextManager[None]:
        if self._threads is None:
            if self._nthread is None:
                self._nthread = int((config or learner_config(booster))["generic_param"]["nthread"])
            team, chosen = team_of(self._nthread), self._setup.n_threads
            self._threads = (chosen, None) if chosen > (team.size if team else self._nthread) else (self._nthread, team)
        return threads.limited_to(*self._threads)

    def _rounds_of(self, booster: xgboost.Booster) -> RoundCalls:
        self._rounds = self._rounds or RoundCalls(booster)
        return self._rounds

    def update(self, booster: xgboost.Booster, dtrain: xgboost.DMatrix, iteration: int, fobj: Any) -> None:
        if not self._prepared:  # a Dask worker's data is first seen here
            self.prepare(booster, dtrain)
        if self._setup.loss is None:
            self._dtrain = dtrain
            with self._on_threads_of(booster):
                xgboost.Booster.update(booster, dtrain, iteration, None if fobj is None else self._last.watching(fobj))
            return
        if self.has_stopped:  # while other folds go on
            return
        rounds = self._rounds_of(booster)
        rounds.boost(
            dtrain, iteration, *self.gradients(booster, dtrain, rounds.prediction(dtrain, margin=True, training=True))
        )

    def gradients(self, booster: xgboost.Booster, dtrain: xgboost.DMatrix, margins: np.ndarray) -> Pair:
        assert self._setup.loss is not None and self._progress is not None
        self._dtrain, key, objective = dtrain, (id(self._setup.loss), dtrain), describe(self._setup.loss)
        if key not in self._calls:
            unseen = self._shifting.unseen if self._shifting else None
            self._calls[key] = _rows_call(self._rounds_of(booster), objective, dtrain, unseen)
        if self._shifting:
            self._shifting.best_round.before_round(booster)
        if self._unstored_start is not None and margins.size:
            margins = margins + self._unstored_start.astype(np.float32)
        with self._on_threads_of(booster):
            pair = self._last.pair = self._progress.gradients(objective, *self._calls[key](margins))
        if self._alternation:
            self._constrain(booster, self._alternation.next_round())
            self._alternation.restrict(pair)
        if not self._has_split and (margins[:_ROWS_SEEN] != margins[:1]).any():
            self._has_split = not len(view_of(dtrain, "base_margin"))
        return pair

    def _set_keeping_updater(self, booster: xgboost.Booster, params: dict[str, Any]) -> None:
        xgboost.Booster.set_param(booster, self._of_updater | params)

    def _constrain(self, booster: xgboost.Booster, signs: list[int]) -> None:
        self._set_keeping_updater(booster, {"monotone_constraints": f"({','.join(map(str, signs))})"})

    def finish(self, booster: xgboost.Booster) -> str:
        """Put any shift into the model, and return any warning about it."""
        try:
            verdict = self._why_constant(booster) or self._concluded(booster)
        finally:
            self._rounds, self._calls = None, {}  # they refer to the booster, which refers to this
        if self._alternation:
            self._constrain(booster, self._alternation.constraints)
        if self._shifting and self._last.pair is not None:
            with self._on_threads_of(booster):
                self._shifting.finish(booster, self._watched is not None, self._setup.chosen)
        if self._setup.loss is not None and "disable_default_eval_metric" not in self._setup.chosen:
            self._set_keeping_updater(booster, {"disable_default_eval_metric": 0})
        return verdict

    def _concluded(self, booster: xgboost.Booster) -> str:
        """Judge the model by its training rows, and note its pace in it. It gives any warning."""
        if self._setup.loss is None or self._progress is None or self._last.pair is None:
            return ""
        objective, rows_at = describe(self._setup.loss), self._calls[id(self._setup.loss), self._dtrain]
        with self._on_threads_of(booster):
            space, rows = rows_at(self._rounds_of(booster).prediction(self._dtrain, margin=True, training=False))
            verdict = self._progress.verdict(
                objective, rows, self._last.pair, parameters.restraints(learner_config(booster))
            )
            notes.into_xgboost(booster, {notes.PACE: self._progress.pace_after(objective, space, rows)})
        return verdict

    def _why_constant(self, booster: xgboost.Booster) -> str:
        """A warning if no tree of the finished model split although the gradients varied, else ""."""
        # A built-in objective shows no gradients, and those on a GPU are out of NumPy's reach.
        if self._has_split or self._last.pair is None or hasattr(self._last.pair[0], "__cuda_array_interface__"):
            return ""
        limits = parameters.split_limits(learner_config(booster))
        if limits is None or _has_a_split(booster[:1]) or _has_a_split(booster):
            return ""
        dtrain, title = self._dtrain, self._setup.title
        # A worker with no rows does not know the number of outputs.
        n_outputs = int(cluster.current().max([np.size(self._last.pair[0]) // max(dtrain.num_row(), 1)])[0]) or 1
        grad, hess = (np.reshape(part, (-1, n_outputs)) for part in self._last.pair)
        weights = self._shifting.unseen.trained_weights(dtrain) if self._shifting else view_of(dtrain, "weight")
        return no_split.explain(title, grad, hess, weights, limits, cluster.current())

    def eval_set(self, booster: xgboost.Booster, evals: Any, iteration: int, feval: Any, output_margin: bool) -> str:
        """XGBoost's line of results, and after it the custom metrics with all their digits."""
        line = head = f"[{iteration}]"
        if self._unstored_start is not None:  # XGBoost calls this after every round, also with nothing to evaluate
            constants.add(booster, self._unstored_start)
            self._set_keeping_updater(booster, {})
            self._unstored_start = None
        if self._shifting:
            with self._on_threads_of(booster):
                self._shifting.after_round(booster, self._rounds_of(booster), evals)
            if not self._shifting.unseen.is_best:
                return _Results(head + self._best_results)
        if evals is not self._unscored or feval is not None:
            line = xgboost.Booster.eval_set(booster, evals, iteration, feval, output_margin)
            self._unscored = None if "\t" in line or feval is not None else evals
        with self._on_threads_of(booster):
            if self._shifting and "\t" in line:
                line = self._shifting.corrected(line, self._rounds_of(booster), evals)
            for dmatrix, dataset in evals:
                for name, value in self._evaluate(booster, dmatrix):
                    line += f"\t{dataset}-{name}:{float(value)!r}"
        settings.require_distinct([result.rpartition(":")[0] for result in line.split("\t")[1:]])
        self._best_results = line.removeprefix(head)
        return _Results(line)

    def _as_saved(self, dmatrix: xgboost.DMatrix, scores: np.ndarray) -> np.ndarray:
        return self._shifting.as_saved(dmatrix, scores) if self._shifting else scores

    def _evaluate(self, booster: xgboost.Booster, dmatrix: xgboost.DMatrix) -> list[tuple[str, float]]:
        results: list[tuple[str, float]] = []
        views: dict[bool, Any] = {}
        for metric, margin in self._setup.metrics:
            if isinstance(metric, Metric):
                if margin not in views:
                    view = self._rounds_of(booster).prediction(dmatrix, margin=margin, training=False)
                    views = {margin: self._as_saved(dmatrix, view)}
                if (key := (id(metric), dmatrix)) not in self._calls:
                    self._calls[key] = _metric_call(self._rounds_of(booster), metric, dmatrix)
                results.append(self._calls[key](views[margin]))
            else:
                views = {}  # any prediction overwrites the last view
                result = metric(self._as_saved(dmatrix, booster.predict(dmatrix, output_margin=margin)), dmatrix)
                results += result if isinstance(result, list) else [result]
        return results
