"""`custom_loss` and `custom_metric`: a recorded formula as a loss or metric like any other."""

import functools
import inspect
import math
import numbers
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, Self, TypeVar, overload

import numpy as np
from numba import cloudpickle

from fastobj_kernels import fused
from fastobj_kernels.scalar import Formula

from .. import _links
from .._loss import Formulas, Loss, Pair
from .._losses.kinked import secant_floor
from .._metric import Metric, safe_name
from .._ranges import Range
from .._rows import Reader, Rows
from .._sweep import Sweep
from . import algebra, graph
from .algebra import ONE, ZERO, add, apply, divide, multiply, subtract
from .derivative import derivative
from .graph import Node, number
from .recording import Function, Recording, column, row_arguments

_LINKS = {link.name: link for link in (_links.IDENTITY, _links.LOG, _links.LOGIT)}
_MARGIN, _LABEL = column("margin"), column("y")
# Not a Python name, so no column of the user's can have it.
_FLOOR = column("secant floor")


def restore(kind: str, recording: dict[str, Any], options: dict[str, Any], n_threads: int | None) -> Reader:
    """Rebuild a pickled custom loss or metric. Stored pickles refer to this function: it cannot move."""
    cls = CustomLoss if kind == "loss" else CustomMetric
    return cls(_recording=Recording.from_stored(recording), _options=options, n_threads=n_threads)


class _Custom(Reader):
    _recording: Recording
    _options: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(_columns=self._recording.columns)

    def _compile(self, roots: Sequence[Node], arguments: Sequence[Node]) -> Formula:
        inputs = [column(self._recording.score), _LABEL, *arguments, *map(column, self._columns)]
        return fused.formula(graph.program(roots, inputs))

    def _arguments(self) -> Sequence[float]:
        return self._values

    @property
    def _title(self) -> str:
        return self._recording.name

    def _parameters(self) -> dict[str, Any]:
        return dict(self._recording.parameters)

    def _identity(self) -> Any:
        return type(self), self._recording.identity(), self._options

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._recording.parameters:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self._recording.parameters[name]

    def replace(self, **parameters: Any) -> Self:
        n_threads = parameters.pop("n_threads", self.n_threads)
        return super().replace(_recording=self._recording.with_parameters(parameters), n_threads=n_threads)

    def __reduce__(self) -> tuple[Any, ...]:
        kind = "loss" if isinstance(self, Loss) else "metric"
        return restore, (kind, self._recording.stored(), self._options, self.n_threads)


def _secant(gradient: Node, link: _links.Link) -> tuple[Node, Node]:
    """The Hessian (g(+a) - g(-a)) / 2a around the margin that meets the label, and the root residual."""
    centre = _LABEL
    if link is _links.LOG:  # no margin meets a label of 0: look one step down instead
        centre = apply("where", apply("greater", _LABEL, ZERO), algebra.log(_LABEL), subtract(_MARGIN, ONE))
    elif link is _links.LOGIT:  # nor a class: take the margins -1 and 1
        centre = subtract(add(_LABEL, _LABEL), ONE)
    distance = apply("absolute", subtract(_MARGIN, centre))
    # The last term keeps centre + a from rounding back to the centre.
    a = apply("maximum", apply("maximum", distance, _FLOOR), multiply(number(2.0**-20), apply("absolute", centre)))
    above, below = (algebra.substitute(gradient, _MARGIN, side(centre, a)) for side in (add, subtract))
    return divide(apply("absolute", subtract(above, below)), add(a, a)), apply("sqrt", distance)


