"""Runs a compiled loop over whole arrays: fills in the job, picks an entry, and adds up the sums."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import layout, threads, workers

_scratch = threading.local()


class Loop(NamedTuple):
    """A compiled function over one block of rows."""

    compiled: Any
    n_sums: int = 0
    # Whether one call sees every output of a row (softmax), or each output has a call of its own.
    joint: bool = False


class Outcome(NamedTuple):
    sums: np.ndarray  # float64, a row for each output, or one row from a joint loop
    faulty: bool


def constant(value: Any, n_rows: int) -> np.ndarray:
    """A column that repeats one number, or one row of them, and takes no memory.

    As an output it is a place to throw values away, or work space for a joint loop.
    """
    row = np.array(value, np.float32)
    return np.ndarray((n_rows, *row.shape), np.float32, row, strides=(0, *row.strides))


@lru_cache(64)
def ones(n_rows: int) -> np.ndarray:
    return constant(1, n_rows)


def _scratch_address(size: int) -> int:
    if getattr(_scratch, "size", 0) < size:
        _scratch.space, _scratch.size = np.empty(size + layout.CACHE_LINE, np.uint8), size
        _scratch.address = layout.whole_lines(_scratch.space.ctypes.data)
    return _scratch.address


def run(
    loop: Loop,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray] = (),
    parameters: Any = (),
    *,
    n_threads: int | None = None,
    sample: bool = False,
) -> Outcome:
    """One pass over columns of shape (n,) or (n, K). The first input sets n and K.

    `parameters` is one row of numbers, or a row for each output. With `sample`, big data is only
    sampled, and the sums are scaled up to estimate those of all rows.
    """
    columns = (*inputs, *outputs)
    forms = tuple([(column.shape, column.strides, column.dtype) for column in columns])
    plan = layout.plan(forms, len(inputs), loop.n_sums, loop.joint, sample)
    partial_sums = np.zeros((plan.n_tasks, plan.n_calls, loop.n_sums))
    if plan.n_tasks == 0:
        return Outcome(partial_sums.sum(axis=0), False)
    table = np.array(parameters, np.float64, ndmin=2, order="C")
    if len(table) not in (1, plan.n_calls):
        raise ValueError(f"{len(table)} rows of parameters for {plan.n_calls} outputs")

    job = plan.job.copy()
    job[workers.LOOP] = loop.compiled.address
    job[workers.PARAMETERS], job[workers.SUMS] = table.ctypes.data, partial_sums.ctypes.data
    job[workers.PARAMETER_BYTES] = table.strides[0] * (len(table) > 1)
    job[workers.COLUMNS + workers.ADDRESS :: workers.COLUMN_FIELDS] = [column.ctypes.data for column in columns]
    serial = workers.serial_entry()
    with threads.borrowed(n_threads, plan.cells) as n_workers:
        job[workers.SCRATCH] = _scratch_address(n_workers * plan.scratch_bytes)
        if n_workers == 1:
            serial.ctypes(job.ctypes.data, 0)
        else:
            workers.parallel_entry()(serial.address, job.ctypes.data, n_workers)
    faulty = bool(job[workers.FAULTS])
    if loop.n_sums == 0 or (plan.n_tasks == 1 and not sample):
        return Outcome(partial_sums[0], faulty)
    with np.errstate(invalid="ignore"):
        return Outcome(partial_sums.sum(axis=0) * (inputs[0].size / plan.cells), faulty)


def first_faulty_row(loop: Loop, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], parameters: Any) -> int:
    """Find by bisection the first row that made a pass faulty, at the cost of one more pass."""
    low, high = 0, len(inputs[0])
    while high - low > 1:
        half = slice(low, (low + high) // 2)
        if run(loop, [c[half] for c in inputs], [c[half] for c in outputs], parameters, n_threads=1).faulty:
            high = half.stop
        else:
            low = half.stop
    return low
