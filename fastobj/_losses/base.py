"""The base class of every loss: the public face of an `Objective`."""

import numbers
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _libraries
from .._data import cluster
from .._data.arrays import as_columns, as_floats, width
from .._model.description import describe
from .._model.grades import Cuts
from .._model.immutable import Immutable
from .._model.objective import Kind, Objective, Pair
from .._model.public_paths import public
from .._model.ranges import NON_NEGATIVE
from .._passes.reading import check_widths, is_dataset_call, read_arrays, read_dataset
from .._passes.threads import run_on
from .._passes.workspace import workspace_for
from ..metrics._base import Metric
from ..metrics._margins import MarginMetric
from ..metrics._scorer import AsScoring, is_estimator

MAX_TERMS = 32
_WRITE_IT = "Write any other combination as one formula, with fastobj.custom_loss"


@public
class Loss(Immutable, AsScoring):
    """An objective for XGBoost's `obj=`. An immutable value; subclassing it is not public API.

    Every loss takes `n_threads`, the most threads that it may use.
    """

    _offset: str | None = None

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

    def __deepcopy__(self, memo: Any) -> Self:
        """LightGBM copies its parameters again and again, and each copy of a custom loss would be analysed anew."""
        return self

    def with_offset(self, column: str | None) -> Self:
        """A copy that adds the named per-row column to the margin, for gradients, the intercept and metrics.

        The model does not store it: with the logarithm of an exposure, it predicts the rate. None removes the offset.
        """
        if column is not None and not (isinstance(column, str) and column):
            raise TypeError(
                f"{self}: with_offset takes the name of a per-row column, got {type(column).__name__}. "
                "Give the values with fastobj.attach(dmatrix, name=values), or as row_data="
            )
        return self._copy_with(_offset=column)

    def __call__(
        self, first: ArrayLike, second: Any, sample_weight: ArrayLike | None = None, row_data: Any = None
    ) -> Pair:
        """The weighted float32 gradient and Hessian to train with, shaped like the margins.

        `loss(predt, dtrain)` returns buffers that the next such call reuses. `loss(y_true, y_pred)`,
        which is how scikit-learn estimators call, returns new arrays.

        Called by XGBoost's own `train`, `cv` or estimators, it also sets that training up as `fastobj.train` would,
        but for a link that would change what the model predicts.
        """
        if (steered := _libraries.drop_in.gradients(self, first, second)) is not None:
            return steered
        if is_estimator(first):
            return self.metric().scorer()(first, second, sample_weight, None, row_data)  # type: ignore[return-value]
        objective = describe(self)
        if is_dataset_call(objective, second, sample_weight, row_data):
            space = workspace_for(objective, second)
            rows = read_dataset(objective, second, first, space)
            return _shaped_like(first, space.gradients_in_place(objective, rows))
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

    def per_row(
        self, y: ArrayLike, margin: ArrayLike, sample_weight: ArrayLike | None = None, *, row_data: Any = None
    ) -> np.ndarray:
        """Each row's loss in float64, whose weighted mean is `value`. With several targets, the mean over those.

        The weights do not multiply it. They count only in a formula's sums over all rows, and in the groups' means of
        `GroupSquaredError`.
        """
        objective = describe(self)
        return objective.per_row(read_arrays(objective, y, margin, sample_weight, row_data))

    def plot(
        self, ax: Any = None, *, y: float | None = None, margins: ArrayLike | None = None, row_data: Any = None
    ) -> Any:
        """Draw one row's loss, gradient and Hessian against its margin, and return the Matplotlib axes.

        Args:
            ax: the axes to draw on. By default, those of a new figure.
            y: the row's label.
            margins: where to draw. By default, around the label.
            row_data: one value for each per-row column that the loss reads.
        """
        from . import plotting

        return plotting.plot(self, ax, y, margins, {} if row_data is None else dict(row_data))

    # So that a NumPy number times a loss is left to the loss.
    __array_ufunc__ = None

    def __add__(self, other: "Loss") -> "Loss":
        """The sum of two losses that have one link, and a value for each row."""
        return _added(self, other)

    def __radd__(self, other: Any) -> "Loss":
        return self if isinstance(other, int) and other == 0 else _added(other, self)  # as `sum` begins

    def __mul__(self, weight: float) -> "Loss":
        """The loss times a number from 0 up."""
        if not isinstance(weight, numbers.Real):
            raise TypeError(f"{self} can be multiplied only by a number, got {weight!r:.60}. {_WRITE_IT}")
        weights, terms = _terms_of(self)
        scaled = tuple(float(weight) * own for own in weights)
        return LossSum(terms=terms, weights=scaled, n_threads=self.n_threads, _offset=self._offset)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Loss":
        return self * (1 / divisor if isinstance(divisor, numbers.Real) else divisor)

    def __sub__(self, other: "Loss") -> "Loss":
        return self + -1 * other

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

    def _with_cuts(self, cuts: Cuts) -> Self:
        """The loss with these cuts, if it is one that learns them."""
        return self

    def _with_link(self, link: str | None) -> Self:
        """The loss with this link, if its own is open and it can have this one."""
        return self.replace(link=link) if describe(self).has_open_link and link in ("log", "identity") else self

    def predict(self, margin: ArrayLike) -> np.ndarray:
        """Predictions from margins, in a new float32 array. No offset is added."""
        objective = describe(self)
        margins = as_floats(margin, f"{self}: margins")
        if not objective.link.joint:
            return objective.link.apply(margins, run_on(self.n_threads))
        rows = as_columns(objective.link.as_rows(margins), f"{self}: margins")
        check_widths(objective, 1, width(rows))
        return objective.link.apply(rows, run_on(self.n_threads)).reshape(margins.shape)

    def metric(self, *metrics: Metric) -> Metric:
        """A metric that takes margins: `value` itself, or the given metrics with the link applied first."""
        return MarginMetric(loss=self, metrics=metrics, n_threads=self.n_threads)


