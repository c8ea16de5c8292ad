"""The stand-in for an array under `jit`. It records what it can, and otherwise becomes the real thing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .graph import Node, cast, node, number, shared
from .numpy_rules import NotFusable, Operand, dtype_name, typed, ufunc_node, where_node
from .trace import DTYPES, Cell, Trace


def unwrap(value: Any, operation: str = "") -> Any:
    """The value with real arrays for stand-ins, also inside containers."""
    if isinstance(value, Lazy):
        return value._real(operation)
    if type(value) in (tuple, list):
        return type(value)([unwrap(item, operation) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(unwrap(tuple(value), operation))
    return {key: unwrap(item, operation) for key, item in value.items()} if type(value) is dict else value


def _is_fusing(value: Any) -> bool:
    return isinstance(value, Lazy) and value._trace.fusing


def _gather(values: Sequence[Any]) -> tuple[list[Operand], Lazy]:
    """Operands for one operation, and an array among them that has the result's shape."""
    lazies = [value for value in values if _is_fusing(value)]
    if not lazies or not lazies[0]._trace.has_room():
        raise NotFusable
    lead = lazies[0]
    for other in lazies[1:]:
        if (other._shape, other._trace, other._cell.mask) != (lead._shape, lead._trace, lead._cell.mask):
            raise NotFusable
    return [value._cell.node if _is_fusing(value) else _outsider(value, lead) for value in values], lead


def _outsider(value: Any, lead: Lazy) -> Operand:
    if type(value) in (float, int, bool):
        return value
    value = unwrap(value) if isinstance(value, Lazy) else value  # kept from an earlier call
    if not (type(value) is np.ndarray or isinstance(value, np.generic)) or value.dtype not in DTYPES:
        raise NotFusable
    if isinstance(value, np.generic) or value.ndim == 0:
        return value.dtype.type(value)
    fits = value.ndim <= len(lead._shape) and all(
        a in (1, b) for a, b in zip(value.shape[::-1], lead._shape[::-1], strict=False)
    )
    if not fits or lead._cell.mask is not None:
        raise NotFusable
    return lead._trace.snapshot(value, lead._shape)


def _method(name: str) -> Callable[..., Any]:
    """An ndarray method that `Lazy._<name>` records, if it takes these arguments and does not object."""

    def call(self: Lazy, *arguments: Any, **options: Any) -> Any:
        if self._trace.fusing:
            try:
                return getattr(self, "_" + name.strip("_"))(*arguments, **options)
            except (NotFusable, TypeError):
                pass
        return _by_numpy(name)(self, *arguments, **options)

    return call


def _by_numpy(name: str) -> Callable[..., Any]:
    operation = {
        "__getitem__": "indexing",
        "__setitem__": "this assignment",
        "__bool__": "`if` on an array",
    }.get(name, name)

    def call(self: Lazy, *arguments: Any, **options: Any) -> Any:
        return getattr(self._real(operation), name)(*unwrap(arguments, operation), **unwrap(options, operation))

    return call


