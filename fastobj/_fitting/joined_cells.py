"""A sum of losses in which each cell stands alone, computed in one pass."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from fastobj_kernels.loops import terms as joining
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.scalar import Formula

from .._data.arrays import ratio, total_of
from .._data.rows import Rows
from .._model.objective import Objective
from .._passes.sweep import Precomputed, Sweep
from . import scales

# Each term adds to the time that the loop takes to compile.
MOST_JOINED = 8


class CellFormulas(Protocol):
    """What a sum asks of a term's kind. `Elementwise` explains each."""

    loss: Formula
    arguments: Sequence[Any]

    def scaling_on(self, sweep: Sweep[Objective], training: bool) -> Callable[[], scales.ScaledCall]: ...


class JoinedCells:
    """It names no bad row. Where it meets one, or a formula too long to join, it gives up."""

    def __init__(
        self, objective: Objective, rows: Rows, weights: Sequence[float], terms: Sequence[tuple[CellFormulas, Sweep]]
    ) -> None:
        """Each term's sweep has the sum's rows, with that term's columns alone."""
        self._sweep, self._weights, self._terms = Sweep(objective, rows, objective.labels), [*weights], terms
        self._columns = [[*map([*rows.columns].index, sweep.rows.columns)] for _, sweep in terms]
        self._placed: dict[tuple[Formula, ...], tuple[joining.PlacedTerm, ...]] = {}

    def _place(self, formulas: tuple[Formula, ...], counts: list[int]) -> tuple[joining.PlacedTerm, ...]:
        """The inputs are the terms' weights, each term's so many arguments, and then the sum's columns."""
        if any(isinstance(formula, Precomputed) for formula in formulas):
            return ()
        ends = np.cumsum([len(formulas), *counts]).tolist()
        parts = zip(formulas, ends, ends[1:], self._columns, strict=False)
        return tuple((one, (*range(first, end), *(ends[-1] + k for k in own))) for one, first, end, own in parts)

    def gradients(self, outputs: Columns, training: bool) -> Callable[[], bool]:
        """What writes the pair, and tells whether it could."""
        sweep, scalings = self._sweep, [kind.scaling_on(own, training) for kind, own in self._terms]

        def write() -> bool:
            calls = [scaled_call() for scaled_call in scalings]
            formulas, arguments = (
                tuple([call.gradient for call in calls]),
                [x for call in calls for x in call.arguments],
            )
            if formulas not in self._placed:
                self._placed[formulas] = self._place(formulas, [len(call.arguments) for call in calls])
            if not (placed := self._placed[formulas]):
                return False
            weights = self._scaled_weights(placed, calls, arguments) if training else self._weights
            _, loop, parameters = sweep.gradient_pass(joining.weighted_sum(placed), [*weights, *arguments], 1.0)
            return not sweep.rows.cluster.any(sweep.run(loop, parameters, outputs)[1])

        return write

    def _scaled_weights(
        self, placed: tuple[joining.PlacedTerm, ...], calls: Sequence[scales.ScaledCall], arguments: list[Any]
    ) -> list[Any]:
        hessians, weights = joining.side_by_side(placed, of_hessians=True), self._weights
        means = scales.sample_means(self._sweep, hessians, [*weights, *arguments], len(placed), needed=0).means
        masses = [[weight * mean for mean in of_term] for weight, of_term in zip(weights, means, strict=True)]
        leader = scales.most_curved(masses)
        factor = scales.by_output(scales.factors_of_sum(masses, means[leader], calls[leader].factor))
        return [weight * factor for weight in weights]

    def value(self) -> Callable[[], float | None]:
        """What gives the mean loss, or None."""
        kinds, weights = [kind for kind, _ in self._terms], self._weights
        placed = self._place(tuple(kind.loss for kind in kinds), [len(kind.arguments) for kind in kinds])
        if not placed:
            return lambda: None
        losses, parameters = joining.side_by_side(placed), [*weights, *(x for kind in kinds for x in kind.arguments)]

        def value() -> float | None:
            if (sums := self._sweep.sums_if_sound(losses, parameters, len(placed))) is None:
                return None
            weight, *totals = map(total_of, sums)
            return ratio(sum([share * total for share, total in zip(weights, totals, strict=True)]), weight)

        return value
