"""Every private name of XGBoost's that fastobj reads, and every variable of its frames. Each is checked when read."""

import importlib
import json
import sys
from collections.abc import Sequence
from typing import Any

import xgboost
from xgboost.callback import CallbackContainer

from ..caller import Checked, Library, Stack, reading, wrapped_by

XGBOOST = Library("xgboost", "XGBoost", "3.5", "Use fastobj.train, fastobj.cv or fastobj's estimators", "eval_set")
# A booster, its training matrix, and its evaluation sets with their names.
BoosterWithData = tuple[xgboost.Booster, xgboost.DMatrix, Sequence[tuple[xgboost.DMatrix, str]]]

# This module's name for each, with its module and its name there.
_NAMES = {
    "LIB": ("core", "_LIB"),
    "check_call": ("core", "_check_call"),
    "make_folds": ("training", "mknfold"),
    "as_metric_of_matrices": ("sklearn", "_metric_decorator"),
    "as_metric_of_queries": ("sklearn", "ltr_metric_decorator"),
}
# Of a loop's container of callbacks.
callbacks_of, metric_of = XGBOOST.getter("callbacks"), XGBOOST.getter("metric", XGBOOST.use_ours)
# Of an `EarlyStopping`. Its scores are by dataset and metric.
watched_set_of, best_scores_of, all_scores_of = map(XGBOOST.getter, ("data", "best_scores", "stopping_history"))

booster_and_objective = reading("update", "self", "fobj")
# What an estimator's wrapper got, before it called the objective on `(labels, margins)`.
margins_and_matrix = reading(None, "preds", "dmatrix")
# The booster, the matrix, the metric, and whether that is given margins.
evaluation_in = reading(XGBOOST.evaluation, "self", "dmat", "feval", "output_margin")


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    module, theirs = _NAMES[name]
    return globals().setdefault(name, XGBOOST.attribute(importlib.import_module(f"xgboost.{module}"), theirs))


def parsed(text: str | bytearray) -> Any:
    """A booster's configuration or its model, from JSON."""
    return json.loads(text, object_hook=lambda entries: XGBOOST.checked(entries, "a booster's JSON"))


def folds_of(model: Any) -> list[BoosterWithData]:
    """The folds of the model that a callback gets in `cv`."""
    return [*map(unpacked, XGBOOST.attribute(model, "cvfolds"))]


def unpacked(fold: Any) -> BoosterWithData:
    own = XGBOOST.checked(vars(fold), "a fold")  # which makes a method of any other name
    return own["bst"], own["dtrain"], own["watchlist"]


def training_under_way(model: Any) -> tuple[list[Any], list[BoosterWithData], Any]:
    """All callbacks, the boosters with their data, and any model to continue. `before_training` is told none."""
    stack = Stack(XGBOOST, sys._getframe(1))
    callbacks = callbacks_of(stack.variables_of("before_training")["self"])
    if not isinstance(model, xgboost.Booster):
        return callbacks, folds_of(model), None
    train = stack.loop()
    return callbacks, [(model, train["dtrain"], train["evals"] or ())], train["xgb_model"]


def container_of(loop: Checked) -> CallbackContainer:
    """The callbacks among the variables of `train` or `cv`. Other modules read only the public arguments there."""
    return loop["callbacks_container" if "nfold" in loop else "cb_container"]


def boosters_of(loop: Checked) -> list[BoosterWithData]:
    if "nfold" in loop:
        return [*map(unpacked, loop["cvfolds"])]
    return [(loop["bst"], loop["dtrain"], loop["evals"] or ())]


def put_in_place_of_metric(container: CallbackContainer, callback: Any) -> None:
    container.metric = None
    put_first(container, callback)


def put_first(container: CallbackContainer, callback: Any) -> None:
    container.callbacks = [callback, *callbacks_of(container)]


def container_among(stack: Stack) -> CallbackContainer | None:
    """The callbacks of the training whose round is being evaluated."""
    step = stack.find(lambda frame: frame.f_code.co_qualname.startswith(f"{CallbackContainer.__name__}."))
    return step["self"] if step else None


def metrics_in(metric: Any) -> list[tuple[Any, Any]]:
    """Each metric in what `train` was given, with the wrapper that an estimator has put around it, or with itself.

    From 3.5 an estimator also makes one function of a list of them.
    """
    if not (held := wrapped_by("xgboost", metric)):
        return [] if metric is None else [(metric, metric)]
    if "custom_metrics" in held:
        return [pair for one in held["custom_metrics"] for pair in metrics_in(one)]
    return [(XGBOOST.checked(held, "an estimator's wrapper of a metric", XGBOOST.use_ours)["func"], metric)]


def maker_of_matrices(estimator: Any) -> tuple[str, Any]:
    """The method that makes the matrices of an estimator's `fit`, with its name."""
    name = "_create_ltr_dmatrix" if isinstance(estimator, xgboost.XGBRanker) else "_create_dmatrix"
    return name, XGBOOST.attribute(estimator, name)


def last_look_at_parameters(estimator: Any) -> tuple[str, Any]:
    """The method of an estimator's `fit` that returns the parameters to train with, with its name."""
    return "_configure_fit", XGBOOST.attribute(estimator, "_configure_fit")
