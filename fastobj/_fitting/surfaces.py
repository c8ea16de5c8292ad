"""A loss as a function of constant margins, on top of any offset. That is all that the search for a start sees of it.

Its numbers are means over all workers, so the search works unchanged on a cluster.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.scalar import Formula

from .._data.arrays import ratio, width
from .._data.rows import Rows
from .._model.objective import Objective
from .._passes.sweep import Sweep
from .trials import Trials, have_units, totals_of

# Gradients that cancel to this share of their sizes do so but for rounding to float32.
_CANCELLED = 3e-7


def as_heights(values: Any) -> np.ndarray:
    values = np.atleast_1d(values)
    return np.where(np.isfinite(values), values, np.inf)


class Surface:
    """A loss and its slopes at constant margins. With `sample`, a method may read only some of the rows."""

    # Whether each output has a loss of its own. If not, they are searched together.
    are_apart = False
    # If it is, the search sets out from one place, and follows a slope however little is left to gain.
    is_convex = False
    # For each output, a change in its margin that matters. With none, the search goes on to the last bit.
    units: np.ndarray | None = None

    def __init__(self, objective: Objective, rows: Rows) -> None:
        self.objective, self.rows = objective, rows

    def heights(self, margins: np.ndarray, sample: bool = False) -> np.ndarray:
        """The loss of each output if they are apart, or else one. It is infinite where a row is bad."""
        raise NotImplementedError

    def derivatives(self, margins: np.ndarray, sample: bool = False) -> np.ndarray:
        """A row of slopes, and a row of curvatures with which a step is not too long. NaN where a row is bad."""
        raise NotImplementedError

    def slopes(self, margins: np.ndarray) -> np.ndarray:
        return self.derivatives(margins)[0]

    def have_units(self) -> np.ndarray:
        """For each output, whether its margin may be of any size."""
        return np.array(have_units(self.objective, width(self.rows.scores)))

    def typical_gain(self, margins: np.ndarray) -> float:
        """A change in the loss that matters. It is 1 for a likelihood."""
        return 1.0


class BoundFormula(NamedTuple):
    formula: Formula
    arguments: Sequence[Any]
    n_terms: int = 1


class SumsOfCells(Surface):
    """The surface of a loss in which each cell stands alone. It writes no arrays."""

    are_apart = True

    def __init__(self, sweep: Sweep[Objective], loss: BoundFormula, gradient: BoundFormula, *, is_convex: bool) -> None:
        """The gradient's first term is the slope."""
        super().__init__(sweep.owner, sweep.rows)
        self._loss, self._gradient, self.is_convex = loss, gradient, is_convex
        # One row of margins stands for all. Its loops add any offset.
        self._margins = np.zeros(width(sweep.rows.scores), np.float32)
        scores = np.broadcast_to(self._margins.squeeze(), sweep.rows.scores.shape)
        self._sweep = Sweep(sweep.owner, replace(sweep.rows, scores=scores, defers_offset=True), sweep.labels)

    def _sum(self, formula: BoundFormula, margins: np.ndarray, sample: bool) -> np.ndarray:
        self._margins[:] = margins
        return self._sweep.unchecked_sums(*formula, sample=sample)[1]

    def heights(self, margins: np.ndarray, sample: bool = False) -> np.ndarray:
        return as_heights(self._sum(self._loss, margins, sample))

    def slopes(self, margins: np.ndarray) -> np.ndarray:
        return self._sum(self._gradient, margins, False)


class AnyKind(Surface):
    """The surface of a loss that is known only by its value and by its gradient on all rows."""

    def __init__(self, objective: Objective, rows: Rows, *, is_convex: bool = False) -> None:
        super().__init__(objective, rows)
        self._trials, self._weight, self.is_convex = Trials(objective, rows), totals_of(rows, rows.weights), is_convex
        self.units, self.are_apart = self._trials.units, width(rows.scores) == 1
        self._noise: np.ndarray | None = None
        self._last: tuple[bytes | None, Any] = None, None

    def _margins(self, constant: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            margins = self.rows.at(constant).scores
        return margins if self._noise is None else margins + self._noise

    def heights(self, margins: np.ndarray, sample: bool = False) -> np.ndarray:
        n_averaged = len(margins) if self.objective.kind.averages_targets else 1
        return as_heights(n_averaged * self._trials.value(self._margins(margins)))

    def gradient(self, margins: np.ndarray) -> Any:
        """The rows' gradients, or None. The last is kept, since a search often asks for it again."""
        if self._last[0] != (key := np.asarray(margins, np.float32).tobytes()):
            self._last = key, self._trials.gradient(self._margins(margins))
        return self._last[1]

    def pulls(self, margins: np.ndarray) -> bool:
        gradient = self.gradient(margins)
        return gradient is not None and self.rows.cluster.any(gradient.any())

    def _means(self, terms: np.ndarray) -> np.ndarray:
        return ratio(totals_of(self.rows, terms), self._weight)

    def slopes(self, margins: np.ndarray) -> np.ndarray:
        gradient = self.gradient(margins)
        return np.full(len(margins), np.nan) if gradient is None else self._means(gradient)

    def derivatives(self, margins: np.ndarray, sample: bool = False) -> np.ndarray:
        """No step is longer than a unit."""
        self._last = None, None
        if (pair := self._trials.derivatives(self._trials.at(self._margins(margins)))) is None:
            return np.full((2, len(margins)), np.nan)
        slopes = self._means(pair[0])
        least = np.abs(slopes) if self.is_convex else self._means(np.abs(pair[0]))
        return np.array([slopes, np.maximum(self._means(pair[1]), least / self._trials.units)])

    def typical_gain(self, margins: np.ndarray) -> float:
        gradient = self.gradient(margins)
        gain = 0 if gradient is None else np.mean(self._means(np.abs(gradient)) * self._trials.units)
        return float(gain) if gain > 0 else 1.0

    def break_ties(self, usual: np.ndarray) -> None:
        """Add noise to all margins from here on, if the loss has no gradient to follow where they are equal."""
        self._noise = self._trials.needed_noise(self.rows.at(usual).scores)

    def ignores_shifts(self, usual: np.ndarray) -> bool:
        """Far from the labels any loss may be flat. Near them, one that takes exponentials may overflow.

        If the margins are in the data's units, it must also ignore a shift of margins that differ.
        """
        units, objective = self._trials.units, self.objective

        def cancels(constant: np.ndarray, noise: Any) -> bool | None:
            if (gradient := self._trials.gradient(self.rows.at(constant).scores + noise)) is None:
                return None
            net, sizes = totals_of(self.rows, gradient), totals_of(self.rows, np.abs(gradient))
            return bool(sizes.any() and (np.abs(net) <= _CANCELLED * sizes).all())

        def ignores_with(noise: Any) -> bool:
            return cancels(usual + units, noise) is not False and all(cancels(k * units, noise) for k in (0, 1))

        is_in_units = objective.link.name == "identity" and any(objective.kind.rulers)
        return ignores_with(self._trials.noise()) or (not is_in_units and ignores_with(0))
