"""One booster's training: its start, its gradients, what it observes after a round, and its finish."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.runtime.jobs import NO_COLUMNS

from .._data import cluster
from .._data.arrays import is_on_gpu
from .._data.rows import Rows
from .._losses.base import Loss
from .._model.description import describe
from .._model.grades import Cuts
from .._model.objective import History, Pair, new_pair
from .._passes.reading import read_dataset
from ..metrics._base import Metric
from . import constant_model, open_link, starting
from .alternating import AlternatingRounds
from .evaluation import Evaluation, LoggedMetric
from .last_check import LastCheck
from .live_rows import LiveRows
from .model import Model, ModelFacts
from .positions import PositionBias
from .unseen import UnseenRows, unseen_rows


class Outcome(NamedTuple):
    """What an adapter is to make of a trained model."""

    warning: str = ""
    # With a shift, the model ends after so many rounds, for which alone that is right.
    shift: np.ndarray | None = None
    n_rounds: int = 0
    # Its notes.
    held_back: dict[str, Any] | None = None
    seen: dict[str, Any] | None = None
    for_continuing: Any = None
    decision: dict[str, Any] | None = None
    # Those that its loss has learnt.
    cuts: list[float] | None = None


class PlainTraining:
    """A training with a built-in objective or a plain callback. Only its metrics and a check for splits are ours."""

    has_stopped = False
    # The evaluation set whose best threshold or cuts the model keeps.
    deciding_set: Any = None

    def __init__(self, model: Model, title: str, metrics: Sequence[LoggedMetric]) -> None:
        self._model, self._title, self._metrics, self._evaluation = model, title, metrics, Evaluation(model)
        self._dataset: Any = None
        self._last_pair: Any = None

    def gradients_of(self, objective: Callable[[Any, Any], Any], scores: Any, dataset: Any) -> Any:
        self._last_pair = None  # or two pairs would be in memory at once
        self._dataset, self._last_pair = dataset, objective(scores, dataset)
        return self._last_pair

    def evaluate(self, dataset: Any, metrics: Sequence[LoggedMetric] | None = None) -> list[Any]:
        """The results of the training's metrics, or of these, after this round."""
        return self._evaluation.results(self._metrics if metrics is None else metrics, dataset)

    def end_round(self, *, may_be_last: bool = False) -> None:
        """`may_be_last` if a model may end here, and its margins be out of reach once that is known."""

    def finish(self, best_rounds: int | None) -> Outcome:
        """`best_rounds` is the length that early stopping has chosen. This raises if the model is wrong."""
        return self._with_decision(Outcome(self._why_constant()), best_rounds)

    def _with_decision(self, outcome: Outcome, best_rounds: int | None) -> Outcome:
        if (fitted := self._evaluation.decision(self.deciding_set, outcome.n_rounds or best_rounds)) is None:
            return outcome
        note = {"metric": fitted.replace(n_threads=None).to_dict(), "rounds": self._model.n_rounds()}
        return outcome._replace(decision=note)

    def _why_constant(self, weights_of: Callable[[Any], np.ndarray] | None = None) -> str:
        """A warning if no tree split although the gradients varied."""
        model, pair, workers = self._model, self._last_pair, cluster.current()
        # A built-in objective shows no gradients, and those on a GPU are out of NumPy's reach.
        if pair is None or is_on_gpu(pair[0]) or model.has_a_split():
            return ""
        if (limits := model.split_limits()) is None:
            return ""
        n_rows, weights = model.n_rows_and_weights(self._dataset)
        # A worker with no rows does not know the number of outputs.
        n_outputs = int(workers.max([np.size(pair[0]) // max(n_rows, 1)])[0]) or 1
        grad, hess = (np.reshape(part, (-1, n_outputs), order=model.order) for part in pair)
        weights = weights_of(self._dataset) if weights_of else weights
        return constant_model.explain(self._title, grad, hess, weights, limits, workers)


class Training(PlainTraining):
    """A training with one of our losses. `loss` is the one that it trains with, whose link is then settled."""

    def __init__(self, model: Model, loss: Loss, metrics: Sequence[LoggedMetric]) -> None:
        super().__init__(model, repr(loss), metrics)
        self.loss = loss
        self.unseen: UnseenRows | None = None
        self._is_observed = True
        # If the loss learns cuts, those, and what they were after so many rounds.
        self.cuts: Cuts | None = None
        self._cuts_after: dict[int, np.ndarray] = {}

    def prepare(self, dataset: Any, facts: ModelFacts) -> None:
        """Meet the training set."""
        self._dataset, self._facts = dataset, facts
        self.loss, self._metrics = open_link.settled(self.loss, self._metrics, dataset, facts)
        if describe(self.loss).learns_cuts:
            self._share_cuts(facts.inherited.cuts)
        objective = describe(self.loss)
        starting.require_labels_within(objective, dataset, facts.largest_label)
        self._history = History(inherited=facts.inherited.pace, follows_lightgbm=facts.has_lightgbms_hessians)
        self.set_learning_rate(facts.learning_rate)
        # Its gradients are exact, as a search for a constant needs them.
        self._exact = objective.in_training(self._steered.learning_rate)
        self._live, self._pair = LiveRows(self._model, objective, dataset), NO_COLUMNS
        self._positions = facts.positions and PositionBias(objective, *facts.positions)
        self._alternation = AlternatingRounds.of(objective, facts.monotone_constraints, facts.inherited.n_rounds)
        # A model that is continued may have nothing left to learn.
        self._check = LastCheck(is_judged=not (facts.is_continued or facts.hides_dropped_trees))

    def _share_cuts(self, inherited: list[float] | None) -> None:
        """The loss's metrics are to score each round with that round's cuts."""
        if inherited:
            self.loss.replace(cuts=inherited)  # which refuses another number of grades
        cuts = self.cuts = Cuts(None if inherited is None else np.array(inherited), are_learnt=True)
        self.loss = self.loss._with_cuts(cuts)
        self._metrics = [
            one._replace(metric=one.metric._with_cuts(cuts)) if isinstance(one.metric, Metric) else one
            for one in self._metrics
        ]

    def choose_unseen(self, watched: Any) -> None:
        """The second step before a start. `watched` is the set that early stopping watches, if there is any."""
        self.unseen = unseen_rows(self._exact, self._dataset, watched, self._facts)
        if self.unseen:
            self._live_unseen = LiveRows(self._model, self._exact, self.unseen.dataset)
        # A model goes on without its shift, as if its training had not ended.
        old_shift = self._facts.inherited.shift
        self._old_shift = np.array(old_shift) if self.unseen and old_shift else None

    def set_learning_rate(self, rate: float) -> None:
        """Some Hessians allow for it. A scheduler may change it before any round."""
        self._history.learning_rate = rate
        self._steered = describe(self.loss).in_training(rate if self._facts.has_trees else None, self._history)
        # The rows for which the call that gives the gradients was prepared.
        self._prepared_for: Rows | None = None

    def best_constant(self) -> np.ndarray:
        """The start value of each output, for rows that have no margins of the user's."""
        rows = read_dataset(describe(self.loss), self._dataset)
        return self.unseen.shift.start(rows) if self.unseen else self._exact.start(rows)

    def start(self) -> np.ndarray | None:
        """What is to be added to the training set's margins before the first round, if anything."""
        facts = self._facts
        if self._old_shift is not None:
            return -self._old_shift
        if facts.is_continued or not facts.wants_a_start:
            return None
        if facts.given_margins is None:
            return self.best_constant()
        return starting.start_beside(self.loss, self._exact.learning_rate, self._dataset, facts.given_margins)

    @property
    def has_stopped(self) -> bool:  # type: ignore[override]
        """Whether more trees would only be cut off again."""
        return self.unseen is not None and self.unseen.has_stopped

    def _rows_at(self, margins: np.ndarray) -> Rows:
        rows = self._live.at(self._positions.applied(margins) if self._positions else margins)
        return self.unseen.for_training(rows) if self.unseen else rows

    def _pair_on(self, rows: Rows) -> Pair:
        if rows is not self._prepared_for:
            if not self._pair.arrays or self._pair.arrays[0].shape != rows.scores.shape:
                self._pair = new_pair(rows.scores.shape)
            self._write_pair = self._steered.prepared_gradients(rows, self._pair)
            self._prepared_for = rows
        return self._write_pair()

    def gradients(self, margins: np.ndarray) -> Pair:
        """One round's gradient and Hessian, from the training set's margins."""
        rows, rate, self._is_observed = self._rows_at(margins), self._history.learning_rate, False
        pair = self._last_pair = self._pair_on(rows)
        self._check.count_round(self._exact, rows, rate)
        if self._positions:
            self._positions.learn(pair, rate)
        if self._alternation:
            self._model.set_constraints(self._alternation.next_round())
            self._alternation.restrict(pair)
        return pair

    def _observe(self, unseen: UnseenRows, *, is_needed: bool) -> None:
        """Fit the shift to this round's model, once, if anything needs it."""
        if not self._is_observed and (is_needed or unseen.stops_growing or not unseen.are_held_back):
            self._is_observed = True
            margins = self._model.scores(unseen.dataset, as_margins=True)
            unseen.observe(self._live_unseen.at(margins), self._model.n_rounds())

    def evaluate(self, dataset: Any, metrics: Sequence[LoggedMetric] | None = None) -> list[Any]:
        """Other rows than the training set's are scored as the finished model will predict them."""
        metrics = self._metrics if metrics is None else metrics
        if (unseen := self.unseen) is None:
            return self._evaluation.results(metrics, dataset)
        self._observe(unseen, is_needed=dataset is not self._dataset)
        shift = None if dataset is self._dataset else unseen.shift.values
        return self._evaluation.results(metrics, dataset, shift, repeats_last=not unseen.is_best)

    def end_round(self, *, may_be_last: bool = False) -> None:
        if self.unseen:
            self._observe(self.unseen, is_needed=may_be_last)
        if self.cuts and self.cuts.values is not None:
            self._cuts_after[self._model.n_rounds()] = self.cuts.values
        if self._alternation:  # a model keeps its parameters
            self._model.set_constraints(self._alternation.constraints)

    def so_far(self, most_rounds: int | None = None) -> Outcome:
        """What a training that ended with this round would make of the model, without its checks.

        The training goes on as if this had not been called. After `end_round(may_be_last=True)`, one worker may call it
        alone.
        """
        if self.unseen:
            self._observe(self.unseen, is_needed=True)
        state = self._history.state
        outcome = Outcome(for_continuing=state and state.stored())
        return self._completed(outcome, most_rounds, may_refuse=False)

    def finish(self, best_rounds: int | None) -> Outcome:
        outcome = Outcome()
        if self._last_pair is not None:
            warning = self._why_constant(self.unseen.trained_weights if self.unseen else None)
            outcome = Outcome(warning) if warning else self._judged()
        return self._completed(outcome, best_rounds, may_refuse=True)

    def _completed(self, outcome: Outcome, most_rounds: int | None, *, may_refuse: bool) -> Outcome:
        """With all that has been fitted beside the trees."""
        outcome = self._with_cuts(self._with_shift(outcome, most_rounds, may_refuse=may_refuse), most_rounds)
        return self._with_decision(outcome, most_rounds)

    def _with_cuts(self, outcome: Outcome, most_rounds: int | None) -> Outcome:
        """Like a shift, they are right for one length of the model alone. So it ends there."""
        if not self._cuts_after:
            return outcome
        n_rounds = most_rounds if most_rounds in self._cuts_after else self._model.n_rounds()
        outcome = outcome._replace(cuts=self._cuts_after[n_rounds].tolist())
        return outcome if n_rounds == self._model.n_rounds() else outcome._replace(shift=np.zeros(1), n_rounds=n_rounds)

    def _judged(self) -> Outcome:
        """The last check, and the state with which a later training of this model goes on."""
        margins = self._model.final_margins(self._dataset)
        assert margins is not None
        rows = self._rows_at(margins)
        warning = self._check.verdict(self._exact, rows, self._last_pair, self._model.restraints)
        if self._history.state is None:
            return Outcome(warning)
        self._pair_on(rows)  # so that it has measured the last step
        return Outcome(warning, for_continuing=self._history.state.stored())

    def _with_shift(self, outcome: Outcome, most_rounds: int | None, *, may_refuse: bool) -> Outcome:
        unseen, n_rounds = self.unseen, self._model.n_rounds()
        if unseen is None or n_rounds == 0:
            return outcome
        if self._last_pair is None:
            return outcome._replace(shift=self._old_shift, n_rounds=n_rounds)
        n_rounds = unseen.best_within(min(n_rounds, most_rounds or n_rounds))
        if n_rounds not in unseen.shift.by_round:
            self._observe_late(unseen, n_rounds)
        try:
            shift = unseen.shift.final(n_rounds)
        except ValueError as refusal:
            if may_refuse:
                raise
            # Later rounds may mend it.
            shift, outcome = unseen.shift.by_round[n_rounds], outcome._replace(warning=str(refusal))
        of_model, report = {"rounds": n_rounds, "shift": shift.tolist()}, unseen.report()
        held_back, seen = report and report | of_model, unseen.seen | of_model
        return outcome._replace(shift=shift, n_rounds=n_rounds, held_back=held_back, seen=seen)

    def _observe_late(self, unseen: UnseenRows, n_rounds: int) -> None:
        if (margins := self._model.final_margins(unseen.dataset, n_rounds)) is None:
            raise ValueError(
                f"{self.loss}: a callback has chosen a model of {n_rounds} rounds, which this training has not grown, "
                f"so it has no shift. Choose one of its own rounds, or give the loss {unseen.shift.switch}=False"
            )
        unseen.shift.fit(unseen.among(self._live_unseen.at(margins)), n_rounds)
