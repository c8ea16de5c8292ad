"""`custom_loss` and `custom_metric`: check the options, and record the function when it is called."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeAlias, TypeVar, overload

from .._model.public_paths import public, stored
from .options import loss_options, metric_options
from .recording import Function, Recording, defaults_of, row_arguments
from .symbols import UnsupportedCode
from .values import CustomLoss, CustomMetric, class_of_loss, class_of_metric

_Made = TypeVar("_Made", bound=CustomLoss | CustomMetric)
_Function = TypeVar("_Function", bound=Function, covariant=True)
_Decorated = TypeVar("_Decorated", bound=Function)
# A type checker finds a function's keyword-only parameters by taking off as many positional ones as it has.
_Parameters = ParamSpec("_Parameters")
_After2: TypeAlias = Callable[Concatenate[Any, Any, _Parameters], Any]
_After3: TypeAlias = Callable[Concatenate[Any, Any, Any, _Parameters], Any]
_After4: TypeAlias = Callable[Concatenate[Any, Any, Any, Any, _Parameters], Any]
_After5: TypeAlias = Callable[Concatenate[Any, Any, Any, Any, Any, _Parameters], Any]
_After6: TypeAlias = Callable[Concatenate[Any, Any, Any, Any, Any, Any, _Parameters], Any]
_Groups: TypeAlias = str | Sequence[str] | Mapping[str, str | Sequence[str]]


@stored
class Definition(Generic[_Function, _Made]):
    """A decorated function. Call it with values for its parameters, or with none, to get the loss or metric."""

    def __init__(self, cls: type[_Made], score: str, functions: Sequence[Function], options: dict[str, Any]) -> None:
        for function in functions:
            row_arguments(function, score, options.get("link", "identity"))
        arguments = row_arguments(functions[0], score, options.get("link", "identity"))
        for name, _ in options.get("groups", ()):
            if arguments.get(name, True) or name == "y":
                raise UnsupportedCode(
                    f"{functions[0].__name__} must have a positional argument named `{name}`, for the groups. "
                    'For a column with another name, or several as one key, write groups={"argument": by}'
                )
        functools.update_wrapper(self, functions[0])
        self._cls, self._score, self._functions, self._options = cls, score, functions, options

    @property
    def has_groups(self) -> bool:
        return "groups" in self._options

    @overload
    def __call__(self, *, n_threads: int | None, **parameters: Any) -> _Made: ...
    @overload
    def __call__(self, *, fit_spread: bool, **parameters: Any) -> _Made: ...
    @overload
    def __call__(self: "Definition[_After6[...], _Made]", **parameters: Any) -> _Made: ...
    @overload
    def __call__(
        self: "Definition[_After5[_Parameters], _Made]", *_: _Parameters.args, **parameters: _Parameters.kwargs
    ) -> _Made: ...
    @overload
    def __call__(
        self: "Definition[_After4[_Parameters], _Made]", *_: _Parameters.args, **parameters: _Parameters.kwargs
    ) -> _Made: ...
    @overload
    def __call__(
        self: "Definition[_After3[_Parameters], _Made]", *_: _Parameters.args, **parameters: _Parameters.kwargs
    ) -> _Made: ...
    @overload
    def __call__(
        self: "Definition[_After2[_Parameters], _Made]", *_: _Parameters.args, **parameters: _Parameters.kwargs
    ) -> _Made: ...
    def __call__(self, *rows: Any, **parameters: Any) -> _Made:
        if rows:
            name, keywords = self._functions[0].__name__, defaults_of(self._functions[0])
            call = f"{name}({', '.join(f'{key}=...' for key in keywords)})"
            raise TypeError(f"{name} takes only its parameters, by keyword. Call it first, and use the result: {call}")
        options, n_threads = self._options, parameters.pop("n_threads", None)
        if "fit_spread" in options and "fit_spread" in parameters:
            options = options | {"fit_spread": parameters.pop("fit_spread")}
        layout = options.get("link", "identity"), options.get("groups", ()), options.get("multi_target", False)
        recording = Recording.of(self._functions, self._score, parameters, *layout)
        return self._cls(_recording=recording, _options=options, n_threads=n_threads)


@overload
def custom_loss(function: _Decorated, /) -> Definition[_Decorated, CustomLoss]: ...
@overload
def custom_loss(
    *,
    link: Literal["identity", "log", "logit", "softmax"] = ...,
    outputs: Mapping[str, Literal["identity", "log", "logit"]] | None = ...,
    distribution: str | None = ...,
    spread: str | Sequence[str] | None = ...,
    labels: tuple[float | None, float | None] | None = ...,
    intercept: float | Sequence[float] | Function | None = ...,
    hessian: Literal["auto", "abs", "exact", "secant"] | Function = ...,
    groups: _Groups | None = ...,
    multi_target: bool = ...,
) -> Callable[[_Decorated], Definition[_Decorated, CustomLoss]]: ...
@public
def custom_loss(
    function: Function | None = None,
    /,
    *,
    link: str = "identity",
    outputs: Any = None,
    distribution: str | None = None,
    spread: Any = ...,
    labels: Any = None,
    intercept: Any = None,
    hessian: Any = "auto",
    groups: Any = None,
    multi_target: bool = False,
) -> Any:
    """Make a loss of `f(y, margin, *columns, *, parameter=default)`, which returns the loss of each row.

    With `prediction` in place of `margin`, the function gets the value after the link.
    `np.sum` and `np.mean` with no axis run over all rows.

    Args:
        link: how a margin becomes a prediction: "identity", "log", "logit" or "softmax". Under "softmax" the function
            gets a one-hot `y`, and both have a column for each class.
        outputs: for several outputs of one label, the name of each with its link. The function gets them by those
            names, after their links.
        distribution: the family in `scipy.stats` whose negative log-likelihood the function is. The outputs have the
            names of its parameters, and any other may be a keyword-only parameter. The loss then has `distribution`.
        spread: the output that is shifted to fit held-out rows, or a list of them. By default, those with the "log"
            link that the formula uses as a spread. With None nothing is shifted, and all outputs learn at one pace.
        labels: the inclusive range `(lowest, highest)` of valid labels, with None for no bound.
        intercept: the starting margin, one for each output, or a function of `y` and, if there are weights,
            `sample_weight`. By default, the constant that minimises the loss, and for a softmax the classes' shares.
            If the loss is flat there, it is the usual label or the margin 0.
        hessian: "abs" for the absolute second derivative, "exact", "secant" for a loss with kinks and no curvature,
            or a function like `f`. "auto" is "abs" where that can train, and otherwise rescales or replaces it.
            A formula across rows takes "auto" or a function.
        groups: the argument that stands for groups of rows, or several for separate groupings. Each is named after
            its column, or is "qid". A mapping gives each argument its `by`. The argument has `sum(x)`, `mean(x)`,
            `std(x)`, `max(x)`, `min(x)`, `size()`, `cumsum(x, order=column)` and `other(x)`.
        multi_target: whether `y` and the margins have a column for each target, and make one loss for each row.
    """
    options = loss_options(link, outputs, spread, labels, intercept, hessian, groups, multi_target, distribution)

    def decorate(f: Function) -> Definition[Function, CustomLoss]:
        if outputs is not None and (taken := defaults_of(f).keys() & {"fit_spread", "outputs"}):
            raise ValueError(f"custom_loss: with outputs=, no parameter may be named `{min(taken)}`")
        return Definition(class_of_loss(options), "margin", [f, hessian] if callable(hessian) else [f], options)

    return decorate if function is None else decorate(function)


@overload
def custom_metric(function: _Decorated, /) -> Definition[_Decorated, CustomMetric]: ...
@overload
def custom_metric(
    *,
    name: str | None = ...,
    maximize: bool = ...,
    link: Literal["softmax"] | None = ...,
    outputs: Mapping[str, Literal["identity", "log", "logit"]] | None = ...,
    groups: _Groups | None = ...,
    multi_target: bool = ...,
) -> Callable[[_Decorated], Definition[_Decorated, CustomMetric]]: ...
@public
def custom_metric(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    maximize: bool = False,
    link: str | None = None,
    outputs: Any = None,
    groups: Any = None,
    multi_target: bool = False,
) -> Any:
    """Make a metric of `f(y, prediction, *columns, *, parameter=default)`: the weighted mean of its rows.

    Args:
        name: its name in the logs, by default the function's. The first letter is capitalised if XGBoost
            would otherwise maximise it by mistake, or confuse it with a default metric.
        maximize: whether higher is better.
        link: "softmax" for a metric of classes. The function then gets a one-hot `y` and probabilities, both with a
            column for each class.
        outputs: for a model with named outputs, the name of each with its link, in the model's order. The metric
            then takes margins, and the function gets the outputs by those names, after their links.
        groups: as in `custom_loss`.
        multi_target: as in `custom_loss`.
    """
    options = metric_options(name, maximize, link, outputs, groups, multi_target)

    def decorate(f: Function) -> Definition[Function, CustomMetric]:
        return Definition(class_of_metric(options), "prediction", [f], options | {"name": name or f.__name__})

    return decorate if function is None else decorate(function)
