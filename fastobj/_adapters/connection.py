"""Hands the layers below what they need of each library."""

from .._core import libraries
from .lightgbm import datasets as lightgbm_datasets
from .xgboost import carriers, team, versions
from .xgboost import datasets as xgboost_datasets


def connect() -> None:
    host = libraries.Host(
        parameters=carriers.parameters,
        bounded_hessians=versions.BOUNDED_HESSIANS,
        poisson_step=versions.POISSON_STEP,
        is_risk=carriers.is_risk,
        default_threads=team.default_threads,
        presumed_team=team.presumed_team,
    )
    libraries.connect(
        host, {("xgboost", "DMatrix"): xgboost_datasets.rows_of, ("lightgbm", "Dataset"): lightgbm_datasets.rows_of}
    )
