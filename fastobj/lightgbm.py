"""Training with LightGBM."""

import importlib
from typing import TYPE_CHECKING, Any

try:
    import lightgbm
except ImportError as error:
    raise ImportError(f'fastobj.lightgbm needs its extra: pip install "fastobj[lightgbm]" ({error})') from error

from ._adapters import settings
from ._adapters.lightgbm import parameters
from ._adapters.lightgbm.folds import ByFold, WholeQueries, finish_folds, with_its_columns
from ._adapters.lightgbm.held_out import has_unknown
from ._adapters.lightgbm.steering import LightGBMSteering
from ._adapters.warning import warn
from ._model.description import describe
from ._model.links import Task

if TYPE_CHECKING:
    from ._adapters.lightgbm.estimators import LGBMClassifier, LGBMRanker, LGBMRegressor

__all__ = ["LGBMClassifier", "LGBMRanker", "LGBMRegressor", "cv", "train"]


def __getattr__(name: str) -> Any:
    """The estimators need a second extra, so they are imported on first use."""
    if name in __all__:
        return getattr(importlib.import_module("._adapters.lightgbm.estimators", __package__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})


def train(
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    valid_sets: Any = None,
    valid_names: Any = None,
    feval: Any = None,
    init_model: Any = None,
    keep_training_booster: bool = False,
    callbacks: Any = None,
    *,
    obj: Any = None,
    custom_metric: Any = None,
) -> lightgbm.Booster:
    """`lightgbm.train`, giving a model whose `predict` includes the loss's start value and link.

    The loss is `obj`, or `params["objective"]`. `feval` and `custom_metric` each take one metric or a list;
    with none, and no `metric` in the parameters, the loss is the metric.
    """
    metrics = settings.as_list(feval) + settings.as_list(custom_metric)
    steering = LightGBMSteering(params, obj, metrics, _labels_of(train_set), init_model)
    if steering.loss and keep_training_booster:
        raise ValueError("keep_training_booster is not supported with a fastobj loss. Continue with init_model=")
    with steering.callbacks(callbacks) as steered:
        steering.hold_out(settings.as_list(valid_sets), callbacks, train_set)
        # LightGBM would write the model out and read it in again, which finishing it does too.
        booster = lightgbm.train(
            steering.params, train_set, num_boost_round, valid_sets, valid_names,
            feval=steering.evaluate if steering.metrics else None, init_model=init_model,
            keep_training_booster=keep_training_booster or steering.loss is not None, callbacks=steered,
        )  # fmt: skip
    if verdict := steering.finish(booster, ends_at_best=True, is_wanted=not keep_training_booster):
        warn(verdict)
    return booster


def cv(
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool | None = None,
    shuffle: bool = True,
    metrics: Any = None,
    feval: Any = None,
    init_model: Any = None,
    fpreproc: Any = None,
    seed: int = 0,
    callbacks: Any = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
    *,
    obj: Any = None,
    custom_metric: Any = None,
) -> dict[str, Any]:
    """`lightgbm.cv`, set up as `train` is. Each fold has its own start value and its own rows' attached data.

    No fold splits a query: a group of the Dataset, or one that a loss of groups or a ranking metric names.
    By default folds are stratified, as in LightGBM, unless there are queries or the loss predicts amounts.
    """
    params, labels = dict(params), _labels_of(train_set)
    if metrics is not None:
        parameters.pop(params, parameters.METRIC)
        params["metric"] = metrics

    def steer(params: dict[str, Any]) -> LightGBMSteering:
        functions = settings.as_list(feval) + settings.as_list(custom_metric)
        return LightGBMSteering(params, obj, functions, labels, init_model)

    steering, by_fold = steer(params), ByFold()
    loss, queries = steering.loss, steering.reads.groups(only_queries=True)
    has_objective = steering.has_own_objective
    if queries or (has_objective and getattr(train_set, "group", None) is not None):
        options = {"folds": folds, "stratified": stratified, "shuffle": shuffle, "seed": seed}
        folds = WholeQueries(train_set, queries, nfold, options)
    elif stratified is None:
        stratified = loss is None or describe(loss).link.task is not Task.REGRESSION

    def prepare_fold(training: Any, test: Any, _: Any) -> tuple[Any, Any, dict[str, Any]]:
        """`fpreproc` may give each fold its own parameters, such as `scale_pos_weight`."""
        training, test = with_its_columns(training, train_set), with_its_columns(test, train_set)
        training, test, own = fpreproc(training, test, dict(params)) if fpreproc else (training, test, params)
        fold = steer(own)
        fold.hold_out((), callbacks)
        steering.folds.append(fold)
        by_fold.add(fold, training, test)
        return training, test, fold.params | ({"objective": "none"} if has_objective else {})

    with steering.callbacks(callbacks) as steered:
        results: dict[str, Any] = lightgbm.cv(
            steering.params | ({"objective": by_fold.objective()} if has_objective else {}),
            train_set, num_boost_round, folds, nfold, bool(stratified), shuffle,
            feval=by_fold.evaluate if steering.metrics else None, init_model=init_model, fpreproc=prepare_fold,
            seed=seed, callbacks=steered, eval_train_metric=eval_train_metric, return_cvbooster=True,
        )  # fmt: skip
    model = results["cvbooster"] if return_cvbooster else results.pop("cvbooster")
    finish_folds(steering, model, are_wanted=return_cvbooster or has_unknown(callbacks or ()))
    return results


def _labels_of(train_set: Any) -> Any:
    """The labels, or None if they are yet to be read from a file. LightGBM itself refuses what is no Dataset."""
    return getattr(train_set, "label", None)
