"""Pickles name a class or a function by its module. Ours name public modules alone, so the private ones may move."""

from collections.abc import Callable
from typing import Any, TypeVar

_Named = TypeVar("_Named", bound=Callable[..., Any])


def named_in(module: str) -> Callable[[_Named], _Named]:
    def rename(named: _Named) -> _Named:
        named.__module__ = module
        return named

    return rename


# For a name in `fastobj.__all__`, and for one that only pickles use, which `fastobj/stored.py` must list.
public, stored = named_in("fastobj"), named_in("fastobj.stored")
