"""The two scales of a round: the floor under a secant's width, and the factor c. Both come from a sample."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastobj_kernels.formulas import kinked
from fastobj_kernels.loops.elementwise import beside_hessian
from fastobj_kernels.scalar import Formula

from .._passes.sweep import Sweep
from .outliers import clipped_roots

# Stands in for the floor where only the gradient, or S, is wanted.
ANY_FLOOR = 1.0
# Of mean |r| to (mean √|r|)². It is 1.18 for normal residuals and 1.27 for Laplace's. Below this, outliers on one row
# in a hundred can have raised S by an eighth at most, and the slower pass that clips them is spared.
_HEAVY_TAILS = 1.5
# Of a logarithm in one round, after the learning rate.
_LONGEST_STEP = 4.0


class Floor(NamedTuple):
    """The gradient formula's last argument: a share of S = (mean √|r|)², for each output. Outliers are clipped."""

    share: float
    # √|r|, from the arguments of the gradient formula.
    root_residual: Formula = kinked.root_residual
    # Floors up to this all give the same Hessian, so the pass that finds S then finds the mean Hessian too.
    idle_up_to: float = 0.0
    # √|r|, |r| and the Hessian as one formula, where the two cannot be put together as they are.
    sampled: Formula | None = None
    # Whether the share is multiplied by the haste.
    follows_haste: bool = False


class ScaledCall(NamedTuple):
    """What one call computes."""

    gradient: Formula
    arguments: Sequence[Any]
    factor: Any


class Scaling(Protocol):
    @property
    def floor(self) -> Floor | None: ...
    def scaled_call(self, sweep: Sweep, gradient: Formula, arguments: Sequence[Any], training: bool) -> ScaledCall: ...


class ScaleRule(NamedTuple):
    floor: Floor | None = None
    # Training multiplies g and h by the factor c that brings the mean Hessian into this range.
    mean_hessian: tuple[float, float] | None = None

    def scaled_call(self, sweep: Sweep, gradient: Formula, arguments: Sequence[Any], training: bool) -> ScaledCall:
        return ScaledCall(gradient, *_measure(self, sweep, gradient, arguments, training))


class Widening(NamedTuple):
    """The scaling of a loss whose one argument is a width, far beyond which rows hardly pull.

    In a training of ours that is at least so many floors. Otherwise nothing is learnt while most rows are far.
    """

    rule: ScaleRule
    least_floors: float

    @property
    def floor(self) -> Floor | None:
        return self.rule.floor

    def scaled_call(self, sweep: Sweep, gradient: Formula, arguments: Sequence[Any], training: bool) -> ScaledCall:
        call = self.rule.scaled_call(sweep, gradient, arguments, training)
        width, floor = call.arguments
        if not sweep.owner.is_steered or np.max(floor) * self.least_floors <= width:
            return call
        return self.rule.scaled_call(sweep, gradient, [np.maximum(width, floor * self.least_floors)], training)


UNSCALED = ScaleRule()
UNIT_MEAN = (1.0, 1.0)
# With residuals far beyond a robust loss's delta, g/r is too small ever to split. Only then does c step in.
AT_LEAST_SPLITTABLE = (0.05, math.inf)


def _measure(
    rule: ScaleRule, sweep: Sweep, gradient: Formula, arguments: Sequence[Any], training: bool
) -> tuple[Sequence[Any], Any]:
    """The gradient formula's arguments with this round's floor, and the factor c."""
    floor, wanted = rule.floor, rule.mean_hessian if training else None
    if floor is None:
        if wanted is None:
            return arguments, 1.0
        return arguments, factors_of(sample_means(sweep, gradient, arguments, 2, needed=1).means[1], wanted)

    together = floor.sampled or beside_hessian(floor.root_residual, gradient)
    provisional = [*arguments, floor.idle_up_to or ANY_FLOOR]
    (roots, sizes, hessians), _, sampled = sample_means(sweep, together, provisional, 3, needed=0)
    floors = _floors(sweep, floor, provisional, roots, sizes, sampled)
    arguments = [*arguments, by_output(floors)]
    if wanted is None:
        return arguments, 1.0
    if max(floors) > floor.idle_up_to or 0 in hessians:
        hessians = sample_means(sweep, together, arguments, 3, needed=2).means[2]
    return arguments, factors_of(hessians, wanted)


