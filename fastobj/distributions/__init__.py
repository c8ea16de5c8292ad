"""Losses that predict a whole distribution for each row, by its negative log-likelihood."""

from ._continuous import Beta, Gamma, LogNormal, Normal, StudentT, ZeroInflatedLogNormal
from ._counts import NegativeBinomial, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

__all__ = [
    "Beta",
    "Gamma",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "StudentT",
    "ZeroInflatedLogNormal",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
