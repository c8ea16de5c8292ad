"""Runs unrolled expressions on a call's rows, in float64. Their totals cover all workers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastobj_kernels.across.walks import straight
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data.rows import Rows
from .._graph.nodes import Node
from .._model.description import Description
from .._passes import threads
from . import crossings, walking
from .schedules import Scheduled, schedule
from .tile_scripts import PreparedPass
from .tile_stages import NO_EPILOGUE, Epilogue
from .unrolling import spelt_out

# So many operations on a row take the time of moving one cell's memory.
_OPERATIONS_IN_A_MOVE = 4


def columns_of(*arrays: np.ndarray) -> list[np.ndarray]:
    return [column for array in arrays for column in ([array] if array.ndim == 1 else array.T)]


class Computation:
    """It writes some expressions to columns of one dtype, and adds others up over all rows."""

    def __init__(
        self,
        written: Sequence[Node] = (),
        summed: Sequence[Node] = (),
        *,
        dtype: str = "float32",
        in_float64: frozenset[str] = frozenset(),
        epilogue: Epilogue = NO_EPILOGUE,
    ) -> None:
        """`in_float64` names those of its arrays that are no float32. An epilogue's targets and sums come last."""
        self.n_written, roots = len(written), spelt_out([*written, *summed], in_float64)
        *self._earlier, self._last = schedule(roots[: len(written)], dtype, roots[len(written) :], in_float64, epilogue)
        axes = [one.axis for one in (*self._earlier, self._last) if one.axis]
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
        """The sums, and then a number that is 0 if every float32 that it has written is finite.

        `arrays` has those that its cells name. With no groups, a target may be one of their columns.
        """
        call, buffers = _Run(owner, rows, arrays, parameters), TaskRunner(buffers=rows.buffers)
        for key, computation in self._keys.items():
            call.sort_keys[key] = buffers.buffer(f"key {id(key)}", len(rows.labels), np.float64)
            computation.run(owner, rows, arrays, parameters, [call.sort_keys[key]])
        for one in self._earlier:
            for x in one.arrays:
                call.found[x] = buffers.buffer(f"crossing {len(call.found)}", len(rows.labels), np.float64)
            call.totals |= zip(one.totals, call.make(one, [call.found[x] for x in one.arrays])[:-1], strict=True)
        return call.make(self._last, targets)


class _Run:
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
        if x is crossings.N_ROWS and x not in self.totals:
            (self.totals[x],) = self._rows.cluster.sum([len(self._rows.labels)])
        if x.operation == "parameter":
            return self._parameters[x.value]
        return x.value if x.operation == "number" else self.totals[x]

    def _prepared(self, one: Scheduled, columns: Sequence[np.ndarray]) -> PreparedPass:
        rows, tiles = self._rows, one.tiles
        if one.axis is None:
            walk = straight(len(rows.labels))
        else:
            with rows.cluster.failing_together(self._owner.title):
                walk = walking.along(one.axis, tiles, rows, self.sort_keys.get(one.axis.key))
        forms, prepared = [(column.shape, column.strides, column.dtype) for column in columns], rows.jobs.get(tiles)
        if prepared is None or prepared.walk is not walk or prepared.forms != forms:
            prepared = rows.jobs[tiles] = PreparedPass(tiles, walk, forms)
        return prepared

    def make(self, one: Scheduled, targets: Sequence[np.ndarray]) -> np.ndarray:
        rows, tiles, columns = self._rows, one.tiles, [*map(self._column, one.tiles.fetched), *targets]
        prepared = self._prepared(one, columns)
        prepared.numbers[:] = [*map(self._number, tiles.numbers)]
        n_partners = rows.groupings[one.axis.by].segments.longest if one.axis and tiles.has_pairs else 1
        work = len(rows.labels) * n_partners * tiles.n_operations / _OPERATIONS_IN_A_MOVE
        allowed = threads.allowed(threads.Workload(len(rows.labels), work), self._owner.n_threads, rows.from_xgboost)
        return rows.cluster.sum(prepared.run(allowed, columns, work, rows.version))
