"""A loss on one booster's scores, which lack the start value and the shift until the model is finished."""

from typing import Any

import numpy as np

from ..._core.description import describe
from ..._core.links import IDENTITY, Link
from ..._core.objective import Pair
from ..._core.unseen import HeldBackRows, UnseenRows, unseen_rows
from ..._core.workspace import workspace_for
from ..._losses.base import Loss
from .. import open_link
from ..starting import require_labels_within, start_beside
from ..turns import Turns
from . import dart
from .parameters import Regime
from .positions import PositionBias


class ScoreObjective:
    def __init__(self, loss: Loss, regime: Regime) -> None:
        self.loss, self._regime = loss.__at_rate__(regime.learning_rate), regime
        self.start = np.zeros(regime.n_outputs)
        # These three are given before the first round. Early stopping watches that set, if there is any.
        self.booster: Any = None
        self.watched: Any = None
        self.may_end_at_any_round = False
        self.unseen: UnseenRows | None = None
        # By the loop's count. That has rounds in which no tree split, and in `cv` lacks those of a continued model.
        self.rounds_after: dict[int, int] = {}
        self._train_set: Any = None
        self._turns = Turns.of(describe(loss), regime.monotone_constraints)
        self._positions: PositionBias | None = None
        # What makes the margins that metrics expect: the log link, if it was not the user's choice.
        self._for_metrics: Link = IDENTITY
        self._buffers: dict[tuple[int, ...], np.ndarray] = {}
        self._is_observed = False

    def _prepare(self, dataset: Any) -> None:
        self._train_set, regime = dataset, self._regime
        initial = None if regime.continues else dataset.get_init_score()
        if describe(self.loss).has_open_link and open_link.suits_the_log(self.loss, dataset, initial is not None):
            self.loss = open_link.closed(self.loss, "log")
        if regime.link_was_open:
            self._for_metrics = describe(self.loss).link
        objective = describe(self.loss)
        require_labels_within(self.loss, dataset)
        self._positions = PositionBias.of(objective, dataset, regime)
        self.unseen = unseen_rows(objective, dataset, self.watched, regime.seed, regime.trees_last)
        if regime.fits_a_start and initial is not None:
            self.start = start_beside(self.loss, dataset, initial, "init_score", "F")
        elif regime.fits_a_start:
            self.start = (self.unseen.shift.start if self.unseen else objective.intercept)(objective.rows_in(dataset))

    def _margins(self, scores: np.ndarray) -> np.ndarray:
        """From float64 in column-major order, in one pass, into a reused array."""
        if scores.shape not in self._buffers:
            self._buffers[scores.shape] = np.empty(scores.shape, np.float32)
        return np.add(scores, self.start, out=self._buffers[scores.shape], casting="same_kind")

    def __call__(self, scores: np.ndarray, dataset: Any) -> Pair:
        if self._train_set is None:
            self._prepare(dataset)
        self._is_observed, objective, margins = False, describe(self.loss), self._margins(scores)
        space = workspace_for(objective, dataset)
        rows = objective.rows_in(dataset, self._positions.applied(margins) if self._positions else margins, space)
        pair = objective.gradients_in(space, self.unseen.for_training(rows) if self.unseen else rows)
        if self._positions:
            self._positions.learn(pair)
        if self._turns:
            self.booster.reset_parameter({"monotone_constraints": self._turns.next_round()})
            self._turns.restrict(pair)
        return pair

    def to_evaluate(self, scores: np.ndarray, dataset: Any) -> np.ndarray:
        """Margins. Those of other rows than the training set's are as the finished model will predict them."""
        margins = self._margins(scores)
        if self.unseen and dataset is not self._train_set:
            return self.unseen.shift.applied(margins)
        return margins if self._for_metrics.is_identity else self._for_metrics.apply(margins, None)

    def observe(self, *, is_last: bool = False) -> None:
        """Fit the shift to this round's model, if that has not been done."""
        unseen = self.unseen
        if unseen is None or self._is_observed:
            return
        is_among_dropped = isinstance(unseen, HeldBackRows) and not self._regime.trees_last
        if is_among_dropped and not is_last:
            return
        self._is_observed = True
        source = dart.copy_of_training_set(self.booster) if is_among_dropped else unseen.dataset
        unseen.observe(self._margins(_scores_of(self.booster, source)), self.booster.current_iteration())

    def after_round(self, iteration: int, is_last: bool) -> None:
        self.rounds_after[iteration] = self.booster.current_iteration()
        is_watched = self.may_end_at_any_round or not isinstance(self.unseen, HeldBackRows)
        if self.unseen and (is_last or is_watched or self.unseen.stops_growing):
            self.observe(is_last=is_last)
        if self._turns:  # any round may be the last, and the model keeps its parameters
            self.booster.reset_parameter({"monotone_constraints": self._turns.constraints})


def _scores_of(booster: Any, dataset: Any) -> np.ndarray:
    """A booster shows them only to a metric."""
    found: list[np.ndarray] = []

    def look(scores: np.ndarray, _: Any) -> list[Any]:
        found.append(scores)
        return []

    booster.eval(dataset, "unseen", look)
    return found[0]
