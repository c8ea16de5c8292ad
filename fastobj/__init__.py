"""Fast custom objectives and metrics for XGBoost that are right by default."""

import importlib
from typing import TYPE_CHECKING, Any

from . import metrics
from ._adapters.training import cv, train
from ._checking.checks import check
from ._loss import Loss
from ._losses.binary import Focal, Logistic
from ._losses.deviance import Gamma, NegativeBinomial, Poisson, Tweedie
from ._losses.kinked import AbsoluteError, AbsolutePercentageError, Quantile
from ._losses.multiclass import Softmax, SoftmaxFocal
from ._losses.robust import Cauchy, Fair, Huber, Linex, LogCosh, PseudoHuber
from ._losses.squared import (
    AsymmetricSquaredError,
    Expectile,
    SquaredError,
    SquaredLogError,
    SquaredPercentageError,
)
from ._metric import Metric
from ._row_data import attach
from ._tracing.custom import custom_loss, custom_metric
from ._tracing.jit import jit

if TYPE_CHECKING:
    from ._adapters.estimators import XGBClassifier, XGBRegressor

__all__ = [
    "AbsoluteError",
    "AbsolutePercentageError",
    "AsymmetricSquaredError",
    "Cauchy",
    "Expectile",
    "Fair",
    "Focal",
    "Gamma",
    "Huber",
    "Linex",
    "LogCosh",
    "Logistic",
    "Loss",
    "Metric",
    "NegativeBinomial",
    "Poisson",
    "PseudoHuber",
    "Quantile",
    "Softmax",
    "SoftmaxFocal",
    "SquaredError",
    "SquaredLogError",
    "SquaredPercentageError",
    "Tweedie",
    "XGBClassifier",
    "XGBRegressor",
    "attach",
    "check",
    "custom_loss",
    "custom_metric",
    "cv",
    "jit",
    "metrics",
    "train",
]


def __getattr__(name: str) -> Any:
    """The estimators, `fastobj.dask` and `fastobj.lightgbm` need extras, so they are imported on first use."""
    if name in ("XGBClassifier", "XGBRegressor"):
        return getattr(importlib.import_module("._adapters.estimators", __name__), name)
    if name in ("dask", "lightgbm"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
