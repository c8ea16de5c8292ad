"""Runs unrolled expressions on a call's rows, in float64. Their totals cover all workers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastobj_kernels.coupled import steps
from fastobj_kernels.coupled.scripts import Port, Script
from fastobj_kernels.coupled.walks import Walk
from fastobj_kernels.runtime.jobs import address_of_data
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data.rows import Rows
from .._graph import rowwise
from .._graph.nodes import Node
from .._graph.schedules import Axis, GroupStage, Pass, Plane, ProgramStage, schedule
from .._graph.unrolling import spelt_out
from .._model.description import Description
from . import threads, walking

# So many operations on a row take the time of moving one cell's memory.
_OPERATIONS_IN_A_MOVE = 4


def columns_of(array: np.ndarray) -> list[np.ndarray]:
    return [array] if array.ndim == 1 else [*array.T]


class Computation:
    """It writes some expressions to columns of one dtype, and adds others up over all rows."""

    def __init__(
        self,
        written: Sequence[Node] = (),
        summed: Sequence[Node] = (),
        *,
        dtype: str = "float32",
        in_float64: frozenset[str] = frozenset(),
    ) -> None:
        """`in_float64` names the arrays that it reads which are no float32."""
        roots = spelt_out([*written, *summed], in_float64)
        self._earlier, self._last = schedule(roots[: len(written)], dtype, roots[len(written) :], in_float64)
        axes = [one.axis for one in (*(earlier.rows for earlier in self._earlier), self._last) if one.axis]
        self._keys = {
            axis.key: Computation([axis.key], dtype="float64", in_float64=in_float64) for axis in axes if axis.key
        }

    def run(
        self,
        owner: Description,
        rows: Rows,
        arrays: Mapping[str, np.ndarray],
        parameters: Mapping[Any, Any],
        targets: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """The sums. `arrays` has those that its cells name. With no groups, a target may be one of their columns."""
        call, buffers = _Call(owner, rows, arrays, parameters), TaskRunner(buffers=rows.buffers)
        for key, computation in self._keys.items():
            call.sort_keys[key] = buffers.buffer(f"key {id(key)}", len(rows.labels), np.float64)
            computation.run(owner, rows, arrays, parameters, [call.sort_keys[key]])
        found: list[np.ndarray] = []
        for one, crossings, totals in self._earlier:
            for x in crossings:
                found.append(buffers.buffer(f"crossing {len(found)}", len(rows.labels), np.float64))
                call.found[x] = found[-1]
            call.totals |= zip(totals, call.make(one, [call.found[x] for x in crossings]), strict=True)
        return call.make(self._last, targets)


class _Call:
    """One run of a computation."""

    def __init__(
        self, owner: Description, rows: Rows, arrays: Mapping[str, np.ndarray], parameters: Mapping[Any, Any]
    ) -> None:
        self._owner, self._rows, self._given, self._parameters = owner, rows, arrays, parameters
        # The values of sort keys, and what earlier passes have found.
        self.sort_keys: dict[Node | None, np.ndarray] = {}
        self.found: dict[Node, np.ndarray] = {}
        self.totals: dict[Node, float] = {}

    def _column(self, x: Node) -> np.ndarray:
        if x.operation != "column":
            return self.found[x]
        name, output = x.value
        return self._given[name] if self._given[name].ndim == 1 else self._given[name][:, output]

    def _number(self, x: Node) -> float:
        if x is rowwise.N_ROWS and x not in self.totals:
            (self.totals[x],) = self._rows.cluster.sum([len(self._rows.labels)])
        if x.operation == "parameter":
            return self._parameters[x.value]
        return x.value if x.operation == "number" else self.totals[x]

    def _walk(self, axis: Axis | None, has_pairs: bool) -> Walk:
        if axis is None:
            return walking.along(None, self._rows, None, has_pairs=False)
        with self._rows.cluster.failing_together(self._owner.title):
            return walking.along(axis, self._rows, self.sort_keys.get(axis.key), has_pairs=has_pairs)

    def make(self, one: Pass, targets: Sequence[np.ndarray]) -> np.ndarray:
        walk = self._walk(one.axis, one.has_pairs)
        binding = _Binding(walk, one)
        for x, plane in one.fetched.items():
            binding.fetch(self._column(x), plane)
        stored = [pair for pair in zip(targets, one.stored, strict=True) if not binding.is_placed(*pair)]
        for stage in one.stages:
            if isinstance(stage, GroupStage):
                binding.add_group_stage(stage)
            else:
                binding.add_program(stage, np.array([*map(self._number, stage.numbers)], np.float64))
        for column, plane in stored:
            binding.move(column, plane, fetches=False)
        n_partners = walk.n_rows / max(len(walk.starts) - 1, 1) if one.has_pairs else 1
        load = threads.Workload(walk.n_rows, walk.n_rows * n_partners * one.n_operations / _OPERATIONS_IN_A_MOVE)
        binding.script.run(TaskRunner(threads.allowed(load, self._owner.n_threads, self._rows.from_xgboost)), load.work)
        with np.errstate(all="ignore"):
            return self._rows.cluster.sum(binding.sums.sum(axis=1))


class _Binding:
    """Gives the stages of a pass their addresses."""

    def __init__(self, walk: Walk, one: Pass) -> None:
        self._walk, self.script = walk, Script(walk, one.n_planes)
        # Each tile has its own, so that they have the same bits on any number of threads.
        self.sums = np.empty((one.n_sums, len(walk.tiles)))
        self._in_place: dict[Plane, Port] = {}
        self._numbers: list[np.ndarray] = []

    def _port(self, plane: Plane) -> Port:
        return self._in_place.get(plane) or self.script.plane(plane.position)

    def is_placed(self, column: np.ndarray, plane: Plane) -> bool:
        """Whether the column itself can now serve as the plane."""
        # The compiled code checks nothing.
        if column.shape != (self._walk.n_rows,) or column.dtype != plane.dtype:
            raise TypeError(
                f"a column of {column.dtype} and the shape {column.shape} in a pass over {self._walk.n_rows}"
            )
        if self._walk.order is None and column.strides[0] == column.itemsize:
            self._in_place[plane] = Port(address_of_data(column), per_row=column.itemsize)
        return plane in self._in_place

    def fetch(self, column: np.ndarray, plane: Plane) -> None:
        if not self.is_placed(column, plane):
            self.move(column, plane, fetches=True)

    def move(self, column: np.ndarray, plane: Plane, *, fetches: bool) -> None:
        ports = [Port(address_of_data(column)), Port(column.strides[0]), self._port(plane)]
        self.script.add(steps.mover(column.itemsize, fetches=fetches), ports)

    def add_group_stage(self, stage: GroupStage) -> None:
        parts = zip(*stage, strict=True)
        self.script.add_within_groups([(steps.GROUP_STEPS[name], self._port(a), self._port(b)) for name, a, b in parts])

    def add_program(self, stage: ProgramStage, numbers: np.ndarray) -> None:
        self._numbers.append(numbers)  # which the script reads
        ports = [*map(self._port, stage.inputs)]
        ports += [Port(address_of_data(numbers) + 8 * place) for place in range(len(numbers))]
        ports += map(self._port, stage.outputs)
        ports += [Port(address_of_data(self.sums) + place * self.sums.strides[0], per_tile=8) for place in stage.sums]
        self.script.add(stage.compiled(), ports)
