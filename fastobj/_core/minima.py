"""Finds the constant margin that minimises a loss with no closed form for it.

Searches run on all outputs at once, and see only sums, so they work unchanged across workers.
"""

from collections.abc import Callable

import numpy as np

# The loss, or its derivative, of each output at one constant margin for each output.
Curve = Callable[[np.ndarray], np.ndarray]

_STARTS = 3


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


def descend(slope: Curve, start: np.ndarray, first_step: np.ndarray, reach: float) -> np.ndarray:
    """The minimum that lies downhill from `start`, or NaN if the loss keeps falling as far as `reach`."""
    direction = -np.sign(slope(start))
    near, far, step = start, start, first_step
    walking = direction != 0
    endless = np.zeros_like(walking)
    while walking.any():
        near = np.where(walking, far, near)
        far = np.where(walking, np.clip(far + direction * step, -reach, reach), far)
        walking &= slope(far) * direction < 0
        endless |= walking & (np.abs(far) >= reach)
        walking &= ~endless
        step = step * 4
    lost = endless | np.isnan(direction)
    low, high = (np.where(lost, 0, end) for end in (np.minimum(near, far), np.maximum(near, far)))
    return np.where(lost, np.nan, bisect(slope, low, high))


def lowest(value: Curve, rough_value: Curve, slope: Curve, candidates: np.ndarray, reach: float) -> np.ndarray:
    """For a loss that may have several minima: descend from the best few candidates, and keep the lowest.

    `candidates` has a row for each start and a column for each output.
    """
    candidates = np.sort(np.clip(candidates, -reach, reach), axis=0)
    heights = np.nan_to_num([rough_value(start) for start in candidates], nan=np.inf, posinf=np.inf)
    padded = np.pad(heights, ((1, 1), (0, 0)), constant_values=np.inf)
    in_valley = (heights < padded[:-2]) & (heights <= padded[2:])
    order = np.argsort(np.where(in_valley, heights, np.inf), axis=0, kind="stable")
    starts = np.take_along_axis(candidates, order, axis=0)[: np.clip(in_valley.sum(axis=0).max(), 1, _STARTS)]
    minima = np.array([descend(slope, start, np.maximum(np.abs(start), 1e-6) * 1e-4, reach) for start in starts])
    depths = np.nan_to_num([value(minimum) for minimum in minima], nan=np.inf, posinf=np.inf)
    return np.take_along_axis(minima, depths.argmin(axis=0)[None], axis=0)[0]
