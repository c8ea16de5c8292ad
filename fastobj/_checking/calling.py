"""The ways in which a library calls an objective."""

import importlib.util
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .data import LIGHTGBM, XGBOOST, CheckData, Defaults


class Convention(NamedTuple):
    signature: str
    # Whose dataset it is given, and whose defaults it trains with.
    library: Defaults
    # (objective, margins, dataset) -> its result
    call: Callable[[Any, np.ndarray, Any], Any]
    weight_advice: str
    labels_first: bool = False


def _with_labels_first(objective: Any, margins: np.ndarray, dataset: Any) -> Any:
    """XGBoost's estimators pass weights by name. LightGBM's pass weights and groups by position."""
    labels, weights = np.array(dataset.get_label(), np.float32).reshape(len(margins), -1), dataset.get_weight()
    labels, weights = labels[:, 0] if labels.shape[1] == 1 else labels, None if np.size(weights) == 0 else weights
    declared = inspect.signature(objective).parameters
    if "sample_weight" in declared:
        lacks_default = declared["sample_weight"].default is inspect.Parameter.empty
        return objective(
            labels, margins, **({"sample_weight": weights} if lacks_default or weights is not None else {})
        )
    n_required = sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in declared.values())
    further = [weights, dataset.get_group()][: n_required - 2] if n_required > 2 else []
    return objective(labels, margins, *further)


_XGBOOST = Convention(
    "(predt, dtrain)",
    XGBOOST,
    lambda objective, margins, dataset: objective(margins, dataset),
    "Multiply both by `dtrain.get_weight()`.",
)
_LIGHTGBM = Convention(
    "LightGBM's (scores, dataset)",
    LIGHTGBM,
    lambda objective, margins, dataset: objective(margins.astype(np.float64), dataset),
    "Multiply both by `dataset.get_weight()`.",
)


def candidates(data: CheckData) -> list[Convention]:
    """The conventions, in the order in which they are tried."""
    advice = "Take a third argument, `sample_weight`, and multiply both by it."
    estimator = Convention("(y_true, y_pred)", data.defaults, _with_labels_first, advice, labels_first=True)
    if data.defaults is LIGHTGBM:
        return [_LIGHTGBM, estimator]
    can_twin = data.labels.ndim == 1 and importlib.util.find_spec("lightgbm")
    return [_XGBOOST, estimator, _LIGHTGBM] if can_twin else [_XGBOOST, estimator]