class CustomLoss(_Custom, Loss):
    """A loss made by `custom_loss`. Its parameters are its attributes."""

    _convex = False

    def __post_init__(self) -> None:
        super().__post_init__()
        link, rule = _LINKS[self._options["link"]], self._options["hessian"]
        value, *given = self._recording.formulas
        gradient = derivative(value, _MARGIN)
        if gradient is ZERO:
            raise ValueError(f"{self}: the gradient is zero everywhere. The loss must vary smoothly with `margin`")
        residual = ZERO
        if rule == "secant":
            hessian, residual = _secant(gradient, link)
        else:
            hessian = given[0] if given else derivative(gradient, _MARGIN)
        hessian = apply("absolute", hessian) if rule == "abs" else hessian
        parts, values = self._recording.arguments([gradient, hessian, value, residual])
        floor = [_FLOOR] if rule == "secant" else []
        self._set(
            _link=link,
            _labels=Range(*self._options["labels"]),
            _mean_hessian=(1, 1) if rule == "secant" else None,
            _values=values,
            _formulas=Formulas(self._compile([gradient, hessian], parts + floor), self._compile([value], parts)),
            _root_residual=self._compile([residual], parts),
        )

    def _hessian_arguments(self, sweep: Sweep | None) -> Sequence[Any]:
        if self._options["hessian"] != "secant":
            return ()
        return [secant_floor(sweep, 0.1, self._root_residual, self._values)]

    def _write_gradients(self, rows: Rows, outputs: Pair, training: bool) -> None:
        super()._write_gradients(rows, outputs, training)
        grad, hess = outputs
        # Nearly always the first rows settle it.
        curved = hess[:256].any() or hess.any()
        curved, sloped = rows.cluster.max([curved, not curved and grad.any()])
        if sloped and not curved:
            raise ValueError(
                f"{self}: the Hessian is zero on every row, so no tree could split. For a loss with kinks and "
                'no curvature use custom_loss(hessian="secant"), or give hessian= a function'
            )

    def _minimum(self, rows: Rows) -> np.ndarray:
        start = self._options["intercept"]
        if start is None:
            return super()._minimum(rows)
        self._label_mean(rows)  # for its checks
        if isinstance(start, bytes):
            if rows.cluster.size > 1:
                raise ValueError(f"{self}: an intercept= function would see one worker's rows. Give a number")
            start = self._ask(pickle.loads(start), rows)
        if not np.isfinite(start).all():
            raise ValueError(f"{self}: the intercept must be finite, got {start}")
        return np.broadcast_to(start, self._n_outputs(rows)).astype(np.float64)

    def _ask(self, function: Function, rows: Rows) -> Any:
        """The user's function gets copies: the rows may be views of XGBoost's storage."""
        if "sample_weight" in inspect.signature(function).parameters:
            return function(rows.labels.copy(), sample_weight=rows.weights.copy())
        if (rows.weights != 1).any():
            raise ValueError(f"{self}: the rows have weights, so the intercept= function needs `sample_weight`")
        return function(rows.labels.copy())


class CustomMetric(_Custom, Metric):
    """A metric made by `custom_metric`. Its parameters are its attributes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        parts, values = self._recording.arguments(self._recording.formulas)
        self._set(
            maximize=self._options["maximize"],
            _values=values,
            _compiled=self._compile(self._recording.formulas, parts),
        )

    @functools.cached_property
    def name(self) -> str:
        return safe_name(self._options["name"], self.maximize)

    def _row_formula(self) -> Formula:
        return self._compiled


_Made = TypeVar("_Made", bound=_Custom)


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
    hessian: Literal["abs", "exact", "secant"] | Function = ...,
) -> Callable[[Function], Definition[CustomLoss]]: ...
def custom_loss(
    function: Function | None = None,
    /,
    *,
    link: str = "identity",
    labels: Any = None,
    intercept: Any = None,
    hessian: Any = "abs",
) -> Any:
    """Make a loss of `f(y, margin, *columns, *, parameter=default)`, which returns the loss of each row.

    Args:
        link: how a margin becomes a prediction: "identity", "log" or "logit".
        labels: the inclusive range `(lowest, highest)` of valid labels, with None for no bound.
        intercept: the starting margin, or a function of `y` and, if there are weights, `sample_weight`.
            By default, the constant that minimises the loss.
        hessian: "abs" for the absolute second derivative, "exact", "secant" for a loss with kinks
            and no curvature, or a function like `f`.
    """
    if link not in _LINKS:
        raise ValueError(f"custom_loss: link must be one of {list(_LINKS)}, got {link!r}")
    if not callable(hessian) and hessian not in ("abs", "exact", "secant"):
        raise ValueError(f"custom_loss: hessian must be 'abs', 'exact', 'secant' or a function, got {hessian!r}")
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
    if name is not None and (not isinstance(name, str) or name.replace(":", " ").split() != [name]):
        raise ValueError(f"custom_metric: name must be text with no whitespace or ':', got {name!r}")

    def decorate(f: Function) -> Definition[CustomMetric]:
        return Definition(CustomMetric, "prediction", [f], {"name": name or f.__name__, "maximize": bool(maximize)})

    return decorate if function is None else decorate(function)
