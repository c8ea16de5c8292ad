"""The ends of a round: what early stopping must be spared, and a model that stops by itself.

Each of a round's results starts with the name of its dataset, that of its metric, and the value.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

from .. import settings
from . import internals
from .parameters import pop

_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
# LightGBM sorts its callbacks by `order`. Those that log and record have 10 and 20, and early stopping 30.
_AFTER_LOGGING, _BEFORE_STOPPING = 28, 29


def stops_early(params: dict[str, Any], callbacks: Any) -> bool:
    patiences = [pop(dict(params), _STOPPING), *map(internals.patience_of, callbacks)]
    return any(int(patience or 0) > 0 for patience in patiences)


def has_unknown(callbacks: Any) -> bool:
    """Whether any is neither LightGBM's nor ours. It might end the training, and name any round as the best."""
    return any(type(callback).__module__.partition(".")[0] not in ("lightgbm", "fastobj") for callback in callbacks)


class Hook:
    """A function of LightGBM's `env`, called before each round or after it, in its place among the callbacks."""

    # A metric that it keeps for one loop, with its single metrics.
    metrics: tuple[Any, list[Any]] = None, []

    def __init__(self, call: Callable[[Any], None], order: float, *, before_iteration: bool = False) -> None:
        self._call, self.order, self.before_iteration = call, order, before_iteration

    def __call__(self, env: Any) -> None:
        self._call(env)


def hiding(undirected: Collection[str]) -> Hook:
    """Hides the metrics that have no direction from early stopping, since any one could stop it."""

    def hide(env: Any) -> None:
        results = env.evaluation_result_list
        results[:] = [result for result in results if result[1] not in undirected]

    return Hook(hide, _AFTER_LOGGING)


def awaiting_a_change() -> Hook:
    """Until a metric has changed from a value that is not NaN, early stopping takes each round for its first."""

    def begin_anew(env: Any) -> None:
        results = env.evaluation_result_list
        if env.iteration == env.begin_iteration:
            flat.clear()
            flat.update(enumerate(result[2] for result in results))
            return
        for place, value in [*flat.items()]:
            if math.isnan(value) or value == results[place][2]:
                flat[place] = results[place][2]
            else:
                del flat[place]
        for stopper in internals.stoppers_of_this_loop() if flat else ():
            found, training = (
                stopper.begin_anew(flat, results, env.iteration),
                internals.name_of_training_set(env.model),
            )
            watched = [(result[1], best) for result, best in found if result[0] != training]
            if env.iteration + 1 == env.end_iteration and watched and all(math.isnan(best) for _, best in watched):
                raise settings.never_defined(watched[0][0])

    # By their places among a round's results, the values that have not changed yet.
    flat: dict[int, float] = {}
    return Hook(begin_anew, _BEFORE_STOPPING)


def first(call: Callable[[Any], None], *, before_iteration: bool = False) -> Hook:
    return Hook(call, -math.inf, before_iteration=before_iteration)
