"""A stable sort of one segment by falling score, in the worker's cache.

NumPy's sort cannot be called from a kernel, is not stable where it is fast, and is fast only on some processors.
A score is read as the int32 of its bits. The result is an item for each row. Its high half rises as the score falls,
and its low half is the load: the row's number in the segment, or whatever else the caller has packed there.
"""

from typing import Any

import numpy as np

from ..deferred import once, spliced
from ..runtime.compiler import Compiled, compile_function, signature_of_integers
from ..runtime.layout import CACHE_LINE, whole_lines
from ..runtime.memory import address_of, after, call, integers_at, words_at
from ..runtime.tasks import Integers, Kernel, TaskRunner, Words
from ..scalar import inlined, leading_zeros
from .packs import LANES, filled, lane_numbers, load, store, where
from .segments import Segments

# Up to this size it is faster to compare every row with every other, 16 at a time, than to sort by digits.
_MOST_COUNTED = 256
_WIDEST_DIGIT = 11
_COUNTER_BYTES = 4 << _WIDEST_DIGIT
LOWEST_KEY = -(2**31)


def work_bytes(n_rows: int) -> int:
    """The scratch space of a sort: counters, and two sets of items with room for a last pack."""
    return whole_lines(_COUNTER_BYTES + 16 * n_rows + 4 * CACHE_LINE)


@inlined
def key_of(bits: Any) -> Any:
    """An int32 that rises with the float32 of these bits, and is one for both zeros. It is its own inverse."""
    return np.int32(bits if bits >= 0 else LOWEST_KEY - bits)


@inlined
def item_of(bits: Any, low_half: int) -> Any:
    return (-np.int64(key_of(bits)) << 32) | low_half


@inlined
def row_of(item: int) -> int:
    return item & 0xFFFFFFFF


@inlined
def are_tied(item: int, other: int) -> bool:
    return item >> 32 == other >> 32


@spliced
def _by_counting(scores: Words, n_rows: int, work: int) -> Integers:
    """A row's place is the number of rows that come before it."""
    keys, places, items = words_at(work), words_at(work + 4 * _MOST_COUNTED), integers_at(work + 8 * _MOST_COUNTED)
    for row in range(n_rows):
        keys[row] = key_of(scores[row])
    for first in range(0, n_rows, LANES):
        own, before, last = load(keys, first), filled(np.int32(0)), min(first + LANES, n_rows)
        # An earlier row also comes first if it is tied.
        for other in range(first):
            before = where(own - 1 < keys[other], before + 1, before)
        for other in range(first, last):
            before = where(where(lane_numbers() > other - first, own - 1, own) < keys[other], before + 1, before)
        for other in range(last, n_rows):
            before = where(own < keys[other], before + 1, before)
        store(places, first, before)
    for row in range(n_rows):
        items[places[row]] = item_of(scores[row], row)
    return items


@spliced
def _by_digits(items: Integers, n_rows: int, work: int) -> Integers:
    """A radix sort from the lowest digit up, of only those bits in which the keys differ."""
    counters, target = words_at(work), integers_at(work + _COUNTER_BYTES)
    spare = after(target, n_rows)
    lowest = highest = items[0] >> 32
    for index in range(n_rows):
        lowest, highest = min(lowest, items[index] >> 32), max(highest, items[index] >> 32)
    n_bits, widest = 64 - leading_zeros(highest - lowest), min(65 - leading_zeros(n_rows), _WIDEST_DIGIT)
    origin, shift = lowest << 32, 32
    for passes_left in range((n_bits + widest - 1) // widest, 0, -1):
        width = (32 + n_bits - shift + passes_left - 1) // passes_left
        mask = (1 << width) - 1
        for digit in range(mask + 1):
            counters[digit] = 0
        for index in range(n_rows):
            counters[((items[index] - origin) >> shift) & mask] += 1
        place = 0
        for digit in range(mask + 1):
            counters[digit], place = place, place + counters[digit]
        for index in range(n_rows):
            item = items[index]
            digit = ((item - origin) >> shift) & mask
            place = counters[digit]
            target[place], counters[digit] = item, place + 1
        items, target, spare, shift = target, spare, target, shift + width
    return items


def _sort(scores: int, items: int, n_rows: int, work: int) -> int:
    """Sort scores, or if that address is 0, of items that are already made."""
    if scores and n_rows <= _MOST_COUNTED:
        return address_of(_by_counting(words_at(scores), n_rows, work))
    if scores:
        items = work + _COUNTER_BYTES + 8 * n_rows
        for row in range(n_rows):
            integers_at(items)[row] = item_of(words_at(scores)[row], row)
    return address_of(_by_digits(integers_at(items), n_rows, work))


@once
def _compiled() -> Compiled:
    return compile_function(signature_of_integers(4), _sort)


def sorter() -> int:
    """The sort's address. Every kernel calls it there, so that it is compiled once."""
    return _compiled().address


@inlined
def sorted_items(sort: int, scores: Any, n_rows: int, work: int) -> Integers:
    """Each has its row's number as the load."""
    if n_rows <= 1:
        integers_at(work)[0] = 0
        return integers_at(work)
    return integers_at(call(sort, (address_of(scores), 0, n_rows, work)))


@inlined
def in_order(sort: int, items: Integers, n_rows: int, work: int) -> Integers:
    """There must be at least one."""
    return integers_at(call(sort, (0, address_of(items), n_rows, work)))


@Kernel
def _orders(first: int, last: int, work: int, sort: int, starts: Integers, scores: Words, order: Words) -> None:
    for segment in range(first, last):
        start, n_rows = starts[segment], starts[segment + 1] - starts[segment]
        items = sorted_items(sort, after(scores, start), n_rows, work)
        for place in range(n_rows):
            order[start + place] = start + row_of(items[place])


def order_within(runner: TaskRunner, segments: Segments, scores: np.ndarray) -> np.ndarray:
    """The rows of each segment in turn, from the highest score down."""
    order = np.empty(len(scores), np.int32)
    arguments = sorter(), segments.starts, scores.view(np.int32), order
    runner.run(_orders, segments.cuts, *arguments, work_bytes=work_bytes(segments.longest))
    return order
