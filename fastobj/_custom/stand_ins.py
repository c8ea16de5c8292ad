"""What a custom function's arguments stand for, by its link."""

from typing import Any

from .._graph import algebra, classwise
from .._graph.nodes import Node, node
from .class_symbols import ClassParameters, ClassSymbol, Form, per_row
from .symbols import Parameters, Symbol, as_node

# One link's name, or the name of each output with that of its link.
Links = str | tuple[tuple[str, str], ...]

_OPERATION_OF_LINK = {"log": "exp", "logit": "expit"}
TARGETS = classwise.by_class("y")


def column(name: str) -> Node:
    return node("column", "float32", value=name)


def margin_of(output: str) -> Node:
    return column(f"margin of {output}")


def _after(link: str, margin: Node) -> Node:
    return algebra.apply(_OPERATION_OF_LINK[link], margin) if link in _OPERATION_OF_LINK else margin


class StandIns:
    """The stand-ins of one recording. `scores` has the names that may stand for the model's outputs."""

    def __init__(self, score: str, links: Links, values: dict[str, Any]) -> None:
        self.parameters = Parameters(values)
        if isinstance(links, str):
            self._scores = {"prediction": _after(links, column(score)), score: column(score)}
        else:
            self._scores = {name: _after(link, margin_of(name)) for name, link in links}

    def parameter(self, name: str) -> Symbol:
        return Symbol(node("parameter", "float32", value=name), self.parameters)

    def argument(self, name: str, *, is_score: bool) -> Symbol:
        return Symbol(self._scores[name] if is_score else column(name), self.parameters)

    def of_rows(self, x: Node) -> Symbol:
        """A stand-in with one value for each row."""
        symbol = Symbol(x, self.parameters)
        symbol.is_array = True
        return symbol

    def result(self, returned: Any) -> Node:
        return as_node(returned)


class ClassStandIns(StandIns):
    """The stand-ins for a softmax, or for several targets under any other link."""

    parameters: ClassParameters

    def __init__(self, score: str, link: Any, values: dict[str, Any]) -> None:
        self.parameters, is_softmax = ClassParameters(values), link == "softmax"
        predictions = classwise.PROBABILITIES if is_softmax else _after(link, classwise.MARGINS)
        self._scores = {"prediction": predictions, score: classwise.MARGINS}
        self._labels = classwise.ONE_HOT if is_softmax else TARGETS

    def of_rows(self, x: Node) -> Symbol:
        return ClassSymbol(x, self.parameters, Form.ROWS)

    def parameter(self, name: str) -> Symbol:
        return ClassSymbol(super().parameter(name).node, self.parameters, Form.NUMBER)

    def argument(self, name: str, *, is_score: bool) -> Symbol:
        if is_score or name == "y":
            return ClassSymbol(self._scores[name] if is_score else self._labels, self.parameters, Form.TABLE)
        return ClassSymbol(column(name), self.parameters, Form.OPEN)

    def result(self, returned: Any) -> Node:
        return per_row(returned)
