"""Losses and metrics as LightGBM calls them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...metrics._base import Metric
from .scores import ScoreObjective


def as_feval(
    metric: Any, objective: ScoreObjective | None, name: str | None = None, *, as_error: bool = False
) -> Callable[..., Any]:
    """With `as_error`, a share that should rise is logged as its shortfall from 1."""

    def evaluate(scores: np.ndarray, dataset: Any) -> Any:
        scores = objective.to_evaluate(scores, dataset) if objective else scores
        if not isinstance(metric, Metric):
            return metric(scores.astype(np.float64, copy=False), dataset)
        own_name, value = metric(scores, dataset)
        return (name, 1 - value, False) if as_error else (name or own_name, value, metric.maximize)

    return evaluate


def boosters_in(model: Any) -> list[Any]:
    """A callback's model is one booster, or those of all folds."""
    return vars(model).get("boosters", [model])


class WithoutReset:
    """A callback that tells each booster that it already has no objective of its own.

    LightGBM would otherwise reset its parameters to say so. That fails if no feature can be split on, as on a few rows.
    """

    def __init__(self) -> None:
        self.before_iteration = True

    def __call__(self, env: Any) -> None:
        for booster in boosters_in(env.model):
            vars(booster)["_Booster__set_objective_to_none"] = True
