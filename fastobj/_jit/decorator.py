"""`jit`: runs an existing callback on stand-ins, and computes what it asked for in one fused loop."""

import copy
import functools
import inspect
import itertools
import pickle
import pkgutil
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import xgboost
from numba import cloudpickle

from .._adapters.xgboost import patches, versions
from .._adapters.xgboost.c_api import view_of
from .._data.arrays import shape_of
from .lazy import Lazy, unwrap
from .pending import Pending
from .trace import DTYPES, Pool, Trace, leaf

_Callback = TypeVar("_Callback", bound=Callable[..., Any])
_LIBRARIES = ("fastobj", "numpy", "pandas", "scipy", "sklearn", "xgboost")

_active: ContextVar[Trace | None] = ContextVar("fastobj_trace", default=None)


def _get(dmatrix: xgboost.DMatrix, getter: str, field: str) -> Any:
    """A stand-in instead of a copy. Other threads get the usual array."""
    trace, n_rows = _active.get(), dmatrix.num_row()
    view = view_of(dmatrix, field)
    if trace is None or not trace.fusing or view.size == 0:
        return getattr(xgboost.DMatrix, getter)(dmatrix)
    shaped = field == "label" and versions.SHAPED_LABELS
    shape = shape_of(n_rows, view.size // n_rows) if shaped else view.shape
    return Lazy(Pending(trace, trace.cell(leaf(view), shape)))


def _set(dmatrix: xgboost.DMatrix, setter: str, *arguments: Any, **options: Any) -> Any:
    # Pending arrays read XGBoost's storage, which this is about to change or move.
    if trace := _active.get():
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


class _Jitted:
    def __init__(self, callback: Callable[..., Any]) -> None:
        functools.update_wrapper(self, callback, updated=())
        self._callback, self._pools = callback, _Pools()
        self._warned: set[tuple[str, int]] = set()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        arrays = [value for value in given if isinstance(value, np.ndarray)]
        # Inside another call the arguments are stand-ins already. Writes through shared memory would go unseen.
        if _active.get() or any(itertools.starmap(np.may_share_memory, itertools.combinations(arrays, 2))):
            return self._callback(*arguments, **options)
        dmatrix = next((value for value in given if isinstance(value, xgboost.DMatrix)), None)
        pool = self._pools.for_arrays if dmatrix is None else self._pools.by_dmatrix.setdefault(dmatrix, Pool())
        pool.next_call()
        trace = Trace(pool, self._warn)
        wrapped = [Lazy(Pending(trace, trace.argument(value))) if _can_stand_in(value) else value for value in given]
        token = _active.set(trace)
        try:
            with nullcontext() if dmatrix is None else patches.intercepting(dmatrix, _get, _set):
                result = self._callback(
                    *wrapped[: len(arguments)], **dict(zip(options, wrapped[len(arguments) :], strict=True))
                )
        finally:
            _active.reset(token)
            trace.settle()
        return unwrap(result)

    def _warn(self, operation: str) -> None:
        here = inspect.currentframe()
        assert here is not None
        frames = traceback.walk_stack(here)
        frame, line = next(
            ((f, line) for f, line in frames if f.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES),
            (here, 0),
        )
        place = (frame.f_code.co_filename, line)
        if place not in self._warned:
            self._warned.add(place)
            message = f"fastobj.jit cannot fuse {operation} ({place[0]}, line {line}); NumPy takes over from there"
            warnings.warn_explicit(message, UserWarning, *place)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """A callback's own attributes, such as a counter, stay where it keeps them."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._callback, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Jitted":
        return self if isinstance(self._callback, types.FunctionType) else _Jitted(copy.deepcopy(self._callback, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        module, name = getattr(self._callback, "__module__", ""), getattr(self._callback, "__qualname__", "")
        if getattr(sys.modules.get(module), name, None) is not self:
            return jit, (self._callback,)
        # As a decorator this has taken the function's name, so pickle could not find the function under it.
        if module == "__main__" and name not in self._callback.__code__.co_names:
            return restore, (cloudpickle.dumps(self._callback),)
        return pkgutil.resolve_name, (f"{module}:{name}",)


def restore(pickled: bytes) -> Any:
    """Rebuild a pickled callback. Stored pickles refer to this function by module and name."""
    return jit(pickle.loads(pickled))


def jit(callback: _Callback) -> _Callback:
    """Speed up a NumPy objective or metric, in XGBoost's signature or scikit-learn's, with no edit.

    The body runs once per call and gives the same results, to float32 rounding. It adds no weights and no
    start value. What cannot be fused goes on in NumPy, after one warning.
    """
    if not callable(callback):
        raise TypeError(f"jit takes a function, got {callback!r}")
    return cast(_Callback, _Jitted(callback))
