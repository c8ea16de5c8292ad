"""The choice that `hessian="auto"` makes for a loss of one output. `docs/contributing/hessians.md` has its table."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.scalar import Formula

from .._data.arrays import ratio
from .._fitting import scales, widths
from .._fitting.scales import UNIT_MEAN, Floor, ScaledCall
from .._graph.algebra import ONE, ZERO, apply, as_type, evaluate, multiply, substitute, where
from .._graph.nodes import Node
from .._kinds.elementwise import Elementwise
from .._model import links
from .._passes.sweep import Sweep
from .analysis.curvature import LossShape, bend_within, wide_secant
from .compiling import CAUTION, FLOOR, HASTE, MARGIN, STRETCH, USUAL_SIZE, Compiler
from .floored import CHORD_FLOOR, SECANT_FLOOR, floored
from .recording import Recording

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
# A loss with no centre is lifted to the Hessian of log loss if its own is below this mean.
_SMALL_WITHOUT_CENTRE, _OF_LOG_LOSS = 0.01, 0.25
# Beside |g|/|r|, a smaller mean |h| counts as none.
_NEGLIGIBLE = 0.02
# Of the pull or the rows, the share that may be concave. And a Hessian so little below 0, beside |g|, is rounding.
_CONCAVE_SHARE, _ROUNDING = 0.05, 1e-3
# Newton's step may be so many times the width over which the loss bends. For log loss it is two or three.
_MOST_WIDTHS = 20
# Of S: the distance at which a loss that lets go of far rows must still pull.
_TYPICAL_RESIDUAL = 1.5
# With more than this share of regular rows, a loss may do without the second pass of evidence.
_REGULAR_SHARE = 0.99
# The labels and per-row data at which a formula is tried, and the width of a difference there.
_SOME_SIZES, _NUDGE = (0.3, 3.0, 300.0), 0.01
# Of the other labels' size, that which a label of 0 is taken to have where errors are relative.
_SIZE_OF_ZERO = 0.1


class _Evidence(NamedTuple):
    """One output's means over a sample. `LossShape.evidence` explains the first three.

    Those with a default take a second pass, which a loss that is centred and regular is spared.
    """

    centred: float
    curvature: float
    excess: float
    # The share of rows that pull, and on which the loss is not concave.
    regular: float
    pull: float = 1.0
    pull_where_concave: float = 0.0
    share_without_pull: float = 0.0
    curvature_at_zero: float = 0.0
    # Of the centre, if errors are relative.
    root_size: float = 0.0


def _evidence_of(shape: LossShape, exact: Node, link: links.Link) -> tuple[list[Node], list[Node]]:
    """The terms of its two passes. A logit's loss, of which no margin meets a class, has them all in the first."""
    curvature, pull = apply("absolute", exact), apply("absolute", shape.gradient)
    is_concave, is_idle = apply("less", exact, ZERO), apply("equal", pull, ZERO)
    further = [
        pull,
        where(is_concave, pull, ZERO),
        as_type(is_idle, "float32"),
        substitute(curvature, {MARGIN: ZERO}),
        ZERO if shape.unit is ONE else apply("sqrt", apply("absolute", shape.centre)),
    ]
    if link.task is links.Task.BINARY:
        return [ZERO, curvature, ZERO, ONE, *further], []
    return [*shape.evidence(curvature), where(apply("bitwise_or", is_concave, is_idle), ZERO, ONE)], further


def _is_concave_nearby(recording: Recording, link: links.Link) -> bool:
    """One step from the logarithm of a label, or from the logit 0. The focal loss is so only further out."""
    if link.is_identity:
        return False
    is_logit = link.task is links.Task.BINARY
    y, column, side, nudge = np.ix_([0.0, 1.0] if is_logit else _SOME_SIZES, _SOME_SIZES, [-1, 1], [-_NUDGE, 0, _NUDGE])
    margins = (0 if is_logit else np.log(y)) + side + nudge
    given = recording.parameters | dict.fromkeys(recording.columns, column) | {"y": y, "margin": margins}
    below, here, above = np.moveaxis(evaluate(recording.formulas[:1], given)[0] + 0 * (y + column + margins), -1, 0)
    with np.errstate(invalid="ignore"):
        return bool((above - 2 * here + below < -_ROUNDING * _NUDGE * np.abs(above - below)).any())