def _floors(
    sweep: Sweep, floor: Floor, arguments: Sequence[Any], roots: list[float], sizes: list[float], sampled: bool
) -> list[float]:
    """The floors, from each output's means of √|r| and |r|."""
    heavy = [size > _HEAVY_TAILS * root * root for root, size in zip(roots, sizes, strict=True)]
    if any(heavy):
        clipped = clipped_roots(sweep, floor.root_residual, arguments, sampled)
        roots = np.where(heavy, clipped, roots).tolist()
    share = floor.share * haste_at(sweep.owner.learning_rate) if floor.follows_haste else floor.share
    # S is 0 when the fit is perfect, and NaN beside a bad row, which the full pass will name.
    return [min(max(1e-20, share * (root * root)), 1e30) for root in roots]


def floors_alone(sweep: Sweep, floor: Floor, arguments: Sequence[Any]) -> list[float]:
    """Each output's value of a floor whose `sampled` gives no Hessian."""
    assert floor.sampled is not None
    (roots, sizes), _, sampled = sample_means(sweep, floor.sampled, arguments, 2, needed=0)
    return _floors(sweep, floor, arguments, roots, sizes, sampled)


class SampleMeans(NamedTuple):
    """Means as Python numbers. NumPy would take longer over a handful than a pass does over 10,000 rows."""

    # For each term and each output. NaN where the rows are bad or carry no weight.
    means: list[list[float]]
    total_weight: float
    sampled: bool


def sample_means(sweep: Sweep, formula: Formula, arguments: Sequence[Any], n_terms: int, needed: int) -> SampleMeans:
    """The weighted means of a formula's terms over a sample, or over all rows if the needed term is zero there."""
    weights, *terms = sweep.unchecked_sums(formula, arguments, n_terms, sample=True).tolist()
    sampled = 0 not in terms[needed]
    if not sampled:
        weights, *terms = sweep.unchecked_sums(formula, arguments, n_terms).tolist()
    means = [
        [total / weight if weight else math.nan for total, weight in zip(term, weights, strict=True)] for term in terms
    ]
    return SampleMeans(means, weights[0], sampled)


def factors_of(mean_hessians: list[float], wanted: tuple[float, float]) -> Any:
    lowest, highest = wanted
    means = [mean if 1e-36 < mean < math.inf else 1.0 for mean in mean_hessians]
    return by_output([min(max(mean, lowest), highest) / mean for mean in means])


def by_output(values: list[float]) -> Any:
    """The outputs' values as a parameter of a pass."""
    return values[0] if len(values) == 1 else np.array(values)


def caution_at(learning_rate: float | None) -> float:
    """By how much a kink's gentle side is slowed. Above a rate of 0.1, its full pace would make a tail jump about.

    A caller that does not tell its rate is taken to have XGBoost's default.
    """
    return max((learning_rate or 0.3) / 0.1, 1.0)


def haste_at(learning_rate: float | None) -> float:
    """By how much a step that is cut short for safety may be lengthened: up to threefold below a rate of 0.3."""
    return max(3 / caution_at(learning_rate), 1.0)


def least_curvature_at(learning_rate: float | None) -> float:
    """The share of |g| under which no Hessian of LightGBM's may fall. Its own let one rare label blow a model up."""
    return (learning_rate or 0.0) / _LONGEST_STEP


def most_curved(masses: Sequence[Sequence[float]]) -> int:
    """Among the terms of a sum, given the mean Hessian that each adds to each output."""
    firsts = [mass[0] for mass in masses]
    return firsts.index(max(firsts))


def factors_of_sum(masses: Sequence[Sequence[float]], means: Sequence[float], factor: Any) -> list[float]:
    """They give a sum the Hessian that its most curved term would train with alone: its `means`, times its factor."""
    factors = factor.tolist() if isinstance(factor, np.ndarray) else [factor] * len(means)
    parts = zip(means, factors, map(sum, zip(*masses, strict=True)), strict=True)
    found = [mean * own / total if total else 1.0 for mean, own, total in parts]
    return [one if 0 < one < math.inf else 1.0 for one in found]
