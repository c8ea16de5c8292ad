"""Refuses a NaN in a per-row column that decides a comparison: every one but `!=` is false, and nothing else shows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from .._across import crossings
from .._across.unrolling import over_partners
from .._data.columns import has_missing
from .._data.rows import Rows
from .._graph import classwise
from .._graph.algebra import COMPARISONS, FALSE, apply, as_type, where
from .._graph.nodes import Node, topological_order
from .._model.description import Description
from .._model.ranges import FINITE
from .._passes.sweep import JointSweep, Sweep
from .compiling import Compiler
from .recording import Recording
from .stand_ins import column

if TYPE_CHECKING:
    from .._across.formula import CoupledFormula

# The weighted number of a sweep's rows on which an expression is 1.
Counter = Callable[[Sweep, Node], float]


def _either(*conditions: Node) -> Node:
    return reduce(lambda a, b: apply("bitwise_or", a, b), conditions, FALSE)


def _both(a: Node, b: Node) -> Node:
    return apply("bitwise_and", a, b)


def _swayed(roots: Sequence[Node], source: Node) -> Node:
    """Whether, on a row where `source` is NaN, a truth value that was made of that NaN reaches a root."""
    swayed: dict[Node, Node] = {}
    fed = {source}
    for x in topological_order(roots):
        inner = [swayed[operand] for operand in x.operands]
        if not fed.isdisjoint(x.operands):
            fed.add(x)
        if classwise.is_crossing(x):
            in_any = classwise.largest(inner[0], x.value[0] if x.operation == "product" else x.value)
            swayed[x] = as_type(in_any, "bool")
        elif x.operation in crossings.OF_PAIRS:
            swayed[x] = as_type(over_partners(as_type(inner[0], "float32"), x.value), "bool")
        elif x.operation == "where":
            swayed[x] = _either(inner[0], where(x.operands[0], inner[1], inner[2]))
        elif x.operation in ("bitwise_and", "bitwise_or"):
            # One side counts only if the other leaves the outcome open, or is in doubt itself.
            open_a, open_b = (side if x.operation == "bitwise_and" else apply("invert", side) for side in x.operands)
            swayed[x] = _either(_both(inner[0], _either(inner[1], open_b)), _both(inner[1], open_a))
        elif x.dtype == "bool" and (x.operation == "cast" or x.operation in COMPARISONS and len(set(x.operands)) == 2):
            # `x != x` is left out, as it is the way to ask for NaN.
            swayed[x] = _either(*inner, *(apply("not_equal", side, side) for side in x.operands if side in fed))
        else:
            swayed[x] = _either(*inner)
    return _both(apply("not_equal", source, source), _either(*(swayed[root] for root in roots)))


def counter(recording: Recording) -> Counter:
    """The `Counter` for a formula that is no softmax."""

    def count(sweep: Sweep, flag: Node) -> float:
        compiler = Compiler(recording, [flag])
        sweep = JointSweep(sweep.owner, sweep.rows, FINITE) if len(recording.scores) > 1 else sweep
        return sweep.unchecked_sums(compiler.formula(flag), compiler.arguments)[1].max()

    return count


def with_missing(rows: Rows) -> list[str]:
    """The columns that hold a NaN on any worker, so that all of them take the same steps."""
    found: Any = [has_missing(column) for column in rows.columns.values()]
    return list(compress(rows.columns, rows.cluster.max(found) if rows.cluster.size > 1 else found))


def refuse_if_decisive(count_of: Counter, roots: Sequence[Node], owner: Description, rows: Rows) -> None:
    for name in with_missing(rows):
        swayed = _swayed(roots, classwise.by_class(name) if name in owner.class_columns else column(name))
        if swayed is FALSE:
            continue
        sweep = Sweep(owner, replace(rows, weights=np.sign(rows.weights)), FINITE)
        _refuse_any(count_of(sweep, as_type(swayed, "float32")), owner, name)


def refuse_if_decisive_in(formula: "CoupledFormula", owner: Description, rows: Rows) -> None:
    """The check of a formula across rows. What a row hands to a sum counts, whatever its own loss and weight are."""
    for name in with_missing(rows):

        def flagged(value: Node, _: Any, weight: Node, name: str = name) -> tuple[list[Node], list[Node]]:
            nodes = topological_order([value])
            crossed = [x for x in nodes if crossings.is_crossing(x)]
            sources = [x for x in nodes if x.operation == "column" and x.value[0] == name]
            swayed = _either(*(_swayed([value, *crossed], source) for source in sources))
            return [], [as_type(swayed if crossed else _both(swayed, as_type(weight, "bool")), "float32")]

        _refuse_any(formula.run(owner, rows, f"swayed by {name}", flagged)[0], owner, name)


def _refuse_any(count: float, owner: Description, name: str) -> None:
    if count > 0:
        raise ValueError(
            f"{owner.title}: the per-row column {name!r} is NaN in {count:.0f} row(s) where it decides a "
            "comparison, which takes a NaN to be neither larger, smaller nor equal. Fill those values in, or "
            f"choose for them with np.where(np.isnan({name}), ..., ...)"
        )
