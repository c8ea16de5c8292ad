"""Moves rows into segments: their groups, or buckets of neighbouring scores.

Buckets are how one long sort becomes many that fit a cache and run on several threads. Rows go to a few hundred
places at once, each filled in order, so this takes the same time for a row however many there are.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..runtime.memory import prefetch
from ..runtime.tasks import Integers, Kernel, TaskRunner, Words, cuts_of_rows, each_of
from .segments import Segments, whole
from .sorting import LOWEST_KEY, key_of

FEWEST_BUCKETED = 1 << 15
# Buckets are equal ranges of the scores' bits, and most stay empty.
_ROWS_PER_BUCKET, _MOST_BUCKETS = 256, 8192
# Each task has counters of its own for all the buckets.
_TASK_ROWS, _MOST_TASKS = 1 << 17, 64
_SAMPLE_ROWS = 1024
# A processor foresees a few dozen streams through memory, and these are hundreds.
ROWS_AHEAD = 64


@Kernel
def _scatter(first: int, last: int, work: int, source: Words, places: Words, target: Words) -> None:
    for row in range(first, last):
        prefetch(target, places[min(row + ROWS_AHEAD, last - 1)])
        target[places[row]] = source[row]


@Kernel
def _gather(first: int, last: int, work: int, source: Words, places: Words, target: Words) -> None:
    for row in range(first, last):
        prefetch(source, places[min(row + ROWS_AHEAD, last - 1)])
        target[row] = source[places[row]]


@Kernel
def _gather_pairs(first: int, last: int, work: int, pairs: Words, places: Words, one: Words, other: Words) -> None:
    for row in range(first, last):
        prefetch(pairs, 2 * places[min(row + ROWS_AHEAD, last - 1)])
        place = 2 * places[row]
        one[row], other[row] = pairs[place], pairs[place + 1]


def gathered(runner: TaskRunner, source: np.ndarray, places: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`target`, filled with `source[places]`."""
    runner.run(_gather, cuts_of_rows(len(places)), source.view(np.int32), places, target.view(np.int32))
    return target


class Arrangement(NamedTuple):
    """Within a segment, rows keep their order. Columns are contiguous, and have four bytes for a row."""

    segments: Segments
    # Where each row goes, or None if all stay where they are.
    places: np.ndarray | None = None

    def arranged(self, runner: TaskRunner, column: Any, name: str | None = None) -> Any:
        """The column in its new order: in the buffer of that name, or else in a new array. None stays None."""
        if column is None or self.places is None:
            return column
        target = runner.buffer(name, len(column), column.dtype) if name else np.empty_like(column)
        runner.run(_scatter, cuts_of_rows(len(column)), column.view(np.int32), self.places, target.view(np.int32))
        return target

    @contextmanager
    def writing(self, runner: TaskRunner, targets: Sequence[np.ndarray]) -> Iterator[Sequence[np.ndarray]]:
        """Arrays to fill in the new order. Afterwards `targets` hold the same in the rows' own."""
        if self.places is None:
            yield targets
            return
        staged = [runner.buffer(f"output {index}", len(target), target.dtype) for index, target in enumerate(targets)]
        yield staged
        for source, target in zip(staged, targets, strict=True):
            gathered(runner, source, self.places, target)

    @contextmanager
    def writing_pair(self, runner: TaskRunner, targets: Sequence[np.ndarray]) -> Iterator[tuple[Any, ...]]:
        """`writing` for two arrays, after their step from row to row. They interleave, so that one fetch gets both."""
        if self.places is None:
            yield 1, *targets
            return
        pairs = runner.buffer("pairs", 2 * len(self.places), targets[0].dtype)
        yield 2, pairs, pairs[1:]
        words = [array.view(np.int32) for array in (pairs, *targets)]
        runner.run(_gather_pairs, cuts_of_rows(len(self.places)), words[0], self.places, *words[1:])


