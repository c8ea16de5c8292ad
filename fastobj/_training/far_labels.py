"""Labels far from all others, such as typing errors. One of them can outweigh a thousand rows in a likelihood."""

import math
from typing import NamedTuple

import numpy as np

from .._data.rows import Rows
from .._model.ranges import Range
from .shifts import some_rows

# In normal data, so many times the distance of this tail is about six standard deviations.
_TAIL, _TIMES = 0.025, 3
_ROWS_SAMPLED = 4000
# Fewer labels do not show what is usual.
_FEWEST_OTHERS = 10


class FarLabel(NamedTuple):
    label: float
    # From the median.
    distance: float
    # The width of the range that holds all but the tails.
    span_of_others: float


def furthest(rows: Rows, allowed: Range) -> FarLabel | None:
    """The lowest or highest label on any worker, if it is far."""
    labels, cluster = rows.labels[rows.weights > 0], rows.cluster
    sample = some_rows(len(labels), min(_ROWS_SAMPLED / max(cluster.sum([len(labels)])[0], 1), 1.0))
    extremes = cluster.max([labels.max(initial=-np.inf), -labels.min(initial=np.inf)]) * [1, -1]
    usual = cluster.concatenate(labels[sample])
    if not len(far := extremes[are_far(extremes, usual, allowed)]):
        return None
    median, others = _about_the_median(usual)
    distances, (low, _, high) = np.abs(far - median), _middle_and_tails(others)
    return FarLabel(float(far[distances.argmax()]), float(distances.max()), float(high - low))


def are_far(labels: np.ndarray, usual: np.ndarray, allowed: Range) -> np.ndarray:
    """Whether each is over three times as far from the median of `usual` as the percentile 2.5 or 97.5 on its side.

    Where the allowed range has an end, the logarithm of the distance from it counts too.
    """
    if not len(usual):
        return np.zeros(len(labels), bool)
    labels, (median, others) = labels.astype(np.float64), _about_the_median(usual)
    found = _beyond_the_fences(labels, others)
    for end in filter(math.isfinite, (allowed.low, allowed.high)):
        is_inside = labels != end
        distances = np.abs(labels[is_inside] - end), np.abs(others[others != end] - end)
        found[is_inside] |= _beyond_the_fences(*map(np.log, distances))
    return found & (labels != median) & allowed.holds(labels)


def _about_the_median(labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The median, and the other labels in order. Most may be one value such as 0, from which any claim is far."""
    ordered = np.sort(labels).astype(np.float64)
    median = ordered[len(ordered) // 2]
    return median, ordered[ordered != median]


def _middle_and_tails(ordered: np.ndarray) -> np.ndarray:
    """The parts of values that rise or fall, in rising order. Each tail has one at least."""
    n_in_a_tail = int(_TAIL * len(ordered)) + 1
    return np.sort(ordered[[n_in_a_tail, len(ordered) // 2, -1 - n_in_a_tail]])


def _beyond_the_fences(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if len(ordered) < _FEWEST_OTHERS:
        return np.zeros(len(values), bool)
    low, middle, high = _middle_and_tails(ordered)
    return (values - middle < _TIMES * (low - middle)) | (values - middle > _TIMES * (high - middle))
