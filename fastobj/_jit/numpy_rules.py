"""Turns one NumPy call into a node with exactly NumPy's types, so that nothing is narrowed or widened."""

import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from .._graph.algebra import COMPARISONS, LOGICAL
from .._graph.nodes import Node, cast, number
from .._graph.operations import ALIASES, FIXED_POWERS, FROM_SCIPY, ON_BOOLEANS, OPERATIONS
from .trace import DTYPES

# An array's node, or a number: Python's take the other operand's type, and NumPy's have their own.
Operand = Node | int | float | np.generic


class NotFusable(Exception):
    """NumPy must do this one. It will also raise whatever error the undecorated callback would get."""


def dtype_name(dtype: Any) -> str:
    name = DTYPES.get(np.dtype(dtype))
    if name is None:
        raise NotFusable
    return name


@lru_cache(256)
def _number(text: str, dtype: str) -> Node:
    """Keeps a callback's constants from one call to the next."""
    return number(float.fromhex(text), dtype)


def typed(operand: Operand, dtype: str) -> Node:
    if isinstance(operand, Node):
        return cast(operand, dtype)
    if dtype.startswith("int") and not abs(operand) < (2**31 if dtype == "int32" else 2**53):  # type: ignore[operator, arg-type]
        raise NotFusable  # numbers travel as float64
    return _number(float(operand).hex(), dtype)


def _type_of(operand: Operand) -> Any:
    if isinstance(operand, Node):
        return operand.dtype
    return np.dtype(type(operand)).name if isinstance(operand, np.generic | bool) else type(operand)


@cache
def _plan(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> tuple[str, str, str]:
    """The operation, the type of its operands and the type of its result."""
    name = ufunc.__name__
    home = sys.modules.get("scipy.special") if ALIASES.get(name, name) in FROM_SCIPY else np
    if getattr(home, name, None) is not ufunc:
        raise NotFusable
    try:
        given = [np.dtype(kind) if isinstance(kind, str) else kind for kind in kinds]
        *inputs, result = map(dtype_name, ufunc.resolve_dtypes((*given, None)))
    except TypeError:
        raise NotFusable from None
    dtype = "bool" if name.startswith("logical_") else inputs[0]
    name = ALIASES.get(name, name)
    if dtype == "bool":
        name = ON_BOOLEANS.get(name, name)
        known = name in LOGICAL or name in COMPARISONS
    elif dtype.startswith("int"):
        known = name in ("square", "positive", "power") or (name in OPERATIONS and OPERATIONS[name].takes_integers)
    else:
        known = (name in OPERATIONS and OPERATIONS[name].is_unlimited) or name in FIXED_POWERS
    if not known or (dtype != "bool" and len(set(inputs)) > 1):
        raise NotFusable
    return name, dtype, result


def _power(x: Node, exponent: Node) -> Node:
    dtype, is_float = x.dtype, x.dtype.startswith("float")
    p = exponent.value if exponent.operation == "number" else None
    if p in (1, 2, 3, 4):
        result = x
        for _ in range(int(p) - 1):
            result = Node("multiply", dtype, (result, x))
        return result
    if not is_float:
        raise NotFusable
    if p in (-1, -2):
        return Node("divide", dtype, (typed(1, dtype), _power(x, typed(-p, dtype))))
    return Node("sqrt", dtype, (x,)) if p == 0.5 else Node("power", dtype, (x, exponent))


def ufunc_node(ufunc: np.ufunc, operands: Sequence[Operand]) -> Node:
    name, dtype, result = _plan(ufunc, tuple([_type_of(operand) for operand in operands]))
    nodes = [typed(operand, dtype) for operand in operands]
    if name in FIXED_POWERS:
        return _power(nodes[0], number(FIXED_POWERS[name]))
    return _power(*nodes) if name == "power" else Node(name, result, tuple(nodes))


def where_node(condition: Operand, a: Operand, b: Operand) -> Node:
    dtype = dtype_name(np.result_type(*(x.dtype if isinstance(x, Node) else x for x in (a, b))))
    return Node("where", dtype, (typed(condition, "bool"), typed(a, dtype), typed(b, dtype)))
