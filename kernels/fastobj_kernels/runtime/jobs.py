"""A job is a loop made ready for columns of certain forms. Running it again only refreshes addresses."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from . import layout, threads
from .compiler import Loop
from .table import JobTable


def constant(value: Any, n_rows: int) -> np.ndarray:
    """An input column that repeats one number, or one row of them, and takes no memory."""
    row = np.array(value, np.float32)
    return np.ndarray((n_rows, *row.shape), np.float32, row, strides=(0, *row.strides))


@lru_cache(64)
def ones(n_rows: int) -> np.ndarray:
    return constant(1, n_rows)


# In NumPy's C ABI the address of an array's data follows the object's header. Reading it there takes a sixth
# of the time of `array.ctypes.data`, which was a fifth of a small call.
_DATA_OFFSET = object.__basicsize__
_pointer_at = ctypes.c_int64.from_address


def address_of_data(array: np.ndarray) -> int:
    return _pointer_at(id(array) + _DATA_OFFSET).value


class Columns:
    """Arrays of shape (n,) or (n, K), with all that a job needs to know of them."""

    __slots__ = ("addresses", "arrays", "forms")

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays = arrays
        self.forms = tuple([(array.shape, array.strides, array.dtype) for array in arrays])
        self.addresses = [*map(address_of_data, arrays)]

    def rows(self, chosen: slice) -> "Columns":
        return Columns([array[chosen] for array in self.arrays])


NO_COLUMNS = Columns(())


class Job:
    """A loop that is ready for certain arrays, on one thread at a time. It keeps none of them alive."""

    def __init__(self, loop: Loop, inputs: Columns, outputs: Columns, n_parameters: int, sample: bool = False) -> None:
        """The first input sets n and K. With `sample`, big data is only sampled."""
        self._forms = inputs.forms, outputs.forms
        self._plan = layout.plan(loop, inputs.forms, outputs.forms, sample)
        self._table = table = JobTable.from_buffer_copy(self._plan.table)
        self._addresses = (ctypes.c_int64 * table.n_columns)()
        self._shared_parameters = (ctypes.c_double * n_parameters)()
        self._parameters_by_output = np.empty((table.n_calls, n_parameters))
        self._partial_sums = np.zeros((self._plan.n_tasks, table.n_calls, loop.n_sums))
        table.addresses, table.sums = ctypes.addressof(self._addresses), address_of_data(self._partial_sums)
        self.cells = self._plan.cells
        # The time of a run on one thread, in cells of a loop that only moves memory.
        self.work = self.cells * loop.cost
        self._cells_per_visit = inputs.arrays[0].size / self.cells if self.cells else 1.0
        # Where one task visits all cells, its sums are the job's.
        self._own_sums = self._partial_sums[0] if self._plan.n_tasks == self._cells_per_visit == 1 else None
        # What the last run was given.
        self._inputs: list[int] | None = None
        self._outputs: list[int] | None = None
        self._parameters: tuple[Any, ...] | None = None

    def fits(self, inputs: Columns, outputs: Columns) -> bool:
        is_same = inputs.addresses is self._inputs and outputs.addresses is self._outputs
        return is_same or self._forms == (inputs.forms, outputs.forms)

    def run(
        self, inputs: Columns, outputs: Columns, parameters: Sequence[Any], allowed: threads.Threads = threads.SERIAL
    ) -> bool:
        """Make one pass over columns that the job `fits`, and tell whether the loop met a bad row.

        A parameter is a number, or an array with one for each output. The same tuple of them is not read again.
        """
        if self.cells == 0:
            return False
        table = self._table
        if inputs.addresses is not self._inputs or outputs.addresses is not self._outputs:
            self._inputs = None  # until all is in place, since Ctrl-C may come between any two lines
            self._addresses[:] = inputs.addresses + outputs.addresses
            self._outputs = outputs.addresses
            self._inputs = inputs.addresses
        if parameters is not self._parameters:
            self._parameters = None
            self._set_parameters(parameters)
            self._parameters = parameters if type(parameters) is tuple else None
        if table.sum_bytes:
            self._partial_sums.fill(0)
        threads.launch_interruptibly(table, allowed, self.work)
        return table.faults > 0

    def _set_parameters(self, parameters: Any) -> None:
        table = self._table
        if np.ndarray in map(type, parameters):
            for index, parameter in enumerate(parameters):
                self._parameters_by_output[:, index] = parameter
            table.parameters, table.parameter_bytes = self._parameters_by_output.ctypes.data, 8 * len(parameters)
        else:
            self._shared_parameters[:] = parameters
            table.parameters, table.parameter_bytes = ctypes.addressof(self._shared_parameters), 0

    def sums(self) -> np.ndarray:
        """The last run's float64 sums: a row for each output, or one row from a joint loop.

        Those of a sample are scaled up to estimate those of all rows.
        """
        if self._own_sums is not None:
            return self._own_sums.copy()
        if self._plan.n_tasks == 1:
            return self._partial_sums[0] * self._cells_per_visit
        with np.errstate(invalid="ignore"):
            return self._partial_sums.sum(axis=0)


def first_faulty_row(loop: Loop, inputs: Columns, outputs: Columns, parameters: Sequence[Any]) -> int:
    """Find by bisection the first row that made a pass faulty, at the cost of one more pass."""
    low, high = 0, len(inputs.arrays[0])
    while high - low > 1:
        half = slice(low, (low + high) // 2)
        some_inputs, some_outputs = inputs.rows(half), outputs.rows(half)
        if Job(loop, some_inputs, some_outputs, len(parameters)).run(some_inputs, some_outputs, parameters):
            high = half.stop
        else:
            low = half.stop
    return low
