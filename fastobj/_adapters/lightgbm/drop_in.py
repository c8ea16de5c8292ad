"""Losses and metrics that LightGBM's own `train`, `cv` or estimators call. This module does not import LightGBM."""

import sys
import weakref
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from ..._core.description import describe
from ..._core.links import Task
from ..._losses.base import Loss
from ...metrics._base import Metric
from .. import caller, estimator_rules, settings
from . import held_out, parameters

# For each loop under way, and each metric that it was given, the metrics of its scores. They keep sorted labels.
_of_scores: dict[tuple[int, int], list[Metric]] = {}


class _Codes(NamedTuple):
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
        caller.code_of(vars(basic.Booster)["_Booster__inner_eval"]),
        (caller.code_of(engine.train), caller.code_of(engine.cv)),
        caller.code_of(sklearn.LGBMModel.fit),
        *map(caller.code_of, wrappers),
    )


def gradients(loss: Loss, *_: Any) -> None:
    """A loss stays plain, but refuses an estimator that would pass its margins off as amounts.

    LightGBM's classifier says that it gives raw scores, and its ranker needs no more.
    """
    calls = estimator_rules.needs_a_link(loss) and caller.directly(loss, _codes().objective_wrapper)
    if not calls or calls[0]["self"].func is not loss or not (fit := caller.within("lightgbm", loss, _codes().fit)):
        return
    if isinstance(fit["self"], sys.modules["lightgbm"].LGBMRegressor) or describe(loss).link.task is Task.REGRESSION:
        raise estimator_rules.lost_link(loss, "LightGBM", "fastobj.lightgbm.LGBM")


def score(metric: Metric, scores: Any, dataset: Any) -> list[tuple[str, float, bool]] | None:
    """What a booster of LightGBM's is to get from this metric: names, values and directions. None for other callers."""
    codes = _codes()
    calls = caller.directly(metric, codes.evaluate) or caller.directly(metric, codes.metric_wrapper, codes.evaluate)
    if calls is None:
        return None
    if len(calls) > 1:
        scores, dataset = calls[0]["preds"], calls[0]["dataset"]
    loop = caller.within("lightgbm", metric, *codes.loops)
    singles = settings.one_by_one([metric], None) if loop is None else _kept_for_loop(metric, loop)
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
    """Beside a custom objective LightGBM's scores are margins. Beside one of its own they are predictions."""
    objective = loop["fobj"]
    loss = getattr(objective, "func", None) if type(objective).__module__ == "lightgbm.sklearn" else objective
    singles = settings.one_by_one([metric], loss if isinstance(loss, Loss) else None)
    if objective is None:
        parameters.require_no_margins(singles)
    undirected = [single.name for single in singles if not settings.has_direction(single)]
    if undirected and held_out.stops_early(loop["params"], loop["callbacks"] or ()):
        raise ValueError(
            f"{undirected[0]} has no direction, and LightGBM would stop on it. Leave it out, or use "
            "fastobj.lightgbm.train"
        )
    return singles
