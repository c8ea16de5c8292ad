"""Distributions of amounts and shares. The second output of each is its spread."""

from typing import Any

import numpy as np

from fastobj_kernels.formulas import continuous, counts, forecasts

from .._model.links import IDENTITY, LOG, LOGIT
from .._model.objective import Objective, ShiftRule
from .._model.ranges import NON_NEGATIVE, POSITIVE, STRICT_PROBABILITY
from .._model.zero_inflated import ZeroInflatedAmounts
from ._base import Distribution, frozen

_WITH_ZEROS = "For amounts with exact zeros use ZeroInflatedGamma or ZeroInflatedLogNormal"


def _gamma(mean: np.ndarray, dispersion: np.ndarray) -> Any:
    return frozen("gamma", a=1 / dispersion, scale=mean * dispersion)


class _Continuous(Distribution):
    fit_spread: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(fit_spread=self._flag("fit_spread", self.fit_spread))

    def _describe(self) -> Objective:
        kind = self._kind(spreads=(1,))
        return self._distribution(kind, ShiftRule("spread", (kind, (), kind.spreads)) if self.fit_spread else None)


class Normal(_Continuous):
    """A distribution for symmetric errors with light tails. It is `scipy.stats.norm(mean, std)`."""

    _links = {"mean": IDENTITY, "std": LOG}
    _formulas = continuous.normal_derivatives, continuous.normal_loss
    _scores = {"CRPS": forecasts.normal_crps, "Coverage": forecasts.normal_covers}
    _has_location = True

    @staticmethod
    def _frozen(mean: np.ndarray, std: np.ndarray) -> Any:
        return frozen("norm", loc=mean, scale=std)


class StudentT(_Continuous):
    """Student's t, for outliers. It is `scipy.stats.t(2 + excess_df, mean, scale)`, whose variance is always finite."""

    _links = {"mean": IDENTITY, "scale": LOG, "excess_df": LOG}
    _formulas = continuous.student_derivatives, continuous.student_loss
    _scores = {"CRPS": forecasts.student_crps, "Coverage": forecasts.student_covers}
    _has_location = True

    @staticmethod
    def _frozen(mean: np.ndarray, scale: np.ndarray, excess_df: np.ndarray) -> Any:
        return frozen("t", df=2 + excess_df, loc=mean, scale=scale)


class LogNormal(_Continuous):
    """A distribution for positive amounts with a long tail. It is `scipy.stats.lognorm(sigma, scale=median)`."""

    _links = {"median": LOG, "sigma": LOG}
    _formulas = continuous.log_normal_derivatives, continuous.log_normal_loss
    _scores = {"CRPS": forecasts.log_normal_crps, "Coverage": forecasts.log_normal_covers}
    _labels, _label_hint = POSITIVE, _WITH_ZEROS
    _has_location = True

    @staticmethod
    def _frozen(median: np.ndarray, sigma: np.ndarray) -> Any:
        return frozen("lognorm", s=sigma, scale=median)

    @staticmethod
    def _mean(median: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        return median * np.exp(sigma * sigma / 2)


class Gamma(_Continuous):
    """A distribution for positive amounts with the variance dispersion·mean².

    It is `scipy.stats.gamma(1 / dispersion, scale=mean * dispersion)`.
    """

    _links = {"mean": LOG, "dispersion": LOG}
    _formulas = continuous.gamma_derivatives, continuous.gamma_loss
    _scores = {"CRPS": forecasts.gamma_crps, "Coverage": forecasts.gamma_covers}
    _labels, _label_hint = POSITIVE, _WITH_ZEROS
    _frozen = _gamma


class Beta(_Continuous):
    """A distribution for shares. It is `scipy.stats.beta(mean / dispersion, (1 - mean) / dispersion)`."""

    _links = {"mean": LOGIT, "dispersion": LOG}
    _formulas = continuous.beta_derivatives, continuous.beta_loss
    _labels = STRICT_PROBABILITY
    _label_hint = "Move shares of exactly 0 or 1 inwards, by half the step in which they were measured"

    @staticmethod
    def _frozen(mean: np.ndarray, dispersion: np.ndarray) -> Any:
        return frozen("beta", a=mean / dispersion, b=(1 - mean) / dispersion)


class ZeroInflatedLogNormal(_Continuous):
    """A distribution for amounts that are often 0, such as claims: 0 with `zero_probability`, else a `LogNormal`."""

    _links = {"median": LOG, "sigma": LOG, "zero_probability": LOGIT}
    _formulas = counts.inflated_log_normal_derivatives, counts.inflated_log_normal_loss
    _scores = {"CRPS": forecasts.inflated_log_normal_crps, "Coverage": forecasts.inflated_log_normal_covers}
    _labels = NON_NEGATIVE
    _has_location = True

    @staticmethod
    def _frozen(median: np.ndarray, sigma: np.ndarray, zero_probability: np.ndarray) -> Any:
        return ZeroInflatedAmounts(frozen("lognorm", s=sigma, scale=median), zero_probability)

    @staticmethod
    def _mean(median: np.ndarray, sigma: np.ndarray, zero_probability: np.ndarray) -> np.ndarray:
        return (1 - zero_probability) * median * np.exp(sigma * sigma / 2)


class ZeroInflatedGamma(_Continuous):
    """A distribution for amounts that are often 0: 0 with `zero_probability`, else a `Gamma` around `positive_mean`.

    It aims at the mean whatever the amounts' true shape is, which `ZeroInflatedLogNormal` does not.
    """

    _links = {"positive_mean": LOG, "dispersion": LOG, "zero_probability": LOGIT}
    _formulas = counts.inflated_gamma_derivatives, counts.inflated_gamma_loss
    _scores = {"CRPS": forecasts.inflated_gamma_crps, "Coverage": forecasts.inflated_gamma_covers}
    _labels = NON_NEGATIVE

    @staticmethod
    def _frozen(positive_mean: np.ndarray, dispersion: np.ndarray, zero_probability: np.ndarray) -> Any:
        return ZeroInflatedAmounts(_gamma(positive_mean, dispersion), zero_probability)

    @staticmethod
    def _mean(positive_mean: np.ndarray, dispersion: np.ndarray, zero_probability: np.ndarray) -> np.ndarray:
        return (1 - zero_probability) * positive_mean
