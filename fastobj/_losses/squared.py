"""Losses that square a residual."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fastobj_kernels.formulas import squared

from .._core import intercept
from .._core.formulas import Formulas
from .._core.objective import Objective
from .._core.ranges import ABOVE_MINUS_ONE, NONZERO, POSITIVE, STRICT_PROBABILITY
from .._core.scales import UNIT_MEAN, ScaleRule
from .._data.rows import Rows
from .base import Loss


class SquaredError(Loss):
    """r²/2. Predicts the mean.

    Hessian: exact, 1.
    """

    _formulas = Formulas(squared.squared_gradient, squared.squared_loss)

    def _describe(self) -> Objective:
        return self._objective(start=intercept.at_mean)


def _at_mean_logarithm(objective: Objective, rows: Rows) -> np.ndarray:
    return np.expm1(intercept.label_means(objective, rows, squared.log1p_label_term)[0])


class SquaredLogError(Loss):
    """(ln(1+m) − ln(1+y))²/2, whose root is RMSLE. Margins are clamped to −1 + 10⁻⁶, as the built-in does.

    Hessian: with `hessian="scaled"`, max(1, d)/(1+m)² and the factor c, where d = ln(1+m) − ln(1+y). That
    trains on labels of any size. With `"exact"`, the built-in's: the second derivative, at least 10⁻⁶,
    which is too small to split on once labels are in the hundreds, and can diverge where d is near 1.
    """

    hessian: Literal["scaled", "exact"] = "scaled"

    _formulas = Formulas(squared.squared_log_gradient, squared.squared_log_loss)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hessian not in ("scaled", "exact"):
            raise ValueError(f"SquaredLogError: hessian must be 'scaled' or 'exact', got {self.hessian!r}")

    def _describe(self) -> Objective:
        exact = self.hessian == "exact"
        scale = ScaleRule(mean_hessian=None if exact else UNIT_MEAN)
        return self._objective(labels=ABOVE_MINUS_ONE, hessian_arguments=[exact], scale=scale, start=_at_mean_logarithm)


class AsymmetricSquaredError(Loss):
    """k·r²/2, where k is `over` if the prediction exceeds the label, else `under`.

    For "the forecast should not exceed the outcome", make `over` the larger. Neither has units.

    Hessian: exact, k.
    """

    over: float = 1.0
    under: float = 1.0

    _formulas = Formulas(squared.asymmetric_gradient, squared.asymmetric_loss)
    _ranges = {"over": POSITIVE, "under": POSITIVE}


class Expectile(Loss):
    """(1−α)·r²/2 if r ≥ 0, else α·r²/2. Predicts the α-expectile; `alpha` has no units.

    Hessian: exact, 1−α or α.
    """

    alpha: float = 0.5

    _formulas = Formulas(squared.asymmetric_gradient, squared.asymmetric_loss)
    _ranges = {"alpha": STRICT_PROBABILITY}

    def _arguments(self) -> Sequence[float]:
        return [1 - self.alpha, self.alpha]


def _at_vertex(objective: Objective, rows: Rows) -> np.ndarray:
    """The loss is a parabola, so one Newton step from zero ends at its minimum."""
    grad, hess = intercept.label_means(objective, rows, squared.squared_percentage_gradient, n_terms=2)
    return -grad / hess


class SquaredPercentageError(Loss):
    """(r/y)²/2, which RMSPE scores.

    Hessian: exact, 1/y², with the factor c.
    """

    _formulas = Formulas(squared.squared_percentage_gradient, squared.squared_percentage_loss)

    def _describe(self) -> Objective:
        return self._objective(labels=NONZERO, scale=ScaleRule(mean_hessian=UNIT_MEAN), start=_at_vertex)
