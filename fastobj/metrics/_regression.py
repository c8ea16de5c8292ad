"""Metrics of real-valued predictions. With several outputs they average over all cells, as XGBoost does."""

from typing import Any

import numpy as np

from fastobj_kernels.formulas import deviance, kinked, scores, squared
from fastobj_kernels.scalar import Formula

from .._data import unrounded
from .._data.arrays import ratio
from .._data.rows import Rows
from .._model.levels import QuantileLevels, quantiles_of
from .._model.links import Link
from .._model.ranges import ABOVE_MINUS_ONE, FINITE, NON_NEGATIVE, NONZERO, POSITIVE
from ._base import Metric
from ._description import MetricDescription

# In standard deviations.
_FAR_FROM_ZERO = 100


class Doubled(Metric):
    """The mean of twice the formula, which is a loss and so carries a half."""

    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        return 2 * super()._finish(weight, *totals)


class _Root(Doubled):
    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        return np.sqrt(super()._finish(weight, *totals))


class SSE(Metric):
    """The sum of (p − y)²."""

    _formula = squared.squared_loss

    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        return 2 * totals[0].sum()


class MSE(Doubled):
    """The mean of (p − y)²."""

    _formula = squared.squared_loss


class RMSE(_Root):
    """The root of the mean of (p − y)²."""

    _formula = squared.squared_loss


class RMSLE(_Root):
    """The root of the mean of (ln(1+p) − ln(1+y))². Predictions are clamped to −1 + 10⁻⁶."""

    _formula = squared.squared_log_loss
    _labels = ABOVE_MINUS_ONE


class MAE(Metric):
    """The mean of |p − y|."""

    _formula = kinked.absolute_loss


class MAPE(Metric):
    """The mean of |p − y|/|y|, as a fraction. As in scikit-learn, |y| counts as at least 2.2·10⁻¹⁶."""

    _formula = scores.percentage_error


class SMAPE(Metric):
    """The mean of 2·|p − y|/(|p| + |y|), as a fraction from 0 to 2. A row with both at zero scores 0."""

    _formula = scores.symmetric_percentage_error


class WAPE(Metric):
    """The sum of |p − y| over the sum of |y|, as a fraction."""

    _formula = scores.error_and_size
    _n_terms = 2

    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        error, size = totals
        return ratio(error.sum(), size.sum())


class RMSPE(_Root):
    """The root of the mean of ((p − y)/y)², as a fraction."""

    _formula = squared.squared_percentage_loss
    _labels = NONZERO


class R2(Metric):
    """1 − Σ(p − y)²/Σ(y − ȳ)², averaged over outputs. On constant labels: 1 if they are met, else 0."""

    maximize = True
    _formula = scores.error_and_moments
    _n_terms = 3

    def _of_unrounded(self, rows: Rows, row_data: Any) -> float:
        """Far from 0, the labels' squares would cancel even in float64."""
        assert rows.unrounded is not None
        first = rows.unrounded.labels[:256].astype(np.float64)
        with np.errstate(invalid="ignore"):
            is_far = (np.abs(first[:1]) > _FAR_FROM_ZERO * first.std(axis=0)).any()
        if is_far:
            rows = unrounded.holding(rows, *(values - np.nan_to_num(first[:1]) for values in rows.unrounded))
        return super()._of_unrounded(rows, row_data)

    def _finish(self, weight: np.ndarray, *totals: np.ndarray) -> Any:
        error, total, squares = totals
        spread = squares - ratio(total**2, weight)
        constant = spread <= 1e-14 * squares  # all that is left is the sums' rounding
        return np.where(constant, error == 0, 1 - ratio(error, spread)).mean()


class Pinball(QuantileLevels, Metric):
    """The mean of (1−α)·(p − y) if p > y, else α·(y − p). Several alphas take a column each.

    Of a distribution it scores those quantiles.
    """

    _formula = kinked.pinball_loss

    def _describe(self) -> MetricDescription:
        return self._description_with(outputs=self._outputs(), levels=self._levels())

    def _call_after_link(self, link: Link, first: Any, second: Any, sample_weight: Any, row_data: Any) -> Any:
        if hasattr(first, "ppf"):  # and a dataset second
            first = quantiles_of(first, self._levels(), len(second.get_label()))
        elif hasattr(second, "ppf"):
            second = quantiles_of(second, self._levels(), len(first))
        return super()._call_after_link(link, first, second, sample_weight, row_data)


class PoissonDeviance(Doubled):
    """The mean of 2·(y·ln(y/p) − y + p)."""

    _formula = deviance.poisson_half_deviance
    _labels = NON_NEGATIVE
    _predictions = POSITIVE


class GammaDeviance(Doubled):
    """The mean of 2·(y/p − 1 − ln(y/p))."""

    _formula = deviance.gamma_half_deviance
    _labels = POSITIVE
    _predictions = POSITIVE


class TweedieDeviance(Doubled):
    """The mean Tweedie deviance. `power` is at most 0 or at least 1; 0, 1 and 2 are MSE, Poisson and gamma."""

    power: float = 1.5

    _formula = deviance.tweedie_half_deviance
    _ranges = {"power": FINITE}

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.power < 1:
            raise ValueError(f"TweedieDeviance: power must be at most 0 or at least 1, got {self.power}")
        self._set(
            _labels=FINITE if self.power <= 0 else NON_NEGATIVE if self.power < 2 else POSITIVE,
            _predictions=FINITE if self.power == 0 else POSITIVE,
        )

    def _row_formula(self) -> Formula:
        return squared.squared_loss if self.power == 0 else super()._row_formula()

    def _arguments(self) -> list[float]:
        return [self.power] if self.power else []
