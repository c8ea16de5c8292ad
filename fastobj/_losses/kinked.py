"""Losses with a kink and no curvature, which train on a secant."""

from functools import partial
from typing import Any

import numpy as np

from fastobj_kernels.formulas import kinked

from .._fitting.scales import UNIT_MEAN, Floor, ScaleRule, caution_at
from .._kinds.elementwise import Elementwise
from .._model import links
from .._model.levels import QuantileLevels
from .._model.objective import Objective, ShiftRule
from .._model.outputs import PER_TARGET
from .._model.ranges import NONZERO
from .linked import LossWithLink, UnderTheLog

_SECANT_SCALE = ScaleRule(Floor(0.3, follows_haste=True), UNIT_MEAN)
_SECANT_SCALE_UNDER_LOG = ScaleRule(Floor(0.3, kinked.root_log_residual, follows_haste=True), UNIT_MEAN)


class AbsoluteError(LossWithLink):
    """|r|. Predicts the median. With `link="log"` the prediction is eᵐ, and trees multiply.

    Hessian: the secant |g|/(|r| + 0.3·H·S), with the factor c. Under the log link, r is m − ln y there.
    """

    def _describe(self) -> Objective:
        if self.link == "log":
            formulas = kinked.log_linked_absolute_gradient, kinked.log_linked_absolute_loss
            return self._objective(UnderTheLog(*formulas, scale=_SECANT_SCALE_UNDER_LOG))
        return self._objective(Elementwise(kinked.absolute_gradient, kinked.absolute_loss, scale=_SECANT_SCALE))


def _of_pinball_hessian(least_slopes: Any, objective: Objective) -> list[Any]:
    """The floor p. The formula under the log link also asks whether to take the loss of the logarithms."""
    floors = np.minimum(least_slopes * caution_at(objective.learning_rate), 0.5)
    return [floors, objective.is_steered] if objective.link.name == "log" else [floors]


class Quantile(QuantileLevels, LossWithLink):
    """The pinball loss: (1−α)·r if r > 0, else −α·r. Predicts the α-quantile; `alpha` has no units.

    Several ascending alphas fit in one model, whose predictions never cross. That needs XGBoost 3.4, or LightGBM.
    With `fit_shift`, training ends with a constant that is fitted to unseen rows, so that new ones are covered.
    With `link="log"` the prediction is eᵐ: it is never negative, and the shift is a factor.

    Hessian: max(|g|, p)/(|r| + 0.3·H·S), with the factor c. The floor p is √(α(1−α)), times the learning rate over 0.1
    if that is above 1, and at most ½. Under the log link, r is m − ln y there, and the Hessian is multiplied by eᵐ. A
    training that fastobj steers takes the pinball loss of the logarithms, which has the same quantiles, without eᵐ.
    """

    fit_shift: bool = True

    _rare = ("fit_shift", "link")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(fit_shift=self._flag("fit_shift", self.fit_shift))

    def _describe(self) -> Objective:
        (levels,), is_one = self._arguments(), self._outputs() == PER_TARGET
        shared: dict[str, Any] = {"hessian_arguments": partial(_of_pinball_hessian, np.sqrt(levels * (1 - levels)))}
        link: links.Link
        if self.link == "log":
            formulas = kinked.log_linked_pinball_gradient, kinked.log_linked_pinball_loss
            kind: Elementwise = UnderTheLog(*formulas, [levels], scale=_SECANT_SCALE_UNDER_LOG, **shared)
            link = links.LOG if is_one else links.SortedLogLink(self._outputs())
        else:
            kind = Elementwise(kinked.pinball_gradient, kinked.pinball_loss, [levels], scale=_SECANT_SCALE, **shared)
            link = links.IDENTITY if is_one else links.SortedLink(self._outputs())
        shift = ShiftRule("quantile", (np.atleast_1d(self.alpha), kind.with_arguments))
        return self._objective(kind, link=link, shift=shift if self.fit_shift else None)


class AbsolutePercentageError(LossWithLink):
    """|p/y − 1| of the prediction p, which MAPE scores.

    `link` is `"log"` or `"identity"`. Left out, training takes the log where that is safe.

    Hessian: under the log link, the secant |g|/(|m − ln y| + 0.3·H·S). Under the identity,
    1/(y²·(|r/y| + 0.3·S)), with S taken from r/y. Both have the factor c.
    """

    _prefers_the_log = True

    def _describe(self) -> Objective:
        if self.link == "log":
            formulas = kinked.log_linked_percentage_gradient, kinked.log_linked_percentage_loss
            return self._objective(UnderTheLog(*formulas, scale=_SECANT_SCALE_UNDER_LOG), labels=NONZERO)
        scale = ScaleRule(Floor(0.3, kinked.root_percentage_residual), UNIT_MEAN)
        kind = Elementwise(kinked.absolute_percentage_gradient, kinked.absolute_percentage_loss, scale=scale)
        return self._objective(kind, labels=NONZERO)
