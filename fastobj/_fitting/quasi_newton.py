"""The BFGS search within bounds. SciPy has one, but its import takes longer than a small training does."""

from collections.abc import Callable

import numpy as np

# From a point, the height and the slopes there. They may be anything but finite where it has gone too far.
Function = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MOST_EVALUATIONS, _MOST_TRIES = 60, 8
# A step is long enough once its slope has fallen to this share, and short enough if it gains the other share of
# what the first slope promises. These are Wolfe's conditions.
_FLATTER, _PROMISED = 0.9, 1e-3
_NO_GAIN = 1e-9


def _direction(slopes: np.ndarray, history: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Newton's, by the curvature that these steps and their changes of the slopes have shown."""
    way, shares = -slopes, []
    for step, change in reversed(history):
        shares.append(step @ way / (step @ change))
        way = way - shares[-1] * change
    if history:
        step, change = history[-1]
        way = way * (step @ change / (change @ change))
    for (step, change), share in zip(history, reversed(shares), strict=True):
        way = way + (share - change @ way / (step @ change)) * step
    return way


def lowest_in_box(function: Function, lowest: np.ndarray, highest: np.ndarray, flat: float) -> tuple[np.ndarray, float]:
    """The lowest point that it finds from 0, and its height. It ends where no free slope is steeper than `flat`."""
    point = np.clip(0.0, lowest, highest)
    (height, slopes), n_evaluations = function(point), 1
    if not np.isfinite([height, *slopes]).all():
        return np.zeros_like(point), 0.0
    history: list[tuple[np.ndarray, np.ndarray]] = []
    while n_evaluations < _MOST_EVALUATIONS:
        is_free = np.where(slopes > 0, point > lowest, point < highest)
        if np.abs(slopes * is_free).max() <= flat:
            break
        seen = [(step * is_free, change * is_free) for step, change in history]
        way = _direction(slopes * is_free, [pair for pair in seen if pair[0] @ pair[1] > 0])
        length, too_short, too_long, best = 1.0, 0.0, np.inf, (point, height, slopes)
        for _ in range(_MOST_TRIES):
            there = np.clip(point + length * way, lowest, highest)
            (new_height, new_slopes), promise = function(there), slopes @ (there - point)
            n_evaluations += 1
            if np.isfinite([new_height, *new_slopes]).all() and new_height < min(height + _PROMISED * promise, best[1]):
                too_short, best = length, (there, new_height, new_slopes)
                if new_slopes @ (there - point) >= _FLATTER * promise:
                    break
            else:
                too_long = length
            length = 4 * length if too_long == np.inf else too_short + (too_long - too_short) / 4
        history.append((best[0] - point, best[2] - slopes))
        gain, (point, height, slopes) = height - best[1], best
        if gain <= _NO_GAIN * max(abs(height), 1):
            break
    return point, height
