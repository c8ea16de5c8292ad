"""The stand-in for an array under `jit`. It records what it can, and otherwise becomes the real thing."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._graph.nodes import cast
from . import foreign
from .numpy_rules import NotFusable, ufunc_node, where_node
from .pending import Pending, gather, is_fusing
from .trace import Cell


def unwrap(value: Any, operation: str = "") -> Any:
    """The value with real arrays for stand-ins, also inside containers."""
    if isinstance(value, Lazy):
        return value._pending.real(operation)
    if type(value) in (tuple, list):
        return type(value)([unwrap(item, operation) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(unwrap(tuple(value), operation))
    return {key: unwrap(item, operation) for key, item in value.items()} if type(value) is dict else value


def _caller() -> Any:
    """The frame that called the function which calls this one."""
    here: Any = inspect.currentframe()
    return here.f_back.f_back or here


def _inside(value: Any) -> Any:
    return value._pending if isinstance(value, Lazy) else value


def _recorded(operation: Callable[..., Any], array: Lazy, /, *arguments: Any, **options: Any) -> Any:
    """A method of `Pending`, on stand-ins."""
    result = operation(array._pending, *map(_inside, arguments), **{key: _inside(x) for key, x in options.items()})
    if isinstance(result, Pending):
        return array if result is array._pending else Lazy(result)
    return result


def _clip(x: Lazy, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    raised = x if low is None else np.maximum(x, low)
    return np.positive(raised, out=out) if high is None else np.minimum(raised, high, out=out)


def _method(name: str) -> Callable[..., Any]:
    """An ndarray method that is recorded, if the recording takes these arguments and does not object."""
    record: Any = _clip if name == "clip" else partial(_recorded, getattr(Pending, name.strip("_")))

    def call(self: Lazy, *arguments: Any, **options: Any) -> Any:
        with self._pending.trace.lock, suppress(NotFusable, TypeError):
            if self._pending.trace.fusing:
                return record(self, *arguments, **options)
        return _by_numpy(name)(self, *arguments, **options)

    return call


def _by_numpy(name: str) -> Callable[..., Any]:
    operation = {
        "__getitem__": "indexing",
        "__setitem__": "this assignment",
        "__bool__": "`if` on an array",
    }.get(name, name)

    def call(self: Lazy, *arguments: Any, **options: Any) -> Any:
        return getattr(unwrap(self, operation), name)(*unwrap(arguments, operation), **unwrap(options, operation))

    return call


def _operator(name: str) -> Callable[..., Any]:
    """An ndarray leaves some operands, such as a sparse matrix, to apply the operator themselves."""
    by_ufunc, by_python = getattr(NDArrayOperatorsMixin, name), getattr(operator, name)

    def call(self: Lazy, other: Any) -> Any:
        if type(other) in (Lazy, np.ndarray, float, int, bool) or isinstance(other, np.generic):
            return by_ufunc(self, other)
        return by_python(unwrap(self, f"arithmetic with a {type(other).__name__}"), unwrap(other))

    return call


_indexed = _method("__getitem__")


class Lazy(NDArrayOperatorsMixin):
    """It has an ndarray's attributes, and only one of its own."""

    __slots__ = ("_pending",)

    def __init__(self, pending: Pending) -> None:
        self._pending = pending

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        """`isinstance` takes it for an ndarray, which is how pandas tells a mask from a list of names."""
        if library := foreign.keeper_running(_caller()):
            self._pending.trace.fall_back(f"a call of {library}")
        return np.ndarray

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and ufunc.nout == 1 and not options.keys() - {"out"}:
            with self._pending.trace.lock:
                try:
                    return _recorded_ufunc(ufunc, [_inside(x) for x in inputs], *options.get("out", ()))
                except NotFusable:
                    pass
        operation = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
        return getattr(ufunc, method)(*unwrap(inputs, operation), **unwrap(options, operation))

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        with self._pending.trace.lock, suppress(NotFusable, TypeError):
            if function in _FUNCTIONS and arguments and (name == "where" or is_fusing(_inside(arguments[0]))):
                return _FUNCTIONS[function](*arguments, **options)
        self._pending.trace.fall_back(f"np.{name}")
        # Going past the dispatch ends here, even if a stand-in sits in a container that `unwrap` does not know.
        function = getattr(function, "_implementation", function)
        return function(*unwrap(arguments, f"np.{name}"), **unwrap(options, f"np.{name}"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(unwrap(self, "conversion to an ndarray (np.asarray, or use as an index)"), dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pending.visible_shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        view, pending = self.reshape(shape), self._pending
        if type(view) is Lazy:
            self._pending = view._pending
        else:
            self._pending = Pending(pending.trace, Cell(pending.cell.node, view.shape, None, view.reshape(-1)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return self._pending.ndim

    @property
    def dtype(self) -> np.dtype:
        return self._pending.dtype

    def __len__(self) -> int:
        return self.shape[0]

    astype, clip, copy, flatten, mean = map(_method, ("astype", "clip", "copy", "flatten", "mean"))
    ravel, reshape, squeeze, sum = map(_method, ("ravel", "reshape", "squeeze", "sum"))
    round, std, var, __setitem__, __copy__ = map(_method, ("round", "std", "var", "__setitem__", "__copy__"))
    __add__, __sub__, __mul__, __matmul__ = map(_operator, ("__add__", "__sub__", "__mul__", "__matmul__"))
    __truediv__, __pow__, __and__, __or__ = map(_operator, ("__truediv__", "__pow__", "__and__", "__or__"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("__lt__", "__le__", "__gt__", "__ge__"))
    __eq__, __ne__ = map(_operator, ("__eq__", "__ne__"))
    __bool__, __contains__, __float__, __int__ = map(_by_numpy, ("__bool__", "__contains__", "__float__", "__int__"))
    __format__, __reduce_ex__, __repr__, __str__ = map(
        _by_numpy, ("__format__", "__reduce_ex__", "__repr__", "__str__")
    )

    def __getitem__(self, key: Any) -> Any:
        found = _indexed(self, key)
        return found.copy() if type(key) is int and foreign.is_shuffling(_caller()) else found

    def __iter__(self) -> Iterator[Any]:
        return iter(unwrap(self, "a loop over an array"))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if name == "T" and self.ndim == 1:
            return self
        return (
            _by_numpy(name).__get__(self)
            if callable(getattr(np.ndarray, name))
            else getattr(unwrap(self, f".{name}"), name)
        )


def _recorded_ufunc(ufunc: np.ufunc, given: list[Any], out: Any = None) -> Lazy:
    if out is None:
        operands, lead = gather(given)
        return Lazy(lead.new(ufunc_node(ufunc, operands)))
    if not is_fusing(target := _inside(out)):
        raise NotFusable
    result = ufunc_node(ufunc, gather([*given, target])[0][:-1])
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise NotFusable
    target.cell.node = cast(result, target.cell.node.dtype)
    return out


def _where(condition: Any, a: Any, b: Any, /) -> Lazy:
    operands, lead = gather([_inside(condition), _inside(a), _inside(b)])
    return Lazy(lead.new(where_node(*operands)))


def _average(values: Lazy, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return values._pending.mean(axis)
    if axis is not None or not is_fusing(_inside(weights)) or values.dtype.kind != "f":
        raise NotFusable
    if weights._pending.shape != values._pending.shape or (total := weights._pending.sum()) == 0:
        raise NotFusable
    weighted = (values * weights).sum()
    return weighted / total.astype(weighted.dtype)


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.around: partial(_recorded, Pending.round),
    np.average: _average,
    np.clip: _clip,
    np.copy: partial(_recorded, Pending.copy),
    np.empty_like: lambda a, dtype=None: _recorded(Pending.filled, a, 0, dtype),
    np.full_like: partial(_recorded, Pending.filled),
    np.mean: partial(_recorded, Pending.mean),
    np.ndim: lambda a: a.ndim,
    np.ones_like: lambda a, dtype=None: _recorded(Pending.filled, a, 1, dtype),
    np.ravel: partial(_recorded, Pending.ravel),
    np.reshape: lambda a, shape: _recorded(Pending.reshape, a, shape),
    np.round: partial(_recorded, Pending.round),
    np.shape: lambda a: a.shape,
    np.size: lambda a: a.size,
    np.squeeze: partial(_recorded, Pending.squeeze),
    np.std: partial(_recorded, Pending.std),
    np.sum: partial(_recorded, Pending.sum),
    np.var: partial(_recorded, Pending.var),
    np.where: _where,
    np.zeros_like: lambda a, dtype=None: _recorded(Pending.filled, a, 0, dtype),
}
