"""Losses that are r²/2 near zero and gentler on one or both sides."""

from typing import ClassVar

from fastobj_kernels.formulas import robust
from fastobj_kernels.scalar import Formula

from .._fitting.scales import AT_LEAST_SPLITTABLE, Floor, ScaleRule, Widening, haste_at
from .._kinds.elementwise import Elementwise
from .._model.objective import Objective
from .._model.ranges import NONZERO, POSITIVE
from .base import Loss


def _least_share(objective: Objective) -> list[float]:
    return [1 / haste_at(objective.learning_rate)]


class _Robust(Loss):
    delta: float = 1.0

    _ranges = {"delta": POSITIVE}
    # The gradient's and the loss's.
    _formulas: ClassVar[tuple[Formula, Formula]]

    def _scale(self) -> ScaleRule:
        # g/r is at most 1, so the cap δ/floor does nothing until the floor passes δ.
        return ScaleRule(Floor(0.1, idle_up_to=self.delta), AT_LEAST_SPLITTABLE)

    def _describe(self) -> Objective:
        kind = Elementwise(*self._formulas, [self.delta], hessian_arguments=_least_share, scale=self._scale())
        return self._objective(kind)


class Huber(_Robust):
    """r²/2 if |r| ≤ δ, else δ·(|r| − δ/2). `delta` is in the label's units.

    Hessian: q·max(q, 1/H), where q is g/r but at most δ/(0.1·S).
    """

    _formulas = robust.huber_gradient, robust.huber_loss


class PseudoHuber(_Robust):
    """δ²·(√(1 + (r/δ)²) − 1), a smooth Huber loss. `delta` is in the label's units.

    Hessian: q·max(q, 1/H), where q is g/r but at most δ/(0.1·S). The built-in's is exact, and fails on labels much
    larger than δ.
    """

    _formulas = robust.pseudo_huber_gradient, robust.pseudo_huber_loss


class LogCosh(_Robust):
    """δ²·ln cosh(r/δ). `delta` is in the label's units.

    Hessian: q·max(q, 1/H), where q is g/r but at most δ/(0.1·S).
    """

    _formulas = robust.log_cosh_gradient, robust.log_cosh_loss


class Fair(_Robust):
    """δ²·(|r|/δ − ln(1 + |r|/δ)). `delta` is in the label's units.

    Hessian: q·max(q, 1/H), where q is g/r but at most δ/(0.1·S).
    """

    _formulas = robust.fair_gradient, robust.fair_loss


class Cauchy(_Robust):
    """δ²/2·ln(1 + (r/δ)²), under which far outliers stop pulling at all. `delta` is in the label's units.

    Hessian: g/r, at most δ/(0.1·S). Training widens δ to 0.8·S for as long as it is below that.
    """

    def _describe(self) -> Objective:
        formulas, scale = (robust.cauchy_gradient, robust.cauchy_loss), Widening(self._scale(), least_floors=8)
        return self._objective(Elementwise(*formulas, [self.delta], scale=scale, is_convex=False))


class Linex(Loss):
    """(exp(a·r) − a·r − 1)/a²: exponential on one side, linear on the other.

    With a > 0, predicting too much is the costly side. `a` is in the inverse of the label's units.

    Hessian: the larger of g/r and the exact one.
    """

    a: float = 1.0

    _ranges = {"a": NONZERO}

    def _describe(self) -> Objective:
        scale = ScaleRule(mean_hessian=AT_LEAST_SPLITTABLE)
        return self._objective(Elementwise(robust.linex_gradient, robust.linex_loss, [self.a], scale=scale))
