"""Every private name of LightGBM's that fastobj reads, and every variable of its frames. Each is checked when read.

This module does not import LightGBM, which is an extra.
"""

import copy
import ctypes
import dataclasses
import sys
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from ..caller import Checked, Library, Stack, reading, wrapped_by

_USE_OURS = "Use fastobj.lightgbm.train, or the cv or the estimators of that module"
LIGHTGBM = Library("lightgbm", "LightGBM", "4.7", _USE_OURS, "__inner_eval")
# The objective that an estimator's `predict` goes by.
OBJECTIVE = "_objective"
_HAS_NO_OBJECTIVE = "_Booster__set_objective_to_none"

# Of the variables of `train` or `cv`. Beside a built-in objective the second is None.
callbacks_after_round, custom_objective = itemgetter("callbacks_after_iter"), itemgetter("fobj")
callbacks_before_round = itemgetter("callbacks_before_iter")
# Of a Dataset: how often its labels, weights or groups have been set.
version_of = LIGHTGBM.getter("version")
n_classes_of = LIGHTGBM.getter("_n_classes")
updated_booster, fitted_estimator = reading("update", "self"), reading("fit", "self")
# What an estimator's wrapper got, before it called the objective or the metric on `(labels, scores)`.
scores_and_dataset = reading(None, "preds", "dataset")
# The booster that is being evaluated, and the number of the dataset, which is 0 for its training set.
evaluation_in = reading(LIGHTGBM.evaluation, "self", "data_idx")


class WithOwnParameters:
    """A base for our estimators, whose `_parameters` changes those that LightGBM makes for "fit" or "predict"."""

    _parameters: Any

    def _process_params(self, stage: str) -> dict[str, Any]:
        return self._parameters(super()._process_params(stage), stage)  # type: ignore[misc]


def objective_of(estimator: Any) -> Any:
    LIGHTGBM.attribute(sys.modules["lightgbm"].LGBMModel, "_process_params")
    return LIGHTGBM.attribute(estimator, OBJECTIVE)


def set_objective(estimator: Any, objective: Any) -> None:
    objective_of(estimator)
    setattr(estimator, OBJECTIVE, objective)


def as_metric_of_datasets(metric: Any) -> Any:
    return LIGHTGBM.attribute(sys.modules["lightgbm.sklearn"], "_EvalFunctionWrapper")(metric)


def inside_wrapper(metric: Any) -> Any:
    """The metric without the wrapper that an estimator has put around it, if there is one."""
    held = wrapped_by("lightgbm", metric)
    return LIGHTGBM.checked(held, "an estimator's wrapper of a metric", _USE_OURS)["func"] if held else metric


def is_cv(model: Any) -> bool:
    return isinstance(model, sys.modules["lightgbm"].CVBooster)


def boosters_in(model: Any) -> list[Any]:
    """A callback's model is one booster, or those of all folds."""
    return model.boosters if is_cv(model) else [model]


def name_of_training_set(model: Any) -> str:
    return "train" if is_cv(model) else LIGHTGBM.attribute(model, "_train_data_name")


def declare_no_objective(booster: Any) -> None:
    """LightGBM would otherwise reset its parameters to say so. That fails if no feature can be split on."""
    LIGHTGBM.attribute(booster, _HAS_NO_OBJECTIVE)
    setattr(booster, _HAS_NO_OBJECTIVE, True)


def model_of(loop: Checked) -> Any:
    """The model among the variables of `train` or `cv`. Other modules read only the public arguments there."""
    return loop["cvbooster" if "nfold" in loop else "booster"]


def _stopper_class() -> type:
    return type(sys.modules["lightgbm"].early_stopping(1))


def is_stopper(callback: Any) -> bool:
    return isinstance(callback, _stopper_class())


def patience_of(callback: Any) -> int:
    """The rounds that a callback waits before it stops early. It is 0 for any other callback."""
    if is_stopper(callback):
        return LIGHTGBM.attribute(callback, "stopping_rounds")
    return getattr(callback, "stopping_rounds", 0)


def stoppers_of_this_loop() -> list["Stopper"]:
    """The callbacks that stop the calling loop early, with any that LightGBM has made from its parameters."""
    callbacks = Stack(LIGHTGBM, sys._getframe(1)).loop()["callbacks_set"]
    return [Stopper(one) for one in callbacks if is_stopper(one)]


class Stopper:
    """A callback that stops early. It has a best score for each of a round's results."""

    def __init__(self, callback: Any) -> None:
        self._callback = callback

    def _get(self, name: str) -> Any:
        return LIGHTGBM.attribute(self._callback, name)

    def begin_anew(self, places: Iterable[int], results: list[Any], iteration: int) -> list[tuple[Any, float]]:
        """Take this round for the best of the results at these places. It returns the watched ones with their best."""
        if not self._get("enabled"):
            return []
        scores, rounds, lists = map(self._get, ("best_score", "best_iter", "best_score_list"))
        for place in places:
            scores[place], rounds[place], lists[place] = results[place][2], iteration, results
        only = self._get("first_metric") if self._get("first_metric_only") else None
        return [(result, best) for result, best in zip(results, scores, strict=True) if only in (None, result[1])]

    def best_if_last(self, env: Any) -> int | None:
        """The round that it would choose if this one were the last. It comes after the user's callbacks."""
        twin = copy.deepcopy(self._callback)
        twin.verbose = False
        try:
            twin(dataclasses.replace(env, end_iteration=env.iteration + 1))
        except sys.modules["lightgbm"].callback.EarlyStopException as stop:
            return stop.best_iteration + 1
        return None


def compiled_library() -> Any:
    return LIGHTGBM.attribute(sys.modules["lightgbm.basic"], "_LIB")


def fetch_training_scores(booster: Any, scores: Any) -> None:
    """Fill the array that the booster has just given its objective."""
    handle, address = LIGHTGBM.attribute(booster, "_handle"), ctypes.c_void_p(scores.ctypes.data)
    if compiled_library().LGBM_BoosterGetPredict(handle, 0, ctypes.byref(ctypes.c_int64()), address):
        raise LIGHTGBM.changed("it has not given the scores of the training set")
