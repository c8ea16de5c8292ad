"""A recorded loss of named outputs as kernel formulas, with the Hessians that the distributions have."""

from .._fitting.scales import Floor
from .._graph.algebra import ZERO, apply, divide, multiply, substitute, subtract, where
from .._graph.derivative import derivative
from .._graph.nodes import Node, number, topological_order
from .._graph.rules import unless_zero
from .._kinds.joint_outputs import SLOW, JointOutputs, LocationFloor
from .._model.links import Link
from .compiling import LABEL, MARGIN, Compiler
from .curvature import LossShape, centre_in, is_finite, is_size
from .hessians import CHORD_FLOOR, by_rule
from .recording import Recording
from .stand_ins import column

# As a share of itself, so that it stays positive.
_LONGEST_STEP_OF_A_SIZE = 0.5


def _centre(value: Node, margin: Node, output: int) -> Node | None:
    """Where an output with the identity link meets its row, or None if it is no location, but such as a skew.

    It may depend on the other outputs, as that of an effect depends on the base to which it is added.
    """
    root = centre_in(substitute(value, margin, MARGIN))
    if root is None or MARGIN in topological_order([root]):
        return LABEL if output == 0 else None
    return root if root is LABEL else where(is_finite(root), root, margin)


def _floor(recording: Recording, output: int, centre: Node) -> LocationFloor:
    root = LossShape(ZERO, substitute(centre, recording.scores[output], MARGIN)).root_residual
    others = [k for k, margin in enumerate(recording.scores) if margin in topological_order([root])]
    compiler, further = Compiler(recording, [root], scores=[MARGIN]), [recording.scores[k] for k in others]
    sampled = compiler.formula(root, multiply(root, root), further=further)
    floor = Floor(CHORD_FLOOR, compiler.formula(root, further=further), sampled=sampled)
    return LocationFloor(output, floor, compiler.arguments, others)


def build(recording: Recording, link: Link, spread: int | None, rule: str) -> tuple[JointOutputs, list[Node]]:
    """The kind, and the gradients."""
    (value,), margins = recording.formulas, recording.scores
    gradients, hessians, floors, floor_inputs, locations, sizes = [], [], [], [], [], []
    for output, (name, margin, part) in enumerate(zip(link.outputs.names, margins, link.parts, strict=True)):
        gradients.append(gradient := derivative(value, margin))
        if gradient is ZERO:
            raise ValueError(f"{recording.name}: the loss must vary smoothly with every output, and not with `{name}`")
        centre = _centre(value, margin, output) if part.is_identity else None
        # The gradient over the longest step, which is 1 for what has no units.
        pull = gradient
        if centre is not None:
            locations.append(output)
            if rule == "auto":
                floors.append(_floor(recording, output, centre))
                floor_inputs.append(column(f"floor of {name}"))
                pull = divide(gradient, apply("maximum", apply("absolute", subtract(margin, centre)), floor_inputs[-1]))
        elif part.is_identity and is_size(value, margin):
            sizes.append(output)
            pull = divide(gradient, multiply(number(_LONGEST_STEP_OF_A_SIZE), margin))
        hessians.append(by_rule(rule, pull, derivative(gradient, margin)))
    outputs = range(len(margins))
    is_slow = [spread is not None and (k == spread or (k > 0 and k not in locations)) for k in outputs]
    gain = unless_zero(hessians[0], multiply(gradients[0], divide(gradients[0], hessians[0])))
    compiler = Compiler(recording, [value, *gradients, *hessians, gain])
    kind = JointOutputs(
        derivatives=compiler.formula(*gradients, *hessians, further=floor_inputs),
        loss=compiler.formula(value),
        have_units=[k in locations or k in sizes for k in outputs],
        paces=[SLOW if slow else 1.0 for slow in is_slow],
        arguments=compiler.arguments,
        floors=floors,
        spread=spread,
        sizes=sizes,
        gain=compiler.formula(gain, further=floor_inputs),
    )
    return kind, gradients
