"""A recorded loss or metric of the softmax as kernel formulas."""

from functools import reduce

from fastobj_kernels.loops.elementwise import LABELS, SCORES, SHARED_COLUMNS, WEIGHTS
from fastobj_kernels.loops.traced_classes import Place

from .._graph import classwise
from .._graph.algebra import ZERO, add, multiply
from .._graph.class_passes import Stages
from .._graph.nodes import Node, node, topological_order
from .._kinds.traced_classes import ClassNeeds, StagedFormula, TracedClasses
from .._passes.sweep import Sweep
from .compiling import LABEL
from .hessians import by_rule
from .recording import Recording
from .stand_ins import column
from .symbols import UnsupportedCode

_WEIGHT, _FACTOR = column("row weight"), column("factor c")
# With its derivatives. Each stage is one fused loop, whose time to compile grows faster than its length.
_MAX_NODES = 3000


def _residue(*tables: Node) -> Node:
    """0 on a row where all their values are finite, and else NaN. `multiply` would simplify it away."""
    return classwise.total(reduce(add, (node("multiply", "float32", ZERO, x) for x in tables)), None)


def _staged(recording: Recording, result: Node, *outputs: Node) -> StagedFormula:
    """`result` is a value for each row."""
    places = {classwise.MARGINS: Place("planes", SCORES), LABEL: Place("column", LABELS)}
    places[_WEIGHT] = Place("column", WEIGHTS)
    for position, name in enumerate(recording.columns, SHARED_COLUMNS):
        places |= {column(name): Place("column", position), classwise.by_class(name): Place("planes", position)}
    parts, arguments = recording.arguments([result, *outputs, *Stages.NUMBERS])
    places |= {x: Place("parameter", position) for position, x in enumerate([_FACTOR, *parts])}
    stages = Stages(result, dict(enumerate(outputs, SHARED_COLUMNS + len(recording.columns))), places)
    return StagedFormula(stages, arguments, sums_up=not outputs)


def summing(recording: Recording) -> StagedFormula:
    return _staged(recording, add(recording.formulas[0], _residue(classwise.MARGINS)))


def needs_of(recording: Recording) -> ClassNeeds:
    read = {x.value for x in topological_order(recording.formulas) if x.operation == "column"}
    return ClassNeeds(recording.least_classes, read & {*recording.columns})


def build(recording: Recording, rule: str) -> tuple[TracedClasses, Node]:
    """The kind, and the gradient."""
    (value,) = recording.formulas
    try:
        derivatives = classwise.Derivatives(value)
    except classwise.TooDeep:
        raise UnsupportedCode(
            f"{recording.name}: the predictions pass through two matrices, with other operations between them. "
            "That cannot be compiled"
        ) from None
    gradient, hessian = derivatives.gradient, by_rule(rule, derivatives.gradient, derivatives.diagonal)
    if len(topological_order([gradient, hessian])) > _MAX_NODES:
        raise UnsupportedCode(
            f"{recording.name}: with its derivatives the formula has more than {_MAX_NODES:,} operations, the "
            "limit for a softmax. In place of a loop, multiply by a constant vector or matrix"
        )
    outputs = [multiply(multiply(_FACTOR, _WEIGHT), x) for x in (gradient, hessian)]
    kind = TracedClasses(
        gradients=_staged(recording, _residue(classwise.MARGINS, *outputs), *outputs),
        loss=summing(recording),
        row_values=_staged(recording, _residue(classwise.MARGINS), value),
        total_hessian=_staged(recording, classwise.total(hessian, None)) if rule == "auto" else None,
        needs=needs_of(recording),
    )
    return kind, gradient


def count_flagged(recording: Recording, sweep: Sweep, flag: Node) -> float:
    """The weighted number of rows on which it is 1 for some class."""
    counter = _staged(recording, classwise.largest(flag, None))
    return float(sweep.unchecked_totals(*counter.on(sweep.rows))[1, 0])
