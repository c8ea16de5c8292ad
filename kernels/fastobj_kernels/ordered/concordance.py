"""Harrell's concordance: a sweep from the latest time back, over a tree of the weights at each rank of the scores.

A row enters the tree at the last time when it is known to be alive. At the first time when it is known to be dead,
it is compared with all that are in the tree. A node has sixteen children, so that one pack updates it.

One sweep over many rows could use only one thread, and its tree would outgrow the cache. So the scores are put in
buckets. Sweeps over stretches of time rank the rows by their buckets, and a sweep in each bucket settles its own pairs.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.layout import whole_lines
from ..runtime.memory import after, doubles_at, words_at
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, TaskRunner, Words, each_of, weight_of
from ..scalar import inlined
from . import arranging, sorting
from .packs import LANES, load, store
from .segments import Segments, whole
from .sorting import are_tied, row_of, sorted_items
from .timelines import time_keys

_LANE_BITS = 4
# A tree starts with a pack of zeros and a pack of ones, and a window on them marks a child's later siblings. A choice
# by lanes would become a masked store, which on AMD's processors takes longer than all the rest.
_STAIR = 2 * LANES
# The bits of an event's role. With both, the row is compared first.
_COMPARED, _ENTERS = 1, 2


class Events(NamedTuple):
    """Each group's entries and comparisons, from the latest time back."""

    groups: Segments
    rows: np.ndarray
    roles: np.ndarray
    weights: np.ndarray | None


def _taken(runner: TaskRunner, column: np.ndarray, places: np.ndarray) -> np.ndarray:
    return arranging.gathered(runner, column, places, np.empty(len(places), column.dtype))


def events(runner: TaskRunner, lower: np.ndarray, upper: np.ndarray, weights: Any, groups: Segments | None) -> Events:
    """The columns are in the order of the groups. A censored row outlives a death at its time, and a death does not."""
    dead = np.flatnonzero(upper < np.inf).astype(np.int32)
    # The sort is stable, so at one time the comparisons come first. For now their rows are complemented.
    rows = np.concatenate([~dead, np.arange(len(lower), dtype=np.int32)])
    keys = np.concatenate([time_keys(_taken(runner, upper, dead), False), time_keys(lower, lower < upper)])
    if groups is None:
        by, starts = arranging.by_score(runner, keys), whole(len(rows)).starts
    else:
        codes = np.repeat(np.arange(len(groups)), groups.sizes())
        by = arranging.by_code(np.concatenate([codes[dead], codes]))
        starts = groups.starts + np.searchsorted(dead, groups.starts)
    rows = _taken(
        runner, by.arranged(runner, rows), sorting.order_within(runner, by.segments, by.arranged(runner, keys))
    )
    # A row that dies alone enters right after its comparison, and those two events become one.
    is_comparison, is_merged = rows < 0, np.zeros(len(rows), bool)
    is_merged[:-1] = is_comparison[:-1] & (rows[1:] == ~rows[:-1])
    roles = np.int32(_ENTERS) - is_comparison + np.roll(is_merged, 1)
    kept = np.flatnonzero(~is_merged)
    starts, kept = np.searchsorted(kept, starts), kept.astype(np.int32)
    rows, roles = _taken(runner, np.maximum(rows, ~rows), kept), _taken(runner, roles, kept)
    return Events(Segments(starts), rows, roles, None if weights is None else _taken(runner, weights, rows))


@inlined
def _weight_before(tree: Doubles, n_ranks: int, rank: int, other: int) -> float:
    """The sum of those before two ranks. In each level, a slot holds the weight of its node's earlier children."""
    total, level = 0.0, _STAIR
    while n_ranks:
        total += tree[level + rank] + tree[level + other]
        level += (n_ranks | (LANES - 1)) + 1
        n_ranks, rank, other = n_ranks >> _LANE_BITS, rank >> _LANE_BITS, other >> _LANE_BITS
    return total


@inlined
def _enter(tree: Doubles, n_ranks: int, rank: int, weight: float) -> None:
    level = _STAIR
    while n_ranks:
        child = rank & (LANES - 1)
        is_later = load(tree, LANES - 1 - child)
        store(tree, level + rank - child, load(tree, level + rank - child) + is_later * weight)
        level, n_ranks, rank = level + (n_ranks | (LANES - 1)) + 1, n_ranks >> _LANE_BITS, rank >> _LANE_BITS


def _tree_slots(n_ranks: int) -> int:
    return (n_ranks | (LANES - 1)) + 1 + _tree_slots(n_ranks >> _LANE_BITS) if n_ranks else _STAIR


@inlined
def _sweep(
    tree: Doubles, n_ranks: int, ranks: Words, roles: Words, weights: Floats, start: int, stop: int
) -> tuple[float, float]:
    """The weight of the pairs whose longer-lived row ranks before the other, and that of all pairs.

    `ranks` begins at the event `start`. A tie counts a half.
    """
    n_slots, width = _STAIR, n_ranks
    while width:
        n_slots, width = n_slots + (width | (LANES - 1)) + 1, width >> _LANE_BITS
    for slot in range(0, n_slots, LANES):
        store(tree, slot, 0.0)
    store(tree, LANES, 1.0)
    entered = pairs = twice_higher = 0.0
    for event in range(start, stop):
        rank, weight = ranks[event - start], weight_of(weights, event)
        # Censoring cannot be foreseen, so a branch would cost more than it spares.
        compared = weight * (roles[event] & _COMPARED)
        twice_higher += compared * _weight_before(tree, n_ranks, rank, rank + 1)
        pairs += compared * entered
        if roles[event] & _ENTERS:
            _enter(tree, n_ranks, rank, weight)
            entered += weight
    return twice_higher / 2, pairs


