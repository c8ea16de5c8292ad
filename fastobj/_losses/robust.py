"""Losses that are r²/2 near zero and gentler on one or both sides."""

import math
from collections.abc import Sequence
from typing import Any

from fastobj_kernels.formulas import kinked, robust

from .._loss import Formulas, Loss
from .._ranges import NONZERO, POSITIVE
from .._sweep import Sweep
from .kinked import secant_floor

# With residuals far beyond delta, g/r is too small ever to split. Only then does the factor c step in.
_AT_LEAST_SPLITTABLE = (0.05, math.inf)


class _Robust(Loss):
    delta: float = 1.0

    _ranges = {"delta": POSITIVE}
    _mean_hessian = _AT_LEAST_SPLITTABLE

    def _hessian_arguments(self, sweep: Sweep | None) -> Sequence[Any]:
        return [secant_floor(sweep, 0.1, kinked.root_residual)]


class Huber(_Robust):
    """r²/2 if |r| ≤ δ, else δ·(|r| − δ/2). `delta` is in the label's units.

    Hessian: g/r, at most δ/(0.1·S).
    """

    _formulas = Formulas(robust.huber_gradient, robust.huber_loss)


class PseudoHuber(_Robust):
    """δ²·(√(1 + (r/δ)²) − 1), a smooth Huber loss. `delta` is in the label's units.

    Hessian: g/r, at most δ/(0.1·S). The built-in's is exact, and fails on labels much larger than δ.
    """

    _formulas = Formulas(robust.pseudo_huber_gradient, robust.pseudo_huber_loss)


class LogCosh(_Robust):
    """δ²·ln cosh(r/δ). `delta` is in the label's units.

    Hessian: g/r, at most δ/(0.1·S).
    """

    _formulas = Formulas(robust.log_cosh_gradient, robust.log_cosh_loss)


class Fair(_Robust):
    """δ²·(|r|/δ − ln(1 + |r|/δ)). `delta` is in the label's units.

    Hessian: g/r, at most δ/(0.1·S).
    """

    _formulas = Formulas(robust.fair_gradient, robust.fair_loss)


class Cauchy(_Robust):
    """δ²/2·ln(1 + (r/δ)²), under which far outliers stop pulling at all. `delta` is in the label's units.

    Hessian: g/r, at most δ/(0.1·S).
    """

    _formulas = Formulas(robust.cauchy_gradient, robust.cauchy_loss)
    _convex = False


class Linex(Loss):
    """(exp(a·r) − a·r − 1)/a²: exponential on one side, linear on the other.

    With a > 0, predicting too much is the costly side. `a` is in the inverse of the label's units.

    Hessian: the larger of g/r and the exact one.
    """

    a: float = 1.0

    _formulas = Formulas(robust.linex_gradient, robust.linex_loss)
    _ranges = {"a": NONZERO}
    _mean_hessian = _AT_LEAST_SPLITTABLE
