"""The base class of every loss."""

import math
import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import xgboost
from numpy.typing import ArrayLike

from fastobj_kernels import loops
from fastobj_kernels.formulas.squared import label_term
from fastobj_kernels.scalar import Formula

from . import _cluster, _intercept, _links
from ._arrays import as_columns, as_floats, width
from ._dmatrix import XGBOOST_VERSION
from ._metric import MarginMetric, Metric
from ._row_data import is_dataset
from ._rows import Reader, Rows
from ._sweep import Sweep, ratio

Pair = tuple[np.ndarray, np.ndarray]


class Formulas(NamedTuple):
    gradient: Formula  # (m, y, *arguments, *hessian_arguments) -> (grad, hess)
    loss: Formula  # (m, y, *arguments) -> loss


class _Buffers(threading.local):
    """One loss's output arrays, by thread and dataset. They go when any of the three does."""

    def __init__(self) -> None:
        self.by_dataset: WeakKeyDictionary[Any, Pair] = WeakKeyDictionary()

    def get(self, dataset: Any, shape: tuple[int, ...]) -> Pair:
        pair = self.by_dataset.get(dataset)
        if pair is None or pair[0].shape != shape:
            pair = self.by_dataset[dataset] = _new_pair(shape)
        return pair


def _new_pair(shape: tuple[int, ...]) -> Pair:
    return np.empty(shape, np.float32), np.empty(shape, np.float32)


