"""The quality of each query's ranking. Rows of equal score get the mean over all their orders."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..deferred import once
from ..runtime.memory import address_of, after, words_at
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, TaskRunner, each_of, is_given, weight_of
from ..scalar import Formula, at_most, inlined
from . import sorting
from .packs import LANES
from .segments import Segments
from .sorting import LOWEST_KEY, are_tied, key_of, row_of, sorted_items


class Query(NamedTuple):
    scores: Floats
    gains: Floats
    n_rows: int
    # The sort's address, and its scratch space.
    sort: int
    work: int


# A measure takes a query, the depth k, and the discount of each place.


@inlined
def _has_ties(items: Integers, n_rows: int, k: int) -> bool:
    """Whether any of the top k is tied with the next row."""
    found = False
    for place in range(min(k, n_rows - 1)):
        found |= are_tied(items[place], items[place + 1])
    return found


@inlined
def _tie_from(query: Query, items: Integers, place: int) -> tuple[int, float]:
    """The end of the rows that are tied with this one, and their total gain."""
    end, gain = place + 1, np.float64(query.gains[row_of(items[place])])
    while end < query.n_rows and are_tied(items[place], items[end]):
        end, gain = end + 1, gain + query.gains[row_of(items[end])]
    return end, gain


@inlined
def discounted_gain(query: Query, k: int, discounts: Doubles) -> float:
    """Tied rows each have their mean gain."""
    items, total = sorted_items(query.sort, query.scores, query.n_rows, query.work), 0.0
    if not _has_ties(items, query.n_rows, k):
        for place in range(min(k, query.n_rows)):
            total += query.gains[row_of(items[place])] * discounts[place]
        return total
    start = 0
    while start < min(k, query.n_rows):
        end, gain = _tie_from(query, items, start)
        mean = gain / (end - start) if end - start > 1 else gain
        for place in range(start, min(end, k)):
            total += mean * discounts[place]
        start = end
    return total


@inlined
def average_precision(query: Query, k: int, discounts: Doubles) -> float:
    """1 for a query with no relevant row, as in XGBoost.

    If r of n tied rows are relevant, each place has one with the chance r/n. Each of the tie's earlier places then
    has another with the chance (r - 1)/(n - 1).
    """
    if query.n_rows <= 1:
        return 1.0
    items = sorted_items(query.sort, query.scores, query.n_rows, query.work)
    hits = total = 0.0
    if not _has_ties(items, query.n_rows, k):
        for place in range(query.n_rows):
            gain = query.gains[row_of(items[place])]
            hits += gain
            if place < k:
                total += gain * hits / (place + 1)
    else:
        start = 0
        while start < query.n_rows:
            end, relevant = _tie_from(query, items, start)
            if relevant > 0:
                chance, further = relevant / (end - start), (relevant - 1) / max(end - start - 1, 1)
                for place in range(start, min(end, k)):
                    total += chance * (hits + 1 + (place - start) * further) / (place + 1)
            hits, start = hits + relevant, end
    return total / min(hits, k) if hits > 0 else 1.0


@inlined
def reciprocal_rank(query: Query, k: int, discounts: Doubles) -> float:
    """It needs no sort, but only the numbers of rows above the best relevant one, and tied with it."""
    if query.n_rows == 1:
        return 1.0 * (query.gains[0] > 0)
    bits, best = words_at(address_of(query.scores)), np.int32(LOWEST_KEY)
    for row in range(query.n_rows):
        # A choice between keys becomes a masked load, or a scalar loop. A choice between ceilings stays vector code.
        ceiling = np.int32(-LOWEST_KEY - 1 if query.gains[row] > 0 else LOWEST_KEY)
        best = max(best, min(key_of(bits[row]), ceiling))
    if best == LOWEST_KEY:
        return 0.0
    above = tied = 0
    for row in range(query.n_rows):
        above, tied = above + (key_of(bits[row]) > best), tied + (key_of(bits[row]) == best)
    if tied == 1:
        return 1 / (above + 1)
    relevant, total, none_yet = 0, 0.0, 1.0
    for row in range(query.n_rows):
        relevant += (key_of(bits[row]) == best) & (query.gains[row] > 0)
    for passed in range(tied - relevant + 1):
        is_first = none_yet * relevant / (tied - passed)
        total, none_yet = total + is_first / (above + passed + 1), none_yet - is_first
    return total


@once
def _measuring(measure: Formula) -> Kernel:
    def measure_each(
        first: int,
        last: int,
        work: int,
        cuts: Integers,
        sort: int,
        starts: Integers,
        scores: Floats,
        gains: Floats,
        k: int,
        discounts: Doubles,
        ideal: Doubles,
        weights: Floats,
        values: Doubles,
        totals: Doubles,
    ) -> None:
        for task in range(first, last):
            weight = total = 0.0
            for query in range(cuts[task], cuts[task + 1]):
                start, n_rows = starts[query], starts[query + 1] - starts[query]
                value = measure(Query(after(scores, start), after(gains, start), n_rows, sort, work), k, discounts)
                if is_given(ideal):
                    value = at_most(value / ideal[query], 1.0) if ideal[query] > 0 else 1.0
                if is_given(values):
                    values[query] = value
                weight, total = weight + weight_of(weights, query), total + weight_of(weights, query) * value
            totals[2 * task], totals[2 * task + 1] = weight, total

    return Kernel(measure_each)


@lru_cache(4)
def discounts(n_places: int, dtype: type = np.float64) -> np.ndarray:
    """1 / log2(1 + rank), with room for a last pack."""
    return (1 / np.log2(np.arange(n_places + LANES) + 2.0)).astype(dtype)


def measured(
    runner: TaskRunner,
    measure: Formula,
    queries: Segments,
    scores: np.ndarray,
    gains: np.ndarray,
    k: int | None,
    *,
    ideal: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    values: np.ndarray | None = None,
) -> np.ndarray:
    """The queries' total weight, and the weighted sum of their measures. Each also goes into any `values`.

    With `ideal`, a query's measure is taken as a share of that, and is 1 where that is 0.
    """
    depth, totals = min(k or queries.longest, queries.longest), np.empty((len(queries.cuts) - 1, 2))
    runner.run(
        _measuring(measure), each_of(queries.cuts), queries.cuts, sorting.sorter(), queries.starts, scores, gains,
        depth, discounts(depth), ideal, weights, values, totals, work_bytes=sorting.work_bytes(queries.longest),
    )  # fmt: skip
    return totals.sum(axis=0)
