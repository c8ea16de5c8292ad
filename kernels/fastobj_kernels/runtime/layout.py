"""How a job cuts its columns into tasks, blocks and tiles. That depends on shapes alone, so it is worked out once."""

import ctypes
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import tiles
from .compiler import Loop
from .table import IN_PLACE, ColumnTable, JobTable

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
    table: JobTable  # less the addresses of a job's own data
    columns: Any  # what `table.columns` points to
    n_tasks: int
    cells: int  # that a run visits


def whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _tile_rows(n_outputs: int) -> int:
    return BLOCK_ROWS if n_outputs == 1 else min(_TILE_ROWS, max(_MAX_TILE_CELLS // n_outputs // 64, 1) * 64)


@lru_cache(256)
def plan(loop: Loop, inputs: tuple[Form, ...], outputs: tuple[Form, ...], sample: bool) -> Plan:
    """The plan for columns of these forms. The first input sets n and K."""
    n_rows, n_outputs = (*inputs[0][0], 1)[:2]
    table = JobTable(
        loop=loop.compiled.address,
        n_inputs=len(inputs),
        n_columns=len(inputs) + len(outputs),
        n_rows=n_rows,
        n_outputs=n_outputs,
        n_calls=1 if loop.joint else n_outputs,
        sum_bytes=8 * loop.n_sums,
    )
    if n_rows == 0:
        return Plan(table, None, 0, 0)
    n_planes = 1 if loop.takes_rows else n_outputs
    table.transposer = tiles.transposer(n_planes).address if n_planes > 1 else 0
    table.block_rows = table.block_step = _tile_rows(n_planes)
    most_tasks = min(MAX_TASKS, _MAX_PARTIAL_SUMS // (table.n_calls * loop.n_sums + 1) + 1)
    if sample and n_rows >= 2 * SAMPLE_RUNS * SAMPLE_RUN_ROWS:
        table.block_rows, table.block_step, most_tasks = SAMPLE_RUN_ROWS, n_rows // SAMPLE_RUNS, 1
    table.task_rows = -(-n_rows // (table.block_step * most_tasks)) * table.block_step
    columns = _lay_out_scratch(table, loop, inputs + outputs)
    if any(column.tile != IN_PLACE for column in columns):
        table.copier = tiles.copier().address
    whole_steps, rest = divmod(n_rows, table.block_step)
    visited = whole_steps * table.block_rows + min(rest, table.block_rows)
    return Plan(table, columns, -(-n_rows // table.task_rows), visited * n_outputs)


def _lay_out_scratch(table: JobTable, loop: Loop, forms: tuple[Form, ...]) -> Any:
    """A worker's scratch space holds the columns' addresses, their tiles, and the work planes."""
    columns = (ColumnTable * len(forms))()
    plane_bytes, used = 4 * table.block_rows, whole_lines(8 * len(forms))
    for index, (shape, strides, dtype) in enumerate(forms):
        # The compiled code checks no bounds.
        if shape not in ((table.n_rows,), (table.n_rows, table.n_outputs)):
            raise ValueError(f"a column of shape {shape} in a pass over {forms[0][0]}")
        n_planes, plane_stride = (table.n_outputs, strides[1]) if len(shape) == 2 else (1, 0)
        columns[index] = ColumnTable(row_stride=strides[0], plane_stride=plane_stride, n_planes=n_planes, tile=IN_PLACE)
        if loop.takes_rows and n_planes > 1:
            if plane_stride != 4 or (strides[0] != 4 * n_planes and table.n_rows > 1):
                raise ValueError(f"a column of the strides {strides} in a pass that takes C-ordered rows")
        elif index not in loop.unread and (strides[0] != dtype.itemsize or (loop.joint and n_planes > 1)):
            if dtype != np.float32:
                raise ValueError(f"a column of {dtype} must be contiguous")
            columns[index].tile = used
            used += n_planes * plane_bytes
    table.columns, table.work = ctypes.addressof(columns), used
    table.scratch_bytes = used + loop.work_planes * plane_bytes + loop.work_bytes
    return columns


def sampled_rows(n_rows: int) -> np.ndarray | None:
    """The rows that a job with `sample` reads, or None if it reads all."""
    firsts = np.arange(SAMPLE_RUNS)[:, None] * (n_rows // SAMPLE_RUNS)
    return (firsts + np.arange(SAMPLE_RUN_ROWS)).ravel() if n_rows >= 2 * SAMPLE_RUNS * SAMPLE_RUN_ROWS else None
