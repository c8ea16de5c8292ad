"""A recorded formula as a loss."""

import dataclasses
import inspect
import operator
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastobj_kernels.deferred import LateModule

from ..._data.arrays import width
from ..._data.rows import Rows
from ..._fitting import starts
from ..._graph.algebra import ZERO
from ..._graph.classwise import by_class
from ..._graph.derivative import derivative
from ..._graph.nodes import Node, topological_order
from ..._losses.base import Loss
from ..._losses.named_outputs import LossWithDistribution, LossWithOutputs
from ..._model import links
from ..._model.description import Description, describe
from ..._model.objective import Kind, Objective, Pair, ShiftRule
from ..._model.outputs import OneTarget, PerClass
from ..._model.public_paths import stored
from ..._model.ranges import CLASS, Range
from ..._passes import ordered
from .. import dict_form, hessians, missing
from ..class_symbols import MAX_CLASSES
from ..compiling import MARGIN
from ..recording import Function
from .base import Custom

# A plain formula needs none of these, whose import would be a tenth of a short script's time.
if TYPE_CHECKING:
    from .. import across_rows, named, softmax
    from ..analysis import likelihood, roles
else:
    across_rows, named, softmax, likelihood, roles = (
        LateModule(f"fastobj._custom.{name}")
        for name in ("across_rows", "named", "softmax", "analysis.likelihood", "analysis.roles")
    )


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
class CustomLoss(Custom, Loss):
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
        return self._with_outputs(links.OutputLinks.of(parts), self._options["spreads"])

    def _with_outputs(self, link: links.Link, spreads: Sequence[int]) -> Objective:
        if self._recording.is_coupled:
            objective = self._coupled(link, roles=self._reading.roles, spreads=spreads)
        else:
            kind, gradients = named.build(self._compilable, link, self._reading, spreads, self._options["hessian"])
            objective = self._recorded(kind, gradients, missing.counter(self._recording), link=link)
        if not (self._flag("fit_spread", self.fit_spread) and spreads):
            return objective
        return dataclasses.replace(objective, shift=ShiftRule("spread", (objective.kind, objective.columns, spreads)))


@stored
class CustomDistribution(CustomOutputs, LossWithDistribution):
    """A loss made by `custom_loss(outputs=..., distribution=...)`."""

    def _parameters(self) -> dict[str, Any]:
        return super()._parameters() | {"fit_spread": self.fit_spread}

    def _describe(self) -> Objective:
        """SciPy's counts have no output for the width alone, so all are shifted together."""
        name, parts = (
            self._options["distribution"],
            {key: links.ELEMENTWISE[link] for key, link in self._options["link"]},
        )
        family = likelihood.family_of(self._recording, name, parts)
        labels = likelihood.labels_of(name, family, Range(*self._options["labels"]))
        objective = self._with_outputs(
            links.OutputLinks.of(parts, family), () if labels.whole else self._options["spreads"]
        )
        shift = objective.shift
        if self.fit_spread and labels.whole and len(parts) > 1:
            shift = ShiftRule("spread", (objective.kind, (), range(len(parts))))
        elif self.fit_spread and shift is None:
            shift = ShiftRule("zero", ("fit_spread",))
        check_rows = _require_whole_labels if labels.whole else None
        return dataclasses.replace(objective, labels=labels, shift=shift, check_rows=check_rows)


def _require_whole_labels(owner: Description, rows: Rows) -> None:
    """A formula of the user's does not."""
    ordered.checked_weight(owner, dataclasses.replace(rows, scores=rows.labels, offset=None))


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
        return CustomDistribution if "distribution" in options else CustomOutputs
    return CustomSoftmax if options["link"] == "softmax" else CustomLoss
