"""Losses and metrics that LightGBM's own `train`, `cv` or estimators call. This module does not import LightGBM."""

import bisect
import sys
import weakref
from functools import cache
from operator import attrgetter
from types import CodeType
from typing import Any, NamedTuple

from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.links import Task
from ..._model.objective import Pair
from ...metrics._base import Metric
from .. import caller, estimator_rules, settings
from . import held_out, parameters

# For each loop under way, and each metric that it was given, the metrics of its scores. They keep sorted labels.
_of_scores: dict[tuple[int, int], list[Metric]] = {}


class _Codes(NamedTuple):
    update: CodeType
    evaluate: CodeType
    loops: tuple[CodeType, CodeType]
    fit: CodeType
    # The estimators' wrappers of a callback of `(labels, scores)`.
    objective_wrapper: CodeType
    metric_wrapper: CodeType


@cache
def _codes() -> _Codes:
    engine, basic, sklearn = (sys.modules[f"lightgbm.{name}"] for name in ("engine", "basic", "sklearn"))
    wrappers = (vars(sklearn)[name].__call__ for name in ("_ObjectiveFunctionWrapper", "_EvalFunctionWrapper"))
    return _Codes(
        caller.code_of(basic.Booster.update),
        caller.code_of(vars(basic.Booster)["_Booster__inner_eval"]),
        (caller.code_of(engine.train), caller.code_of(engine.cv)),
        caller.code_of(sklearn.LGBMModel.fit),
        *map(caller.code_of, wrappers),
    )


def gradients(loss: Loss, scores: Any, _: Any) -> Pair | None:
    """What LightGBM's own training is to get from this loss. None for any other caller."""
    codes = _codes()
    loop, update = caller.within("lightgbm", loss, *codes.loops), caller.within("lightgbm", loss, codes.update)
    if update is None and caller.within("lightgbm", loss, codes.evaluate):
        raise settings.misplaced_loss(loss)
    if loop is None or update is None:
        return None
    in_estimator = caller.directly(loss, codes.objective_wrapper)
    if (in_estimator[0]["self"].func if in_estimator else loop["fobj"]) is not loss:
        return None
    from .joining import JoinedLoop  # which imports LightGBM

    joined = next(iter(loop["callbacks_after_iter"]), None)
    if not isinstance(joined, JoinedLoop):
        if fit := caller.within("lightgbm", loss, codes.fit):
            _require_no_link(loss, fit["self"])
        joined = JoinedLoop(loss, loop)
    return joined.gradients(update["self"], in_estimator[0]["preds"] if in_estimator else scores)


def _require_no_link(loss: Loss, estimator: Any) -> None:
    """Beside a custom objective an estimator predicts margins, and a classifier does so in place of classes."""
    lightgbm = sys.modules["lightgbm"]
    is_ranked = isinstance(estimator, lightgbm.LGBMRanker) and describe(loss).link.task is Task.BINARY
    if estimator_rules.needs_a_link(loss) and not is_ranked:
        raise estimator_rules.lost_link(loss, "LightGBM", "fastobj.lightgbm.LGBM")
    if isinstance(estimator, lightgbm.LGBMClassifier):
        estimator_rules.require_task(loss, "fastobj.lightgbm.LGBM", "Classifier")


def score(metric: Metric, scores: Any, dataset: Any) -> list[tuple[str, float, bool]] | None:
    """What a booster of LightGBM's is to get from this metric: names, values and directions. None for other callers."""
    codes = _codes()
    calls = caller.directly(metric, codes.evaluate) or caller.directly(metric, codes.metric_wrapper, codes.evaluate)
    if calls is None:
        if caller.within("lightgbm", metric, codes.update):
            settings.require_objective(metric)
        return None
    if calls[-1]["data_idx"] == 0 and parameters.drops_trees(calls[-1]["self"].params):
        raise ValueError(
            f"{metric}: to show a metric the training set, dart drops trees, and after the last round the model stays "
            "without them. Leave that set out of the evaluation, or use fastobj.lightgbm.train"
        )
    if len(calls) > 1:
        scores, dataset = calls[0]["preds"], calls[0]["dataset"]
    loop = caller.within("lightgbm", metric, *codes.loops)
    singles = settings.as_single_metrics([metric], None) if loop is None else _kept_for_loop(metric, loop)
    return [(*single(scores, dataset), single.maximize) for single in singles]


def _kept_for_loop(metric: Metric, loop: caller.Variables) -> list[Any]:
    # The loop makes this set for itself, so it ends with the training, as a booster does not.
    callbacks = loop["callbacks_set"]
    key = id(callbacks), id(metric)
    if key not in _of_scores:
        _of_scores[key] = _for_loop(metric, loop)
        weakref.finalize(callbacks, _of_scores.pop, key)
    return _of_scores[key]


def _for_loop(metric: Metric, loop: caller.Variables) -> list[Metric]:
    """Beside a loss of ours the steering calls the metrics. This is for a built-in objective or a plain callback."""
    singles = settings.as_single_metrics([metric], None)
    if loop["fobj"] is None:
        parameters.require_no_margins(singles)
    undirected = [single.name for single in singles if not settings.has_direction(single)]
    if undirected and held_out.stops_early(loop["params"], loop["callbacks"] or ()):
        raise ValueError(
            f"{undirected[0]} has no direction, and LightGBM would stop on it. Leave it out, or use "
            "fastobj.lightgbm.train"
        )
    bisect.insort(loop["callbacks_after_iter"], held_out.passing_over_undefined(), key=attrgetter("order"))
    return singles
