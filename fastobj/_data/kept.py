"""What is derived from a dataset's labels, weights or groups, and kept from one call to the next."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

_Value = TypeVar("_Value")


def _is_unchanged(copy: np.ndarray | None, live: np.ndarray | None) -> bool:
    return copy is live if copy is None or live is None else np.array_equal(copy, live)


class Kept:
    """`set_label` and its like leave no trace, so each call compares the data with a copy of it, value by value."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[list[Any], Any, Any]] = {}

    def derived(self, name: str, derive: Callable[[], _Value], *live: np.ndarray | None, fixed: Any = None) -> _Value:
        """`derive()`, which depends only on the `live` arrays, and on `fixed`, an object that never changes."""
        if name in self._entries:
            copies, fixed_before, value = self._entries[name]
            if fixed is fixed_before and all(map(_is_unchanged, copies, live)):
                return value
            # If it lies in a reused buffer, an interrupted `derive` would leave it half overwritten.
            del self._entries[name]
        value = derive()
        self._entries[name] = [None if array is None else array.copy() for array in live], fixed, value
        return value


class _Forgetful(Kept):
    def derived(self, name: str, derive: Callable[[], _Value], *live: np.ndarray | None, fixed: Any = None) -> _Value:
        return derive()


# For a call on arrays, which has no next call.
NOTHING_KEPT = _Forgetful()
