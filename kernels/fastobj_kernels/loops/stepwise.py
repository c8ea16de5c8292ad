"""Runs a long program one step at a time over tiles of rows.

LLVM's time for one fused loop grows faster than the loop's length. Here only the single operations are compiled, once
in a process, and the program is a table of calls to them.
"""

import ctypes
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..deferred import once
from ..runtime.compiler import LOOP_SIGNATURE, Compiled, Loop, compile_function
from ..runtime.memory import call, doubles_at, floats_at, integers_at
from ..runtime.table import integers, reader
from ..scalar import Formula
from . import fused
from .fused import Program, Step

_TILE_ROWS = 256
_TILE_BYTES = 4 * _TILE_ROWS
# Of the work space, before the tiles: the addresses of a call's columns, and then the finishing loop's parameters.
_ADDRESS_BYTES = _TABLE_BYTES = 512
# In place of a loop's address in the table of calls.
_COLUMN, _PARAMETER = 0, 1
_MOST_OPERANDS = 3
_CALL_SIZE = 3 + _MOST_OPERANDS


@dataclass(frozen=True, eq=False)
class Stepwise:
    """Stands where a formula would, and like one has the inputs (*scores, y, *parameters, *row_data)."""

    program: Program

    def __call__(self, *inputs: float) -> Any:
        raise TypeError("a stepwise formula cannot be part of another")

    def after_offset(self) -> "Stepwise":
        """The formula with one more input at its end, which is added to its first."""
        steps = [Step("input", "float32", (0,)), Step("input", "float32", (-1,)), Step(operator.add, "float32", (0, 1))]
        added = len(steps)
        for step in self.program.steps:
            if step.operation != "input":
                steps.append(step._replace(operands=tuple(added + read for read in step.operands)))
            else:
                steps.append(Step("cast", step.dtype, (added - 1,)) if step.operands == (0,) else step)
        return Stepwise(Program(tuple(steps), tuple(added + row for row in self.program.results)))


@once
def formula(program: Program) -> Formula:
    """A float32 program as a formula for the elementwise loops: fused, unless it is too long."""
    return fused.formula(program) if len(program.steps) <= fused.MAX_STEPS else Stepwise(program)


def _loop_of(step: Step, operand_dtypes: list[str]) -> Loop:
    inputs = [Step("input", dtype, (position,)) for position, dtype in enumerate(operand_dtypes)]
    alone = Program((*inputs, step._replace(operands=tuple(range(len(inputs))))), (len(inputs),))
    return fused.array_loop(alone, tuple(operand_dtypes), 0, 1)


def _calls(program: Program, sources: list[list[int]]) -> tuple[np.ndarray, np.ndarray, int]:
    """The table of calls, the tile of each result, and the number of tiles. A tile is reused once it has been read.

    A row is (loop, number of tiles, *operands' tiles, result's tile), or for an input (*its source, tile).
    """
    steps = program.steps
    last_read = {read: row for row, step in enumerate(steps) if step.operation != "input" for read in step.operands}
    last_read |= dict.fromkeys(program.results, len(steps))
    table = np.zeros((len(steps), _CALL_SIZE), np.int64)
    tiles: list[int] = []
    free: list[int] = []
    # Rows of float64 fill two neighbours.
    n_tiles, span = 0, 2 if any(step.dtype == "float64" for step in steps) else 1
    for row, step in enumerate(steps):
        if not free:
            free, n_tiles = [n_tiles], n_tiles + span
        tiles.append(free.pop())
        if step.operation != "input":
            loop = _loop_of(step, [steps[read].dtype for read in step.operands])
            entry = [loop.compiled.address, len(step.operands) + 1, *(tiles[read] for read in step.operands)]
            free += [tiles[read] for read in set(step.operands) if last_read[read] == row]
        else:
            entry = sources[step.operands[0]]
        table[row, : len(entry) + 1] = [*entry, tiles[row]]
    return table, np.array([tiles[row] for row in program.results], np.int64), n_tiles


