"""Finds an argument that the callback can also reach by another name. A write through that would go unseen."""

import gc
import itertools
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._adapters.warning import is_library

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, np.float32, np.float64, np.ufunc})


def _is_users(namespace: dict[str, Any]) -> bool:
    return not is_library(namespace) and str(namespace.get("__name__")).partition(".")[0] not in sys.stdlib_module_names


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _of_function(function: types.FunctionType) -> Iterator[Any]:
    """What a function can reach. Of its own module and of those that it uses, that is only what it names."""
    yield from (function.__defaults__, function.__kwdefaults__, vars(function))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents
    names, namespaces, seen = {*_names_in(function.__code__)}, [function.__globals__], set()
    while namespaces:
        if id(namespace := namespaces.pop()) not in seen and _is_users(namespace):
            seen.add(id(namespace))
            named = [namespace[name] for name in names & namespace.keys()]
            namespaces += [vars(value) for value in named if type(value) is types.ModuleType]
            yield from named


def _inside(value: Any) -> Iterator[Any]:
    """By `type`, since a stand-in passes `isinstance` for an array."""
    kind = type(value)
    if kind is types.FunctionType:
        yield from _of_function(value)
    elif issubclass(kind, type):
        if _is_users({"__name__": value.__module__}):
            yield from (*vars(value).values(), *value.__bases__)
    elif issubclass(kind, np.ndarray):
        yield from value.flat if value.dtype == object else ()
    elif not issubclass(kind, types.ModuleType | types.FrameType | types.CodeType):
        yield from gc.get_referents(value)


def _arrays_under(roots: Sequence[Any]) -> Iterator[np.ndarray]:
    """Through containers, attributes and the functions that the roots call, to any depth."""
    pending, seen = list(roots), {}
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value  # which keeps its id from being used again
            if issubclass(type(value), np.ndarray):
                yield value
            pending += [inner for inner in _inside(value) if type(inner) not in _ATOMS]


def any_between(callback: Any, arguments: Sequence[Any]) -> bool:
    given = [value for value in arguments if issubclass(type(value), np.ndarray)]
    others = [value for value in arguments if not issubclass(type(value), np.ndarray)]
    pairs = itertools.chain(
        itertools.combinations(given, 2), itertools.product(given, _arrays_under([callback, *others]))
    )
    return bool(given) and any(itertools.starmap(np.may_share_memory, pairs))
