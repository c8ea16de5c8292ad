"""Weighted metrics for `custom_metric=`. They take predictions; `loss.metric(...)` makes them take margins."""

from ._classification import F1, MCC, Accuracy, Brier, LogLoss, MultiLogLoss, QuadraticKappa
from ._concordance import Concordance
from ._correlations import Pearson, Spearman
from ._curves import AUC, KS, AveragePrecision, Capture, Gini
from ._forecasts import CRPS, Coverage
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
