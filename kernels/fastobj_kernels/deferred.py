"""Numba's decorators, put off until something has to be compiled.

Importing Numba takes longer than a small training. A process that finds all its loops in the cache never needs to.
"""

import gc
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial, wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Built = TypeVar("_Built")

# Python's error model would test every divisor, and such a loop does not vectorise.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


class LateModule:
    """A module that is imported when one of its names is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # such as the questions of `inspect` and `doctest`
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


numba = LateModule("numba")
types = LateModule("numba.core.types")
cgutils = LateModule("numba.core.cgutils")
_extending = LateModule("numba.extending")
_registry = LateModule("numba.core.registry")


class Deferred:
    """Stands for `decorate(function, **options)` in compiled code. Numba asks for its type, and that decorates it."""

    def __init__(self, decorate: Callable[..., Any], function: Callable[..., Any], **options: Any) -> None:
        self.decorate = decorate
        # Under these two names Numba looks for a function that it is to splice into its caller.
        self.py_func, self.targetoptions = function, options

    @cached_property
    def _numba_type_(self) -> Any:
        # The type refers to it only weakly.
        self._decorated = self.decorate(self.py_func, **self.targetoptions)
        context = _registry.cpu_target.typing_context
        context.refresh()
        return context.resolve_value_type(self._decorated)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError(f"only compiled code can call {self.py_func.__name__}")


def _as_callee(function: Callable[..., Any], **options: Any) -> Any:
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS, **options)


def _as_intrinsic(definition: Callable[..., Any], **options: Any) -> Any:
    return _extending.intrinsic(**options)(definition)


def inlined(function: _Function) -> _Function:
    """Compile a function on first use, as part of each loop that calls it."""
    return cast(_Function, Deferred(_as_callee, function, forceinline=True))


def spliced(function: _Function) -> _Function:
    """Have Numba splice a function into its one caller, which spares it a compilation of its own."""
    return cast(_Function, Deferred(_as_callee, function, inline="always"))


def intrinsic(definition: Callable[..., Any] | None = None, *, prefer_literal: bool = False) -> Any:
    """`numba.extending.intrinsic`. The definition may use Numba's types, but not close over one: they have no key."""
    decorator = partial(Deferred, _as_intrinsic, prefer_literal=prefer_literal)
    return decorator if definition is None else decorator(definition)


compiling = threading.RLock()


@contextmanager
def numba_at_work() -> Iterator[None]:
    """The block in which Numba compiles for us.

    `NUMBA_DISABLE_JIT` is for the user's own functions: ours work on addresses, and Python could not run them.
    Numba makes millions of objects and frees few, so a search for garbage among them is time lost.
    """
    with compiling:
        was_collecting, was_disabled = gc.isenabled(), numba.config.DISABLE_JIT
        try:
            gc.disable()
            numba.config.DISABLE_JIT = False
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled
            if was_collecting:
                gc.enable()


def once(build: Callable[..., _Built]) -> Callable[..., _Built]:
    """`functools.cache` for compiled code: threads that ask together share one compilation.

    The outer cache keeps the lock away from code that exists, whose callers would wait on any other compilation.
    """
    built = cache(build)

    @wraps(build)
    def in_turn(*arguments: Any, **options: Any) -> _Built:
        with compiling:
            return built(*arguments, **options)

    return cache(in_turn)


_held_over_fork: list[Any] = []


def _wait_for_compilations() -> None:
    """A child has only the thread that forked. It would wait for ever on a lock that a compiling thread held, and
    LLVM's state would be half written. The user's own compilations hold only Numba's lock.
    """
    compiling.acquire()
    _held_over_fork.append(compiling)
    if numbas_lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        numbas_lock.acquire()
        _held_over_fork.append(numbas_lock)


def _resume_compilations() -> None:
    held = _held_over_fork[::-1]
    _held_over_fork.clear()
    for lock in held:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_compilations, after_in_parent=_resume_compilations, after_in_child=_resume_compilations
    )
