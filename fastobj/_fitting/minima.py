"""Finds where a function of one margin is least.

It runs on all outputs at once, each with a function of its own.
"""

import math
import struct
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

# The loss, or its derivative, of each output at one constant margin for each output.
Curve = Callable[[np.ndarray], np.ndarray]

# The lowest and the highest margin of each output that a search tries.
Reach = tuple[Any, Any]

_MOST_VALLEYS = 3
# Secants give way to halving once so many have failed to halve the slope, as they do beside a kink.
_MOST_FAILURES = 4
_SINGLE, _BITS, _LARGEST = struct.Struct("f"), struct.Struct("i"), float(np.finfo(np.float32).max)


def _rank(value: float) -> int:
    """Its place among all float32 numbers."""
    (bits,) = _BITS.unpack(_SINGLE.pack(min(max(value, -_LARGEST), _LARGEST)))
    return -(bits & 0x7FFFFFFF) if bits < 0 else bits


def _value(rank: int) -> float:
    return math.copysign(_SINGLE.unpack(_BITS.pack(abs(rank)))[0], rank)


def _closing_in(ends: list[float], slopes: list[float], resolution: float) -> Generator[float, float, float]:
    """It yields margins, is sent their slopes, and returns where the slope stops being negative between the ends.

    Secants, by the Illinois rule, need few passes on a smooth loss. Halving by rank then takes 32 at most.
    """
    (lowest, above), (falling, rising) = map(_rank, ends), slopes
    below, last, failures, had_fallen = lowest - 1, math.nan, 0, None
    while above - below > 1:
        low, high, middle = _value(below), _value(above), (below + above + 1) // 2
        if failures < _MOST_FAILURES and falling != rising and math.isfinite(rising - falling):
            secant = low + (high - low) * falling / (falling - rising)
            middle = min(max(_rank(secant), below + 1), above - 1) if math.isfinite(secant) else middle
        if abs(_value(middle) - last) < resolution:
            return _value(middle)
        found = yield (last := _value(middle))
        # A slope that is not a number lies past what the loss can take, and so on the side whose slope is none either.
        falls = math.isnan(falling) if math.isnan(found) else found < 0
        failures += not (abs(found) < -falling / 2 and abs(found) < rising / 2)
        # An end that stays twice counts for half, which draws the next secant past the minimum.
        kept, had_fallen = 0.5 if falls == had_fallen else 1.0, falls
        below, above = (middle, above) if falls else (below, middle)
        falling, rising = (found, kept * rising) if falls else (kept * falling, found)
    # A slope that is level from here on has jumped, and its kink (a label) is the number just before.
    here, beyond = (yield _value(above)), (yield _value(above + 1))
    return _value(above - (here > 0 and here == beyond and above > lowest))


def _turning_points(slope: Curve, ends: np.ndarray, slopes: np.ndarray, resolution: Any) -> np.ndarray:
    """Each output's, between a row of low ends and a row of high ones. One pass gives all outputs their next slope."""
    margins = np.zeros(ends.shape[1], np.float32)
    resolutions = np.full(len(margins), resolution).tolist()
    searches = dict(enumerate(map(_closing_in, ends.T.tolist(), slopes.T.tolist(), resolutions)))
    found: list[Any] = [None] * len(margins)
    while True:
        for output, search in [*searches.items()]:
            try:
                margins[output] = search.send(found[output])
            except StopIteration as end:
                margins[output] = end.value
                del searches[output]
        if not searches:
            return margins.astype(np.float64)
        found = slope(margins.astype(np.float64)).tolist()


def descend(slope: Curve, start: np.ndarray, first_step: Any, reach: Reach, resolution: Any = 0.0) -> np.ndarray:
    """The minimum that lies downhill from `start`, or NaN if the loss keeps falling as far as `reach`.

    With no `resolution` it is right to the last bit.
    """
    near_slope = far_slope = slope(start)
    direction = -np.sign(near_slope)
    near, far, step = start, start, first_step
    walking = direction != 0
    endless = np.zeros_like(walking)
    while walking.any():
        near, near_slope = np.where(walking, far, near), np.where(walking, far_slope, near_slope)
        far = np.where(walking, np.clip(far + direction * step, *reach), far)
        far_slope = slope(far)
        walking &= far_slope * direction < 0
        endless |= walking & ((far <= reach[0]) | (far >= reach[1]))
        walking &= ~endless
        step = step * 4
    lost = endless | np.isnan(direction)
    if lost.all():
        return np.full(len(start), np.nan)
    ends = np.where(lost, 0, np.where(near < far, [near, far], [far, near]))
    slopes = np.where(near < far, [near_slope, far_slope], [far_slope, near_slope])
    return np.where(lost, np.nan, _turning_points(slope, ends, slopes, resolution))


def valleys_among(candidates: np.ndarray, rough_height: Curve) -> np.ndarray:
    """The best few that are lower than their neighbours. There is a row for each, and a column for each output."""
    candidates = np.sort(candidates, axis=0)
    heights = np.array([rough_height(start) for start in candidates])
    padded = np.pad(heights, ((1, 1), (0, 0)), constant_values=np.inf)
    in_valley = (heights < padded[:-2]) & (heights <= padded[2:])
    order = np.argsort(np.where(in_valley, heights, np.inf), axis=0, kind="stable")
    return np.take_along_axis(candidates, order, axis=0)[: np.clip(in_valley.sum(axis=0).max(), 1, _MOST_VALLEYS)]