def _with_float_inputs(program: Program) -> Program:
    """A tile has the type of its step, but all that comes from outside is a float32."""
    steps: list[Step] = []
    rows: list[int] = []
    for step in program.steps:
        if step.operation == "input":
            steps.append(step._replace(dtype="float32"))
            if step.dtype != "float32":
                steps.append(Step("cast", step.dtype, (len(steps) - 1,)))
        else:
            steps.append(step._replace(operands=tuple(rows[read] for read in step.operands)))
        rows.append(len(steps) - 1)
    return Program(tuple(steps), tuple(rows[row] for row in program.results))


class Section(NamedTuple):
    """A loop's columns, or its parameters: so many of its own, then the formula's, then more of its own."""

    leading: int
    of_formula: int
    trailing: int


class _Script(ctypes.Structure):
    """What the one compiled loop has to know of a program. Its address is that loop's attachment."""

    _fields_ = integers(
        # Addresses.
        "calls",
        "result_tiles",
        "finishing_loop",
        # Sizes.
        "n_calls",
        "n_results",
        "shared_columns",
        "first_output",
        "n_outputs",
        "header_size",
        "n_parameters",
        "n_trailing",
    )


_script_at = reader(_Script)
# Like compiled code, scripts and what they point to stay for good.
_scripts: list[tuple[_Script, np.ndarray, np.ndarray]] = []


def _follow_script(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_planes: int, pitch: int) -> int:
    script = _script_at(columns[-1], 0)
    addresses, short_table = integers_at(work), doubles_at(work + _ADDRESS_BYTES)
    tiles = work + _ADDRESS_BYTES + _TABLE_BYTES
    for index in range(script.header_size + script.n_trailing):
        short_table[index] = table[index if index < script.header_size else index + script.n_parameters]
    faulty = 0
    for first in range(0, n_rows, _TILE_ROWS):
        count = min(_TILE_ROWS, n_rows - first)
        for row in range(script.n_calls):
            entry = integers_at(script.calls + 8 * _CALL_SIZE * row)
            if entry[0] == _COLUMN:
                source = floats_at(columns[entry[1]] + 4 * (entry[2] * pitch + first))
                target = floats_at(tiles + _TILE_BYTES * entry[3])
                for i in range(count):
                    target[i] = source[i]
            elif entry[0] == _PARAMETER:
                value = np.float32(table[script.header_size + entry[1]])
                target = floats_at(tiles + _TILE_BYTES * entry[3])
                for i in range(count):
                    target[i] = value
            else:
                for index in range(entry[1]):
                    addresses[index] = tiles + _TILE_BYTES * entry[2 + index]
                call(entry[0], (addresses, table, sums, 0, count, 1, 0))
        for index in range(script.shared_columns):
            addresses[index] = columns[index] + 4 * first
        for index in range(script.n_results):
            addresses[script.shared_columns + index] = tiles + _TILE_BYTES * integers_at(script.result_tiles)[index]
        for index in range(script.n_outputs):
            output = columns[script.first_output + index]
            addresses[script.shared_columns + script.n_results + index] = output + 4 * first
        faulty |= call(script.finishing_loop, (addresses, short_table, sums, 0, count, n_planes, pitch))
    return faulty


@once
def _script_follower() -> Compiled:
    return compile_function(LOOP_SIGNATURE, _follow_script)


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
    n_results = len(result_tiles)
    handed_on = tuple(Step("input", "float32", (n_scores + 1 + i,)) for i in range(n_results))
    finish = finishing_loop(fused.formula(Program(handed_on, tuple(range(n_results)))), 0, n_results)
    script = _Script(
        calls=calls.ctypes.data,
        result_tiles=result_tiles.ctypes.data,
        finishing_loop=finish.compiled.address,
        n_calls=len(calls),
        n_results=n_results,
        shared_columns=shared_columns,
        first_output=shared_columns + n_row_data,
        n_outputs=n_outputs,
        header_size=header_size,
        n_parameters=n_parameters,
        n_trailing=n_trailing,
    )
    _scripts.append((script, calls, result_tiles))
    return Loop(
        _script_follower(),
        cost=len(calls) / 10,
        n_sums=finish.n_sums,
        joint=finish.joint,
        work_bytes=_ADDRESS_BYTES + _TABLE_BYTES + n_tiles * _TILE_BYTES,
        unread=finish.unread,
        attachment=ctypes.addressof(script),
    )
