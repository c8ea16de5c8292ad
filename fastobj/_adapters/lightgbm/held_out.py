"""What LightGBM's early stopping needs to know, and to be spared."""

from collections.abc import Callable, Collection
from typing import Any

from .callbacks import name_in
from .parameters import pop

_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
# LightGBM sorts its callbacks by `order`. Those that log and record have 10 and 20, and early stopping 30.
_BEFORE_STOPPING = 29


def stops_early(params: dict[str, Any], callbacks: Any) -> bool:
    patiences = [pop(dict(params), _STOPPING), *(getattr(callback, "stopping_rounds", 0) for callback in callbacks)]
    return any(int(patience or 0) > 0 for patience in patiences)


class BeforeStopping:
    """Keeps each round's shift of the spread. Hides the metrics that have no direction, since any one could stop it."""

    def __init__(self, keep_shift: Callable[[int], None], undirected: Collection[str]) -> None:
        self.order = _BEFORE_STOPPING
        self._keep_shift, self._undirected = keep_shift, undirected

    def __call__(self, env: Any) -> None:
        self._keep_shift(env.iteration + 1)
        results = env.evaluation_result_list
        results[:] = [result for result in results if name_in(result) not in self._undirected]
