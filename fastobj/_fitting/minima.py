"""Finds the constant margin that minimises a loss with no closed form for it.

Searches run on all outputs at once, and see only sums, so they work unchanged across workers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# The loss, or its derivative, of each output at one constant margin for each output.
Curve = Callable[[np.ndarray], np.ndarray]

# The lowest and the highest margin of each output that a search tries.
Reach = tuple[Any, Any]

_STARTS = 3
_MOST_STEPS = 200
# Margins are float32.
_SETTLED = 1e-6


def _rank(values: np.ndarray) -> np.ndarray:
    """Each value's place among all float32 numbers."""
    bits = np.asarray(values, np.float32).view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def _value(rank: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(rank).astype(np.int32).view(np.float32), rank)


def bisect(slope: Curve, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Where the slope stops being negative, to the last bit. Halving by rank takes 32 steps at most."""
    below, above = _rank(low) - 1, _rank(high)
    while (above - below > 1).any():
        middle = (below + above + 1) // 2
        falling = (slope(_value(middle)) < 0) & (middle < above)
        below, above = np.where(falling, middle, below), np.where(falling, above, middle)
    # A slope that is level from here on has jumped, and its kink (a label) is the number just before.
    here = slope(_value(above))
    past_kink = (here > 0) & (here == slope(_value(above + 1))) & (above > _rank(low))
    return _value(above - past_kink)


def descend(slope: Curve, start: np.ndarray, first_step: np.ndarray, reach: Reach) -> np.ndarray:
    """The minimum that lies downhill from `start`, or NaN if the loss keeps falling as far as `reach`."""
    direction = -np.sign(slope(start))
    near, far, step = start, start, first_step
    walking = direction != 0
    endless = np.zeros_like(walking)
    while walking.any():
        near = np.where(walking, far, near)
        far = np.where(walking, np.clip(far + direction * step, *reach), far)
        walking &= slope(far) * direction < 0
        endless |= walking & ((far <= reach[0]) | (far >= reach[1]))
        walking &= ~endless
        step = step * 4
    lost = endless | np.isnan(direction)
    low, high = (np.where(lost, 0, end) for end in (np.minimum(near, far), np.maximum(near, far)))
    return np.where(lost, np.nan, bisect(slope, low, high))


def newton(derivatives: Callable[[float], np.ndarray], start: float, first_step: float, reach: Reach) -> float:
    """The minimum of a smooth, convex loss of one output, in a few passes. NaN if it keeps falling as far as `reach`.

    A step grows at most fourfold, and one that would leave what is known to hold the minimum halves that instead.
    """
    low, high, margin, longest, last_step = -np.inf, np.inf, start, first_step, np.inf
    for _ in range(_MOST_STEPS):
        slope, curvature = derivatives(margin)
        low, high = (margin, high) if slope < 0 else (low, margin)
        step = float(np.clip(-slope / max(curvature, 1e-300), -longest, longest))
        if np.isfinite(high - low) and not (low <= margin + step <= high and abs(step) < abs(last_step) / 2):
            step = (low + high) / 2 - margin
        if abs(step) <= _SETTLED * max(abs(margin), first_step):
            # A slope that has only faded away is no minimum.
            is_minimum = (
                np.isfinite(high - low) or derivatives(margin + np.copysign(first_step, -slope))[0] * slope <= 0
            )
            return margin + step if is_minimum else np.nan
        margin, longest, last_step = margin + step, 4 * max(abs(step), first_step), step
        if not reach[0] - first_step <= margin <= reach[1] + first_step:
            break
    return np.nan


def lowest(value: Curve, rough_value: Curve, slope: Curve, candidates: np.ndarray, reach: Reach) -> np.ndarray:
    """For a loss that may have several minima: descend from the best few candidates, and keep the lowest.

    `candidates` has a row for each start and a column for each output.
    """
    candidates = np.sort(np.clip(candidates, *reach), axis=0)
    heights = np.nan_to_num([rough_value(start) for start in candidates], nan=np.inf, posinf=np.inf)
    padded = np.pad(heights, ((1, 1), (0, 0)), constant_values=np.inf)
    in_valley = (heights < padded[:-2]) & (heights <= padded[2:])
    order = np.argsort(np.where(in_valley, heights, np.inf), axis=0, kind="stable")
    starts = np.take_along_axis(candidates, order, axis=0)[: np.clip(in_valley.sum(axis=0).max(), 1, _STARTS)]
    minima = np.array([descend(slope, start, np.maximum(np.abs(start), 1e-6) * 1e-4, reach) for start in starts])
    depths = np.nan_to_num([value(minimum) for minimum in minima], nan=np.inf, posinf=np.inf)
    return np.take_along_axis(minima, depths.argmin(axis=0)[None], axis=0)[0]
