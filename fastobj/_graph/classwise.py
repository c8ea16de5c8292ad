"""Expressions over rows of K classes, and their derivatives in the K margins.

A node has one value for each row, or one for each row and class. Three operations *cross* classes: "sum", "max" and
"product", with a constant matrix. Between them all is elementwise, and `derivative` serves. So a gradient is pulled
back from crossing to crossing. The Hessian's diagonal is the elementwise slope of that gradient, plus what reaches it
through each crossing. No step makes a K × K array for a row.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from .algebra import ONE, ZERO, add, apply, as_type, divide, multiply, negative, subtract
from .derivative import derivative
from .nodes import Node, node, number, topological_order

# Of a node's classes: a number, or None for those of the model.
Width = int | None

CROSSINGS = ("sum", "max", "product")


class TooDeep(Exception):
    """The margins pass through two matrices, with more than a product between them."""


def by_class(name: str) -> Node:
    """A column with a value for each class."""
    return node("column", "float32", value=(name,))


def constants(values: np.ndarray) -> Node:
    """One number for each class."""
    return node("column", "float32", value=np.asarray(values, np.float32).tobytes())


# No name with a space can be a user's column.
MARGINS, CLASS_NUMBER = by_class("all margins"), by_class("class number")
N_CLASSES, LOG_TOTAL = (node("column", "float32", value=name) for name in ("number of classes", "ln sum exp"))
PROBABILITIES = apply("exp", subtract(MARGINS, LOG_TOTAL))
ONE_HOT = as_type(apply("equal", CLASS_NUMBER, node("column", "float32", value="y")), "float32")


def is_crossing(x: Node) -> bool:
    return x.operation in CROSSINGS


def varies_by_class(root: Node) -> bool:
    return any(
        x.operation == "product" or (x.operation == "column" and not isinstance(x.value, str))
        for x in topological_order([root], is_crossing)
    )


def count(width: Width) -> Node:
    return N_CLASSES if width is None else number(width)


def total(x: Node, width: Width) -> Node:
    x = as_type(x, "float32")
    if x in (ONE_HOT, PROBABILITIES):
        return ONE
    if x.operation == "negative":
        return negative(total(x.operands[0], width))
    return node("sum", "float32", x, value=width) if varies_by_class(x) else multiply(count(width), x)


def mean(x: Node, width: Width) -> Node:
    return divide(total(x, width), count(width))


def largest(x: Node, width: Width) -> Node:
    x = as_type(x, "float32")
    return node("max", "float32", x, value=width) if varies_by_class(x) else x


def matrix_of(x: Node) -> np.ndarray:
    n_rows, data = x.value
    return np.frombuffer(data, np.float32).reshape(n_rows, -1)


def product(x: Node, matrix: np.ndarray) -> Node:
    """x @ matrix."""
    x = as_type(x, "float32")
    if not varies_by_class(x):
        return multiply(x, constants(matrix.sum(axis=0)))
    if x.operation == "product":
        return product(x.operands[0], matrix_of(x).astype(np.float64) @ matrix)
    return node("product", "float32", x, value=(len(matrix), np.asarray(matrix, np.float32).tobytes()))


def _moves(x: Node) -> bool:
    return not {MARGINS, LOG_TOTAL}.isdisjoint(topological_order([x]))


def _links_in(x: Node) -> list[Node]:
    """The nearest nodes below by which a margin reaches other classes."""
    return [y for y in topological_order([x], is_crossing) if y is LOG_TOTAL or (is_crossing(y) and _moves(y))]


def _products_in(x: Node) -> list[Node]:
    return [y for y in _links_in(x) if y.operation == "product"]


def _partial(x: Node, variable: Node) -> Node:
    return derivative(x, variable, is_crossing)


def _sum_of(terms: Sequence[Node]) -> Node:
    return reduce(add, terms, ZERO)


class Derivatives:
    """The derivatives of a value for each row. Each has one for each class."""

    def __init__(self, value: Node) -> None:
        self._slopes = {LOG_TOTAL: PROBABILITIES}
        self.gradient = self._pulled(value, ONE, 1)
        through_totals = [
            multiply(self._along(self.gradient, x), self._slopes_of(x)) for x in self._totals_in(self.gradient)
        ]
        self.diagonal = _sum_of([self._direct(self.gradient), *through_totals])

    def _pulled(self, x: Node, seed: Node, width: Width) -> Node:
        """For each margin, the sum over x's classes of the seed times x's derivative."""
        terms = [multiply(seed, _partial(x, MARGINS))]
        for link in _links_in(x):
            weight = multiply(seed, _partial(x, link))
            if weight is ZERO:
                continue
            if link.operation == "product":
                matrix = matrix_of(link)
                terms.append(self._pulled(link.operands[0], product(weight, matrix.T), len(matrix)))
            else:
                terms.append(multiply(total(weight, width), self._slopes_of(link)))
        return _sum_of(terms)

    def _slopes_of(self, link: Node) -> Node:
        """The gradient of a sum or a maximum. Classes that tie for the maximum share it."""
        if link not in self._slopes:
            (x,), width, seed = link.operands, link.value, ONE
            if link.operation == "max":
                is_top = as_type(apply("equal", x, link), "float32")
                seed = divide(is_top, total(is_top, width))
            self._slopes[link] = self._pulled(x, seed, width)
        return self._slopes[link]

    def _totals_in(self, x: Node) -> list[Node]:
        """The nearest sums and maxima below, also behind products."""
        found = ([y] if y.operation != "product" else self._totals_in(y.operands[0]) for y in _links_in(x))
        return list(dict.fromkeys(y for some in found for y in some))

    def _along(self, x: Node, link: Node) -> Node:
        """The derivative in a sum or a maximum."""
        through = [
            multiply(_partial(x, y), product(self._along(y.operands[0], link), matrix_of(y))) for y in _products_in(x)
        ]
        return _sum_of([_partial(x, link), *through])

    def _direct(self, x: Node) -> Node:
        """The derivative of each class's value in its own margin, with every sum and maximum held still."""
        terms = [_partial(x, MARGINS)]
        for outer in _products_in(x):
            (inside,), matrix = outer.operands, matrix_of(outer)
            slope = _partial(inside, MARGINS)
            paths = [] if slope is ZERO else [multiply(constants(np.diag(matrix)), slope)]
            for inner in _products_in(inside):
                if _products_in(inner.operands[0]):
                    raise TooDeep
                if (slope := _partial(inner.operands[0], MARGINS)) is not ZERO:
                    paths.append(multiply(product(_partial(inside, inner), matrix * matrix_of(inner).T), slope))
            terms.append(multiply(_partial(x, outer), _sum_of(paths)))
        return _sum_of(terms)
