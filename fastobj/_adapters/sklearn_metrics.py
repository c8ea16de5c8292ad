"""A function from `sklearn.metrics` as one of our metrics. This module does not import scikit-learn, an extra."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._model.description import describe
from ..metrics._base import Metric
from ..metrics._function import make_metric, name_of

# scikit-learn's names say the direction.
_RISING, _FALLING = ("_score", "matthews_corrcoef"), ("_error", "_loss", "_deviance")
# Functions in these modules compare classes, apart from those that follow.
_MODULES_OF_CLASSES = ("sklearn.metrics._classification", "sklearn.metrics.cluster")
_OF_PROBABILITIES = ("log_loss", "brier_score_loss", "d2_log_loss_score", "d2_brier_score")
_OF_MARGINS = "hinge_loss"
# These are told every class, since an evaluation set may lack some. Others would average differently if they were.
_TOLD_THE_CLASSES = (*_OF_PROBABILITIES, _OF_MARGINS, "top_k_accuracy_score")


def _original(function: Any) -> Any:
    """The function inside a `functools.partial`."""
    return getattr(function, "func", function)


def is_one(function: Any) -> bool:
    return callable(function) and f"{getattr(_original(function), '__module__', '')}.".startswith("sklearn.metrics.")


def as_metric(function: Any) -> Metric:
    name, module = name_of(function), _original(function).__module__
    function_name = name_of(_original(function))
    if not function_name.endswith(_RISING + _FALLING):
        raise TypeError(f"it is not known whether {name} should rise or fall. Use fastobj.make_metric(..., maximize=)")
    of_classes = module.startswith(_MODULES_OF_CLASSES) and function_name not in (*_OF_PROBABILITIES, _OF_MARGINS)
    call = _Call(function, function_name, of_classes)
    metric = make_metric(
        call, maximize=function_name.endswith(_RISING), name=name, takes_margin=function_name == _OF_MARGINS
    )
    if lacking := describe(metric).own_columns:
        raise TypeError(f"{name} needs the argument {lacking[0]}. Give it with functools.partial")
    return metric


@dataclass(frozen=True)
class _Call:
    """Has the function's signature, and gives it predictions in the form that it takes."""

    function: Callable[..., Any]
    function_name: str
    of_classes: bool

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @property
    def quantile_levels(self) -> tuple[float, ...]:
        """Beside a distribution, a pinball loss gets that quantile of it."""
        return (self.__signature__.parameters["alpha"].default,) if "pinball" in self.function_name else ()

    @property
    def compares_classes(self) -> bool:
        return self.of_classes or self.function_name in (*_TOLD_THE_CLASSES, "roc_auc_score", "average_precision_score")

    def __call__(self, y: np.ndarray, prediction: np.ndarray, **options: Any) -> Any:
        if self.of_classes:
            return self.function(y, self._classes(y, prediction), **options)
        labels = self.__signature__.parameters.get("labels")
        n_classes = prediction.shape[1] if prediction.ndim > y.ndim else 2
        if self.function_name in _TOLD_THE_CLASSES and y.ndim == 1 and labels is not None and labels.default is None:
            options["labels"] = np.arange(n_classes)
        if prediction.ndim > y.ndim and n_classes == 2:  # a softmax of two classes, which scikit-learn takes as one
            prediction = prediction[:, 1] - prediction[:, 0] if self.function_name == _OF_MARGINS else prediction[:, 1]
        return self.function(y, prediction, **options)

    def _classes(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        if prediction.ndim > y.ndim:
            return prediction.argmax(axis=1)
        if (prediction == np.rint(prediction)).all():
            return prediction
        if not np.isin(y, (0, 1)).all():
            raise ValueError(
                f"{self.function_name} compares classes, but the model predicts amounts. Say how they become classes "
                "in a function of your own, and pass that through fastobj.make_metric"
            )
        return (prediction > 0.5).astype(np.int64)
