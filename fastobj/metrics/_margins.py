"""The metric of margins that `Loss.metric` returns."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _libraries
from .._model.description import Described, Description, describe
from .._model.grades import Cuts
from .._model.levels import quantiles_of
from .._model.links import Link, Task
from .._model.objective import Objective
from .._passes import threads
from .._passes.reading import is_dataset_call, read_arrays, read_dataset
from .._passes.threads import run_on
from ._base import Metric, SplitCall, safe_name
from ._description import MetricDescription
from ._scorer import is_estimator


class MarginMetric(Metric):
    """A loss's own value, or other metrics after its link. Several give a list, and the last one leads."""

    loss: Described[Objective]
    metrics: tuple[Metric, ...] = ()

    takes_margin = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for metric in self.metrics:
            if not isinstance(metric, Metric):
                raise TypeError(
                    f"{self.loss}.metric() takes fastobj metrics such as fastobj.metrics.RMSE(), or one made "
                    f"with fastobj.custom_metric or fastobj.make_metric; got {metric!r}"
                    + (f". Write {metric}.metric()" if hasattr(metric, "with_offset") else "")
                )
            metric._require_fit(describe(self.loss))
        if (offset := describe(self.loss).offset) is not None:
            self._set(metrics=tuple(_sharing_offset(metric, offset) for metric in self.metrics))
        self._set(metrics=tuple(metric._with_risk_direction(describe(self.loss).is_risk) for metric in self.metrics))
        names = [part.name for part in single_metrics(self)]
        if len(set(names)) < len(names):
            raise ValueError(f"{self.loss}.metric(): the names {names} must differ")

    def _describe(self) -> MetricDescription:
        readers: list[Description] = [*map(describe, self.metrics)] or [describe(self.loss)]
        columns = [name for reader in (*readers, describe(self.loss).offset_reader) for name in reader.all_columns]
        parts = [describe(metric) for metric in self.metrics]
        return self._description_with(
            columns=tuple(columns),
            grouping=readers[-1].grouping,
            target=parts[-1].target if parts else None,
            fits_decision=any(part.fits_decision for part in parts),
            cuts_grades=any(part.cuts_grades for part in parts),
        )

    def _with_cuts(self, cuts: Cuts) -> Metric:
        loss: Any = self.loss
        return self.replace(loss=loss._with_cuts(cuts), metrics=tuple(one._with_cuts(cuts) for one in self.metrics))

    def _reporting_to(self, listener: Callable[[Metric], None]) -> Metric:
        return self.replace(metrics=tuple(one._reporting_to(listener) for one in self.metrics))

    def _entries(self) -> dict[str, Any]:
        loss: Any = self.loss
        return {"name": "Loss.metric", "loss": loss.to_dict(), "metrics": [one.to_dict() for one in self.metrics]}

    def _log_name(self) -> str:
        return self.metrics[-1].name if self.metrics else safe_name(describe(self.loss).name, maximize=False)

    @property
    def maximize(self) -> bool:  # type: ignore[override]
        return bool(self.metrics) and self.metrics[-1].maximize

    def __call__(
        self, first: ArrayLike, second: Any, sample_weight: ArrayLike | None = None, row_data: Any = None
    ) -> Any:
        if (result := _libraries.drop_in.score(self, first, second)) is not None:
            return result
        if is_estimator(first):
            return self.scorer()(first, second, sample_weight, None, row_data)
        with threads.limited_to(self.n_threads):
            results = _results(self, first, second, sample_weight, row_data)
        return results[0] if len(results) == 1 else results

    def decide(self, margin: ArrayLike) -> np.ndarray:
        """The classes that the last metric makes of these margins, after the link."""
        loss: Any = self.loss
        last: Any = self.metrics[-1] if self.metrics else None
        if not hasattr(last, "decide") or describe(loss).link.outputs.names:
            raise ValueError(f"{self} makes no classes. Give predictions to the decide of a metric such as F1")
        return last.decide(margin if last.takes_margin else loss.predict(margin))

    def _split_call(self, link: Link) -> SplitCall | None:
        objective = describe(self.loss)
        if not self.metrics:
            halves: SplitCall | None = SplitCall(objective, objective.prepared_value)
        elif len(self.metrics) == 1 and _is_plain(objective):
            halves = self.metrics[0]._split_call(objective.link)
        else:
            return None
        if halves is None or self.n_threads is None:
            return halves
        return halves._replace(prepare=lambda rows: partial(_on_threads, self.n_threads, halves.prepare(rows)))

    def __repr__(self) -> str:
        return f"{self.loss!r}.metric({', '.join(map(repr, self.metrics))})"


