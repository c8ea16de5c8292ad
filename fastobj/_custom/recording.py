"""Calls a user's function on symbols, and keeps its formula as data that needs the function no more."""

import inspect
import math
import numbers
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numba import cloudpickle

from .._graph import algebra
from .._graph.nodes import Node, from_table, node, ordered, to_table
from .symbols import Parameters, Symbol, UnsupportedCode, as_node

Function = Callable[..., Any]


def column(name: str) -> Node:
    return node("column", "float32", value=name)


def row_arguments(function: Function, score: str) -> list[str]:
    """The names of the positional arguments, which include `y` and the score."""
    name, declared = function.__name__, inspect.signature(function).parameters.values()
    positional = [p for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [p.name for p in positional]
    if not {"y", score} <= set(names):
        raise UnsupportedCode(
            f"{name} must have positional arguments named `y` and `{score}`, in either order; it has {names}"
        )
    for p in declared:
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or p.name == "n_threads":
            raise UnsupportedCode(f"{name} cannot have the argument `{p}`: name each one, and none `n_threads`")
        if p in positional and p.default is not p.empty:
            raise UnsupportedCode(
                f"{name}: positional arguments are per-row columns, and take no default. To make `{p.name}` a "
                f"parameter, put it after a `*`: {name}(y, {score}, *, {p})"
            )
    return names


def defaults_of(function: Function) -> dict[str, Any]:
    declared = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in declared if p.kind is p.KEYWORD_ONLY}


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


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

    @classmethod
    def of(cls, functions: Sequence[Function], score: str, parameters: dict[str, Any]) -> "Recording":
        name = functions[0].__name__
        watched = Parameters(_checked(name, defaults_of(functions[0]), parameters))
        symbols = {
            key: Symbol(node("parameter", "float32", value=key), watched) if _is_number(value) else value
            for key, value in watched.values.items()
        }
        formulas, columns = [], dict[str, None]()
        for function in functions:
            names = row_arguments(function, score)
            columns |= dict.fromkeys(names)
            try:
                result = function(
                    *(Symbol(column(key), watched) for key in names),
                    **{key: symbols[key] for key in defaults_of(function) if key in symbols},
                )
                if result is None or isinstance(result, tuple):
                    raise UnsupportedCode("It must return one value for each row; derivatives are automatic.")
                formulas.append(algebra.as_type(as_node(result), "float32"))
            except UnsupportedCode as error:
                error.args = (f"{function.__name__}: {error}",)
                raise
        fixed = watched.read | {key for key, value in watched.values.items() if not _is_number(value)}
        extra = tuple(key for key in columns if key not in ("y", score))
        return cls(name, score, tuple(formulas), extra, watched.values, frozenset(fixed), functions if fixed else ())

    def with_parameters(self, changes: dict[str, Any]) -> "Recording":
        parameters = _checked(self.name, self.parameters, changes)
        if not any(key in self.fixed or not _is_number(value) for key, value in changes.items()):
            return replace(self, parameters=parameters)
        if not self.functions:
            raise ValueError(f"{self.name}: these parameters must be numbers, got {changes}")
        functions = pickle.loads(self.functions) if isinstance(self.functions, bytes) else self.functions
        return self.of(functions, self.score, parameters)

    def arguments(self, roots: Sequence[Node]) -> tuple[list[Node], list[float]]:
        """The largest parts of some formulas that are the same on every row, and their values.

        They are computed once, in float64, and reach the compiled loop as run-time arguments.
        """
        parts = [x for x in ordered(roots, lambda x: x.uniform) if x.uniform]
        return parts, [float(value) for value in algebra.evaluate(parts, self.parameters)]

    def stored(self) -> dict[str, Any]:
        """Plain data. Functions are kept only if a parameter is fixed, and are not opened until it changes."""
        functions = self.functions
        return vars(self) | {
            "formulas": [to_table(formula) for formula in self.formulas],
            "functions": cloudpickle.dumps(functions) if functions and not isinstance(functions, bytes) else functions,
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Recording":
        return replace(cls(**stored), formulas=tuple(map(from_table, stored["formulas"])))

    def identity(self) -> Any:
        return (
            self.name,
            [to_table(formula) for formula in self.formulas],
            self.columns,
            self.parameters,
        )


def _checked(name: str, current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    if unknown := changes.keys() - current.keys():
        raise TypeError(f"{name} has no parameter {min(unknown)!r}; it has {list(current)}")
    parameters = current | changes
    for key, value in parameters.items():
        if value is inspect.Parameter.empty:
            raise TypeError(f"{name} needs a value for its parameter {key!r}")
        if _is_number(value) and math.isnan(value):
            raise ValueError(f"{name}: {key} must be a number, got nan")
    return parameters
