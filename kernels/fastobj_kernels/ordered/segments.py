"""Runs of neighbouring rows, such as queries, and how they are shared out as tasks."""

from functools import lru_cache

import numpy as np

from ..runtime.tasks import cuts_of_rows


class Segments:
    """Segment s holds the rows from `starts[s]` up to `starts[s + 1]`. It may be empty."""

    def __init__(self, starts: np.ndarray) -> None:
        self.starts = np.ascontiguousarray(starts, np.int64)
        self.n_rows = int(starts[-1])
        self.longest = int(self.sizes().max(initial=0))
        # A task takes whole segments, with about as many rows as any other task.
        firsts = np.searchsorted(self.starts, cuts_of_rows(self.n_rows)[:-1])
        self.cuts = np.unique(np.concatenate([[0], firsts, [len(self)]]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)


@lru_cache(64)
def whole(n_rows: int) -> Segments:
    return Segments(np.array([0, n_rows]))
