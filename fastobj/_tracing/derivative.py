"""Symbolic differentiation.

It runs forwards, so a `where` chooses between finished derivatives, and a NaN in the branch not taken
goes no further. At a kink it takes the slope to the right, everywhere alike: a smooth loss that is
spelt with `abs` and `maximum` then has the right derivatives at a margin of exactly 0.
"""

import math
from collections.abc import Callable

from .algebra import MINUS_ONE, ONE, ZERO, add, apply, divide, log, multiply, power, subtract, where
from .graph import Node, number, ordered


def _chain(slope: Node, inner: Node) -> Node:
    """slope x inner, and exactly 0 where `inner` was switched off, even if the slope is infinite there."""
    if inner.operation == "where" and ZERO in inner.operands[1:]:
        condition, a, b = inner.operands
        return where(condition, _chain(slope, a), _chain(slope, b))
    return multiply(slope, inner)


def _unless_zero(x: Node, slope: Node) -> Node:
    """An infinite slope at 0, as of a root, counts as none."""
    return where(apply("equal", x, ZERO), ZERO, slope)


def _ahead(a: Node, b: Node, da: Node, db: Node) -> Node:
    """Whether a is the larger just to the right."""
    return apply("where", apply("greater_equal", da, db), apply("greater_equal", a, b), apply("greater", a, b))


# The slope of f at x, given the node f(x) too.
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "arctan": lambda x, f: divide(ONE, add(ONE, multiply(x, x))),
    "cosh": lambda x, f: apply("sinh", x),
    "exp": lambda x, f: f,
    "expit": lambda x, f: multiply(f, subtract(ONE, f)),
    "expm1": lambda x, f: apply("exp", x),
    "log": lambda x, f: divide(ONE, x),
    "log10": lambda x, f: multiply(number(1 / math.log(10)), divide(ONE, x)),
    "log1p": lambda x, f: divide(ONE, add(ONE, x)),
    "log2": lambda x, f: multiply(number(1 / math.log(2)), divide(ONE, x)),
    "log_cosh": lambda x, f: apply("tanh", x),
    "negative": lambda x, f: MINUS_ONE,
    "sign": lambda x, f: ZERO,
    "sinh": lambda x, f: apply("cosh", x),
    "softplus": lambda x, f: apply("expit", x),
    "sqrt": lambda x, f: _unless_zero(x, multiply(number(0.5), divide(ONE, f))),
    "tanh": lambda x, f: subtract(ONE, multiply(f, f)),
}


def _of_two(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    match f.operation:
        case "add" | "subtract":
            return apply(f.operation, da, db)
        case "multiply":
            return multiply(number(2), _chain(a, da)) if a is b else add(_chain(b, da), _chain(a, db))
        case "divide":
            return _chain(divide(ONE, b), subtract(da, _chain(f, db)))
        case "maximum":
            return where(_ahead(a, b, da, db), da, db)
        case "minimum":
            return where(_ahead(a, b, da, db), db, da)
        case "logaddexp":
            share = apply("expit", subtract(a, b))
            return add(_chain(share, da), _chain(subtract(ONE, share), db))
        case "power":
            vertical = apply("bitwise_and", apply("equal", a, ZERO), apply("less", b, ONE))
            by_base = where(vertical, ZERO, multiply(b, power(a, subtract(b, ONE))))
            return add(_chain(by_base, da), _chain(_unless_zero(a, multiply(f, log(a))), db))
    raise NotImplementedError(f"no derivative rule for {f.operation}")


def derivative(root: Node, variable: Node) -> Node:
    slopes = {variable: ONE}
    for f in ordered([root]):
        if f is variable:
            continue
        inner = [slopes[operand] for operand in f.operands]
        if f.dtype == "bool" or all(slope is ZERO for slope in inner):
            slopes[f] = ZERO
        elif f.operation == "where":
            slopes[f] = where(f.operands[0], inner[1], inner[2])
        elif f.operation == "absolute":
            slopes[f] = _chain(where(_ahead(f.operands[0], ZERO, inner[0], ZERO), ONE, MINUS_ONE), inner[0])
        elif len(inner) == 1:
            slopes[f] = _chain(_SLOPES[f.operation](f.operands[0], f), inner[0])
        else:
            slopes[f] = _of_two(f, *f.operands, *inner)
    return slopes[root]
