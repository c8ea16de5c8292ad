"""How wide a loss is, in units of its margin. Its formula does not say, so that is found on a sample of the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.scalar import Formula

from .._data.arrays import ratio, width
from .._passes.sweep import Sweep
from . import scales

BENT = 0.5
# Widths are sought from 2 to the power of minus this, up to 2 to the power of this.
_FURTHEST = 64
_LONGEST_STRETCH = 1e6
# Of the rows, the share that may have faded.
_MOST_FADED = 0.5


class WideSecant(NamedTuple):
    """The Hessian of a straight or concave loss that is least at no row's label, such as a trading profit.

    Its *width* is the step downhill over which half of the rows' pull changes. Both formulas take that last.
    """

    # The gradient and the Hessian. It takes the haste too.
    gradient: Formula
    # A row's pull, and how much of it changes over the width.
    bend: Formula
    arguments: Sequence[Any]

    def shares(self, sweep: Sweep, widths: np.ndarray) -> np.ndarray:
        """For each output, the share of the pull that changes."""
        arguments = [*self.arguments, scales.by_output(widths.tolist())]
        pulls, changes = scales.sample_means(sweep, self.bend, arguments, 2, needed=0).means
        return np.nan_to_num(ratio(np.array(changes), np.array(pulls)), nan=1)

    def _widths(self, sweep: Sweep, bent: Any = BENT) -> tuple[np.ndarray, np.ndarray]:
        """The widths at which this share of the pull changes, or NaN; and the largest share that was seen.

        A width's power of 2 is bracketed outwards from 0, and then by halving.
        """
        count = width(sweep.rows.scores)
        # For each output, the nearest powers that are known to be too short and long enough, and their shares.
        short, long, powers = np.full(count, -np.inf), np.full(count, np.inf), np.zeros(count)
        short_share, long_share, largest = np.zeros(count), np.ones(count), np.zeros(count)
        while (is_open := (long - short > 1) & (np.abs(powers) <= _FURTHEST)).any():
            shares = self.shares(sweep, 2.0 ** np.clip(powers, -_FURTHEST, _FURTHEST))
            is_short, is_long = is_open & (shares < bent), is_open & (shares >= bent)
            largest = np.maximum(largest, shares)
            short, short_share = np.where(is_short, powers, short), np.where(is_short, shares, short_share)
            long, long_share = np.where(is_long, powers, long), np.where(is_long, shares, long_share)
            outwards = np.where(is_short, 1, -1) * np.maximum(2 * np.abs(powers), 1)
            powers = np.where(
                np.isfinite(long - short), np.floor(np.nan_to_num(short) / 2 + np.nan_to_num(long) / 2), outwards
            )
        between = short + (bent - short_share) / (long_share - short_share)
        return 2.0 ** np.where(long - short <= 1, between, np.nan), largest

    def scaled_call(self, sweep: Sweep, haste: Any, training: bool) -> scales.ScaledCall:
        widths, largest = self._widths(sweep)
        if (is_lost := np.isnan(widths) & (largest > 0) & (largest < BENT)).any():  # most of the pull never changes
            widths, _ = self._widths(sweep, np.where(is_lost, BENT * largest, BENT))
        arguments = [*self.arguments, haste, scales.by_output(np.nan_to_num(widths, nan=1).tolist())]
        return scales.ScaleRule(mean_hessian=scales.UNIT_MEAN).scaled_call(sweep, self.gradient, arguments, training)


class Fading(NamedTuple):
    """The reach of a loss that lets go of far rows, as Tukey's does. It learns nothing while most rows are far.

    So it is stretched until a typical residual is within its reach. As the residuals shrink, it becomes itself.
    """

    typical_residual: scales.Floor
    # Whether a row's pull has faded at a distance. It takes the size of the labels, and then that distance.
    has_faded: Formula
    arguments: Sequence[Any]

    def stretches(self, sweep: Sweep, sizes: Any) -> list[float]:
        """Each output's stretch. It is 1 if no stretch helps, as for a loss that is level near its centre."""
        arguments = [*self.arguments, sizes]
        typical = np.array(scales.floors_alone(sweep, self.typical_residual, [*arguments, scales.ANY_FLOOR]))

        def has_faded(stretches: np.ndarray) -> np.ndarray:
            distances = scales.by_output((typical / stretches).tolist())
            weight, faded = sweep.unchecked_sums(self.has_faded, [*arguments, distances], sample=True)
            return faded > _MOST_FADED * weight

        low, high = np.ones(len(typical)), np.ones(len(typical))
        while (is_short := has_faded(high)).any() and high.max() < _LONGEST_STRETCH:
            low, high = np.where(is_short, high, low), np.where(is_short, 4 * high, high)
        for _ in range(3 * bool(high.max() > 1)):
            is_faded = has_faded(middle := np.sqrt(low * high))
            low, high = np.where(is_faded, middle, low), np.where(is_faded, high, middle)
        return np.where(is_short, 1, high).tolist()
