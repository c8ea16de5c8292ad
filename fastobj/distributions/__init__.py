"""Losses that predict a whole distribution for each row, by its negative log-likelihood."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from ._continuous import Beta, Gamma, LogNormal, Normal, StudentT, ZeroInflatedGamma, ZeroInflatedLogNormal
    from ._counts import NegativeBinomial, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

__all__ = [
    "Beta",
    "Gamma",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "StudentT",
    "ZeroInflatedGamma",
    "ZeroInflatedLogNormal",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]

_HOMES = {
    "_continuous": ["Beta", "Gamma", "LogNormal", "Normal", "StudentT", "ZeroInflatedGamma", "ZeroInflatedLogNormal"],
    "_counts": ["NegativeBinomial", "ZeroInflatedNegativeBinomial", "ZeroInflatedPoisson"],
}  # fmt: skip
if not TYPE_CHECKING:  # a type checker would take any name at all
    __getattr__, __dir__, _ = lazy_loader.attach(__name__, submod_attrs=_HOMES)