@Kernel
def _sweep_segments(
    first: int,
    last: int,
    work: int,
    sort: int,
    rank_bytes: int,
    starts: Integers,
    scores: Floats,
    roles: Words,
    weights: Floats,
    sums: Doubles,
) -> None:
    """The work space holds the ranks, and after them first the sort and then the tree."""
    ranks, space = words_at(work), work + rank_bytes
    for segment in range(first, last):
        start, stop = starts[segment], starts[segment + 1]
        higher = pairs = 0.0
        if stop - start > 1:
            items, rank = sorted_items(sort, after(scores, start), stop - start, space), 0
            for place in range(stop - start):
                rank += not are_tied(items[place], items[max(place - 1, 0)])
                ranks[row_of(items[place])] = rank
            higher, pairs = _sweep(doubles_at(space), rank + 1, ranks, roles, weights, start, stop)
        sums[2 * segment], sums[2 * segment + 1] = higher, pairs


@Kernel
def _sweep_stretches(
    first: int,
    last: int,
    work: int,
    rank_bytes: int,
    cuts: Integers,
    buckets: Words,
    rank_of_bucket: Words,
    n_ranks: int,
    roles: Words,
    weights: Floats,
    compared: Doubles,
    entered: Doubles,
    sums: Doubles,
) -> None:
    """For the pairs that span stretches, it leaves the weight compared at each rank, and that entered before each."""
    ranks, tree = words_at(work), doubles_at(work + rank_bytes)
    for task in range(first, last):
        start, stop = cuts[task], cuts[task + 1]
        for event in range(start, stop):
            ranks[event - start] = rank = rank_of_bucket[buckets[event]]
            compared[task * n_ranks + rank] += weight_of(weights, event) * (roles[event] & _COMPARED)
        sums[2 * task], sums[2 * task + 1] = _sweep(tree, n_ranks, ranks, roles, weights, start, stop)
        for boundary in range(n_ranks + 1):
            entered[task * (n_ranks + 1) + boundary] = _weight_before(tree, n_ranks, 0, boundary)


def _within(runner: TaskRunner, segments: Segments, scores: np.ndarray, roles: np.ndarray, weights: Any) -> np.ndarray:
    sums, longest = np.empty((len(segments), 2)), segments.longest
    rank_bytes, space = whole_lines(4 * longest), max(sorting.work_bytes(longest), 8 * _tree_slots(longest))
    arguments = sorting.sorter(), rank_bytes, segments.starts, scores, roles, weights, sums
    runner.run(_sweep_segments, segments.cuts, *arguments, work_bytes=rank_bytes + space)
    return sums.T


def _by_buckets(runner: TaskRunner, tally: arranging.Tally, timed: Events) -> tuple[float, float]:
    """The two sums over all events, as if the scores in a bucket were tied."""
    n_tasks, n_ranks = len(tally.cuts) - 1, len(tally.segments)
    rank_of_bucket = np.searchsorted(tally.segments.starts, tally.next_places[0]).astype(np.int32)
    compared, entered, sums = np.zeros((n_tasks, n_ranks)), np.empty((n_tasks, n_ranks + 1)), np.empty((n_tasks, 2))
    rank_bytes = whole_lines(4 * int(tally.cuts[1]))
    runner.run(
        _sweep_stretches, each_of(tally.cuts), rank_bytes, tally.cuts, tally.segment_of_row, rank_of_bucket, n_ranks,
        timed.roles, timed.weights, compared, entered, sums, work_bytes=rank_bytes + 8 * _tree_slots(n_ranks),
    )  # fmt: skip
    outliving, dying = np.cumsum(entered[:-1], axis=0), compared[1:]
    higher, pairs = sums.sum(axis=0)
    higher += (dying * (outliving[:, :-1] + outliving[:, 1:])).sum() / 2
    return higher, pairs + (dying.sum(axis=1) * outliving[:, -1]).sum()


def counted(runner: TaskRunner, timed: Events, scores: np.ndarray) -> np.ndarray:
    """For each group, the weight of the pairs whose longer-lived row scores higher, and that of all its pairs."""
    scores = arranging.gathered(runner, scores, timed.rows, runner.buffer("events' scores", len(timed.rows)))
    if len(timed.groups) != 1 or len(scores) < arranging.FEWEST_BUCKETED:
        return _within(runner, timed.groups, scores, timed.roles, timed.weights)
    tally = arranging.buckets(runner, scores, "places")
    higher, pairs = _by_buckets(runner, tally, timed)
    by = arranging.placed(runner, tally)
    named = {"bucketed scores": scores, "bucketed roles": timed.roles, "bucketed weights": timed.weights}
    columns = [by.arranged(runner, column, name) for name, column in named.items()]
    higher_within, pairs_within = _within(runner, by.segments, *columns).sum(axis=1)
    return np.array([[np.clip(higher - pairs_within / 2 + higher_within, 0, pairs)], [pairs]])
