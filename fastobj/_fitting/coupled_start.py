"""The best constant margins of a loss that is known only by its value and its gradient on all rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastobj_kernels.deferred import LateModule

from .._data.rows import Rows
from .._model.objective import Objective
from . import minima, starts
from .coupled import NOISE, Trials, totals_of

_optimize = LateModule("scipy.optimize")

# Gradients that cancel to this share of their sizes do so but for rounding to float32.
_CANCELLED = 3e-7
_MOST_STEPS, _MOST_SEARCHES = 40, 12
# In the margins' units, a search that moves so little is the last.
_SETTLED = 0.05
# The height of margins at which the loss is not finite, where a step of 1 changes it by about 1.
_TOO_FAR = 1e3


class _Constants:
    """The loss at constant margins, on top of any offset."""

    def __init__(self, objective: Objective, rows: Rows) -> None:
        self._rows, self.trials = rows, Trials(objective, rows)
        self.noise: np.ndarray | None = None

    def margins(self, constant: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            margins = self._rows.at(constant).scores
        return margins if self.noise is None else margins + self.noise

    def value(self, constant: Any) -> float:
        return self.trials.value(self.margins(constant))

    def slopes(self, constant: Any) -> np.ndarray:
        gradient = self.trials.gradient(self.margins(constant))
        return np.full(np.size(constant), np.nan) if gradient is None else totals_of(self._rows, gradient)

    def ignores_shifts(self, usual: np.ndarray) -> bool:
        """Far from the labels any loss may be flat. Near them, one that takes exponentials may overflow."""

        def cancels(constant: np.ndarray) -> bool | None:
            gradient = self.trials.gradient(self.margins(constant) + noise)
            if gradient is None:
                return None
            net, sizes = totals_of(self._rows, gradient), totals_of(self._rows, np.abs(gradient))
            return bool(sizes.any() and (np.abs(net) <= _CANCELLED * sizes).all())

        noise, units = self.trials.noise(), self.trials.units
        return cancels(usual + units) is not False and bool(cancels(0 * units) and cancels(units))


def search(objective: Objective, rows: Rows, candidates: Sequence[np.ndarray]) -> np.ndarray:
    """Downhill from the best candidate. It is 0 if no shift changes the loss, and the first if that falls for ever."""
    constants, usual = _Constants(objective, rows), candidates[0]
    if constants.ignores_shifts(usual):
        return np.zeros_like(usual)
    constants.noise = constants.trials.needed_noise(constants.margins(usual))
    heights = [constants.value(candidate) for candidate in candidates]
    if not np.isfinite(min(heights)):  # this raises with the cause
        objective.value(rows.at(usual))
    best, reach = candidates[int(np.argmin(heights))], starts.reach_of(objective.link.parts[0], rows, usual)
    found = _along_one(constants, best, reach) if len(best) == 1 else _along_several(constants, best, reach)
    if not np.isfinite(found).all():
        return usual if np.isfinite(heights[0]) else best
    return found if constants.value(found) <= min(heights) else best


def _along_one(constants: _Constants, start: np.ndarray, reach: minima.Reach) -> np.ndarray:
    """Newton's method, with the secant through the last two margins as the curvature."""
    first_step, seen = NOISE * float(constants.trials.units[0]), list[tuple[float, float]]()

    def derivatives(margin: float) -> np.ndarray:
        (slope,) = constants.slopes(np.array([margin]))
        if np.isnan(slope):  # a margin gone too far
            return np.array([np.copysign(1.0, margin - start[0]), 0.0])
        before, slope_before = seen[-1] if seen else (margin, slope)
        seen.append((margin, slope))
        return np.array([slope, (slope - slope_before) / (margin - before) if margin != before else 0.0])

    derivatives(float(start[0]) + first_step)  # so that the first step has a secant too
    with np.errstate(over="ignore"):
        return np.array([minima.newton(derivatives, float(start[0]), first_step, tuple(map(np.min, reach)))])


def _along_several(constants: _Constants, start: np.ndarray, reach: minima.Reach) -> np.ndarray:
    """A search ends where the slope is small beside its first. On an exponential that is far from the minimum."""
    found, objective = start, constants.trials.objective
    for _ in range(_MOST_SEARCHES):
        before, found = found, _descended(constants, found)
        if (np.abs(found - before) <= _SETTLED * constants.trials.units).all():
            break
    is_inside = (reach[0] <= found) & (found <= reach[1])
    return np.where(is_inside | bool(objective.outputs.names), found, start)


def _descended(constants: _Constants, start: np.ndarray) -> np.ndarray:
    """By L-BFGS, in units in which the first slope is 1."""
    units, rows = constants.trials.units, constants.trials.rows
    weight, height = totals_of(rows, rows.weights)[0], constants.value(start)
    weight *= len(start) if constants.trials.objective.kind.averages_targets else 1
    size = np.abs(constants.slopes(start) * units / weight).max()
    if not size > 0:
        return start

    def scaled(steps: np.ndarray) -> tuple[float, np.ndarray]:
        margins = start + steps * units
        value, slopes = (constants.value(margins) - height) / size, constants.slopes(margins) * units / (weight * size)
        return (value, slopes) if np.isfinite([value, *slopes]).all() else (_TOO_FAR, np.zeros_like(steps))

    options = {"maxfun": _MOST_STEPS, "maxls": 8, "gtol": 1e-3, "ftol": 1e-9}
    return start + units * _optimize.minimize(scaled, 0 * start, jac=True, method="L-BFGS-B", options=options).x
