"""What the adapters provide to the layers below them, which may not import them.

`fastobj/__init__.py` connects them, so they are in place before any loss exists.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fastobj_kernels.runtime.threads import Team

from ._data.rows import RowsOf


class XGBoostHooks(NamedTuple):
    """What losses and metrics ask of XGBoost."""

    # `Loss.params`: (loss, dtrain, xgb_model) -> parameters.
    parameters: Callable[[Any, Any, Any], dict[str, Any]]
    # Whether its deviances mix the gradient's two terms as their Hessian, and its softmax takes |g|.
    bounded_hessians: bool
    # What its Poisson objective adds to the margin in the Hessian, if it does not mix. LightGBM's adds the same.
    poisson_step: float
    # Whether a built-in survival objective's high scores are risks. None for any other objective.
    is_risk: Callable[[Any], bool | None]
    # The threads that it uses when it is given no number, if the user has set that.
    default_threads: Callable[[], int | None]
    # Its team, on the user's word that it trains on so many threads. None if that cannot be used.
    presumed_team: Callable[[int], Team | None]


class DropInHooks(NamedTuple):
    """The hooks for calls that come straight from a library's own training.

    Each takes the loss or metric and the call's first two arguments. It gives the result in that library's form, or
    None if the plain call is right.
    """

    gradients: Callable[[Any, Any, Any], Any]
    score: Callable[[Any, Any, Any], Any]


xgboost: XGBoostHooks
drop_in: DropInHooks
# The name of the link that a booster of either library applies.
link_of_booster: Callable[[Any], str]
# By the module and name of the dataset's class. An optional library is then never imported to find out.
_readers: dict[tuple[str, str], RowsOf] = {}


def connect(
    hooks: XGBoostHooks, callers: DropInHooks, readers: Mapping[tuple[str, str], RowsOf], link_of: Callable[[Any], str]
) -> None:
    global xgboost, drop_in, link_of_booster
    xgboost, drop_in, link_of_booster = hooks, callers, link_of
    _readers.update(readers)


def rows_of(value: Any) -> RowsOf | None:
    """The function that reads this value, if it is a library's dataset."""
    for (module, name), read in _readers.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return read
    return None
