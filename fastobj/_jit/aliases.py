"""Finds an argument that the callback can also reach by another name. A write through that would go unseen."""

import functools
import itertools
import types
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np


def _in_reach(callback: Any) -> Iterator[Any]:
    """Its globals, closure, defaults and attributes, but not what lies inside those."""
    yield from getattr(callback, "__dict__", {}).values()
    if isinstance(callback, types.FunctionType):
        yield from map(callback.__globals__.get, callback.__code__.co_names)
        yield from callback.__defaults__ or ()
        for cell in callback.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                yield cell.cell_contents
    elif isinstance(callback, types.MethodType):
        yield from getattr(callback.__self__, "__dict__", {}).values()
        yield from _in_reach(callback.__func__)
    elif isinstance(callback, functools.partial):
        yield from (*callback.args, *callback.keywords.values(), *_in_reach(callback.func))
    elif isinstance(method := type(callback).__call__, types.FunctionType):
        yield from _in_reach(method)


def _arrays(values: Any) -> list[np.ndarray]:
    # `isinstance` would take a stand-in for one.
    return [value for value in values if issubclass(type(value), np.ndarray)]


def any_between(callback: Any, arguments: Sequence[Any]) -> bool:
    given = _arrays(arguments)
    pairs = itertools.chain(itertools.combinations(given, 2), itertools.product(given, _arrays(_in_reach(callback))))
    return any(itertools.starmap(np.may_share_memory, pairs))
