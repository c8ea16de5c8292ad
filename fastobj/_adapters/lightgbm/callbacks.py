"""Losses and metrics as LightGBM calls them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.description import describe
from ..._core.objective import Pair
from ..._core.reading import read_dataset
from ..._losses.base import Loss
from ...metrics._base import Metric


class ScoreObjective:
    """A loss on LightGBM's scores, which lack the start value until the model is finished."""

    def __init__(self, loss: Loss, n_outputs: int, fits_a_start: bool) -> None:
        self.loss, self.start = loss, np.zeros(n_outputs)
        self._started = not fits_a_start
        self._margins: dict[tuple[int, ...], np.ndarray] = {}

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """From float64 in column-major order, in one pass, into a reused array."""
        if scores.shape not in self._margins:
            self._margins[scores.shape] = np.empty(scores.shape, np.float32)
        return np.add(scores, self.start, out=self._margins[scores.shape], casting="same_kind")

    def __call__(self, scores: np.ndarray, dataset: Any) -> Pair:
        # As with a built-in, initial scores (from the user, or from a model to continue) replace the start.
        if not self._started and dataset.get_init_score() is None:
            objective = describe(self.loss)
            self.start = objective.intercept(read_dataset(objective, dataset))
        self._started = True
        return self.loss(self.margins(scores), dataset)


def as_feval(metric: Any, objective: ScoreObjective | None, name: str | None = None) -> Callable[..., Any]:
    def evaluate(scores: np.ndarray, dataset: Any) -> Any:
        if not isinstance(metric, Metric):
            return metric(scores + objective.start if objective else scores, dataset)
        own_name, value = metric(objective.margins(scores) if objective else scores, dataset)
        if name is None:
            return own_name, value, metric.maximize
        return name, 1 - value if metric.maximize else value, False

    return evaluate
