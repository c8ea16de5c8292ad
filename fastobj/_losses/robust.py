"""Losses that are r²/2 near zero and gentler on one or both sides."""

from fastobj_kernels.formulas import robust

from .._core import intercept
from .._core.formulas import Formulas
from .._core.objective import Objective
from .._core.ranges import NONZERO, POSITIVE
from .._core.scales import AT_LEAST_SPLITTABLE, Floor, ScaleRule
from .base import Loss


class _Robust(Loss):
    delta: float = 1.0

    _ranges = {"delta": POSITIVE}

    def _describe(self) -> Objective:
        return self._objective(scale=self._scale())

    def _scale(self) -> ScaleRule:
        # g/r is at most 1, so the cap δ/floor does nothing until the floor passes δ.
        return ScaleRule(Floor(0.1, idle_up_to=self.delta), AT_LEAST_SPLITTABLE)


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

    def _describe(self) -> Objective:
        search = intercept.search_valleys
        return self._objective(scale=self._scale(), start=search, start_with_offset=search)


class Linex(Loss):
    """(exp(a·r) − a·r − 1)/a²: exponential on one side, linear on the other.

    With a > 0, predicting too much is the costly side. `a` is in the inverse of the label's units.

    Hessian: the larger of g/r and the exact one.
    """

    a: float = 1.0

    _formulas = Formulas(robust.linex_gradient, robust.linex_loss)
    _ranges = {"a": NONZERO}

    def _describe(self) -> Objective:
        return self._objective(scale=ScaleRule(mean_hessian=AT_LEAST_SPLITTABLE))
