"""Every private name of `xgboost.spark` that fastobj reads. Each is checked when read."""

import importlib
from typing import Any

from ..xgboost.internals import XGBOOST

_core, _data = (importlib.import_module(f"xgboost.spark.{name}") for name in ("core", "data"))
Reader: Any = XGBOOST.attribute(_core, "SparkXGBReader")
Writer: Any = XGBOOST.attribute(_core, "SparkXGBWriter")
# The names of the columns that reach a worker.
alias: Any = XGBOOST.attribute(_data, "alias")
# The names of the columns that a model's prediction makes there.
columns: Any = XGBOOST.attribute(_core, "pred")

# The steps of an estimator's `fit`.
_STEPS = {
    "parameters": "_get_xgb_parameters",
    "choose_columns": "_prepare_input_columns_and_feature_prop",
    "prepare_frame": "_prepare_input",
    "needs_partitioning": "_repartition_needed",
}


def step(estimator: Any, name: str) -> Any:
    return XGBOOST.attribute(estimator, _STEPS[name])


def as_overrides(estimator: Any, **steps: Any) -> dict[str, Any]:
    """The attributes with which these take the place of the estimator's own steps."""
    return {_STEPS[name]: new for name, new in steps.items() if step(estimator, name)}


class WithOwnPredictions:
    """A base for our models, whose `_around` wraps the function that XGBoost's model runs on each batch."""

    _around: Any

    def _get_predict_func(self) -> Any:
        return self._around(super()._get_predict_func())  # type: ignore[misc]

    def _transform(self, dataset: Any) -> Any:
        XGBOOST.attribute(XGBOOST.attribute(_core, "_SparkXGBModel"), "_get_predict_func")
        return super()._transform(dataset)  # type: ignore[misc]
