"""The stand-in for an array that a custom loss or metric is called with, once, to record its formula."""

import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._across import crossings
from .._graph import algebra
from .._graph.nodes import Node, number, topological_order
from .._graph.operations import ALIASES, FIXED_POWERS, FROM_SCIPY, ON_BOOLEANS, OPERATIONS
from . import piecewise


class UnsupportedCode(TypeError, ValueError):
    """A decorated function's signature, or something it does, cannot be compiled."""


_SUPPORTED = (
    "Write it with arithmetic, comparisons, & | ~, np.where, np.select, np.clip, np.interp, np.sum, np.mean, "
    "np.square, "
    + ", ".join(f"np.{name}" for name, operation in OPERATIONS.items() if operation.listed)
    + f" and, from scipy.special, {', '.join(FROM_SCIPY)}; or keep a plain callback, and speed it up with fastobj.jit"
)
MAX_OPERATIONS = 8000
ACROSS_ROWS = (
    "Across all rows there are np.sum, np.mean, np.std and np.var. For groups, pairs and running sums, name the "
    'groups, as in custom_loss(groups="bag"), and write bag.sum(x), bag.other(x) or bag.cumsum(x). For the several '
    'targets of a row, give multi_target=True, and for its classes link="softmax"'
)
_ADVICE = {
    **dict.fromkeys(("average", "median", "dot", "any", "all", "shape", "size", "cumsum", "bincount"), ACROSS_ROWS),
    **dict.fromkeys(("corrcoef", "cov", "diff", "outer", "argsort", "sort", "groupby", "norm"), ACROSS_ROWS),
    **dict.fromkeys(
        ("max", "min", "amax", "amin"),
        "To compare row by row, use np.maximum or np.minimum. For the largest of a group, give groups=",
    ),
}
_OVER_ALL_ROWS = ("sum", "mean", "std", "var")


def refuse(operation: str, advice: str) -> NoReturn:
    raise UnsupportedCode(f"{operation} cannot be compiled. {advice}.")


def require_no_partner(x: Node, what: str) -> None:
    for partner in crossings.partners_in(x):
        name = partner.value
        refuse(f"{what} that holds {name}.other(x)", f"Run over the partners first, with {name}.sum, mean or max")


class Parameters:
    """The values behind the symbols, and whether the function has looked at one (`if`, `math.log`)."""

    # What a loss of the softmax shows of its classes: their number, and the fewest that its single columns need.
    n_classes: int | None = None
    least_classes = 0

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self.read: set[str] = set()
        self._n_operations = 0

    def count_operation(self) -> None:
        self._n_operations += 1
        if self._n_operations > MAX_OPERATIONS:
            refuse(
                f"A formula that is too long, past the limit of {MAX_OPERATIONS:,} operations,",
                "Look for a closed form of its Python loop, or keep a plain callback",
            )

    def value_of(self, expression: Node) -> Any:
        self.read |= {x.value for x in topological_order([expression]) if x.operation == "parameter"}
        return algebra.evaluate([expression], self.values)[0]


def as_node(operand: Any) -> Node:
    if isinstance(operand, Symbol):
        return operand.node
    if isinstance(operand, np.ndarray | np.generic) and operand.ndim == 0:
        operand = operand.item()
    if isinstance(operand, numbers.Real):
        return number(operand, "bool" if isinstance(operand, bool) else "float32")
    refuse(
        f"A value of type {type(operand).__name__}",
        "Only numbers can come from outside the function. For per-row data, add a positional argument and "
        "use fastobj.attach",
    )


def _can_be_flag(operand: Node) -> bool:
    """A per-row column arrives as float32, whatever it was. Under & | ^ ~ it can only have been truth values."""
    operand = operand.operands[0] if operand.operation == "other" else operand
    is_row_data = operand.operation == "column" and operand.value not in ("y", "margin", "prediction")
    return operand.dtype == "bool" or is_row_data


