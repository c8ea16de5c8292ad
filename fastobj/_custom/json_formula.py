"""A formula as a list of steps that JSON can hold.

`docs/contributing/stored-formats.md` describes them, and none can change.

Compiled code checks no type and no bound. So steps are read with every check that recording a function makes.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from .._across import crossings
from .._graph import classwise
from .._graph.algebra import COMPARISONS, LOGICAL, TESTS
from .._graph.nodes import Node, cast, node, number, topological_order
from .._graph.operations import OPERATIONS
from .._model.plain_data import quoted, read_number, written_number
from .class_symbols import MAX_CLASSES, MAX_CROSSINGS
from .group_symbols import MAX_ROW_CROSSINGS, require_own_partners, require_whole
from .recording import Recording, is_number
from .stand_ins import TARGETS, column, margin_of
from .symbols import MAX_OPERATIONS, require_no_partner

Step = list[Any]

# One of the user's operations is at most a dozen steps, as a power is.
MAX_STEPS = 12 * MAX_OPERATIONS + 4000
_CASTS = {"as_number": "float32", "as_truth": "bool"}
_OF_TWO = {
    "add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "logaddexp", "betaln", "xlogy",
    "bitwise_and", "bitwise_or", "bitwise_xor", *COMPARISONS,
}  # fmt: skip
# Only derivatives have these.
_UNRECORDED = {"digamma_rise", "log_ndtr_slope", "trigamma"}
_RECORDED = {name for name, operation in OPERATIONS.items() if operation.derivative} - _UNRECORDED
_IN_GROUPS = {
    "group_sum": crossings.total, "pair_sum": crossings.total, "group_max": crossings.largest,
    "pair_max": crossings.largest,
    "other": crossings.other,
}  # fmt: skip
_ACROSS_ROWS = {*_IN_GROUPS, "group_size", "group_cumsum", "total"}
# Each is checked against all that it is made of. A formula may have several `other` for each of its sums.
_MOST_ACROSS_ROWS = 8 * MAX_ROW_CROSSINGS
# The number of a step's classes, where that is the model's and not known yet.
_OF_THE_MODEL = "the model's"


def _has_tables(recording: Recording) -> bool:
    return recording.multi_target or recording.links == "softmax"


def _leaves(recording: Recording) -> dict[Node, Step]:
    """All the named inputs that its formulas may have."""
    leaves: dict[Node, Step] = {TARGETS: ["labels"]} if recording.multi_target else {column("y"): ["label"]}
    leaves[crossings.N_ROWS] = ["n_rows"]
    leaves |= {column(name): ["column", name] for name in recording.columns}
    numeric = [name for name, value in recording.parameters.items() if is_number(value)]
    leaves |= {node("parameter", "float32", value=name): ["parameter", name] for name in numeric}
    if not isinstance(recording.links, str):
        return leaves | {margin_of(name): ["margin", name] for name, _ in recording.links}
    if not _has_tables(recording):
        return leaves | {column(recording.score): [recording.score]}
    leaves |= {classwise.by_class(name): ["class_column", name] for name in recording.columns}
    leaves |= {} if recording.multi_target else {classwise.LOG_TOTAL: ["log_sum_exp"]}
    return leaves | {
        classwise.MARGINS: [f"{recording.score}s"],
        classwise.CLASS_NUMBER: ["class_number"],
        classwise.N_CLASSES: ["n_classes"],
    }


def steps_of(formula: Node, recording: Recording) -> list[Step]:
    leaves, places = _leaves(recording), {x: place for place, x in enumerate(topological_order([formula]))}
    return [leaves.get(x) or _step_of(x, [places[operand] for operand in x.operands]) for x in places]


def _step_of(x: Node, operands: list[int]) -> Step:
    if x.operation == "number":
        return ["truth", bool(x.value)] if x.dtype == "bool" else ["number", written_number(x.value)]
    if x.operation == "cast":
        return ["as_truth" if x.dtype == "bool" else "as_number", *operands]
    if x.operation == "column":
        return ["constants", _written(np.frombuffer(x.value, np.float32))]
    if x.operation == "group_cumsum":
        grouping, *order = x.value
        return [x.operation, operands[0], grouping, (*operands, None)[1], *order]
    if x.operation in _IN_GROUPS or x.operation == "group_size":
        return [x.operation, *operands, x.value]
    if x.operation == "product":
        return ["product", *operands, [_written(row) for row in classwise.matrix_of(x)]]
    return [x.operation, *operands, x.value] if classwise.is_crossing(x) else [x.operation, *operands]


def _written(values: np.ndarray) -> list[float | str]:
    return [written_number(value) for value in values.tolist()]


def formula_of(steps: list[Any], recording: Recording) -> Node:
    """`recording` has all but its formulas."""
    if not 0 < len(steps) <= MAX_STEPS:
        raise ValueError(f"a formula has from 1 to {MAX_STEPS:,} steps, and this has {len(steps):,}")
    reader = (_ClassStepReader if _has_tables(recording) else _StepReader)(recording)
    for place, step in enumerate(steps):
        try:
            reader.read(step)
        except ValueError as error:
            raise ValueError(f"step {place} of the formula, {quoted(step)}: {error}") from None
    return reader.result()


class _StepReader:
    def __init__(self, recording: Recording) -> None:
        self._leaves = {tuple(step): leaf for leaf, step in _leaves(recording).items()}
        self._nodes: list[Node] = []
        self._groupings, self._n_across_rows = [name for name, _ in recording.groupings], 0

    def read(self, step: Any) -> None:
        if type(step) is not list or not step or type(step[0]) is not str:
            raise ValueError("a step is a list that starts with the name of an operation")
        is_named = all(type(part) is str for part in step) and tuple(step) in self._leaves
        self._nodes.append(self._leaves[tuple(step)] if is_named else self._built(step[0], step[1:]))

    def result(self) -> Node:
        if self._nodes[-1].dtype != "float32":
            raise ValueError("the last step of a formula must give a number")
        require_whole(self._nodes[-1:])
        return self._nodes[-1]

    def _built(self, name: str, arguments: list[Any]) -> Node:
        if name == "number":
            return number(read_number(*_counted(arguments, 1)))
        if name == "truth" and arguments in ([True], [False]):
            return number(arguments[0], "bool")
        if name in _CASTS:
            return cast(self._earlier(*_counted(arguments, 1)), _CASTS[name])
        if name in _ACROSS_ROWS:
            return self._across_rows(name, arguments)
        if name not in _RECORDED:
            raise ValueError("this formula has no such operation, parameter, column or output")
        if name == "where":
            condition, chosen, other = _counted(arguments, 3)
            dtype = self._earlier(chosen).dtype
            operands = self._earlier(condition, ["bool"]), self._earlier(chosen), self._earlier(other, [dtype])
            return node(name, dtype, *operands)
        takes = "bool" if name in LOGICAL else "float32"
        places = _counted(arguments, 2 if name in _OF_TWO else 1)
        return node(name, "bool" if name in TESTS else takes, *(self._earlier(p, [takes]) for p in places))

    def _across_rows(self, name: str, arguments: list[Any]) -> Node:
        self._n_across_rows += 1
        if self._n_across_rows > _MOST_ACROSS_ROWS:
            raise ValueError(f"a formula has at most {_MOST_ACROSS_ROWS} steps across rows")
        if name == "group_size":
            return crossings.size(self._grouping(*_counted(arguments, 1)))
        place, *rest = _counted(arguments, {"total": 1, "group_cumsum": 5}.get(name, 2))
        operand = self._earlier(place, ["float32"])
        if name in ("total", "other", "group_cumsum"):
            require_no_partner(operand, "This step")
        if name == "total":
            return crossings.total(operand, None)
        grouping = self._grouping(rest[0])
        if name == "group_cumsum":
            return self._running_total(operand, grouping, *rest[1:])
        require_own_partners(operand, grouping)
        return _IN_GROUPS[name](operand, grouping)

    def _grouping(self, name: Any) -> str:
        if name not in self._groupings:
            raise ValueError(f"{quoted(name)} is not among the formula's groups")
        return name

    def _running_total(self, x: Node, grouping: str, place: Any, name: Any, is_descending: Any) -> Node:
        if type(is_descending) is not bool or not (name is None or (type(name) is str and name and place is None)):
            raise ValueError(
                "it is ordered by a step, a column or neither, and then says whether from the highest down"
            )
        key = None if place is None else self._earlier(place, ["float32"])
        if key is not None:
            require_no_partner(key, "This step")
        return crossings.running_total(x, grouping, key, name, is_descending)

    def _earlier(self, place: Any, dtypes: Collection[str] = ("float32", "bool")) -> Node:
        if type(place) is not int or not 0 <= place < len(self._nodes):
            raise ValueError(f"{quoted(place)} is not the place of an earlier step")
        if self._nodes[place].dtype not in dtypes:
            raise ValueError(f"step {place} must give {'a truth value' if 'bool' in dtypes else 'a number'}")
        return self._nodes[place]


class _ClassStepReader(_StepReader):
    """Under a softmax or with several targets, it also holds the numbers of classes to agree."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self._own = recording.n_classes or _OF_THE_MODEL
        self._n_crossings = 0
        # Of each step that has a value for a certain number of classes. A class's number fits any.
        self._widths: list[int | str | None] = []

    def read(self, step: Any) -> None:
        super().read(step)
        name, *arguments = step
        if name in ("margins", "predictions", "labels", "class_column"):
            self._widths.append(self._own)
        elif name in ("constants", "product"):
            self._widths.append(np.shape(arguments[-1])[-1])
        elif name in _RECORDED or name in _CASTS:
            self._widths.append(_common(self._widths[place] for place in arguments))
        elif name in _ACROSS_ROWS - {"group_size"}:
            keys = arguments[2:3] if name == "group_cumsum" and arguments[2] is not None else []
            self._widths.append(_common(self._widths[place] for place in (arguments[0], *keys)))
        else:
            self._widths.append(None)

    def result(self) -> Node:
        if classwise.varies_by_class(self._nodes[-1]):
            raise ValueError("the last step of a formula must give one number for each row, and not for each class")
        return super().result()

    def _built(self, name: str, arguments: list[Any]) -> Node:
        if name == "constants":
            return classwise.constants(_constants(*_counted(arguments, 1)))
        if name not in classwise.CROSSINGS:
            return super()._built(name, arguments)
        self._n_crossings += 1
        if self._n_crossings > MAX_CROSSINGS:
            raise ValueError(f"a formula has at most {MAX_CROSSINGS} sums, maxima and products")
        place, across = _counted(arguments, 2)
        operand = self._earlier(place, ["float32"])
        if name == "product":
            rows = [_constants(row) for row in _for_each_class(across)]
            _common(map(len, rows))
            _common([self._widths[place], len(rows)])
            return classwise.product(operand, np.array(rows))
        if across is not None and not (type(across) is int and 1 <= across <= MAX_CLASSES):
            raise ValueError(f"the number of classes must be null, or from 1 to {MAX_CLASSES:,}")
        _common([self._widths[place], across or self._own])
        return (classwise.total if name == "sum" else classwise.largest)(operand, across)


def _counted(arguments: list[Any], count: int) -> list[Any]:
    if len(arguments) != count:
        raise ValueError(f"it takes {count} argument(s)")
    return arguments


def _common(widths: Any) -> Any:
    known = set(widths) - {None}
    if len(known) > 1:
        raise ValueError(f"it combines different numbers of classes: {' and '.join(sorted(map(str, known)))}")
    return next(iter(known), None)


def _for_each_class(values: Any) -> list[Any]:
    if type(values) is not list or not 1 <= len(values) <= MAX_CLASSES:
        raise ValueError(f"it needs a list with an entry for each of up to {MAX_CLASSES:,} classes")
    return values


def _constants(values: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array([read_number(value) for value in _for_each_class(values)]).astype(np.float32)
