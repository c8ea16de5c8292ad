"""A recorded loss of one output as a kind, with a Hessian that may need the floor under a residual."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fastobj_kernels.scalar import Formula

from .._fitting.scales import Floor, ScaleRule
from .._graph.algebra import multiply
from .._graph.nodes import Node
from .._kinds.elementwise import Elementwise
from .analysis.curvature import LossShape
from .analysis.units import ruler_of
from .compiling import FLOOR, MARGIN, Compiler
from .recording import Recording

# Floors, as shares of S.
SECANT_FLOOR, CHORD_FLOOR = 0.1, 0.3


def kind_of(recording: Recording, gradient: Formula, loss: Formula, arguments: Sequence[Any]) -> Elementwise:
    rulers = [ruler_of(recording, MARGIN)]
    return Elementwise(gradient, loss, arguments, is_convex=False, may_be_flat=True, rulers=rulers)


def floored(
    recording: Recording,
    shape: LossShape,
    hessian: Node,
    share: float,
    mean: tuple[float, float],
    given: Sequence[Node] = (),
) -> Elementwise:
    """The kind with this Hessian. Its gradient takes what is `given` after its arguments."""
    value, root = recording.formulas[0], shape.root_residual
    sampled = [root, multiply(root, root), shape.where_it_has_a_size(hessian) if shape.relative else hessian]
    compiler = Compiler(recording, [shape.gradient, value, *sampled])
    with_floor = partial(compiler.formula, further=[*given, FLOOR])
    scale = ScaleRule(Floor(share, with_floor(root), sampled=with_floor(*sampled)), mean)
    formulas = with_floor(shape.gradient, hessian), compiler.formula(value)
    return replace(kind_of(recording, *formulas, compiler.arguments), scale=scale)
