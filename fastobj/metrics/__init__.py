"""Weighted metrics for `custom_metric=`. They take predictions; `loss.metric(...)` makes them take margins."""

from ._classification import F1, MCC, Accuracy, Brier, LogLoss, MultiLogLoss, QuadraticKappa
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
    "Accuracy",
    "Brier",
    "F1",
    "GammaDeviance",
    "LogLoss",
    "MAE",
    "MAPE",
    "MCC",
    "MSE",
    "MultiLogLoss",
    "Pinball",
    "PoissonDeviance",
    "QuadraticKappa",
    "R2",
    "RMSE",
    "RMSLE",
    "RMSPE",
    "SMAPE",
    "SSE",
    "TweedieDeviance",
    "WAPE",
]
