"""Losses with a kink and no curvature, which train on a secant."""

from functools import partial

import numpy as np

from fastobj_kernels.formulas import kinked

from .._fitting.scales import UNIT_MEAN, Floor, ScaleRule, caution_at
from .._fitting.shifts import QuantileShift
from .._kinds.elementwise import Elementwise
from .._model import links
from .._model.levels import QuantileLevels
from .._model.objective import Objective
from .._model.outputs import PER_TARGET
from .._model.ranges import NONZERO
from .base import Loss

_SECANT_SCALE = ScaleRule(Floor(0.3), UNIT_MEAN)


class AbsoluteError(Loss):
    """|r|. Predicts the median.

    Hessian: the secant 1/(|r| + 0.3·S), with the factor c.
    """

    def _describe(self) -> Objective:
        return self._objective(Elementwise(kinked.absolute_gradient, kinked.absolute_loss, scale=_SECANT_SCALE))


class Quantile(QuantileLevels, Loss):
    """The pinball loss: (1−α)·r if r > 0, else −α·r. Predicts the α-quantile; `alpha` has no units.

    Several ascending alphas fit in one model, whose predictions never cross. That needs XGBoost 3.4, or LightGBM.
    With `fit_shift`, training ends with a constant that is fitted to unseen rows, so that new ones are covered.

    Hessian: max(|g|, p)/(|r| + 0.3·S), with the factor c. The floor p is √(α(1−α)), times the learning rate over 0.1
    if that is above 1, and at most ½.
    """

    fit_shift: bool = True

    _rare = ("fit_shift",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(fit_shift=self._flag("fit_shift", self.fit_shift))

    def _describe(self) -> Objective:
        (levels,), caution = self._arguments(), caution_at(self._learning_rate)
        kind = Elementwise(
            kinked.pinball_gradient,
            kinked.pinball_loss,
            [levels],
            hessian_arguments=[np.minimum(np.sqrt(levels * (1 - levels)) * caution, 0.5)],
            scale=_SECANT_SCALE,
            reads_learning_rate=True,
        )
        return self._objective(
            kind,
            link=links.IDENTITY if self._outputs() == PER_TARGET else links.SortedLink(self._outputs()),
            new_shift=partial(QuantileShift, kind_at=kind.with_arguments) if self.fit_shift else None,
        )


class AbsolutePercentageError(Loss):
    """|r/y|, which MAPE scores.

    Hessian: the secant 1/(y²·(|r/y| + 0.3·S)), with S taken from r/y, and the factor c.
    """

    def _describe(self) -> Objective:
        scale = ScaleRule(Floor(0.3, kinked.root_percentage_residual), UNIT_MEAN)
        kind = Elementwise(kinked.absolute_percentage_gradient, kinked.absolute_percentage_loss, scale=scale)
        return self._objective(kind, labels=NONZERO)
