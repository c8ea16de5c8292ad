"""The job table: what Python tells the compiled workers. Both sides use these field names."""

import ctypes
import struct
from typing import Any

import numpy as np

from ..deferred import intrinsic, numba, types
from .memory import INT64


def integers(*names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names]


class JobTable(ctypes.Structure):
    _fields_ = integers(
        # Counters that the workers share.
        "next_worker",
        "next_task",
        "faults",
        # Set for each run.
        "n_workers",
        "scratch",  # the first worker's; it starts with the addresses that the loop is given
        "first_task",
        # Addresses.
        "loop",
        "copier",
        "transposer",
        "addresses",  # of each column's first row
        "columns",  # a `ColumnTable` for each input, then for each output
        "parameters",  # one row, or a row for each call
        "sums",  # a row for each task and call
        # Sizes.
        "n_inputs",
        "n_columns",
        "n_rows",
        "n_outputs",
        "n_calls",  # of the loop, for each block
        "block_rows",
        "block_step",  # rows from one block to the next: more than `block_rows` in a sample
        "task_rows",
        "parameter_bytes",
        "sum_bytes",
        "scratch_bytes",
        "work",  # the offset of the work planes in a worker's scratch space
    )


# `begin_run(job, 0, *values)` sets the first five fields in one call.
begin_run = struct.Struct("5q").pack_into


class ColumnTable(ctypes.Structure):
    _fields_ = integers(
        "row_stride",
        "plane_stride",
        "n_planes",
        "tile",  # its offset in a worker's scratch space, or IN_PLACE
    )


# The loop uses the column where it lies.
IN_PLACE = 0


def reader(table: type[ctypes.Structure]) -> Any:
    """`reader(address, index)` is that item of an array of tables, with its fields as attributes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        record = signature.return_type
        address = builder.add(values[0], builder.mul(values[1], INT64(record.size)))
        return builder.inttoptr(address, context.get_value_type(record))

    return intrinsic(lambda typing, address, index: (numba.from_dtype(np.dtype(table))(types.int64, types.int64), emit))


job_at = reader(JobTable)
column_at = reader(ColumnTable)


@intrinsic(prefer_literal=True)
def count_up(typing: Any, table: Any, field: Any) -> Any:
    """Atomically add 1 to the named field, and return what it held."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = builder.gep(
            builder.bitcast(values[0], INT64.as_pointer()), [INT64(table.offset(field.literal_value) // 8)]
        )
        return builder.atomic_rmw("add", counter, INT64(1), "monotonic")

    return types.int64(table, field), emit
