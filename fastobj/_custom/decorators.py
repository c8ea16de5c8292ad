"""`custom_loss` and `custom_metric`: check the options, and record the function when it is called."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from .options import loss_options, metric_options
from .recording import Function, Recording, defaults_of, row_arguments
from .values import CustomLoss, CustomMetric, class_of_loss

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
            name, keywords = self._functions[0].__name__, defaults_of(self._functions[0])
            call = f"{name}({', '.join(f'{key}=...' for key in keywords)})"
            raise TypeError(f"{name} takes only its parameters, by keyword. Call it first, and use the result: {call}")
        options = self._options
        if "fit_spread" in options and "fit_spread" in parameters:
            options = options | {"fit_spread": parameters.pop("fit_spread")}
        recording = Recording.of(self._functions, self._score, parameters, options.get("link", "identity"))
        return self._cls(_recording=recording, _options=options, n_threads=n_threads)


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
    options = loss_options(link, outputs, spread, labels, intercept, hessian)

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

    def decorate(f: Function) -> Definition[CustomMetric]:
        return Definition(CustomMetric, "prediction", [f], metric_options(name, maximize, f.__name__))

    return decorate if function is None else decorate(function)
