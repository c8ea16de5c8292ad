"""What is kept from one call on a dataset to the next: buffers, prepared jobs, and what is derived from its data.

Only the last can go stale, and `DerivedData` confirms it on every call.
"""

import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastobj_kernels.runtime.jobs import NO_COLUMNS, Columns, Job

from .._data.derived import DerivedData
from .._data.rows import Rows
from .._model.description import Description
from .._model.objective import Objective, Pair, new_pair


class Workspace:
    def __init__(self) -> None:
        self.jobs: dict[Any, Job] = {}
        self.derived = DerivedData()
        self.buffers: dict[str, np.ndarray] = {}
        self._pair = NO_COLUMNS

    def gradients_in_place(self, objective: Objective, rows: Rows) -> Pair:
        """The pair to train with, in the same buffers as last time. The caller may have resized either in place."""
        shape = rows.scores.shape
        if [array.shape for array in self._pair.arrays] != [shape, shape]:
            self._pair = new_pair(shape)
        return objective.gradients(rows, training=True, into=Columns(self._pair.arrays))


class _Workspaces(threading.local):
    def __init__(self) -> None:
        self.by_owner: WeakKeyDictionary[Description, WeakKeyDictionary[Any, Workspace]] = WeakKeyDictionary()


_workspaces = _Workspaces()


def workspace_for(owner: Description, dataset: Any) -> Workspace:
    """It belongs to one loss or metric, dataset and thread, and goes when any of the three does."""
    try:
        return _workspaces.by_owner[owner][dataset]
    except KeyError:
        return _workspaces.by_owner.setdefault(owner, WeakKeyDictionary()).setdefault(dataset, Workspace())
