"""`jit`: runs an existing callback on stand-ins, and computes what it asked for in one fused loop."""

import copy
import functools
import inspect
import io
import pickle
import pkgutil
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np
import xgboost

from .._adapters import caller
from .._adapters.warning import is_library
from .._adapters.xgboost import patches, versions
from .._adapters.xgboost.c_api import view_of
from .._data.arrays import shape_of
from .._model.public_paths import public, stored
from . import aliases, foreign
from .lazy import Lazy, unwrap
from .pending import Pending
from .trace import DTYPES, Pool, Trace, leaf

_Callback = TypeVar("_Callback", bound=Callable[..., Any])

_latest: ContextVar[Trace | None] = ContextVar("fastobj_trace", default=None)


def _active() -> Trace | None:
    trace = _latest.get()
    return trace if trace and trace.in_callback else None


def _get(dmatrix: xgboost.DMatrix, getter: str, field: str) -> Any:
    """A stand-in instead of a copy. Other threads get the usual array."""
    trace, n_rows = _active(), dmatrix.num_row()
    view = view_of(dmatrix, field)
    if trace and view.size:
        shaped = field == "label" and versions.SHAPED_LABELS
        shape = shape_of(n_rows, view.size // n_rows) if shaped else view.shape
        with trace.lock:
            if trace.fusing:
                return Lazy(Pending(trace, trace.cell(leaf(view), shape)))
    return getattr(xgboost.DMatrix, getter)(dmatrix)


def _set(dmatrix: xgboost.DMatrix, setter: str, *arguments: Any, **options: Any) -> Any:
    # Pending arrays read XGBoost's storage, which this is about to change or move.
    if trace := _active():
        trace.fall_back(setter)
    return getattr(type(dmatrix), setter)(dmatrix, *unwrap(arguments), **unwrap(options))


def _can_stand_in(value: Any) -> bool:
    return (
        type(value) is np.ndarray and value.ndim > 0 and value.size > 0 and value.flags.carray and value.dtype in DTYPES
    )


class _Pools(threading.local):
    def __init__(self) -> None:
        self.by_dmatrix: WeakKeyDictionary[xgboost.DMatrix, Pool] = WeakKeyDictionary()
        self.for_arrays = Pool()


@stored
class Jitted:
    """A callback under `jit`. Its attributes, such as a counter, are the callback's own."""

    def __init__(self, callback: Callable[..., Any]) -> None:
        self.__callback, self.__pools = callback, _Pools()
        self.__warned: set[tuple[str, int]] = set()
        functools.update_wrapper(self, callback, updated=())

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        # Inside another call the arguments are stand-ins already. XGBoost makes new arrays for each call.
        is_from_xgboost = caller.package_of(sys._getframe(1)) == "xgboost"
        if _active() or (not is_from_xgboost and aliases.any_between(self.__callback, given)):
            return self.__callback(*arguments, **options)
        dmatrix = next((value for value in given if isinstance(value, xgboost.DMatrix)), None)
        pool = self.__pools.for_arrays if dmatrix is None else self.__pools.by_dmatrix.setdefault(dmatrix, Pool())
        pool.next_call()
        trace = Trace(pool, self.__warn)
        wrapped = [Lazy(Pending(trace, trace.argument(value))) if _can_stand_in(value) else value for value in given]
        named = dict(zip(options, wrapped[len(arguments) :], strict=True))
        call = functools.partial(self.__callback, *wrapped[: len(arguments)], **named)
        try:
            _latest.set(trace)
            result = call() if dmatrix is None else patches.intercepting(dmatrix, _get, _set, call)
        except Exception as error:
            foreign.advise(error)
            raise
        finally:
            # Python looks for Ctrl-C only at a call or a loop, so nothing can come before this assignment.
            trace.in_callback = False
            _latest.set(None)
            trace.settle()
        for array, stand_in in zip(given, wrapped, strict=True):
            if stand_in is not array and stand_in.shape != array.shape:
                array.shape = stand_in.shape
        return unwrap(result)

    def __warn(self, operation: str) -> None:
        here = inspect.currentframe()
        assert here is not None
        frames = traceback.walk_stack(here)
        frame, line = next(((f, line) for f, line in frames if not is_library(f.f_globals)), (here, 0))
        place = (frame.f_code.co_filename, line)
        if place not in self.__warned:
            self.__warned.add(place)
            message = f"fastobj.jit cannot fuse {operation} ({place[0]}, line {line}); NumPy takes over from there"
            warnings.warn_explicit(message, UserWarning, *place)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(_OWN):
            raise AttributeError(name)
        return getattr(self.__callback, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith(_OWN):
            with suppress(AttributeError):  # a bound method takes none
                return setattr(self.__callback, name, value)
        return super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        return super().__delattr__(name) if name in vars(self) else delattr(self.__callback, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        is_function = isinstance(self.__callback, types.FunctionType)
        return self if is_function else Jitted(copy.deepcopy(self.__callback, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        module, name = getattr(self.__callback, "__module__", ""), getattr(self.__callback, "__qualname__", "")
        if getattr(sys.modules.get(module), name, None) is not self:
            return jit, (self.__callback,)
        # As a decorator this has taken the function's name, so pickle could not find the function under it.
        if module != "__main__":
            return pkgutil.resolve_name, (f"{module}:{name}",)
        _ByValue(pickled := io.BytesIO()).dump(self)
        return restore_jitted, (pickled.getvalue(),)

    def __setstate__(self, callback: Callable[..., Any]) -> None:
        Jitted.__init__(self, callback)


_OWN = ("__", "_Jitted__")


class _ByValue(cloudpickle.Pickler):
    """Makes each wrapper before its function, whose body may name it."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Jitted and value.__module__ == "__main__":
            return object.__new__, (Jitted,), vars(value)["__wrapped__"]
        return super().reducer_override(value)


@stored
def restore_jitted(pickled: bytes) -> Any:
    """Rebuild a pickled callback, with its wrapper or without."""
    callback = pickle.loads(pickled)
    return callback if isinstance(callback, Jitted) else jit(callback)


restore = restore_jitted  # as pickles of 0.2 and 0.3 name it


@public
def jit(callback: _Callback) -> _Callback:
    """Speed up a NumPy objective or metric, in XGBoost's signature or scikit-learn's, with no edit.

    The body runs once per call and gives the same results, to float32 rounding. It adds no weights and no
    start value. What cannot be fused goes on in NumPy, after one warning.
    """
    if not callable(callback):
        raise TypeError(f"jit takes a function, got {callback!r}")
    return cast(_Callback, Jitted(callback))
