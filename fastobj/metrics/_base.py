"""The base class of every metric."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastobj_kernels.loops import elementwise
from fastobj_kernels.scalar import Formula

from .. import _libraries
from .._data import unrounded
from .._data.arrays import ratio, total_of
from .._data.rows import Rows
from .._model.description import Description, describe
from .._model.grades import Cuts
from .._model.immutable import Immutable
from .._model.links import IDENTITY, Link
from .._model.objective import Objective
from .._model.outputs import PER_TARGET
from .._model.public_paths import public
from .._model.ranges import FINITE, Range
from .._passes.reading import is_dataset_call, read_arrays, read_dataset
from .._passes.sweep import Sweep
from .._passes.threads import run_on
from ._description import MetricDescription
from ._scorer import AsScoring, Scorer, is_estimator


def without_spaces(name: str) -> str:
    """XGBoost's own code takes its line of results apart at these."""
    return "_".join(name.replace(":", " ").split())


def _is_loggable(name: Any) -> bool:
    return isinstance(name, str) and name.isprintable() and bool(name.strip()) and ":" not in name


def safe_name(name: str, maximize: bool, *, keeps_spaces: bool = False) -> str:
    """The name, changed only if XGBoost could not parse it or would take it for something else."""
    name = name if keeps_spaces and _is_loggable(name) else without_spaces(name)
    # XGBoost maximises by these prefixes, and mixes up a custom metric with a default one of the same name.
    mistaken = name.startswith(("auc", "pre", "map", "ndcg", "ams@", "interval-regression")) and not maximize
    return name[0].upper() + name[1:] if mistaken or name in ("rmse", "logloss", "mlogloss") else name


def require_loggable(title: str, name: Any) -> None:
    if name is not None and not _is_loggable(name):
        raise ValueError(f"{title}: name must be one line of text with no tab or ':', got {name!r}")


class SplitCall(NamedTuple):
    """A metric's call on a dataset in two halves, for a caller that reads the rows and scores them many times."""

    reader: Description
    # From the rows, the call that scores them with the values that they then hold.
    prepare: Callable[[Rows], Callable[[], float]]


