"""A pass, made ready for one walk and for columns of certain strides. Running it again only refreshes addresses.

Tiles of whole groups go through all its stages at once. Where a group has rows in several tiles, what is the same
within a group lives in tables. The tiles then go through what each level of reductions needs, one level at a time.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from fastobj_kernels.across import fixed_steps
from fastobj_kernels.across.reductions import REDUCTIONS
from fastobj_kernels.across.scripts import Argument, BaseAddresses, Script, at_column
from fastobj_kernels.across.walks import Walk, straight
from fastobj_kernels.runtime.jobs import address_of_data
from fastobj_kernels.runtime.layout import Form
from fastobj_kernels.runtime.threads import Threads

from .tile_stages import Plane, TilePass, TileStage
from .walking import FEWEST_FOR_TABLES

_SCANS = ("forwards", "backwards")
_UFUNCS = {"sum": np.add, "max": np.maximum}
# Each thread that adds scattered rows up has tables of its own. One table's group is worth so many rows.
_ROWS_FOR_A_GROUP, _MOST_COPIES = 8, 32
_FLOAT64S_IN_A_LINE = 8

# One step of a run, which takes the threads and the work of the whole pass.
Action = Callable[[Threads, float], None]


def _at(array: np.ndarray, **moves: int) -> Argument:
    return Argument(address_of_data(array), **moves)


class PreparedPass:
    """A pass that is ready to run, on one thread at a time. It holds none of the columns."""

    def __init__(self, one: TilePass, walk: Walk, forms: Sequence[Form]) -> None:
        """The columns are those that the pass fetches, and then those that it stores."""
        # The compiled code checks nothing.
        for (shape, _, dtype), plane in zip(forms, [*one.fetched.values(), *one.stored], strict=True):
            if shape != (walk.n_rows,) or dtype != plane.dtype:
                raise TypeError(f"a column of {dtype} and the shape {shape} in a pass over {walk.n_rows} rows")
        self.one, self.walk, self.forms = one, walk, forms
        self.numbers = np.empty(len(one.numbers))
        # Each tile has its own, so that they have the same bits on any number of threads.
        # In the last row, a tile that has written a float32 that is not finite has 1.
        self.sums = np.zeros((one.n_sums + 1, len(walk.tiles)))
        self._flags, self.bases = self.sums[-1], BaseAddresses(len(forms))
        # They own the arrays that their scripts point to.
        self._writers: list[_ScriptWriter] = [_WholeGroups(self)] if len(walk.whole) else []
        if len(walk.sizes):
            self._writers.append(_Pieces(self) if walk.groups is None else _Scattered(self))
        # Those for the first run, and for one on the same labels, weights and per-row data as the last.
        self._first, self._later = (
            [action for writer in self._writers for action in writer.actions(skips_fixed)]
            for skips_fixed in (False, True)
        )
        self._data: object = None

    @np.errstate(all="ignore")
    def run(self, allowed: Threads, addresses: np.ndarray, work: float, data: object) -> np.ndarray:
        """The sums, and then the number of tiles that were not finite, for the columns at these addresses.

        `data` is the same object as last time only if nothing but the scores has changed.
        """
        self._flags.fill(0)
        self.bases.of_columns[:] = addresses
        is_repeat, self._data = data is not None and data is self._data, None
        for action in self._later if is_repeat else self._first:
            action(allowed, work)
        self._data = data
        return np.add.reduce(self.sums, 1)


class _ScriptWriter:
    """Writes the scripts for some of the tiles."""

    def __init__(self, prepared: PreparedPass) -> None:
        one, self.walk = prepared.one, prepared.walk
        self._numbers, self._sums, self._one = prepared.numbers, prepared.sums, one
        planes = [*one.fetched.values(), *one.stored]
        self._columns = {plane: place for place, plane in enumerate(planes)}
        self._strides = {plane: stride for plane, (_, (stride,), _) in zip(planes, prepared.forms, strict=True)}
        self._bases = prepared.bases
        self.tiles: np.ndarray | None = self.walk.whole

    def actions(self, skips_fixed: bool) -> list[Action]:
        raise NotImplementedError

    def results(self) -> list[TileStage]:
        """The stages that write or sum what the pass is for."""
        return [stage for stage in self._one.stages if stage.sums or not {*self._one.stored}.isdisjoint(stage.outputs)]

    def _is_in_place(self, plane: Plane) -> bool:
        return self.walk.order is None and self._strides.get(plane) == np.dtype(plane.dtype).itemsize

    def argument(self, script: Script, plane: Plane) -> Argument:
        if self._is_in_place(plane):
            return at_column(self._columns[plane], per_row=self._strides[plane])
        return script.plane(plane.position)

    def _move(self, script: Script, planes: Iterable[Plane], *, fetches: bool) -> None:
        for plane in (plane for plane in planes if not self._is_in_place(plane)):
            arguments = [at_column(self._columns[plane]), Argument(self._strides[plane]), self.argument(script, plane)]
            script.add(fixed_steps.mover(plane.dtype, fetches=fetches), arguments)

    def script(self, stages: Sequence[TileStage], *, stores: bool, cuts: np.ndarray | None = None) -> Script:
        script, read = (
            Script(self.walk, self.tiles, self._bases, self._one.n_planes, cuts),
            {x for one in stages for x in one.inputs},
        )
        self._move(script, filter(read.__contains__, self._one.fetched.values()), fetches=True)
        for stage in stages:
            self.add(script, stage)
        self._move(script, self._one.stored if stores else (), fetches=False)
        return script

    def add_program(
        self, script: Script, stage: TileStage, argument: Callable[[Plane], Argument], *, on_groups: bool
    ) -> None:
        assert stage.compiled is not None
        numbers = [_at(self._numbers[place:]) for place in stage.numbers]
        sums = [_at(self._sums[place], per_tile=8) for place in stage.sums]
        sums += [] if stage.kind == "pairs" else [_at(self._sums[-1], per_tile=8)]
        arguments = [Argument(on_groups), *map(argument, stage.inputs), *numbers, *map(argument, stage.outputs), *sums]
        script.add(stage.compiled(), arguments)

    def add(self, script: Script, stage: TileStage) -> None:
        argument = partial(self.argument, script)
        arguments = [*map(argument, [*stage.inputs, *stage.outputs])]
        if stage.compiled:
            self.add_program(script, stage, argument, on_groups=stage.kind == "groups")
        elif stage.kind in REDUCTIONS:
            script.add(fixed_steps.reducer(stage.kind, stage.inputs[0].dtype), arguments)
        elif stage.kind in _SCANS:
            script.add(fixed_steps.scanner(backwards=stage.kind == "backwards"), arguments)
        else:
            script.add(fixed_steps.counter() if stage.kind == "size" else fixed_steps.expander(), arguments)


class _WholeGroups(_ScriptWriter):
    """What it sums of the labels and the per-row data alone is kept in tables, unless those would be large."""

    def __init__(self, prepared: PreparedPass) -> None:
        super().__init__(prepared)
        n_groups = len(self.walk.starts) - 1
        fixed = [stage.outputs[0] for stage in self._one.stages if stage.is_fixed and stage.kind in REDUCTIONS]
        self._kept = {plane: np.empty(n_groups) for plane in fixed if FEWEST_FOR_TABLES * n_groups <= self.walk.n_rows}

    def argument(self, script: Script, plane: Plane) -> Argument:
        return _at(self._kept[plane], per_group=8) if plane in self._kept else super().argument(script, plane)

    def actions(self, skips_fixed: bool) -> list[Action]:
        stages = _leading_to(self.results(), self._one.stages, self._kept if skips_fixed else ())
        return [self.script(stages, stores=True).run]


class _InTables(_ScriptWriter):
    """Writes the scripts for groups that have rows in several tiles."""

    def __init__(self, prepared: PreparedPass) -> None:
        super().__init__(prepared)
        self.tables = {
            plane: self.walk.sizes if stage.kind == "size" else np.empty(len(self.walk.sizes))
            for stage in self._one.stages
            for plane in stage.outputs
            if plane.of_groups
        }

    def actions(self, skips_fixed: bool) -> list[Action]:
        actions: list[Action] = []
        for level, run in groupby(self._one.stages, lambda stage: stage.level):
            stages = [stage for stage in run if stage.kind != "size"]
            if not level:
                actions += [self._on_tables(stage) for stage in stages if stage.kind == "groups"]
            elif due := [stage for stage in stages if not (skips_fixed and stage.is_fixed)]:
                actions += self.collecting(_leading_to(due, self._one.stages, self.tables), due)
        return [*actions, *self.finishing(_leading_to(self.results(), self._one.stages, self.tables))]

    def _on_tables(self, stage: TileStage) -> Action:
        script = Script(straight(len(self.walk.sizes)), None, self._bases, 0)
        self.add_program(script, stage, lambda plane: _at(self.tables[plane], per_row=8), on_groups=False)
        share = len(self.walk.sizes) / self.walk.n_rows
        return lambda allowed, work: script.run(allowed, work * share)

    def collecting(self, stages: list[TileStage], due: list[TileStage]) -> list[Action]:
        raise NotImplementedError

    def finishing(self, stages: list[TileStage]) -> list[Action]:
        return [self.script(stages, stores=True).run]


def _leading_to(wanted: list[TileStage], stages: list[TileStage], at_hand: Collection[Plane]) -> list[TileStage]:
    """The wanted stages, and the ones that make what they read and do not have at hand."""
    read, chosen, needed = set[Plane](), {*map(id, wanted)}, []
    for stage in reversed(stages):
        if id(stage) in chosen or any(plane in read and plane not in at_hand for plane in stage.outputs):
            needed.append(stage)
            read.update(stage.inputs)
    return needed[::-1]


def _apart(action: Callable[[], Any]) -> Action:
    """One that runs no kernel."""
    return lambda *_: action()


class _Pieces(_InTables):
    """The writer for large groups whose rows are together. A piece has a slot for each value it takes or leaves."""

    def __init__(self, prepared: PreparedPass) -> None:
        super().__init__(prepared)
        self.tiles, n_tiles = self.walk.pieces, len(self.walk.tiles)
        self._counts = np.diff(self.walk.first_pieces, append=len(self.walk.pieces))
        self._slots = {stage.outputs[0]: np.zeros((2, n_tiles)) for stage in self._one.stages if not stage.compiled}

    def _addresses_of_slots(self, stage: TileStage) -> list[Argument]:
        """What it takes, and what it leaves."""
        return [_at(slots, per_tile=8) for slots in self._slots[stage.outputs[0]]]

    def add(self, script: Script, stage: TileStage) -> None:
        if stage.compiled:
            return super().add(script, stage)
        takes, leaves = self._addresses_of_slots(stage)
        source, target = (self.argument(script, planes[0]) for planes in (stage.inputs, stage.outputs))
        if stage.kind in REDUCTIONS:
            script.add(fixed_steps.reducer(stage.kind, stage.inputs[0].dtype), [source, leaves])
        elif stage.kind in _SCANS:
            script.add(fixed_steps.scanner(backwards=stage.kind == "backwards"), [source, target, takes, leaves])
        else:
            script.add(fixed_steps.expander(), [takes, target])

    def _hand_out(self, stages: list[TileStage], due: list[TileStage]) -> None:
        for stage in (stage for stage in stages if stage.kind == "expand"):
            self._slots[stage.outputs[0]][0, self.walk.pieces] = np.repeat(self.tables[stage.inputs[0]], self._counts)
        for stage in due:
            self._slots[stage.outputs[0]][0] = 0

    def _join(self, due: list[TileStage]) -> None:
        walk = self.walk
        for stage in due:
            taken, left = self._slots[stage.outputs[0]]
            if stage.kind in REDUCTIONS:
                _UFUNCS[stage.kind].reduceat(left[walk.pieces], walk.first_pieces, out=self.tables[stage.outputs[0]])
                continue
            # Each group is summed apart from the others, which may be of quite another size.
            for pieces in np.split(walk.pieces, walk.first_pieces[1:]):
                pieces = pieces[::-1] if stage.kind == "backwards" else pieces
                taken[pieces[1:]] = left[pieces[:-1]].cumsum()

    def collecting(self, stages: list[TileStage], due: list[TileStage]) -> list[Action]:
        script = self.script(stages, stores=False)
        return [_apart(partial(self._hand_out, stages, due)), script.run, _apart(partial(self._join, due))]

    def finishing(self, stages: list[TileStage]) -> list[Action]:
        return [_apart(partial(self._hand_out, stages, [])), *super().finishing(stages)]


class _Scattered(_InTables):
    """The writer for groups whose rows lie anywhere. Adding each to its group's entry is quicker than moving it."""

    def __init__(self, prepared: PreparedPass) -> None:
        super().__init__(prepared)
        walk, self.tiles, n_tiles = self.walk, None, len(self.walk.tiles)
        assert walk.groups is not None
        self._groups = _at(walk.groups, per_row=4)
        n_copies = min(max(walk.n_rows // (_ROWS_FOR_A_GROUP * len(walk.sizes)), 1), _MOST_COPIES, n_tiles)
        self._cuts = np.arange(n_copies + 1) * n_tiles // n_copies
        reduced = [stage.outputs[0] for stage in self._one.stages if stage.kind in REDUCTIONS]
        self._copies = {plane: np.empty((n_copies, len(walk.sizes) + _FLOAT64S_IN_A_LINE)) for plane in reduced}
        # For each tile, the address of the copy that it adds to.
        self._addresses = {
            plane: np.repeat([*map(address_of_data, copies)], np.diff(self._cuts))
            for plane, copies in self._copies.items()
        }

    def add(self, script: Script, stage: TileStage) -> None:
        if stage.kind in REDUCTIONS:
            source, addresses = (
                self.argument(script, stage.inputs[0]),
                _at(self._addresses[stage.outputs[0]], per_tile=8),
            )
            script.add(fixed_steps.collector(stage.kind, stage.inputs[0].dtype), [source, self._groups, addresses])
        elif stage.kind == "expand":
            table, target = _at(self.tables[stage.inputs[0]]), self.argument(script, stage.outputs[0])
            script.add(fixed_steps.table_reader(), [table, self._groups, target])
        else:
            super().add(script, stage)

    def _clear(self, due: list[TileStage]) -> None:
        for stage in due:
            self._copies[stage.outputs[0]].fill(REDUCTIONS[stage.kind].neutral)

    def _join(self, due: list[TileStage]) -> None:
        for stage in due:
            table = self.tables[stage.outputs[0]]
            _UFUNCS[stage.kind].reduce(self._copies[stage.outputs[0]][:, : len(table)], out=table)

    def collecting(self, stages: list[TileStage], due: list[TileStage]) -> list[Action]:
        script = self.script(stages, stores=False, cuts=self._cuts)
        return [_apart(partial(self._clear, due)), script.run, _apart(partial(self._join, due))]
