"""The two scales of a round: the floor under a secant's width, and the factor c. Both come from a sample."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.formulas import kinked
from fastobj_kernels.loops.elementwise import beside_hessian
from fastobj_kernels.scalar import Formula

from .sweep import Sweep

# Stands in for the floor where only the gradient, or S, is wanted.
ANY_FLOOR = 1.0


class Floor(NamedTuple):
    """The gradient formula's last argument: a share of S = (mean √|r|)², for each output."""

    share: float
    # √|r|, from the arguments of the gradient formula.
    root_residual: Formula = kinked.root_residual
    # Floors up to this all give the same Hessian, so the pass that finds S then finds the mean Hessian too.
    idle_up_to: float = 0.0


class ScaleRule(NamedTuple):
    floor: Floor | None = None
    # Training multiplies g and h by the factor c that brings the mean Hessian into this range.
    mean_hessian: tuple[float, float] | None = None


UNSCALED = ScaleRule()
UNIT_MEAN = (1.0, 1.0)


def measure(
    rule: ScaleRule, sweep: Sweep, gradient: Formula, arguments: Sequence[Any], training: bool
) -> tuple[Sequence[Any], Any]:
    """The gradient formula's arguments with this round's floor, and the factor c."""
    floor, wanted = rule.floor, rule.mean_hessian if training else None
    if floor is None:
        if wanted is None:
            return arguments, 1.0
        return arguments, _factors(_typical(sweep, gradient, arguments, 1)[1], wanted)

    both = beside_hessian(floor.root_residual, gradient)
    roots, hessians = _typical(sweep, both, [*arguments, floor.idle_up_to or ANY_FLOOR], 0)
    # S is 0 when the fit is perfect, and NaN beside a bad row, which the full pass will name.
    floors = [min(max(1e-20, floor.share * (root * root)), 1e30) for root in roots]
    arguments = [*arguments, _parameter(floors)]
    if wanted is None:
        return arguments, 1.0
    if max(floors) > floor.idle_up_to or 0 in hessians:
        _, hessians = _typical(sweep, both, arguments, 1)
    return arguments, _factors(hessians, wanted)


def _typical(sweep: Sweep, formula: Formula, arguments: Sequence[Any], needed: int) -> list[list[float]]:
    """For each of a formula's two terms and each output, the weighted mean over a sample.

    It is NaN where the rows are bad or carry no weight. These are Python numbers because NumPy would take
    longer over a handful of them than the pass does over 10,000 rows.
    """
    weights, *terms = sweep.unchecked_sums(formula, arguments, 2, sample=True).tolist()
    if 0 in terms[needed]:  # the rows that matter may all lie outside the sample
        weights, *terms = sweep.unchecked_sums(formula, arguments, 2).tolist()
    return [
        [total / weight if weight else math.nan for total, weight in zip(term, weights, strict=True)] for term in terms
    ]


def _factors(mean_hessians: list[float], wanted: tuple[float, float]) -> Any:
    lowest, highest = wanted
    means = [mean if 1e-36 < mean < math.inf else 1.0 for mean in mean_hessians]
    return _parameter([min(max(mean, lowest), highest) / mean for mean in means])


def _parameter(by_output: list[float]) -> Any:
    return by_output[0] if len(by_output) == 1 else np.array(by_output)
