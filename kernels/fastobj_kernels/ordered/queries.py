"""The quality of each query's ranking. Rows of equal score keep their order, as in XGBoost."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..deferred import once
from ..runtime.memory import address_of, after, words_at
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, Workbench, each_of, is_given, weight_of
from ..scalar import Formula, at_most, inlined
from . import sorting
from .packs import LANES
from .segments import Segments
from .sorting import item_of, row_of, sorted_items

_NO_ITEM = 2**63 - 1


class Query(NamedTuple):
    scores: Floats
    gains: Floats
    n_rows: int
    # The sort's address, and its scratch space.
    sort: int
    work: int


# A measure takes a query, the depth k, and the discount of each place.


@inlined
def discounted_gain(query: Query, k: int, discounts: Doubles) -> float:
    items, total = sorted_items(query.sort, query.scores, query.n_rows, query.work), 0.0
    for place in range(min(k, query.n_rows)):
        total += query.gains[row_of(items[place])] * discounts[place]
    return total


@inlined
def average_precision(query: Query, k: int, discounts: Doubles) -> float:
    """1 for a query with no relevant row, as in XGBoost."""
    if query.n_rows <= 1:
        return 1.0
    items = sorted_items(query.sort, query.scores, query.n_rows, query.work)
    hits = total = 0.0
    for place in range(query.n_rows):
        gain = query.gains[row_of(items[place])]
        hits += gain
        if place < k:
            total += gain * hits / (place + 1)
    return total / min(hits, k) if hits > 0 else 1.0


@inlined
def reciprocal_rank(query: Query, k: int, discounts: Doubles) -> float:
    """It needs no sort: a row's rank is one more than the number of items below its own."""
    if query.n_rows == 1:
        return 1.0 * (query.gains[0] > 0)
    bits, best, rank = words_at(address_of(query.scores)), _NO_ITEM, 1
    for row in range(query.n_rows):
        # A choice between items becomes a masked load, or a scalar loop. A choice between floors stays vector code.
        floor = -_NO_ITEM - 1 if query.gains[row] > 0 else _NO_ITEM
        best = min(best, max(item_of(bits[row], row), floor))
    for row in range(query.n_rows):
        rank += item_of(bits[row], row) < best
    return 0.0 if best == _NO_ITEM else 1 / rank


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
    bench: Workbench,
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
    bench.run(
        _measuring(measure), each_of(queries.cuts), queries.cuts, sorting.sorter(), queries.starts, scores, gains,
        depth, discounts(depth), ideal, weights, values, totals, work_bytes=sorting.work_bytes(queries.longest),
    )  # fmt: skip
    return totals.sum(axis=0)
