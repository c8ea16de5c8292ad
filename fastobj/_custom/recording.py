"""Calls a user's function on symbols, and keeps its formula as data that needs the function no more."""

import copy
import inspect
import math
import numbers
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastobj_kernels.deferred import LateModule

from .._across import crossings
from .._data.groups import By
from .._graph import algebra
from .._graph.classwise import by_class
from .._graph.nodes import Node, from_table, to_table, topological_order
from .group_symbols import GroupSymbol, require_whole
from .stand_ins import ClassStandIns, Links, StandIns, column, margin_of
from .symbols import UnsupportedCode

_cloudpickle = LateModule("cloudpickle")

Function = Callable[..., Any]
Groupings = tuple[tuple[str, By], ...]


def row_arguments(function: Function, score: str, links: Links = "identity") -> dict[str, bool]:
    """The names of the positional arguments, each with whether it stands for the model's outputs."""
    name, declared = function.__name__, inspect.signature(function).parameters.values()
    positional = [p for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [p.name for p in positional]
    if isinstance(links, str):  # beside a margin, `prediction` is a per-row column
        scores = [score if score in names else "prediction"]
        wanted = f"and `{score}`, in either order"
        if score == "margin":
            wanted += ", or `prediction` in place of `margin`"
    else:
        scores = [output for output, _ in links]
        wanted = "and " + ", ".join(f"`{output}`" for output in scores)
    if not {"y", *scores} <= set(names):
        raise UnsupportedCode(f"{name} must have positional arguments named `y` {wanted}; it has {names}")
    for p in declared:
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or p.name == "n_threads":
            raise UnsupportedCode(f"{name} cannot have the argument `{p}`: name each one, and none `n_threads`")
        if p in positional and p.default is not p.empty:
            raise UnsupportedCode(
                f"{name}: positional arguments are per-row columns, and take no default. To make `{p.name}` a "
                f"parameter, put it after a `*`: {name}(y, {', '.join(scores)}, *, {p})"
            )
    return {key: key in scores for key in names}


def defaults_of(function: Function) -> dict[str, Any]:
    declared = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in declared if p.kind is p.KEYWORD_ONLY}


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def detached(value: Any) -> Any:
    """A copy of a parameter that is compared by what it holds, such as an array, so that no edit reaches the other."""
    is_by_value = type(value).__eq__ is not object.__eq__ and not callable(value)
    return copy.deepcopy(value) if is_by_value else value


