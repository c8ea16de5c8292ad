"""Losses and metrics that LightGBM's own `train`, `cv` or estimators call. This module does not import LightGBM."""

import bisect
import sys
from operator import attrgetter
from typing import Any

from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.links import Task
from ..._model.objective import Pair
from ...metrics._base import Metric
from .. import estimator_rules, settings
from ..caller import Checked, Stack
from . import held_out, internals, parameters, team


def gradients(loss: Loss, stack: Stack, scores: Any, dataset: Any) -> Pair | None:
    """What LightGBM's own training is to get from this loss. None for any other caller."""
    if (loop := stack.loop_calling(loss)) is None:
        return None
    from .joining import JoinedLoop  # which imports LightGBM

    booster = internals.updated_booster(stack)
    if in_estimator := dataset is not booster.train_set:
        scores, _ = internals.scores_and_dataset(stack)
    joined = next(iter(internals.callbacks_after_round(loop)), None)
    if not isinstance(joined, JoinedLoop):
        if in_estimator:
            _require_no_link(loss, internals.fitted_estimator(stack))
        # A wrapper around `Booster.update` has to see every round.
        joined = JoinedLoop(loss, loop, takes_updates=stack.is_called_by_loop())
    return joined.gradients_for(booster, scores)


def _require_no_link(loss: Loss, estimator: Any) -> None:
    """Beside a custom objective an estimator predicts margins, and a classifier does so in place of classes."""
    lightgbm = sys.modules["lightgbm"]
    is_ranked = isinstance(estimator, lightgbm.LGBMRanker) and describe(loss).link.task is Task.BINARY
    if estimator_rules.needs_a_link(loss) and not is_ranked:
        raise estimator_rules.lost_link(loss, "LightGBM", "fastobj.lightgbm.LGBM")
    if isinstance(estimator, lightgbm.LGBMClassifier):
        estimator_rules.require_task(loss, "fastobj.lightgbm.LGBM", "Classifier")


def score(metric: Metric, stack: Stack, scores: Any, dataset: Any) -> list[tuple[str, float, bool]] | None:
    """What a booster of LightGBM's is to get from this metric: names, values and directions. None for other callers."""
    if (loop := stack.loop_calling(metric)) is None and not stack.is_evaluating():
        return None
    booster, number_of_set = internals.evaluation_in(stack)
    if number_of_set == 0 and parameters.drops_trees(booster.params):
        raise ValueError(
            f"{metric}: to show a metric the training set, dart drops trees, and after the last round the model stays "
            "without them. Leave that set out of the evaluation, or use fastobj.lightgbm.train"
        )
    if not isinstance(dataset, sys.modules["lightgbm"].Dataset):
        scores, dataset = internals.scores_and_dataset(stack)
    singles = settings.as_single_metrics([metric], None) if loop is None else _kept_in(loop, metric)
    with team.on_threads_of(booster.params):
        return [(*single(scores, dataset), single.maximize) for single in singles]


def _kept_in(loop: Checked, metric: Metric) -> list[Any]:
    """The single metrics, which keep sorted labels. A callback of the loop holds them, and so they end with it."""
    for callback in internals.callbacks_after_round(loop):
        if isinstance(callback, held_out.Hook) and callback.metrics[0] is metric:
            return callback.metrics[1]
    singles = settings.as_single_metrics([metric], None)
    if internals.custom_objective(loop) is None:
        parameters.require_no_margins(singles)
    undirected = [single.name for single in singles if not settings.has_direction(single)]
    if undirected and held_out.stops_early(loop["params"], loop["callbacks"] or ()):
        raise ValueError(
            f"{undirected[0]} has no direction, and LightGBM would stop on it. Leave it out, or use "
            "fastobj.lightgbm.train"
        )
    hook = held_out.awaiting_a_change()
    hook.metrics = metric, singles
    bisect.insort(internals.callbacks_after_round(loop), hook, key=attrgetter("order"))
    return singles
