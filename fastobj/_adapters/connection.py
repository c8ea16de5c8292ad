"""Hands the layers below what they need of each library."""

import importlib
import sys
from functools import cache
from typing import Any

from .. import _libraries
from .._losses.base import Loss
from ..metrics._base import Metric
from . import caller, settings
from .lightgbm import datasets as lightgbm_datasets
from .lightgbm.internals import LIGHTGBM
from .xgboost import carriers, team, versions
from .xgboost import datasets as xgboost_datasets
from .xgboost.internals import XGBOOST

_LIBRARIES = {library.package: library for library in (XGBOOST, LIGHTGBM)}


@cache
def _drop_in_for(library: caller.Library) -> Any:
    return importlib.import_module(f".{library.package}.drop_in", __package__)


def _gradients(loss: Loss, first: Any, second: Any) -> Any:
    if (stack := caller.in_nearest_of(_LIBRARIES, sys._getframe(2))) is None:  # from the caller of the loss
        return None
    if stack.is_evaluating():
        raise TypeError(f"{loss} is a loss, and was called as a metric. Write {loss}.metric()")
    return _drop_in_for(stack.library).gradients(loss, stack, first, second)


def _score(metric: Metric, first: Any, second: Any) -> Any:
    frame = sys._getframe(2)
    if (library := _LIBRARIES.get(caller.package_of(frame))) is None:
        return None
    stack = caller.Stack(library, frame, library.use_ours)
    if stack.is_updating():
        settings.require_objective(metric)
    return _drop_in_for(library).score(metric, stack, first, second)


def _link_of_booster(booster: Any) -> str:
    if hasattr(booster, "save_config"):
        return carriers.link_of_model(booster)
    from .lightgbm import model_text, parameters  # which XGBoost's users never need

    return parameters.link_of(model_text.objective_of(booster.model_to_string(num_iteration=1))) or "identity"


def connect() -> None:
    hooks = _libraries.XGBoostHooks(
        parameters=carriers.parameters,
        bounded_hessians=versions.BOUNDED_HESSIANS,
        poisson_step=versions.POISSON_STEP,
        is_risk=carriers.is_risk,
        default_threads=team.default_threads,
        presumed_team=team.presumed_team,
    )
    readers = {("xgboost", "DMatrix"): xgboost_datasets.rows_of, ("lightgbm", "Dataset"): lightgbm_datasets.rows_of}
    _libraries.connect(hooks, _libraries.DropInHooks(_gradients, _score), readers, _link_of_booster)
