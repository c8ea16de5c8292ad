"""Losses with a kink and no curvature, which train on a secant."""

from typing import Self

import numpy as np

from fastobj_kernels.formulas import kinked

from .._core import links
from .._core.formulas import Formulas
from .._core.levels import Levels
from .._core.objective import Objective
from .._core.outputs import PER_TARGET
from .._core.ranges import NONZERO
from .._core.scales import UNIT_MEAN, Floor, ScaleRule, caution_at
from .._core.shifts import QuantileShift
from .base import Loss


class AbsoluteError(Loss):
    """|r|. Predicts the median.

    Hessian: the secant 1/(|r| + 0.3·S), with the factor c.
    """

    _formulas = Formulas(kinked.absolute_gradient, kinked.absolute_loss)

    def _describe(self) -> Objective:
        return self._objective(scale=ScaleRule(Floor(0.3), UNIT_MEAN))


class Quantile(Levels, Loss):
    """The pinball loss: (1−α)·r if r > 0, else −α·r. Predicts the α-quantile; `alpha` has no units.

    Several ascending alphas fit in one model, whose predictions never cross. That needs XGBoost 3.4, or LightGBM.
    With `fit_shift`, training ends with a constant that is fitted to unseen rows, so that new ones are covered.

    Hessian: max(|g|, p)/(|r| + 0.3·S), with the factor c. The floor p is √(α(1−α)), times the learning rate over 0.1
    if that is above 1, and at most ½.
    """

    fit_shift: bool = True
    _learning_rate: float | None = None

    _formulas = Formulas(kinked.pinball_gradient, kinked.pinball_loss)
    _rare = ("fit_shift",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(fit_shift=self._flag("fit_shift", self.fit_shift))

    def __at_rate__(self, learning_rate: float) -> Self:
        return self.replace(_learning_rate=learning_rate)

    def _describe(self) -> Objective:
        (levels,), caution = self._arguments(), caution_at(self._learning_rate)
        return self._objective(
            link=links.IDENTITY if self._outputs() == PER_TARGET else links.Sorted(self._outputs()),
            hessian_arguments=[np.minimum(np.sqrt(levels * (1 - levels)) * caution, 0.5)],
            scale=ScaleRule(Floor(0.3), UNIT_MEAN),
            shift=QuantileShift if self.fit_shift else None,
        )


class AbsolutePercentageError(Loss):
    """|r/y|, which MAPE scores.

    Hessian: the secant 1/(y²·(|r/y| + 0.3·S)), with S taken from r/y, and the factor c.
    """

    _formulas = Formulas(kinked.absolute_percentage_gradient, kinked.absolute_percentage_loss)

    def _describe(self) -> Objective:
        return self._objective(labels=NONZERO, scale=ScaleRule(Floor(0.3, kinked.root_percentage_residual), UNIT_MEAN))
