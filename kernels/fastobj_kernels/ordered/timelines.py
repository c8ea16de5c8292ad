"""Rows in the order of their times, cut into pieces that threads can scan apart."""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.tasks import (
    Doubles,
    Floats,
    Integers,
    Kernel,
    TaskRunner,
    VectorWeights,
    Words,
    cuts_of_rows,
    each_of,
    weight_of,
)
from ..scalar import inlined
from . import arranging, sorting
from .arranging import Arrangement
from .segments import Segments, whole
from .sorting import key_of

_SIGN = 1 << 31
# The bits of a NaN, which ties with nothing. Its sign tells it from a time with no branch.
_NO_DEATH = -(1 << 22)


def time_keys(times: np.ndarray, is_later: Any) -> np.ndarray:
    """Scores, as int32 bits, that sort as these times do. Of two equal times, the one that `is_later` is higher."""
    unsigned = (np.abs(times).view(np.uint32) << 1) | is_later
    return arranging.key_of_each((unsigned ^ np.uint32(_SIGN)).view(np.int32))


class Timeline(NamedTuple):
    """Rows from the latest time back, stratum by stratum. At one time the censored come first."""

    strata: Segments
    # The strata, with the long ones cut up, though never between rows that die together.
    pieces: Segments
    # For each piece, and one beyond the last: whether it carries on the stratum of the piece before it.
    carries_on: np.ndarray
    # Rows go to their strata or buckets first, and from there `order` has not far to reach.
    arrangement: Arrangement
    order: np.ndarray
    # The rest is in that order. For a row that is censored or has no weight, these are a negative NaN.
    death_times: np.ndarray
    # Each row's own weight; and for a death the mean weight of those that die with it, or else 0. Both may be None.
    weights: np.ndarray | None
    tie_weights: np.ndarray | None


@inlined
def dies_with_next(death_times: Floats, place: int) -> bool:
    """Times fall, so >= means equal. On x86 `==` has a second branch for NaN, which censoring makes unforeseeable."""
    return death_times[place + 1] >= death_times[place]


@inlined
def end_of_tie(death_times: Floats, place: int, limit: int, direction: int) -> int:
    """The first place in that direction whose row does not die with this one, or `limit`."""
    end = place + direction
    while end != limit and death_times[end] == death_times[place]:
        end += direction
    return end


@Kernel
def _keys(first: int, last: int, work: int, label_bits: Words, weights: VectorWeights, keys: Words) -> None:
    """`time_keys` of signed times."""
    for row in range(first, last):
        is_censored = (label_bits[row] < 0) | (weight_of(weights, row) <= 0)
        keys[row] = key_of(np.int32(((label_bits[row] << 1) | is_censored) ^ _SIGN))


@Kernel
def _death_times(
    first: int, last: int, work: int, cuts: Integers, keys: Words, order: Words, times: Floats, openings: Integers
) -> None:
    """A task's opening is its first place that a piece may start at. It stays 0 if there is none."""
    for task in range(first, last):
        for place in range(cuts[task], cuts[task + 1]):
            unsigned = (key_of(keys[order[place]]) & 0xFFFFFFFF) ^ _SIGN
            times[place] = np.int32(_NO_DEATH if unsigned & 1 else unsigned >> 1).view(np.float32)
        for place in range(max(cuts[task], 1), cuts[task + 1]):
            if not times[place] > 0 or keys[order[place]] != keys[order[place - 1]]:
                openings[task] = place if task else 0
                break


@Kernel
def _tie_weights(
    first: int, last: int, work: int, starts: Integers, death_times: Floats, weights: Floats, means: Doubles
) -> None:
    for piece in range(first, last):
        place = starts[piece]
        while place < starts[piece + 1]:
            end, total = end_of_tie(death_times, place, starts[piece + 1], 1), 0.0
            for row in range(place, end):
                total += weights[row]
            for row in range(place, end):
                means[row] = total / (end - place) if death_times[row] > 0 else 0.0
            place = end


def timeline(runner: TaskRunner, labels: np.ndarray, weights: Any, strata: Arrangement | None) -> Timeline:
    n_rows, cuts = len(labels), cuts_of_rows(len(labels))
    keys = np.empty(n_rows, np.int32)
    runner.run(_keys, cuts, labels.view(np.int32), weights, keys)
    by = strata or arranging.by_score(runner, keys)
    keys = by.arranged(runner, keys)
    order = sorting.order_within(runner, by.segments, keys)
    death_times, openings = np.empty(n_rows, np.float32), np.zeros(len(cuts), np.int64)
    runner.run(_death_times, each_of(cuts), cuts, keys, order, death_times, openings)

    segments = strata.segments if strata else whole(n_rows)
    places = np.searchsorted(segments.starts, openings)
    is_new = segments.starts[places] != openings
    pieces = Segments(np.insert(segments.starts, places[is_new], openings[is_new]))
    carries_on = np.insert(np.zeros(len(segments.starts), np.int32), places[is_new], 1)

    tie_weights = None
    if weights is not None:
        weights = arranging.gathered(runner, by.arranged(runner, weights), order, np.empty_like(weights))
        tie_weights = np.empty(n_rows)
        runner.run(_tie_weights, pieces.cuts, pieces.starts, death_times, weights, tie_weights)
    return Timeline(segments, pieces, carries_on, by, order, death_times, weights, tie_weights)
