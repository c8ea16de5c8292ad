"""The metrics of one training, round by round."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import plus_by_output, read_only
from .._model.description import describe
from .._model.links import IDENTITY
from ..metrics._base import Metric
from .live_rows import LiveRows
from .model import Model


class LoggedMetric(NamedTuple):
    """One of our single metrics, or a plain callback."""

    metric: Any
    gets_margins: bool
    # If it stands in for a built-in metric: that one's name, and the way to its value from ours and the dataset.
    name: str | None = None
    convert: Callable[[float, Any], float] | None = None


# From a dataset's scores, a metric's results.
_Call = Callable[[np.ndarray], list[Any]]


class Evaluation:
    """A result is a name, a value, and whether higher is better. A plain callback's is what that returns."""

    def __init__(self, model: Model) -> None:
        self._model = model
        # By a metric's id and a dataset.
        self._calls: dict[tuple[int, Any], _Call] = {}
        self._last: dict[tuple[int, Any], list[Any]] = {}
        # By a dataset: a buffer for its shifted margins, and a read-only view of that.
        self._shifted: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
        # By a dataset and a number of rounds, the last metric that searches for a decision, with what it found.
        self._decisions: dict[Any, dict[int, Metric]] = {}

    def results(
        self,
        metrics: Sequence[LoggedMetric],
        dataset: Any,
        shift: np.ndarray | None = None,
        *,
        repeats_last: bool = False,
    ) -> list[Any]:
        results: list[Any] = []
        scores, are_margins = None, False
        for one in metrics:
            key = id(one), dataset
            if not (repeats_last and key in self._last):
                if scores is None or are_margins != one.gets_margins:
                    scores, are_margins = self._model.scores(dataset, as_margins=one.gets_margins), one.gets_margins
                    scores = scores if shift is None else self._with_shift(dataset, scores, shift)
                call = self._calls.get(key) or self._calls.setdefault(key, self._new_call(one, dataset))
                self._last[key] = call(scores)
                # The user's function may have had the model predict something else.
                scores = scores if isinstance(one.metric, Metric) else None
            results += self._last[key]
        return results

    def _new_call(self, logged: LoggedMetric, dataset: Any) -> _Call:
        if isinstance(logged.metric, Metric) and describe(logged.metric).fits_decision:
            found, model = self._decisions.setdefault(dataset, {}), self._model
            logged = logged._replace(
                metric=logged.metric._reporting_to(lambda fitted: found.update({model.n_rounds(): fitted}))
            )
        return _call_of(logged, self._model, dataset)

    def decision(self, dataset: Any, n_rounds: int | None) -> Metric | None:
        """The metric with the threshold or the cuts that suit this dataset after so many rounds, or after the last."""
        found = self._decisions.get(dataset, {})
        return found.get(max((rounds for rounds in found if rounds <= (n_rounds or rounds)), default=-1))

    def _with_shift(self, dataset: Any, margins: np.ndarray, shift: np.ndarray) -> np.ndarray:
        if not margins.size:  # and then they may lack the outputs
            return margins
        if dataset not in self._shifted:
            self._shifted[dataset] = (buffer := np.empty(margins.shape, np.float32)), read_only(buffer)
        buffer, shown = self._shifted[dataset]
        plus_by_output(margins, shift, buffer)
        return shown


def _call_of(logged: LoggedMetric, model: Model, dataset: Any) -> _Call:
    metric = logged.metric

    def call_plain(scores: np.ndarray) -> list[Any]:
        result = logged.metric(scores.astype(model.dtype), dataset)
        return result if isinstance(result, list) else [result]

    if not isinstance(metric, Metric):
        return call_plain
    name, maximize, halves = logged.name or metric.name, metric.maximize, metric._split_call(IDENTITY)
    live = halves and LiveRows(model, halves.reader, dataset)
    last_rows, score = None, None

    def call(scores: np.ndarray) -> list[Any]:
        nonlocal last_rows, score
        if live and halves and (rows := live.at(scores)) is not last_rows:
            score, last_rows = halves.prepare(rows), rows
        value = score() if score else metric(scores, dataset)[1]
        # No built-in metric that needs converting is to be maximised.
        return [(name, logged.convert(value, dataset), False) if logged.convert else (name, value, maximize)]

    return call
