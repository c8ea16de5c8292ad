"""The names that pickles of fastobj's values refer to. Programs need none of them, and none can ever be removed."""

import pkgutil
from typing import Any

# Each is imported when a pickle asks for it.
_HOMES = {
    "_adapters.xgboost.training": ["Fold"],
    "_checking.report": ["Report"],
    "_custom.decorators": ["Definition"],
    "_custom.values": [
        "restore_custom",
        "CustomClassMetric",
        "CustomDistribution",
        "CustomLoss",
        "CustomMetric",
        "CustomOutputs",
        "CustomSoftmax",
    ],
    "_jit.decorator": ["restore_jitted", "Jitted"],
    "_model.immutable": ["restore"],
    "_model.zero_inflated": ["ZeroInflatedAmounts", "ZeroInflatedCounts"],
    "metrics._scorer": ["Scorer"],
}


def __getattr__(name: str) -> Any:
    for home in (home for home, names in _HOMES.items() if name in names):
        return pkgutil.resolve_name(f"fastobj.{home}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
