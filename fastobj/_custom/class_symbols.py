"""The stand-in for an array in a formula of classes or targets. It has a shape, and sums along either axis."""

from collections.abc import Callable
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from .._across import crossings
from .._graph import algebra, classwise
from .._graph.classwise import Width
from .._graph.nodes import Node, number, topological_order
from .symbols import Parameters, Symbol, as_node, refuse, require_no_partner

MAX_CLASSES = 1000
# Each is a pass over the classes, and the Hessian has a term for every two.
MAX_CROSSINGS = 48
_ALONG_CLASSES = "Use axis=1 on a table, for a row's own columns. For the largest of a group, give groups="
_EVERY_ROW = slice(None)


class Form(Enum):
    NUMBER = "()"
    TOTAL = "(), from all rows"
    # Made of per-row columns alone, whose shape shows only in how they are used.
    OPEN = "(n,) or (n, K)"
    ROWS = "(n,)"
    COLUMN = "(n, 1)"
    BY_CLASS = "(K,)"
    TABLE = "(n, K)"


_SCALARS = (Form.NUMBER, Form.TOTAL)
# Those with a value for each class.
_WIDE = (Form.BY_CLASS, Form.TABLE)


class ClassParameters(Parameters):
    _n_crossings = 0

    def count_crossing(self) -> None:
        self._n_crossings += 1
        if self._n_crossings > MAX_CROSSINGS:
            refuse(
                f"A formula with more than {MAX_CROSSINGS} sums, maxima, products and single columns",
                "In place of a loop over the classes, multiply by a constant vector or matrix",
            )

    def common(self, a: Width, b: Width) -> Width:
        """A constant that meets the classes says how many there are."""
        given = {a, b} - {None}
        known = (given | {self.n_classes}) - {None} if None in (a, b) else given
        if len(known) > 1:
            refuse(f"Combining {' and '.join(map(str, known))} columns", "Give a constant one for each class")
        if None not in (a, b):
            return a
        self.n_classes = next(iter(known), None)
        if (self.n_classes or 0) > MAX_CLASSES:
            refuse(
                f"A constant for {self.n_classes:,} classes, past the limit of {MAX_CLASSES:,},",
                "If it has a value for each row, add a positional argument and use fastobj.attach",
            )
        return None


def _is_array(operand: Any) -> bool:
    return isinstance(operand, list | tuple | np.ndarray) and np.ndim(operand) > 0 or hasattr(type(operand), "iloc")


def _numbers(operand: Any) -> np.ndarray:
    values = np.asarray(operand, np.float64)
    if np.isnan(values).any():
        refuse("A constant that holds NaN", "Fill it in")
    return values


