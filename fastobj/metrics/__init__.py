"""Weighted metrics for `custom_metric=`. They take predictions; `loss.metric(...)` makes them take margins."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from ._classes.kappa import QuadraticKappa
    from ._classes.thresholds import F1, MCC, Accuracy
    from ._concordance import Concordance
    from ._correlations import Pearson, Spearman
    from ._curves import AUC, KS, AveragePrecision, Capture, Gini
    from ._forecasts import CRPS, Coverage
    from ._probabilities import Brier, LogLoss, MultiLogLoss
    from ._ranking import MAP, MRR, NDCG
    from ._regression import (
        MAE,
        MAPE,
        MSE,
        R2,
        RMSE,
        RMSLE,
        RMSPE,
        SMAPE,
        SSE,
        WAPE,
        GammaDeviance,
        Pinball,
        PoissonDeviance,
        TweedieDeviance,
    )

__all__ = [
    "AUC",
    "Accuracy",
    "AveragePrecision",
    "Brier",
    "CRPS",
    "Capture",
    "Concordance",
    "Coverage",
    "F1",
    "GammaDeviance",
    "Gini",
    "KS",
    "LogLoss",
    "MAE",
    "MAP",
    "MAPE",
    "MCC",
    "MRR",
    "MSE",
    "MultiLogLoss",
    "NDCG",
    "Pearson",
    "Pinball",
    "PoissonDeviance",
    "QuadraticKappa",
    "R2",
    "RMSE",
    "RMSLE",
    "RMSPE",
    "SMAPE",
    "SSE",
    "Spearman",
    "TweedieDeviance",
    "WAPE",
]

_HOMES = {
    "_probabilities": ["Brier", "LogLoss", "MultiLogLoss"],
    "_concordance": ["Concordance"],
    "_correlations": ["Pearson", "Spearman"],
    "_curves": ["AUC", "KS", "AveragePrecision", "Capture", "Gini"],
    "_forecasts": ["CRPS", "Coverage"],
    "_function": ["FunctionMetric"],  # which is not public, but pickles name it here
    "_classes.kappa": ["QuadraticKappa"],
    "_ranking": ["MAP", "MRR", "NDCG"],
    "_regression": ["MAE", "MAPE", "MSE", "R2", "RMSE", "RMSLE", "RMSPE", "SMAPE", "SSE", "WAPE", "GammaDeviance",
        "Pinball", "PoissonDeviance", "TweedieDeviance"],
    "_classes.thresholds": ["F1", "MCC", "Accuracy"],
}  # fmt: skip
if not TYPE_CHECKING:  # a type checker would take any name at all
    __getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs=_HOMES)
__dir__ = __all__.copy
