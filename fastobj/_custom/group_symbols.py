"""The stand-in for the argument that `groups=` names, and the rules that any formula across rows must keep."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn

from .._across import crossings
from .._graph import algebra
from .._graph.nodes import Node, topological_order
from .symbols import Symbol, as_node, refuse, require_no_partner

# Each is a step over the rows, and so is its adjoint.
MAX_ROW_CROSSINGS = 64
_METHODS = "sum(x), mean(x), std(x), max(x), min(x), size(), cumsum(x, order=column) and other(x)"


def require_own_partners(x: Node, grouping: str) -> None:
    for partner in crossings.partners_in(x):
        if partner.value != grouping:
            refuse(f"{grouping}'s sum of {partner.value}.other(x)", f"Only {partner.value} can run over its partners")


def require_whole(formulas: Iterable[Node]) -> None:
    """Refuse finished formulas that break a rule of formulas across rows."""
    for formula in formulas:
        require_no_partner(formula, "A result")
        if sum(map(crossings.is_crossing, topological_order([formula]))) > MAX_ROW_CROSSINGS:
            refuse(
                f"A formula with more than {MAX_ROW_CROSSINGS} sums, sizes and maxima across rows",
                "In place of a loop over sets of rows, name them in a column and use groups=",
            )


class GroupSymbol:
    """Each method gives a value for every row, as pandas' `transform` does. None is weighted."""

    # So that an array's operators leave the refusal to those below.
    __array_ufunc__ = None

    def __init__(self, name: str, of_rows: Callable[[Node], Symbol], columns: Collection[str]) -> None:
        """`of_rows` makes a symbol with one value for each row. `columns` names the function's per-row data."""
        self._name, self._of_rows, self._columns = name, of_rows, columns

    def _like(self, x: Any, result: Node) -> Symbol:
        return x.for_each_row(result) if isinstance(x, Symbol) and x.is_array else self._of_rows(result)

    def _reduced(self, operation: Callable[[Node, str], Node], x: Any) -> Symbol:
        require_own_partners(as_node(x), self._name)
        return self._like(x, operation(as_node(x), self._name))

    def sum(self, x: Any) -> Symbol:
        return self._reduced(crossings.total, x)

    def mean(self, x: Any) -> Symbol:
        return self._reduced(crossings.mean, x)

    def std(self, x: Any) -> Symbol:
        """The standard deviation, over n and not n − 1."""
        return self._reduced(crossings.deviation, x)

    def max(self, x: Any) -> Symbol:
        return self._reduced(crossings.largest, x)

    def min(self, x: Any) -> Any:
        return -self.max(-1.0 * x)

    def size(self) -> Symbol:
        return self._of_rows(crossings.size(self._name))

    def other(self, x: Any) -> Symbol:
        """x at each row of the same group, the row itself too."""
        require_no_partner(as_node(x), f"{self._name}.other")
        return self._like(x, crossings.other(as_node(x), self._name))

    def cumsum(self, x: Any, order: Any = None) -> Symbol:
        """From the lowest `order` up, with the row itself. Rows that tie, or all with no order, come as they lie."""
        if not isinstance(order, Symbol | None):
            refuse(f"cumsum with order={order!r:.40}", "Give it one of the function's arguments, or an expression")
        key = None if order is None or order.node.uniform else order.node
        for part in filter(None, (as_node(x), key)):
            require_no_partner(part, f"{self._name}.cumsum")
        is_descending = key is not None and key.operation == "negative"
        key = key and (algebra.negative(key) if is_descending else key)
        # A column's own values decide, since float32 would merge dates and large integers.
        column = key.value if key and key.operation == "column" and key.value in self._columns else None
        result = crossings.running_total(as_node(x), self._name, None if column else key, column, is_descending)
        return self._like(x, result)

    def _refuse_arithmetic(self, *_: Any) -> NoReturn:
        refuse(
            f"Arithmetic on the groups `{self._name}`", f"They have {_METHODS}. For their ids, attach another column"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = __array__ = _refuse_arithmetic

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"{self._name}.{name}", f"Groups have {_METHODS}")
