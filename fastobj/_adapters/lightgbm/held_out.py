"""The ends of a round: what early stopping must be spared, and a model that stops by itself."""

import math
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


def has_unknown(callbacks: Any) -> bool:
    """Whether any is neither LightGBM's nor ours. It might end the training, and name any round as the best."""
    return any(type(callback).__module__.partition(".")[0] not in ("lightgbm", "fastobj") for callback in callbacks)


class Hook:
    """A function of LightGBM's `env`, called before each round or after it, in its place among the callbacks."""

    def __init__(self, call: Callable[[Any], None], order: float, *, before_iteration: bool = False) -> None:
        self._call, self.order, self.before_iteration = call, order, before_iteration

    def __call__(self, env: Any) -> None:
        self._call(env)


def hiding(undirected: Collection[str]) -> Hook:
    """Hides the metrics that have no direction from early stopping, since any one could stop it."""

    def hide(env: Any) -> None:
        results = env.evaluation_result_list
        results[:] = [result for result in results if name_in(result) not in undirected]

    return Hook(hide, _BEFORE_STOPPING)


def first(call: Callable[[Any], None], *, before_iteration: bool = False) -> Hook:
    return Hook(call, -math.inf, before_iteration=before_iteration)
