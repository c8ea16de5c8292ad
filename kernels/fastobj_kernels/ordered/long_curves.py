"""One curve through many rows, where a row's step fits in the low half of its item. Only the items then move.

Without weights the load is the label. On a ROC curve it is the weight, with the class as its sign.
"""

from typing import Any

import numpy as np

from ..deferred import once
from ..runtime.memory import after, prefetch
from ..runtime.tasks import Doubles, Integers, Kernel, TaskRunner, Words, each_of, is_given
from ..scalar import Formula, inlined
from . import arranging, curves, sorting
from .curves import Curve, CurveSums
from .sorting import in_order, item_of
from .sums import add

_SIGN = 1 << 31
_ITEMS_IN_A_LINE = 8


def fit(curve: Curve, n_rows: int, weights: Any) -> bool:
    return n_rows >= arranging.FEWEST_BUCKETED and (curve.is_roc or weights is None)


@Kernel
def _pack(
    first: int,
    last: int,
    work: int,
    cuts: Integers,
    n_buckets: int,
    next_places: Words,
    buckets: Words,
    scores: Words,
    labels: Words,
    weights: Words,
    items: Integers,
) -> None:
    for task in range(first, last):
        counters = after(next_places, task * n_buckets)
        for row in range(cuts[task], cuts[task + 1]):
            load = labels[row] & 0xFFFFFFFF
            if is_given(weights):
                load = (weights[row] & (_SIGN - 1)) | (labels[row] > 0) * _SIGN
            bucket = buckets[row]
            place = counters[bucket]
            prefetch(items, place + 2 * _ITEMS_IN_A_LINE)
            items[place], counters[bucket] = item_of(scores[row], load), place + 1


@inlined
def _step(item: int, is_weighted: int, is_roc: float) -> tuple[float, float]:
    load = np.float64(np.int32(item).view(np.float32))
    if is_weighted:
        up = (abs(load) - load) / 2
        return load + up, up
    return 1 - is_roc * load, load


@Kernel
def _extents(
    first: int, last: int, work: int, starts: Integers, items: Integers, is_weighted: int, is_roc: float, ends: Doubles
) -> None:
    for bucket in range(first, last):
        x = y = 0.0
        for place in range(starts[bucket], starts[bucket + 1]):
            right, up = _step(items[place], is_weighted, is_roc)
            x, y = add(x, right), add(y, up)
        ends[2 * bucket], ends[2 * bucket + 1] = x, y


@once
def _tracing(term: Formula, largest: bool, has_one_cut: bool) -> Kernel:
    walk = curves.walker(term, largest, _step)

    def trace_buckets(
        first: int,
        last: int,
        work: int,
        sort: int,
        starts: Integers,
        items: Integers,
        is_weighted: int,
        is_roc: float,
        parameter: float,
        corners: Doubles,
        x: float,
        y: float,
        sums: Doubles,
    ) -> None:
        for bucket in range(first, last):
            x0, y0 = corners[2 * bucket], corners[2 * bucket + 1]
            x1, y1 = corners[2 * bucket + 2], corners[2 * bucket + 3]
            if has_one_cut and not x0 < parameter * x < x1:
                found = term(x0, y0, x1, y1, x, y, parameter)
            else:
                n_rows = starts[bucket + 1] - starts[bucket]
                ordered = in_order(sort, after(items, starts[bucket]), n_rows, work)
                found = walk(ordered, n_rows, x0, y0, x, y, parameter, (is_weighted, is_roc))
            sums[2 * bucket], sums[2 * bucket + 1] = found

    return Kernel(trace_buckets)


def trace(runner: TaskRunner, curve: Curve, scores: np.ndarray, labels: np.ndarray, weights: Any) -> CurveSums:
    tally = arranging.buckets(runner, scores, "places")
    buckets, items = tally.segments, runner.buffer("items", len(scores), np.int64)
    columns = [None if column is None else column.view(np.int32) for column in (scores, labels, weights)]
    places = tally.next_places
    runner.run(_pack, each_of(tally.cuts), tally.cuts, places.shape[1], places, tally.segment_of_row, *columns, items)
    source = buckets.starts, items, weights is not None, curve.is_roc
    corners, sums = np.zeros((len(buckets) + 1, 2)), np.empty((len(buckets), 2))
    runner.run(_extents, buckets.cuts, *source, corners[1:])
    corners = np.cumsum(corners, axis=0)
    runner.run(
        _tracing(curve.term, curve.largest, curve.has_one_cut), buckets.cuts, sorting.sorter(), *source,
        curve.parameter, corners, *corners[-1], sums, work_bytes=sorting.work_bytes(buckets.longest),
    )  # fmt: skip
    return curves.joined(curve, corners, sums)
