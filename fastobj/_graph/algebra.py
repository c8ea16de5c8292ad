"""Builds float32 expressions, simplifying as it goes.

Besides dropping zeros and ones, it recognises sigmoid, softplus and log-cosh however they are spelt. Those
overflow nowhere, share one exponential, and have short derivatives of their own.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .nodes import Node, cast, node, number, topological_order

ZERO, ONE, MINUS_ONE = number(0), number(1), number(-1)
TRUE, FALSE = number(1, "bool"), number(0, "bool")
COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
# These take numbers, and give a truth value.
TESTS = (*COMPARISONS, "isnan")
LOGICAL = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_LONGEST_PRODUCT = 8
_OPPOSITES = {"maximum": "minimum", "minimum": "maximum"}

# Those that NumPy lacks, and that the algebra can make of a formula that was written without SciPy.
_IN_FLOAT64: dict[str, Callable[..., Any]] = {
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "softplus": lambda x: np.logaddexp(0, x),
    "log_cosh": lambda x: np.logaddexp(x, -x) - np.log(2),
}


def _in_float64(operation: str) -> Callable[..., Any]:
    if function := _IN_FLOAT64.get(operation) or getattr(np, operation, None):
        return function
    from scipy import special  # on first use, as it is slow to import

    return getattr(special, operation)


def evaluate(roots: Sequence[Node], parameters: Mapping[str, Any]) -> list[Any]:
    """The float64 values of expressions. `parameters` also has any columns that they read, by name."""
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for x in topological_order(roots):
            operands = [values[operand] for operand in x.operands]
            if x.operation == "cast":
                value = operands[0]
            elif operands:
                value = _in_float64(x.operation)(*operands)
            else:
                value = parameters[x.value] if x.operation in ("parameter", "column") else x.value
            values[x] = np.bool_(value) if x.dtype == "bool" else np.float64(value)
    return [values[root] for root in roots]


def _plain(operation: str, *operands: Node, dtype: str = "float32") -> Node:
    built = node(operation, dtype, *operands)
    return number(evaluate([built], {})[0], dtype) if all(x.operation == "number" for x in operands) else built


def as_type(x: Node, dtype: str) -> Node:
    if x.operation == "number":
        return number(bool(x.value) if dtype == "bool" else x.value, dtype)
    return cast(x, dtype)


def apply(operation: str, *operands: Node) -> Node:
    """Any operation of the kernels, on numbers or truth values."""
    if operation == "where":
        condition, a, b = operands
        dtype = "bool" if a.dtype == b.dtype == "bool" else "float32"
        return where(as_type(condition, "bool"), as_type(a, dtype), as_type(b, dtype))
    if operation in LOGICAL:
        return _logical(operation, *(as_type(x, "bool") for x in operands))
    operands = tuple(as_type(x, "float32") for x in operands)
    if operation in TESTS:
        return _plain(operation, *operands, dtype="bool")
    return _RULES[operation](*operands) if operation in _RULES else _plain(operation, *operands)


def _logical(operation: str, *operands: Node) -> Node:
    if operation in ("bitwise_and", "bitwise_or"):
        neutral, decisive = (TRUE, FALSE) if operation == "bitwise_and" else (FALSE, TRUE)
        if decisive in operands:
            return decisive
        if neutral in operands:
            return operands[operands[0] is neutral]
    return _plain(operation, *operands, dtype="bool")


def _inside(x: Node, operation: str) -> Node | None:
    return x.operands[0] if x.operation == operation else None


def _exponent_beside_one(x: Node) -> Node | None:
    """The z in 1 + exp(z)."""
    if x.operation == "add" and ONE in x.operands:
        return _inside(x.operands[x.operands[0] is ONE], "exp")
    return None


def _is_sigmoid(x: Node, clips: int = 2) -> bool:
    """Whether it is one, with at most so many clips around it."""
    clip = _clip_in(x) if clips else None
    return x.operation == "expit" or (clip is not None and _is_sigmoid(clip[0], clips - 1))


def _clip_in(x: Node) -> tuple[Node, Node] | None:
    """The value and the bound, of a `maximum` or `minimum` whose bound is the same on every row."""
    if x.operation not in _OPPOSITES or x.uniform or not any(operand.uniform for operand in x.operands):
        return None
    a, b = x.operands
    return (a, b) if b.uniform else (b, a)


def _clipped_sigmoid(x: Node) -> tuple[Node, Node] | None:
    """In float32 a bound of 1 - 1e-15 is 1. So 1 - x and ln x go inside the clip, where bounds are still float64."""
    return _clip_in(x) if _is_sigmoid(x) else None


def negative(x: Node) -> Node:
    return ZERO if x is ZERO else _inside(x, "negative") or _plain("negative", x)


def add(a: Node, b: Node) -> Node:
    if ZERO in (a, b):
        return b if a is ZERO else a
    if inner := _inside(b, "negative"):
        return subtract(a, inner)
    if inner := _inside(a, "negative"):
        return subtract(b, inner)
    return _plain("add", a, b)


def subtract(a: Node, b: Node) -> Node:
    if ZERO in (a, b):
        return a if b is ZERO else negative(b)
    if a is ONE and b.operation in ("expit", "ndtr"):
        return _plain(b.operation, negative(b.operands[0]))
    if a is ONE and (inner := _inside(b, "erf")):
        return _plain("erfc", inner)
    if a is ONE and (clip := _clipped_sigmoid(b)):
        return _plain(_OPPOSITES[b.operation], *(subtract(ONE, side) for side in clip))
    if a.operation == "number" and 1 < a.value < 1.01 and _is_sigmoid(b):  # 1 + eps - p
        return add(subtract(ONE, b), number(a.value - 1))
    if b is ONE and (inner := _inside(a, "exp")):
        return _plain("expm1", inner)
    return _plain("subtract", a, b)


def multiply(a: Node, b: Node) -> Node:
    if b.uniform and not a.uniform:
        a, b = b, a
    if ZERO in (a, b):
        return ZERO
    for unit, other in ((a, b), (b, a)):
        if unit in (ONE, MINUS_ONE):
            return other if unit is ONE else negative(other)
        if inner := _inside(unit, "negative"):
            return negative(multiply(inner, other))
    # Gathering the factors that are the same on every row takes them out of the loop.
    if a.uniform and not b.uniform and b.operation == "multiply" and b.operands[0].uniform:
        return multiply(multiply(a, b.operands[0]), b.operands[1])
    return _plain("multiply", a, b)


def divide(a: Node, b: Node) -> Node:
    if b is ONE:
        return a
    if b.uniform and not a.uniform:
        return multiply(a, divide(ONE, b))
    if z := _exponent_beside_one(b):
        return _plain("expit", z) if _inside(a, "exp") is z else multiply(a, _plain("expit", negative(z)))
    if z := _inside(b, "exp"):
        return multiply(a, _plain("exp", negative(z)))
    return _plain("divide", a, b)


def power(x: Node, p: Node) -> Node:
    if z := _inside(x, "exp"):
        return _plain("exp", multiply(p, z))
    if p.operation == "number" and (2 * p.value).is_integer() and abs(p.value) <= _LONGEST_PRODUCT:
        result = _plain("sqrt", x) if p.value % 1 else ONE
        for _ in range(int(abs(p.value))):
            result = multiply(result, x)
        return divide(ONE, result) if p.value < 0 else result
    if x.operation == "expit" or (x.operation == "number" and x.value > 0):
        return _plain("exp", multiply(p, log(x)))
    return _plain("power", x, p)


def log(x: Node) -> Node:
    if z := _exponent_beside_one(x):
        return _plain("softplus", z)
    if z := _inside(x, "expit"):
        return _log_expit(z)
    if z := _inside(x, "ndtr"):
        return _plain("log_ndtr", z)
    if clip := _clipped_sigmoid(x):
        return _plain(x.operation, log(clip[0]), log(_plain("maximum", clip[1], ZERO)))
    if z := _inside(x, "cosh"):
        return _plain("log_cosh", z)
    return _inside(x, "exp") or _plain("log", x)


def _log_expit(x: Node) -> Node:
    return negative(_plain("softplus", negative(x)))


def _logit(x: Node) -> Node:
    return _inside(x, "expit") or _plain("logit", x)


def _xlogy(a: Node, b: Node) -> Node:
    """The logarithm of an exponential or a sigmoid is finite, and needs no guard."""
    return multiply(a, log(b)) if b.operation in ("exp", "expit") else _plain("xlogy", a, b)


def _log1p(x: Node) -> Node:
    if z := _inside(x, "exp"):
        return _plain("softplus", z)
    if (inner := _inside(x, "negative")) and _is_sigmoid(inner):
        return log(subtract(ONE, inner))
    return _plain("log1p", x)


def _logaddexp(a: Node, b: Node) -> Node:
    return _plain("softplus", b if a is ZERO else a) if ZERO in (a, b) else _plain("logaddexp", a, b)


def where(condition: Node, a: Node, b: Node) -> Node:
    if a is b or condition.operation == "number":
        return b if condition is FALSE else a
    if a.operation == b.operation and a.operation in ("exp", "expit", "log", "softplus"):
        return _plain(a.operation, where(condition, a.operands[0], b.operands[0]))
    return node("where", a.dtype, condition, a, b)


_RULES: dict[str, Callable[..., Node]] = {
    "add": add, "divide": divide, "log": log, "log1p": _log1p, "logaddexp": _logaddexp, "multiply": multiply,
    "negative": negative, "power": power, "subtract": subtract, "log_expit": _log_expit, "logit": _logit,
    "xlogy": _xlogy,
}  # fmt: skip


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    rebuilt = dict(replacements)
    for x in topological_order([root], replacements.__contains__):
        if x not in rebuilt:
            rebuilt[x] = node(x.operation, x.dtype, *(rebuilt[operand] for operand in x.operands), value=x.value)
    return rebuilt[root]


def in_the_lower_tail(root: Node) -> Node:
    """The same expression, with each chance of an interval, F(a) − F(b), taken as F(−b) − F(−a) where b is positive.

    Near 1 the difference has no digits left. That matters under a logarithm, as in an ordered logit.
    """
    nodes, rebuilt = topological_order([root]), dict[Node, Node]()
    under_a_log = set(topological_order(x for x in nodes if x.operation in ("log", "xlogy")))
    for x in nodes:
        operands = [rebuilt[operand] for operand in x.operands]
        rebuilt[x] = node(x.operation, x.dtype, *operands, value=x.value)
        functions = [operand.operation for operand in operands]
        if x in under_a_log and x.operation == "subtract" and functions in (["expit"] * 2, ["ndtr"] * 2):
            (a,), (b,) = (operand.operands for operand in operands)
            is_high = apply("greater", b, ZERO)
            ends = where(is_high, negative(b), a), where(is_high, negative(a), b)
            rebuilt[x] = subtract(*(node(functions[0], "float32", end) for end in ends))
    return rebuilt[root]


def evaluated_at(root: Node, leaf: Node, replacement: Node) -> Node:
    """The result of `substitute`, simplified for arithmetic on the leaf."""
    rebuilt = {leaf: replacement}
    for x in topological_order([root]):
        if any(operand in rebuilt for operand in x.operands):
            operands = [rebuilt.get(operand, operand) for operand in x.operands]
            vanishes = x.operation == "divide" and operands[0] is ZERO
            rebuilt[x] = ZERO if vanishes else apply(x.operation, *operands)
    return rebuilt.get(root, root)
