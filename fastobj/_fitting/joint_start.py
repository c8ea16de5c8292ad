"""The start of a loss with several outputs for one label: the constants that minimise it together.

Bounded steps, which are blind to the labels' size, come near the minimum. A quasi-Newton search then follows the
valleys between outputs. Both see only sums, so they work unchanged across workers.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from fastobj_kernels.formulas import kinked

from .._data.rows import Rows
from .._model.objective import Objective
from . import minima, starts

# An output whose loss falls for ever, such as the t's degrees of freedom on normal data, stays where no more than
# about this is left to gain. From further out, training could not bring it back for the rows that need it.
_NEGLIGIBLE = 1e-3
_MOST_STEPS, _MOST_HALVINGS, _MOST_SEARCHES = 200, 20, 10
# How far one search may move an output that is no location, and what going a quarter as far must gain.
_STRIDE, _WORTH_A_STRIDE = 4.0, 0.01
# In units in which each output's Hessian is 1: a slope at which a search ends, and the width of a difference.
_FLAT, _NUDGE = 1e-3, 1e-2
# The kernels' exponentials of all but the first output stop here.
_REACH = 34.0


class JointLoss(Protocol):
    """What fitting asks of such a loss. `JointOutputs` explains each."""

    @property
    def have_units(self) -> Sequence[bool]: ...
    @property
    def sizes(self) -> Sequence[int]: ...
    @property
    def spread(self) -> int | None: ...
    def mean_loss(self, objective: Objective, rows: Rows, *, sample: bool) -> float: ...
    def means(self, objective: Objective, rows: Rows, *, sample: bool = ..., checked: bool = ...) -> np.ndarray: ...
    def unit(self, objective: Objective, rows: Rows) -> float: ...


class _Surface:
    """The mean loss and its derivatives at constant margins."""

    def __init__(
        self, objective: Objective, loss: JointLoss, rows: Rows, first_reach: minima.Reach, sample: bool
    ) -> None:
        self._objective, self._loss, self._rows, self._sample = objective, loss, rows, sample
        self.have_units = np.array(self._loss.have_units)
        self.highest = np.where(self.have_units, np.inf, _REACH)
        self.lowest = -self.highest
        self.lowest[0], self.highest[0] = (np.ravel(end)[0] for end in first_reach)
        # Of the loss, since the limits above are those for a likelihood.
        self.unit = 1.0

    def height(self, margins: np.ndarray) -> float:
        return self._loss.mean_loss(self._objective, self._rows.at(margins), sample=self._sample) / self.unit

    def derivatives(self, margins: np.ndarray) -> np.ndarray:
        return self._loss.means(self._objective, self._rows.at(margins), sample=self._sample) / self.unit


def start(objective: Objective, loss: JointLoss, rows: Rows) -> np.ndarray:
    link = objective.link
    mean = starts.label_means(objective, rows)[0, 0]
    at_mean = link.parts[0].invert(mean) - starts.mean_offset(rows)
    reach = starts.reach_of(link.parts[0], rows, at_mean)
    sampled = _Surface(objective, loss, rows, reach, sample=True)
    whole = _Surface(objective, loss, rows, reach, sample=False)
    outputs = np.arange(len(link.parts))
    is_spread = np.isin(outputs, loss.sizes) | (outputs == (1 if loss.spread is None else loss.spread))
    margins = min(_guesses(objective, loss, rows, is_spread, mean, at_mean), key=sampled.height)
    # Until the spread fits the labels, a shape would run far off to make up for it.
    margins = _approached(sampled, margins, (outputs == 0) | is_spread)
    sampled.unit = whole.unit = loss.unit(objective, rows.at(margins))
    for surface in (sampled, whole):
        margins = _approached(surface, margins, True)
    margins = _settled(whole, margins)
    # The search took bad rows for margins gone too far. This raises for them.
    objective.value(rows.at(margins))
    if loss.spread is not None and margins[loss.spread] >= whole.highest[loss.spread]:
        raise ValueError(f"{objective.title}: the labels spread over more than {np.exp(_REACH):.0e}. Rescale them")
    return margins


def _guesses(
    objective: Objective, loss: JointLoss, rows: Rows, is_spread: np.ndarray, mean: float, at_mean: float
) -> Iterator[np.ndarray]:
    link = objective.link
    outputs = np.arange(len(link.parts))
    is_size = np.isin(outputs, loss.sizes)
    is_later_location = np.array(loss.have_units) & ~is_size & (outputs > 0)
    # Two losses that differ only in the labels' units must get the same guesses.
    distance = 1.0
    if (is_size | is_later_location).any():
        distance = starts.label_means(objective, rows.at(mean), kinked.absolute_loss)[0, 0] or 1.0
    # The first output may be no mean, as when it is that of the label's logarithm. A spread far too small overflows.
    for first, spread in itertools.product((at_mean, 0), np.linspace(0, _REACH, 5)):
        others = np.select([is_size, is_later_location, is_spread], [distance, 0, spread])
        yield np.where(outputs == 0, first + others, others)
    # A later location is an effect, near 0 as above, or a mixture's centre. Centres that started alike would stay so.
    if is_later_location.any() and link.parts[0].is_identity:
        is_centre = is_later_location | (outputs == 0)
        for width in (distance, distance / 4):
            guess = np.select([is_size, is_spread], [width, np.log(width)])
            guess[is_centre] = at_mean + distance * np.linspace(-1, 1, is_centre.sum())
            yield guess


def _approached(surface: _Surface, margins: np.ndarray, movable: np.ndarray | bool) -> np.ndarray:
    """Training's own steps, halved until the loss falls."""
    height = surface.height(margins)
    for _ in range(_MOST_STEPS):
        grad, hess = surface.derivatives(margins)
        moves = movable & (hess > 0) & (grad * grad > _NEGLIGIBLE * hess) & np.isfinite(grad)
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
    strides = np.where(surface.have_units, np.inf, _STRIDE)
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
    from scipy import optimize  # on first use, as it is slow to import

    hess, first = surface.derivatives(margins)[1], surface.height(margins)
    if not np.isfinite([*hess, first]).all():
        return margins, 0.0
    units = np.where(hess > 0, hess, 1) ** -0.5
    lowest, gain = margins, 0.0

    def change_and_slope(steps: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal lowest, gain
        there = margins + units * steps
        change, slope = surface.height(there) - first, surface.derivatives(there)[0] * units
        if not np.isfinite([change, *slope]).all():
            return 1.0, np.zeros(len(steps))  # higher than the start, so the search turns back
        if -change > gain:
            lowest, gain = there, -change
        return change, slope

    ends = (np.clip(margins + side * strides, surface.lowest, surface.highest) for side in (-1, 1))
    bounds = optimize.Bounds(*((end - margins) / units for end in ends))
    options = {"ftol": 1e-9, "gtol": _FLAT, "maxfun": 60, "maxls": 8}
    optimize.minimize(change_and_slope, 0 * units, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return lowest, gain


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
    steps[free] = -np.linalg.lstsq(bends[:, free].T, (grad * units)[free])[0]
    there = margins + units * steps
    before, after = (np.linalg.norm((slope * units)[free]) for slope in (grad, surface.derivatives(there)[0]))
    is_near = (np.abs(steps) < 10 * _NUDGE).all() and (np.abs(there - margins) < 1)[~surface.have_units].all()
    return there if is_near and after < before else margins
