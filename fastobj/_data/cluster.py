"""Sums, maxima and errors across the workers of a distributed training, or within one process."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from xgboost import collective


@dataclass(frozen=True)
class Cluster:
    """Every worker must make the same calls in the same order, with arrays of the same size."""

    size: int

    def _reduce(self, values: Any, operation: collective.Op) -> np.ndarray:
        array = np.asarray(values, np.float64)
        if self.size == 1 or array.size == 0:
            return array
        return collective.allreduce(array.ravel(), operation).reshape(array.shape)

    def sum(self, values: Any) -> np.ndarray:
        return self._reduce(values, collective.Op.SUM)

    def max(self, values: Any) -> np.ndarray:
        return self._reduce(values, collective.Op.MAX)

    def any(self, flag: Any) -> bool:
        """Whether the flag is set on any worker."""
        return bool(flag if self.size == 1 else self.max([flag])[0])

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Every worker's values, stacked."""
        slots = np.zeros((self.size, *values.shape))
        slots[collective.get_rank() if self.size > 1 else 0] = values
        return self.sum(slots)

    def concatenate(self, rows: np.ndarray) -> np.ndarray:
        """Every worker's rows, one after the other. They may have different numbers of them."""
        if self.size == 1:
            return rows
        ends = np.cumsum(self.gather(np.array(len(rows)))).astype(int)
        joined, end = np.zeros((ends[-1], *rows.shape[1:])), ends[collective.get_rank()]
        joined[end - len(rows) : end] = rows
        return self.sum(joined)

    def from_each_other(self, value: Any) -> Iterator[Any]:
        """Each other worker's value in turn, which may be anything that pickles. Every worker must take them all."""
        for rank in range(self.size if self.size > 1 else 0):
            theirs = collective.broadcast(value, rank)
            if rank != collective.get_rank():
                yield theirs

    def failing_together(self, title: object) -> "_SharedFailure":
        """Put `title` before a ValueError's message, and raise it on every worker, so that none waits."""
        return _SharedFailure(self, title)


@dataclass(slots=True)
class _SharedFailure:
    """A class, not a generator, because each call of a loss enters several."""

    cluster: Cluster
    title: object

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None and not isinstance(error, ValueError):
            return
        message = None if error is None else f"{self.title}: {error}"
        if self.cluster.size > 1:
            rank = int(self.cluster.max([collective.get_rank() if message else -1])[0])
            if rank >= 0:
                message = f"{collective.broadcast(message, rank)} (on worker {rank})"
        if message:
            raise ValueError(message) from None


ALONE = Cluster(1)


def current() -> Cluster:
    """The workers that the calling thread is training with."""
    size = collective.get_world_size()
    return ALONE if size == 1 else Cluster(size)
