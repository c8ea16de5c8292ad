"""What is derived from a dataset's labels, weights or groups, and kept from one call to the next."""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fastobj_kernels.ordered import copies
from fastobj_kernels.runtime.tasks import TaskRunner

_Value = TypeVar("_Value")
_ONE_THREAD = TaskRunner()


def _is_unchanged(runner: TaskRunner, copy: copies.Copy | None, live: np.ndarray | None) -> bool:
    return copy is live if copy is None or live is None else copies.is_copy(runner, copy, live)


class DerivedData:
    """`set_label` and its like leave no trace, so each call compares the data with a copy of it, value by value."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[list[Any], Any, Any]] = {}

    def get(
        self,
        name: Hashable,
        derive: Callable[[], _Value],
        *live: np.ndarray | None,
        fixed: Sequence[Any] = (),
        runner: TaskRunner = _ONE_THREAD,
    ) -> _Value:
        """`derive()`, which depends only on the `live` arrays, and on the `fixed` objects, which never change."""
        before: list[Any] = [None] * len(live)
        if name in self._entries:
            before, fixed_before, value = self._entries[name]
            is_same = len(fixed) == len(fixed_before) and all(map(operator.is_, fixed, fixed_before))
            if is_same and all(map(partial(_is_unchanged, runner), before, live)):
                return value
            # If it lies in a reused buffer, an interrupted `derive` would leave it half overwritten.
            del self._entries[name]
        value = derive()
        pairs = zip(live, before, strict=True)
        now = [None if array is None else copies.copied(runner, array, spare) for array, spare in pairs]
        self._entries[name] = now, fixed, value
        return value


class _NeverStored(DerivedData):
    def get(self, name: Hashable, derive: Callable[[], _Value], *live: np.ndarray | None, **options: Any) -> _Value:
        return derive()


# For a call on arrays, which has no next call.
DERIVE_EACH_TIME = _NeverStored()
