"""Finds where a function of one margin is least.

It runs on all outputs at once, each with a function of its own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# The loss, or its derivative, of each output at one constant margin for each output.
Curve = Callable[[np.ndarray], np.ndarray]

# The lowest and the highest margin of each output that a search tries.
Reach = tuple[Any, Any]

_MOST_VALLEYS = 3
# Secants give way to halving once so many have failed to halve the slope, as they do beside a kink.
_MOST_FAILURES = 4


def _rank(values: np.ndarray) -> np.ndarray:
    """Each value's place among all float32 numbers."""
    bits = np.asarray(values, np.float32).view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def _value(rank: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(rank).astype(np.int32).view(np.float32), rank)


def _turning_point(slope: Curve, ends: np.ndarray, slopes: np.ndarray, resolution: Any) -> np.ndarray:
    """Where the slope stops being negative, between a row of low ends and a row of high ones, which have these slopes.

    Secants, by the Illinois rule, need few passes on a smooth loss. Halving by rank then takes 32 at most.
    """
    (below, above), (falling, rising) = _rank(ends), slopes
    below, lowest, last = below - 1, below, np.full(len(below), np.nan)
    failures, had_fallen = np.zeros(len(below)), np.full(len(below), np.nan)
    while (above - below > 1).any():
        low, high = _value(below).astype(np.float64), _value(above).astype(np.float64)
        with np.errstate(all="ignore"):
            secant = low + (high - low) * falling / (falling - rising)
        by_secant = (failures < _MOST_FAILURES) & np.isfinite(secant) & np.isfinite(rising - falling)
        middle = np.where(by_secant, _rank(np.where(by_secant, secant, 0)), (below + above + 1) // 2)
        middle = np.where(above - below > 1, np.clip(middle, below + 1, above - 1), above)
        if (np.abs(_value(middle) - last) < resolution).all():
            return _value(middle)
        last, found = _value(middle), slope(_value(middle))
        # A slope that is not a number lies past what the loss can take, and so on the side whose slope is none either.
        falls = np.where(np.isnan(found), np.isnan(falling), found < 0) & (middle < above)
        failures += ~(np.abs(found) < np.minimum(-falling, rising) / 2)
        # An end that stays twice counts for half, which draws the next secant past the minimum.
        kept, had_fallen = np.where(falls == had_fallen, 0.5, 1), falls.astype(float)
        below, above = np.where(falls, middle, below), np.where(falls, above, middle)
        falling, rising = np.where(falls, found, kept * falling), np.where(falls, kept * rising, found)
    # A slope that is level from here on has jumped, and its kink (a label) is the number just before.
    here = slope(_value(above))
    past_kink = (here > 0) & (here == slope(_value(above + 1))) & (above > lowest)
    return _value(above - past_kink)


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
    return np.where(lost, np.nan, _turning_point(slope, ends, slopes, resolution))


def valleys_among(candidates: np.ndarray, rough_height: Curve) -> np.ndarray:
    """The best few that are lower than their neighbours. There is a row for each, and a column for each output."""
    candidates = np.sort(candidates, axis=0)
    heights = np.array([rough_height(start) for start in candidates])
    padded = np.pad(heights, ((1, 1), (0, 0)), constant_values=np.inf)
    in_valley = (heights < padded[:-2]) & (heights <= padded[2:])
    order = np.argsort(np.where(in_valley, heights, np.inf), axis=0, kind="stable")
    return np.take_along_axis(candidates, order, axis=0)[: np.clip(in_valley.sum(axis=0).max(), 1, _MOST_VALLEYS)]
