"""The compiled side of a pass: the serial entry, the parallel entry, and the job table both read.

A loop is compiled once, as a function over one block of rows. The entries reach it by address, so the
slow compilation of a `prange` happens once in a process, not once for every loss.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types

from .memory import call, fetch_and_add, integers_at
from .scalar import OPTIONS
from .tiles import copy_cells

# A job is an int64 array: these fields, then COLUMN_FIELDS numbers for each column.
(
    NEXT_TASK, FAULTS, LOOP, TRANSPOSER, N_ROWS, N_OUTPUTS, N_CALLS, BLOCK_ROWS, BLOCK_STEP, TASK_ROWS,
    PARAMETERS, PARAMETER_BYTES, SUMS, SUM_BYTES, SCRATCH, SCRATCH_BYTES, N_COLUMNS, COLUMNS,
) = range(18)  # fmt: skip
# TILE is the column's offset in a worker's scratch space, or 0 if the loop can use it where it lies.
ADDRESS, ROW_STRIDE, PLANE_STRIDE, N_PLANES, TILE, COPY_STEP, COLUMN_FIELDS = range(7)

# loop(column addresses, parameters, sums, rows in the block, outputs, floats from plane to plane) -> bad?
_LOOP_SIGNATURE = types.int64(
    types.CPointer(types.int64), types.CPointer(types.float64), types.CPointer(types.float64),
    types.int64, types.int64, types.int64,
)  # fmt: skip


def compile_loop(function: Callable[..., Any]) -> Any:
    return numba.cfunc(_LOOP_SIGNATURE, **OPTIONS)(function)


def _work(job_address: int, worker: int) -> int:
    """Take tasks until none is left. A task is a fixed run of blocks with sums of its own."""
    job = integers_at(job_address)
    scratch = job[SCRATCH] + worker * job[SCRATCH_BYTES]
    addresses = integers_at(scratch)
    plane_bytes = 4 * job[BLOCK_ROWS]
    constants_staged = False
    while True:
        task = fetch_and_add(job, NEXT_TASK, 1)
        start = task * job[TASK_ROWS]
        if start >= job[N_ROWS]:
            return 0
        for first in range(start, min(start + job[TASK_ROWS], job[N_ROWS]), job[BLOCK_STEP]):
            rows = min(job[BLOCK_ROWS], job[N_ROWS] - first)
            # Step -1 fills the tiles of the inputs; each step after it calls the loop; the last empties tiles.
            for step in range(-1, job[N_CALLS] + 1):
                for index in range(job[N_COLUMNS]):
                    column = integers_at(job_address + 8 * (COLUMNS + index * COLUMN_FIELDS))
                    stride, plane_stride, planes = column[ROW_STRIDE], column[PLANE_STRIDE], column[N_PLANES]
                    data, tile = column[ADDRESS] + first * stride, scratch + column[TILE]
                    if tile == scratch:
                        addresses[index] = data + step * plane_stride
                        continue
                    addresses[index] = tile + step * plane_bytes * (planes > 1)
                    # A constant input is staged once, and a constant output never leaves its tile.
                    if step == column[COPY_STEP] and (stride != 0 or (step < 0 and not constants_staged)):
                        done = 0
                        if plane_stride == 4 and stride == 4 * planes:
                            done = call(job[TRANSPOSER], (data, tile, plane_bytes, rows, planes, int(step < 0)))
                        outer, inner = (data + done * stride, stride, plane_stride), (tile + 4 * done, 4, plane_bytes)
                        source, target = (outer, inner) if step < 0 else (inner, outer)
                        copy_cells(source, target, rows - done, planes)
                if 0 <= step < job[N_CALLS]:
                    parameters = job[PARAMETERS] + step * job[PARAMETER_BYTES]
                    sums = job[SUMS] + (task * job[N_CALLS] + step) * job[SUM_BYTES]
                    if call(job[LOOP], (scratch, parameters, sums, rows, job[N_OUTPUTS], job[BLOCK_ROWS])):
                        fetch_and_add(job, FAULTS, 1)
            constants_staged = True


def _work_in_parallel(work: int, job_address: int, n_threads: int) -> None:
    for worker in numba.prange(n_threads):
        call(work, (job_address, worker))


@cache
def serial_entry() -> Any:
    """`entry.ctypes(job_address, 0)` does the whole job on the calling thread, without the GIL."""
    return numba.cfunc(types.int64(types.int64, types.int64), **OPTIONS)(_work)


@cache
def parallel_entry() -> Callable[[int, int, int], None]:
    """Runs the serial entry, given by address, on several threads that share out the tasks."""
    signature = types.void(types.int64, types.int64, types.int64)
    return numba.njit(signature, parallel=True, nogil=True, no_cfunc_wrapper=True)(_work_in_parallel)
