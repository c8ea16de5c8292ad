"""Harrell's concordance."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastobj_kernels.ordered import concordance
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data import unrounded
from .._data.arrays import ratio
from .._data.groups import columns_in
from .._data.rows import Bounds, Rows
from .._model import ranges
from .._model.description import describe
from .._model.objective import Objective
from .._model.outputs import OneOutput
from .._passes import ordered, times
from ._base import Metric, safe_name
from ._description import MetricDescription
from ._ordered import OrderedMetric, mean_over_groups


class Concordance(OrderedMetric):
    """Harrell's C: of the pairs in which one row is known to die first, the share that the scores put in that order.

    Labels are those of `Cox` or `AFT`. A death and a censoring at one time are such a pair, and two deaths are not.
    Tied scores count ½, and a pair weighs the product of its weights. It is undefined if there is no pair.
    `risk` says whether a high score is a high risk or a long time. Beside those losses, it can be left out.
    """

    risk: bool | None = None

    _labels = ranges.NONZERO

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("risk", (None, True, False))
        self._set(risk=None if self.risk is None else bool(self.risk))

    def _describe(self) -> MetricDescription:
        bounds = Bounds.IF_NO_LABELS if self.risk is None else Bounds.IF_GIVEN
        return self._description_with(outputs=OneOutput(), bounds=bounds, label_hint=times.SIGNED_TIMES)

    def _log_name(self) -> str:
        """It is the same once a loss has told it the direction."""
        return safe_name(self._name + ("" if self.by is None else f"@{','.join(columns_in(self.by))}"), self.maximize)

    def _with_risk_direction(self, is_risk: bool | None) -> Metric:
        return self if self.risk is not None or is_risk is None else self.replace(risk=is_risk)

    def _require_fit(self, loss: Objective) -> None:
        if loss.is_risk and loss.parameters["entry"]:
            raise ValueError(
                f"{self} would compare rows that were never at risk together, since it cannot see the entry times of "
                f"{loss.title}. Use the loss's own metric"
            )

    def _kept_apart(self, rows: Rows, scores: np.ndarray, labels: np.ndarray) -> Rows:
        """A time keeps its sign, and a bound stays 0 or infinite."""
        ranked = np.where(np.isinf(labels), labels, np.sign(labels) * unrounded.ranks(np.abs(labels)))
        lower, upper = np.ascontiguousarray(ranked.T, np.float32) if ranked.ndim == 2 else (ranked, None)
        return replace(rows, scores=unrounded.ranks(scores), labels=lower.astype(np.float32), upper=upper)

    def _check(self, rows: Rows) -> None:
        description = describe(self)
        ordered.require_all_rows(description, rows)
        with rows.cluster.failing_together(description.title):
            # Bounds are mostly those of AFT.
            if self.risk is None and rows.upper is None and len(rows.labels):
                raise ValueError(
                    "nothing here says whether a high score is a high risk, as Cox's is, or a long time, as AFT's is. "
                    "Give risk=True or risk=False, or use loss.metric(Concordance()) or fastobj.train"
                )
        times.require_sound_bounds(description, rows)
        ordered.checked_weight(description, rows, None if rows.upper is None else ranges.NON_NEGATIVE)

    def _of_output(self, runner: TaskRunner, rows: Rows) -> float:
        segments: Any = rows.groups and rows.groups.segments

        weights = ordered.weights_of(rows)

        def in_time_order() -> concordance.Events:
            named = zip((*times.as_bounds(rows), weights), ("scores", "labels", "weights"), strict=True)
            lower, upper, arranged_weights = (ordered.in_groups(runner, rows, *pair) for pair in named)
            return concordance.events(runner, lower, upper, arranged_weights, segments)

        live = rows.labels, rows.upper, weights
        events = rows.derived.get("events", in_time_order, *live, fixed=[rows.groups], runner=runner)
        scores = ordered.in_groups(runner, rows, rows.scores, "scores")
        as_times = ratio(*concordance.counted(runner, events, scores))
        return mean_over_groups(rows, 1 - as_times if self.risk else as_times)
