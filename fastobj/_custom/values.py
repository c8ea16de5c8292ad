"""A recorded formula as a loss or metric like any other."""

import dataclasses
import inspect
import operator
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastobj_kernels.deferred import LateModule
from fastobj_kernels.scalar import Formula

from .._data import columns, unrounded
from .._data.arrays import width
from .._data.rows import Rows
from .._fitting import starts
from .._graph.algebra import ZERO, add, in_the_lower_tail, substitute
from .._graph.classwise import by_class
from .._graph.derivative import derivative
from .._graph.nodes import Node, topological_order
from .._losses.base import Loss
from .._losses.named_outputs import LossWithOutputs
from .._model import links
from .._model.description import describe
from .._model.immutable import Immutable
from .._model.objective import Kind, Objective, Pair, ShiftRule
from .._model.outputs import OneTarget, PerClass, PerName
from .._model.plain_data import Entries
from .._model.public_paths import stored
from .._model.ranges import CLASS, FINITE, Range
from .._passes.sweep import Precomputed, Sweep
from ..metrics._base import Metric, safe_name
from ..metrics._description import MetricDescription
from . import dict_form, hessians, missing
from .class_symbols import MAX_CLASSES
from .compiling import MARGIN, Compiler
from .recording import Function, Recording, detached
from .stand_ins import column

# A plain formula needs none of these, whose import would be a tenth of a short script's time.
if TYPE_CHECKING:
    from . import across_rows, named, softmax
    from .analysis import roles
else:
    across_rows, named, softmax, roles = (
        LateModule(f"{__package__}.{name}") for name in ("across_rows", "named", "softmax", "analysis.roles")
    )


@stored
def restore_custom(
    role: str, recording: dict[str, Any], options: dict[str, Any], n_threads: int | None, offset: str | None = None
) -> Immutable:
    """Rebuild a pickled custom loss or metric."""
    fields: dict[str, Any] = {"_recording": Recording.from_stored(recording), "_options": options}
    if role == "loss":
        return class_of_loss(options)(**fields, n_threads=n_threads, _offset=offset)
    return CustomMetric(**fields, n_threads=n_threads)


restore = restore_custom  # as pickles of 0.2 and 0.3 name it


def read_loss(entries: Entries, n_threads: int | None) -> "CustomLoss":
    recording, options = dict_form.read_loss(entries)
    return class_of_loss(options)(_recording=recording, _options=options, n_threads=n_threads)


def read_metric(entries: Entries, n_threads: int | None) -> "CustomMetric":
    recording, options = dict_form.read_metric(entries)
    return CustomMetric(_recording=recording, _options=options, n_threads=n_threads)


class _Custom(Immutable):
    _recording: Recording
    _options: dict[str, Any]

    @property
    def _name(self) -> str:
        return self._recording.name

    def _parameters(self) -> dict[str, Any]:
        return {name: detached(value) for name, value in self._recording.parameters.items()}

    @property
    def _compilable(self) -> Recording:
        """The recording, in the form in which float32 loses the fewest digits."""
        return dataclasses.replace(self._recording, formulas=tuple(map(in_the_lower_tail, self._recording.formulas)))

    def _identity(self) -> Any:
        return self._recording.identity(), self._options, describe(self).offset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._recording.parameters:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return detached(self._recording.parameters[name])

    def replace(self, **parameters: Any) -> Self:
        n_threads = parameters.pop("n_threads", self.n_threads)
        return super().replace(_recording=self._recording.with_parameters(parameters), n_threads=n_threads)

    def __reduce__(self) -> tuple[Any, ...]:
        role = "loss" if isinstance(self, Loss) else "metric"
        return restore_custom, (role, self._recording.stored(), self._options, self.n_threads, describe(self).offset)


def _require_curvature(objective: Objective, rows: Rows, outputs: Pair) -> None:
    grad, hess = outputs
    # Nearly always the first rows settle it.
    curved = (hess.size and hess.item(0)) or hess[:256].any() or hess.any()
    if not rows.cluster.any(curved) and rows.cluster.any(grad.any()):
        raise ValueError(
            f"{objective.title}: the Hessian is zero on every row, so no tree could split. For a loss with kinks "
            'around its label and no curvature use custom_loss(hessian="secant"); else give hessian= a function'
        )


def _as_given(given: Any, objective: Objective, rows: Rows) -> np.ndarray:
    """The start from `intercept=`: a number, one for each output, or a pickled function."""
    starts.label_means(objective, rows)  # for its checks
    count = width(rows.scores)
    start = _ask(given, objective.title, rows) if isinstance(given, bytes) else given
    if not np.isfinite(start).all():
        raise ValueError(f"{objective.title}: the intercept must be finite, got {start}")
    if np.size(start) not in (1, count):
        raise ValueError(f"{objective.title}: the intercept must be one margin, or {count}; got {start}")
    return np.broadcast_to(start, count).astype(np.float64)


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


