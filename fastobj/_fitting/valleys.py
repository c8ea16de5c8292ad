"""Finds where a loss of several outputs that depend on each other is least.

Bounded steps, which are blind to the labels' size, come near the minimum. A quasi-Newton search then follows the
valleys between outputs.
"""

from collections.abc import Sequence

import numpy as np

from . import minima, quasi_newton
from .surfaces import Surface

# An output whose loss falls for ever, such as the t's degrees of freedom on normal data, stays where no more than
# about this is left to gain. From further out, training could not bring it back for the rows that need it.
_NEGLIGIBLE = 1e-3
_MOST_STEPS, _MOST_HALVINGS, _MOST_SEARCHES = 200, 20, 10
# How far one search may move an output that is no location, and what going a quarter as far must gain.
_STRIDE, _WORTH_A_STRIDE = 4.0, 0.01
# In units in which each output's Hessian is 1: a slope at which a search ends, and the width of a difference.
_FLAT, _NUDGE = 1e-3, 1e-2
# Of the steepest direction's curvature. One that is flatter, as the shift of all a softmax's margins is, takes no step.
_LEAST_BEND = 1e-4


class _Surface:
    """The mean loss and its derivatives, in the unit of a likelihood, which the limits above are for."""

    def __init__(self, surface: Surface, reach: minima.Reach, sample: bool) -> None:
        self._surface, self._sample, (self.lowest, self.highest) = surface, sample, reach
        self.have_units, self.is_convex, self.unit = surface.have_units(), surface.is_convex, 1.0

    def height(self, margins: np.ndarray) -> float:
        return float(self._surface.heights(margins, self._sample)[0]) / self.unit

    def derivatives(self, margins: np.ndarray) -> np.ndarray:
        return self._surface.derivatives(margins, self._sample) / self.unit


def lowest(
    surface: Surface, candidates: Sequence[np.ndarray], reach: minima.Reach, first: np.ndarray | bool = False
) -> np.ndarray:
    """Descend from the best candidate. The outputs that are `first` near their best before the others move."""
    sampled, whole = _Surface(surface, reach, sample=True), _Surface(surface, reach, sample=False)
    margins = min(candidates, key=sampled.height)
    margins = _approached(sampled, margins, first)
    sampled.unit = whole.unit = surface.typical_gain(margins)
    for one in (sampled, whole):
        margins = _approached(one, margins, True)
    return _settled(whole, margins)


def _approached(surface: _Surface, margins: np.ndarray, movable: np.ndarray | bool) -> np.ndarray:
    """Training's own steps, halved until the loss falls."""
    height, negligible = surface.height(margins), _FLAT**3 if surface.is_convex else _NEGLIGIBLE
    movable = movable & (surface.lowest < surface.highest)
    for _ in range(_MOST_STEPS):
        grad, hess = surface.derivatives(margins)
        moves = movable & (hess > 0) & (grad * grad > negligible * hess) & np.isfinite(grad)
        step = np.divide(-grad, hess, out=np.zeros(len(grad)), where=moves)
        for _ in range(_MOST_HALVINGS * moves.any()):
            further = np.clip(margins + step, surface.lowest, surface.highest)
            if (lower := surface.height(further)) < height:
                margins, height = further, lower
                break
            step /= 2
        else:
            break
    return margins


def _settled(surface: _Surface, margins: np.ndarray) -> np.ndarray:
    strides = np.where(surface.have_units | surface.is_convex, np.inf, _STRIDE)
    strides = np.where(surface.lowest < surface.highest, strides, 0)
    for _ in range(_MOST_SEARCHES):
        found, gain = _searched(surface, margins, strides)
        escaped = (strides > 0) & (np.abs(found - margins) > strides / 4)
        if not escaped.any():
            return _polished(surface, found, strides > 0)
        if gain > _WORTH_A_STRIDE:
            margins = found
        else:
            strides = np.where(escaped, 0, strides)
    return margins


def _searched(surface: _Surface, margins: np.ndarray, strides: np.ndarray) -> tuple[np.ndarray, float]:
    """The lowest point within these distances, and how much lower it is."""
    hess, first = surface.derivatives(margins)[1], surface.height(margins)
    if not np.isfinite([*hess, first]).all():
        return margins, 0.0
    units = np.where(hess > 0, hess, 1) ** -0.5

    def change_and_slope(steps: np.ndarray) -> tuple[float, np.ndarray]:
        there = margins + units * steps
        return surface.height(there) - first, surface.derivatives(there)[0] * units

    ends = (np.clip(margins + side * strides, surface.lowest, surface.highest) for side in (-1, 1))
    lowest, highest = ((end - margins) / units for end in ends)
    steps, change = quasi_newton.lowest_in_box(change_and_slope, lowest, highest, _FLAT)
    return margins + units * steps, -change


def _polished(surface: _Surface, margins: np.ndarray, free: np.ndarray) -> np.ndarray:
    """One Newton step from differences of the gradient, which still has digits where the float32 loss has none."""
    grad, hess = surface.derivatives(margins)
    free = free & (hess > 0)
    units = np.where(free, hess, 1) ** -0.5
    nudges = _NUDGE * np.diag(units)[free]
    bends = np.array([(surface.derivatives(margins + nudge)[0] - grad) * units for nudge in nudges]) / _NUDGE
    if not free.any() or not np.isfinite(bends).all():
        return margins
    steps = np.zeros(len(margins))
    steps[free] = -np.linalg.lstsq(bends[:, free].T, (grad * units)[free], _LEAST_BEND)[0]
    there = margins + units * steps
    before, after = (np.linalg.norm((slope * units)[free]) for slope in (grad, surface.derivatives(there)[0]))
    is_near = (np.abs(steps) < 10 * _NUDGE).all() and (np.abs(there - margins) < 1)[~surface.have_units].all()
    return there if is_near and after < before else margins
