"""The ends of a round: what early stopping must be spared, and a model that stops by itself.

Each of a round's results starts with the name of its dataset, that of its metric, and the value.
"""

import math
import sys
from collections.abc import Callable, Collection
from typing import Any

from .. import caller, settings
from .parameters import pop

_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
# LightGBM sorts its callbacks by `order`. Those that log and record have 10 and 20, and early stopping 30.
_AFTER_LOGGING, _BEFORE_STOPPING = 28, 29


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
        results[:] = [result for result in results if result[1] not in undirected]

    return Hook(hide, _AFTER_LOGGING)


def passing_over_undefined() -> Hook:
    """No score beats NaN. So while a metric has been nothing else, early stopping takes each round for the first."""

    def pass_over(env: Any) -> None:
        if env.iteration == env.begin_iteration:  # a callback may still hold the scores of an earlier training
            engine = sys.modules["lightgbm.engine"]
            loop = caller.nearest(caller.code_of(engine.train), caller.code_of(engine.cv))
            stoppers[:] = [one for one in loop["callbacks_set"] if hasattr(one, "best_score_list")]
            return
        for stopper in (one for one in stoppers if one.enabled):
            _begin_anew(stopper, env)

    stoppers: list[Any] = []
    return Hook(pass_over, _BEFORE_STOPPING)


def _begin_anew(stopper: Any, env: Any) -> None:
    training, results = vars(env.model).get("_train_data_name", "train"), env.evaluation_result_list
    for index, (result, best) in enumerate(zip(results, stopper.best_score, strict=True)):
        if math.isnan(best):
            stopper.best_score[index], stopper.best_iter[index] = result[2], env.iteration
            stopper.best_score_list[index] = results
    watched = [
        (result[1], best)
        for result, best in zip(results, stopper.best_score, strict=True)
        if result[0] != training and (result[1] == stopper.first_metric or not stopper.first_metric_only)
    ]
    if env.iteration + 1 == env.end_iteration and watched and all(math.isnan(best) for _, best in watched):
        raise settings.never_defined(watched[0][0])


def first(call: Callable[[Any], None], *, before_iteration: bool = False) -> Hook:
    return Hook(call, -math.inf, before_iteration=before_iteration)
