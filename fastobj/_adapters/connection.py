"""Hands the layers below what they need of each library."""

import importlib
import sys
from functools import cache
from typing import Any

from .. import _libraries
from .._losses.base import Loss
from ..metrics._base import Metric
from . import caller
from .lightgbm import datasets as lightgbm_datasets
from .xgboost import carriers, team, versions
from .xgboost import datasets as xgboost_datasets

_LIBRARIES = ("xgboost", "lightgbm")


@cache
def _drop_in_for(library: str) -> Any:
    return importlib.import_module(f".{library}.drop_in", __package__)


def _gradients(loss: Loss, first: Any, second: Any) -> Any:
    frame = sys._getframe(2)  # the caller of the loss
    library = caller.nearest_library(frame, _LIBRARIES)
    return library and _drop_in_for(library).gradients(loss, frame, first, second)


def _score(metric: Metric, first: Any, second: Any) -> Any:
    frame = sys._getframe(2)
    library = caller.package_of(frame)
    return _drop_in_for(library).score(metric, frame, first, second) if library in _LIBRARIES else None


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
