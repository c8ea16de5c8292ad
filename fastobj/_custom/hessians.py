"""A recorded loss as kernel formulas and a scale rule, for each choice of `hessian=`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fastobj_kernels.scalar import Formula

from .._fitting import scales
from .._fitting.scales import UNIT_MEAN, Floor, ScaledCall, ScaleRule
from .._graph.algebra import ZERO, apply, multiply
from .._graph.derivative import derivative
from .._graph.nodes import Node
from .._kinds.elementwise import Elementwise
from .._model import links
from .._passes.sweep import Sweep
from .compiling import CAUTION, FLOOR, MARGIN, Compiler
from .curvature import LossShape
from .recording import Recording

RULES = ("auto", "abs", "exact", "secant")
# Floors, as shares of S.
_SECANT_FLOOR, CHORD_FLOOR = 0.1, 0.3
# A likelihood, such as the logistic loss, is least at no row's label. This share of rows tells the two kinds apart.
_CENTRED_SHARE = 0.2
# By how much |g|/|r| may exceed |h| on average, as a multiple of it. With the identity link even a few flat rows do
# harm, as no leaf can hold them alone. With a log link the Poisson and gamma losses come to about 1, and train well.
_TOLERATED_EXCESS = {"identity": 0.0, "log": 3.0}
# Below this mean, a Hessian that carries the label's units gets the factor c.
_SMALL_WITH_UNITS = 0.5
# So does that of a relative error above this mean, where each row with a small label could hold a leaf alone.
_LARGE_IF_RELATIVE = 2.0
# Any other gets it only if it is below this mean, and all rows together are worth fewer than so many.
_SMALL, _FEW_ROWS = 1e-3, 50
# The chord of a loss of the residual alone is lifted to the mean Hessian of (margin - y)**2.
_AT_LEAST_SQUARED = (2.0, math.inf)


def by_rule(rule: str, pull: Node, curvature: Node) -> Node:
    """The Hessian of one of several outputs or classes. Under "auto" it is never below the pull's size."""
    if rule == "exact":
        return curvature
    size = apply("absolute", curvature)
    return apply("maximum", size, apply("absolute", pull)) if rule == "auto" else size


def build(
    recording: Recording, gradient: Node, link: links.Link, rule: str, learning_rate: float | None
) -> Elementwise:
    value, *given = recording.formulas
    if rule == "secant":
        shape = LossShape.around_label(gradient, link)
        return _floored(recording, shape, shape.secant(), _SECANT_FLOOR, UNIT_MEAN)
    hessian = given[0] if given else derivative(gradient, MARGIN)
    if rule == "auto" and hessian is ZERO:
        shape = LossShape.of(value, gradient, link)
        caution = scales.caution_at(learning_rate)
        kind = _floored(recording, shape, shape.paced_secant(), _SECANT_FLOOR, UNIT_MEAN, caution)
        return replace(kind, reads_learning_rate=True)
    hessian = apply("absolute", hessian) if rule in ("auto", "abs") else hessian
    compiler = Compiler(recording, [gradient, hessian, value])
    kind = Elementwise(
        compiler.formula(gradient, hessian), compiler.formula(value), compiler.arguments, is_convex=False
    )
    # A logit has no units, and no margin meets a class.
    if rule != "auto" or link.task is links.Task.BINARY:
        return kind
    return replace(kind, scale=_AutoScale(recording, LossShape.of(value, gradient, link), hessian, link))


def _floored(
    recording: Recording, shape: LossShape, hessian: Node, share: float, mean: tuple[float, float], *caution: float
) -> Elementwise:
    value, root = recording.formulas[0], shape.root_residual
    sampled = [root, multiply(root, root), hessian]
    compiler, given = Compiler(recording, [shape.gradient, value, *sampled]), [CAUTION] * len(caution)
    with_floor = partial(compiler.formula, further=[*given, FLOOR])
    floor = Floor(share, with_floor(root), sampled=with_floor(*sampled))
    gradient, loss = with_floor(shape.gradient, hessian), compiler.formula(value, further=given)
    return Elementwise(gradient, loss, [*compiler.arguments, *caution], scale=ScaleRule(floor, mean), is_convex=False)


class _AutoScale:
    """Decides on each call, from a sample, whether the absolute second derivative can serve as it is."""

    floor = None

    def __init__(self, recording: Recording, shape: LossShape, curvature: Node, link: links.Link) -> None:
        self._recording, self._shape, self._curvature, self._link = recording, shape, curvature, link
        evidence = shape.evidence(curvature)
        compiler = Compiler(recording, evidence)
        self._evidence, self._arguments = compiler.formula(*evidence), compiler.arguments
        self._with_chord: Elementwise | None = None

    def scaled_call(self, sweep: Sweep, gradient: Formula, arguments: Sequence[Any], training: bool) -> ScaledCall:
        (centred, hessians, excesses), weight, _ = scales.sample_means(
            sweep, self._evidence, self._arguments, 3, needed=1
        )
        applies = [share >= _CENTRED_SHARE for share in centred]
        tolerated = _TOLERATED_EXCESS[self._link.name]
        if any(ok and excess > tolerated * h for ok, h, excess in zip(applies, hessians, excesses, strict=True)):
            chord = self._chord()
            return chord.scale.scaled_call(sweep, chord.gradient, chord.arguments, training)
        has_units = self._link.is_identity and not self._shape.of_residual
        small = _SMALL_WITH_UNITS if has_units else min(_SMALL, _FEW_ROWS / (weight or 1))
        large = _LARGE_IF_RELATIVE if self._shape.relative else math.inf
        rescaled = [ok and (1e-36 < h < small or large < h < math.inf) for ok, h in zip(applies, hessians, strict=True)]
        factors = [1 / h if training and needed else 1.0 for needed, h in zip(rescaled, hessians, strict=True)]
        return ScaledCall(gradient, arguments, scales.by_output(factors))

    def _chord(self) -> Elementwise:
        if self._with_chord is None:
            mean = _AT_LEAST_SQUARED if self._shape.of_residual else UNIT_MEAN
            self._with_chord = _floored(
                self._recording, self._shape, self._shape.chord(self._curvature), CHORD_FLOOR, mean
            )
        return self._with_chord
