"""The continuous ranked probability score of a family that has no closed form for it here.

Both functions take SciPy's family, its parameters with a value for each row, and the labels.
"""

from typing import Any

import numpy as np

# The tanh-sinh rule on (0, 1), whose nodes crowd towards both ends.
_STEP = 0.2
_PLACES = np.arange(-13, 14) * _STEP
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_PLACES)))
_WEIGHTS = _STEP * np.pi * np.cosh(_PLACES) * _NODES * _NODES[::-1]
# The integral is taken in pieces, which end at the label and at these quantiles.
_LEVELS = np.array([0.05, 0.5, 0.95])
# Of rows times nodes or counts, in one call of SciPy's.
_MOST_CELLS = 1 << 20
_DEVIATIONS_BELOW, _FIRST_COUNTS, _NEGLIGIBLE = 10, 16, 1e-7
MAX_COUNTS = 1 << 22


def _among(parameters: dict[str, np.ndarray], rows: Any) -> dict[str, np.ndarray]:
    return {name: column[rows, None] for name, column in parameters.items()}


def of_amounts(family: Any, parameters: dict[str, np.ndarray], y: np.ndarray) -> np.ndarray:
    """The integral of (F(x) − [x ≥ y])². One over the quantiles would be shorter, but SciPy's far ones can be wrong."""
    n_at_once = _MOST_CELLS // len(_NODES)
    parts = (slice(first, first + n_at_once) for first in range(0, len(y), n_at_once))
    with np.errstate(over="ignore", under="ignore", divide="ignore"):
        return np.concatenate([_integrals(family, _among(parameters, rows), y[rows, None]) for rows in parts])


def _integrals(family: Any, given: dict[str, np.ndarray], y: np.ndarray) -> np.ndarray:
    (lowest, highest), quantiles = family.support(**given), family.ppf(np.tile(_LEVELS, (len(y), 1)), **given)
    inside, unit = np.clip(y, lowest, highest), quantiles[:, -1:] - quantiles[:, :1]
    ends = np.sort(np.hstack([quantiles, inside])).T[..., None]

    def piece(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Half of the nodes lie within a `unit` of the start, however far the end is."""
        length = np.abs(end - start)
        with np.errstate(invalid="ignore"):
            crowding = np.fmin(unit / length, 1)
        rest, reach = _NODES[::-1] + crowding * _NODES, np.minimum(length, unit)
        x = start + np.sign(end - start) * reach * _NODES / rest
        is_above = np.minimum(start, end) >= inside
        return (((is_above - family.cdf(x, **given)) / rest) ** 2 * reach * _WEIGHTS).sum(axis=1)

    # Each runs away from the median, which is one of the two inner ends.
    is_low = inside < quantiles[:, 1:2]
    middle = np.where(is_low, ends[2], ends[1]), np.where(is_low, ends[1], ends[2])
    pieces = [(ends[0], lowest), (ends[1], ends[0]), middle, (ends[2], ends[3]), (ends[3], highest)]
    return np.abs(y - inside)[:, 0] + sum(piece(*pair) for pair in pieces)


def of_counts(family: Any, parameters: dict[str, np.ndarray], y: np.ndarray) -> np.ndarray:
    """The sum of (F(k) − [k ≥ y])², from well below the mean until F is 1.

    F is added up from the probabilities, as many families have no quick one of their own.
    """
    with np.errstate(all="ignore"):
        lowest, (mean, variance) = family.support(**parameters)[0], family.stats(**parameters)
        first = np.fmax(lowest, np.floor(mean - _DEVIATIONS_BELOW * np.sqrt(variance)))
    below, rows = np.zeros(len(y)), np.flatnonzero(first > lowest)
    below[rows] = family.cdf(first[rows, None] - 1, **_among(parameters, rows))[:, 0]
    scores, rows, n_done = np.maximum(first - y, 0), np.arange(len(y)), 0
    while len(rows):
        if n_done >= MAX_COUNTS:
            raise ValueError(f"the distribution of row {rows[0]} spans more counts than the limit of {MAX_COUNTS:,}")
        n_counts = max(min(max(n_done, _FIRST_COUNTS), _MOST_CELLS // len(rows)), 1)
        counts, n_done = first[rows, None] + np.arange(n_done, n_done + n_counts), n_done + n_counts
        so_far = below[rows, None] + np.cumsum(family.pmf(counts, **_among(parameters, rows)), axis=1)
        past_label = np.clip(counts + 1 - y[rows, None], 0, 1)
        scores[rows] += (past_label * (1 - so_far) ** 2 + (1 - past_label) * so_far**2).sum(axis=1)
        below[rows], rest = so_far[:, -1], 1 - so_far[:, -1]
        to_label = np.maximum(y[rows] - counts[:, -1] - 1, 0)
        is_left = rest * np.where(to_label > 0, 1, rest * n_done) > _NEGLIGIBLE
        scores[rows] += np.where(is_left, 0, to_label)
        rows = rows[is_left]
    return scores
