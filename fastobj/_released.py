"""The paths that pickles from earlier releases name, and what stands at each of them now.

A pickle imports a module by name, which first imports `fastobj`, and so finds these in `sys.modules`.
"""

import sys
from types import ModuleType
from typing import Any

from ._adapters.attaching import attach
from ._adapters.xgboost import training
from ._core import formulas, immutable, ranges
from ._custom import decorators, values
from ._jit import decorator
from ._losses.base import Loss
from .metrics._base import Metric
from .metrics._scorer import Scorer

# 0.1 stored a class's bare name. These were its metrics, whatever may take their names later.
_METRICS_OF_0_1 = (
    "Accuracy", "Brier", "F1", "GammaDeviance", "LogLoss", "MAE", "MAPE", "MarginMetric", "MCC", "MSE", "MultiLogLoss",
    "Pinball", "PoissonDeviance", "QuadraticKappa", "R2", "RMSE", "RMSLE", "RMSPE", "SMAPE", "SSE", "TweedieDeviance",
    "WAPE",
)  # fmt: skip


def _restore_by_bare_name(name: str, parameters: dict[str, Any]) -> immutable.Immutable:
    return immutable.restore(f"fastobj.metrics.{name}" if name in _METRICS_OF_0_1 else f"fastobj.{name}", parameters)


MOVED: dict[str, dict[str, Any]] = {
    "fastobj._adapters.training": {"Fold": training.Fold, "cv": training.cv, "train": training.train},
    "fastobj._immutable": {"restore": _restore_by_bare_name},
    # `Formulas` and the ranges are for 0.1's recipe for adding a loss.
    "fastobj._loss": {"Loss": Loss, "Formulas": formulas.Formulas},
    "fastobj._ranges": {name: value for name, value in vars(ranges).items() if isinstance(value, ranges.Range)},
    "fastobj._metric": {"Metric": Metric},
    "fastobj._row_data": {"attach": attach},
    "fastobj._scorer": {"Scorer": Scorer},
    "fastobj._tracing": {"__path__": []},
    "fastobj._tracing.custom": {
        "restore": values.restore,
        "CustomLoss": values.CustomLoss,
        "CustomMetric": values.CustomMetric,
        "Definition": decorators.Definition,
        "custom_loss": decorators.custom_loss,
        "custom_metric": decorators.custom_metric,
    },
    "fastobj._tracing.jit": {"restore": decorator.restore, "jit": decorator.jit},
}


def install() -> None:
    for path, contents in MOVED.items():
        sys.modules[path] = ModuleType(path)
        vars(sys.modules[path]).update(contents)