class ClassSymbol(Symbol):
    _parameters: ClassParameters

    def __init__(self, node: Node, parameters: ClassParameters, form: Form, width: Width = None) -> None:
        super().__init__(node, parameters)
        self.form, self.width, self.is_array = form, width, form not in _SCALARS

    def _new(self, node: Node, *operands: Any) -> "ClassSymbol":
        return self._shaped(node, self.form, self.width)

    def for_each_row(self, node: Node) -> "ClassSymbol":
        return self._shaped(node, Form.TABLE if self.form is Form.BY_CLASS else self.form, self.width)

    def _shaped(self, node: Node, form: Form, width: Width = None) -> "ClassSymbol":
        self._parameters.count_operation()
        return ClassSymbol(node, self._parameters, form, width)

    def as_table(self) -> "ClassSymbol":
        """Per-row columns that are used as a table have a value for each class."""
        if self.form is not Form.OPEN:
            return self
        columns = [
            x for x in topological_order([self.node]) if x.operation == "column" and x is not classwise.N_CLASSES
        ]
        wide = reduce(lambda root, x: algebra.substitute(root, {x: classwise.by_class(x.value)}), columns, self.node)
        return ClassSymbol(wide, self._parameters, Form.TABLE)

    def _constant(self, operand: Any) -> "ClassSymbol":
        values = _numbers(operand)
        if values.shape[:-1] not in ((), (1,)):
            refuse(
                f"An array of the shape {values.shape}", "A constant has one number for each class, or comes after @"
            )
        if values.size == 1:
            return ClassSymbol(number(values.item()), self._parameters, Form.NUMBER)
        return ClassSymbol(classwise.constants(values), self._parameters, Form.BY_CLASS, values.size)

    def _elementwise(self, operands: Any, in_numpy: Callable[..., Any], recorded: Callable[..., Any]) -> Any:
        """Broadcast as NumPy would. `recorded(like, *operands)` is the operation, with a result shaped as `like`."""
        symbols = [x for x in operands if isinstance(x, ClassSymbol)]
        if any(map(_is_array, operands)) and all(x.form is Form.NUMBER for x in symbols):
            return in_numpy(*(np.asarray(x) if isinstance(x, Symbol) else x for x in operands))
        operands = [self._constant(x) if _is_array(x) else x for x in operands]
        forms = {x.form for x in operands if isinstance(x, ClassSymbol)}
        if forms & {*_WIDE, Form.COLUMN}:
            if Form.ROWS in forms:
                refuse("Combining the shape (n,) with (n, K) or (n, 1)", "Add [:, None], or keepdims=True")
            operands = [x.as_table() if isinstance(x, ClassSymbol) else x for x in operands]
        symbols = [x for x in operands if isinstance(x, ClassSymbol)]
        form = max((x.form for x in symbols), key=list(Form).index)
        form = Form.TABLE if form is Form.BY_CLASS and Form.COLUMN in forms else form
        # A total has settled the shapes of the columns in it.
        form = Form.ROWS if form is Form.OPEN and Form.TOTAL in forms else form
        widths = [x.width for x in symbols if x.form in _WIDE]
        width = reduce(self._parameters.common, widths) if widths else None
        return recorded(ClassSymbol(self.node, self._parameters, form, width), *operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and not options:
            return self._times(*inputs)

        def recorded(like: ClassSymbol, *operands: Any) -> Any:
            result: Any = Symbol.__array_ufunc__(like, ufunc, method, *operands, **options)
            result.form, result.width = like.form, like.width  # which matters to the target of `+=`
            return result

        return self._elementwise(inputs, ufunc, recorded)

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        name = {"amax": "max", "amin": "min"}.get(function.__name__, function.__name__)
        if name in ("max", "min"):
            return getattr(arguments[0], name)(*arguments[1:], **options)
        if name == "norm":
            return _norm(*arguments, **options)
        if name == "dot" and not options:
            return self._times(*arguments)
        if name != "where":
            return super().__array_function__(function, types, arguments, options)
        return self._elementwise(
            arguments, function, lambda like, *operands: Symbol.__array_function__(like, function, types, operands, {})
        )

    def _across(self, operation: Callable[[Node, Width], Node], axis: Any, keepdims: bool) -> "ClassSymbol":
        table = self.as_table()
        is_vector = table.form is Form.BY_CLASS and axis in (None, 0, -1)
        if not is_vector and (axis not in (1, -1) or table.form not in (Form.TABLE, Form.COLUMN)):
            refuse(f"A sum, mean or maximum of the shape {self.form.value} with axis={axis}", _ALONG_CLASSES)
        self._parameters.count_crossing()
        result = operation(table.node, table.width if table.form in _WIDE else 1)
        return self._shaped(result, Form.TOTAL if is_vector else Form.COLUMN if keepdims else Form.ROWS)

    def _reduced(self, across: Callable[..., Node], over: Callable[..., Node], axis: Any, keepdims: bool) -> Any:
        """`across` runs along the classes, and `over` along the rows."""
        if self.form in _SCALARS:
            return self.copy()
        if self.form is Form.BY_CLASS or axis not in (None, 0):
            return self._across(across, axis, keepdims)
        require_no_partner(self.node, "A sum or mean over all rows")
        if self.form is not Form.TABLE:
            return self._shaped(over(self.node, None), Form.TOTAL)
        if axis is None:
            return self._shaped(over(self._across(across, 1, keepdims=False).node, None), Form.TOTAL)
        return self._shaped(over(self.node, None), Form.BY_CLASS, self.width)

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> "ClassSymbol":
        return self._reduced(classwise.total, crossings.total, axis, keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> "ClassSymbol":
        return self._reduced(classwise.mean, crossings.mean, axis, keepdims)

    def var(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return ((self - self.mean(axis, keepdims=True)) ** 2).mean(axis, keepdims=keepdims)

    def std(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return np.sqrt(self.var(axis, keepdims=keepdims))

    def max(self, axis: Any = None, *, keepdims: bool = False) -> "ClassSymbol":
        return self._across(classwise.largest, axis, keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return -(-self).max(axis, keepdims=keepdims)

    def dot(self, other: Any) -> "ClassSymbol":
        return self._times(self, other)

    def _times(self, left: Any, right: Any) -> "ClassSymbol":
        table = left.as_table() if isinstance(left, ClassSymbol) else None
        if table is None or table.form is not Form.TABLE or not _is_array(right) or np.ndim(right) > 2:
            refuse("This matrix product", "Write table @ constant, with a table of the shape (n, K) on the left")
        matrix = _numbers(right)
        width = self._parameters.common(table.width, len(matrix))
        self._parameters.count_crossing()
        if matrix.size == len(matrix):
            weighted = algebra.apply("multiply", table.node, classwise.constants(matrix))
            return self._shaped(classwise.total(weighted, width), Form.ROWS if matrix.ndim == 1 else Form.COLUMN)
        if matrix.shape[1] > MAX_CLASSES:
            refuse(f"A matrix of {matrix.shape[1]:,} columns", f"The limit is {MAX_CLASSES:,}")
        columns = None if matrix.shape[1] == self._parameters.n_classes else matrix.shape[1]
        return self._shaped(classwise.product(table.node, matrix), Form.TABLE, columns)

    def __getitem__(self, key: Any) -> Any:
        rows, index = key if isinstance(key, tuple) and len(key) == 2 else (None, None)
        if not (rows is Ellipsis or isinstance(rows, slice) and rows == _EVERY_ROW):
            refuse("This indexing", "Use [:, k] for one class, [:, None] for a new axis, or multiply by y")
        if index is None and self.form in (Form.ROWS, Form.OPEN):
            return self._shaped(self.node, Form.COLUMN)
        is_number = isinstance(index, int | np.integer) or (isinstance(index, ClassSymbol) and not index.is_array)
        if not is_number or self.form in (*_SCALARS, Form.ROWS, Form.BY_CLASS):
            refuse("This indexing", "Use [:, k] for one class, or multiply by a constant vector or matrix")
        table, k = self.as_table(), int(index)  # type: ignore[arg-type]
        width = table.width if table.form is Form.TABLE else 1
        if width is None:
            self._parameters.least_classes = max(self._parameters.least_classes, k + 1, -k)
        elif not -width <= k < width:
            raise IndexError(f"index {k} is out of bounds for axis 1 with size {width}")
        if width == 1:
            return self._shaped(table.node, Form.ROWS)
        place = number(k) if k >= 0 else algebra.add(classwise.count(width), number(k))
        is_chosen = algebra.apply("equal", classwise.CLASS_NUMBER, place)
        return self._shaped(algebra.apply("where", is_chosen, table.node, algebra.ZERO), Form.TABLE, width).sum(axis=1)

    @property
    def shape(self) -> Any:
        table = self.as_table()
        if table.form is not Form.TABLE:
            refuse(".shape", "Only that of a table can be read, as y.shape[1]")
        return _Shape(table.width or ClassSymbol(classwise.N_CLASSES, self._parameters, Form.NUMBER))

    def _number(self, operation: str, advice: str) -> Any:
        if self.form is Form.NUMBER and not self.node.uniform:
            refuse("Using y.shape[1] as a Python number", "It is not known yet. Make the number of classes a parameter")
        return super()._number(operation, advice)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """A parameter may go into a constant, which is then made again when that parameter changes."""
        return super().__array__() if self.is_array else np.asarray(float(self), dtype)


def _norm(x: ClassSymbol, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None or axis is None:
        refuse("This np.linalg.norm", "Give it axis=1 and no ord=, or write it with np.sum")
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


class _Shape:
    def __init__(self, n_columns: Any) -> None:
        self._n_columns = n_columns

    def __getitem__(self, axis: Any) -> Any:
        if axis not in (1, -1):
            refuse("The number of rows", "Use np.mean, or np.sum(np.ones_like(y[:, 0]))")
        return self._n_columns


def per_row(result: Any) -> Node:
    if isinstance(result, ClassSymbol) and result.form in _WIDE:
        refuse("A result of the shape (n, K)", "Return one value for each row, such as np.sum(..., axis=1)")
    return as_node(result)
