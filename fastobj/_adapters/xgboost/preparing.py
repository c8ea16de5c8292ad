"""Before a booster's first round: what XGBoost could not train on, and the start that `base_score` cannot hold."""

from typing import Any

import numpy as np
import xgboost

from ..._data import cluster
from ..._losses.base import Loss
from ..starting import start_beside
from . import carriers, constants, parameters
from .c_api import view_of, view_of_boundaries

# XGBoost holds a split's gain in float32. That is a sum of squares, and overflows for a hundred million such labels.
LARGEST_ON_THE_IDENTITY = 1e15


def require_weights_of_queries(loss: Loss, dtrain: xgboost.DMatrix) -> None:
    n_queries, n_weights = len(view_of_boundaries(dtrain)) - 1, len(view_of(dtrain, "weight"))
    with cluster.current().failing_together(loss):
        if n_queries > 0 and n_weights not in (0, n_queries):
            raise ValueError(
                f"XGBoost trains on a matrix of {n_queries} queries only with one weight for each, and this has "
                f"{n_weights}. For a weight on each row, give the queries with fastobj.attach(dmatrix, qid=...) instead"
            )


def for_linear_booster(loss: Loss, params: dict[str, Any], config: Any, is_under_way: bool) -> dict[str, Any]:
    """It has no leaves to limit. And once it has made its weights, more outputs would write past their end."""
    n_outputs = carriers.count_outputs(params)
    if is_under_way and n_outputs > carriers.count_outputs(config["learner_model_param"]):
        raise ValueError(
            f"{loss} has {n_outputs} outputs, and gblinear must know that before it starts. Use fastobj.train, or add "
            "loss.params(dtrain) to the parameters"
        )
    return {name: value for name, value in params.items() if name != "max_delta_step"}


def start_beside_base_score(loss: Loss, unstored: np.ndarray, dtrain: xgboost.DMatrix, config: Any) -> np.ndarray:
    takes_constants = parameters.takes_constants(config)
    if constants.has_margins(dtrain):  # which replace the base score
        margins = view_of(dtrain, "base_margin")
        return start_beside(loss, dtrain, margins, "base_margin", "C") if takes_constants else np.zeros(1)
    if unstored.any() and (not takes_constants or parameters.drops_trees(config)):
        raise carriers.unstorable(loss, unstored, "Use plain trees, the first of which can take it")
    return unstored
