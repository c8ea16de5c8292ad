"""Distributions of counts. All their outputs learn at one pace, and none is shifted."""

from typing import Any

import numpy as np

from fastobj_kernels.formulas import counts

from .._model.links import LOG, LOGIT
from .._model.objective import Objective, ShiftRule
from .._model.ranges import Range
from .._model.zero_inflated import ZeroInflatedCounts
from ._base import Distribution, frozen


def _negative_binomial(mean: np.ndarray, dispersion: np.ndarray) -> Any:
    # Any smaller is a Poisson to eight digits, which SciPy's two parameters would round away.
    dispersion = np.maximum(dispersion, np.maximum(1e-8 / mean, 1e-9))
    return frozen("nbinom", n=1 / dispersion, p=1 / (1 + dispersion * mean))


class _Counts(Distribution):
    hold_back: bool = True

    _rare = ("hold_back",)
    _labels = Range(0, whole=True)
    _label_hint = "For a rate, give the count as the label and the logarithm of the exposure as an offset"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(hold_back=self._flag("hold_back", self.hold_back))

    def _describe(self) -> Objective:
        return self._distribution(self._kind(spreads=()), ShiftRule("zero") if self.hold_back else None)


class NegativeBinomial(_Counts):
    """A distribution for counts with the variance mean + dispersion·mean².

    It is `scipy.stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))`.
    """

    _links = {"mean": LOG, "dispersion": LOG}
    _formulas = counts.negative_binomial_derivatives, counts.negative_binomial_loss
    _frozen = _negative_binomial


class ZeroInflatedPoisson(_Counts):
    """A distribution for counts with extra zeros: 0 with `zero_probability`, else `scipy.stats.poisson(rate)`."""

    _links = {"rate": LOG, "zero_probability": LOGIT}
    _formulas = counts.inflated_poisson_derivatives, counts.inflated_poisson_loss

    @staticmethod
    def _frozen(rate: np.ndarray, zero_probability: np.ndarray) -> Any:
        return ZeroInflatedCounts(frozen("poisson", mu=rate), zero_probability)

    @staticmethod
    def _mean(rate: np.ndarray, zero_probability: np.ndarray) -> np.ndarray:
        return (1 - zero_probability) * rate


class ZeroInflatedNegativeBinomial(_Counts):
    """A distribution for counts: 0 with `zero_probability`, else a `NegativeBinomial` whose mean is `rate`."""

    _links = {"rate": LOG, "dispersion": LOG, "zero_probability": LOGIT}
    _formulas = counts.inflated_negative_binomial_derivatives, counts.inflated_negative_binomial_loss

    @staticmethod
    def _frozen(rate: np.ndarray, dispersion: np.ndarray, zero_probability: np.ndarray) -> Any:
        return ZeroInflatedCounts(_negative_binomial(rate, dispersion), zero_probability)

    @staticmethod
    def _mean(rate: np.ndarray, dispersion: np.ndarray, zero_probability: np.ndarray) -> np.ndarray:
        return (1 - zero_probability) * rate