class LossSum(Loss):
    """A weighted sum of losses, as `a + 4 * b` makes it."""

    terms: tuple[Loss, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.terms) == len(self.weights) <= MAX_TERMS:
            raise ValueError(f"a sum has from 1 to {MAX_TERMS} losses, with a weight for each")
        for term, weight in zip(self.terms, self.weights, strict=True):
            if not isinstance(term, Loss) or isinstance(term, LossSum) or describe(term).offset:
                raise ValueError(f"a term of a sum must be a single loss with no offset of its own, got {term}")
            if not isinstance(weight, numbers.Real) or not NON_NEGATIVE.holds(float(weight)):
                raise ValueError(
                    f"the weight of {term} in a sum must be {NON_NEGATIVE}, got {weight!r}. A loss that is taken away "
                    f"bends the wrong way. {_WRITE_IT}"
                )
        self._set(terms=tuple(self.terms), weights=tuple(map(float, self.weights)))
        describe(self)  # so that terms that do not fit are refused now

    def _describe(self) -> Objective:
        from . import summing  # on first use, as a single loss needs no graph

        terms = [term.replace(n_threads=self.n_threads) if self.n_threads else term for term in self.terms]
        kind, traits = summing.kind_and_traits(self.weights, [*map(describe, terms)])
        is_open = self._offset is None and all(describe(term).has_open_link for term in terms)
        return self._objective(kind, **traits, has_open_link=is_open)

    def _entries(self) -> dict[str, Any]:
        return {"name": "sum", "terms": [term.to_dict() for term in self.terms], "weights": self.weights}

    def without_code(self) -> Self:
        return self.replace(terms=tuple(getattr(term, "without_code", term.replace)() for term in self.terms))

    def _with_classes(self, count: int) -> Self:
        return self.replace(terms=tuple(term._with_classes(count) for term in self.terms))

    def _with_link(self, link: str | None) -> Self:
        is_open = describe(self).has_open_link
        return self.replace(terms=tuple(term._with_link(link) for term in self.terms)) if is_open else self

    def __repr__(self) -> str:
        pairs = zip(self.weights, self.terms, strict=True)
        text = " + ".join(repr(term) if weight == 1 else f"{_exactly(weight)} * {term!r}" for weight, term in pairs)
        return f"({text})" + ("" if self._offset is None else f".with_offset({self._offset!r})")


def _exactly(number: float) -> str:
    """The number with all its digits, so that the text is the same sum."""
    return repr(number).removesuffix(".0")


def _terms_of(loss: Loss) -> tuple[tuple[float, ...], tuple[Loss, ...]]:
    """Their weights first."""
    return (loss.weights, loss.terms) if isinstance(loss, LossSum) else ((1.0,), (loss.with_offset(None),))


def _added(first: Any, second: Any) -> LossSum:
    for one in (first, second):
        if not isinstance(one, Loss):
            cure = "A metric has no gradient" if isinstance(one, Metric) else _WRITE_IT
            raise TypeError(f"only a loss can be added to a loss, got {one!r:.60}. {cure}")
    if (offset := describe(first).offset) != describe(second).offset:
        raise ValueError(
            f"{first} and {second} cannot be added: they have different offsets, and a model has one margin for a row. "
            "Write (a + b).with_offset(column)"
        )
    weights, terms = (a + b for a, b in zip(_terms_of(first), _terms_of(second), strict=True))
    n_threads = min(filter(None, (first.n_threads, second.n_threads)), default=None)
    return LossSum(terms=terms, weights=weights, n_threads=n_threads, _offset=offset)  # type: ignore[arg-type]


def _shaped_like(margins: Any, outputs: Pair) -> Pair:
    shape = np.shape(margins)
    if shape in (outputs[0].shape, ()):
        return outputs
    return outputs[0].reshape(shape), outputs[1].reshape(shape)
