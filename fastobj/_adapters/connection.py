"""Hands the layers below what they need of each library."""

from typing import Any

from .._core import libraries
from .._losses.base import Loss
from ..metrics._base import Metric
from .lightgbm import datasets as lightgbm_datasets
from .lightgbm import drop_in as lightgbm_drop_in
from .xgboost import carriers, team, versions
from .xgboost import datasets as xgboost_datasets
from .xgboost import drop_in as xgboost_drop_in


def _require_link_in_estimator(loss: Loss) -> None:
    xgboost_drop_in.require_link_in_estimator(loss)
    lightgbm_drop_in.require_link_in_estimator(loss)


def _score(metric: Metric, first: Any, second: Any) -> Any:
    result = xgboost_drop_in.score(metric)
    return lightgbm_drop_in.score(metric, first, second) if result is None else result


def connect() -> None:
    host = libraries.Host(
        parameters=carriers.parameters,
        bounded_hessians=versions.BOUNDED_HESSIANS,
        poisson_step=versions.POISSON_STEP,
        is_risk=carriers.is_risk,
        default_threads=team.default_threads,
        presumed_team=team.presumed_team,
    )
    drop_in = libraries.DropIn(xgboost_drop_in.gradients, _require_link_in_estimator, _score)
    readers = {("xgboost", "DMatrix"): xgboost_datasets.rows_of, ("lightgbm", "Dataset"): lightgbm_datasets.rows_of}
    libraries.connect(host, drop_in, readers)
