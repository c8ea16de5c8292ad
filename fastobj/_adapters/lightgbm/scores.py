"""A loss on one booster's scores, which lack the start value and the shift until the model is finished."""

from typing import Any

import numpy as np

from ..._data.rows import Rows
from ..._fitting.unseen import UnseenRows, unseen_rows
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.links import IDENTITY, Link
from ..._model.objective import Pair
from ..._passes.reading import read_dataset
from ..._passes.threads import run_on
from ..._passes.workspace import Workspace, workspace_for
from .. import open_link
from ..alternating import AlternatingRounds
from ..progress import Progress
from ..starting import require_labels_within, start_beside
from . import dart
from .parameters import BoosterSettings
from .positions import PositionBias


class ScoreObjective:
    def __init__(self, loss: Loss, settings: BoosterSettings, inherited_pace: Any) -> None:
        self.loss, self._settings = loss._at_learning_rate(settings.learning_rate), settings
        self.start = np.zeros(settings.n_outputs)
        # These three are given before the first round. Early stopping watches that set, if there is any.
        self.booster: Any = None
        self.watched: Any = None
        self.may_end_at_any_round = False
        self.unseen: UnseenRows | None = None
        # By the loop's count. That has rounds in which no tree split, and in `cv` lacks those of a continued model.
        self.rounds_after: dict[int, int] = {}
        self._train_set: Any = None
        self._alternation = AlternatingRounds.of(describe(loss), settings.monotone_constraints)
        self._positions: PositionBias | None = None
        # What makes the margins that metrics expect: the log link, if it was not the user's choice.
        self._for_metrics: Link = IDENTITY
        self._buffers: dict[tuple[int, ...], np.ndarray] = {}
        self._is_observed = False
        # Under dart the training set's scores lack the trees that are dropped.
        is_judged = settings.trees_last and not settings.continues
        self._progress = Progress(settings.learning_rate, is_judged=is_judged, inherited_pace=inherited_pace)
        # LightGBM lets go of the training set before the model is finished. These are the last scores that it showed.
        self._last_scores: np.ndarray | None = None
        self._last_pair: Pair | None = None

    def _prepare(self, dataset: Any) -> None:
        self._train_set, settings = dataset, self._settings
        initial = None if settings.continues else dataset.get_init_score()
        if describe(self.loss).has_open_link and open_link.suits_the_log(self.loss, dataset, initial is not None):
            self.loss = self.loss._with_link("log")._at_learning_rate(settings.learning_rate)
        if settings.link_was_open:
            self._for_metrics = describe(self.loss).link
        objective = describe(self.loss)
        require_labels_within(self.loss, dataset)
        self._positions = PositionBias.of(objective, dataset, settings)
        self.unseen = unseen_rows(objective, dataset, self.watched, settings.seed, settings.trees_last)
        if settings.fits_a_start and initial is not None:
            self.start = start_beside(self.loss, dataset, initial, "init_score", "F")
        elif settings.fits_a_start:
            self.start = (self.unseen.shift.start if self.unseen else objective.start)(read_dataset(objective, dataset))

    def _margins(self, scores: np.ndarray) -> np.ndarray:
        """From float64 in column-major order, in one pass, into a reused array."""
        if scores.shape not in self._buffers:
            self._buffers[scores.shape] = np.empty(scores.shape, np.float32)
        return np.add(scores, self.start, out=self._buffers[scores.shape], casting="same_kind")

    def _rows_at(self, scores: np.ndarray, dataset: Any) -> tuple[Workspace, Rows]:
        objective, margins = describe(self.loss), self._margins(scores)
        space = workspace_for(objective, dataset)
        rows = read_dataset(objective, dataset, self._positions.applied(margins) if self._positions else margins, space)
        return space, self.unseen.for_training(rows) if self.unseen else rows

    def __call__(self, scores: np.ndarray, dataset: Any) -> Pair:
        if self._train_set is None:
            self._prepare(dataset)
        self._is_observed, self._last_scores = False, scores
        pair = self._last_pair = self._progress.gradients(describe(self.loss), *self._rows_at(scores, dataset))
        if self._positions:
            self._positions.learn(pair)
        if self._alternation:
            self.booster.reset_parameter({"monotone_constraints": self._alternation.next_round()})
            self._alternation.restrict(pair)
        return pair

    def conclusion(self, restraints: list[str]) -> tuple[str, Any]:
        """Judge the model by its training rows. It gives any warning, and the pace that the model is to note."""
        if self._last_scores is None or self._last_pair is None:
            return "", None
        objective, (space, rows) = describe(self.loss), self._rows_at(self._last_scores, self._train_set)
        verdict = self._progress.verdict(objective, rows, self._last_pair, restraints)
        return verdict, self._progress.pace_after(objective, space, rows)

    def to_evaluate(self, scores: np.ndarray, dataset: Any) -> np.ndarray:
        """Margins. Those of other rows than the training set's are as the finished model will predict them."""
        margins = self._margins(scores)
        if self.unseen and dataset is not self._train_set:
            return self.unseen.shift.applied(margins)
        return margins if self._for_metrics.is_identity else self._for_metrics.apply(margins, run_on(None))

    def observe(self, *, is_last: bool = False) -> None:
        """Fit the shift to this round's model, if that has not been done."""
        unseen = self.unseen
        if unseen is None or self._is_observed:
            return
        is_among_dropped = unseen.are_held_back and not self._settings.trees_last
        if is_among_dropped and not is_last:
            return
        self._is_observed = True
        source = dart.copy_of_training_set(self.booster) if is_among_dropped else unseen.dataset
        unseen.observe(self._margins(_scores_of(self.booster, source)), self.booster.current_iteration())

    def after_round(self, iteration: int, is_last: bool) -> None:
        self.rounds_after[iteration] = self.booster.current_iteration()
        if is_last and self._settings.trees_last:
            self._last_scores = _scores_of(self.booster, self._train_set)
        unseen, may_end = self.unseen, is_last or self.may_end_at_any_round
        if unseen and (may_end or unseen.stops_growing or not unseen.are_held_back):
            self.observe(is_last=is_last)
        if self._alternation:  # any round may be the last, and the model keeps its parameters
            self.booster.reset_parameter({"monotone_constraints": self._alternation.constraints})


def _scores_of(booster: Any, dataset: Any) -> np.ndarray:
    """A booster shows them only to a metric."""
    found: list[np.ndarray] = []

    def look(scores: np.ndarray, _: Any) -> list[Any]:
        found.append(scores)
        return []

    booster.eval(dataset, "unseen", look)
    return found[0]
