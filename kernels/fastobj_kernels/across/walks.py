"""The order in which a pass meets the rows, and how it cuts them into tiles that fit a cache."""

from copy import copy
from functools import lru_cache

import numpy as np

TILE_ROWS = 1024
# A larger group is cut into pieces, so that it fits a cache and runs on several threads.
_LARGEST_WHOLE_GROUP = 8 * TILE_ROWS

# The columns of `Walk.tiles`.
FIRST_ROW, N_ROWS, FIRST_GROUP, N_GROUPS, TILE_FIELDS = range(5)


class Walk:
    """Group s is at the places from `starts[s]` up to `starts[s + 1]`, and `order` has the row at each place.

    A tile holds whole groups, or else one piece of a large group. A piece counts as no groups.
    """

    def __init__(self, starts: np.ndarray, order: np.ndarray | None = None, *, in_pieces: bool = True) -> None:
        self.starts = starts if (starts[1:] > starts[:-1]).all() else np.unique(starts)
        self.order, self.n_rows = order, int(starts[-1])
        largest_whole = _LARGEST_WHOLE_GROUP if in_pieces else self.n_rows
        cuts = self._cuts(largest_whole)
        first_groups = self._groups_at(cuts[:-1])
        is_piece = self._sizes_of(first_groups) > largest_whole
        n_groups = np.where(is_piece, 0, np.searchsorted(self.starts, cuts[1:]) - first_groups)
        self.tiles = np.column_stack([cuts[:-1], np.diff(cuts), first_groups, n_groups]).astype(np.int64)
        self.longest_tile = int(np.diff(cuts).max(initial=0))
        # The numbers of those two sorts of tile, and the place among the pieces of each large group's first.
        self.whole, self.pieces = np.flatnonzero(~is_piece), np.flatnonzero(is_piece)
        self.first_pieces = np.flatnonzero(np.diff(first_groups[self.pieces], prepend=-1))
        # Of the groups that have rows in several tiles.
        self.sizes = self._sizes_of(first_groups[self.pieces[self.first_pieces]]).astype(np.float64)
        # Each row's group, if the walk pays no heed to them.
        self.groups: np.ndarray | None = None

    def _groups_at(self, places: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, places, side="right") - 1

    def _sizes_of(self, groups: np.ndarray) -> np.ndarray:
        return self.starts[groups + 1] - self.starts[groups]

    def _cuts(self, largest_whole: int) -> np.ndarray:
        marks = np.arange(0, self.n_rows, TILE_ROWS)
        groups = self._groups_at(marks)
        is_large = self._sizes_of(groups) > largest_whole
        ends_of_large = self.starts[groups[is_large] + 1]
        return np.unique(np.concatenate([self.starts[groups], marks[is_large], ends_of_large, [self.n_rows]]))


@lru_cache(64)
def straight(n_rows: int) -> Walk:
    """The walk of a pass that reads no groups."""
    return Walk(np.append(np.arange(0, n_rows, TILE_ROWS), n_rows))


def across(groups: np.ndarray, sizes: np.ndarray) -> Walk:
    """Over the rows as they lie, given each one's group. No group counts as whole."""
    walk = copy(straight(len(groups)))
    walk.whole, walk.groups, walk.sizes = walk.whole[:0], groups.astype(np.int32), sizes.astype(np.float64)
    return walk
