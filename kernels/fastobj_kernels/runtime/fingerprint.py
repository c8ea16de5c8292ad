"""The key of a compiled function: a digest of all that its machine code depends on."""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numpy as np

from ..deferred import Deferred, LateModule

_llvm = LateModule("llvmlite.binding")

_KERNELS = __name__.partition(".")[0]
# What these define is covered by the kernels' source or by a version, so its name is enough.
_VERSIONED = {_KERNELS, "_operator", "builtins", "math", "numpy", "operator"}
_PLAIN = (type(None), bool, int, float, str, bytes, np.number, np.bool_)
# Numba's other settings may change its code.
_SETTINGS_OF_THREADS = ("NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER")


class _NoKeyError(Exception):
    """The code depends on something that another process could not recognise."""


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _stamps(paths: list[str]) -> list[tuple[int, int]]:
    try:
        return [(status.st_mtime_ns, status.st_size) for status in map(os.stat, paths)]
    except OSError:
        return []


# In a zip file none is found, and nothing is kept.
_SOURCES = sorted(map(str, Path(__file__).parent.parent.rglob("*.py")))
# If they change under a running process, that has parts of both versions, and its code belongs under neither.
_STAMPS_AT_IMPORT = _stamps(_SOURCES)


def _numba_version() -> bytes:
    """The file that states it, since asking Numba would import it."""
    found = importlib.util.find_spec("numba")
    if found is None or found.origin is None:
        raise _NoKeyError
    return Path(found.origin).with_name("_version.py").read_bytes()


def _numba_settings() -> Any:
    names = [name for name in os.environ if name.startswith("NUMBA_") and not name.startswith(_SETTINGS_OF_THREADS)]
    file = Path(".numba_config.yaml")
    return {name: os.environ[name] for name in sorted(names)}, file.exists() and file.read_bytes()


def _features() -> str:
    """LLVM lists none for some processors, such as Apple's. Numba then compiles for the name alone."""
    try:
        return _llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        return ""


@cache
def _toolchain() -> str:
    sources = [hashlib.sha256(Path(path).read_bytes()).digest() for path in _SOURCES]
    versions = sys.version, np.__version__, llvmlite.__version__, _numba_version()
    processor = _llvm.get_process_triple(), _llvm.get_host_cpu_name(), _features()
    return _digest(sources, versions, processor, _numba_settings())


def _package_of(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class _Describer:
    """Turns a function and all that it refers to into plain values. It refuses any kind that it does not know."""

    def __init__(self) -> None:
        # Each function is spelt out once, and after that called by its number.
        self._numbers: dict[FunctionType, int] = {}

    def of(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, _PLAIN):
            return kind.__name__, repr(value)
        if isinstance(value, tuple | list):
            return kind.__qualname__, getattr(kind, "_fields", ()), [self.of(item) for item in value]
        if isinstance(value, set | frozenset):
            return "set", sorted(repr(self.of(item)) for item in value)
        if isinstance(value, dict):
            return "dict", self.of(list(value.items()))
        if isinstance(value, Deferred):
            return "deferred", self.of((value.decorate, value.py_func, value.targetoptions))
        if isinstance(value, partial):
            return "partial", self.of((value.func, value.args, value.keywords))
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, CodeType):
            layout = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames, value.co_freevars
            return "code", value.co_code, value.co_names, layout, self.of(value.co_consts)
        if isinstance(value, ModuleType) and _package_of(value.__name__) in _VERSIONED:
            return "module", value.__name__
        if isinstance(value, type | BuiltinFunctionType) and _package_of(value.__module__) in _VERSIONED:
            return "name", value.__module__, value.__qualname__
        raise _NoKeyError

    def _of_function(self, function: FunctionType) -> Any:
        if function in self._numbers:
            return "function", self._numbers[function]
        self._numbers[function] = len(self._numbers)
        scope, code = function.__globals__, function.__code__
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        is_in_sources = _package_of(scope.get("__name__")) == _KERNELS
        used = {} if is_in_sources else {name: scope[name] for name in _names_in(code) if name in scope}
        home = scope["__name__"] if is_in_sources else None
        return "function", home, self.of((code, function.__defaults__, function.__kwdefaults__, enclosed, used))


def key_of(*recipe: Any) -> str | None:
    """The key of a function, its signature and its options. None if it has none, and so cannot be kept."""
    try:
        key = _digest(_toolchain(), _Describer().of(recipe))
    except (_NoKeyError, OSError):
        return None
    return key if _STAMPS_AT_IMPORT and _stamps(_SOURCES) == _STAMPS_AT_IMPORT else None
