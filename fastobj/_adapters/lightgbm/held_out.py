"""What LightGBM's early stopping needs to know, and to be spared."""

from collections.abc import Collection
from typing import Any

from ..._core.spread import SpreadShift
from .parameters import pop

_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
# LightGBM sorts its callbacks by `order`. Those that log and record have 10 and 20, and early stopping 30.
_BEFORE_STOPPING = 29


def first_held_out(params: dict[str, Any], callbacks: Any, train_set: Any, valid_sets: list[Any]) -> Any:
    """The first set that early stopping watches, or None."""
    stops = int(pop(dict(params), _STOPPING) or 0) > 0 or any(
        getattr(callback, "stopping_rounds", 0) > 0 for callback in callbacks or ()
    )
    return next((dataset for dataset in valid_sets if stops and dataset is not train_set), None)


class BeforeStopping:
    """Keeps each round's shift of the spread. Hides the metrics that have no direction, since any one could stop it."""

    def __init__(self, shift: SpreadShift | None, undirected: Collection[str]) -> None:
        self.order = _BEFORE_STOPPING
        self._shift, self._undirected = shift, undirected

    def __call__(self, env: Any) -> None:
        if self._shift:
            self._shift.keep(env.iteration + 1)
        results = env.evaluation_result_list
        results[:] = [result for result in results if result[1] not in self._undirected]
