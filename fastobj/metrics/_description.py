"""The description of a metric."""

from dataclasses import dataclass

from .._model.description import Description
from .._model.ranges import FINITE, Range


@dataclass(frozen=True, kw_only=True, eq=False)
class MetricDescription(Description):
    score_noun: str = "prediction"
    predictions: Range = FINITE
    # Whether even two classes need a probability each.
    needs_classes: bool = False
    # Whether it scores each row's distribution.
    takes_forecast: bool = False
    # The quantiles that it scores, which a distribution can give.
    levels: tuple[float, ...] = ()
    # Its best value, if it is neither to rise nor to fall. Early stopping passes such a metric over.
    target: float | None = None
    # Whether it searches for the best threshold or cuts, which a training then keeps.
    fits_decision: bool = False
    # Whether it cuts one score into classes, and so needs their order.
    cuts_grades: bool = False
    # Whether a model of grades is to give it their chances, and not the expected grade.
    takes_chances: bool = False
