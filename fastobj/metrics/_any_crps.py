"""The continuous ranked probability score of a family that has no closed form for it here.

Both functions take SciPy's family, its parameters with a value for each row, and the labels.
"""

from typing import Any

import numpy as np

# The tanh-sinh rule on (0, 1), whose nodes crowd towards both ends, where a quantile function is steep.
_STEP = 0.25
_PLACES = np.arange(-11, 12) * _STEP
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_PLACES)))
_WEIGHTS = _STEP * np.pi * np.cosh(_PLACES) * _NODES * _NODES[::-1]
_LEAST_LEVEL, _MOST_LEVEL = 1e-300, 1 - 1e-15
# Of rows times nodes or counts, in one call of SciPy's.
_MOST_CELLS = 1 << 20
_DEVIATIONS_BELOW, _FIRST_COUNTS, _NEGLIGIBLE = 10, 16, 1e-7
MAX_COUNTS = 1 << 22


def _among(parameters: dict[str, np.ndarray], rows: Any) -> dict[str, np.ndarray]:
    return {name: column[rows, None] for name, column in parameters.items()}


def of_amounts(family: Any, parameters: dict[str, np.ndarray], y: np.ndarray) -> np.ndarray:
    """Twice the integral of the pinball loss over all levels, apart for the quantiles below and above the label."""
    scores, n_at_once = np.zeros(len(y)), _MOST_CELLS // len(_NODES)
    for rows in (slice(first, first + n_at_once) for first in range(0, len(y), n_at_once)):
        given, label = _among(parameters, rows), y[rows, None]
        for share_beyond, quantile, sign in ((family.cdf, family.ppf, 1), (family.sf, family.isf, -1)):
            share = share_beyond(label, **given)
            levels = share * _NODES
            distances = sign * (label - quantile(np.clip(levels, _LEAST_LEVEL, _MOST_LEVEL), **given))
            # A family that finds an upper quantile from 1 - level loses the last few, which weigh nothing.
            distances = np.where(np.isinf(distances), 0, np.maximum(distances, 0))
            scores[rows] += 2 * (share * levels * distances * _WEIGHTS).sum(axis=1)
    return scores


def of_counts(family: Any, parameters: dict[str, np.ndarray], y: np.ndarray) -> np.ndarray:
    """The sum of (F(k) − [k ≥ y])², from well below the mean until F is 1.

    F is added up from the probabilities, as many families have no quick one of their own.
    """
    lowest, (mean, variance) = family.support(**parameters)[0], family.stats(**parameters)
    with np.errstate(invalid="ignore"):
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
