"""`make_metric`: any Python function of labels and predictions, as a metric."""

import inspect
import math
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastobj_kernels.deferred import LateModule

from .._data import cluster
from .._data.groups import QID, Grouping
from .._data.rows import Rows
from .._model.links import Link
from .._model.outputs import AnyOutputs, PerTargetOrClass
from .._model.public_paths import public
from .._passes.threads import run_on
from ._base import Metric, require_loggable, safe_name
from ._description import MetricDescription

_cloudpickle = LateModule("cloudpickle")

_WEIGHT = "sample_weight"


def name_of(function: Any) -> str:
    """A `functools.partial` has that of its function, and any other callable object that of its class."""
    inner = getattr(function, "func", function)
    return getattr(function, "__name__", getattr(inner, "__name__", type(inner).__name__))


class FunctionMetric(Metric):
    """A metric made by `make_metric`."""

    _function: Callable[..., Any]
    _options: dict[str, Any]

    if TYPE_CHECKING:

        @property
        def _signature(self) -> inspect.Signature: ...
        @property
        def _required(self) -> list[str]: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self._function, bytes):
            self._set(_function=pickle.loads(self._function))
        signature = inspect.signature(self._function)
        try:
            given = signature.bind_partial("labels", "predictions").arguments
        except TypeError:
            raise TypeError(f"make_metric: {self._name} must take (y, prediction), but takes {signature}") from None
        further = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._set(
            maximize=self._options["maximize"],
            takes_margin=self._options["takes_margin"],
            _signature=signature,
            _required=[p.name for p in further if p.default is p.empty and p.name not in given],
        )

    @property
    def _name(self) -> str:
        return self._options["name"]

    def _log_name(self) -> str:
        return safe_name(self._name, self.maximize, keeps_spaces=True)

    def _parameters(self) -> dict[str, Any]:
        return {}

    def _entries(self) -> dict[str, Any]:
        raise ValueError("make_metric holds a Python function. Write it with fastobj.custom_metric, or use pickle")

    def _identity(self) -> Any:
        return self._function, self._options

    def _describe(self) -> MetricDescription:
        return self._description_with(
            outputs=PerTargetOrClass() if getattr(self._function, "compares_classes", False) else AnyOutputs(),
            takes_chances=getattr(self._function, "compares_classes", True),
            levels=getattr(self._function, "quantile_levels", ()),
            own_columns=tuple(name for name in self._required if name != _WEIGHT),
            grouping=Grouping(QID, are_queries=True) if QID in self._required else None,
            score_noun="margin" if self.takes_margin else "prediction",
        )

    def _of_scores(self, rows: Rows, link: Link) -> float:
        if cluster.current().size > 1:
            raise ValueError(
                f"{self}: a Python function would see one worker's rows only. Use one from fastobj.metrics, "
                "or fastobj.custom_metric, which cover all workers"
            )
        if len(rows.labels) == 0:
            return math.nan
        # The rows may be views of XGBoost's storage, and the function may keep or change what it gets.
        scores, labels = rows.unrounded or (rows.scores, rows.labels)
        scores = scores.copy() if self.takes_margin or link.is_identity else link.apply(scores, run_on(self.n_threads))
        call = self._signature.bind_partial(labels.copy(), scores)
        columns = {name: column.copy() for name, column in (rows.own_columns or {}).items()}
        call.arguments.update(columns, **self._weights(rows))
        value = self._function(*call.args, **call.kwargs)
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise TypeError(f"{self}: the function must return one number, got {value!r:.200}")
        return float(np.asarray(value).item())

    def _weights(self, rows: Rows) -> dict[str, np.ndarray]:
        if _WEIGHT in self._signature.parameters:
            return {_WEIGHT: rows.weights.copy()} if rows.weighted or _WEIGHT in self._required else {}
        if rows.weighted and (rows.weights != 1).any():
            raise ValueError(f"{self}: the rows have weights, but the function has no argument named `{_WEIGHT}`")
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain pickle cannot store a lambda, nor send a notebook's function to a worker."""
        restore, (path, fields) = super().__reduce__()
        return restore, (path, fields | {"_function": _cloudpickle.dumps(self._function)})

    def __deepcopy__(self, memo: Any) -> "FunctionMetric":
        return self.replace()


@public
def make_metric(
    function: Callable[..., Any], *, maximize: bool, name: str | None = None, takes_margin: bool = False
) -> Metric:
    """Make a metric of any `function(y, prediction)` that returns one number.

    It gets arrays of its own; `sample_weight`, if it has that argument; and for each further argument that has no
    default, that per-row column with its own type.

    Weighted data is an error if it takes no weights, and so is more than one worker.

    Args:
        maximize: whether higher is better.
        name: its name in the logs, by default the function's.
        takes_margin: whether it gets margins in place of predictions.
    """
    if not callable(function) or isinstance(function, type | Metric):
        raise TypeError(f"make_metric takes a function of (y, prediction), got {function!r}")
    if not isinstance(maximize, bool | np.bool_):
        raise TypeError(f"make_metric: maximize must be True or False, got {maximize!r}")
    require_loggable("make_metric", name)
    options = {"name": name or name_of(function), "maximize": bool(maximize), "takes_margin": bool(takes_margin)}
    return FunctionMetric(_function=function, _options=options)
