"""Fast custom objectives and metrics for XGBoost that are right by default."""

from typing import TYPE_CHECKING

import lazy_loader

from . import _losses, _released
from . import stored as stored  # cloudpickle would store by value whatever names a module that is not imported
from ._adapters import connection as _connection

if TYPE_CHECKING:
    from . import dask as dask
    from . import distributions, metrics
    from . import lightgbm as lightgbm
    from . import spark as spark
    from ._adapters.attaching import attach, attached
    from ._adapters.notes import held_back
    from ._adapters.stored_loss import decision_of, loss_of
    from ._adapters.xgboost.estimators import XGBClassifier, XGBRanker, XGBRegressor
    from ._adapters.xgboost.training import cv, train
    from ._checking.checks import check
    from ._custom.decorators import custom_loss, custom_metric
    from ._dicts import from_dict
    from ._jit.decorator import jit
    from ._losses.base import Loss
    from ._losses.binary import Focal, Logistic
    from ._losses.deviance import Gamma, NegativeBinomial, Poisson, Tweedie
    from ._losses.grouped import GroupSoftmax, GroupSquaredError, LambdaRank
    from ._losses.kinked import AbsoluteError, AbsolutePercentageError, Quantile
    from ._losses.multiclass import Softmax, SoftmaxFocal
    from ._losses.ordinal import Ordinal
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
    "Ordinal",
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
    "decision_of",
    "distributions",
    "from_dict",
    "held_back",
    "jit",
    "loss_of",
    "make_metric",
    "metrics",
    "train",
]

# Each is imported on first use. All of them would take longer than a small training, and some need extras.
_HOMES = {
    "_adapters.attaching": ["attach", "attached"],
    "_adapters.notes": ["held_back"],
    "_adapters.stored_loss": ["decision_of", "loss_of"],
    "_adapters.xgboost.estimators": ["XGBClassifier", "XGBRanker", "XGBRegressor"],
    "_adapters.xgboost.training": ["cv", "train"],
    "_checking.checks": ["check"],
    "_custom.decorators": ["custom_loss", "custom_metric"],
    "_dicts": ["from_dict"],
    "_jit.decorator": ["jit"],
    "_losses": _losses.__all__,
    "_losses.base": ["Loss"],
    "metrics._base": ["Metric"],
    "metrics._function": ["make_metric"],
}
_MODULES = ["dask", "distributions", "lightgbm", "metrics", "spark"]
if not TYPE_CHECKING:  # a type checker would take any name at all
    __getattr__, _, _ = lazy_loader.attach(__name__, _MODULES, _HOMES)


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
