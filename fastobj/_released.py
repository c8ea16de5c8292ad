"""The private modules that pickles of 0.1 to 0.3 name. Later pickles name none, so this list is complete.

A pickle imports a module by name, which first imports `fastobj`. If that module is gone, a stand-in is then found,
which has the public names.
"""

import pkgutil
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._model import immutable

_MODULES_IN = {
    "fastobj": "_adapters _checking _core _custom _dicts _immutable _jit _loss _losses _metric _model _row_data "
    "_scorer _tracing",
    "fastobj._adapters": "attaching holding_back stored_loss training xgboost xgboost.training",
    "fastobj._checking": "checks report",
    "fastobj._core": "immutable zero_inflated",
    "fastobj._custom": "decorators values",
    "fastobj._jit": "decorator",
    "fastobj._losses": "base binary deviance grouped kinked multiclass robust squared survival",
    "fastobj._model": "immutable zero_inflated",
    "fastobj._tracing": "custom jit",
    "fastobj.distributions": "_continuous _counts",
    "fastobj.metrics": "_base _classification _concordance _correlations _curves _forecasts _function _ranking "
    "_regression _scorer",
}
PATHS = {f"{package}.{module}" for package, modules in _MODULES_IN.items() for module in modules.split()}
# 0.1 stored a class's bare name. These were its metrics, whatever may take their names later.
_METRICS_OF_0_1 = (
    "Accuracy", "Brier", "F1", "GammaDeviance", "LogLoss", "MAE", "MAPE", "MarginMetric", "MCC", "MSE", "MultiLogLoss",
    "Pinball", "PoissonDeviance", "QuadraticKappa", "R2", "RMSE", "RMSLE", "RMSPE", "SMAPE", "SSE", "TweedieDeviance",
    "WAPE",
)  # fmt: skip
# Three functions were called `restore`. By the end of its module's path, this is each of the others.
_RESTORES = {
    "custom": "restore_custom",
    "values": "restore_custom",
    "jit": "restore_jitted",
    "decorator": "restore_jitted",
}


def _restore_by_bare_name(name: str, parameters: dict[str, Any]) -> immutable.Immutable:
    return immutable.restore(f"fastobj.metrics.{name}" if name in _METRICS_OF_0_1 else f"fastobj.{name}", parameters)


def _found_at(path: str, name: str) -> Any:
    """What a pickle means by this name in this module."""
    if name == "restore":
        if path == "fastobj._immutable":
            return _restore_by_bare_name
        name = _RESTORES.get(path.rpartition(".")[2], name)
    homes = map(pkgutil.resolve_name, (path.partition("._")[0], "fastobj", "fastobj.stored"))
    for home in (home for home in homes if not name.startswith("_") and hasattr(home, name)):
        return getattr(home, name)
    raise AttributeError(f"module {path!r} has no attribute {name!r}")


class _StandIns:
    """The last of Python's finders, and so asked only for a module that does not exist."""

    def find_spec(self, path: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(path, self, is_package=True) if path in PATHS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_found_at, module.__name__)


def install() -> None:
    sys.meta_path.append(_StandIns())  # type: ignore[arg-type]
