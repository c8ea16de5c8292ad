"""The rules of differentiation. Each takes the node f, its operands, and then their derivatives.

At a kink they take the slope to the right, everywhere alike: a smooth loss that is spelt with `abs` and
`maximum` then has the right derivatives at a margin of exactly 0.
"""

import math
from collections.abc import Callable

from .algebra import MINUS_ONE, ONE, ZERO, add, apply, divide, log, multiply, negative, power, subtract, where
from .nodes import Node, number

Rule = Callable[..., Node]

# Each level is a copy of the product, so with no limit a chain of `maximum`s would grow as its length squared.
_DEEPEST_SWITCH = 6


def _chain(slope: Node, inner: Node, depth: int = 0) -> Node:
    """slope x inner, and exactly 0 where `inner` was switched off, even if the slope is infinite there."""
    if inner.operation == "where" and ZERO in inner.operands[1:] and depth < _DEEPEST_SWITCH:
        condition, a, b = inner.operands
        return where(condition, _chain(slope, a, depth + 1), _chain(slope, b, depth + 1))
    return multiply(slope, inner)


def unless_zero(x: Node, slope: Node) -> Node:
    """An infinite slope at 0, as of a root, counts as none."""
    return where(apply("equal", x, ZERO), ZERO, slope)


def _ahead(a: Node, b: Node, da: Node, db: Node) -> Node:
    """Whether a is the larger just to the right."""
    return apply("where", apply("greater_equal", da, db), apply("greater_equal", a, b), apply("greater", a, b))


def slope(at: Callable[[Node, Node], Node]) -> Rule:
    """The chain rule, for a function whose slope is `at(x, f(x))`."""
    return lambda f, x, dx: _chain(at(x, f), dx)


def flat(f: Node, *_: Node) -> Node:
    return ZERO


def linear(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return apply(f.operation, da, db)


def product(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return multiply(number(2), _chain(a, da)) if a is b else add(_chain(b, da), _chain(a, db))


def quotient(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return _chain(divide(ONE, b), subtract(da, _chain(f, db)))


def chosen(f: Node, condition: Node, a: Node, b: Node, _: Node, da: Node, db: Node) -> Node:
    return where(condition, da, db)


def of_absolute(f: Node, x: Node, dx: Node) -> Node:
    return _chain(where(_ahead(x, ZERO, dx, ZERO), ONE, MINUS_ONE), dx)


def of_maximum(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return where(_ahead(a, b, da, db), da, db)


def of_minimum(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return where(_ahead(a, b, da, db), db, da)


def _evenly(comparison: str) -> Rule:
    def rule(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
        tied = where(apply("equal", a, b), multiply(number(0.5), add(da, db)), db)
        return where(apply(comparison, a, b), da, tied)

    return rule


# For slopes that are taken apart and then added up. "To the right" would be another way for each, so in |x - mean x| on
# a group of one row they would not cancel. These take the mean of a kink's two slopes instead.
EVEN_AT_KINKS: dict[str, Rule] = {
    "absolute": slope(lambda x, f: apply("sign", x)),
    "maximum": _evenly("greater"),
    "minimum": _evenly("less"),
}


def of_logaddexp(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    share = apply("expit", subtract(a, b))
    return add(_chain(share, da), _chain(subtract(ONE, share), db))


def of_power(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    vertical = apply("bitwise_and", apply("equal", a, ZERO), apply("less", b, ONE))
    by_base = where(vertical, ZERO, multiply(b, power(a, subtract(b, ONE))))
    return add(_chain(by_base, da), _chain(unless_zero(a, multiply(f, log(a))), db))


def of_xlogy(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return add(_chain(unless_zero(b, log(b)), da), _chain(unless_zero(a, divide(a, b)), db))


def of_betaln(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return negative(add(_chain(apply("digamma_rise", a, b), da), _chain(apply("digamma_rise", b, a), db)))


def of_digamma_rise(f: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    upper = apply("positive_trigamma", add(a, b))
    return add(_chain(subtract(upper, apply("positive_trigamma", a)), da), _chain(upper, db))


def slope_of_erf(x: Node) -> Node:
    return multiply(number(2 / math.sqrt(math.pi)), apply("exp", negative(multiply(x, x))))


def normal_density(x: Node) -> Node:
    return multiply(number(1 / math.sqrt(2 * math.pi)), apply("exp", multiply(number(-0.5), multiply(x, x))))


def bend_of_log_ndtr(x: Node, f: Node) -> Node:
    """-f (x + f), where f is the slope. Far to the left x + f cancels, and the series in 1/x^2 takes over."""
    w, series = divide(ONE, multiply(x, x)), ZERO
    for coefficient in (518, -50, 6, -1, 1):
        series = add(multiply(series, w), number(coefficient))
    return negative(where(apply("less", x, number(-9)), series, multiply(f, add(x, f))))
