"""Losses for counts and positive amounts: half deviances with a log link.

XGBoost 3.5 changed the Hessians of its Poisson, gamma and Tweedie objectives. These follow the installed
version, so that models match the built-in's.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastobj_kernels.formulas import deviance

from .. import _links
from .._dmatrix import XGBOOST_VERSION
from .._loss import Formulas, Loss
from .._ranges import NON_NEGATIVE, POSITIVE, Range
from .._rows import Rows
from .._sweep import Sweep

# Before 3.5, `count:poisson` caps each leaf at this, and multiplies its Hessian by the exponential of it.
_POISSON_STEP = 0.7


def _hessian_shares(power: float) -> list[float]:
    """The weights of μ^(2−p) and of y·μ^(1−p) in the built-in's Hessian."""
    return [1 - power / 3, power / 3] if XGBOOST_VERSION >= (3, 5) else [2 - power, power - 1]


class _Deviance(Loss):
    _link = _links.LOG
    _labels = NON_NEGATIVE

    def _minimum(self, rows: Rows) -> np.ndarray:
        return self._link.from_mean(self._label_mean(rows)[0])


class Poisson(_Deviance):
    """y·ln(y/μ) − y + μ, for counts.

    Hessian: the built-in's. That is (2μ + y)/3 from XGBoost 3.5, and before it μ·e^0.7, with `params`
    setting `max_delta_step` to 0.7.
    """

    _formulas = Formulas(deviance.poisson_gradient, deviance.poisson_loss)

    def _hessian_arguments(self, sweep: Sweep | None) -> Sequence[float]:
        return _hessian_shares(1) if XGBOOST_VERSION >= (3, 5) else [math.exp(_POISSON_STEP), 0]

    def _carrier(self, n_outputs: int) -> dict[str, Any]:
        return {"objective": "count:poisson"} | ({} if XGBOOST_VERSION >= (3, 5) else {"max_delta_step": _POISSON_STEP})


class Gamma(_Deviance):
    """y/μ − 1 − ln(y/μ), for positive amounts whose spread grows with their size.

    Hessian: the built-in's. That is (1 + 2y/μ)/3 from XGBoost 3.5, and exact before it.
    """

    _formulas = Formulas(deviance.gamma_gradient, deviance.gamma_loss)
    _labels = POSITIVE

    def _hessian_arguments(self, sweep: Sweep | None) -> Sequence[float]:
        return _hessian_shares(2)

    def _carrier(self, n_outputs: int) -> dict[str, Any]:
        return {"objective": "reg:gamma"}


class Tweedie(_Deviance):
    """y²⁻ᵖ/((1−p)(2−p)) − y·μ¹⁻ᵖ/(1−p) + μ²⁻ᵖ/(2−p), for amounts with many exact zeros.

    `power` is p, in [1, 2), and has no units.

    Hessian: the built-in's. That is μ¹⁻ᵖ·((3−p)·μ + p·y)/3 from XGBoost 3.5, and exact before it.
    """

    power: float = 1.5

    _formulas = Formulas(deviance.tweedie_gradient, deviance.tweedie_loss)
    _ranges = {"power": Range(1, 2, open_high=True)}

    def _hessian_arguments(self, sweep: Sweep | None) -> Sequence[float]:
        return _hessian_shares(self.power)

    def _carrier(self, n_outputs: int) -> dict[str, Any]:
        return {"tweedie_variance_power": self.power}


class NegativeBinomial(_Deviance):
    """y·ln(y/μ) − (y + 1/k)·ln((1 + k·y)/(1 + k·μ)), for counts with the variance μ + k·μ².

    `dispersion` is k, and has no units.

    Hessian: (μ + y)/(2·(1 + k·μ)). It has the exact one's expectation, and keeps each step within ±2.
    """

    dispersion: float = 1.0

    _formulas = Formulas(deviance.negative_binomial_gradient, deviance.negative_binomial_loss)
    _ranges = {"dispersion": POSITIVE}
