"""A recorded loss as kernel formulas and a scale rule, for each choice of `hessian=`."""

from dataclasses import replace

from .._fitting.scales import UNIT_MEAN
from .._graph.algebra import apply
from .._graph.derivative import derivative
from .._graph.nodes import Node
from .._kinds.elementwise import Elementwise
from .._model import links
from .analysis.curvature import LossShape
from .analysis.units import leading_part
from .auto_hessian import AutoScale
from .compiling import MARGIN, Compiler
from .floored import SECANT_FLOOR, floored, kind_of
from .recording import Recording

RULES = ("auto", "abs", "exact", "secant")


def by_rule(rule: str, pull: Node, curvature: Node) -> Node:
    """The Hessian of one of several outputs or classes. Under "auto" it is never below the pull's size."""
    if rule == "exact":
        return curvature
    size = apply("absolute", curvature)
    return apply("maximum", size, apply("absolute", pull)) if rule == "auto" else size


def build(recording: Recording, gradient: Node, link: links.Link, rule: str) -> Elementwise:
    value, *given = recording.formulas
    if rule == "secant":
        shape = LossShape.around_label(gradient, link)
        return floored(recording, shape, shape.secant(), SECANT_FLOOR, UNIT_MEAN)
    exact = given[0] if given else derivative(gradient, MARGIN)
    hessian = apply("absolute", exact) if rule in ("auto", "abs") else exact
    compiler = Compiler(recording, [gradient, hessian, value])
    formulas = compiler.formula(gradient, hessian), compiler.formula(value)
    kind = kind_of(recording, *formulas, compiler.arguments)
    if rule != "auto":
        return kind
    shape = LossShape.of(leading_part(recording, MARGIN), gradient, link)
    return replace(kind, scale=AutoScale(recording, shape, exact, link))
