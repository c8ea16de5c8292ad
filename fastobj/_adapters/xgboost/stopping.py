"""Early stopping. XGBoost guesses its direction from a metric's name, and runs out of patience with a flat start."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xgboost
from xgboost.callback import EarlyStopping, TrainingCallback

from ...metrics._base import Metric
from ...metrics._function import name_of
from .. import settings
from . import internals


def among(callbacks: Iterable[Any]) -> list[EarlyStopping]:
    return [callback for callback in callbacks if isinstance(callback, EarlyStopping)]


def after(rounds: int | None, maximize: bool | None = None) -> list[EarlyStopping]:
    """The callback that `early_stopping_rounds=` stands for, if any."""
    return [EarlyStopping(rounds=rounds, maximize=maximize)] if rounds else []


def watched_among(evals: Any, stoppers: Sequence[EarlyStopping]) -> xgboost.DMatrix | None:
    """The evaluation set that the last of these callbacks goes by: the one that it names, or else the last."""
    wanted = stoppers and (internals.watched_set_of(stoppers[-1]) or None)
    return next((dmatrix for dmatrix, name in reversed(evals) if wanted in (name, None)), None)


def _watched_by(callback: EarlyStopping, metrics: Sequence[Any]) -> Any:
    """Ours of the name that it asks for, or with no name the last custom metric. None if there is none such."""
    if not callback.metric_name:
        return metrics[-1] if metrics else None
    ours = (one for one in metrics if isinstance(one, Metric))
    return next((one for one in ours if callback.metric_name in (one.name, one.__name__)), None)


def directions(callbacks: Iterable[Any], metrics: Sequence[Any]) -> list[tuple[EarlyStopping, bool]]:
    """Each callback that has no direction and watches one of our metrics, with that metric's."""
    watching = [(one, _watched_by(one, metrics)) for one in among(callbacks) if one.maximize is None]
    return [(one, metric.maximize) for one, metric in watching if isinstance(metric, Metric)]


def require_directions(callbacks: Iterable[Any], metrics: Sequence[Any]) -> None:
    """Refuse to stop on a plain function, unless the user has said which way is better."""
    plain = [metric for metric in metrics if not isinstance(metric, Metric)]
    for callback in among(callbacks):
        if callback.maximize is not None or not plain or isinstance(_watched_by(callback, metrics), Metric):
            continue
        if not (callback.metric_name and _is_built_in(callback.metric_name)):
            raise ValueError(
                f"early stopping watches the metric {callback.metric_name or name_of(plain[-1])}, and nothing says "
                f"whether higher is better. {settings.USE_MAKE_METRIC}, or give early stopping its maximize="
            )


def _undefined(callback: EarlyStopping) -> str | None:
    """The name of its metric, if the best score so far is NaN. In `cv` a score comes with its spread."""
    for by_metric in internals.best_scores_of(callback).values():
        for name, scores in by_metric.items():
            best = scores[-1]
            if math.isnan(best[0] if isinstance(best, tuple) else best):
                return name
    return None


def _has_not_begun(callback: EarlyStopping, log: Any) -> bool:
    """Whether its one score so far is NaN, which no other beats, or is the same as this round's."""
    for dataset, by_metric in internals.all_scores_of(callback).items():
        for name, scores in by_metric.items():
            if len(scores) == 1:
                first, now = (np.ravel(one)[0] for one in (scores[0], log.get(dataset, {}).get(name, [math.nan])[-1]))
                return math.isnan(first) or first == now
    return False


def await_a_change(stoppers: Iterable[EarlyStopping], log: Any) -> None:
    """Before they see a round. Until its metric has changed, each takes every round for the first."""
    for callback in stoppers:
        if _has_not_begun(callback, log):
            internals.all_scores_of(callback).clear()


class AwaitingAChange(TrainingCallback):
    """It comes first among the callbacks of a training that has one of our metrics, and no steering."""

    def __init__(self, stoppers: Sequence[EarlyStopping]) -> None:
        self._stoppers = stoppers

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        await_a_change(self._stoppers, evals_log)
        return False


def require_a_score(callbacks: Iterable[Any]) -> None:
    """Raise if the last round has left a callback with no score but NaN."""
    for name in filter(None, map(_undefined, among(callbacks))):
        raise settings.never_defined(name)


def _is_built_in(name: str) -> bool:
    # A booster needs a count of features, and does not keep its matrices alive.
    one_cell = xgboost.DMatrix([[0.0]])
    try:
        xgboost.Booster({"eval_metric": name}, [one_cell]).save_config()
    except xgboost.core.XGBoostError:
        return False
    return True


class _Attributes(dict[str, str]):
    """Stands in for the booster in which early stopping names its best round."""

    set_attr = dict.update


def best_after(stoppers: Sequence[EarlyStopping], epoch: int, log: Any) -> dict[str, str]:
    """What they name once they have seen this round, if it is their best. They come after the user's callbacks."""
    found = _Attributes()
    for stopper in stoppers:
        EarlyStopping.after_iteration(copy.deepcopy(stopper), found, epoch, log)  # type: ignore[arg-type]
    return found
