"""The compiled side of a job: the worker that every thread runs, and the `prange` entry.

A loop is compiled once, as a function over one block of rows. The worker reaches it by address, so neither
the worker nor the slow `prange` is compiled again for each loss.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..deferred import numba_at_work, once, spliced
from .compiler import Compiled, compile_function, signature_of_integers
from .memory import call, integers_at
from .table import IN_PLACE, column_at, count_up, job_at
from .tiles import FROM_TILE, TO_TILE


@spliced
def _stage(job: Any, scratch: int, first_row: int, n_rows: int, is_first_block: bool) -> None:
    """Copy into their tiles the inputs that the loop cannot read where they lie. A constant is copied once."""
    for index in range(job.n_inputs):
        column = column_at(job.columns, index)
        if column.tile != IN_PLACE and (column.row_stride != 0 or is_first_block):
            data = integers_at(job.addresses)[index] + first_row * column.row_stride
            call(job.copier, (job, column, data, scratch + column.tile, n_rows, TO_TILE))


@spliced
def _call(job: Any, scratch: int, first_row: int, n_rows: int, task: int) -> None:
    """Run the loop on the block: once for each output, or once for all of them."""
    addresses = integers_at(scratch)
    for output in range(job.n_calls):
        for index in range(job.n_columns):
            column = column_at(job.columns, index)
            plane = output if column.n_planes > 1 else 0
            if column.tile == IN_PLACE:
                offset = first_row * column.row_stride + plane * column.plane_stride
                addresses[index] = integers_at(job.addresses)[index] + offset
            else:
                addresses[index] = scratch + column.tile + 4 * plane * job.block_rows
        parameters = job.parameters + output * job.parameter_bytes
        sums = job.sums + (task * job.n_calls + output) * job.sum_bytes
        if call(job.loop, (addresses, parameters, sums, scratch + job.work, n_rows, job.n_outputs, job.block_rows)):
            count_up(job, "faults")


@spliced
def _unstage(job: Any, scratch: int, first_row: int, n_rows: int) -> None:
    """Copy out the outputs that the loop wrote to tiles."""
    for index in range(job.n_inputs, job.n_columns):
        column = column_at(job.columns, index)
        if column.tile != IN_PLACE:
            data = integers_at(job.addresses)[index] + first_row * column.row_stride
            call(job.copier, (job, column, data, scratch + column.tile, n_rows, FROM_TILE))


def _work(job_address: int) -> int:
    """Take tasks until none is left. A task is a fixed run of blocks with sums of its own."""
    job = job_at(job_address, 0)
    worker = count_up(job, "next_worker")
    if worker >= job.n_workers:  # a team may be larger than the job is allowed
        return 0
    scratch = job.scratch + worker * job.scratch_bytes
    is_first_block = True
    while True:
        task = count_up(job, "next_task")
        first_row = task * job.task_rows
        if first_row >= job.n_rows:
            return 0
        # A `range` could raise, for a step of 0, and code that can raise cannot be kept.
        stop = min(first_row + job.task_rows, job.n_rows)
        while first_row < stop:
            n_rows = min(job.block_rows, job.n_rows - first_row)
            _stage(job, scratch, first_row, n_rows, is_first_block)
            _call(job, scratch, first_row, n_rows, task)
            _unstage(job, scratch, first_row, n_rows)
            first_row, is_first_block = first_row + job.block_step, False


class Worker(NamedTuple):
    compiled: Compiled
    address: int
    # Works on the job at an address, on the calling thread and without the GIL.
    run: Callable[[int], int]


@once
def worker() -> Worker:
    compiled = compile_function(signature_of_integers(1), _work)
    return Worker(compiled, compiled.address, compiled.as_function(1))


@once
def parallel_entry() -> Callable[[int, int, int], None]:
    """Runs the worker, given by address, on several of Numba's threads. It needs Numba's runtime, so is never kept."""
    from numba import njit, prange

    def work_in_parallel(work: int, job_address: int, n_threads: int) -> None:
        for _ in prange(n_threads):
            call(work, (job_address,))

    with numba_at_work():
        return njit("void(int64, int64, int64)", parallel=True, nogil=True, no_cfunc_wrapper=True)(work_in_parallel)