def _storable(parameter: Any) -> Any:
    try:
        dict_form.written_parameter(parameter)
    except ValueError:
        return getattr(parameter, "__name__", type(parameter).__name__)
    return parameter


@stored
class CustomLoss(_Custom, Loss):
    """A loss made by `custom_loss`. Its parameters are its attributes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        describe(self)  # so that a formula with no gradient is refused now

    def _entries(self) -> dict[str, Any]:
        return {"name": "custom_loss"} | dict_form.loss_entries(self._recording, self._options)

    def without_code(self) -> Self:
        """The same formula with the default start in place of a function, and with text for any other Python object."""
        parameters = {name: _storable(value) for name, value in self._recording.parameters.items()}
        given = self._options["intercept"]
        if not isinstance(given, bytes) and all(
            map(operator.is_, parameters.values(), self._recording.parameters.values())
        ):
            return self
        return dataclasses.replace(
            self,
            _recording=dataclasses.replace(self._recording, parameters=parameters),
            _options=self._options | {"intercept": None if isinstance(given, bytes) else given},
        )

    def _describe(self) -> Objective:
        link = links.ELEMENTWISE[self._options["link"]]
        if self._recording.is_coupled:
            return self._coupled(
                link if self._recording.multi_target else dataclasses.replace(link, outputs=OneTarget())
            )
        recording = self._compilable
        gradient = derivative(recording.formulas[0], MARGIN)
        self._require_slope(gradient)
        kind = hessians.build(recording, gradient, link, self._options["hessian"])
        return self._recorded(kind, [gradient], missing.counter(self._recording), link=link)

    def _require_slope(self, gradient: Node) -> None:
        if gradient is ZERO:
            raise ValueError(f"{self}: the gradient is zero everywhere. The loss must vary smoothly with `margin`")

    def _coupled(self, link: links.Link, labels: Range | None = None, **of_outputs: Any) -> Objective:
        kind, gradient = across_rows.build(self._compilable, self._options["hessian"], **of_outputs)
        self._require_slope(gradient)
        refuse_missing = partial(missing.refuse_if_decisive_in, kind.formula)
        return self._checked(kind, refuse_missing, link=link, labels=labels, **across_rows.traits_of(self._recording))

    def _recorded(self, kind: Kind, gradients: list[Node], count: missing.Counter, **traits: Any) -> Objective:
        refuse_missing = partial(missing.refuse_if_decisive, count, [*self._recording.formulas, *gradients])
        return self._checked(kind, refuse_missing, **traits)

    def _checked(
        self, kind: Kind, refuse_missing: Callable[..., None], labels: Range | None = None, **traits: Any
    ) -> Objective:
        recording, given = self._recording, self._options["intercept"]
        return self._objective(
            kind,
            **traits,
            labels=labels or Range(*self._options["labels"]),
            columns=recording.columns,
            given_start=None if given is None else partial(_as_given, given),
            check_gradients=_require_curvature,
            check_rows=refuse_missing if recording.columns else None,
        )


@stored
class CustomOutputs(CustomLoss, LossWithOutputs):
    """A loss made by `custom_loss(outputs=...)`."""

    def __post_init__(self) -> None:
        reading, options = roles.read(self._recording), dict(self._options)
        if "spread" in options:  # a loss or a definition stored by 0.3 or before, with at most one
            options["spreads"] = () if (spread := options.pop("spread")) is None else (spread,)
        if options["spreads"] is None:
            options["spreads"] = reading.spreads
        self._set(_reading=reading, _options=options)
        super().__post_init__()

    @property
    def fit_spread(self) -> bool:
        return self._options["fit_spread"]

    def _parameters(self) -> dict[str, Any]:
        has_spread = bool(self._options["spreads"])
        return super()._parameters() | ({"fit_spread": self.fit_spread} if has_spread else {})

    def replace(self, **parameters: Any) -> Self:
        options = self._options | {"fit_spread": parameters.pop("fit_spread", self.fit_spread)}
        return dataclasses.replace(super().replace(**parameters), _options=options)

    def _describe(self) -> Objective:
        parts = {name: links.ELEMENTWISE[link] for name, link in self._options["link"]}
        link = links.OutputLinks.of(parts)
        spreads = self._options["spreads"]
        if self._recording.is_coupled:
            objective = self._coupled(link, roles=self._reading.roles, spreads=spreads)
        else:
            kind, gradients = named.build(self._compilable, link, self._reading, spreads, self._options["hessian"])
            objective = self._recorded(kind, gradients, missing.counter(self._recording), link=link)
        if not (self._flag("fit_spread", self.fit_spread) and spreads):
            return objective
        return dataclasses.replace(objective, shift=ShiftRule("spread", (objective.kind, objective.columns)))


@stored
class CustomSoftmax(CustomLoss):
    """A loss made by `custom_loss(link="softmax")`."""

    def _with_classes(self, count: int) -> Self:
        return dataclasses.replace(self, _options=self._options | {"n_classes": count})

    def _describe(self) -> Objective:
        recording, given = self._recording, self._options.get("n_classes")
        if (given or 0) > MAX_CLASSES:
            raise ValueError(f"{self}: there are {given:,} classes, and the limit is {MAX_CLASSES:,}")
        link = links.SoftmaxLink(PerClass(n_classes=recording.n_classes or given, most=MAX_CLASSES))
        if recording.is_coupled:
            return self._coupled(link, labels=CLASS)
        kind, gradient = softmax.build(recording, self._options["hessian"])
        self._require_slope(gradient)
        nodes = topological_order(recording.formulas)
        return self._recorded(
            kind,
            [],
            partial(softmax.count_flagged, recording),
            link=link,
            labels=CLASS,
            class_columns=tuple(name for name in recording.columns if by_class(name) in nodes),
        )


def class_of_loss(options: dict[str, Any]) -> type[CustomLoss]:
    if not isinstance(options["link"], str):
        return CustomOutputs
    return CustomSoftmax if options["link"] == "softmax" else CustomLoss


@stored
class CustomMetric(_Custom, Metric):
    """A metric made by `custom_metric`. Its parameters are its attributes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        recording, has_outputs = self._compilable, "link" in self._options
        self._set(maximize=self._options["maximize"], takes_margin=has_outputs, _coupled=None, _compiled=None)
        if recording.is_coupled or has_outputs:
            self._set(_coupled=across_rows.formula_of(recording, *recording.formulas))
        else:
            compiler = Compiler(recording, recording.formulas)
            self._set(_values=compiler.arguments, _compiled=compiler.formula(*recording.formulas))

    def _describe(self) -> MetricDescription:
        recording, traits = self._recording, across_rows.traits_of(self._recording)
        if self.takes_margin:
            traits |= {"outputs": PerName(tuple(dict(self._options["link"]))), "score_noun": "margin"}
        elif recording.couples_rows and not recording.multi_target:
            traits["outputs"] = OneTarget()
        return self._description_with(columns=recording.columns, **traits)

    def _require_fit(self, loss: Objective) -> None:
        super()._require_fit(loss)
        if self.takes_margin:
            across_rows.require_same_outputs(describe(self).title, dict(self._options["link"]), loss)

    def _entries(self) -> dict[str, Any]:
        return {"name": "custom_metric"} | dict_form.metric_entries(self._recording, self._options)

    def _log_name(self) -> str:
        return safe_name(self._options["name"], self.maximize, keeps_spaces=True)

    def _arguments(self) -> Sequence[float]:
        return self._values

    def _row_formula(self) -> Formula:
        return self._compiled

    def _fuses(self, link: links.Link) -> bool:
        return super()._fuses(link) and self._coupled is None and not isinstance(self._compiled, Precomputed)

    def _predictions_of(self, rows: Rows, link: links.Link) -> Rows:
        return rows if self.takes_margin else super()._predictions_of(rows, link)

    def _of_unrounded(self, rows: Rows, row_data: Any) -> float:
        """The formula runs in float64, on each input plus what float32 has rounded off it."""
        assert rows.unrounded is not None
        if self._coupled is not None:
            exact = columns.select_exactly(row_data, self._recording.columns, len(rows.labels))
            wide = {name: column.astype(np.float64, copy=False) for name, column in exact.items()}
            return self._of_scores(dataclasses.replace(rows, columns=wide), links.IDENTITY)
        self._of_scores(dataclasses.replace(rows, unrounded=None), links.IDENTITY)  # for its checks
        recording, (formula,) = self._recording, self._recording.formulas
        given = {"prediction": rows.unrounded.scores, "y": rows.unrounded.labels}
        given |= columns.select_exactly(row_data, recording.columns, len(rows.labels))
        rounded, inputs = {"prediction": rows.scores, "y": rows.labels} | rows.columns, dict(rows.columns)
        for name, values in given.items():
            # A per-row column may be infinite, and then has no rest.
            inputs[rest := f"rest of {name}"] = np.nan_to_num(
                unrounded.remainder(values, rounded[name]), posinf=0, neginf=0
            )
            formula = substitute(formula, {column(name): add(column(name), column(rest))})
        compiler = Compiler(dataclasses.replace(recording, columns=tuple(inputs)), [formula], is_wide=True)
        sweep = Sweep(describe(self), dataclasses.replace(rows, columns=inputs), FINITE)
        return float(self._finish(*sweep.sums(compiler.formula(formula), compiler.arguments)))

    def _is_one_pass(self) -> bool:
        return self._coupled is None and not self._recording.columns

    def _evaluate(self, rows: Rows, link: links.Link) -> Any:
        if self._coupled is not None:
            return across_rows.mean_value(self._coupled, describe(self), rows)
        value = super()._evaluate(rows, link)
        if missing.with_missing(rows):
            count = missing.counter(self._recording)
            missing.refuse_if_decisive(
                count, self._recording.formulas, describe(self), self._predictions_of(rows, link)
            )
        return value
