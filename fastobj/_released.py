"""The paths that pickles from earlier releases name, and what stands at each of them now.

A pickle imports a module by name, which first imports `fastobj`, and so finds these in `sys.modules`.
"""

import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

from ._model import immutable

# 0.1 stored a class's bare name. These were its metrics, whatever may take their names later.
_METRICS_OF_0_1 = (
    "Accuracy", "Brier", "F1", "GammaDeviance", "LogLoss", "MAE", "MAPE", "MarginMetric", "MCC", "MSE", "MultiLogLoss",
    "Pinball", "PoissonDeviance", "QuadraticKappa", "R2", "RMSE", "RMSLE", "RMSPE", "SMAPE", "SSE", "TweedieDeviance",
    "WAPE",
)  # fmt: skip


def _restore_by_bare_name(name: str, parameters: dict[str, Any]) -> immutable.Immutable:
    return immutable.restore(f"fastobj.metrics.{name}" if name in _METRICS_OF_0_1 else f"fastobj.{name}", parameters)


def _in(module: str, *names: str) -> dict[str, str]:
    return {name: f"fastobj.{module}:{name}" for name in names}


# For each old path and name, where it is now. That is imported only when a pickle asks for it.
MOVED: dict[str, dict[str, str]] = {
    "fastobj._adapters.training": _in("_adapters.xgboost.training", "Fold", "cv", "train"),
    "fastobj._core": {},
    "fastobj._core.immutable": _in("_model.immutable", "restore"),
    "fastobj._core.zero_inflated": _in("_model.zero_inflated", "ZeroInflatedAmounts", "ZeroInflatedCounts"),
    "fastobj._immutable": {"restore": f"{__name__}:_restore_by_bare_name"},
    "fastobj._loss": _in("_losses.base", "Loss"),
    "fastobj._metric": _in("metrics._base", "Metric"),
    "fastobj._row_data": _in("_adapters.attaching", "attach"),
    "fastobj._scorer": _in("metrics._scorer", "Scorer"),
    "fastobj._tracing": {},
    "fastobj._tracing.custom": _in("_custom.values", "restore", "CustomLoss", "CustomMetric")
    | _in("_custom.decorators", "Definition", "custom_loss", "custom_metric"),
    "fastobj._tracing.jit": _in("_jit.decorator", "restore", "jit"),
}


def _found(path: str, name: str) -> Any:
    if name not in MOVED[path]:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    return pkgutil.resolve_name(MOVED[path][name])


def install() -> None:
    for path in MOVED:
        sys.modules[path] = ModuleType(path)
        vars(sys.modules[path]).update(__getattr__=partial(_found, path), __path__=[])
