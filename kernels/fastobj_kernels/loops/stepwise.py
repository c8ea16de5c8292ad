"""Runs a long program one step at a time over tiles of rows.

LLVM's time for one fused loop grows faster than the loop's length. Here only the single operations are compiled, once
in a process, and the program is a table of calls to them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..runtime.compiler import Loop, compile_loop
from ..runtime.memory import call, doubles_at, floats_at, integers_at
from ..scalar import Formula, once
from . import fused
from .fused import Program, Step

_TILE_ROWS = 256
_TILE_BYTES = 4 * _TILE_ROWS
# Of the work space, before the tiles: the addresses of a call's columns, and then the finishing loop's parameters.
_ADDRESS_BYTES = _TABLE_BYTES = 512
# In place of a loop's address in the table of calls.
_COLUMN, _PARAMETER = 0, 1
_MOST_OPERANDS = 3


@dataclass(frozen=True, eq=False)
class Stepwise:
    """Stands where a formula would, and like one has the inputs (*scores, y, *parameters, *row_data)."""

    program: Program

    def __call__(self, *inputs: float) -> Any:
        raise TypeError("a stepwise formula cannot be part of another")


@once
def formula(program: Program) -> Formula:
    """A float32 program as a formula for the elementwise loops: fused, unless it is too long."""
    return fused.formula(program) if len(program.steps) <= fused.MAX_STEPS else Stepwise(program)


def _loop_of(step: Step, operand_dtypes: list[str]) -> Loop:
    inputs = [Step("input", dtype, (position,)) for position, dtype in enumerate(operand_dtypes)]
    alone = Program((*inputs, step._replace(operands=tuple(range(len(inputs))))), (len(inputs),))
    return fused.array_loop(alone, tuple(operand_dtypes), 0, 1)


def _calls(program: Program, sources: list[list[int]]) -> tuple[np.ndarray, list[int], int]:
    """The table of calls, the tile of each result, and the number of tiles. A tile is reused once it has been read.

    A row is (loop, number of tiles, *operands' tiles, result's tile), or for an input (*its source, tile).
    """
    steps = program.steps
    last_read = {read: row for row, step in enumerate(steps) if step.operation != "input" for read in step.operands}
    last_read |= dict.fromkeys(program.results, len(steps))
    table = np.zeros((len(steps), 3 + _MOST_OPERANDS), np.int64)
    tiles: list[int] = []
    free: list[int] = []
    n_tiles = 0
    for row, step in enumerate(steps):
        if not free:
            free, n_tiles = [n_tiles], n_tiles + 1
        tiles.append(free.pop())
        if step.operation != "input":
            loop = _loop_of(step, [steps[read].dtype for read in step.operands])
            entry = [loop.compiled.address, len(step.operands) + 1, *(tiles[read] for read in step.operands)]
            free += [tiles[read] for read in set(step.operands) if last_read[read] == row]
        else:
            entry = sources[step.operands[0]]
        table[row, : len(entry) + 1] = [*entry, tiles[row]]
    return table, [tiles[row] for row in program.results], n_tiles


def _with_float_inputs(program: Program) -> Program:
    """Truth values take a byte a row in a tile, but all that comes from outside is a float32."""
    steps: list[Step] = []
    rows: list[int] = []
    for step in program.steps:
        if step.operation == "input":
            steps.append(step._replace(dtype="float32"))
            if step.dtype == "bool":
                steps.append(Step("cast", "bool", (len(steps) - 1,)))
        else:
            steps.append(step._replace(operands=tuple(rows[read] for read in step.operands)))
        rows.append(len(steps) - 1)
    return Program(tuple(steps), tuple(rows[row] for row in program.results))


class Section(NamedTuple):
    """A loop's columns, or its parameters: so many of its own, then the formula's, then more of its own."""

    leading: int
    of_formula: int
    trailing: int


def around(
    long: Stepwise,
    finishing_loop: Callable[[Formula, int, int], Loop],
    column_counts: Section,
    table_counts: Section,
    n_scores: int,
) -> Loop:
    """The loop that `finishing_loop(formula, n_parameters, n_row_data)` would give, if the formula could be fused.

    For each tile, the program's results become the per-row data of that loop, whose formula only hands them on.
    """
    shared_columns, n_row_data, n_outputs = column_counts
    header_size, n_parameters, n_trailing = table_counts
    program = _with_float_inputs(long.program)
    # Where each input is: the kind of place, the position there, and the plane.
    sources = [[_COLUMN, 0, plane] for plane in range(n_scores)] + [[_COLUMN, 1, 0]]
    sources += [[_PARAMETER, index, 0] for index in range(n_parameters)]
    sources += [[_COLUMN, shared_columns + index, 0] for index in range(n_row_data)]
    calls, result_tiles, n_tiles = _calls(program, sources)
    results, n_results = tuple(result_tiles), len(result_tiles)
    handed_on = tuple(Step("input", "float32", (n_scores + 1 + i,)) for i in range(n_results))
    finish = finishing_loop(fused.formula(Program(handed_on, tuple(range(n_results)))), 0, n_results)
    finish_address, calls_address, (n_calls, call_size) = finish.compiled.address, calls.ctypes.data, calls.shape

    def stepwise(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_planes: int, pitch: int) -> int:
        addresses, short_table = integers_at(work), doubles_at(work + _ADDRESS_BYTES)
        tiles = work + _ADDRESS_BYTES + _TABLE_BYTES
        for index in range(header_size + n_trailing):
            short_table[index] = table[index if index < header_size else index + n_parameters]
        faulty = 0
        for first in range(0, n_rows, _TILE_ROWS):
            count = min(_TILE_ROWS, n_rows - first)
            for row in range(n_calls):
                entry = integers_at(calls_address + 8 * call_size * row)
                if entry[0] == _COLUMN:
                    source = floats_at(columns[entry[1]] + 4 * (entry[2] * pitch + first))
                    target = floats_at(tiles + _TILE_BYTES * entry[3])
                    for i in range(count):
                        target[i] = source[i]
                elif entry[0] == _PARAMETER:
                    value, target = np.float32(table[header_size + entry[1]]), floats_at(tiles + _TILE_BYTES * entry[3])
                    for i in range(count):
                        target[i] = value
                else:
                    for index in range(entry[1]):
                        addresses[index] = tiles + _TILE_BYTES * entry[2 + index]
                    call(entry[0], (addresses, table, sums, 0, count, 1, 0))
            for index in range(shared_columns):
                addresses[index] = columns[index] + 4 * first
            for index in range(n_results):
                addresses[shared_columns + index] = tiles + _TILE_BYTES * results[index]
            for index in range(n_outputs):
                addresses[shared_columns + n_results + index] = columns[shared_columns + n_row_data + index] + 4 * first
            faulty |= call(finish_address, (addresses, short_table, sums, 0, count, n_planes, pitch))
        return faulty

    work_bytes = _ADDRESS_BYTES + _TABLE_BYTES + n_tiles * _TILE_BYTES
    loop = compile_loop(stepwise, n_sums=finish.n_sums, joint=finish.joint, unread=finish.unread, work_bytes=work_bytes)
    # The compiled code has only the table's address.
    vars(loop.compiled)["calls"] = calls
    return loop._replace(cost=n_calls / 10)