def _is_plain(objective: Objective) -> bool:
    """Whether other metrics take its margins as they come."""
    return objective.offset is None and not objective.link.comes_first


def _on_threads(n_threads: int | None, score: Callable[[], float]) -> float:
    with threads.limited_to(n_threads):
        return score()


def _sharing_offset(metric: Any, offset: str) -> Metric:
    """Another loss's metric scores the same margins, so it needs their offset too."""
    if isinstance(metric, MarginMetric) and describe(metric.loss).offset is None:
        loss: Any = metric.loss
        return metric.replace(loss=loss.with_offset(offset))
    return metric


def single_metrics(whole: MarginMetric) -> list[MarginMetric]:
    """The same metrics, each alone."""
    if len(whole.metrics) <= 1 and not any(isinstance(metric, MarginMetric) for metric in whole.metrics):
        return [whole]
    wrapped = (m if isinstance(m, MarginMetric) else whole.replace(metrics=(m,)) for m in whole.metrics)
    return [part for metric in wrapped for part in single_metrics(metric)]


def _results(whole: MarginMetric, *call: Any) -> list[Any]:
    objective = describe(whole.loss)
    if not whole.metrics:
        return [_own_value(whole.name, objective, *call)]
    results, link = [], objective.link
    shifted = call if _is_plain(objective) else _with_offset(objective.offset_reader, *call)
    for metric in whole.metrics:
        if isinstance(metric, MarginMetric):
            results += _results(metric, *call)
        elif link.comes_first and not (metric.takes_margin or describe(metric).takes_forecast):
            results.append(metric(*_with_predictions(objective, describe(metric), *shifted)))
        else:
            results.append(metric._call_after_link(link, *shifted))
    return results


def _with_offset(reader: Description, first: Any, second: Any, sample_weight: Any, row_data: Any) -> tuple[Any, ...]:
    """The same call, with the offset added to its margins."""
    if is_dataset_call(reader, second, sample_weight, row_data):
        return read_dataset(reader, second, first).scores, second, None, None
    return first, read_arrays(reader, first, second, None, row_data).scores, sample_weight, row_data


def _with_predictions(objective: Objective, metric: MetricDescription, first: Any, second: Any, *rest: Any) -> Any:
    """The same call, with what the metric scores in place of the margins: one prediction, quantiles or chances."""
    link, run = objective.link, run_on(objective.n_threads)

    def predicted(margins: np.ndarray) -> np.ndarray:
        margins = margins.reshape(-1, len(link.parts))  # a worker may have no rows
        if metric.levels and link.family:
            return quantiles_of(link.family.forecast(margins), metric.levels, len(margins))
        return (link.apply if metric.takes_chances and link.task is Task.GRADES else link.point)(margins, run)

    if is_dataset_call(objective, second, *rest):
        return predicted(first), second, *rest
    return first, predicted(second), *rest


def _own_value(name: str, objective: Objective, first: Any, second: Any, sample_weight: Any, row_data: Any) -> Any:
    if is_dataset_call(objective, second, sample_weight, row_data):
        return name, objective.value(read_dataset(objective, second, first))
    return objective.value(read_arrays(objective, first, second, sample_weight, row_data))
