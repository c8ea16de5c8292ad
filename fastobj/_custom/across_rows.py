"""A recorded formula across rows or targets, as the kind of a loss or the core of a metric."""

from typing import Any

from .._across import adjoints, crossings
from .._across.formula import MAX_OUTPUTS, CoupledFormula, checked_weight
from .._across.kind import CoupledRows
from .._across.unrolling import SCORES, cell
from .._data.arrays import ratio
from .._data.cluster import ALONE
from .._data.groups import Grouping
from .._data.rows import Rows
from .._graph import classwise
from .._graph.algebra import ZERO
from .._graph.nodes import Node, topological_order
from .._model.description import Description
from .._model.objective import Coupling, Objective
from .analysis import units
from .missing import refuse_if_decisive_in
from .recording import Recording
from .symbols import UnsupportedCode

_KINKED = ("absolute", "maximum", "minimum", "where", "group_max", "pair_max", "output_max", "sqrt", "power")


def formula_of(recording: Recording, root: Node) -> CoupledFormula:
    shapes = recording.n_classes, recording.least_classes
    return CoupledFormula(root, recording.scores, dict(recording.groupings), recording.parameters, *shapes)


def traits_of(recording: Recording) -> dict[str, Any]:
    """The fields that a formula's description gets from its groups and its columns of classes."""
    nodes, keys = topological_order(recording.formulas), dict(recording.groupings)
    named = {crossings.grouping_of(x) for x in nodes if crossings.is_crossing(x)}
    grouping = Grouping.of([by for name, by in keys.items() if name in named], recording.orders)
    return {
        "grouping": grouping if recording.couples_rows else None,
        "class_columns": tuple(name for name in recording.columns if classwise.by_class(name) in nodes),
    }


def _has_kinks(value: Node, margins: list[Node]) -> bool:
    """A variance or a standard deviation is seldom near 0."""
    found = (x for x in adjoints.moving_with(value, margins) if x.operation in _KINKED)
    return not all(crossings.is_variance(x) or crossings.is_variance(x.operands[0]) for x in found)


def build(recording: Recording, rule: str, **of_outputs: Any) -> tuple[CoupledRows, Node]:
    """The kind, and a gradient that is not zero if there is any."""
    if rule not in ("auto", "function") and (recording.couples_rows or rule == "secant"):
        raise UnsupportedCode(
            f'{recording.name}: a formula across rows takes hessian="auto" or a function, and not "{rule}". '
            "A tree moves many rows of a group at once, so a row's own second derivative says little about the step"
        )
    formula, *given = (formula_of(recording, root) for root in recording.formulas)
    is_table = recording.multi_target or recording.links == "softmax"
    count = (recording.n_classes or max(recording.least_classes, 2)) if is_table else len(recording.scores)
    if count > MAX_OUTPUTS:
        raise UnsupportedCode(
            f"{recording.name}: it has {count:,} outputs, and for its sort the limit is {MAX_OUTPUTS}"
        )
    with ALONE.failing_together(recording.name):
        value = formula.unrolled(count)
    gradients = adjoints.gradients(value, margins := [cell(SCORES, k) for k in range(count)])
    coupling = Coupling(
        recording.couples_rows, rule == "auto", units.takes_pure_number(recording), _has_kinks(value, margins)
    )
    rulers = [units.ruler_of(recording, margin) for margin in recording.scores]
    kind = CoupledRows(
        formula=formula,
        coupling=coupling,
        rulers=rulers,
        rule=rule,
        given_hessian=next(iter(given), None),
        **of_outputs,
    )
    if not is_table and len(gradients) > 1 and ZERO in gradients:
        unused = recording.links[gradients.index(ZERO)][0]
        raise ValueError(f"{recording.name}: the loss must vary smoothly with every output, and not with `{unused}`")
    return kind, next((gradient for gradient in gradients if gradient is not ZERO), ZERO)


def mean_value(formula: CoupledFormula, metric: Description, rows: Rows) -> float:
    rows = rows.remembering()
    weight, total = checked_weight(metric, rows), formula.total(metric, rows)
    refuse_if_decisive_in(formula, metric, rows)
    return float(ratio(total, weight))


def require_same_outputs(title: str, outputs: dict[str, str], loss: Objective) -> None:
    """A metric takes them by their places, and may call them otherwise."""
    theirs = loss.link.names_of_links
    are_moved = any(name in theirs and name != other for name, other in zip(outputs, theirs, strict=False))
    if are_moved or [*outputs.values()] != [*theirs.values()]:
        has = f"has the outputs {theirs}" if theirs else "has no named outputs"
        raise ValueError(f"{title} takes the outputs {outputs} in that order, but {loss.title} {has}")