@Kernel
def _count_buckets(
    first: int,
    last: int,
    work: int,
    cuts: Integers,
    scores: Words,
    highest: int,
    shift: int,
    n_buckets: int,
    buckets: Words,
    counts: Words,
) -> None:
    for task in range(first, last):
        for row in range(cuts[task], cuts[task + 1]):
            # The two outer buckets hold what lies beyond the sample.
            buckets[row] = min(max(((highest - key_of(scores[row])) >> shift) + 1, 0), n_buckets - 1)
        for row in range(cuts[task], cuts[task + 1]):
            counts[task * n_buckets + buckets[row]] += 1


@Kernel
def _hand_out_places(
    first: int, last: int, work: int, cuts: Integers, n_segments: int, next_places: Words, places: Words
) -> None:
    """`places` comes with each row's segment in it."""
    for task in range(first, last):
        for row in range(cuts[task], cuts[task + 1]):
            counter = task * n_segments + places[row]
            place = next_places[counter]
            places[row], next_places[counter] = place, place + 1


class Tally(NamedTuple):
    """Which segment each row is bound for."""

    segment_of_row: np.ndarray
    # The rows of each task.
    cuts: np.ndarray
    # For each task and segment, the place of its first row there.
    next_places: np.ndarray
    # Less the empty ones.
    segments: Segments


def _tallied(segment_of_row: np.ndarray, cuts: np.ndarray, counts: np.ndarray) -> Tally:
    ends = np.cumsum(counts.sum(axis=0))
    later_tasks = np.cumsum(counts[::-1], axis=0, dtype=np.int32)[::-1]
    next_places = np.ascontiguousarray(ends.astype(np.int32) - later_tasks)
    return Tally(segment_of_row, cuts, next_places, Segments(np.append(0, ends[np.diff(ends, prepend=0) > 0])))


def placed(runner: TaskRunner, tally: Tally) -> Arrangement:
    """It uses the tally up."""
    places = tally.segment_of_row
    runner.run(_hand_out_places, each_of(tally.cuts), tally.cuts, tally.next_places.shape[1], tally.next_places, places)
    return Arrangement(tally.segments, places)


def by_code(codes: np.ndarray) -> Arrangement:
    """A segment for each of the small, non-negative integers that occur, in rising order."""
    return placed(TaskRunner(), _tallied(codes.astype(np.int32), np.array([0, len(codes)]), np.bincount(codes)[None]))


def buckets(runner: TaskRunner, scores: np.ndarray, name: str | None) -> Tally:
    """Buckets from the highest scores down. Tied rows share one. Each row's goes in the buffer of that name."""
    n_rows, bits = len(scores), scores.view(np.int32)
    sample = np.sort(key_of_each(bits[:: n_rows // _SAMPLE_ROWS]))
    # A few outliers must not squeeze all other rows into one bucket.
    lowest, highest = int(sample[4]), int(sample[-5])
    shift = ((highest - lowest) // min(n_rows // _ROWS_PER_BUCKET, _MOST_BUCKETS)).bit_length()
    n_buckets = ((highest - lowest) >> shift) + 3
    cuts = cuts_of_rows(n_rows, min(n_rows // _TASK_ROWS + 2, _MOST_TASKS))
    counts = np.zeros((len(cuts) - 1, n_buckets), np.int32)
    of_row = runner.buffer(name, n_rows, np.int32) if name else np.empty(n_rows, np.int32)
    runner.run(_count_buckets, each_of(cuts), cuts, bits, highest, shift, n_buckets, of_row, counts)
    return _tallied(of_row, cuts, counts)


def by_score(runner: TaskRunner, scores: np.ndarray, name: str | None = None) -> Arrangement:
    is_short = len(scores) < FEWEST_BUCKETED
    return Arrangement(whole(len(scores))) if is_short else placed(runner, buckets(runner, scores, name))


def key_of_each(bits: np.ndarray) -> np.ndarray:
    """`key_of` for an int32 array."""
    return np.where(bits >= 0, bits, LOWEST_KEY - bits)