class Symbol(NDArrayOperatorsMixin):
    def __init__(self, node: Node, parameters: Parameters) -> None:
        self.node = node
        self._parameters = parameters
        self.is_array = not node.uniform

    def _new(self, node: Node, *operands: Any) -> "Symbol":
        """It is an array if this is, or any of the operands that it was made from."""
        self._parameters.count_operation()
        result = Symbol(node, self._parameters)
        result.is_array = any(isinstance(x, Symbol) and x.is_array for x in (self, *operands))
        return result

    def for_each_row(self, node: Node) -> "Symbol":
        """The result of crossing the rows of this array."""
        return self._new(node)

    def _over_rows(self, operation: Callable[[Node, None], Node], axis: Any) -> "Symbol":
        if axis not in (None, 0):
            refuse(f"A sum or mean with axis={axis}", f"Leave it out to run over all rows. {ACROSS_ROWS}")
        require_no_partner(self.node, "A sum or mean over all rows")
        if not self.is_array:
            return self._new(algebra.ZERO if operation in (crossings.variance, crossings.deviation) else self.node)
        result = self._new(operation(self.node, None))
        result.is_array = False
        return result

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> "Symbol":
        return self._over_rows(crossings.total, axis)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> "Symbol":
        return self._over_rows(crossings.mean, axis)

    def var(self, axis: Any = None, *, keepdims: bool = False) -> "Symbol":
        return self._over_rows(crossings.variance, axis)

    def std(self, axis: Any = None, *, keepdims: bool = False) -> "Symbol":
        return self._over_rows(crossings.deviation, axis)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Symbol":
        name = ALIASES.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__":
            refuse(f"np.{ufunc.__name__}.{method}", ACROSS_ROWS)
        (target,) = options.pop("out", (None,))
        if options or not isinstance(target, Symbol | None):
            refuse(
                f"np.{ufunc.__name__} with {', '.join(options) or 'out'}=",
                "Use np.where, and assign the result",
            )
        operands = [as_node(operand) for operand in inputs]
        if all(operand.dtype == "bool" for operand in operands):
            name = ON_BOOLEANS.get(name, name)
        elif ufunc.__name__ in algebra.LOGICAL and not all(map(_can_be_flag, operands)):
            refuse("& | ^ ~ on numbers", "Put each comparison in parentheses: (y > 0) & (margin < 1)")
        if name in FIXED_POWERS:
            name, operands = "power", [*operands, number(FIXED_POWERS[name])]
        if name not in OPERATIONS or not OPERATIONS[name].derivative:
            refuse(f"The function {ufunc.__name__}", _SUPPORTED)
        result = algebra.apply(name, *operands)
        # `+=` changes an array under all its names, but only rebinds a number.
        if target is None or not target.is_array:
            return self._new(result, *inputs)
        self._parameters.count_operation()
        target.node = result
        return target

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        if name == "where" and len(arguments) == 3:
            return self._new(algebra.apply("where", *map(as_node, arguments)), *arguments)
        if name in ("select", "interp"):
            return getattr(piecewise, name)(*arguments, **options)
        if name in _OVER_ALL_ROWS:
            if unknown := options.keys() - {"axis", "keepdims"}:
                refuse(f"np.{name} with {min(unknown)}=", "It takes only axis= and keepdims=")
            return getattr(arguments[0], name)(*arguments[1:], **options)
        if name == "clip":
            first, *bounds = arguments
            return self._new(as_node(first), first).clip(
                *bounds, **{k.removeprefix("a_"): v for k, v in options.items()}
            )
        if name in ("ones_like", "zeros_like", "full_like"):
            fill = as_node(
                (*arguments[1:], options.get("fill_value"))[0] if name == "full_like" else name == "ones_like"
            )
            filled = self._new(algebra.as_type(fill, "float32"))
            filled.is_array = True
            return filled
        refuse(f"np.{name}", _ADVICE.get(name, _SUPPORTED))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        raised = self.copy() if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def copy(self) -> "Symbol":
        return self._new(self.node)

    def astype(self, dtype: Any) -> "Symbol":
        kind = np.dtype(dtype).kind
        if kind not in "fb" and self.node.dtype != "bool":
            refuse(f"astype({np.dtype(dtype)})", "Compare with np.where instead of rounding")
        return self._new(algebra.as_type(self.node, "bool" if kind == "b" else "float32"))

    def _number(self, operation: str, advice: str) -> Any:
        if not self.node.uniform:
            refuse(operation, advice)
        return self._parameters.value_of(self.node)

    def __bool__(self) -> bool:
        return bool(
            self._number(
                "`if`, `and`, `or`, `not` or Python's own `max` and `min` on an array",
                "Use np.where(condition, a, b), the operators & | ~, or np.maximum and np.minimum",
            )
        )

    def __float__(self) -> float:
        return float(self._number("float() or a function of `math` on an array", "Use NumPy's, such as np.log"))

    def __int__(self) -> int:
        return int(float(self))

    __index__ = __int__

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        refuse("Converting to an ndarray (np.asarray, np.array or another library)", _SUPPORTED)

    def __getitem__(self, *_: Any) -> NoReturn:
        refuse("Indexing or masked assignment", "Use np.where(mask, new, old)")

    __setitem__ = __getitem__

    def __len__(self) -> NoReturn:
        refuse("len() or a loop over an array", ACROSS_ROWS)

    __iter__ = __len__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"The array attribute .{name}", _ADVICE.get(name, _SUPPORTED))
