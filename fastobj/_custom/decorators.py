"""`custom_loss` and `custom_metric`: check the options, and record the function when it is called."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

import numpy as np
from numba import cloudpickle

from ..metrics._base import require_loggable
from .hessians import RULES
from .recording import Function, Recording, row_arguments
from .values import LINKS, CustomLoss, CustomMetric

_Made = TypeVar("_Made", bound=CustomLoss | CustomMetric)


class Definition(Generic[_Made]):
    """A decorated function. Call it with values for its parameters, or with none, to get the loss or metric."""

    def __init__(self, cls: type[_Made], score: str, functions: Sequence[Function], options: dict[str, Any]) -> None:
        for function in functions:
            row_arguments(function, score)
        functools.update_wrapper(self, functions[0])
        self._cls, self._score, self._functions, self._options = cls, score, functions, options

    def __call__(self, *rows: Any, n_threads: int | None = None, **parameters: Any) -> _Made:
        if rows:
            name = self._functions[0].__name__
            raise TypeError(
                f"{name} takes only its parameters, by keyword. Call it first, and use the result: {name}()"
            )
        recording = Recording.of(self._functions, self._score, parameters)
        return self._cls(_recording=recording, _options=self._options, n_threads=n_threads)


def _label_bounds(labels: Any) -> tuple[float, float]:
    bounds = [-math.inf, math.inf]
    if np.shape(labels) == (2,):
        bounds = [default if given is None else float(given) for given, default in zip(labels, bounds, strict=True)]
    if np.shape(labels) != (2,) or not bounds[0] < bounds[1]:
        raise ValueError(f"custom_loss: labels must be (lowest, highest), with None for no bound; got {labels!r}")
    return bounds[0], bounds[1]


@overload
def custom_loss(function: Function, /) -> Definition[CustomLoss]: ...
@overload
def custom_loss(
    *,
    link: Literal["identity", "log", "logit"] = ...,
    labels: tuple[float | None, float | None] | None = ...,
    intercept: float | Function | None = ...,
    hessian: Literal["auto", "abs", "exact", "secant"] | Function = ...,
) -> Callable[[Function], Definition[CustomLoss]]: ...
def custom_loss(
    function: Function | None = None,
    /,
    *,
    link: str = "identity",
    labels: Any = None,
    intercept: Any = None,
    hessian: Any = "auto",
) -> Any:
    """Make a loss of `f(y, margin, *columns, *, parameter=default)`, which returns the loss of each row.

    Args:
        link: how a margin becomes a prediction: "identity", "log" or "logit".
        labels: the inclusive range `(lowest, highest)` of valid labels, with None for no bound.
        intercept: the starting margin, or a function of `y` and, if there are weights, `sample_weight`.
            By default, the constant that minimises the loss.
        hessian: "abs" for the absolute second derivative, "exact", "secant" for a loss with kinks and no curvature,
            or a function like `f`. "auto" is "abs" where that can train, and otherwise rescales or replaces it.
    """
    if link not in LINKS:
        raise ValueError(f"custom_loss: link must be one of {list(LINKS)}, got {link!r}")
    if not callable(hessian) and hessian not in RULES:
        raise ValueError(f"custom_loss: hessian must be one of {list(RULES)} or a function, got {hessian!r}")
    if not (
        intercept is None or callable(intercept) or (isinstance(intercept, numbers.Real) and math.isfinite(intercept))
    ):
        raise ValueError(f"custom_loss: intercept must be a finite margin or a function, got {intercept!r}")
    options = {
        "link": link,
        "labels": _label_bounds((None, None) if labels is None else labels),
        "intercept": cloudpickle.dumps(intercept) if callable(intercept) else intercept,
        "hessian": "function" if callable(hessian) else hessian,
    }

    def decorate(f: Function) -> Definition[CustomLoss]:
        return Definition(CustomLoss, "margin", [f, hessian] if callable(hessian) else [f], options)

    return decorate if function is None else decorate(function)


@overload
def custom_metric(function: Function, /) -> Definition[CustomMetric]: ...
@overload
def custom_metric(
    *, name: str | None = ..., maximize: bool = ...
) -> Callable[[Function], Definition[CustomMetric]]: ...
def custom_metric(function: Function | None = None, /, *, name: str | None = None, maximize: bool = False) -> Any:
    """Make a metric of `f(y, prediction, *columns, *, parameter=default)`: the weighted mean of its rows.

    Args:
        name: its name in the logs, by default the function's. The first letter is capitalised if XGBoost
            would otherwise maximise it by mistake, or confuse it with a default metric.
        maximize: whether higher is better.
    """
    require_loggable("custom_metric", name)

    def decorate(f: Function) -> Definition[CustomMetric]:
        return Definition(CustomMetric, "prediction", [f], {"name": name or f.__name__, "maximize": bool(maximize)})

    return decorate if function is None else decorate(function)
