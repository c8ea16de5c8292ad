"""One call of a callback under `jit`: the arrays it has yet to compute, and how they get computed."""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastobj_kernels.loops import fused
from fastobj_kernels.runtime.jobs import constant

from .._graph.nodes import Node, topological_order
from .._graph.programs import program
from .._passes.threads import run_once

DTYPES = {np.dtype(name): name for name in fused.TYPES}


class Pool:
    """Hands out arrays, reusing the memory of those that nobody can reach any more.

    New memory would cost more in page faults than the kernel that fills it.
    """

    def __init__(self) -> None:
        self._call = 0
        self._entries: list[tuple[np.ndarray, weakref.ref[np.ndarray], int]] = []

    def next_call(self) -> None:
        """Two calls' worth is kept, as a caller may hold one result while it asks for the next."""
        self._call += 1
        self._entries = [entry for entry in self._entries if entry[2] >= self._call - 2]

    def take(self, size: int, dtype: str) -> np.ndarray:
        for index, (memory, lease, _) in enumerate(self._entries):
            if lease() is None and memory.size == size and DTYPES[memory.dtype] == dtype:
                del self._entries[index]
                break
        else:
            memory = np.empty(size, dtype)
        # Going through a memoryview makes every later view refer to this array, and so keep it alive.
        array = np.asarray(memory.data)
        self._entries.append((memory, weakref.ref(array), self._call))
        return array


def leaf(array: np.ndarray) -> Node:
    """A flat array that will not change while the node is in use."""
    return Node("column", DTYPES[array.dtype], value=array)


class Cell:
    """The contents of an array and of its reshaped views: an expression, until it is computed."""

    __slots__ = ("__weakref__", "array", "mask", "node", "shape", "stored")

    def __init__(self, node: Node, shape: tuple[int, ...], mask: Node | None, array: np.ndarray | None) -> None:
        self.node, self.shape = node, shape
        # For `x[mask]`, the node covers all rows and this says which of them count.
        self.mask = mask
        # Real memory, flat, and the node that it holds. An argument has both from the start.
        self.array, self.stored = array, node


class Trace:
    # Compile time grows with the expression, and a Python loop can make one of any length.
    MAX_OPERATIONS = fused.MAX_STEPS

    def __init__(self, pool: Pool, on_fallback: Callable[[str], None]) -> None:
        self.pool, self._on_fallback = pool, on_fallback
        self.fusing = self.in_callback = True
        # The callback may hand its arrays to other threads. Whoever records or computes holds this.
        self.lock = threading.RLock()
        self._n_operations = 0
        self._cells: list[weakref.ref[Cell]] = []
        self._arguments: list[Cell] = []

    def has_room(self) -> bool:
        """Count one more operation."""
        self._n_operations += 1
        return self._n_operations <= self.MAX_OPERATIONS

    def cell(self, node: Node, shape: tuple[int, ...], mask: Node | None = None) -> Cell:
        cell = Cell(node, shape, mask, None)
        self._cells.append(weakref.ref(cell))
        return cell

    def argument(self, array: np.ndarray) -> Cell:
        """The caller's own array, which must end up with whatever the callback writes to it."""
        flat = array.reshape(-1)
        self._arguments.append(Cell(leaf(flat), array.shape, None, flat))
        return self._arguments[-1]

    def snapshot(self, array: np.ndarray, shape: tuple[int, ...]) -> Node:
        """A copy of an array from outside, which the callback could change unseen before the loop runs."""
        copy = self.pool.take(math.prod(shape), DTYPES[array.dtype])
        np.copyto(copy.reshape(shape), array)
        return leaf(copy)

    def compute(self, size: int, outputs: Sequence[Node], sums: Sequence[Node] = ()) -> tuple[list[np.ndarray], Any]:
        """One loop for all of them.

        It also counts the changes to arguments. A guard such as `p[p < -1] = -1` seldom makes any, and
        then nothing has to be written back.
        """
        edited = [cell for cell in self._edited() if math.prod(cell.shape) == size]
        changes = [Node("not_equal", "bool", (cell.node, cell.stored)) for cell in edited]
        arrays, totals = self._run(size, outputs, [*sums, *changes])
        for cell, count in zip(edited, totals[len(sums) :], strict=True):
            if count == 0:
                cell.node = cell.stored
        return arrays, totals[: len(sums)]

    def _edited(self) -> list[Cell]:
        return [cell for cell in self._arguments if cell.node is not cell.stored]

    def _run(self, size: int, outputs: Sequence[Node], sums: Sequence[Node]) -> tuple[list[np.ndarray], Any]:
        roots = [*outputs, *sums]
        nodes = topological_order(roots)
        # A pass takes its length from its first input.
        columns = [x for x in nodes if x.operation == "column"] or [leaf(constant(0, size))]
        numbers = [x for x in nodes if x.operation == "number"]
        dtypes = tuple([x.dtype for x in columns])
        loop = fused.array_loop(program(roots, columns + numbers, nodes), dtypes, len(numbers), len(outputs))
        arrays = [self.pool.take(size, x.dtype) for x in outputs]
        inputs, values = [x.value for x in columns], [x.value for x in numbers]
        return arrays, run_once(loop, inputs, arrays, values, None).sums()[0]

    def settle(self) -> None:
        """Compute every array that can still be reached, and leave the rest of the call to NumPy."""
        with self.lock:
            if self.fusing:
                self._compute_all()

    def _compute_all(self) -> None:
        live = [cell for reference in self._cells if (cell := reference()) is not None]
        for size in {math.prod(cell.shape) for cell in live}:
            cells = [cell for cell in live if math.prod(cell.shape) == size]
            masks = list(dict.fromkeys(cell.mask for cell in cells if cell.mask is not None))
            arrays, _ = self.compute(size, [cell.node for cell in cells] + masks)
            for cell, array in zip(cells, arrays, strict=False):
                cell.array = array if cell.mask is None else array[arrays[len(cells) + masks.index(cell.mask)]]
        # All are computed before any is written, since one may depend on another's old contents.
        written = [(cell, self._run(math.prod(cell.shape), [cell.node], ())[0][0]) for cell in self._edited()]
        for cell, contents in written:
            np.copyto(cell.stored.value, contents)
        self.fusing = False
        # An array that the callback keeps must not hold on to this call's inputs.
        for cell in live + self._arguments:
            cell.node = cell.stored = Node("number", cell.node.dtype)
            cell.mask = cell.mask and cell.node
        self._arguments, self._cells = [], []

    def fall_back(self, operation: str) -> None:
        with self.lock:
            if self.fusing:
                self._compute_all()
                self._on_fallback(operation)
