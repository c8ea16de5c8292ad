"""The quality of each query's ranking. Rows of equal score keep their order, as in XGBoost."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..deferred import once
from ..runtime.memory import address_of, after, words_at
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, Workbench
from ..scalar import Formula, inlined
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
        best = min(best, item_of(bits[row], row) if query.gains[row] > 0 else _NO_ITEM)
    for row in range(query.n_rows):
        rank += item_of(bits[row], row) < best
    return 0.0 if best == _NO_ITEM else 1 / rank


@once
def _measuring(measure: Formula) -> Kernel:
    def measure_each(
        first: int,
        last: int,
        work: int,
        sort: int,
        starts: Integers,
        scores: Floats,
        gains: Floats,
        k: int,
        discounts: Doubles,
        values: Doubles,
    ) -> None:
        for query in range(first, last):
            start, n_rows = starts[query], starts[query + 1] - starts[query]
            values[query] = measure(Query(after(scores, start), after(gains, start), n_rows, sort, work), k, discounts)

    return Kernel(measure_each)


@lru_cache(4)
def discounts(n_places: int, dtype: type = np.float64) -> np.ndarray:
    """1 / log2(1 + rank), with room for a last pack."""
    return (1 / np.log2(np.arange(n_places + LANES) + 2.0)).astype(dtype)


def measured(
    bench: Workbench, measure: Formula, queries: Segments, scores: np.ndarray, gains: np.ndarray, k: int | None
) -> np.ndarray:
    """The measure of each query, which is good until the next call."""
    depth = min(k or queries.longest, queries.longest)
    values = bench.buffer("values", len(queries), np.float64)
    arguments = sorting.sorter(), queries.starts, scores, gains, depth, discounts(depth), values
    bench.run(_measuring(measure), queries.cuts, *arguments, work_bytes=sorting.work_bytes(queries.longest))
    return values
