"""An array under `jit` that has yet to be computed, and the operations that can be recorded on it.

Each raises `NotFusable` for arguments that NumPy must handle.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.nodes import Node, cast, node, number, shared
from .numpy_rules import NotFusable, Operand, dtype_name, typed, ufunc_node
from .trace import DTYPES, Cell, Trace

_EXACT_POWERS_OF_TEN = 22


def is_fusing(value: Any) -> bool:
    return isinstance(value, Pending) and value.trace.fusing


def gather(values: Sequence[Any]) -> tuple[list[Operand], Pending]:
    """Operands for one operation, and an array among them that has the result's shape."""
    fusing = [value for value in values if is_fusing(value)]
    if not fusing or not fusing[0].trace.has_room():
        raise NotFusable
    lead = fusing[0]
    for other in fusing[1:]:
        if (other.shape, other.trace, other.cell.mask) != (lead.shape, lead.trace, lead.cell.mask):
            raise NotFusable
    return [value.cell.node if is_fusing(value) else _outsider(value, lead) for value in values], lead


def _outsider(value: Any, lead: Pending) -> Operand:
    if type(value) in (float, int, bool):
        return value
    value = value.real("") if isinstance(value, Pending) else value  # kept from an earlier call
    if not (type(value) is np.ndarray or isinstance(value, np.generic)) or value.dtype not in DTYPES:
        raise NotFusable
    if isinstance(value, np.generic) or value.ndim == 0:
        return value.dtype.type(value)
    fits = value.ndim <= len(lead.shape) and all(
        a in (1, b) for a, b in zip(value.shape[::-1], lead.shape[::-1], strict=False)
    )
    if not fits or lead.cell.mask is not None:
        raise NotFusable
    return lead.trace.snapshot(value, lead.shape)


class Pending:
    __slots__ = ("cell", "shape", "trace")

    def __init__(self, trace: Trace, cell: Cell, shape: tuple[int, ...] | None = None) -> None:
        # For `x[mask]`, the shape is that of x.
        self.trace, self.cell, self.shape = trace, cell, cell.shape if shape is None else shape

    def new(self, contents: Node) -> Pending:
        return Pending(self.trace, self.trace.cell(contents, self.shape, self.cell.mask))

    def real(self, operation: str) -> np.ndarray:
        self.trace.fall_back(operation)
        array = self.cell.array
        assert array is not None
        return array.reshape(self.shape) if self.cell.mask is None else array

    @property
    def visible_shape(self) -> tuple[int, ...]:
        return self.shape if self.cell.mask is None else self.real("the length of x[mask]").shape

    @property
    def ndim(self) -> int:
        return len(self.shape) if self.cell.mask is None else 1

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.cell.node.dtype)

    def reshape(self, *shape: Any) -> Pending:
        if self.cell.mask is not None:
            raise NotFusable
        # An array with no memory behind it applies NumPy's rules for -1, and raises its errors.
        new_shape = np.empty(self.shape, np.dtype([])).reshape(*shape).shape
        if not new_shape:
            raise NotFusable
        return Pending(self.trace, self.cell, new_shape)

    def ravel(self) -> Pending:
        return self.reshape(-1)

    def flatten(self) -> Pending:
        return self.ravel().copy()

    def squeeze(self) -> Pending:
        return self.reshape([length for length in self.shape if length != 1])

    def copy(self) -> Pending:
        return self.new(self.cell.node)

    def astype(self, dtype: Any, *, copy: bool = True) -> Pending:
        return self.new(cast(self.cell.node, dtype_name(dtype))) if copy or dtype != self.dtype else self

    def filled(self, fill_value: Any, dtype: Any = None) -> Pending:
        if np.ndim(fill_value) != 0:
            raise NotFusable
        return self.new(typed(_outsider(fill_value, self), dtype_name(self.dtype if dtype is None else dtype)))

    def _totals(self, axis: Any, dtype: Any, terms: Node | None = None) -> tuple[Any, Any]:
        """The sum of the entries, or of a term for each, and their number. Computed now, to give real numbers."""
        if axis is not None and (self.ndim, axis) not in ((1, 0), (1, -1)):
            raise NotFusable
        if dtype is not None and np.dtype(dtype).kind != "f":
            raise NotFusable
        size, values, mask = math.prod(self.shape), terms or self.cell.node, self.cell.mask
        if mask is None:
            return self.trace.compute(size, (), [values])[1][0], size
        selected = node("where", values.dtype, mask, values, number(0, values.dtype))
        return self.trace.compute(size, (), [selected, mask])[1]

    def sum(self, axis: Any = None, dtype: Any = None) -> Any:
        total, _ = self._totals(axis, dtype)
        if self.dtype.kind == "i" and abs(total) >= 2**53:
            raise NotFusable
        return total.astype(dtype or (self.dtype if self.dtype.kind == "f" else np.int64))

    def mean(self, axis: Any = None, dtype: Any = None) -> Any:
        total, count = self._totals(axis, dtype)
        return (total / count).astype(dtype or (self.dtype if self.dtype.kind == "f" else np.float64))

    def var(self, axis: Any = None, *, ddof: Any = 0) -> Any:
        """In two passes, as NumPy does it: the mean, then the squared distances from it."""
        mean = self.mean(axis)
        distance = ufunc_node(np.subtract, [cast(self.cell.node, dtype_name(mean.dtype)), mean])
        total, count = self._totals(axis, None, ufunc_node(np.square, [distance]))
        if count <= ddof:
            raise NotFusable
        return (total / (count - ddof)).astype(mean.dtype)

    def std(self, axis: Any = None, *, ddof: Any = 0) -> Any:
        return np.sqrt(self.var(axis, ddof=ddof))

    def round(self, decimals: int = 0) -> Pending:
        """NumPy's own steps: scale by a power of ten, round half to even, and scale back."""
        if self.dtype.kind != "f" or abs(operator.index(decimals)) > _EXACT_POWERS_OF_TEN:
            raise NotFusable
        if decimals == 0:
            return self.new(ufunc_node(np.rint, [self.cell.node]))
        there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
        scale = float(10 ** abs(int(decimals)))
        return self.new(ufunc_node(back, [ufunc_node(np.rint, [ufunc_node(there, [self.cell.node, scale])]), scale]))

    def _mask(self, key: Any) -> Node:
        if getattr(key, "dtype", None) != np.bool_ or self.cell.mask is not None or _visible_shape(key) != self.shape:
            raise NotFusable
        return typed(gather([self, key])[0][1], "bool")

    def getitem(self, key: Any) -> Pending:
        if _selects_all(key):
            return Pending(self.trace, self.cell, self.shape)
        return Pending(self.trace, self.trace.cell(self.cell.node, self.shape, shared(self._mask(key))))

    def setitem(self, key: Any, value: Any) -> None:
        old = self.cell.node
        if _selects_all(key):
            self.cell.node = typed(gather([self, value])[0][1], old.dtype)
            return
        mask = self._mask(key)
        if is_fusing(value) and value.cell.mask is shared(mask) and value.shape == self.shape:
            new: Operand = value.cell.node
        elif isinstance(value, int | float | np.generic):
            new = _outsider(value, self)
        else:
            raise NotFusable
        self.cell.node = Node("where", old.dtype, (mask, typed(new, old.dtype), old))


def _visible_shape(array: Any) -> tuple[int, ...]:
    return array.visible_shape if isinstance(array, Pending) else array.shape


def _selects_all(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key == slice(None))
