"""Harrell's concordance: a sweep from the latest time back, over a tree of the weights at each rank of the scores.

A row enters the tree at the last time when it is known to be alive. At the first time when it is known to be dead,
it is compared with all that are in the tree. A node has sixteen children, so that one pack updates it.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.memory import after, doubles_at, prefetch
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, Words, Workbench, weight_of
from ..scalar import inlined
from . import arranging, sorting
from .arranging import Arrangement
from .packs import LANES, lane_numbers, load, store, where
from .risk_sets import time_keys
from .segments import Segments, whole
from .sorting import are_tied, row_of, sorted_items

_LANE_BITS = 4
_EVENTS_AHEAD = 12


class Events(NamedTuple):
    """Each group's entries and comparisons, from the latest time back."""

    groups: Segments
    rows: np.ndarray
    is_entry: np.ndarray
    weights: np.ndarray | None


def events(bench: Workbench, lower: np.ndarray, upper: np.ndarray, weights: Any, groups: Segments | None) -> Events:
    """The columns are in the order of the groups. A censored row outlives a death at its time, and a death does not."""
    dead = np.flatnonzero(upper < np.inf).astype(np.int32)
    # The sort is stable, so at one time the comparisons come first. For now their rows are complemented.
    rows = np.concatenate([~dead, np.arange(len(lower), dtype=np.int32)])
    keys = np.concatenate([time_keys(upper[dead], False), time_keys(lower, lower < upper)])
    if groups is None:
        by, of_events = arranging.by_score(bench, keys), whole(len(rows))
    else:
        codes = np.repeat(np.arange(len(groups)), groups.sizes())
        by = arranging.by_code(np.concatenate([codes[dead], codes]))
        of_events = Segments(groups.starts + np.searchsorted(dead, groups.starts))
    order = sorting.order_within(bench, by.segments, by.arranged(bench, keys))
    rows = by.arranged(bench, rows)[order]
    is_entry, rows = rows >= 0, np.maximum(rows, ~rows)
    return Events(of_events, rows, is_entry.astype(np.int32), None if weights is None else weights[rows])


@Kernel
def _rank(first: int, last: int, work: int, sort: int, starts: Integers, scores: Floats, ranks: Words) -> None:
    """A row's rank is the first place of its score."""
    for segment in range(first, last):
        start, n_rows = starts[segment], starts[segment + 1] - starts[segment]
        items = sorted_items(sort, after(scores, start), n_rows, work)
        rank = start
        for place in range(n_rows):
            if place > 0 and not are_tied(items[place], items[place - 1]):
                rank = start + place
            ranks[start + row_of(items[place])] = rank


@inlined
def _weight_before(tree: Doubles, n_ranks: int, rank: int) -> float:
    """In each level of the tree, a slot holds the weight of the earlier children of its node."""
    total, level = 0.0, 0
    while n_ranks:
        total += tree[level + rank]
        level, n_ranks, rank = level + (n_ranks | (LANES - 1)) + 1, n_ranks >> _LANE_BITS, rank >> _LANE_BITS
    return total


@inlined
def _enter(tree: Doubles, n_ranks: int, rank: int, weight: float) -> None:
    level = 0
    while n_ranks:
        child = rank & (LANES - 1)
        node = load(tree, level + rank - child)
        store(tree, level + rank - child, where(lane_numbers() > child, node + weight, node))
        level, n_ranks, rank = level + (n_ranks | (LANES - 1)) + 1, n_ranks >> _LANE_BITS, rank >> _LANE_BITS


def _tree_slots(n_ranks: int) -> int:
    return (n_ranks | (LANES - 1)) + 1 + _tree_slots(n_ranks >> _LANE_BITS) if n_ranks else 0


@Kernel
def _sweep(
    first: int,
    last: int,
    work: int,
    row_starts: Integers,
    event_starts: Integers,
    is_entry: Words,
    ranks: Words,
    weights: Floats,
    sums: Doubles,
) -> None:
    """`ranks` and `weights` are those of the events' rows."""
    tree = doubles_at(work)
    for group in range(first, last):
        start, n_rows = row_starts[group], row_starts[group + 1] - row_starts[group]
        entered = pairs = higher = 0.0
        if n_rows > 1:
            n_slots, width = 0, n_rows
            while width:
                n_slots, width = n_slots + (width | (LANES - 1)) + 1, width >> _LANE_BITS
            for slot in range(0, n_slots, LANES):
                store(tree, slot, 0.0)
            for index in range(event_starts[group], event_starts[group + 1]):
                coming = ranks[min(index + _EVENTS_AHEAD, event_starts[group + 1] - 1)] - start
                prefetch(tree, coming & -LANES)
                prefetch(tree, coming | (LANES - 1))
                prefetch(tree, (n_rows | (LANES - 1)) + 1 + (coming >> _LANE_BITS))
                rank, weight = ranks[index] - start, weight_of(weights, index)
                if is_entry[index]:
                    _enter(tree, n_rows, rank, weight)
                    entered += weight
                else:
                    # The mean of the weights without and with the row's own score counts a tie as a half.
                    higher += weight * (_weight_before(tree, n_rows, rank) + _weight_before(tree, n_rows, rank + 1))
                    pairs += weight * entered
        sums[2 * group], sums[2 * group + 1] = higher / 2, pairs


def sweep(bench: Workbench, timed: Events, groups: Segments | None, scores: np.ndarray) -> np.ndarray:
    """For each group, the weight of the pairs whose longer-lived row scores higher, and that of all its pairs."""
    by = arranging.by_score(bench, scores, "places") if groups is None else Arrangement(groups)
    groups = whole(len(scores)) if groups is None else groups
    ranks, sums = bench.buffer("ranks", len(scores), np.int32), np.empty((len(groups), 2))
    with by.writing(bench, [ranks]) as staged:
        arguments = sorting.sorter(), by.segments.starts, by.arranged(bench, scores, "bucketed"), *staged
        bench.run(_rank, by.segments.cuts, *arguments, work_bytes=sorting.work_bytes(by.segments.longest))
    of_events = arranging.gathered(bench, ranks, timed.rows, bench.buffer("events' ranks", len(timed.rows), np.int32))
    arguments = groups.starts, timed.groups.starts, timed.is_entry, of_events, timed.weights, sums
    bench.run(_sweep, groups.cuts, *arguments, work_bytes=8 * _tree_slots(groups.longest))
    return sums.T
