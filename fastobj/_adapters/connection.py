"""Hands the layers below what they need of each library."""

from typing import Any

from .._core import libraries
from .._losses.base import Loss
from ..metrics._base import Metric
from . import caller
from .lightgbm import datasets as lightgbm_datasets
from .lightgbm import drop_in as lightgbm_drop_in
from .xgboost import carriers, team, versions
from .xgboost import datasets as xgboost_datasets
from .xgboost import drop_in as xgboost_drop_in

_DROP_INS = {"xgboost": xgboost_drop_in, "lightgbm": lightgbm_drop_in}


def _gradients(loss: Loss, first: Any, second: Any) -> Any:
    adapter = _DROP_INS.get(caller.library_of(loss))
    return adapter and adapter.gradients(loss, first, second)


def _score(metric: Metric, first: Any, second: Any) -> Any:
    adapter = _DROP_INS.get(caller.library_of(metric))
    return adapter and adapter.score(metric, first, second)


def connect() -> None:
    host = libraries.Host(
        parameters=carriers.parameters,
        bounded_hessians=versions.BOUNDED_HESSIANS,
        poisson_step=versions.POISSON_STEP,
        is_risk=carriers.is_risk,
        default_threads=team.default_threads,
        presumed_team=team.presumed_team,
    )
    readers = {("xgboost", "DMatrix"): xgboost_datasets.rows_of, ("lightgbm", "Dataset"): lightgbm_datasets.rows_of}
    libraries.connect(host, libraries.DropIn(_gradients, _score), readers)