class Lazy(NDArrayOperatorsMixin):
    __slots__ = ("_cell", "_shape", "_trace")

    def __init__(self, trace: Trace, cell: Cell, shape: tuple[int, ...] | None = None) -> None:
        self._trace, self._cell, self._shape = trace, cell, cell.shape if shape is None else shape

    def _new(self, contents: Node) -> Lazy:
        return Lazy(self._trace, self._trace.cell(contents, self._shape, self._cell.mask))

    def _real(self, operation: str) -> np.ndarray:
        self._trace.fall_back(operation)
        array = self._cell.array
        assert array is not None
        return array.reshape(self._shape) if self._cell.mask is None else array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        try:
            if method != "__call__" or ufunc.nout != 1 or options.keys() - {"out"}:
                raise NotFusable
            if not options:
                operands, lead = _gather(inputs)
                return lead._new(ufunc_node(ufunc, operands))
            (target,) = options["out"]
            if not _is_fusing(target):
                raise NotFusable
            result = ufunc_node(ufunc, _gather((*inputs, target))[0][:-1])
            if not np.can_cast(result.dtype, target.dtype, "same_kind"):
                raise NotFusable
            target._cell.node = cast(result, target._cell.node.dtype)
            return target
        except NotFusable:
            operation = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
            return getattr(ufunc, method)(*unwrap(inputs, operation), **unwrap(options, operation))

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        if function in _FUNCTIONS and arguments and (name == "where" or _is_fusing(arguments[0])):
            try:
                return _FUNCTIONS[function](*arguments, **options)
            except (NotFusable, TypeError):
                pass
        self._trace.fall_back(f"np.{name}")
        # Going past the dispatch ends here, even if a stand-in sits in a container that `unwrap` does not know.
        function = getattr(function, "_implementation", function)
        return function(*unwrap(arguments, f"np.{name}"), **unwrap(options, f"np.{name}"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._real("conversion to an ndarray (np.asarray, or use as an index)"), dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape if self._cell.mask is None else self._real("the length of x[mask]").shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self._shape) if self._cell.mask is None else 1

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self._cell.node.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def _reshape(self, *shape: Any) -> Lazy:
        if self._cell.mask is not None:
            raise NotFusable
        # An array with no memory behind it applies NumPy's rules for -1, and raises its errors.
        new_shape = np.empty(self._shape, np.dtype([])).reshape(*shape).shape
        if not new_shape:
            raise NotFusable
        return Lazy(self._trace, self._cell, new_shape)

    def _ravel(self) -> Lazy:
        return self._reshape(-1)

    def _flatten(self) -> Lazy:
        return self._ravel()._copy()

    def _squeeze(self) -> Lazy:
        return self._reshape([length for length in self._shape if length != 1])

    def _copy(self) -> Lazy:
        return self._new(self._cell.node)

    def _astype(self, dtype: Any, *, copy: bool = True) -> Lazy:
        return self._new(cast(self._cell.node, dtype_name(dtype))) if copy or dtype != self.dtype else self

    def _clip(self, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
        low, high = (a_min if min is None else min), (a_max if max is None else max)
        raised = self if low is None else np.maximum(self, low)
        return np.positive(raised, out=out) if high is None else np.minimum(raised, high, out=out)

    def _filled(self, fill_value: Any, dtype: Any = None) -> Lazy:
        if np.ndim(fill_value) != 0:
            raise NotFusable
        return self._new(typed(_outsider(fill_value, self), dtype_name(self.dtype if dtype is None else dtype)))

    def _totals(self, axis: Any, dtype: Any) -> tuple[Any, Any]:
        """The sum of the entries and their number, computed now so that the caller gets real numbers."""
        if axis is not None and (self.ndim, axis) not in ((1, 0), (1, -1)):
            raise NotFusable
        if dtype is not None and np.dtype(dtype).kind != "f":
            raise NotFusable
        size, values, mask = math.prod(self._shape), self._cell.node, self._cell.mask
        if mask is None:
            return self._trace.compute(size, (), [values])[1][0], size
        return self._trace.compute(
            size, (), [node("where", values.dtype, mask, values, number(0, values.dtype)), mask]
        )[1]

    def _sum(self, axis: Any = None, dtype: Any = None) -> Any:
        total, _ = self._totals(axis, dtype)
        if self.dtype.kind == "i" and abs(total) >= 2**53:
            raise NotFusable
        return total.astype(dtype or (self.dtype if self.dtype.kind == "f" else np.int64))

    def _mean(self, axis: Any = None, dtype: Any = None) -> Any:
        total, count = self._totals(axis, dtype)
        return (total / count).astype(dtype or (self.dtype if self.dtype.kind == "f" else np.float64))

    def _mask(self, key: Any) -> Node:
        if getattr(key, "dtype", None) != np.bool_ or self._cell.mask is not None or key.shape != self._shape:
            raise NotFusable
        return typed(_gather([self, key])[0][1], "bool")

    def _getitem(self, key: Any) -> Lazy:
        if _selects_all(key):
            return Lazy(self._trace, self._cell, self._shape)
        return Lazy(self._trace, self._trace.cell(self._cell.node, self._shape, shared(self._mask(key))))

    def _setitem(self, key: Any, value: Any) -> None:
        old = self._cell.node
        if _selects_all(key):
            self._cell.node = typed(_gather([self, value])[0][1], old.dtype)
            return
        mask = self._mask(key)
        if _is_fusing(value) and value._cell.mask is shared(mask) and value._shape == self._shape:
            new: Operand = value._cell.node
        elif isinstance(value, int | float | np.generic):
            new = _outsider(value, self)
        else:
            raise NotFusable
        self._cell.node = Node("where", old.dtype, (mask, typed(new, old.dtype), old))

    astype, clip, copy, flatten, mean = map(_method, ("astype", "clip", "copy", "flatten", "mean"))
    ravel, reshape, squeeze, sum = map(_method, ("ravel", "reshape", "squeeze", "sum"))
    __getitem__, __setitem__, __copy__ = map(_method, ("__getitem__", "__setitem__", "__copy__"))
    __bool__, __contains__, __float__, __int__ = map(_by_numpy, ("__bool__", "__contains__", "__float__", "__int__"))
    __format__, __reduce_ex__, __repr__, __str__ = map(
        _by_numpy, ("__format__", "__reduce_ex__", "__repr__", "__str__")
    )

    def __iter__(self) -> Iterator[Any]:
        return iter(self._real("a loop over an array"))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if name == "T" and self.ndim == 1:
            return self
        return (
            _by_numpy(name).__get__(self)
            if callable(getattr(np.ndarray, name))
            else getattr(self._real(f".{name}"), name)
        )


def _selects_all(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key == slice(None))


def _where(condition: Any, a: Any, b: Any, /) -> Lazy:
    operands, lead = _gather([condition, a, b])
    return lead._new(where_node(*operands))


def _average(values: Lazy, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return values._mean(axis)
    if axis is not None or not _is_fusing(weights) or weights._shape != values._shape or values.dtype.kind != "f":
        raise NotFusable
    total = weights._sum()
    if total == 0:
        raise NotFusable
    return (values * weights).sum() / total


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.average: _average,
    np.clip: Lazy._clip,
    np.copy: Lazy._copy,
    np.empty_like: lambda a, dtype=None: a._filled(0, dtype),
    np.full_like: Lazy._filled,
    np.mean: Lazy._mean,
    np.ndim: lambda a: a.ndim,
    np.ones_like: lambda a, dtype=None: a._filled(1, dtype),
    np.ravel: Lazy._ravel,
    np.reshape: lambda a, shape: a._reshape(shape),
    np.shape: lambda a: a.shape,
    np.size: lambda a: a.size,
    np.squeeze: Lazy._squeeze,
    np.sum: Lazy._sum,
    np.where: _where,
    np.zeros_like: lambda a, dtype=None: a._filled(0, dtype),
}