class Loss(Reader):
    """An objective for XGBoost's `obj=`. An immutable value; subclassing it is not public API.

    Every loss takes `n_threads`, the most threads that its kernels may use.
    """

    _formulas: ClassVar[Formulas]
    _link: ClassVar[_links.Link] = _links.IDENTITY
    _score_noun = "margin"
    # Training multiplies g and h by the factor c that brings the mean Hessian into this range.
    _mean_hessian: ClassVar[tuple[float, float] | None] = None
    _convex: ClassVar[bool] = True

    def __call__(
        self, first: ArrayLike, second: Any, sample_weight: ArrayLike | None = None, row_data: Any = None
    ) -> Pair:
        """The weighted float32 gradient and Hessian to train with, shaped like the margins.

        `loss(predt, dtrain)` returns buffers that the next such call reuses. `loss(y_true, y_pred)`,
        which is how scikit-learn estimators call, returns new arrays.
        """
        if is_dataset(second):
            self._refuse_beside_dataset(second, sample_weight, row_data)
            return _shaped_like(first, self._buffered_gradients(first, second))
        if self._link is _links.LOG:
            warnings.warn(
                f"{self} has a log link, which this estimator will not store: it will predict the logarithm. "
                "Use fastobj.XGBRegressor (or fastobj.lightgbm.train).",
                stacklevel=2,
            )
        rows = self._read_arrays(first, second, sample_weight, row_data, _cluster.current())
        outputs = _new_pair(rows.scores.shape)
        self._write_gradients(rows, outputs, training=True)
        return _shaped_like(second, outputs)

    def grad_hess(
        self, y: ArrayLike, margin: ArrayLike, sample_weight: ArrayLike | None = None, *, row_data: Any = None
    ) -> Pair:
        """The weighted gradient and Hessian in new arrays, without the factor that training may apply."""
        rows = self._read_arrays(y, margin, sample_weight, row_data)
        outputs = _new_pair(rows.scores.shape)
        self._write_gradients(rows, outputs, training=False)
        return _shaped_like(margin, outputs)

    def value(
        self, y: ArrayLike, margin: ArrayLike, sample_weight: ArrayLike | None = None, *, row_data: Any = None
    ) -> float:
        """The weighted mean loss, over all outputs. NaN if there are no rows."""
        return self._value(self._read_arrays(y, margin, sample_weight, row_data))

    def intercept(self, y: ArrayLike, sample_weight: ArrayLike | None = None, *, row_data: Any = None) -> Any:
        """The constant margin that minimises `value`: a float, or an array if there are several outputs.

        With no finite minimum it is the link of the mean label, clipped to 1e-6 from the link's edge.
        """
        margins = self._start(self._read_arrays(y, None, sample_weight, row_data))
        return float(margins[0]) if len(margins) == 1 else margins

    def params(self, dtrain: xgboost.DMatrix, *, xgb_model: Any = None) -> dict[str, Any]:
        """XGBoost parameters that start at the intercept, store the link and turn off the default metric.

        To continue a model, pass it as `xgb_model`: a new `base_score` would shift all its predictions.
        """
        if not isinstance(dtrain, xgboost.DMatrix):
            raise TypeError(f"{self}: params() takes an xgboost.DMatrix, got {type(dtrain).__name__}")
        params = {"objective": self._link.carrier, "disable_default_eval_metric": 1}
        if xgb_model is not None:
            learner = _links.learner_config(xgb_model)
            _links.require_link(
                self, self._link, learner["objective"]["name"], "the model to continue has the objective"
            )
            return params | self._carrier(int(learner["learner_model_param"]["num_class"]))
        margins = self._start(self._read_dataset(dtrain))
        # Before 3.1 a model has one base score for all outputs.
        shared = len(margins) == 1 or XGBOOST_VERSION < (3, 1)
        base_score = self._link.to_base_score(margins.mean() if shared else margins).tolist()
        return params | self._carrier(len(margins)) | {"base_score": base_score}

    def predict(self, margin: ArrayLike) -> np.ndarray:
        """Predictions from margins, in a new float32 array."""
        margins = as_floats(margin, f"{self}: margins")
        if self._link in (_links.SOFTMAX, _links.SORTED):
            rows = as_columns(np.atleast_2d(margins), f"{self}: margins")
            with _cluster.ALONE.failing_together(self):
                self._check_widths(1, width(rows))
            return self._link.apply(rows, self.n_threads).reshape(margins.shape)
        return self._link.apply(margins, self.n_threads)

    def metric(self, *metrics: Metric) -> Metric:
        """A metric that takes margins: `value` itself, or the given metrics with the link applied first."""
        return MarginMetric(loss=self, metrics=metrics, n_threads=self.n_threads)

    @cached_property
    def _buffers(self) -> _Buffers:
        return _Buffers()

    def _buffered_gradients(self, margins: ArrayLike, dataset: Any) -> Pair:
        """The pair to train with, in the dataset's reused buffers, of shape (n,) or (n, K)."""
        rows = self._read_dataset(dataset, margins)
        outputs = self._buffers.get(dataset, rows.scores.shape)
        self._write_gradients(rows, outputs, training=True)
        return outputs

    def _hessian_arguments(self, sweep: Sweep | None) -> Sequence[Any]:
        """What only the Hessian depends on. There is no sweep when only the gradient is wanted."""
        return ()

    def _carrier(self, n_outputs: int) -> dict[str, Any]:
        """XGBoost parameters beyond the link's."""
        return {}

    def _n_outputs(self, rows: Rows) -> int:
        return width(rows.labels)

    def _sweep(self, rows: Rows, result: str = "the loss") -> Sweep:
        return Sweep(self, rows, self._labels, result=result)

    def _write_gradients(self, rows: Rows, outputs: Pair, training: bool) -> None:
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return
        sweep = self._sweep(rows, "the gradient or Hessian")
        arguments = [*self._arguments(), *self._hessian_arguments(sweep)]
        factor: Any = 1.0
        if training and self._mean_hessian:
            lowest, highest = self._mean_hessian
            mean = sweep.typical(self._formulas.gradient, arguments, n_terms=2)
            mean = np.where((mean > 1e-36) & (mean < math.inf), mean, 1.0)
            factor = np.minimum(np.maximum(mean, lowest), highest) / mean
        loop = loops.gradient_loop(self._formulas.gradient, len(arguments), len(rows.columns))
        sweep.run(loop, arguments, outputs, factor=factor)

    def _value(self, rows: Rows) -> float:
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return math.nan
        weight, total = self._sweep(rows).sums(self._formulas.loss, self._arguments())
        return float(ratio(total.sum(), weight.sum()))

    def _start(self, rows: Rows) -> np.ndarray:
        """The intercept of each output."""
        n_outputs = self._n_outputs(rows)
        if not rows.cluster.sum([len(rows.labels)]).any():
            return np.zeros(n_outputs)
        return self._minimum(rows.at(np.zeros(n_outputs)))

    def _label_mean(
        self, rows: Rows, term: Formula = label_term, parameters: Sequence[Any] = (), n_terms: int = 1
    ) -> np.ndarray:
        """The weighted means of terms of the label, a row for each. This is where bad labels are found."""
        sums = self._sweep(replace(rows, columns={})).sums(term, parameters, n_terms)
        self._require_weight(sums[0])
        return sums[1:] / sums[0]

    def _require_weight(self, totals: np.ndarray) -> None:
        if not totals.any():
            raise ValueError(f"{self}: every weight is zero, so there is nothing to fit")

    def _minimum(self, rows: Rows) -> np.ndarray:
        """Search for the intercepts. A loss that has a closed form overrides this."""
        arguments = [*self._arguments(), *self._hessian_arguments(None)]
        fallback = self._link.from_mean(self._label_mean(rows)[0])

        def slope(margin: np.ndarray) -> np.ndarray:
            return self._sweep(rows.at(margin)).sums(self._formulas.gradient, arguments, 2, checked=False)[1]

        def value(margin: np.ndarray, sample: bool = False) -> np.ndarray:
            sweep = self._sweep(rows.at(margin))
            return sweep.sums(self._formulas.loss, self._arguments(), sample=sample, checked=False)[1]

        reach = self._link.reach
        if self._convex:
            found = _intercept.descend(slope, fallback, np.maximum(np.abs(fallback), 1e-6) / 4, reach)
        else:
            candidates = np.vstack([fallback, self._link.from_mean(_label_quantiles(rows, fallback))])
            found = _intercept.lowest(value, lambda margin: value(margin, True), slope, candidates, reach)
        found = np.where(np.isnan(found), fallback, found)
        # The search took bad rows for a margin gone too far. This raises for them.
        self._value(rows.at(found))
        return found


def _label_quantiles(rows: Rows, fallback: np.ndarray) -> np.ndarray:
    """A spread of every worker's labels, with a column for each output."""
    levels = np.linspace(0, 1, 65)
    sample = rows.labels[:: len(rows.labels) // 10_000 + 1].reshape(-1, len(fallback))
    local = (
        np.quantile(sample, levels, axis=0, method="nearest") if len(sample) else np.zeros((len(levels), len(fallback)))
    )
    return np.unique(rows.cluster.gather(local).reshape(-1, len(fallback)), axis=0)


def _shaped_like(margins: Any, outputs: Pair) -> Pair:
    shape = np.shape(margins)
    if shape in (outputs[0].shape, ()):
        return outputs
    return outputs[0].reshape(shape), outputs[1].reshape(shape)
