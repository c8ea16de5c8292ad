"""Losses that square a residual."""

import math
from typing import Literal

import numpy as np

from fastobj_kernels.formulas import squared

from .._data.rows import Rows
from .._fitting import starts
from .._fitting.scales import UNIT_MEAN, ScaleRule
from .._kinds.elementwise import Elementwise
from .._model.links import LOG
from .._model.objective import Objective
from .._model.ranges import ABOVE_MINUS_ONE, NONZERO, POSITIVE, STRICT_PROBABILITY
from .base import Loss
from .linked import LossWithLink, UnderTheLog

# Only labels far below 1 need the factor c. At a mean Hessian of 1 single rows hold leaves, and the model is worse.
_SPLITTABLE_UNDER_LOG = (0.25, math.inf)


class SquaredError(Loss):
    """r²/2. Predicts the mean.

    Hessian: exact, 1.
    """

    def _describe(self) -> Objective:
        kind = Elementwise(squared.squared_gradient, squared.squared_loss, direct_start=starts.at_mean)
        return self._objective(kind, has_usual_score=True)


def _at_mean_logarithm(objective: Objective, rows: Rows) -> np.ndarray:
    return np.expm1(starts.label_means(objective, rows, squared.log1p_label_term)[0])


def _at_log_of_mean_logarithm(objective: Objective, rows: Rows) -> np.ndarray:
    return LOG.invert(_at_mean_logarithm(objective, rows))


class SquaredLogError(LossWithLink):
    """(ln(1+p) − ln(1+y))²/2 of the prediction p, whose root is RMSLE.

    `link` is `"log"` or `"identity"`. Left out, training takes the log where that is safe, and otherwise the
    identity, under which predictions are clamped to −1 + 10⁻⁶, as the built-in does.

    Hessian: under the log link, s·max(s, y/(1+y)), where s = p/(1+p), with the factor c if its mean is below ¼.
    Under the identity, with `hessian="scaled"`, max(1, d)/(1+m)² and the factor c, where d = ln(1+m) − ln(1+y).
    With `"exact"`, the identity and the built-in's: the second derivative, at least 10⁻⁶,
    which is too small to split on once labels are in the hundreds, and can diverge where d is near 1.
    """

    hessian: Literal["scaled", "exact"] = "scaled"

    _prefers_the_log = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hessian not in ("scaled", "exact"):
            raise ValueError(f"SquaredLogError: hessian must be 'scaled' or 'exact', got {self.hessian!r}")
        if self.link == "log" and self.hessian == "exact":
            raise ValueError("SquaredLogError: hessian='exact' is the built-in's, for the identity link. Leave it out")

    def _describe(self) -> Objective:
        if self.link == "log":
            under_the_log = UnderTheLog(
                squared.log_linked_gradient,
                squared.log_linked_loss,
                scale=ScaleRule(mean_hessian=_SPLITTABLE_UNDER_LOG),
                direct_start=_at_log_of_mean_logarithm,
            )
            return self._objective(under_the_log, labels=ABOVE_MINUS_ONE)
        exact = self.hessian == "exact"
        kind = Elementwise(
            squared.squared_log_gradient,
            squared.squared_log_loss,
            hessian_arguments=lambda _: [exact],
            scale=ScaleRule(mean_hessian=None if exact else UNIT_MEAN),
            direct_start=_at_mean_logarithm,
        )
        return self._objective(kind, labels=ABOVE_MINUS_ONE, **({"has_open_link": False} if exact else {}))


def _asymmetric(over: float, under: float) -> Elementwise:
    return Elementwise(squared.asymmetric_gradient, squared.asymmetric_loss, [over, under])


class AsymmetricSquaredError(Loss):
    """k·r²/2, where k is `over` if the prediction exceeds the label, else `under`.

    For "the forecast should not exceed the outcome", make `over` the larger. Neither has units.

    Hessian: exact, k.
    """

    over: float = 1.0
    under: float = 1.0

    _ranges = {"over": POSITIVE, "under": POSITIVE}

    def _describe(self) -> Objective:
        return self._objective(_asymmetric(self.over, self.under))


class Expectile(Loss):
    """(1−α)·r²/2 if r ≥ 0, else α·r²/2. Predicts the α-expectile; `alpha` has no units.

    Hessian: exact, 1−α or α.
    """

    alpha: float = 0.5

    _ranges = {"alpha": STRICT_PROBABILITY}

    def _describe(self) -> Objective:
        return self._objective(_asymmetric(1 - self.alpha, self.alpha))


def _at_vertex(objective: Objective, rows: Rows) -> np.ndarray:
    """The loss is a parabola, so one Newton step from zero ends at its minimum."""
    grad, hess = starts.label_means(objective, rows, squared.squared_percentage_gradient, n_terms=2)
    return -grad / hess


def _at_log_of_vertex(objective: Objective, rows: Rows) -> np.ndarray:
    return LOG.invert(_at_vertex(objective, rows))


class SquaredPercentageError(LossWithLink):
    """(p/y − 1)²/2 of the prediction p, which RMSPE scores.

    `link` is `"log"` or `"identity"`. Left out, training takes the log where that is safe.

    Hessian: under the log link, g/(m − ln y). Under the identity exact, 1/y². Both have the factor c.
    """

    _prefers_the_log = True

    def _describe(self) -> Objective:
        scale = ScaleRule(mean_hessian=UNIT_MEAN)
        if self.link == "log":
            formulas = squared.log_linked_percentage_gradient, squared.log_linked_percentage_loss
            return self._objective(UnderTheLog(*formulas, scale=scale, direct_start=_at_log_of_vertex), labels=NONZERO)
        formulas = squared.squared_percentage_gradient, squared.squared_percentage_loss
        return self._objective(Elementwise(*formulas, scale=scale, direct_start=_at_vertex), labels=NONZERO)
