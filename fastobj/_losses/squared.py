"""Losses that square a residual."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from fastobj_kernels.formulas import squared

from .._data.rows import Rows
from .._fitting import starts
from .._fitting.scales import UNIT_MEAN, ScaleRule
from .._kinds.elementwise import Elementwise
from .._model.links import LOG
from .._model.objective import Objective
from .._model.ranges import ABOVE_MINUS_ONE, NON_NEGATIVE, NONZERO, POSITIVE, STRICT_PROBABILITY
from .base import Loss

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


class _UnderTheLog(Elementwise):
    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        """Under the log link a negative label can be scored, but not learnt."""
        hint = 'The log link predicts nothing below 0: leave link= out, or give link="identity"'
        starts.label_means(replace(objective, labels=NON_NEGATIVE, label_hint=hint), rows)
        return super().start(objective, rows)


class SquaredLogError(Loss):
    """(ln(1+p) − ln(1+y))²/2 of the prediction p, whose root is RMSLE.

    `link` is `"log"` or `"identity"`. Left out, it is the log in fastobj's entry points where that is safe, and
    otherwise the identity, under which predictions are clamped to −1 + 10⁻⁶, as the built-in does.

    Hessian: under the log link, s·max(s, y/(1+y)), where s = p/(1+p), with the factor c if its mean is below ¼.
    Under the identity, with `hessian="scaled"`, max(1, d)/(1+m)² and the factor c, where d = ln(1+m) − ln(1+y).
    With `"exact"`, the identity and the built-in's: the second derivative, at least 10⁻⁶,
    which is too small to split on once labels are in the hundreds, and can diverge where d is near 1.
    """

    hessian: Literal["scaled", "exact"] = "scaled"
    link: Literal["log", "identity"] | None = None

    _rare = ("link",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hessian not in ("scaled", "exact"):
            raise ValueError(f"SquaredLogError: hessian must be 'scaled' or 'exact', got {self.hessian!r}")
        self._choice("link", (None, "log", "identity"))
        if self.link == "log" and self.hessian == "exact":
            raise ValueError("SquaredLogError: hessian='exact' is the built-in's, for the identity link. Leave it out")

    def _describe(self) -> Objective:
        if self.link == "log":
            under_the_log = _UnderTheLog(
                squared.log_linked_gradient,
                squared.log_linked_loss,
                scale=ScaleRule(mean_hessian=_SPLITTABLE_UNDER_LOG),
                direct_start=_at_log_of_mean_logarithm,
            )
            return self._objective(under_the_log, link=LOG, labels=ABOVE_MINUS_ONE)
        exact = self.hessian == "exact"
        kind = Elementwise(
            squared.squared_log_gradient,
            squared.squared_log_loss,
            hessian_arguments=[exact],
            scale=ScaleRule(mean_hessian=None if exact else UNIT_MEAN),
            direct_start=_at_mean_logarithm,
        )
        # An offset that adds to the prediction would come to multiply it.
        has_open_link = self.link is None and not exact and self._offset is None
        return self._objective(kind, labels=ABOVE_MINUS_ONE, has_open_link=has_open_link)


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


class SquaredPercentageError(Loss):
    """(r/y)²/2, which RMSPE scores.

    Hessian: exact, 1/y², with the factor c.
    """

    def _describe(self) -> Objective:
        kind = Elementwise(
            squared.squared_percentage_gradient,
            squared.squared_percentage_loss,
            scale=ScaleRule(mean_hessian=UNIT_MEAN),
            direct_start=_at_vertex,
        )
        return self._objective(kind, labels=NONZERO)
