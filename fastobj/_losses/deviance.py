"""Losses for counts and positive amounts: half deviances with a log link.

XGBoost 3.5 changed the Hessians of its Poisson, gamma and Tweedie objectives, and LightGBM has the older ones. These
follow the library that trains, so that models match the built-in's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from fastobj_kernels.formulas import deviance
from fastobj_kernels.scalar import Formula

from .. import _libraries
from .._fitting import starts
from .._fitting.scales import least_curvature_at
from .._kinds.elementwise import Elementwise
from .._model.links import LOG
from .._model.objective import Objective
from .._model.ranges import NON_NEGATIVE, POSITIVE, Range
from .base import Loss


def _hessian_arguments(power: float, older_shares: Sequence[float], objective: Objective) -> list[float]:
    """The weights of μ^(2−p) and of y·μ^(1−p) in the built-in's Hessian, and the floor as a share of |g|."""
    if objective.follows_lightgbm:
        return [*older_shares, least_curvature_at(objective.learning_rate)]
    return [1 - power / 3, power / 3, 0] if _libraries.xgboost.bounded_hessians else [*older_shares, 0]


class _Deviance(Loss):
    # The gradient's and the loss's.
    _formulas: ClassVar[tuple[Formula, Formula]]

    def _deviance(self, labels: Range = NON_NEGATIVE, **options: Any) -> Objective:
        kind = Elementwise(*self._formulas, self._arguments(), direct_start=starts.at_mean, **options)
        return self._objective(kind, link=LOG, labels=labels, has_usual_score=True)

    def _twin(self, power: float, older_shares: Sequence[float], labels: Range = NON_NEGATIVE) -> Objective:
        return self._deviance(labels, hessian_arguments=partial(_hessian_arguments, power, older_shares))


class Poisson(_Deviance):
    """y·ln(y/μ) − y + μ, for counts.

    Hessian: the built-in's. That is (2μ + y)/3 from XGBoost 3.5, and before it μ·e^0.7, with `params`
    setting `max_delta_step` to 0.7. In LightGBM it is μ·e^0.7.
    """

    _formulas = deviance.poisson_gradient, deviance.poisson_loss

    def _describe(self) -> Objective:
        xgboost = _libraries.xgboost
        objective = self._twin(1, [math.exp(xgboost.poisson_step), 0])
        return replace(objective, has_poisson_step=not xgboost.bounded_hessians)


class Gamma(_Deviance):
    """y/μ − 1 − ln(y/μ), for positive amounts whose spread grows with their size.

    Hessian: the built-in's. That is (1 + 2y/μ)/3 from XGBoost 3.5, and exact before it and in LightGBM.
    """

    _formulas = deviance.gamma_gradient, deviance.gamma_loss

    def _describe(self) -> Objective:
        return self._twin(2, [0, 1], labels=POSITIVE)


class Tweedie(_Deviance):
    """y²⁻ᵖ/((1−p)(2−p)) − y·μ¹⁻ᵖ/(1−p) + μ²⁻ᵖ/(2−p), for amounts with many exact zeros.

    `power` is p, in [1, 2), and has no units.

    Hessian: the built-in's. That is μ¹⁻ᵖ·((3−p)·μ + p·y)/3 from XGBoost 3.5, and exact before it and in LightGBM.
    """

    power: float = 1.5

    _formulas = deviance.tweedie_gradient, deviance.tweedie_loss
    _ranges = {"power": Range(1, 2, open_high=True)}

    def _describe(self) -> Objective:
        return self._twin(self.power, [2 - self.power, self.power - 1])


class NegativeBinomial(_Deviance):
    """y·ln(y/μ) − (y + 1/k)·ln((1 + k·y)/(1 + k·μ)), for counts with the variance μ + k·μ².

    `dispersion` is k, and has no units.

    Hessian: (μ + y)/(2·(1 + k·μ)). It has the exact one's expectation, and keeps each step within ±2.
    """

    dispersion: float = 1.0

    _formulas = deviance.negative_binomial_gradient, deviance.negative_binomial_loss
    _ranges = {"dispersion": POSITIVE}

    def _describe(self) -> Objective:
        return self._deviance()
