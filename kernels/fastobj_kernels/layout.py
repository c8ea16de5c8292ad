"""How a pass cuts its columns into tasks, blocks and tiles. That depends on shapes alone, so it is worked out once."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from . import tiles, workers

# Each block restarts the streams from memory: with 2,048 rows that cost up to a tenth of a pass.
BLOCK_ROWS = 16_384
# Tasks depend on the data's shape alone, so sums have the same bits on any number of threads.
MAX_TASKS = 256
_MAX_PARTIAL_SUMS = 1 << 20
# A sample is this many evenly spaced runs of this many rows: fixed, and blind to no part of sorted data.
SAMPLE_RUNS, SAMPLE_RUN_ROWS = 256, 64
# Long enough for an inner loop to pay its way, and no power of two, so that planes do not share cache sets.
_TILE_ROWS = 448
_MAX_TILE_CELLS = 1 << 15
CACHE_LINE = 64

# A column's shape, strides and dtype.
Form = tuple[tuple[int, ...], tuple[int, ...], np.dtype]


class Plan(NamedTuple):
    job: np.ndarray  # for `workers`, less the addresses of a call's own data
    n_tasks: int
    n_calls: int  # of the loop, for each block
    cells: int  # that the pass visits
    scratch_bytes: int  # for each worker


def whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _tile_rows(n_outputs: int) -> int:
    return BLOCK_ROWS if n_outputs == 1 else min(_TILE_ROWS, max(_MAX_TILE_CELLS // n_outputs // 64, 1) * 64)


@lru_cache(256)
def plan(forms: tuple[Form, ...], n_inputs: int, n_sums: int, joint: bool, sample: bool) -> Plan:
    """The plan for input columns and then output columns of these forms, of which the first sets n and K."""
    n_rows, n_outputs = (*forms[0][0], 1)[:2]
    n_calls = 1 if joint else n_outputs
    job = np.zeros(workers.COLUMNS + len(forms) * workers.COLUMN_FIELDS, np.int64)
    if n_rows == 0:
        return Plan(job, 0, n_calls, 0, 0)
    block_rows = block_step = _tile_rows(n_outputs)
    if sample and n_rows >= 2 * SAMPLE_RUNS * SAMPLE_RUN_ROWS:
        block_rows, block_step = SAMPLE_RUN_ROWS, n_rows // SAMPLE_RUNS
    most_tasks = min(MAX_TASKS, _MAX_PARTIAL_SUMS // (n_calls * n_sums + 1) + 1)
    task_rows = -(-n_rows // (block_step * most_tasks)) * block_step

    scratch_bytes = whole_lines(8 * len(forms))
    columns = job[workers.COLUMNS :].reshape(len(forms), -1)
    for index, (shape, strides, dtype) in enumerate(forms):
        # The compiled code checks no bounds.
        if shape not in ((n_rows,), (n_rows, n_outputs)):
            raise ValueError(f"a column of shape {shape} in a pass over {forms[0][0]}")
        planes, plane_stride = (n_outputs, strides[1]) if len(shape) == 2 else (1, 0)
        tile = 0
        if strides[0] != dtype.itemsize or (joint and planes > 1):
            if dtype != np.float32:
                raise ValueError(f"a column of {dtype} must be contiguous")
            tile, scratch_bytes = scratch_bytes, scratch_bytes + 4 * planes * block_rows
        columns[index, workers.ROW_STRIDE :] = (
            strides[0],
            plane_stride,
            planes,
            tile,
            -1 if index < n_inputs else n_calls,
        )

    job[workers.TRANSPOSER] = tiles.transposer(min(n_outputs, 4)).address if n_outputs > 1 else 0
    job[[workers.N_ROWS, workers.N_OUTPUTS, workers.N_CALLS, workers.N_COLUMNS]] = (
        n_rows,
        n_outputs,
        n_calls,
        len(forms),
    )
    job[[workers.BLOCK_ROWS, workers.BLOCK_STEP, workers.TASK_ROWS]] = block_rows, block_step, task_rows
    job[[workers.SUM_BYTES, workers.SCRATCH_BYTES]] = 8 * n_sums, scratch_bytes
    visited = n_rows // block_step * block_rows + min(n_rows % block_step, block_rows)
    return Plan(job, -(-n_rows // task_rows), n_calls, visited * n_outputs, scratch_bytes)
