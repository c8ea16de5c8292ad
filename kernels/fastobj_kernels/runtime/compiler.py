"""Compiles functions that are reached by address, or loads them from the cache."""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from ..deferred import OPTIONS, compiling, numba, numba_at_work
from . import code_cache, fingerprint, object_code

# The arguments are: the address of each column in this block; parameters; sums; the address of the work planes; rows
# in the block; outputs of a row; and the pitch, which is the floats from one plane to the next.
LOOP_SIGNATURE = "int64(CPointer(int64), CPointer(float64), CPointer(float64), int64, int64, int64, int64)"

# An operation on vectors of floats, of any width. SVE's widths are `vscale` times a number.
_VECTOR_ARITHMETIC = re.compile(r"= (?:f(?:add|sub|mul|div|cmp)|select|(?:tail )?call)\b[^\n]*? x (?:float|double)>")
# LLVM's further copy of a loop, which only takes the last rows of a block.
_EPILOGUE = re.compile(r"^vec\.epilog\..*\n(?: .*\n)*", re.MULTILINE)
# A loop with about this many, over the four vectors that it takes at once, computes as fast as memory moves.
_OPERATIONS_PER_MOVE = 128


@dataclass(frozen=True, eq=False)
class Compiled:
    # Of the Python function, for the benchmarks.
    name: str
    address: int
    # How many operations on vectors it has. That is about the same on every processor.
    vector_operations: int
    # Its LLVM code. One that came from the cache has to compile for that.
    inspect_llvm: Callable[[], str]
    # What the code lives in.
    owner: Any

    def as_function(self, n_arguments: int) -> Callable[..., int]:
        """For Python to call without the GIL, if its signature is of integers."""
        return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + n_arguments))(self.address)


class Loop(NamedTuple):
    """A compiled function over one block of rows, which returns whether it met a bad row."""

    compiled: Compiled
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


def signature_of_integers(n_arguments: int) -> str:
    return f"int64({', '.join(['int64'] * n_arguments)})"


def name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def _by_numba(signature: str, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    with numba_at_work():
        return numba.cfunc(signature, **OPTIONS | options)(function)


def _vector_operations(llvm_code: str) -> int:
    return len(_VECTOR_ARITHMETIC.findall(_EPILOGUE.sub("", llvm_code)))


def compile_function(signature: str, function: Callable[..., Any], **options: Any) -> Compiled:
    name, build = name_of(function), partial(_by_numba, signature, function, options)
    with compiling:
        folder = code_cache.location()
        key = folder and fingerprint.key_of(signature, function, options)
        if folder and key and (stored := code_cache.read(folder, key)) and (found := object_code.loaded(stored)):
            address, vector_operations, library = found
            return Compiled(name, address, vector_operations, cache(lambda: build().inspect_llvm()), library)
        built = build()
        llvm_code = built.inspect_llvm()
        vector_operations = _vector_operations(llvm_code)
        if folder and key and (stored := object_code.stored_form(built, llvm_code, vector_operations)):
            code_cache.write(folder, key, stored)
        return Compiled(name, built.address, vector_operations, built.inspect_llvm, built)


def compile_loop(function: Callable[..., Any], *, fastmath: Any = OPTIONS["fastmath"], **traits: Any) -> Loop:
    compiled = compile_function(LOOP_SIGNATURE, function, fastmath=fastmath)
    return Loop(compiled, max(1, compiled.vector_operations / _OPERATIONS_PER_MOVE), **traits)
