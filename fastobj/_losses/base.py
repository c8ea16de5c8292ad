"""The base class of every loss: the public face of an `Objective`."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _libraries
from .._data import cluster
from .._data.arrays import as_columns, as_floats, width
from .._model.description import describe
from .._model.immutable import Immutable
from .._model.objective import Kind, Objective, Pair
from .._passes.reading import check_widths, is_dataset_call, read_arrays, read_dataset
from .._passes.threads import run_on
from .._passes.workspace import workspace_for
from ..metrics._base import Metric
from ..metrics._margins import MarginMetric
from ..metrics._scorer import AsScoring, is_estimator


class Loss(Immutable, AsScoring):
    """An objective for XGBoost's `obj=`. An immutable value; subclassing it is not public API.

    Every loss takes `n_threads`, the most threads that it may use.
    """

    _offset: str | None = None
    _learning_rate: float | None = None

    if TYPE_CHECKING:

        def _description(self) -> Objective: ...

    def _describe(self) -> Objective:
        """Each loss makes its kind here, and passes that to `_objective`."""
        raise TypeError(f"{self._name}: subclassing fastobj.Loss is not supported. Use fastobj.custom_loss")

    def _objective(self, kind: Kind, **traits: Any) -> Objective:
        """Unless the traits say otherwise it has the identity link, and takes any finite label."""
        return Objective(**self._common_traits(), kind=kind, offset=self._offset, **traits)

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in super()._fields().items() if name[0] != "_" or value is not None}

    def _identity(self) -> Any:
        return super()._identity(), self._offset

    def _settings(self) -> dict[str, Any]:
        return {"offset": self._offset} | super()._settings()

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self._offset is None else f".with_offset({self._offset!r})")

    def with_offset(self, column: str | None) -> Self:
        """A copy that adds the named per-row column to the margin, for gradients, the intercept and metrics.

        The model does not store it: with the logarithm of an exposure, it predicts the rate. None removes the offset.
        """
        if column is not None and not (isinstance(column, str) and column):
            raise TypeError(
                f"{self}: with_offset takes the name of a per-row column, got {type(column).__name__}. "
                "Give the values with fastobj.attach(dmatrix, name=values), or as row_data="
            )
        return dataclasses.replace(self, _offset=column)

    def __call__(
        self, first: ArrayLike, second: Any, sample_weight: ArrayLike | None = None, row_data: Any = None
    ) -> Pair:
        """The weighted float32 gradient and Hessian to train with, shaped like the margins.

        `loss(predt, dtrain)` returns buffers that the next such call reuses. `loss(y_true, y_pred)`,
        which is how scikit-learn estimators call, returns new arrays.

        Called by XGBoost's own `train`, `cv` or estimators, it also sets that training up as `fastobj.train` would,
        but for the model's link.
        """
        if (steered := _libraries.drop_in.gradients(self, first, second)) is not None:
            return steered
        if is_estimator(first):
            return self.metric().scorer()(first, second, sample_weight, None, row_data)  # type: ignore[return-value]
        objective = describe(self)
        if is_dataset_call(objective, second, sample_weight, row_data):
            space = workspace_for(objective, second)
            return _shaped_like(first, space.gradients(objective, read_dataset(objective, second, first, space)))
        if np.ndim(second) == 2 and np.shape(first) == (np.size(second),):  # as XGBoost 2's estimators give labels
            first = as_floats(first, f"{self}: labels").reshape(np.shape(second))
        rows = read_arrays(objective, first, second, sample_weight, row_data, cluster.current())
        return _shaped_like(second, objective.gradients(rows, training=True))

    def grad_hess(
        self, y: ArrayLike, margin: ArrayLike, sample_weight: ArrayLike | None = None, *, row_data: Any = None
    ) -> Pair:
        """The weighted gradient and Hessian in new arrays, without the factor that training may apply."""
        objective = describe(self)
        rows = read_arrays(objective, y, margin, sample_weight, row_data)
        return _shaped_like(margin, objective.gradients(rows, training=False))

    def value(
        self, y: ArrayLike, margin: ArrayLike, sample_weight: ArrayLike | None = None, *, row_data: Any = None
    ) -> float:
        """The weighted mean loss, over all rows and outputs unless the class says otherwise. NaN with no rows."""
        objective = describe(self)
        return objective.value(read_arrays(objective, y, margin, sample_weight, row_data))

    def intercept(self, y: ArrayLike, sample_weight: ArrayLike | None = None, *, row_data: Any = None) -> Any:
        """The constant margin that minimises `value`: a float, or an array if there are several outputs.

        With no finite minimum it is the link of the mean label, clipped to 1e-6 from the link's edge.
        """
        objective = describe(self)
        margins = objective.start(read_arrays(objective, y, None, sample_weight, row_data))
        return float(margins[0]) if len(margins) == 1 else margins

    def params(self, dtrain: Any, *, xgb_model: Any = None) -> dict[str, Any]:
        """XGBoost parameters that start at a DMatrix's intercept, store the link and turn off the default metric.

        To continue a model, pass it as `xgb_model`: a new `base_score` would shift all its predictions.
        """
        return _libraries.xgboost.parameters(self, dtrain, xgb_model)

    def _with_classes(self, count: int) -> Self:
        """A copy of a multiclass loss that has this number of classes."""
        return self.replace(n_classes=count)

    def _at_learning_rate(self, learning_rate: float) -> Self:
        """The loss to train with at this learning rate."""
        if not describe(self).kind.reads_learning_rate:
            return self
        return dataclasses.replace(self, _learning_rate=learning_rate)

    def predict(self, margin: ArrayLike) -> np.ndarray:
        """Predictions from margins, in a new float32 array. No offset is added."""
        objective = describe(self)
        margins = as_floats(margin, f"{self}: margins")
        if not objective.link.joint:
            return objective.link.apply(margins, run_on(self.n_threads))
        rows = as_columns(np.atleast_2d(margins), f"{self}: margins")
        check_widths(objective, 1, width(rows))
        return objective.link.apply(rows, run_on(self.n_threads)).reshape(margins.shape)

    def metric(self, *metrics: Metric) -> Metric:
        """A metric that takes margins: `value` itself, or the given metrics with the link applied first."""
        return MarginMetric(loss=self, metrics=metrics, n_threads=self.n_threads)


def _shaped_like(margins: Any, outputs: Pair) -> Pair:
    shape = np.shape(margins)
    if shape in (outputs[0].shape, ()):
        return outputs
    return outputs[0].reshape(shape), outputs[1].reshape(shape)
