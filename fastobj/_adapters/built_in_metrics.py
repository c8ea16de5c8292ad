"""Our metrics in place of a library's own, where that would score margins, lack an offset or mix up the outputs.

Each has the built-in's value. The formulas here are those that the catalogue lacks, as they leave constants out.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._losses.base import Loss
from .._model.description import describe
from .._training.evaluation import LoggedMetric
from ..metrics._base import Metric
from . import settings

_TINY = 1e-16


def pseudo_huber(y: Any, prediction: Any, *, slope: float) -> Any:
    squared = (prediction - y) ** 2
    return squared / (1 + np.sqrt(1 + squared / slope**2))


def huber(y: Any, prediction: Any, *, delta: float) -> Any:
    size = np.abs(prediction - y)
    return np.where(size <= delta, size**2 / 2, delta * (size - delta / 2))


def fair(y: Any, prediction: Any, *, delta: float) -> Any:
    size = np.abs(prediction - y) / delta
    return delta**2 * (size - np.log1p(size))


def expectile(y: Any, prediction: Any, *, alpha: float) -> Any:
    return np.where(prediction >= y, 1 - alpha, alpha) * (prediction - y) ** 2


def error_over_at_least_one(y: Any, prediction: Any) -> Any:
    return np.abs(prediction - y) / np.maximum(np.abs(y), 1)


def error_rate(y: Any, prediction: Any, *, threshold: float) -> Any:
    return np.where(prediction > threshold, 1 - y, y)


def poisson(y: Any, prediction: Any) -> Any:
    return prediction - y * np.log(np.maximum(prediction, _TINY))


def poisson_with_factorial(y: Any, prediction: Any) -> Any:
    from scipy.special import gammaln  # which starts BLAS's threads, as importing fastobj must not

    return poisson(y, prediction) + gammaln(y + 1)


def gamma(y: Any, prediction: Any) -> Any:
    return y / prediction + np.log(prediction)


def tweedie(y: Any, prediction: Any, *, power: float) -> Any:
    return prediction ** (2 - power) / (2 - power) - y * prediction ** (1 - power) / (1 - power)


def kullback_leibler(y: Any, prediction: Any) -> Any:
    sides = ((y, prediction), (1 - y, 1 - prediction))
    return sum(share * np.log(np.maximum(share, _TINY) / np.maximum(chance, 1e-12)) for share, chance in sides)


def traced(formula: Callable[..., Any], **parameters: Any) -> Metric:
    from .._custom.decorators import custom_metric  # which takes longer to import than a small training takes

    return custom_metric(formula)(**parameters)


def shortfall_from_one(share: float, dataset: Any) -> float:
    return 1 - share


def what_built_ins_lack(loss: Loss) -> str:
    """What a built-in metric would have to do to score this loss's model, and cannot. It follows "cannot"."""
    return "see the offset" if describe(loss).offset else describe(loss).kind.beyond_built_in_metrics


def in_place_of(name: str, twin: Metric | None, loss: Loss, lack: str, convert: Any = None) -> LoggedMetric:
    """Our metric under the built-in's name, or a refusal if there is none."""
    if twin is None:
        raise ValueError(
            f"{loss}: the built-in metric {name} cannot {lack}, and fastobj has none of that meaning. Use one from "
            "fastobj.metrics or sklearn.metrics, or fastobj.make_metric"
        )
    (metric,) = settings.as_single_metrics([twin], loss)
    return LoggedMetric(metric, True, name, convert)
