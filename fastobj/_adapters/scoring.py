"""An estimator's `score`, by which a search with no `scoring=` chooses."""

from collections.abc import Callable
from typing import Any

from .._losses.base import Loss
from .._model.description import describe
from .._model.links import Task
from .._passes.reading import read_arrays
from ..metrics._scorer import class_numbers, margins_of


def score(
    model: Any, loss: Loss | None, usual: Callable[..., float], X: Any, y: Any, weights: Any, row_data: Any
) -> float:
    """`usual` is R² or accuracy, which serve only where they prefer the model that the loss does.

    Otherwise it is D², the share of the best constant's loss that the model removes, as R² is for squared error. A
    likelihood has no such share, and is negated.
    """
    if loss is None or (describe(loss).has_usual_score and describe(loss).offset is None):
        return usual(X, y, sample_weight=weights)
    objective = describe(loss)
    if objective.all_columns and row_data is None:
        raise ValueError(
            f"score follows {loss}, which reads per-row data. Give it as row_data=. In a search, enable scikit-learn's "
            "metadata routing, and call set_fit_request(row_data=True) and set_score_request(row_data=True)"
        )
    rows = read_arrays(objective, class_numbers(model, y), margins_of(model, X, loss), weights, row_data)
    value = objective.value(rows)
    if not objective.kind.has_d2:
        return -value
    if objective.link.task is Task.MULTICLASS:  # these rows may lack a class
        objective = describe(loss._with_classes(rows.scores.shape[1]))
    of_constant = objective.value(rows.at(objective.start(rows)))
    return (of_constant - value) / abs(of_constant) if of_constant else float(value == 0)
