"""One booster's rounds: it turns XGBoost's calls into those of a `Training`, and makes them on XGBoost's threads."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, SupportsIndex

import numpy as np
import xgboost

from ..._data import cluster
from ..._model.description import describe
from ..._model.objective import Pair
from ..._passes import threads
from ..._training.training import Outcome, PlainTraining, Training
from ...metrics._base import Metric
from .. import notes, settings, stored_loss
from ..warning import warn
from . import internals, parameters, patches, preparing
from .carriers import learner_config
from .model import XGBoostModel
from .named_metrics import NamedMetrics, SeenByBuiltIns
from .preparing import TrainingSetup
from .team import team_of
from .writing import constants
from .writing.finishing import BEST, Finisher


class _Results(str):
    """A round's line. XGBoost takes it apart with `split()`, which would also cut a metric's name at a space."""

    def split(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return super().split(sep or "\t", maxsplit)


class _StricterTwinError(Exception):
    """A metric that stands in for XGBoost's only to save time has refused the data, on all workers alike."""


def _rounds_of(best: dict[str, Any]) -> int | None:
    """Of the model that early stopping names in these attributes, if it names one."""
    return None if best["best_iteration"] is None else int(best["best_iteration"]) + 1


class RoundDriver:
    def __init__(
        self, setup: TrainingSetup, booster: xgboost.Booster, dtrain: xgboost.DMatrix, watched: Any, xgb_model: Any
    ) -> None:
        """This sets the parameters that need the data. `watched` is the evaluation set of early stopping, or None."""
        config, self._setup, self._dtrain, self._watched = learner_config(booster), setup, dtrain, watched
        updater = parameters.of_linear_updater(config) | {k: v for k, v in setup.chosen.items() if k == "updater"}
        earlier = preparing.earlier_model(booster, xgb_model)
        self._model = XGBoostModel(booster, config, updater, updates_trees=earlier not in (None, booster))
        self._threads: threads.limited_to | None = self._threads_in(config)
        self._named: NamedMetrics | None = None
        self._may_spare_xgboost = setup.loss is not None
        # The evaluation sets whose features XGBoost has checked, and their places in the order of scoring.
        self._evals: Any = None
        self._order: list[int] = []
        self._has_updated = self._has_evaluated = self._has_trained = False
        # Only then is the booster shown to the user's callbacks.
        self._is_between_rounds = True
        # Whether one worker's callback may save the model alone, so that all must have fitted its shift.
        self.may_be_saved_alone = False
        self._model.margins.training_set = dtrain
        # What early stopping will make of this round.
        self.get_best: Callable[[], dict[str, str]] = dict

        self.training, needs_trees = PlainTraining(self._model, setup.title, setup.metrics), False
        if setup.loss is not None:
            self.training = self._of_loss = Training(self._model, setup.loss, setup.metrics)
            needs_trees = self._prepare(earlier, config)
        taken = None if earlier is None else preparing.take_out_constants(self._model, earlier, setup, dtrain, config)
        self.has_edited_trees = taken is not None
        if taken is not None:
            self._model.outside, needs_trees = taken + self._model.whole(np.zeros(1)), True
        # A new model's start can go into its first trees at once, unless later rounds would drop them.
        self._stores_start = self._model.outside is not None and earlier is None and not parameters.drops_trees(config)
        self._finisher = Finisher(self._model, setup.chosen, needs_trees=needs_trees)

    def _prepare(self, earlier: xgboost.Booster | None, config: Any) -> bool:
        """It returns whether a constant that the model gets later must go into its trees."""
        model, training, data = self._model, self._of_loss, (self._dtrain, self._watched)
        with self._on_threads():
            model.outside = preparing.prepare(training, model, self._setup, data, earlier, config)
        model.link = describe(training.loss).link if self._setup.stores_link else model.link
        if training.unseen and constants.has_margins(self._dtrain, training.unseen.dataset):
            return True
        return earlier is None and model.outside is not None and parameters.drops_trees(config)

    def _threads_in(self, config: Any) -> threads.limited_to:
        nthread, chosen = int(config["generic_param"]["nthread"]), self._setup.n_threads
        team = team_of(nthread)
        return threads.limited_to(chosen) if chosen > team.size else threads.limited_to(nthread, team)

    def beside_callbacks(self, *, are_users: bool) -> None:
        """`are_users` if any is the user's own, and so may do anything with the booster."""
        self.may_be_saved_alone = are_users and cluster.current().size > 1
        has_plain_metric = not all(isinstance(one.metric, Metric) for one in self._setup.metrics)
        self._model.margins.beside_users_code = are_users or has_plain_metric

    def parameters_changed(self, names: Any) -> None:
        self._threads = None
        self._named = None if "eval_metric" in str(names) else self._named
        self._model.margins.expire()

    def model_replaced(self) -> None:
        self._model.margins.forget()

    def _on_threads(self) -> AbstractContextManager[None]:
        """A block for the training's work, which first learns of any parameters that a callback has changed."""
        if self._threads is None:
            config = learner_config(self._model.booster)
            self._threads = self._threads_in(config)
            self._model.take_up(config)
            if self._setup.loss is not None:
                self._of_loss.set_learning_rate(parameters.learning_rate(config))
        return self._threads

    def update(self, dtrain: xgboost.DMatrix, iteration: int, fobj: Any) -> None:
        self._has_updated, self._is_between_rounds = True, False
        if self._setup.loss is None:
            self._update_plainly(dtrain, iteration, fobj and partial(self.training.gradients_of, fobj))
        elif not self.training.has_stopped:  # while other folds go on
            self._model.calls.boost(dtrain, iteration, *self.gradients_at(dtrain))

    def _update_plainly(self, dtrain: xgboost.DMatrix, iteration: int, fobj: Any) -> None:
        model = self._model
        with self._on_threads():
            model.margins.expire()
            if fobj and model.margins.adds_up(dtrain):
                grad, hess = fobj(np.array(model.margins.of(dtrain, None, training=True)), dtrain)
                model.booster.boost(dtrain, iteration=iteration, grad=grad, hess=hess)
            else:
                xgboost.Booster.update(model.booster, dtrain, iteration, fobj)

    def gradients_at(self, dtrain: xgboost.DMatrix, given: np.ndarray | None = None) -> Pair:
        """The next round's, at the booster's margins. Those are fetched unless they are `given`."""
        if dtrain is not self._dtrain:
            raise ValueError(f"{self._setup.title}: a booster cannot change its matrix as it trains. Use xgb_model=")
        model, self._has_updated, self._is_between_rounds = self._model, True, False
        with self._on_threads():
            model.margins.after_users_code()
            margins = model.margins.of(dtrain, model.outside, training=True) if given is None else model.whole(given)
            model.margins.expire()
            if (unseen := self._of_loss.unseen) or self._of_loss.cuts:  # the model may have to end earlier
                model.best_round.before_round(model.booster, unseen.best_so_far if unseen else ())
            model.see(dtrain, margins)
            return self._of_loss.gradients(margins)

    def eval_set(self, evals: Any, iteration: int, feval: Any, output_margin: bool) -> str:
        """XGBoost's line of results, and ours with all their digits. It asks for this even with nothing to evaluate."""
        self._has_evaluated = True
        self._model.margins.after_users_code()
        if not self._has_trained:
            self._after_first_round()
        named = self._named or self._named_metrics(evals)
        is_asked = named.needs_xgboost or feval is not None  # or else it would copy the margins for nothing
        results = self._xgboosts_results(evals, iteration, feval, output_margin) if is_asked else {}
        if evals is not self._evals or len(evals) != len(self._order):
            self._meet(evals, is_checked=is_asked)
        try:
            with self._on_threads():
                found = [self._scores_of(evals[place][0], evals[place][1], named) for place in self._order]
                self.training.end_round(may_be_last=self.may_be_saved_alone)
        except _StricterTwinError:
            self._named, self._may_spare_xgboost = None, False
            return self.eval_set(evals, iteration, feval, output_margin)
        own: list[tuple[str, str]] = []
        for _, (of_twins, of_ours) in sorted(zip(self._order, found, strict=True)):
            results.update(of_twins)
            own += of_ours
        if self.may_be_saved_alone:  # workers must take up any new parameters together
            self._model.booster.save_config()
        entries = [*results.items(), *own]
        settings.require_distinct([name for name, _ in entries])
        self._is_between_rounds = True
        return _Results("\t".join([f"[{iteration}]", *map(":".join, entries)]))

    def _after_first_round(self) -> None:
        model, self._has_trained = self._model, True
        # A model that is continued must not go on saying what held for its earlier rounds.
        own = {notes.LOSS: stored_loss.note_of(self._setup.remembered)}
        notes.into_xgboost(model.booster, dict.fromkeys(notes.ALL) | own)
        if self._stores_start and model.outside is not None:
            constants.add(model.booster, model.outside)
            model.set_parameters({})
            model.outside = None
            model.margins.forget()

    def _named_metrics(self, evals: Any) -> NamedMetrics:
        model, loss = self._model, self._setup.loss and self._of_loss.loss
        is_added_up = any(model.margins.adds_up(dmatrix) for dmatrix, _ in evals)
        seen = SeenByBuiltIns(
            has_link=self._setup.stores_link,
            lacks_shift=loss is not None and self._of_loss.unseen is not None,
            lacks_start=model.outside is not None,
            is_slow=self._may_spare_xgboost and cluster.current().any(is_added_up),
        )
        self._named = NamedMetrics(model.booster, self._dtrain, loss, seen)
        return self._named

    def _xgboosts_results(self, evals: Any, iteration: int, feval: Any, output_margin: bool) -> dict[str, str]:
        line = xgboost.Booster.eval_set(self._model.booster, evals, iteration, feval, output_margin)
        return dict(result.rpartition(":")[::2] for result in line.split("\t")[1:])

    def _meet(self, evals: Any, *, is_checked: bool) -> None:
        """Refuse other features than the model's. As in XGBoost, a worker's matrix with no rows needs no names."""
        for dmatrix, _ in () if is_checked else evals:
            self._model.booster.predict(dmatrix, output_margin=True, validate_features=dmatrix.num_row() > 0)
        self._model.margins.expire()
        # The training set's margins can then stay where they are for the next round.
        last = None if self._model.margins.beside_users_code else self._dtrain
        if not self._setup.is_a_fold:  # whose test rows give its score
            preferred = [self._watched, *(dmatrix for dmatrix, _ in reversed(evals))]
            self.training.deciding_set = settings.deciding_set(preferred, self._dtrain)
        self._evals, self._order = evals, sorted(range(len(evals)), key=lambda place: evals[place][0] is last)

    def _scores_of(self, dmatrix: xgboost.DMatrix, dataset: str, named: NamedMetrics) -> list[list[tuple[str, str]]]:
        """The names and values of the twins of built-in metrics, and those of ours."""
        twins = named.of_training_set if dmatrix is self._dtrain else named.of_others
        of_ours = self.training.evaluate(dmatrix)
        try:
            of_twins = self.training.evaluate(dmatrix, twins) if twins else []
        except ValueError:
            if named.are_for_speed:
                raise _StricterTwinError from None
            raise
        return [[(f"{dataset}-{one[0]}", repr(float(one[1]))) for one in part] for part in (of_twins, of_ours)]

    def require_a_round(self) -> None:
        """Raise if the last round has passed this driver by, and so trained or scored another model."""
        if not (self._has_updated and self._has_evaluated):
            step = "eval_set" if self._has_updated else "update"
            raise internals.XGBOOST.changed(f"its loop has not called the booster's own {step}")
        self._has_updated = self._has_evaluated = False

    def _best(self, newer: dict[str, str]) -> dict[str, Any]:
        """A model that is continued may still name the best round of its earlier training."""
        return {name: self._watched and newer.get(name, self._model.booster.attr(name)) for name in BEST}

    def _with_notes(self, booster: xgboost.Booster, outcome: Outcome) -> None:
        if self._has_trained:
            with_cuts = {notes.LOSS: stored_loss.note_of(self._setup.remembered, outcome.cuts)} if outcome.cuts else {}
            notes.into_xgboost(booster, notes.of_outcome(outcome) | with_cuts)

    @contextmanager
    def _looking(self, most_rounds: int | None) -> Iterator[tuple[Outcome, dict[str, Any]]]:
        """A block in which the booster is itself, with what a training that ended here would make of it."""
        self._is_between_rounds = False
        self._model.margins.after_users_code()
        try:
            best = self._best(self.get_best())
            limits = [most_rounds, _rounds_of(best)]
            with self._on_threads():
                outcome = self._of_loss.so_far(min(filter(None, limits), default=None))
            if outcome.warning:
                warn(outcome.warning)
            yield outcome, best
        finally:
            self._is_between_rounds = True

    def snapshot(self, most_rounds: int | None = None) -> xgboost.Booster | None:
        """The model of a training that ends with this round, or with an earlier one. None if that is the booster."""
        if self._setup.loss is None or not self._is_between_rounds:
            return None
        with self._looking(most_rounds) as (outcome, best):
            finished = self._finisher.snapshot(outcome, best)
            self._with_notes(self._model.booster if finished is None else finished, outcome)
            return finished

    def prediction(self, dmatrix: xgboost.DMatrix, **options: Any) -> np.ndarray | None:
        """That of the snapshot, if there is a quicker way to it."""
        if self._setup.loss is None or not self._is_between_rounds:
            return None
        with self._looking(None) as (outcome, _):
            return self._finisher.prediction(outcome, dmatrix, **options)

    def break_off(self) -> None:
        """A callback may have kept the booster of a training that fails. It becomes the model of its rounds so far."""
        self._is_between_rounds = cluster.current().size == 1  # the other workers are not here
        with suppress(ValueError):  # the training's own error says more
            if (finished := self.snapshot()) is not None:
                patches.take_model_of(self._model.booster, finished)
        self._is_between_rounds = False

    def finish(self) -> str:
        """Put any shift into the model, and return any warning about it."""
        model, setup, self._is_between_rounds = self._model, self._setup, False
        best = self._best({})
        model.margins.after_users_code()
        with self._on_threads():
            outcome = self.training.finish(_rounds_of(best))
        self._finisher.finish(outcome, best)
        self._with_notes(model.booster, outcome)
        if setup.loss is not None and "disable_default_eval_metric" not in setup.chosen:
            model.set_parameters({"disable_default_eval_metric": 0})
        return outcome.warning
