"""A recorded loss of named outputs as kernel formulas, with the Hessians that the distributions have."""

from .._core.links import Several
from .._core.scales import Floor
from .._core.several import SLOW, JointFormulas, LocationFloor
from .._graph.algebra import ZERO, apply, divide, multiply, substitute, subtract, where
from .._graph.derivative import derivative
from .._graph.nodes import Node, ordered
from .compiling import LABEL, MARGIN, Compiler
from .curvature import Shape, centre_in, is_finite
from .hessians import CHORD_FLOOR, by_rule
from .recording import Recording
from .stand_ins import column


def _centre(value: Node, margins: list[Node], output: int) -> Node | None:
    """Where an output with the identity link meets its row, or None if it is no location, but such as a skew."""
    margin = margins[output]
    root = centre_in(substitute(value, margin, MARGIN))
    if root is None or not {MARGIN, *margins}.isdisjoint(ordered([root])):
        return LABEL if output == 0 else None
    return root if root is LABEL else where(is_finite(root), root, margin)


def _floor(recording: Recording, output: int, centre: Node) -> LocationFloor:
    root = Shape(ZERO, substitute(centre, recording.scores[output], MARGIN)).root_residual
    compiler = Compiler(recording, [root], scores=[MARGIN])
    floor = Floor(CHORD_FLOOR, compiler.formula(root), sampled=compiler.formula(root, multiply(root, root)))
    return LocationFloor(output, floor, compiler.arguments)


def build(recording: Recording, link: Several, rule: str) -> tuple[JointFormulas, list[Node]]:
    """The formulas, and the gradients."""
    (value,), margins = recording.formulas, recording.scores
    centres = [_centre(value, margins, k) if part.is_identity else None for k, part in enumerate(link.parts)]
    gradients, hessians, floors, floor_inputs = [], [], [], []
    for output, (name, margin, centre) in enumerate(zip(link.outputs.names, margins, centres, strict=True)):
        gradients.append(gradient := derivative(value, margin))
        if gradient is ZERO:
            raise ValueError(f"{recording.name}: the loss must vary smoothly with every output, and not with `{name}`")
        if centre is not None and rule == "auto":
            floors.append(_floor(recording, output, centre))
            floor_inputs.append(column(f"floor of {name}"))
            distance = apply("maximum", apply("absolute", subtract(margin, centre)), floor_inputs[-1])
            hessians.append(by_rule(rule, divide(gradient, distance), derivative(gradient, margin)))
        else:
            hessians.append(by_rule(rule, gradient, derivative(gradient, margin)))
    locations = [centre is not None for centre in centres]
    is_slow = [k == link.spread or (k > 0 and not is_location) for k, is_location in enumerate(locations)]
    compiler = Compiler(recording, [value, *gradients, *hessians])
    derivatives = compiler.formula(*gradients, *hessians, floors=floor_inputs)
    paces = [SLOW if slow and link.spread is not None else 1.0 for slow in is_slow]
    return JointFormulas(derivatives, compiler.formula(value), locations, paces, compiler.arguments, floors), gradients
