"""A script is a list of compiled steps with their arguments. Threads take tiles, and follow it on each."""

import ctypes
from array import array
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..runtime.compiler import Compiled
from ..runtime.layout import BLOCK_ROWS, CACHE_LINE, MAX_TASKS, whole_lines
from ..runtime.memory import address_of, call, integers_at
from ..runtime.tasks import Integers, Kernel, ReadyTasks, Words, is_given
from ..runtime.threads import Threads
from .tile import SPARE_ROWS, TileTable, tile_at
from .walks import FIRST_GROUP, FIRST_ROW, N_GROUPS, N_ROWS, TILE_FIELDS, TILE_ROWS, Walk


class Argument(NamedTuple):
    """An address, or any other integer, that a step is given. It may move with the tile."""

    offset: int
    per_row: int = 0
    per_tile: int = 0
    per_group: int = 0
    # Which of a run's addresses it counts from. The first is 0, and the second stands for the worker's planes.
    base: int = 0


_PLANES, _FIRST_COLUMN = 1, 2


def at_column(index: int, per_row: int = 0) -> Argument:
    return Argument(0, per_row, base=_FIRST_COLUMN + index)


class BaseAddresses:
    """The addresses of a run's columns, in one place for all its scripts."""

    def __init__(self, n_columns: int) -> None:
        self.addresses = np.zeros(_FIRST_COLUMN + n_columns, np.int64)
        self.of_columns = self.addresses[_FIRST_COLUMN:]


_ARGUMENT_FIELDS = len(Argument._fields)
_TILE_BYTES = whole_lines(ctypes.sizeof(TileTable))

# Tiles of pairs differ in their work, so many threads need this many tasks to end together.
_FEWEST_TASKS = 64


def _cuts_of_tiles(n_tiles: int) -> np.ndarray:
    """Each task restarts the streams from memory, so it takes a block of rows if there are enough."""
    step = max(min(BLOCK_ROWS // TILE_ROWS, n_tiles // _FEWEST_TASKS), -(-n_tiles // MAX_TASKS))
    return np.append(np.arange(0, n_tiles, step), n_tiles)


@Kernel
def _follow(
    first: int,
    last: int,
    work: int,
    tiles: Integers,
    chosen: Integers,
    starts: Integers,
    order: Words,
    script: Integers,
    bases: Integers,
    n_steps: int,
    first_plane: int,
) -> None:
    """In `script`, each step has its address, the number of its arguments, and then those."""
    tile, arguments = tile_at(work, 0), integers_at(work + _TILE_BYTES)
    for place in range(first, last):
        index = chosen[place] if is_given(chosen) else place
        first_row, first_group = tiles[TILE_FIELDS * index + FIRST_ROW], tiles[TILE_FIELDS * index + FIRST_GROUP]
        tile.first_row, tile.n_rows = first_row, tiles[TILE_FIELDS * index + N_ROWS]
        tile.n_groups = tiles[TILE_FIELDS * index + N_GROUPS]
        tile.starts = address_of(starts) + 8 * first_group
        tile.order = address_of(order) + 4 * first_row if is_given(order) else 0
        at = 0
        for _ in range(n_steps):
            function, n_arguments = script[at], script[at + 1]
            at += 2
            for argument in range(n_arguments):
                base = work + first_plane if script[at + 4] == _PLANES else bases[script[at + 4]]
                moved = script[at + 1] * first_row + script[at + 2] * index + script[at + 3] * first_group
                arguments[argument] = base + script[at] + moved
                at += _ARGUMENT_FIELDS
            call(function, (arguments, work))


class Script:
    """It holds addresses, and its maker keeps the arrays."""

    def __init__(
        self, walk: Walk, chosen: np.ndarray | None, bases: BaseAddresses, n_planes: int, cuts: np.ndarray | None = None
    ) -> None:
        """It runs on the chosen tiles, or on all. `cuts` has the first of each task, if those matter."""
        n_tiles = len(walk.tiles if chosen is None else chosen)
        self._walk, self._chosen, self._bases, self._n_planes = walk, chosen, bases, n_planes
        self._ready: ReadyTasks | None = None
        self._cuts = _cuts_of_tiles(n_tiles) if cuts is None else cuts
        # An odd number of cache lines, so that planes do not share cache sets.
        self._plane_bytes = whole_lines(8 * (walk.longest_tile + SPARE_ROWS)) | CACHE_LINE
        self._words = array("q")
        self._n_steps, self._first_plane = 0, _TILE_BYTES

    def plane(self, index: int) -> Argument:
        return Argument(index * self._plane_bytes, base=_PLANES)

    def add(self, step: Compiled, arguments: Sequence[Argument]) -> None:
        self._words.extend([step.address, len(arguments), *chain.from_iterable(arguments)])
        self._n_steps += 1
        self._first_plane = max(self._first_plane, _TILE_BYTES + whole_lines(8 * len(arguments)))

    def run(self, allowed: Threads, work: float) -> None:
        """Follow the script. After this no step can be added."""
        if self._ready is None:
            walk, words = self._walk, np.frombuffer(self._words, np.int64)
            arguments = walk.tiles, self._chosen, walk.starts, walk.order, words, self._bases.addresses
            work_bytes = self._first_plane + self._n_planes * self._plane_bytes
            self._ready = ReadyTasks(_follow, self._cuts, (*arguments, self._n_steps, self._first_plane), work_bytes)
        self._ready.run(allowed, work)
