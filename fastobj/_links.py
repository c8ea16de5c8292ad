"""Links between margins and predictions, and the built-in objectives that store them in a model."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xgboost

from fastobj_kernels import class_loops, loops, passes, scalar

from . import _threads


class Link(NamedTuple):
    name: str
    # The built-in objective that applies this link at prediction, and does nothing else under `obj=`.
    carrier: str
    # Margin to prediction: as a kernel formula, where it works cell by cell, and in float64.
    formula: scalar.Formula | None
    to_base_score: Callable[[Any], Any]
    # The mean label, clipped to where the link is finite, as a margin.
    from_mean: Callable[[Any], Any]
    # The search for an intercept gives up beyond this margin.
    reach: float

    def apply(self, margins: np.ndarray, n_threads: int | None) -> np.ndarray:
        """Predictions in a new array, from float32 margins of shape (n,) or (n, K)."""
        if self is SORTED:
            return np.sort(margins, axis=-1)
        if self is IDENTITY:
            return margins.copy()
        if self.formula is not None:
            return mapped(self.formula, margins, (), n_threads)
        predictions, n_rows = np.empty(margins.shape, np.float32), len(margins)
        outputs = [predictions, *[passes.constant(0, n_rows)] * 2]
        n_threads = _threads.allowed(n_threads, margins.size)
        passes.run(class_loops.softmax_loop(), [margins, passes.constant(-1, n_rows)], outputs, n_threads=n_threads)
        return predictions


def mapped(
    formula: scalar.Formula, values: np.ndarray, parameters: tuple[float, ...], n_threads: int | None
) -> np.ndarray:
    result = np.empty(values.shape, np.float32)
    loop, n_threads = loops.map_loop(formula, len(parameters)), _threads.allowed(n_threads, values.size)
    passes.run(loop, [values.reshape(-1)], [result.reshape(-1)], parameters, n_threads=n_threads)
    return result


# What stands in for a mean or a class share of zero.
SMALLEST_MEAN = 1e-6


def _same(values: Any) -> Any:
    return values


def _log_of_mean(mean: Any) -> Any:
    return np.log(np.where(mean > 0, mean, SMALLEST_MEAN))


def _logit_of_mean(mean: Any) -> Any:
    mean = np.where(mean <= 0, SMALLEST_MEAN, np.where(mean >= 1, 1 - SMALLEST_MEAN, mean))
    return np.log(mean) - np.log1p(-mean)


def _probability(margin: Any) -> Any:
    # XGBoost refuses a base score that rounds to 1 in float32.
    return np.minimum(1 / (1 + np.exp(-margin)), 1 - 2.0**-24)


IDENTITY = Link("identity", "reg:squarederror", None, _same, _same, 1e30)
LOG = Link("log", "reg:tweedie", scalar.exp, np.exp, _log_of_mean, 60.0)
LOGIT = Link("logit", "binary:logistic", scalar.sigmoid, _probability, _logit_of_mean, 15.0)
SOFTMAX = Link("softmax", "multi:softprob", None, _same, _same, 15.0)
# Several quantiles: the identity, then sorted so that they never cross.
SORTED = Link("identity", "reg:quantileerror", None, _same, _same, 1e30)

_CARRIERS = {
    "identity": (
        "reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror",
        "reg:quantileerror", "reg:expectileerror", "binary:logitraw",
    ),
    "log": ("count:poisson", "reg:gamma", "reg:tweedie"),
    "logit": ("binary:logistic", "reg:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
}  # fmt: skip


def require_link(loss: object, link: Link, objective: str, source: str) -> None:
    if objective not in _CARRIERS[link.name]:
        raise ValueError(
            f"{loss} has the {link.name} link, but {source} {objective!r}, which has another. "
            f"Objectives with this link: {', '.join(_CARRIERS[link.name])}"
        )


def learner_config(model: Any) -> dict[str, Any]:
    """The settings of anything that `xgb_model=` accepts."""
    if hasattr(model, "get_booster"):
        model = model.get_booster()
    booster = model if isinstance(model, xgboost.Booster) else xgboost.Booster(model_file=model)
    return json.loads(booster.save_config())["learner"]
