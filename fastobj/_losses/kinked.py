"""Losses with a kink and no curvature, which train on a secant."""

from fastobj_kernels.formulas import kinked

from .._core import links
from .._core.formulas import Formulas
from .._core.levels import Levels
from .._core.objective import Objective
from .._core.outputs import PER_TARGET
from .._core.ranges import NONZERO
from .._core.scales import UNIT_MEAN, Floor, ScaleRule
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

    Several ascending alphas fit in one model, whose predictions never cross. That needs XGBoost 3.4.

    Hessian: the secant 1/(2·max(|r|, 0.1·S)), with the factor c.
    """

    _formulas = Formulas(kinked.pinball_gradient, kinked.pinball_loss)

    def _describe(self) -> Objective:
        link = links.IDENTITY if self._outputs() == PER_TARGET else links.Sorted(self._outputs())
        return self._objective(link=link, scale=ScaleRule(Floor(0.1), UNIT_MEAN))


class AbsolutePercentageError(Loss):
    """|r/y|, which MAPE scores.

    Hessian: the secant 1/(y²·(|r/y| + 0.3·S)), with S taken from r/y, and the factor c.
    """

    _formulas = Formulas(kinked.absolute_percentage_gradient, kinked.absolute_percentage_loss)

    def _describe(self) -> Objective:
        return self._objective(labels=NONZERO, scale=ScaleRule(Floor(0.3, kinked.root_percentage_residual), UNIT_MEAN))