def _is_same(first: Any, second: Any) -> bool:
    """Whether a formula that was recorded with one would be the same with the other."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return _is_same([*first.items()], [*second.items()])
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if hasattr(first, "__array__") or hasattr(second, "__array__"):
        return np.array_equal(first, second)
    return type(first) is type(second) and bool(first == second)


@dataclass(frozen=True)
class Recording:
    """Formulas in terms of columns and named parameters."""

    name: str
    score: str
    formulas: tuple[Node, ...]
    columns: tuple[str, ...]
    parameters: dict[str, Any]
    # Parameters whose value shaped the formulas, so that another value needs the functions again.
    fixed: frozenset[str]
    functions: Sequence[Function] | bytes
    links: Links = "identity"
    # Of a softmax or several targets: the number of columns that its constants imply, and the fewest that it reads.
    n_classes: int | None = None
    least_classes: int = 0
    # The name of each argument that stands for groups, with its `by`.
    groupings: Groupings = ()
    multi_target: bool = False

    @classmethod
    def of(
        cls,
        functions: Sequence[Function],
        score: str,
        parameters: dict[str, Any],
        links: Links = "identity",
        groupings: Groupings = (),
        multi_target: bool = False,
    ) -> "Recording":
        name = functions[0].__name__
        values = checked_parameters(name, defaults_of(functions[0]), parameters)
        stand_ins = (ClassStandIns if links == "softmax" or multi_target else StandIns)(score, links, values)
        symbols = {
            key: stand_ins.parameter(key) if is_number(value) else detached(value) for key, value in values.items()
        }
        formulas, columns = [], dict[str, None]()
        groups = {key: GroupSymbol(key, stand_ins.of_rows, columns) for key, _ in groupings}
        for function in functions:
            arguments = row_arguments(function, score, links)
            columns |= {key: None for key, is_score in arguments.items() if not is_score and key not in ("y", *groups)}
            given = [
                groups[key] if key in groups else stand_ins.argument(key, is_score=is_score)
                for key, is_score in arguments.items()
            ]
            try:
                result = function(*given, **{key: symbols[key] for key in defaults_of(function) if key in symbols})
                if result is None or isinstance(result, tuple):
                    raise UnsupportedCode("It must return one value for each row; derivatives are automatic.")
                formulas.append(algebra.as_type(stand_ins.result(result), "float32"))
                require_whole(formulas)
            except UnsupportedCode as error:
                error.args = (f"{function.__name__}: {error}",)
                raise
        watched = stand_ins.parameters
        fixed = frozenset(watched.read | {key for key, value in values.items() if not is_number(value)})
        shapes = watched.n_classes, watched.least_classes, groupings, multi_target
        recorded = cls(name, score, tuple(formulas), (), values, fixed, functions if fixed else (), links, *shapes)
        # A column that only orders rows may hold dates or text.
        nodes = topological_order(formulas)
        only_orders = [key for key in recorded.orders if column(key) not in nodes and by_class(key) not in nodes]
        return replace(recorded, columns=tuple(key for key in columns if key not in only_orders))

    @property
    def orders(self) -> list[str]:
        """The columns by which its running sums are ordered."""
        return [x.value[1] for x in topological_order(self.formulas) if x.operation == "group_cumsum" and x.value[1]]

    @property
    def couples_rows(self) -> bool:
        return crossings.couples_rows(self.formulas)

    @property
    def is_coupled(self) -> bool:
        return self.multi_target or self.couples_rows

    @property
    def scores(self) -> list[Node]:
        """The leaves that stand for the model's outputs, in a loss that is no softmax."""
        return [column(self.score)] if isinstance(self.links, str) else [margin_of(name) for name, _ in self.links]

    def with_parameters(self, changes: dict[str, Any]) -> "Recording":
        parameters = checked_parameters(self.name, self.parameters, changes)
        changes = {key: value for key, value in changes.items() if not _is_same(value, self.parameters[key])}
        if not any(key in self.fixed or not is_number(value) for key, value in changes.items()):
            return replace(self, parameters=parameters)
        if not self.functions and (shaping := self.fixed & changes.keys()):
            raise ValueError(
                f"{self.name}: the formula was recorded for one value of {min(shaping)}, and came from a dictionary "
                "or a model without its function. Call the decorated function with the new value"
            )
        if not self.functions:
            raise ValueError(f"{self.name}: these parameters must be numbers, got {changes}")
        functions = pickle.loads(self.functions) if isinstance(self.functions, bytes) else self.functions
        return self.of(functions, self.score, parameters, self.links, self.groupings, self.multi_target)

    def arguments(self, roots: Sequence[Node]) -> tuple[list[Node], list[float]]:
        """The largest parts of some formulas that are the same on every row, and their values.

        They are computed once, in float64, and reach the compiled loop as run-time arguments.
        """
        parts = [x for x in topological_order(roots, lambda x: x.uniform) if x.uniform]
        return parts, [float(value) for value in algebra.evaluate(parts, self.parameters)]

    def stored(self) -> dict[str, Any]:
        """Plain data. Functions are kept only if a parameter is fixed, and are not opened until it changes."""
        functions = self.functions
        return vars(self) | {
            "formulas": [to_table(formula) for formula in self.formulas],
            "functions": _cloudpickle.dumps(functions) if functions and not isinstance(functions, bytes) else functions,
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Recording":
        return replace(cls(**stored), formulas=tuple(map(from_table, stored["formulas"])))

    def identity(self) -> Any:
        return (
            self.name,
            [to_table(formula) for formula in self.formulas],
            self.columns,
            {key: np.asarray(v).tolist() if hasattr(v, "__array__") else v for key, v in self.parameters.items()},
        )


def checked_parameters(name: str, current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    if unknown := changes.keys() - current.keys():
        raise TypeError(f"{name} has no parameter {min(unknown)!r}; it has {list(current)}")
    parameters = {key: detached(value) for key, value in (current | changes).items()}
    for key, value in parameters.items():
        if value is inspect.Parameter.empty:
            raise TypeError(f"{name} needs a value for its parameter {key!r}")
        if is_number(value) and math.isnan(value):
            raise ValueError(f"{name}: {key} must be a number, got nan")
    return parameters
