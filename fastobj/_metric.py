"""The base class of every metric, and the metric of margins that `Loss.metric` returns."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastobj_kernels import loops
from fastobj_kernels.scalar import Formula

from . import _links, _threads
from ._ranges import FINITE, Range
from ._row_data import is_dataset
from ._rows import Reader, Rows
from ._scorer import Scorer
from ._sweep import Sweep, ratio

if TYPE_CHECKING:
    from ._loss import Loss


def safe_name(name: str, maximize: bool) -> str:
    """The name, changed only if XGBoost could not parse it or would take it for something else."""
    name = "_".join(name.replace(":", " ").split())
    # XGBoost maximises by these prefixes, and mixes up a custom metric with a default one of the same name.
    mistaken = name.startswith(("auc", "pre", "map", "ndcg", "ams@", "interval-regression")) and not maximize
    return name[0].upper() + name[1:] if mistaken or name in ("rmse", "logloss", "mlogloss") else name


class Metric(Reader):
    """A metric for XGBoost's `custom_metric=`. An immutable value; subclassing it is not public API.

    Every metric is weighted, and takes `n_threads`, the most threads that its kernels may use.
    """

    maximize: ClassVar[bool] = False
    takes_margin: ClassVar[bool] = False

    # The formula's terms are summed, with weights, and `_finish` makes the metric of those sums.
    _formula: ClassVar[Formula]
    _n_terms: ClassVar[int] = 1
    _predictions: ClassVar[Range] = FINITE
    # Whether even two classes need a probability each.
    _needs_classes: ClassVar[bool] = False

    @cached_property
    def name(self) -> str:
        """The name in XGBoost's logs: the class's, then `@` and any parameter that is not at its default."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        changed = [value for name, value in self._parameters().items() if value != defaults[name]]
        return self._title + "".join("@" + ",".join(map(str, np.atleast_1d(value))) for value in changed)

    @property
    def __name__(self) -> str:
        """What XGBoost's scikit-learn estimators call the metric."""
        return self.name

    def __call__(
        self, first: ArrayLike, second: Any, sample_weight: ArrayLike | None = None, row_data: Any = None
    ) -> Any:
        """`metric(predt, dmatrix)` gives `(name, value)`, and `metric(y_true, y_pred)` the value alone."""
        return self._report(first, second, sample_weight, row_data, _links.IDENTITY)

    def scorer(self) -> Scorer:
        """This metric for scikit-learn's `scoring=`, negated if lower is better."""
        return Scorer(self)

    def _report(self, first: Any, second: Any, sample_weight: Any, row_data: Any, link: _links.Link) -> Any:
        if not is_dataset(second):
            return self._of_scores(self._read_arrays(first, second, sample_weight, row_data), link)
        self._refuse_beside_dataset(second, sample_weight, row_data)
        return self.name, self._of_scores(self._read_dataset(second, first), link)

    def _of_scores(self, rows: Rows, link: _links.Link) -> float:
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return float(self._finish(*np.zeros((1 + self._n_terms, 1))))
        if not self._fuses(link):
            rows, link = self._predictions_of(rows, link), _links.IDENTITY
        return float(self._evaluate(rows, link))

    def _predictions_of(self, rows: Rows, link: _links.Link) -> Rows:
        if link is _links.IDENTITY:
            return rows
        return dataclasses.replace(rows, scores=link.apply(rows.scores, self.n_threads))

    def _fuses(self, link: _links.Link) -> bool:
        """Whether the metric's loop can apply the link: one that works cell by cell and stays in its range."""
        return link is _links.LOGIT or (link is _links.LOG and self._predictions.high > 1)

    def _evaluate(self, rows: Rows, link: _links.Link) -> Any:
        """The metric, from scores that are predictions once `link`, the identity or one it fuses, is applied."""
        return self._finish(*self._sums(rows, link))

    def _sums(self, rows: Rows, link: _links.Link) -> np.ndarray:
        formula = self._row_formula()
        sweep = Sweep(self, rows, self._labels, FINITE if link.formula else self._predictions)
        formula = loops.after_link(formula, link.formula) if link.formula else formula
        return sweep.sums(formula, self._arguments(), self._n_terms)

    def _row_formula(self) -> Formula:
        return type(self)._formula

    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        """Each argument has a sum for every output. The default is the mean over all of them."""
        return ratio(totals[0].sum(), weight.sum())


class MarginMetric(Metric):
    """A loss's own value, or other metrics after its link. Several give a list, and the last one leads."""

    loss: Loss
    metrics: tuple[Metric, ...] = ()

    takes_margin = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for metric in self.metrics:
            if not isinstance(metric, Metric):
                raise TypeError(
                    f"{self.loss}.metric() takes fastobj metrics such as fastobj.metrics.RMSE(), or one made "
                    f"with fastobj.custom_metric; got {metric!r}"
                )
        names = [part.name for part in self._parts()]
        if len(set(names)) < len(names):
            raise ValueError(f"{self.loss}.metric(): the names {names} must differ")
        self._set(_columns=tuple(name for reader in self.metrics or (self.loss,) for name in reader._columns))

    @cached_property
    def name(self) -> str:
        return self.metrics[-1].name if self.metrics else safe_name(self.loss._title, maximize=False)

    @property
    def maximize(self) -> bool:  # type: ignore[override]
        return bool(self.metrics) and self.metrics[-1].maximize

    def _parts(self) -> list[MarginMetric]:
        """The same metrics, one by one."""
        if len(self.metrics) <= 1 and not any(isinstance(metric, MarginMetric) for metric in self.metrics):
            return [self]
        wrapped = (m if isinstance(m, MarginMetric) else self.replace(metrics=(m,)) for m in self.metrics)
        return [part for metric in wrapped for part in metric._parts()]

    def __call__(
        self, first: ArrayLike, second: Any, sample_weight: ArrayLike | None = None, row_data: Any = None
    ) -> Any:
        with _threads.limited_to(self.n_threads):
            results = [part._result(first, second, sample_weight, row_data) for part in self._parts()]
        return results[0] if len(results) == 1 else results

    def _result(self, first: Any, second: Any, sample_weight: Any, row_data: Any) -> Any:
        if self.metrics:
            return self.metrics[0]._report(first, second, sample_weight, row_data, self.loss._link)
        if is_dataset(second):
            return self.name, self.loss._value(self.loss._read_dataset(second, first))
        return self.loss.value(first, second, sample_weight, row_data=row_data)

    def __repr__(self) -> str:
        return f"{self.loss!r}.metric({', '.join(map(repr, self.metrics))})"