@public
class Metric(Immutable, AsScoring):
    """A metric for XGBoost's `custom_metric=`. An immutable value; subclassing it is not public API.

    Every metric is weighted, and takes `n_threads`, the most threads that it may use.
    """

    maximize: ClassVar[bool] = False
    """Whether higher is better."""
    takes_margin: ClassVar[bool] = False
    """Whether it is to get margins, and not predictions."""

    # The formula's terms are summed, with weights, and `_finish` makes the metric of those sums.
    _formula: ClassVar[Formula]
    _n_terms: ClassVar[int] = 1
    _labels: ClassVar[Range] = FINITE
    _predictions: ClassVar[Range] = FINITE

    if TYPE_CHECKING:

        def _description(self) -> MetricDescription: ...

    def _describe(self) -> MetricDescription:
        return self._description_with()

    def _description_with(self, **traits: Any) -> MetricDescription:
        defaults = {"labels": self._labels, "takes_chances": traits.get("outputs", PER_TARGET).may_be_classes}
        traits = defaults | traits | self._common_traits() | {"name": self._log_name()}
        return MetricDescription(predictions=self._predictions, **traits)

    def _log_name(self) -> str:
        return self._name + self._changed_parameters()

    def _changed_parameters(self) -> str:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        changed = [value for name, value in self._parameters().items() if value != defaults[name]]
        return "".join("@" + ",".join(map(str, np.atleast_1d(value))) for value in changed)

    @property
    def name(self) -> str:
        """The name in XGBoost's logs: the class's, then `@` and any parameter that is not at its default."""
        return describe(self).name

    @property
    def __name__(self) -> str:
        """What XGBoost's scikit-learn estimators call the metric."""
        return without_spaces(self.name)

    def __call__(
        self, first: ArrayLike, second: Any, sample_weight: ArrayLike | None = None, row_data: Any = None
    ) -> Any:
        """`metric(predt, dmatrix)` gives `(name, value)`, and `metric(y_true, y_pred)` the value alone.

        Called by XGBoost or LightGBM itself, it scores the model's predictions, and tells early stopping its direction.
        """
        if (result := _libraries.drop_in.score(self, first, second)) is not None:
            return result
        if is_estimator(first):
            return self.scorer()(first, second, sample_weight, None, row_data)
        return self._call_after_link(IDENTITY, first, second, sample_weight, row_data)

    def _call_after_link(self, link: Link, first: Any, second: Any, sample_weight: Any, row_data: Any) -> Any:
        """The same call, on scores that are predictions once the link is applied."""
        description = describe(self)
        if is_dataset_call(description, second, sample_weight, row_data):
            return description.name, self._of_scores(read_dataset(description, second, first), link)
        rows = read_arrays(description, first, second, sample_weight, row_data)
        if (given := unrounded.of(rows, first, second)) is None:
            return self._of_scores(rows, link)
        if link.is_identity or not self._needs_link(link):
            return self._of_unrounded(dataclasses.replace(rows, unrounded=given), row_data)
        if not np.isfinite(rows.scores).all():  # which the link could hide
            return self._of_scores(rows, link)
        with np.errstate(over="ignore"):
            predictions = link.apply_exactly(given.scores.astype(np.float64))
        return self._of_unrounded(unrounded.holding(rows, predictions, given.labels), row_data)

    def _needs_link(self, link: Link) -> bool:
        return not self.takes_margin

    def _of_unrounded(self, rows: Rows, row_data: Any) -> float:
        """The metric of rows whose link has been applied. Its readers may use `rows.unrounded`."""
        return self._of_scores(rows, IDENTITY)

    def _split_call(self, link: Link) -> SplitCall | None:
        """The halves of `_call_after_link`. None if it does more than read rows and score them."""
        return SplitCall(describe(self), partial(self._prepared, link=link))

    def _prepared(self, rows: Rows, link: Link) -> Callable[[], float]:
        """`_of_scores` as a call. If that is one pass and its `_finish`, the pass is made ready here."""
        if not (self._is_one_pass() and len(rows.labels) and (link.is_identity or self._fuses(link))):
            return partial(self._of_scores, rows, link)
        get_sums = self._prepared_sums(rows, link)
        return lambda: float(self._finish(*get_sums()))

    def _is_one_pass(self) -> bool:
        """Whether its class has kept the two methods by which that is all that a metric does."""
        return all(getattr(type(self), name) is getattr(Metric, name) for name in ("_of_scores", "_evaluate"))

    def _with_risk_direction(self, is_risk: bool | None) -> "Metric":
        """This metric for a model whose high scores are risks, or long times, or (None) neither."""
        return self

    def _with_cuts(self, cuts: Cuts) -> "Metric":
        """This metric for a model of grades that has these cuts, or is learning them."""
        return self

    def _reporting_to(self, listener: Callable[["Metric"], None]) -> "Metric":
        """If it searches for a threshold or cuts, a twin that hands over the metric with the numbers of each call."""
        return self

    def _require_fit(self, loss: Objective) -> None:
        """Raise if this metric cannot score the models of that loss."""
        if loss.outputs.levels and describe(self).outputs.may_be_classes:
            raise ValueError(f"{self} would take each quantile of {loss.title} for the score of a class. Use Pinball")

    def scorer(self) -> Scorer:
        """This metric for scikit-learn's `scoring=`, negated if lower is better.

        Of `Coverage` it gives the distance from the level, negated.
        """
        return Scorer(self)

    def _of_scores(self, rows: Rows, link: Link) -> float:
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return float(self._finish(*np.zeros((1 + self._n_terms, 1))))
        if not self._fuses(link):
            rows, link = self._predictions_of(rows, link), IDENTITY
        return float(self._evaluate(rows, link))

    def _predictions_of(self, rows: Rows, link: Link) -> Rows:
        if link.is_identity:
            return rows
        return dataclasses.replace(rows, scores=link.apply(rows.scores, run_on(self.n_threads)))

    def _fuses(self, link: Link) -> bool:
        """Whether the metric's loop can apply the link: one that works cell by cell and stays in its range."""
        return link.formula is not None and link.predictions.high <= self._predictions.high

    def _evaluate(self, rows: Rows, link: Link) -> Any:
        """The metric, from scores that are predictions once `link`, the identity or one it fuses, is applied."""
        return self._finish(*self._sums(rows, link))

    def _sums(self, rows: Rows, link: Link) -> np.ndarray:
        return self._prepared_sums(rows, link)()

    def _prepared_sums(self, rows: Rows, link: Link) -> Callable[[], np.ndarray]:
        formula = self._row_formula()
        if rows.unrounded is not None:
            remainders = map(unrounded.remainder, rows.unrounded, (rows.scores, rows.labels))
            rows = dataclasses.replace(
                rows, columns=dict(zip(("rest of the score", "rest of the label"), remainders, strict=True))
            )
            formula = elementwise.in_two_parts(formula)
        sweep = Sweep(describe(self), rows, self._labels, FINITE if link.formula else self._predictions)
        formula = elementwise.after_link(formula, link.formula) if link.formula else formula
        return sweep.prepared_sums(formula, self._arguments(), self._n_terms)

    def _row_formula(self) -> Formula:
        return self._class_formula()

    @classmethod
    def _class_formula(cls) -> Formula:
        """Through an instance, a Numba function would be bound as a method."""
        if not hasattr(cls, "_formula"):
            raise TypeError(
                f"{cls.__name__}: subclassing fastobj.Metric is not supported. Pass a function of (y, prediction) to "
                "fastobj.make_metric"
            )
        return cls._formula

    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        """Each argument has a sum for every output. The default is the mean over all of them."""
        return ratio(total_of(totals[0]), total_of(weight))