class AutoScale:
    """Decides on each call, from a sample, whether the absolute second derivative can serve as it is.

    It goes by sizes and not by the formula's form, so a negligible term decides nothing.
    """

    floor = None

    def __init__(self, recording: Recording, shape: LossShape, exact: Node, link: links.Link) -> None:
        self._recording, self._shape, self._link = recording, shape, link
        self._curvature, passes = apply("absolute", exact), _evidence_of(shape, exact, link)
        compiler = Compiler(recording, [*passes[0], *passes[1]])
        self._passes = [(compiler.formula(*terms), compiler.arguments, len(terms)) for terms in passes if terms]
        self._is_concave_nearby = _is_concave_nearby(recording, link)
        # Each rule is built when it is first needed.
        self._secant, self._chord, self._wide = cache(self._new_secant), cache(self._new_chord), cache(self._new_wide)
        self._fading, self._stretched = cache(self._new_fading), cache(self._new_stretched)

    def _evidence(self, sweep: Sweep) -> tuple[list[_Evidence], float]:
        """The evidence for each output, and the total weight."""
        means, weight, _ = scales.sample_means(sweep, *self._passes[0], needed=3)
        is_usual = min(means[0]) >= _CENTRED_SHARE and min(means[3]) > _REGULAR_SHARE and self._shape.unit is ONE
        if len(self._passes) > 1 and not is_usual:
            means += scales.sample_means(sweep, *self._passes[1], needed=0).means
        return [_Evidence(*own) for own in zip(*means, strict=True)], weight

    def scaled_call(self, sweep: Sweep, gradient: Formula, arguments: Sequence[Any], training: bool) -> ScaledCall:
        (outputs, weight), rate = self._evidence(sweep), sweep.owner.learning_rate
        centred = [one for one in outputs if one.centred >= _CENTRED_SHARE]
        sizes = scales.by_output([_SIZE_OF_ZERO * one.root_size**2 for one in outputs])
        is_concave = any(map(self._is_concave, centred or outputs))
        hastes = scales.by_output([self._haste(one, rate) for one in outputs])
        may_fade = is_concave or any(one.share_without_pull > _CONCAVE_SHARE for one in centred)
        if centred and may_fade and sweep.owner.is_steered:
            stretches = self._fading().stretches(sweep, sizes)
            if max(stretches) > 1:
                return self._by(self._stretched(), sweep, [sizes, hastes, scales.by_output(stretches)], training)
        if centred and not is_concave and all(one.curvature <= _NEGLIGIBLE * one.excess for one in centred):
            return self._by(self._secant(), sweep, [sizes, scales.caution_at(rate)], training)
        if any(is_concave or one.excess > _TOLERATED_EXCESS[self._link.name] * one.curvature for one in centred):
            return self._by(self._chord(), sweep, [sizes, hastes], training)
        if not centred and (is_concave or self._is_straight(sweep, outputs)):
            return self._wide().scaled_call(sweep, hastes, training)
        factors = [self._factor(one, weight) if training else 1.0 for one in outputs]
        return ScaledCall(gradient, arguments, scales.by_output(factors))

    @staticmethod
    def _by(rule: Elementwise, sweep: Sweep, given: list[Any], training: bool) -> ScaledCall:
        return rule.scale.scaled_call(sweep, rule.gradient, [*rule.arguments, *given], training)

    def _is_concave(self, evidence: _Evidence) -> bool:
        """Whether the loss's Hessian passes through 0 on some rows, whose steps have no bound."""
        if self._link.is_identity:
            return evidence.pull_where_concave > _CONCAVE_SHARE * evidence.pull
        return self._is_concave_nearby

    @staticmethod
    def _haste(evidence: _Evidence, rate: float | None) -> float:
        """Where a loss is concave only the nearest rows pull, and steps to those are short."""
        concave_share = evidence.pull_where_concave / evidence.pull if evidence.pull > 0 else 0
        return 1 + concave_share * (scales.haste_at(rate) - 1)

    def _is_straight(self, sweep: Sweep, outputs: list[_Evidence]) -> bool:
        """Whether the loss has bent long before Newton's step would end."""
        # Log loss is straight far from the margin 0, and trains well all the same.
        curvatures = [max(one.curvature, one.curvature_at_zero, 1e-30 * one.pull) for one in outputs]
        steps = np.nan_to_num(ratio(np.array([one.pull for one in outputs]), np.array(curvatures)))
        if not self._link.is_identity and steps.max() < _MOST_WIDTHS:
            return False
        return steps.max() > 1e29 or bool((self._wide().shares(sweep, steps / _MOST_WIDTHS) >= widths.BENT).any())

    def _factor(self, evidence: _Evidence, weight: float) -> float:
        mean = evidence.curvature
        if evidence.centred < _CENTRED_SHARE:
            # From the loss's own size, and not from the model's progress: a fit that is nearly perfect should end.
            mean = max(mean, evidence.curvature_at_zero)
            return _OF_LOG_LOSS / mean if 1e-36 < mean < _SMALL_WITHOUT_CENTRE else 1.0
        has_units = self._link.is_identity and not self._shape.of_residual
        small = _SMALL_WITH_UNITS if has_units else min(_SMALL, _FEW_ROWS / (weight or 1))
        large = _LARGE_IF_RELATIVE if self._shape.relative else math.inf
        return 1 / mean if 1e-36 < mean < small or large < mean < math.inf else 1.0

    def _new_secant(self) -> Elementwise:
        shape = self._shape
        return floored(self._recording, shape, shape.paced_secant(), SECANT_FLOOR, UNIT_MEAN, [USUAL_SIZE, CAUTION])

    def _new_chord(self) -> Elementwise:
        mean, hessian = _AT_LEAST_SQUARED if self._shape.of_residual else UNIT_MEAN, self._shape.chord(self._curvature)
        return floored(self._recording, self._shape, hessian, CHORD_FLOOR, mean, [USUAL_SIZE, HASTE])

    def _new_fading(self) -> widths.Fading:
        root, has_faded = self._shape.root_residual, self._shape.has_faded_at(FLOOR)
        compiler = Compiler(self._recording, [root, has_faded])
        formula = partial(compiler.formula, further=[USUAL_SIZE, FLOOR])
        typical = Floor(_TYPICAL_RESIDUAL, formula(root), sampled=formula(root, multiply(root, root)))
        return widths.Fading(typical, formula(has_faded), compiler.arguments)

    def _new_stretched(self) -> Elementwise:
        shape = self._shape.stretched()
        return floored(self._recording, shape, shape.chord(ZERO), CHORD_FLOOR, UNIT_MEAN, [USUAL_SIZE, HASTE, STRETCH])

    def _new_wide(self) -> widths.WideSecant:
        gradient = self._shape.gradient
        pair, bend = (gradient, wide_secant(gradient, self._curvature, FLOOR)), bend_within(gradient, FLOOR)
        compiler = Compiler(self._recording, [*pair, *bend])
        return widths.WideSecant(
            compiler.formula(*pair, further=[HASTE, FLOOR]),
            compiler.formula(*bend, further=[FLOOR]),
            compiler.arguments,
        )
