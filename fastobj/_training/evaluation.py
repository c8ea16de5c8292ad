"""The metrics of one training, round by round."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._model.links import IDENTITY
from ..metrics._base import Metric
from .model import Model


class LoggedMetric(NamedTuple):
    """One of our single metrics, or a plain callback."""

    metric: Any
    gets_margins: bool
    # If it stands in for a built-in metric: that one's name, and the way to its value from ours and the dataset.
    name: str | None = None
    convert: Callable[[float, Any], float] | None = None


class Evaluation:
    """A result is a name, a value, and whether higher is better. A plain callback's is what that returns."""

    def __init__(self, model: Model) -> None:
        self._model = model
        # By a metric's id and a dataset.
        self._calls: dict[tuple[int, Any], Callable[[np.ndarray], list[Any]]] = {}
        self._last: dict[tuple[int, Any], list[Any]] = {}

    def results(
        self,
        metrics: Sequence[LoggedMetric],
        dataset: Any,
        shifted: Callable[[np.ndarray], np.ndarray] | None = None,
        *,
        repeats_last: bool = False,
    ) -> list[Any]:
        results: list[Any] = []
        scores: dict[bool, np.ndarray] = {}
        for one in metrics:
            key = id(one), dataset
            if key not in self._calls:
                self._calls[key] = _call_of(one, self._model, dataset)
            if not (repeats_last and key in self._last):
                if one.gets_margins not in scores:
                    found = self._model.scores(dataset, as_margins=one.gets_margins)
                    scores = {one.gets_margins: shifted(found) if shifted else found}
                self._last[key] = self._calls[key](scores[one.gets_margins])
                # The user's function may have had the model predict something else.
                scores = scores if isinstance(one.metric, Metric) else {}
            results += self._last[key]
        return results


def _call_of(logged: LoggedMetric, model: Model, dataset: Any) -> Callable[[np.ndarray], list[Any]]:
    metric = logged.metric

    def call_plain(scores: np.ndarray) -> list[Any]:
        result = logged.metric(scores.astype(model.dtype), dataset)
        return result if isinstance(result, list) else [result]

    if not isinstance(metric, Metric):
        return call_plain
    name, maximize, halves = logged.name or metric.name, metric.maximize, metric._split_call(IDENTITY)
    read = halves and model.reader(halves.reader, halves.read)

    def call(scores: np.ndarray) -> list[Any]:
        value = halves.score(read(dataset, scores)) if halves and read else metric(scores, dataset)[1]
        # No built-in metric that needs converting is to be maximised.
        return [(name, logged.convert(value, dataset), False) if logged.convert else (name, value, maximize)]

    return call
