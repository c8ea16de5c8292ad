"""A fitted Spark model whose predictions XGBoost alone cannot make: those of grades, or with a threshold or cuts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..._losses.base import Loss
from .. import predicting, settings, stored_loss
from . import internals


def _loss_of_grades(model: Any) -> Loss | None:
    loss = stored_loss.as_given(model.get_booster())
    return loss if settings.is_of_grades(loss) else None


def give_own_class_if_needed(model: Any, own_class: type, role: str) -> None:
    """Any other model stays XGBoost's, and so opens and predicts without fastobj."""
    if _loss_of_grades(model) or (role == "Classifier" and stored_loss.decision_of(model)):
        model.__class__ = own_class


def _with_expected_grades(predict: Callable[..., Any], loss: Loss, *arguments: Any) -> Any:
    found = predict(*arguments)
    is_alone, name = isinstance(found, pd.Series), internals.columns.prediction
    grades = predicting.amounts(loss, np.asarray(found if is_alone else found[name], np.float32))
    return pd.Series(grades) if is_alone else found.assign(**{name: grades})


def _with_our_classes(predict: Callable[..., Any], loss: Loss | None, decision: Any, *arguments: Any) -> Any:
    """XGBoost takes one margin for that of two classes, and gives it as its second raw prediction."""
    found, columns = predict(*arguments), internals.columns
    if not len(found):
        return found
    if loss is not None:
        chances = loss.predict(np.stack(found[columns.raw_prediction])[:, 1])
        found[columns.probability] = list(chances)
        found[columns.raw_prediction] = list(np.log(np.maximum(chances, np.finfo(np.float32).tiny)))
    found[columns.prediction] = predicting.classes(np.stack(found[columns.probability]), decision)
    return found


class OwnPredictions(internals.WithOwnPredictions):
    # What follows "SparkXGB" in the name of the estimator's class.
    _role: str

    def _around(self, predict: Callable[..., Any]) -> Callable[..., Any]:
        if self._role == "Classifier":
            return partial(_with_our_classes, predict, _loss_of_grades(self), stored_loss.decision_of(self))
        return partial(_with_expected_grades, predict, loss) if (loss := _loss_of_grades(self)) else predict
