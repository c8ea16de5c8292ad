"""Losses and metrics as LightGBM calls them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.description import describe
from ..._core.objective import Pair
from ..._core.spread import SpreadShift
from ..._losses.base import Loss
from ...metrics._base import Metric


class ScoreObjective:
    """A loss on LightGBM's scores, which lack the start value until the model is finished."""

    def __init__(self, loss: Loss, n_outputs: int, fits_a_start: bool) -> None:
        self.loss, self.start = loss, np.zeros(n_outputs)
        self._started = not fits_a_start
        self._margins: dict[tuple[int, ...], np.ndarray] = {}
        objective = describe(loss)
        self.shift = None if objective.shifted_output is None else SpreadShift(objective)
        # The set on which that is fitted.
        self.held_out: Any = None
        self._train_set: Any = None
        self._is_fitted = False

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """From float64 in column-major order, in one pass, into a reused array."""
        if scores.shape not in self._margins:
            self._margins[scores.shape] = np.empty(scores.shape, np.float32)
        return np.add(scores, self.start, out=self._margins[scores.shape], casting="same_kind")

    def to_evaluate(self, scores: np.ndarray, dataset: Any) -> np.ndarray:
        """Margins. Those of held-out rows are as the finished model will predict them."""
        margins = self.margins(scores)
        if self.shift is None or dataset is self._train_set:
            return margins
        if dataset is self.held_out and not self._is_fitted:
            self.shift.fit(dataset, margins)
            self._is_fitted = True
        return self.shift.applied(margins)

    def __call__(self, scores: np.ndarray, dataset: Any) -> Pair:
        # As with a built-in, initial scores (from the user, or from a model to continue) replace the start.
        if not self._started and dataset.get_init_score() is None:
            objective = describe(self.loss)
            self.start = objective.intercept(objective.rows_in(dataset))
        self._started, self._train_set, self._is_fitted = True, dataset, False
        return self.loss(self.margins(scores), dataset)


def as_feval(metric: Any, objective: ScoreObjective | None, name: str | None = None) -> Callable[..., Any]:
    def evaluate(scores: np.ndarray, dataset: Any) -> Any:
        if not isinstance(metric, Metric):
            if objective and objective.shift:
                return metric(objective.to_evaluate(scores, dataset).astype(np.float64), dataset)
            return metric(scores + objective.start if objective else scores, dataset)
        own_name, value = metric(objective.to_evaluate(scores, dataset) if objective else scores, dataset)
        if name is None:
            return own_name, value, metric.maximize
        return name, 1 - value if metric.maximize else value, False

    return evaluate


def name_in(result: Any) -> str:
    """The metric's, in one of a round's results. In `cv`, older versions put the dataset's name before it."""
    return result[1].rpartition(" ")[2]


class WithoutReset:
    """A callback that tells each booster that it already has no objective of its own.

    LightGBM would otherwise reset its parameters to say so. That fails if no feature can be split on, as on a few rows.
    """

    def __init__(self) -> None:
        self.before_iteration = True

    def __call__(self, env: Any) -> None:
        for booster in vars(env.model).get("boosters", [env.model]):
            vars(booster)["_Booster__set_objective_to_none"] = True
