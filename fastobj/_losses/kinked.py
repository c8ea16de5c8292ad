"""Losses with a kink and no curvature, which train on a secant."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fastobj_kernels.formulas import kinked
from fastobj_kernels.scalar import Formula

from .. import _cluster, _links
from .._arrays import width
from .._dmatrix import XGBOOST_VERSION
from .._levels import Levels
from .._loss import Formulas, Loss
from .._ranges import NONZERO
from .._rows import Rows
from .._sweep import Sweep


def secant_floor(sweep: Sweep | None, share: float, root_residual: Formula, arguments: Sequence[Any] = ()) -> Any:
    """What keeps the secant from having no width: a share of S = (mean √|r|)², for each output."""
    if sweep is None:
        return 1.0
    # S is 0 when the fit is perfect, and NaN beside a bad row, which the next pass will name.
    return np.fmin(np.fmax(share * sweep.typical(root_residual, arguments) ** 2, 1e-20), 1e30)


class _Kinked(Loss):
    _mean_hessian = (1, 1)
    _floor_share: ClassVar[float] = 0.3
    _root_residual: ClassVar[Formula] = kinked.root_residual

    def _hessian_arguments(self, sweep: Sweep | None) -> Sequence[Any]:
        return [secant_floor(sweep, self._floor_share, type(self)._root_residual)]


class AbsoluteError(_Kinked):
    """|r|. Predicts the median.

    Hessian: the secant 1/(|r| + 0.3·S), with the factor c.
    """

    _formulas = Formulas(kinked.absolute_gradient, kinked.absolute_loss)


class Quantile(Levels, _Kinked):
    """The pinball loss: (1−α)·r if r > 0, else −α·r. Predicts the α-quantile; `alpha` has no units.

    Several ascending alphas fit in one model, whose predictions never cross. That needs XGBoost 3.4.

    Hessian: the secant 1/(2·max(|r|, 0.1·S)), with the factor c.
    """

    _formulas = Formulas(kinked.pinball_gradient, kinked.pinball_loss)
    _floor_share = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(_link=_links.SORTED if self._n_levels > 1 else _links.IDENTITY)

    def _n_outputs(self, rows: Rows) -> int:
        if self._n_levels == 1:
            return width(rows.labels)
        with _cluster.ALONE.failing_together(self):
            self._check_widths(width(rows.labels), self._n_levels)
        return self._n_levels

    def _carrier(self, n_outputs: int) -> dict[str, Any]:
        if self._n_levels == 1:
            return {}
        if XGBOOST_VERSION < (3, 4):
            raise ValueError(
                f"{self}: several alphas in one model need XGBoost 3.4 or later; earlier versions refit the "
                "leaves and let quantiles cross. Upgrade, or train one model for each alpha"
            )
        return {"quantile_alpha": np.ravel(self.alpha).tolist()}


class AbsolutePercentageError(_Kinked):
    """|r/y|, which MAPE scores.

    Hessian: the secant 1/(y²·(|r/y| + 0.3·S)), with S taken from r/y, and the factor c.
    """

    _formulas = Formulas(kinked.absolute_percentage_gradient, kinked.absolute_percentage_loss)
    _labels = NONZERO
    _root_residual = kinked.root_percentage_residual
