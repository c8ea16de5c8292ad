"""A formula of single rows that is too long for one loop, whose time to compile grows faster than its length.

It runs as a formula across rows does, in parts over tiles. Its results are then per-row columns of the usual loops.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastobj_kernels.runtime.tasks import TaskRunner

from .._data.arrays import by_output
from .._data.rows import Rows
from .._graph.algebra import add, as_type, substitute
from .._graph.nodes import Node, node
from .._model.description import Description
from .._passes.sweep import Precomputed
from .computations import Computation
from .unrolling import cell


@dataclass(frozen=True, eq=False)
class LongFormula(Precomputed):
    """Like any formula, it has the inputs (*scores, y, *parameters, *row_data)."""

    roots: Sequence[Node]
    inputs: Sequence[Node]
    n_scores: int
    # So many of its first parameters are followed by as many more, with what float32 has rounded off them.
    n_split: int
    _built: dict[tuple[int, bool], Computation] = field(default_factory=dict)

    def _computation(self, n_parameters: int, has_offset: bool) -> Computation:
        if (key := (n_parameters, has_offset)) not in self._built:
            numbers = [node("parameter", "float32", value=place) for place in range(n_parameters)]
            arrays = [cell(str(place)) for place in range(len(self.inputs) - n_parameters + has_offset)]
            if has_offset:  # which comes last
                arrays[0] = node("in_float32", "float32", add(arrays[0], arrays.pop()))
            given = [*arrays[: self.n_scores + 1], *numbers, *arrays[self.n_scores + 1 :]]
            leaves = {old: as_type(new, old.dtype) for old, new in zip(self.inputs, given, strict=True)}
            self._built[key] = Computation([substitute(root, leaves) for root in self.roots])
        return self._built[key]

    def results(self, owner: Description, rows: Rows, parameters: Sequence[Any]) -> list[np.ndarray]:
        offsets = [rows.offset] if rows.defers_offset and rows.offset is not None else []
        scores, *others = map(by_output, (rows.scores, rows.labels, *rows.columns.values(), *offsets))
        computation, count = self._computation(len(parameters), bool(offsets)), scores.shape[1] // self.n_scores
        shape, buffers = (len(scores), count), TaskRunner(buffers=rows.buffers)
        results = [buffers.buffer(f"result {k} of {shape}", len(scores) * count) for k in range(len(self.roots))]
        numbers = np.array([np.broadcast_to(value, count) for value in parameters], np.float32).astype(np.float64)
        numbers[: self.n_split] += numbers[self.n_split : 2 * self.n_split]
        for output in range(count):
            columns = [*scores.T[output:][: self.n_scores], *(one[:, output % one.shape[1]] for one in others)]
            arrays = {str(place): column for place, column in enumerate(columns)}
            own = {place: values[output] for place, values in enumerate(numbers)}
            computation.run(owner, rows, arrays, own, [one[output::count] for one in results])
        return results if count == 1 else [one.reshape(shape) for one in results]
