"""One booster's rounds: it turns XGBoost's calls into those of a `Training`, and makes them on XGBoost's threads."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any, SupportsIndex

import numpy as np
import xgboost

from fastobj_kernels.runtime.threads import Team

from ..._model.objective import Pair
from ..._passes import threads
from ..._training.training import PlainTraining, Training
from .. import notes, settings, stored_loss
from . import constants, internals, parameters, preparing
from .carriers import learner_config
from .model import XGBoostModel
from .named_metrics import NamedMetrics
from .preparing import TrainingSetup
from .team import team_of


class _Results(str):
    """A round's line. XGBoost takes it apart with `split()`, which would also cut a metric's name at a space."""

    def split(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return super().split(sep or "\t", maxsplit)


class RoundDriver:
    def __init__(self, setup: TrainingSetup, booster: xgboost.Booster, dtrain: xgboost.DMatrix, watched: Any) -> None:
        """This sets the parameters that need the data. `watched` is the evaluation set of early stopping, or None."""
        config, self._setup, self._dtrain, self._watched = learner_config(booster), setup, dtrain, watched
        updater = parameters.of_linear_updater(config) | {k: v for k, v in setup.chosen.items() if k == "updater"}
        self._model = XGBoostModel(booster, config, updater)
        self._threads: tuple[int, Team | None] | None = self._threads_in(config)
        self._named: NamedMetrics | None = None
        # The evaluation sets whose features XGBoost has checked.
        self._checked: Any = None
        # A start value that `base_score` cannot hold, until the model has taken it after its first round.
        self._unstored_start: np.ndarray | None = None
        self._has_updated = self._has_evaluated = False
        self.training = PlainTraining(self._model, setup.title, setup.metrics)
        if setup.loss is not None:
            self.training = self._of_loss = Training(self._model, setup.loss, setup.metrics)
            with self._on_threads():
                self._unstored_start = preparing.prepare(self._of_loss, self._model, setup, dtrain, watched, config)
        # A model that is continued must not go on saying what held for its earlier rounds.
        notes.into_xgboost(booster, dict.fromkeys(notes.ALL) | {notes.LOSS: stored_loss.note_of(setup.remembered)})

    def _threads_in(self, config: Any) -> tuple[int, Team | None]:
        nthread, chosen = int(config["generic_param"]["nthread"]), self._setup.n_threads
        team = team_of(nthread)
        return (chosen, None) if chosen > (team.size if team else nthread) else (nthread, team)

    def parameters_changed(self, names: Any) -> None:
        self._threads = None
        self._named = None if "eval_metric" in str(names) else self._named

    def _on_threads(self) -> AbstractContextManager[None]:
        """A block for the training's work, which first learns of any parameters that a callback has changed."""
        if self._threads is None:
            config = learner_config(self._model.booster)
            self._threads = self._threads_in(config)
            if self._setup.loss is not None:
                self._of_loss.set_learning_rate(parameters.learning_rate(config))
        return threads.limited_to(*self._threads)

    def update(self, dtrain: xgboost.DMatrix, iteration: int, fobj: Any) -> None:
        model, self._has_updated = self._model, True
        if self._setup.loss is None:
            with self._on_threads():
                watched = None if fobj is None else partial(self.training.gradients_of, fobj)
                xgboost.Booster.update(model.booster, dtrain, iteration, watched)
        elif not self.training.has_stopped:  # while other folds go on
            margins = model.calls.prediction(dtrain, margin=True, training=True)
            model.calls.boost(dtrain, iteration, *self.gradients_at(dtrain, margins))

    def gradients_at(self, dtrain: xgboost.DMatrix, margins: np.ndarray) -> Pair:
        if dtrain is not self._dtrain:
            raise ValueError(f"{self._setup.title}: a booster cannot change its matrix as it trains. Use xgb_model=")
        model, self._has_updated = self._model, True
        if self._of_loss.unseen:
            model.best_round.before_round(model.booster)
        if self._unstored_start is not None and margins.size:
            margins = margins + self._unstored_start.astype(np.float32)
        model.see(dtrain, margins)
        with self._on_threads():
            return self._of_loss.gradients(margins)

    def eval_set(self, evals: Any, iteration: int, feval: Any, output_margin: bool) -> str:
        """XGBoost's line of results, and ours with all their digits. It asks for this even with nothing to evaluate."""
        model, self._has_evaluated = self._model, True
        if self._unstored_start is not None:
            constants.add(model.booster, self._unstored_start)
            model.set_parameters({})
            self._unstored_start = None
        named, own = self._named_metrics(), []
        is_asked = named.needs_xgboost or feval is not None  # or else it would copy the margins for nothing
        results = self._xgboosts_results(evals, iteration, feval, output_margin) if is_asked else {}
        if not is_asked and evals is not self._checked:
            self._check_features(evals)
        with self._on_threads():
            for dmatrix, dataset in evals:
                twins = named.of_training_set if dmatrix is self._dtrain else named.of_others
                for name, value, _ in self.training.evaluate(dmatrix, twins) if twins else ():
                    results[f"{dataset}-{name}"] = repr(float(value))
                own += [(f"{dataset}-{one[0]}", repr(float(one[1]))) for one in self.training.evaluate(dmatrix)]
            self.training.end_round()
        entries = [*results.items(), *own]
        settings.require_distinct([name for name, _ in entries])
        return _Results("\t".join([f"[{iteration}]", *map(":".join, entries)]))

    def _named_metrics(self) -> NamedMetrics:
        if self._named is None:
            setup, booster, loss = self._setup, self._model.booster, self._setup.loss and self._of_loss.loss
            is_shifted = loss is not None and self._of_loss.unseen is not None
            self._named = NamedMetrics(booster, self._dtrain, loss, setup.stores_link, is_shifted)
        return self._named

    def _xgboosts_results(self, evals: Any, iteration: int, feval: Any, output_margin: bool) -> dict[str, str]:
        line = xgboost.Booster.eval_set(self._model.booster, evals, iteration, feval, output_margin)
        return dict(result.rpartition(":")[::2] for result in line.split("\t")[1:])

    def _check_features(self, evals: Any) -> None:
        """Refuse other features than the model's. As in XGBoost, a worker's matrix with no rows needs no names."""
        for dmatrix, _ in evals:
            self._model.booster.predict(dmatrix, output_margin=True, validate_features=dmatrix.num_row() > 0)
        self._checked = evals

    def require_a_round(self) -> None:
        """Raise if the last round has passed this driver by, and so trained or scored another model."""
        if not (self._has_updated and self._has_evaluated):
            step = "eval_set" if self._has_updated else "update"
            raise internals.XGBOOST.changed(f"its loop has not called the booster's own {step}")
        self._has_updated = self._has_evaluated = False

    def finish(self) -> str:
        """Put any shift into the model, and return any warning about it."""
        model, setup = self._model, self._setup
        best = None if self._watched is None else model.booster.attr("best_iteration")
        with self._on_threads():
            outcome = self.training.finish(None if best is None else int(best) + 1)
        notes.into_xgboost(model.booster, notes.of_outcome(outcome))
        if outcome.shift is not None:
            assert self._of_loss.unseen is not None
            has_margins = constants.has_margins(self._dtrain, self._of_loss.unseen.dataset)
            constants.store_shift(model, outcome.shift, outcome.n_rounds, best, setup.chosen, has_margins=has_margins)
        if setup.loss is not None and "disable_default_eval_metric" not in setup.chosen:
            model.set_parameters({"disable_default_eval_metric": 0})
        return outcome.warning
