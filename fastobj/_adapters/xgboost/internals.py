"""Every private name of XGBoost's that fastobj reads, and every variable of its frames. Each is checked when read."""

import importlib
import inspect
import json
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import xgboost
from xgboost.callback import CallbackContainer, EarlyStopping

from ..caller import Checked, Library, Stack, checked, wrapped_by

XGBOOST = Library("xgboost", "XGBoost", "3.5")
OWN_ENTRY_POINTS = "Use fastobj.train, fastobj.cv or fastobj's estimators"
# This module's name for each, with its module and its name there.
_NAMES = {
    "LIB": ("core", "_LIB"),
    "check_call": ("core", "_check_call"),
    "make_folds": ("training", "mknfold"),
    "as_metric_of_matrices": ("sklearn", "_metric_decorator"),
    "as_metric_of_queries": ("sklearn", "ltr_metric_decorator"),
}


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    module, theirs = _NAMES[name]
    return globals().setdefault(name, XGBOOST.attribute(importlib.import_module(f"xgboost.{module}"), theirs))


def parsed(text: str | bytearray) -> Any:
    """A booster's configuration or its model, from JSON."""
    return json.loads(text, object_hook=lambda entries: checked(entries, XGBOOST, "a booster's JSON"))


def stack_from(frame: FrameType | None) -> Stack:
    return Stack(XGBOOST, frame, OWN_ENTRY_POINTS)


# A booster, its training matrix, and its evaluation sets with their names.
BoosterWithData = tuple[xgboost.Booster, xgboost.DMatrix, Sequence[tuple[xgboost.DMatrix, str]]]


def folds_of(model: Any) -> list[BoosterWithData]:
    """The folds of the model that a callback gets in `cv`."""
    return [*map(unpacked, XGBOOST.attribute(model, "cvfolds"))]


def unpacked(fold: Any) -> BoosterWithData:
    own = checked(vars(fold), XGBOOST, "a fold")  # which makes a method of any other name
    return own["bst"], own["dtrain"], own["watchlist"]


def callbacks_of(container: CallbackContainer) -> list[Any]:
    return [*XGBOOST.attribute(container, "callbacks")]


def training_under_way(model: Any) -> tuple[list[Any], list[BoosterWithData]]:
    """For a callback's `before_training`, which is told neither: all callbacks, and the boosters with their data."""
    stack = Stack(XGBOOST, inspect.currentframe().f_back)  # type: ignore[union-attr]
    callbacks = callbacks_of(stack.variables_of("before_training")["self"])
    if not isinstance(model, xgboost.Booster):
        return callbacks, folds_of(model)
    train = stack.loop()
    return callbacks, [(model, train["dtrain"], train["evals"] or ())]


class OwnLoop:
    """XGBoost's own `train` or `cv`, from the variables of its frame."""

    def __init__(self, variables: Checked) -> None:
        # The public arguments of the call are among them.
        self.arguments, self.is_cv = variables, "nfold" in variables
        self.container: CallbackContainer = variables["callbacks_container" if self.is_cv else "cb_container"]

    @property
    def boosters(self) -> list[BoosterWithData]:
        own = self.arguments
        return [*map(unpacked, own["cvfolds"])] if self.is_cv else [(own["bst"], own["dtrain"], own["evals"] or ())]


def metric_of(container: CallbackContainer) -> Any:
    return XGBOOST.attribute(container, "metric", OWN_ENTRY_POINTS)


def put_in_place_of_metric(container: CallbackContainer, callback: Any) -> None:
    container.metric, container.callbacks = None, [callback, *callbacks_of(container)]


def container_among(stack: Stack) -> CallbackContainer | None:
    """The callbacks of the training whose round is being evaluated."""
    step = stack.find(lambda frame: frame.f_code.co_qualname.startswith(f"{CallbackContainer.__name__}."))
    return step["self"] if step else None


def is_updating(stack: Stack) -> bool:
    return stack.directly_in("update")


def is_evaluating(stack: Stack) -> bool:
    return stack.directly_in("eval_set")


def booster_and_objective(stack: Stack) -> tuple[xgboost.Booster, Any]:
    update = stack.variables_of("update")
    return update["self"], update["fobj"]


def margins_and_matrix(stack: Stack) -> tuple[Any, xgboost.DMatrix]:
    """What an estimator's wrapper got, before it called the objective on `(labels, margins)`."""
    wrapper = stack.variables_of()
    return wrapper["preds"], wrapper["dmatrix"]


class EvaluationUnderWay(NamedTuple):
    booster: xgboost.Booster
    dmatrix: xgboost.DMatrix
    metric: Any
    gives_margins: bool


def evaluation_in(stack: Stack) -> EvaluationUnderWay:
    call = stack.variables_of("eval_set")
    return EvaluationUnderWay(call["self"], call["dmat"], call["feval"], bool(call["output_margin"]))


def metrics_in(metric: Any) -> list[tuple[Any, Any]]:
    """Each metric in what `train` was given, with the wrapper that an estimator has put around it, or with itself.

    From 3.5 an estimator also makes one function of a list of them.
    """
    if not (held := wrapped_by("xgboost", metric)):
        return [] if metric is None else [(metric, metric)]
    if "custom_metrics" in held:
        return [pair for one in held["custom_metrics"] for pair in metrics_in(one)]
    return [(checked(held, XGBOOST, "an estimator's wrapper of a metric", OWN_ENTRY_POINTS)["func"], metric)]


def maker_of_matrices(estimator: Any) -> tuple[str, Any]:
    """The method that makes the matrices of an estimator's `fit`, with its name."""
    name = "_create_ltr_dmatrix" if isinstance(estimator, xgboost.XGBRanker) else "_create_dmatrix"
    return name, XGBOOST.attribute(estimator, name)


def watched_set_of(callback: EarlyStopping) -> str | None:
    return XGBOOST.attribute(callback, "data")


def best_scores_of(callback: EarlyStopping) -> dict[str, dict[str, list[Any]]]:
    """By dataset and metric."""
    return XGBOOST.attribute(callback, "best_scores")


def begin_anew(callback: EarlyStopping) -> None:
    XGBOOST.attribute(callback, "stopping_history").clear()
