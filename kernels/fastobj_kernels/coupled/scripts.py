"""A script is a list of compiled steps with their ports. Threads take tiles, and follow it on each."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..runtime.compiler import Compiled
from ..runtime.jobs import address_of_data
from ..runtime.layout import MAX_TASKS, whole_lines
from ..runtime.memory import address_of, call, integers_at
from ..runtime.tasks import Integers, Kernel, TaskRunner, Words, is_given
from .steps import GroupStep
from .tile import SPARE_ROWS, TileTable, tile_at
from .walks import FIRST_GROUP, FIRST_ROW, N_GROUPS, N_ROWS, TILE_FIELDS, Walk


class Port(NamedTuple):
    """An address, or any other integer, that a step is given. It may move with the tile."""

    base: int
    per_row: int = 0
    per_tile: int = 0
    # 1 if it counts from the worker's planes.
    is_scratch: int = 0


_PORT_FIELDS = len(Port._fields)
_TILE_BYTES = whole_lines(ctypes.sizeof(TileTable))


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
    first_collecting: int,
    n_steps: int,
    first_plane: int,
) -> None:
    """In `script`, each step has its address, the number of its ports, and then those."""
    tile, ports = tile_at(work, 0), integers_at(work + _TILE_BYTES)
    for place in range(first, last):
        index = chosen[place] if is_given(chosen) else place
        first_row = tiles[TILE_FIELDS * index + FIRST_ROW]
        tile.first_row, tile.n_rows = first_row, tiles[TILE_FIELDS * index + N_ROWS]
        tile.n_groups = tiles[TILE_FIELDS * index + N_GROUPS]
        tile.starts = address_of(starts) + 8 * tiles[TILE_FIELDS * index + FIRST_GROUP]
        tile.order = address_of(order) + 4 * first_row if is_given(order) else 0
        at = 0
        for step in range(n_steps):
            function, n_ports = script[at], script[at + 1]
            at += 2
            for port in range(n_ports):
                moved = script[at + 1] * first_row + script[at + 2] * index + script[at + 3] * (work + first_plane)
                ports[port] = script[at] + moved
                at += _PORT_FIELDS
            tile.is_collecting = step >= first_collecting
            call(function, (ports, work))


class Script:
    """For one run over one walk. It holds addresses, and the caller keeps the arrays."""

    def __init__(self, walk: Walk, n_planes: int) -> None:
        self._walk, self._n_planes = walk, n_planes
        # An odd number of cache lines, so that planes do not share cache sets.
        self._plane_bytes = whole_lines(8 * (walk.longest_tile + SPARE_ROWS)) | 64
        self._words: list[int] = []
        self._n_steps = self._most_ports = 0
        # Runs of neighbouring group steps: the first one's place, and each with its slots.
        self._collections: list[tuple[int, list[tuple[GroupStep, np.ndarray]]]] = []

    def plane(self, index: int) -> Port:
        return Port(index * self._plane_bytes, is_scratch=1)

    def add(self, step: Compiled, ports: Sequence[Port]) -> None:
        self._words += [step.address, len(ports)]
        for port in ports:
            self._words += port
        self._n_steps, self._most_ports = self._n_steps + 1, max(self._most_ports, len(ports))

    def add_within_groups(self, steps: Sequence[tuple[GroupStep, Port, Port]]) -> None:
        """Each comes with its source and its target, and none reads another's."""
        with_slots = [(step, np.empty(len(self._walk.tiles))) for step, _, _ in steps]
        self._collections.append((self._n_steps, with_slots))
        for (step, source, target), (_, slots) in zip(steps, with_slots, strict=True):
            self.add(step.compiled(), [source, target, Port(address_of_data(slots), per_tile=8)])

    def run(self, runner: TaskRunner, work: float) -> None:
        """The pieces of large groups first go as far as each run of group steps, whose results are then joined."""
        walk, words = self._walk, np.array(self._words, np.int64)
        for first, with_slots in self._collections if len(walk.pieces) else ():
            self._launch(runner, words, walk.pieces, first, first + len(with_slots), work)
            for step, slots in with_slots:
                with np.errstate(all="ignore"):
                    slots[walk.pieces] = step.joined(slots[walk.pieces], walk.first_pieces)
        self._launch(runner, words, None, self._n_steps, self._n_steps, work)

    def _launch(
        self, runner: TaskRunner, words: np.ndarray, chosen: np.ndarray | None, first: int, stop: int, work: float
    ) -> None:
        walk, first_plane = self._walk, _TILE_BYTES + whole_lines(8 * self._most_ports)
        n_tiles = len(walk.tiles if chosen is None else chosen)
        if n_tiles:
            cuts = np.append(np.arange(0, n_tiles, -(-n_tiles // MAX_TASKS)), n_tiles)
            arguments = walk.tiles, chosen, walk.starts, walk.order, words, first, stop, first_plane
            runner.run(
                _follow, cuts, *arguments, work_bytes=first_plane + self._n_planes * self._plane_bytes, work=work
            )
