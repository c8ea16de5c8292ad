"""`custom_loss` and `custom_metric`: check the options, and record the function when it is called."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

import numpy as np

from fastobj_kernels.deferred import LateModule

from .._core.links import ELEMENTWISE
from ..metrics._base import require_loggable
from .hessians import RULES
from .recording import Function, Recording, defaults_of, row_arguments
from .values import CustomLoss, CustomMetric, class_of_loss

_cloudpickle = LateModule("cloudpickle")

MAX_OUTPUTS = 16
_LINKS = [*ELEMENTWISE, "softmax"]
_Made = TypeVar("_Made", bound=CustomLoss | CustomMetric)


class Definition(Generic[_Made]):
    """A decorated function. Call it with values for its parameters, or with none, to get the loss or metric."""

    def __init__(self, cls: type[_Made], score: str, functions: Sequence[Function], options: dict[str, Any]) -> None:
        for function in functions:
            row_arguments(function, score, options.get("link", "identity"))
        functools.update_wrapper(self, functions[0])
        self._cls, self._score, self._functions, self._options = cls, score, functions, options

    def __call__(self, *rows: Any, n_threads: int | None = None, **parameters: Any) -> _Made:
        if rows:
            name = self._functions[0].__name__
            raise TypeError(
                f"{name} takes only its parameters, by keyword. Call it first, and use the result: {name}()"
            )
        options = self._options
        if "fit_spread" in options and "fit_spread" in parameters:
            options = options | {"fit_spread": parameters.pop("fit_spread")}
        recording = Recording.of(self._functions, self._score, parameters, options.get("link", "identity"))
        return self._cls(_recording=recording, _options=options, n_threads=n_threads)


def _label_bounds(labels: Any) -> tuple[float, float]:
    bounds = [-math.inf, math.inf]
    if np.shape(labels) == (2,):
        bounds = [default if given is None else float(given) for given, default in zip(labels, bounds, strict=True)]
    if np.shape(labels) != (2,) or not bounds[0] < bounds[1]:
        raise ValueError(f"custom_loss: labels must be (lowest, highest), with None for no bound; got {labels!r}")
    return bounds[0], bounds[1]


def _is_start(value: Any, several: bool) -> bool:
    values = list(value) if several and np.ndim(value) == 1 else [value]
    return all(isinstance(one, numbers.Real) and math.isfinite(one) for one in values)


def _named(outputs: Any, link: str, spread: Any) -> dict[str, Any]:
    """The options of a loss with `outputs=`."""
    if link != "identity":
        raise ValueError("custom_loss: outputs= gives each output its own link. Leave link= out")
    if not isinstance(outputs, Mapping) or not 2 <= len(outputs) <= MAX_OUTPUTS or "y" in outputs:
        raise ValueError(
            f"custom_loss: outputs must map 2 to {MAX_OUTPUTS} names other than `y` to their links, got {outputs!r}"
        )
    for name, own_link in outputs.items():
        if own_link not in list(ELEMENTWISE):
            raise ValueError(f"custom_loss: the link of {name!r} must be one of {list(ELEMENTWISE)}, got {own_link!r}")
    names = list(outputs)
    if spread is ...:
        spread = names[1] if outputs[names[1]] == "log" else None
    if spread is not None and spread not in names:
        raise ValueError(f"custom_loss: spread must be one of {names} or None, got {spread!r}")
    return {"link": tuple(outputs.items()), "spread": spread and names.index(spread), "fit_spread": True}


@overload
def custom_loss(function: Function, /) -> Definition[CustomLoss]: ...
@overload
def custom_loss(
    *,
    link: Literal["identity", "log", "logit", "softmax"] = ...,
    outputs: Mapping[str, Literal["identity", "log", "logit"]] | None = ...,
    spread: str | None = ...,
    labels: tuple[float | None, float | None] | None = ...,
    intercept: float | Sequence[float] | Function | None = ...,
    hessian: Literal["auto", "abs", "exact", "secant"] | Function = ...,
) -> Callable[[Function], Definition[CustomLoss]]: ...
def custom_loss(
    function: Function | None = None,
    /,
    *,
    link: str = "identity",
    outputs: Any = None,
    spread: Any = ...,
    labels: Any = None,
    intercept: Any = None,
    hessian: Any = "auto",
) -> Any:
    """Make a loss of `f(y, margin, *columns, *, parameter=default)`, which returns the loss of each row.

    With `prediction` in place of `margin`, the function gets the value after the link.

    Args:
        link: how a margin becomes a prediction: "identity", "log", "logit" or "softmax". Under "softmax" the function
            gets a one-hot `y`, and both have a column for each class.
        outputs: for several outputs of one label, the name of each with its link. The function gets them by those
            names, after their links.
        spread: the output that is shifted to fit held-out rows: by default the second, if its link is "log".
            With None nothing is shifted, and all outputs learn at one pace.
        labels: the inclusive range `(lowest, highest)` of valid labels, with None for no bound.
        intercept: the starting margin, one for each output, or a function of `y` and, if there are weights,
            `sample_weight`. By default, the constant that minimises the loss, and for a softmax the classes' shares.
        hessian: "abs" for the absolute second derivative, "exact", "secant" for a loss with kinks and no curvature,
            or a function like `f`. "auto" is "abs" where that can train, and otherwise rescales or replaces it.
    """
    several = outputs is not None or link == "softmax"
    if link not in _LINKS:
        raise ValueError(f"custom_loss: link must be one of {_LINKS}, got {link!r}")
    if not callable(hessian) and hessian not in RULES:
        raise ValueError(f"custom_loss: hessian must be one of {list(RULES)} or a function, got {hessian!r}")
    if several and (callable(hessian) or hessian == "secant"):
        raise ValueError('custom_loss: with outputs= or a softmax, hessian must be "auto", "abs" or "exact"')
    if not (intercept is None or callable(intercept) or _is_start(intercept, several)):
        raise ValueError(f"custom_loss: intercept must be a finite margin or a function, got {intercept!r}")
    if outputs is None and spread is not ...:
        raise ValueError("custom_loss: spread= names one of outputs=, and there are none")
    if link == "softmax" and labels is not None:
        raise ValueError("custom_loss: the labels of a softmax are class numbers. Leave labels= out")
    if np.ndim(intercept) == 1:
        intercept = tuple(map(float, intercept))
    options = {
        "link": link,
        "labels": _label_bounds((None, None) if labels is None else labels),
        "intercept": _cloudpickle.dumps(intercept) if callable(intercept) else intercept,
        "hessian": "function" if callable(hessian) else hessian,
    } | ({} if outputs is None else _named(outputs, link, spread))

    def decorate(f: Function) -> Definition[CustomLoss]:
        if outputs is not None and (taken := defaults_of(f).keys() & {"fit_spread", "outputs"}):
            raise ValueError(f"custom_loss: with outputs=, no parameter may be named `{min(taken)}`")
        return Definition(class_of_loss(options), "margin", [f, hessian] if callable(hessian) else [f], options)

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
