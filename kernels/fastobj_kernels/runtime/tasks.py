"""Kernels that are no pass over blocks of cells: each task takes a range of rows, or of whole groups.

They run on the same workers as jobs do. Where the ranges are cut depends on the data alone, and no two tasks write to
one place, so results have the same bits on any number of threads.
"""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, get_args

import numpy as np

from ..deferred import intrinsic, once, types
from ..scalar import inlined
from . import layout, threads
from .compiler import LOOP_SIGNATURE, Compiled, compile_function, name_of
from .jobs import address_of_data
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

# A small call has shorter tasks than a block, or one thread would do nearly all of it.
_FEWEST_TASKS, _SHORTEST_TASK = 8, 2048

# The tasks' cuts are a job's only column, and each task is one row of it.
_CUTS = ColumnTable(row_stride=8, n_planes=1, tile=IN_PLACE)
_TASKS = JobTable(
    columns=ctypes.addressof(_CUTS),
    n_inputs=1,
    n_columns=1,
    n_outputs=1,
    n_calls=1,
    block_rows=1,
    block_step=1,
    task_rows=1,
    work=layout.CACHE_LINE,
)


@lru_cache(64)
def cuts_of_rows(n_rows: int, most_tasks: int = layout.MAX_TASKS) -> np.ndarray:
    """The first row of each task, and then `n_rows`. Callers share the array, and must not change it."""
    step = max(min(layout.BLOCK_ROWS, -(-n_rows // _FEWEST_TASKS)), _SHORTEST_TASK, -(-n_rows // most_tasks))
    return np.minimum(np.arange(0, n_rows + step, step, dtype=np.int64), n_rows)


def each_of(cuts: np.ndarray) -> np.ndarray:
    """Cuts that give a kernel the numbers of these tasks, for one that has a result for each."""
    return np.arange(len(cuts), dtype=np.int64)


@inlined
def is_given(array: Any) -> bool:
    return address_of(array) != 0


@inlined
def weight_of(weights: Floats, row: int) -> Any:
    """A row's weight in float64. None stands for weights of 1."""
    return np.float64(weights[row]) if is_given(weights) else 1.0


def _unpacker(kinds: tuple[str, ...], absent: tuple[int, ...]) -> Any:
    """What turns a table of 64-bit slots into a tuple of arguments of these types. Those at `absent` are null."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = signature.return_type
        slots = [builder.gep(values[0], [INT64(index)]) for index in range(len(result))]
        pointers = [context.get_value_type(kind).as_pointer() for kind in result]
        arguments = [*map(builder.load, map(builder.bitcast, slots, pointers))]
        for index in absent:
            arguments[index] = context.get_constant_null(result[index])
        return context.make_tuple(builder, result, arguments)

    return intrinsic(lambda typing, table: (types.Tuple([*map(_numba_type, kinds)])(table), emit))


def _numba_type(kind: str) -> Any:
    """A star stands for a pointer."""
    return types.CPointer(_numba_type(kind[1:])) if kind.startswith("*") else getattr(types, kind)


class Kernel:
    """Decorates `function(first, last, work, *arguments)`, which does the task from `first` up to `last`.

    `work` is the address of the worker's scratch space. The annotations of the arguments are their types.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.body = function, inlined(function)
        names = function.__code__.co_varnames[3 : function.__code__.co_argcount]
        hints = [function.__annotations__[name] for name in names]
        self._arrays = {index: np.dtype(get_args(hint)[1]) for index, hint in enumerate(hints) if get_args(hint)}
        self._vector_weights = [index for index, hint in enumerate(hints) if hint == VectorWeights]
        self._slots = struct.Struct("".join("d" if hint is float else "q" for hint in hints))
        self.kinds = tuple(
            f"*{self._arrays[index].type.__name__}" if index in self._arrays else f"{hint.__name__}64"
            for index, hint in enumerate(hints)
        )

    def table_of(self, arguments: tuple[Any, ...]) -> ctypes.Array[ctypes.c_int64]:
        slots = list(arguments)
        for index, dtype in self._arrays.items():
            array = slots[index]
            # The compiled code checks nothing.
            if array is not None and (array.dtype != dtype or not array.flags.c_contiguous):
                raise TypeError(f"argument {index} of {self.function.__name__} is strided, or of {array.dtype}")
            slots[index] = 0 if array is None else address_of_data(array)
        return (ctypes.c_int64 * len(slots)).from_buffer_copy(self._slots.pack(*slots))

    def absent_among(self, arguments: tuple[Any, ...]) -> tuple[int, ...]:
        """The positions of the `VectorWeights` that are None."""
        return tuple([index for index in self._vector_weights if arguments[index] is None])


@once
def compiled(kernel: Kernel, absent: tuple[int, ...]) -> Compiled:
    body, unpack = kernel.body, _unpacker(kernel.kinds, absent)

    def task(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> int:
        cuts = integers_at(columns[0])
        body(cuts[0], cuts[1], work, *unpack(table))
        return 0

    return replace(compile_function(LOOP_SIGNATURE, task), name=name_of(kernel.function))


class ReadyTasks:
    """A kernel with its arguments, to be run any number of times. For one thread at a time."""

    __slots__ = ("_job", "_pointed_to")

    def __init__(self, kernel: Kernel, cuts: np.ndarray, arguments: tuple[Any, ...], work_bytes: int) -> None:
        slots, addresses = kernel.table_of(arguments), ctypes.c_int64(address_of_data(cuts))
        self._pointed_to = slots, addresses, cuts, arguments
        self._job = job = JobTable.from_buffer_copy(_TASKS)
        job.loop = compiled(kernel, kernel.absent_among(arguments)).address
        job.addresses, job.parameters = ctypes.addressof(addresses), ctypes.addressof(slots)
        job.n_rows, job.scratch_bytes = len(cuts) - 1, layout.CACHE_LINE + layout.whole_lines(work_bytes)

    def run(self, allowed: threads.Threads, work: float) -> None:
        threads.launch_interruptibly(self._job, allowed, work)


class TaskRunner:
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

    def run(self, kernel: Kernel, cuts: np.ndarray, *arguments: Any, work_bytes: int = 0, work: float = 0) -> None:
        """Do a task for each two neighbours in `cuts`. Give the `work`, as a job has it, if that can be great."""
        ReadyTasks(kernel, cuts, arguments, work_bytes).run(self._allowed, work)
