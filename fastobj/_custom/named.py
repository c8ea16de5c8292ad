"""A recorded loss of named outputs as kernel formulas, with the Hessians that the distributions have."""

from collections.abc import Sequence
from functools import partial, reduce

from .._fitting.scales import Floor
from .._graph.algebra import ZERO, apply, divide, multiply, substitute, subtract
from .._graph.derivative import derivative
from .._graph.nodes import Node, number, topological_order
from .._graph.rules import unless_zero
from .._kinds.joint_outputs import JointOutputs, LocationFloor
from .._model.links import Link
from .._model.roles import Role
from .analysis.curvature import LossShape
from .analysis.roles import Reading
from .compiling import MARGIN, Compiler
from .floored import CHORD_FLOOR
from .hessians import by_rule
from .recording import Recording
from .stand_ins import column

# As a share of itself, so that it stays positive.
_LONGEST_STEP_OF_A_SIZE = 0.5


def _floor(recording: Recording, output: int, centre: Node) -> LocationFloor:
    root = LossShape(ZERO, substitute(centre, {recording.scores[output]: MARGIN})).root_residual
    others = [k for k, margin in enumerate(recording.scores) if margin in topological_order([root])]
    compiler, further = Compiler(recording, [root], scores=[MARGIN]), [recording.scores[k] for k in others]
    sampled = compiler.formula(root, multiply(root, root), further=further)
    floor = Floor(CHORD_FLOOR, compiler.formula(root, further=further), sampled=sampled)
    return LocationFloor(output, floor, compiler.arguments, others)


def build(
    recording: Recording, link: Link, reading: Reading, spreads: Sequence[int], rule: str
) -> tuple[JointOutputs, list[Node]]:
    """The kind, and the gradients."""
    (value,), margins = recording.formulas, recording.scores
    gradients, hessians, floors, floor_inputs = [], [], [], []
    for output, (name, margin) in enumerate(zip(link.outputs.names, margins, strict=True)):
        gradients.append(gradient := derivative(value, margin))
        if gradient is ZERO:
            raise ValueError(f"{recording.name}: the loss must vary smoothly with every output, and not with `{name}`")
        # The gradient over the longest step, which is 1 for what has no units.
        pull, centre = gradient, reading.centres[output]
        if centre is not None and rule == "auto":
            floors.append(_floor(recording, output, centre))
            floor_inputs.append(column(f"floor of {name}"))
            pull = divide(gradient, apply("maximum", apply("absolute", subtract(margin, centre)), floor_inputs[-1]))
        elif reading.roles[output] is Role.SIZE:
            pull = divide(gradient, multiply(number(_LONGEST_STEP_OF_A_SIZE), margin))
        hessians.append(by_rule(rule, pull, derivative(gradient, margin)))
    leads = [output for output, role in enumerate(reading.roles) if role.follows_labels] or range(len(margins))
    gains = [unless_zero(hessians[k], multiply(gradients[k], divide(gradients[k], hessians[k]))) for k in leads]
    gain = reduce(partial(apply, "maximum"), gains)
    compiler = Compiler(recording, [value, *gradients, *hessians, gain])
    kind = JointOutputs(
        derivatives=compiler.formula(*gradients, *hessians, further=floor_inputs),
        loss=compiler.formula(value),
        roles=reading.roles,
        spreads=spreads,
        arguments=compiler.arguments,
        floors=floors,
        gain=compiler.formula(gain, further=floor_inputs),
    )
    return kind, gradients
