"""Fast custom objectives and metrics for XGBoost that are right by default."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _released, distributions, metrics
from ._adapters import connection as _connection
from ._adapters.attaching import attach, attached
from ._adapters.xgboost.training import cv, train
from ._checking.checks import check
from ._custom.decorators import custom_loss, custom_metric
from ._jit.decorator import jit
from ._losses.base import Loss
from ._losses.binary import Focal, Logistic
from ._losses.deviance import Gamma, NegativeBinomial, Poisson, Tweedie
from ._losses.grouped import GroupSoftmax, GroupSquaredError, LambdaRank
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
from ._losses.survival import AFT, Cox
from .metrics._base import Metric
from .metrics._function import make_metric

if TYPE_CHECKING:
    from ._adapters.xgboost.estimators import XGBClassifier, XGBRanker, XGBRegressor

_connection.connect()
_released.install()

__all__ = [
    "AFT",
    "AbsoluteError",
    "AbsolutePercentageError",
    "AsymmetricSquaredError",
    "Cauchy",
    "Cox",
    "Expectile",
    "Fair",
    "Focal",
    "Gamma",
    "GroupSoftmax",
    "GroupSquaredError",
    "Huber",
    "LambdaRank",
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
    "XGBRanker",
    "XGBRegressor",
    "attach",
    "attached",
    "check",
    "custom_loss",
    "custom_metric",
    "cv",
    "distributions",
    "jit",
    "make_metric",
    "metrics",
    "train",
]


def __getattr__(name: str) -> Any:
    """The estimators and three modules need extras, so they are imported on first use."""
    if name in ("XGBClassifier", "XGBRanker", "XGBRegressor"):
        return getattr(importlib.import_module("._adapters.xgboost.estimators", __name__), name)
    if name in ("dask", "lightgbm", "spark"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
