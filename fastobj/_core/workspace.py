"""What is kept from one call on a dataset to the next: buffers, prepared jobs, and what is derived from its data.

Only the last can go stale, and `Kept` confirms it on every call.
"""

import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastobj_kernels.runtime.jobs import NO_COLUMNS, Columns, Job

from .._data.kept import Kept
from .description import Description


def new_pair(shape: tuple[int, ...]) -> Columns:
    return Columns((np.empty(shape, np.float32), np.empty(shape, np.float32)))


class Workspace:
    def __init__(self) -> None:
        self.jobs: dict[Any, Job] = {}
        self.kept = Kept()
        self.buffers: dict[str, np.ndarray] = {}
        self._pair = NO_COLUMNS

    def pair(self, shape: tuple[int, ...]) -> Columns:
        """The buffers for gradient and Hessian. The caller had them last, and may have resized either in place."""
        if [array.shape for array in self._pair.arrays] != [shape, shape]:
            self._pair = new_pair(shape)
        return Columns(self._pair.arrays)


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
