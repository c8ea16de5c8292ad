"""LightGBM keeps float64 scores, and wants gradients, one output after the other. Our kernels take float32 rows."""

from typing import Any

import numpy as np

from fastobj_kernels.loops import orders
from fastobj_kernels.runtime.jobs import address_of_data
from fastobj_kernels.runtime.tasks import ReadyTasks, cuts_of_rows

from ..._data.arrays import read_only, width
from ..._model.objective import Pair
from ..._passes import threads


def _workload(array: np.ndarray) -> threads.Workload:
    return threads.Workload(array.size, array.size)


class Margins:
    """One dataset's scores plus the start value, in a reused array. LightGBM reuses its own too."""

    def __init__(self, scores: np.ndarray, start: np.ndarray) -> None:
        flat = np.require(scores, np.float64, "F").reshape(-1, order="F")
        self._scores, self._address, self._load = scores, address_of_data(flat), _workload(scores)
        margins, starts = np.empty(scores.shape, np.float32), np.full(width(scores), start, np.float64)
        arguments = flat, starts, margins, len(scores), width(scores)
        self._tasks, self._shown = (
            ReadyTasks(orders.to_margins, cuts_of_rows(len(scores)), arguments, 0),
            read_only(margins),
        )

    def are_of(self, scores: np.ndarray) -> bool:
        return address_of_data(scores) == self._address and scores.shape == self._scores.shape

    def now(self) -> np.ndarray:
        self._tasks.run(threads.allowed(self._load, None), 0)
        return self._shown


class PairByOutput:
    """A reused pair of several outputs, in LightGBM's order. That would otherwise copy it on one thread."""

    def __init__(self, pair: Pair) -> None:
        self.source, self._load = pair[0], _workload(pair[0])
        columns: Any = [np.empty(part.shape[::-1], np.float32) for part in pair]
        self._pair, cuts = (columns[0].T, columns[1].T), cuts_of_rows(len(pair[0]))
        self._tasks = [
            ReadyTasks(orders.to_columns, cuts, (part, target, *part.shape), 0)
            for part, target in zip(pair, columns, strict=True)
        ]

    def now(self) -> Pair:
        for tasks in self._tasks:
            tasks.run(threads.allowed(self._load, None), 0)
        return self._pair
