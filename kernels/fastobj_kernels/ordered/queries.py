"""The quality of each query's ranking. Rows of equal score keep their order, as in XGBoost."""

from functools import cache, lru_cache

import numpy as np

from ..runtime.memory import after
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, Workbench
from ..scalar import Formula, inlined
from . import sorting
from .packs import LANES
from .segments import Segments
from .sorting import row_of, sorted_items

# A measure takes a query's sorted items, its gains, its size, the depth k, and the discount of each place.


@inlined
def discounted_gain(items: Integers, gains: Floats, n_rows: int, k: int, discounts: Doubles) -> float:
    total = 0.0
    for place in range(min(k, n_rows)):
        total += gains[row_of(items[place])] * discounts[place]
    return total


@inlined
def average_precision(items: Integers, gains: Floats, n_rows: int, k: int, discounts: Doubles) -> float:
    """1 for a query with no relevant row, as in XGBoost."""
    hits = total = 0.0
    for place in range(n_rows):
        gain = gains[row_of(items[place])]
        hits += gain
        if place < k:
            total += gain * hits / (place + 1)
    return total / min(hits, k) if hits > 0 else 1.0


@inlined
def reciprocal_rank(items: Integers, gains: Floats, n_rows: int, k: int, discounts: Doubles) -> float:
    for place in range(n_rows):
        if gains[row_of(items[place])] > 0:
            return 1 / (place + 1)
    return 0.0


@cache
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
            items = sorted_items(sort, after(scores, start), n_rows, work)
            values[query] = measure(items, after(gains, start), n_rows, k, discounts)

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
