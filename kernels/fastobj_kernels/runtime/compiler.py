"""Compiles functions that are reached by address, and keeps a fork from cutting a compilation in two."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from ..scalar import OPTIONS

# A child has only the thread that forked. It would wait for ever on a lock that a compiling thread held, and
# LLVM's state would be half written. So a fork waits until that compilation ends.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )

LOOP_SIGNATURE = types.int64(
    types.CPointer(types.int64),  # the address of each column in this block
    types.CPointer(types.float64),  # parameters
    types.CPointer(types.float64),  # sums
    types.int64,  # the address of the work planes
    types.int64,  # rows in the block
    types.int64,  # outputs of a row
    types.int64,  # the pitch: floats from one plane to the next
)

# An operation on vectors of floats, and their width.
_VECTOR_ARITHMETIC = re.compile(
    r"= (?:f(?:add|sub|mul|div|cmp)|select|(?:tail )?call)\b[^\n]*?<(\d+) x (?:float|double)>"
)
# A loop with about this many, over the four vectors that it takes at once, computes as fast as memory moves.
_OPERATIONS_PER_MOVE = 128


class Loop(NamedTuple):
    """A compiled function over one block of rows, which returns whether it met a bad row."""

    compiled: Any
    # The time that a cell takes, as a multiple of the time to move its memory.
    cost: float
    n_sums: int = 0
    # Whether one call sees every output of a row (softmax), or each output has a call of its own.
    joint: bool = False
    # Whether a joint loop takes C-ordered rows where they lie, and not tiles of them.
    takes_rows: bool = False
    # Planes of scratch space, each with a float32 for every row of the block.
    work_planes: int = 0
    # And scratch space whose size does not depend on the block's, in whole cache lines.
    work_bytes: int = 0
    # The positions of input columns that it never reads.
    unread: tuple[int, ...] = ()


def compile_function(signature: Any, function: Callable[..., Any], **options: Any) -> Any:
    # Numba takes the lock too, but only after imports that hold locks of their own.
    with global_compiler_lock:
        return numba.cfunc(signature, **OPTIONS | options)(function)


def compile_loop(function: Callable[..., Any], *, fastmath: Any = OPTIONS["fastmath"], **traits: Any) -> Loop:
    with global_compiler_lock:
        compiled = compile_function(LOOP_SIGNATURE, function, fastmath=fastmath)
        widths = [int(width) for width in _VECTOR_ARITHMETIC.findall(compiled.inspect_llvm())]
    # Narrower vectors only take the last rows of a block.
    operations = widths.count(max(widths, default=0))
    return Loop(compiled, max(1, operations / _OPERATIONS_PER_MOVE), **traits)
