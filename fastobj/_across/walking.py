"""The walk over a call's rows along each axis. It is kept for the next call on the same dataset."""

import numpy as np

from fastobj_kernels.across.walks import Walk, across
from fastobj_kernels.ordered.arranging import Arrangement

from .._data.groups import numbers_of
from .._data.rows import Rows
from .schedules import Axis
from .tile_stages import TilePass

# A call takes a few seconds for this many pairs. More rows may have more, but no more than so many partners each.
MOST_PAIRS, MOST_PARTNERS = 10**9, 1000
# Of rows in the mean group. With fewer, tables of the groups would be as large as the rows.
FEWEST_FOR_TABLES = 4


def _in_groups(groups: Arrangement) -> np.ndarray | None:
    """The row at each place."""
    if groups.places is None:
        return None
    order = np.empty(len(groups.places), np.int32)
    order[groups.places] = np.arange(len(order), dtype=np.int32)
    return order


def _sorted_in_groups(groups: Arrangement, key: np.ndarray, is_descending: bool) -> np.ndarray | None:
    if np.isnan(key).any():
        raise ValueError(f"what cumsum orders by is NaN in row {np.isnan(key).argmax()}")
    order = np.lexsort((-key if is_descending else key, numbers_of(groups))).astype(np.int32)
    return order if (order[1:] < order[:-1]).any() else None


def _require_few_pairs(groups: Arrangement) -> None:
    sizes, n_rows = groups.segments.sizes().astype(np.float64), groups.segments.n_rows
    n_pairs, limit = (sizes * sizes).sum(), max(MOST_PAIRS, MOST_PARTNERS * n_rows)
    if n_pairs > limit:
        raise ValueError(
            f"the groups have {n_pairs:,.0f} pairs of rows, and for {n_rows:,} rows the limit is {limit:,}. The "
            f"largest group has {groups.segments.longest:,} rows. Split such groups at random, to sample their pairs"
        )


def along(axis: Axis, tiles: TilePass, rows: Rows, key: np.ndarray | None) -> Walk:
    """`key` has the values of the axis's key."""
    groups = rows.groupings[axis.by]
    key = key if axis.column is None else rows.orders[axis.column]
    has_pairs, n_rows = tiles.has_pairs, len(rows.labels)
    is_across = groups.places is not None and FEWEST_FOR_TABLES * len(groups.segments) <= n_rows
    if is_across and not (has_pairs or tiles.has_running_sums):
        name = "walk across", axis.by
        return rows.derived.get(name, lambda: across(numbers_of(groups), groups.segments.sizes()), fixed=[groups])

    def derive() -> Walk:
        if has_pairs:
            _require_few_pairs(groups)
        order = _in_groups(groups) if key is None else _sorted_in_groups(groups, key, axis.is_descending)
        return Walk(groups.segments.starts, order, in_pieces=not has_pairs)

    return rows.derived.get(("walk", axis, has_pairs), derive, key, fixed=[groups])
