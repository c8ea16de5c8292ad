"""The labels of survival data: signed times, or the bounds between which each time lies."""

import numpy as np

from .._data.rows import Rows
from .._model.description import Description
from .ordered import runner_for

SIGNED_TIMES = "A label is a time above 0, negative if the row is censored"


def require_sound_bounds(owner: Description, rows: Rows) -> None:
    """Every worker must call this, whether or not its rows have bounds."""
    lower, upper = rows.labels, rows.upper
    with rows.cluster.failing_together(owner.title):
        if upper is not None:
            rows.derived.get("sound bounds", lambda: _check(lower, upper), lower, upper, runner=runner_for(owner, rows))


def _check(lower: np.ndarray, upper: np.ndarray) -> None:
    is_sound = (lower >= 0) & (lower < np.inf) & (upper > 0) & (lower <= upper)
    if is_sound.all():
        return
    row = int(is_sound.argmin())
    if not 0 <= lower[row] < np.inf:
        raise ValueError(f"the lower bound {lower[row]!s} in row {row} must be a finite number >= 0")
    if lower[row] > upper[row]:
        raise ValueError(
            f"the bounds in row {row} are crossed: the lower bound {lower[row]!s} is above the upper bound "
            f"{upper[row]!s}. A row that is censored on the right has the upper bound inf"
        )
    raise ValueError(f"the upper bound {upper[row]!s} in row {row} must be a time above 0. Only a lower bound may be 0")


def as_bounds(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    if rows.upper is not None:
        return rows.labels, rows.upper
    return np.abs(rows.labels), np.where(rows.labels > 0, rows.labels, np.float32(np.inf))


def as_signed(owner: Description, rows: Rows) -> np.ndarray | None:
    """Signed times, or None if a row is censored on the left or in between. It checks like `require_sound_bounds`."""
    lower, upper = rows.labels, rows.upper

    def derive() -> np.ndarray | None:
        assert upper is not None
        _check(lower, upper)
        is_exact = lower == upper
        return np.where(is_exact, lower, -lower) if (is_exact | ((upper == np.inf) & (lower > 0))).all() else None

    with rows.cluster.failing_together(owner.title):
        if upper is not None:
            return rows.derived.get("signed times", derive, lower, upper, runner=runner_for(owner, rows))
    return lower
