"""`np.select` and `np.interp` on symbols, as chains of `np.where`."""

from typing import Any

import numpy as np

MAX_KNOTS = 256


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs as many choices as conditions, and at least one")
    result = default
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """The knots and their values are numbers or parameters."""
    if period is not None or any(getattr(part, "is_array", False) for part in (xp, fp)):
        raise ValueError("np.interp takes only constant knots, and no period=")
    knots, values = [float(knot) for knot in xp], list(fp)
    if not 0 < len(knots) == len(values) <= MAX_KNOTS:
        raise ValueError(f"np.interp takes from 1 to {MAX_KNOTS} knots, with a value for each")
    if not (np.isfinite(knots).all() and (np.diff(knots) >= 0).all()):
        raise ValueError("the knots of np.interp must be finite, and in rising order")
    result = values[-1]
    for k in reversed(range(len(knots) - 1)):
        if knots[k] < knots[k + 1]:
            slope = (values[k + 1] - values[k]) / (knots[k + 1] - knots[k])
            result = np.where(x < knots[k + 1], values[k] + slope * (x - knots[k]), result)
    result = result if right is None else np.where(x > knots[-1], right, result)
    result = np.where(x < knots[0], values[0] if left is None else left, result)
    return np.where(np.isnan(x), x, result)
