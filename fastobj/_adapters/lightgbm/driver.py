"""One booster's rounds with a loss: it turns LightGBM's calls into those of a `Training`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._data.arrays import width
from ..._model.description import describe
from ..._model.objective import Pair
from ..._training.model import ModelFacts
from ..._training.training import Training
from . import dart, internals
from .buffers import PairByOutput
from .internals import LIGHTGBM
from .model import LightGBMModel
from .parameters import LEARNING_RATE


class LossDriver:
    def __init__(
        self, model: LightGBMModel, training: Training, params: dict[str, Any], facts_of: Callable[[Any], ModelFacts]
    ) -> None:
        self._model, self.training, self._facts_of = model, training, facts_of
        self._rates = [*map(params.get, LEARNING_RATE)]
        # These two are given before the first round. That set, if there is any, fits the shift.
        self.watched: Any = None
        self.may_end_at_any_round = False
        # By the loop's count. That has rounds in which no tree split, and in `cv` lacks those of a continued model.
        self.rounds_after: dict[int, int] = {}
        self._train_set: Any = None
        self._is_in_a_round = False
        self._by_output: PairByOutput | None = None

    def _prepare(self, dataset: Any, n_outputs: int) -> None:
        self._train_set, self._facts, self._version = dataset, self._facts_of(dataset), internals.version_of(dataset)
        if self._facts.hides_dropped_trees:
            dart.restart_random_numbers(self._model.booster)
        self.training.prepare(dataset, self._facts)
        self.training.choose_unseen(self.watched)
        start = self.training.start()
        self._model.start = np.zeros(n_outputs) if start is None else start
        self._model.link = describe(self.training.loss).link

    def gradients_at(self, scores: np.ndarray, dataset: Any) -> Pair:
        self.require_whole_rounds()
        if self._train_set is None:
            self._prepare(dataset, width(scores))
        if dataset.version != self._version:
            # After `set_label` or its like LightGBM makes a new array, and leaves it empty if it has scored the set.
            internals.fetch_training_scores(self._model.booster, scores)
            self._version = dataset.version
        # A callback may have reset the learning rate, under any of its names.
        if (rates := [*map(self._model.booster.params.get, LEARNING_RATE)]) != self._rates:
            self._take_up(rates)
        self._is_in_a_round, self._model.last_scores = True, scores
        pair = self.training.gradients(self._model.margins_from(scores, dataset))
        if scores.ndim == 1:
            return pair
        if self._by_output is None or self._by_output.source is not pair[0]:
            self._by_output = PairByOutput(pair)
        return self._by_output.now()

    def _take_up(self, rates: list[Any]) -> None:
        for before, rate in zip(self._rates, rates, strict=True):
            if rate != before and rate is not None:
                self.training.set_learning_rate(float(rate))
        self._rates = rates

    def end_round(self, iteration: int, is_last: bool) -> None:
        if not self._is_in_a_round:
            raise LIGHTGBM.changed("its loop has not called the objective")
        model, self._is_in_a_round = self._model, False
        self.rounds_after[iteration] = model.n_rounds()
        if is_last and self._facts.keeps_trees:
            model.last_scores = model.raw_scores(self._train_set)
        self.training.end_round(may_be_last=self.may_end_at_any_round or is_last)

    def require_whole_rounds(self) -> None:
        """A loop that passes our callbacks by would leave a model without its start value."""
        if self._is_in_a_round or self._model.booster is None:
            raise LIGHTGBM.changed("its loop has not called our callbacks around a round")
