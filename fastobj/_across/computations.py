"""Runs unrolled expressions on a call's rows, in float64. Their totals cover all workers."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.across.walks import straight
from fastobj_kernels.runtime.jobs import address_of_data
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
    return [column for array in arrays for column in ((array,) if array.ndim == 1 else array.T)]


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
        # Workers bind together, and one could not stay out.
        binding, given = rows.bindings.get(self) if rows.cluster.size == 1 else None, [*arrays.values(), *targets]
        if binding is None or len(given) != len(binding.given) or not all(map(operator.is_, given, binding.given)):
            binding = rows.bindings[self] = self._bound(rows, arrays, targets, given)
        for key, computation in self._keys.items():
            computation.run(owner, rows, arrays, parameters, [binding.sort_keys[key]])
        totals: dict[Node, float] = {}
        for one in binding.earlier:
            totals.update(zip(one.scheduled.totals, one.make(owner, rows, parameters, totals).tolist(), strict=False))
        return binding.last.make(owner, rows, parameters, totals)

    def _bound(
        self, rows: Rows, arrays: Mapping[str, np.ndarray], targets: Sequence[np.ndarray], given: list[np.ndarray]
    ) -> "_Binding":
        buffers, n_rows = TaskRunner(buffers=rows.buffers), len(rows.labels)
        keys: dict[Any, np.ndarray] = {key: buffers.buffer(f"key {id(key)}", n_rows, np.float64) for key in self._keys}
        crossed = [x for one in self._earlier for x in one.arrays]
        found = {x: buffers.buffer(f"crossing {place}", n_rows, np.float64) for place, x in enumerate(crossed)}

        def column(x: Node) -> np.ndarray:
            if x.operation != "column":
                return found[x]
            name, output = x.value
            return arrays[name] if arrays[name].ndim == 1 else arrays[name][:, output]

        def bound(one: Scheduled, written: Sequence[np.ndarray]) -> _BoundPass:
            key = keys.get(one.axis.key) if one.axis else None
            return _BoundPass(one, rows, [*map(column, one.tiles.fetched), *written], key)

        earlier = [bound(one, [found[x] for x in one.arrays]) for one in self._earlier]
        return _Binding(given, keys, earlier, bound(self._last, targets))


class _BoundPass:
    """One pass of a computation, with its columns. It does not keep the rows, which keep it."""

    def __init__(self, scheduled: Scheduled, rows: Rows, columns: Sequence[np.ndarray], key: np.ndarray | None) -> None:
        self.scheduled, self._columns, self._key = scheduled, columns, key
        self._addresses = np.array([*map(address_of_data, columns)], np.int64)
        self._forms = [(column.shape, column.strides, column.dtype) for column in columns]
        tiles, axis, n_rows = scheduled.tiles, scheduled.axis, len(rows.labels)
        n_partners = rows.groupings[axis.by].segments.longest if axis and tiles.has_pairs else 1
        self._load = threads.Workload(n_rows, n_rows * n_partners * tiles.n_operations / _OPERATIONS_IN_A_MOVE)
        # Kept unless its walk follows a key, which may sort the rows otherwise in each run.
        self._prepared: PreparedPass | None = None

    def _prepare(self, owner: Description, rows: Rows) -> PreparedPass:
        tiles, axis = self.scheduled.tiles, self.scheduled.axis
        if axis is None:
            walk = straight(len(rows.labels))
        else:
            with rows.cluster.failing_together(owner.title):
                walk = walking.along(axis, tiles, rows, self._key)
        prepared = rows.jobs.get(tiles)
        if prepared is None or prepared.walk is not walk or prepared.forms != self._forms:
            prepared = rows.jobs[tiles] = PreparedPass(tiles, walk, self._forms)
        self._prepared = prepared if self._key is None else None
        return prepared

    def make(
        self, owner: Description, rows: Rows, parameters: Mapping[Any, Any], totals: dict[Node, float]
    ) -> np.ndarray:
        """`totals` has what the earlier passes have found."""
        prepared, cluster, numbers = self._prepared or self._prepare(owner, rows), rows.cluster, []
        for x in self.scheduled.tiles.numbers:
            if x is crossings.N_ROWS and x not in totals:
                totals[x] = len(rows.labels) if cluster.size == 1 else cluster.sum([len(rows.labels)])[0]
            if x.operation == "parameter":
                numbers.append(parameters[x.value])
            else:
                numbers.append(x.value if x.operation == "number" else totals[x])
        prepared.numbers[:] = numbers
        allowed = threads.allowed(self._load, owner.n_threads, rows.from_xgboost)
        sums = prepared.run(allowed, self._addresses, self._load.work, rows.version)
        return sums if cluster.size == 1 else cluster.sum(sums)


class _Binding(NamedTuple):
    """A computation that is ready for certain arrays."""

    given: list[np.ndarray]
    sort_keys: dict[Any, np.ndarray]
    earlier: list[_BoundPass]
    last: _BoundPass
