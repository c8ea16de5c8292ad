"""A recorded formula as a loss or metric like any other."""

import inspect
import pickle
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from fastobj_kernels.loops.stepwise import Stepwise
from fastobj_kernels.scalar import Formula

from .._core import intercept, links
from .._core.description import describe
from .._core.immutable import Immutable
from .._core.objective import Objective, Pair
from .._core.ranges import Range
from .._data.arrays import width
from .._data.columns import has_missing
from .._data.rows import Rows
from .._graph.algebra import ZERO
from .._graph.derivative import derivative
from .._losses.base import Loss
from ..metrics._base import Metric, safe_name
from ..metrics._measure import Measure
from . import hessians, missing
from .compiling import MARGIN, Compiler
from .recording import Function, Recording

LINKS = {link.name: link for link in (links.IDENTITY, links.LOG, links.LOGIT)}


def restore(
    kind: str, recording: dict[str, Any], options: dict[str, Any], n_threads: int | None, offset: str | None = None
) -> Immutable:
    """Rebuild a pickled custom loss or metric. Stored pickles refer to this function by module and name."""
    fields: dict[str, Any] = {"_recording": Recording.from_stored(recording), "_options": options}
    if kind == "loss":
        return CustomLoss(**fields, n_threads=n_threads, _offset=offset)
    return CustomMetric(**fields, n_threads=n_threads)


class _Custom(Immutable):
    _recording: Recording
    _options: dict[str, Any]

    @property
    def _name(self) -> str:
        return self._recording.name

    def _parameters(self) -> dict[str, Any]:
        return dict(self._recording.parameters)

    def _identity(self) -> Any:
        return self._recording.identity(), self._options, describe(self).offset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._recording.parameters:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self._recording.parameters[name]

    def replace(self, **parameters: Any) -> Self:
        n_threads = parameters.pop("n_threads", self.n_threads)
        return super().replace(_recording=self._recording.with_parameters(parameters), n_threads=n_threads)

    def __reduce__(self) -> tuple[Any, ...]:
        kind = "loss" if isinstance(self, Loss) else "metric"
        return restore, (kind, self._recording.stored(), self._options, self.n_threads, describe(self).offset)


def _require_curvature(objective: Objective, rows: Rows, outputs: Pair) -> None:
    grad, hess = outputs
    # Nearly always the first rows settle it.
    curved = hess[:256].any() or hess.any()
    curved, sloped = rows.cluster.max([curved, not curved and grad.any()])
    if sloped and not curved:
        raise ValueError(
            f"{objective.title}: the Hessian is zero on every row, so no tree could split. For a loss with kinks "
            'around its label and no curvature use custom_loss(hessian="secant"); else give hessian= a function'
        )


def _as_given(given: float | bytes, objective: Objective, rows: Rows) -> np.ndarray:
    """The start from `intercept=`: a number, or a pickled function."""
    intercept.label_means(objective, rows)  # for its checks
    start = _ask(given, objective.title, rows) if isinstance(given, bytes) else given
    if not np.isfinite(start).all():
        raise ValueError(f"{objective.title}: the intercept must be finite, got {start}")
    return np.broadcast_to(start, width(rows.labels)).astype(np.float64)


def _ask(pickled: bytes, title: str, rows: Rows) -> Any:
    """The user's function gets copies: the rows may be views of XGBoost's storage."""
    if rows.cluster.size > 1:
        raise ValueError(f"{title}: an intercept= function would see one worker's rows. Give a number")
    if rows.offset is not None:
        raise ValueError(f"{title}: an intercept= function would not see the offset. Give a number, or leave it out")
    function: Function = pickle.loads(pickled)
    if "sample_weight" in inspect.signature(function).parameters:
        return function(rows.labels.copy(), sample_weight=rows.weights.copy())
    if (rows.weights != 1).any():
        raise ValueError(f"{title}: the rows have weights, so the intercept= function needs `sample_weight`")
    return function(rows.labels.copy())


class CustomLoss(_Custom, Loss):
    """A loss made by `custom_loss`. Its parameters are its attributes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        describe(self)  # so that a formula with no gradient is refused now

    def _describe(self) -> Objective:
        link, rule, start = LINKS[self._options["link"]], self._options["hessian"], self._options["intercept"]
        gradient = derivative(self._recording.formulas[0], MARGIN)
        if gradient is ZERO:
            raise ValueError(f"{self}: the gradient is zero everywhere. The loss must vary smoothly with `margin`")
        formulas, scale = hessians.build(self._recording, gradient, link, rule)
        start = intercept.search_valleys if start is None else partial(_as_given, start)
        watched = [*self._recording.formulas, gradient]
        return self._objective(
            link=link,
            labels=Range(*self._options["labels"]),
            columns=self._recording.columns,
            formulas=formulas,
            scale=scale,
            start=start,
            start_with_offset=start,
            guard=_require_curvature,
            watch=partial(missing.watch, self._recording, watched) if self._recording.columns else None,
        )


class CustomMetric(_Custom, Metric):
    """A metric made by `custom_metric`. Its parameters are its attributes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        compiler = Compiler(self._recording, self._recording.formulas)
        compiled = compiler.formula(*self._recording.formulas)
        self._set(maximize=self._options["maximize"], _values=compiler.arguments, _compiled=compiled)

    def _describe(self) -> Measure:
        return self._measure(columns=self._recording.columns)

    def _log_name(self) -> str:
        return safe_name(self._options["name"], self.maximize)

    def _arguments(self) -> Sequence[float]:
        return self._values

    def _row_formula(self) -> Formula:
        return self._compiled

    def _fuses(self, link: links.Link) -> bool:
        return super()._fuses(link) and not isinstance(self._compiled, Stepwise)

    def _evaluate(self, rows: Rows, link: links.Link) -> Any:
        value = super()._evaluate(rows, link)
        if any(map(has_missing, rows.columns.values())):
            missing.watch(self._recording, self._recording.formulas, describe(self), self._predictions_of(rows, link))
        return value
