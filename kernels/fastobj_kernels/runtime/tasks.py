"""Kernels that are no pass over blocks of cells: each task takes a range of rows, or of whole groups.

They run on the same workers as jobs do. Where the ranges are cut depends on the data alone, and no two tasks write to
one place, so results have the same bits on any number of threads.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_type_hints

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from ..scalar import inlined, once
from . import layout, threads
from .compiler import LOOP_SIGNATURE, compile_function
from .memory import INT64, address_of, integers_at
from .table import IN_PLACE, ColumnTable, JobTable

# How a kernel declares its arrays. It gets a pointer to each, which is null for None.
Floats = Annotated[Any, np.float32]
Doubles = Annotated[Any, np.float64]
Words = Annotated[Any, np.int32]
Integers = Annotated[Any, np.int64]
# For weights that a vector loop reads: the kernel is compiled apart for None. Otherwise the loop would make masked
# loads from the null pointer, which read nothing but can take longer than all its arithmetic.
VectorWeights = Annotated[Any, np.float32, "compiled apart for None"]

# Rows are numbered in 32 bits.
MAX_ROWS = 2**31 - 1

# The tasks' cuts are a job's only column, and each task is one row of it.
_CUTS = ColumnTable(row_stride=8, n_planes=1, tile=IN_PLACE)


def cuts_of_rows(n_rows: int, most_tasks: int = layout.MAX_TASKS) -> np.ndarray:
    """The first row of each task, and then `n_rows`."""
    step = max(layout.BLOCK_ROWS, -(-n_rows // most_tasks))
    return np.minimum(np.arange(0, n_rows + step, step, dtype=np.int64), n_rows)


@inlined
def is_given(array: Any) -> bool:
    return address_of(array) != 0


@inlined
def weight_of(weights: Floats, row: int) -> Any:
    """In float64. None stands for weights of 1."""
    return np.float64(weights[row]) if is_given(weights) else 1.0


def _unpacker(hints: list[Any], absent: tuple[int, ...]) -> Any:
    """What turns a table of 64-bit slots into a tuple of arguments of these types. Those at `absent` are null."""
    numbers = {int: types.int64, float: types.float64}
    result = types.Tuple([numbers.get(hint) or types.CPointer(numba.from_dtype(get_args(hint)[1])) for hint in hints])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slots = [builder.gep(values[0], [INT64(index)]) for index in range(len(result))]
        kinds = [context.get_value_type(kind).as_pointer() for kind in result]
        arguments = [*map(builder.load, map(builder.bitcast, slots, kinds))]
        for index in absent:
            arguments[index] = context.get_constant_null(result[index])
        return context.make_tuple(builder, result, arguments)

    return intrinsic(lambda typing, table: (result(table), emit))


class Kernel:
    """Decorates `function(first, last, work, *arguments)`, which does the task from `first` up to `last`.

    `work` is the address of the worker's scratch space. The annotations of the arguments are their types.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.body = function, inlined(function)
        hints = get_type_hints(function, include_extras=True)
        self.hints = [hints[name] for name in list(inspect.signature(function).parameters)[3:]]

    def table_of(self, arguments: tuple[Any, ...]) -> np.ndarray:
        slots = np.zeros(len(self.hints), np.int64)
        for index, (hint, value) in enumerate(zip(self.hints, arguments, strict=True)):
            if hint is float:
                slots.view(np.float64)[index] = value
            elif hint is int:
                slots[index] = value
            elif value is not None:
                # The compiled code checks nothing.
                if value.dtype != get_args(hint)[1] or not value.flags.c_contiguous:
                    raise TypeError(f"argument {index} of {self.function.__name__} is strided, or of {value.dtype}")
                slots[index] = value.ctypes.data
        return slots

    def absent_among(self, arguments: tuple[Any, ...]) -> tuple[int, ...]:
        """The positions of the `VectorWeights` that are None."""
        return tuple(
            index for index, hint in enumerate(self.hints) if hint == VectorWeights and arguments[index] is None
        )


@once
def compiled(kernel: Kernel, absent: tuple[int, ...]) -> Any:
    body, unpack = kernel.body, _unpacker(kernel.hints, absent)

    def task(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> int:
        cuts = integers_at(columns[0])
        body(cuts[0], cuts[1], work, *unpack(table))
        return 0

    return compile_function(LOOP_SIGNATURE, task)


class Workbench:
    """The threads that one call's kernels may use, and the buffers that are kept for its next."""

    def __init__(self, allowed: threads.Threads = threads.SERIAL, buffers: dict[str, np.ndarray] | None = None) -> None:
        self._allowed = allowed
        self._buffers = {} if buffers is None else buffers

    def buffer(self, name: str, length: int, dtype: Any = np.float32) -> np.ndarray:
        """An array that is good until this name is asked for again. New memory would cost a page fault per 4 kB."""
        found = self._buffers.get(name)
        if found is None or len(found) != length or found.dtype != dtype:
            found = self._buffers[name] = np.empty(length, dtype)
        return found

    def run(self, kernel: Kernel, cuts: np.ndarray, *arguments: Any, work_bytes: int = 0) -> None:
        """Do a task for each two neighbours in `cuts`."""
        slots, addresses = kernel.table_of(arguments), ctypes.c_int64(cuts.ctypes.data)
        job = JobTable(
            loop=compiled(kernel, kernel.absent_among(arguments)).address,
            addresses=ctypes.addressof(addresses),
            columns=ctypes.addressof(_CUTS),
            parameters=slots.ctypes.data,
            n_inputs=1,
            n_columns=1,
            n_rows=len(cuts) - 1,
            n_outputs=1,
            n_calls=1,
            block_rows=1,
            block_step=1,
            task_rows=1,
            work=layout.CACHE_LINE,
            scratch_bytes=layout.CACHE_LINE + layout.whole_lines(work_bytes),
        )
        threads.launch(job, self._allowed)
