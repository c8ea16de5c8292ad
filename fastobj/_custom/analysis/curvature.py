"""Hessians for a loss whose second derivative cannot serve. Each looks at the gradient around a row's *centre*."""

from dataclasses import dataclass, replace

from ..._graph import algebra
from ..._graph.algebra import ONE, ZERO, add, apply, divide, multiply, negative, subtract, where
from ..._graph.derivative import derivative
from ..._graph.nodes import Node, number, topological_order
from ..._model import links
from ..compiling import CAUTION, FLOOR, HASTE, LABEL, MARGIN, STRETCH, USUAL_SIZE
from .units import holding

# A hinge's flat side must still hold a leaf back.
_LEAST_BALANCE = 0.01
# Of the pull from half as far. That of a root is 0.71 at any distance.
_FADED = 0.65
_FAR_SHORTER = 1 / 64


def _size(x: Node) -> Node:
    return apply("absolute", x)


def _larger(a: Node, b: Node) -> Node:
    return apply("maximum", a, b)


def is_finite(x: Node) -> Node:
    return apply("less", _size(x), number(float("inf")))


def _residuals(value: Node) -> list[Node]:
    """The parts of a loss that are a straight line in the margin and hold the label, innermost first.

    If there are none, a per-row column may be the label.
    """
    nodes = topological_order([value])
    moving, straight = holding(nodes, [MARGIN]), {MARGIN}
    for x in nodes:
        inner = [operand for operand in x.operands if operand in moving]
        scaled = len(inner) == 1 and (
            x.operation == "multiply" or x.operation == "divide" and inner[0] is x.operands[0]
        )
        # A condition on the margin is no straight line, so a choice that counts is made by the row's data.
        if inner and straight.issuperset(inner) and (scaled or x.operation in ("add", "subtract", "negative", "where")):
            straight.add(x)
    # No name with a space is a user's column.
    columns = [x for x in nodes if x.operation == "column" and x is not MARGIN and " " not in x.value]
    for data in (holding(nodes, [LABEL]), holding(nodes, columns)):
        if found := [x for x in nodes if x in straight and x in data]:
            return found
    return []


def _root_of_residual(value: Node, residuals: list[Node]) -> Node | None:
    """The margin at which a residual such as `margin + shift - log(y)` vanishes, if the loss bends one."""
    straight = set(residuals)
    bending = [
        x for x in topological_order([value]) if x not in straight and x.operation not in ("add", "subtract", "where")
    ]
    bent = topological_order(operand for x in bending for operand in x.operands if operand in straight)
    for residual in (x for x in bent if x in straight):
        at_zero = algebra.evaluated_at(residual, MARGIN, ZERO)
        if at_zero is not ZERO:
            return negative(divide(at_zero, derivative(residual, MARGIN)))
    return None


def centre_in(value: Node) -> Node | None:
    return _root_of_residual(value, _residuals(value))


def is_size(value: Node, margin: Node) -> bool:
    """Whether the loss divides by it or takes its logarithm, as it does with a width that has no link."""
    nodes, multiples = topological_order([value]), {margin}
    for x in nodes:
        factors = x.operands if x.operation in ("multiply", "absolute", "sqrt") else ()
        if not multiples.isdisjoint(x.operands[:1] if x.operation in ("divide", "power") else factors):
            multiples.add(x)
    return any(x.operation in ("log", "divide", "xlogy") and x.operands[-1] in multiples for x in nodes)


@dataclass(frozen=True)
class LossShape:
    """Where a row's loss is expected to be least, and what its distance from there is measured in."""

    gradient: Node
    centre: Node
    # Whether the loss is a function of the residual alone, and not also of the label's size.
    of_residual: bool = True
    unit: Node = ONE
    # Whether the gradient is divided by the label or the margin, as that of a percentage error is.
    relative: bool = False

    @classmethod
    def around_label(cls, gradient: Node, link: links.Link) -> "LossShape":
        if link == links.LOG:  # no margin meets a label of 0: look one step down instead
            return cls(gradient, where(apply("greater", LABEL, ZERO), algebra.log(LABEL), subtract(MARGIN, ONE)))
        if link.task is links.Task.BINARY:  # nor a class: take the margins -1 and 1
            return cls(gradient, subtract(add(LABEL, LABEL), ONE))
        return cls(gradient, LABEL)

    @classmethod
    def of(cls, value: Node, gradient: Node, link: links.Link) -> "LossShape":
        """Read from the formula, or its leading part, as far as that tells."""
        residuals, centre = _residuals(value), cls.around_label(gradient, link).centre
        root = _root_of_residual(value, residuals)
        if root is not None and root is not centre:
            centre = where(is_finite(root), root, centre)
        innermost = {x for x in residuals if x.operation in ("add", "subtract")}
        sizes = topological_order([derivative(value, MARGIN)], lambda x: x.dtype == "bool" or x in innermost)
        of_residual = MARGIN not in sizes and LABEL not in sizes
        if of_residual or not link.is_identity:
            return cls(gradient, centre, of_residual)
        sized = holding(sizes, [MARGIN, LABEL])
        relative = any(x.operation == "divide" and x.operands[1] in sized for x in sizes)
        if root not in (None, LABEL):
            return cls(gradient, centre, False, ONE, relative)
        # A percentage error's kink is as narrow as its label is small. A label of 0 takes the size of the others.
        size = where(apply("equal", centre, ZERO), USUAL_SIZE, _size(centre))
        return cls(gradient, centre, False, multiply(number(0.5), add(size, _size(MARGIN))), relative)

    @property
    def distance(self) -> Node:
        return _size(subtract(MARGIN, self.centre))

    @property
    def root_residual(self) -> Node:
        share = divide(self.distance, self.unit)
        return apply("sqrt", share if self.unit is ONE else where(apply("equal", self.unit, ZERO), ZERO, share))

    def _width(self) -> Node:
        # The last term keeps centre + width from rounding back to the centre.
        floor = _larger(multiply(FLOOR, self.unit), number(1e-30)) if self.unit is not ONE else FLOOR
        return _larger(_larger(self.distance, floor), multiply(number(2.0**-20), _size(self.centre)))

    def _gradient_at(self, offset: Node) -> Node:
        return algebra.substitute(self.gradient, {MARGIN: add(self.centre, offset)})

    def has_faded_at(self, distance: Node) -> Node:
        """1 if a row would pull far less from this many units off its centre than from half as far."""
        offset = multiply(distance, self.unit)
        offset = where(apply("less", MARGIN, self.centre), negative(offset), offset)
        far, near = _size(self._gradient_at(offset)), _size(self._gradient_at(multiply(number(0.5), offset)))
        return self.where_it_has_a_size(where(apply("greater", far, multiply(number(_FADED), near)), ZERO, ONE))

    def where_it_has_a_size(self, x: Node) -> Node:
        """0 on the rows whose label is 0, if errors are relative. Their kink is too sharp to set the others' scale."""
        return x if self.unit is ONE else where(apply("equal", self.centre, ZERO), ZERO, x)

    def stretched(self) -> "LossShape":
        """The shape of the same loss, made wider around its centre."""
        return replace(self, gradient=self._gradient_at(divide(subtract(MARGIN, self.centre), STRETCH)))

    def secant(self) -> Node:
        """|g(+a) − g(−a)| / 2a, where a is the distance to the centre but no less than the floor."""
        a = self._width()
        return divide(_size(subtract(self._gradient_at(a), self._gradient_at(negative(a)))), add(a, a))

    def paced_secant(self) -> Node:
        """The secant, as the catalogue's kinked losses change it.

        A kink with equal slopes trains better if its floor is wider, by up to twice. With unequal slopes the gentle
        side would hardly move. So it gets their geometric mean, times the caution, if that is less than their mean.
        """
        a = self._width()
        above, below = self._gradient_at(a), self._gradient_at(negative(a))
        steeper = _larger(_larger(_size(above), _size(below)), number(1e-30))
        balance = divide(apply("minimum", _size(above), _size(below)), steeper)
        a = add(a, multiply(multiply(number(2), multiply(balance, balance)), multiply(FLOOR, self.unit)))
        own = _size(where(apply("less", MARGIN, self.centre), below, above))
        least = multiply(multiply(CAUTION, steeper), apply("sqrt", _larger(balance, number(_LEAST_BALANCE))))
        mean = multiply(number(0.5), _size(subtract(above, below)))
        return divide(apply("minimum", _larger(own, least), mean), a)

    def chord(self, curvature: Node) -> Node:
        """max(|h|, |g|/|r|), with which no step passes the centre, over the haste.

        Within the floor both may grow without bound, and hold a leaf still. There it is |g| over the floor, with the
        larger of the gradients here and at the floor.
        """
        a = self._width()
        outer = self._gradient_at(where(apply("less", MARGIN, self.centre), negative(a), a))
        slope = divide(_larger(_size(outer), _size(self.gradient)), a)
        floored = where(apply("greater", a, self.distance), slope, _larger(slope, curvature))
        return divide(where(is_finite(slope), floored, curvature), HASTE)

    def evidence(self, curvature: Node) -> list[Node]:
        """Whether the row's loss is indeed least near its centre; |h|; and there, how far |g|/|r| exceeds it.

        Near is within |r|/2. A parabola whose vertex is that far off has an excess of half its h, which counts as none.
        """
        a = _larger(multiply(number(0.5), self.distance), multiply(number(2.0**-10), _size(self.centre)))
        rises = apply("greater_equal", self._gradient_at(a), ZERO)
        centred = apply("bitwise_and", rises, apply("less_equal", self._gradient_at(negative(a)), ZERO))
        excess = subtract(divide(_size(self.gradient), _larger(self.distance, a)), curvature)
        exceeds = apply("bitwise_and", centred, apply("greater", excess, multiply(number(0.6), curvature)))
        return [algebra.as_type(centred, "float32"), curvature, where(exceeds, excess, ZERO)]


def bend_within(gradient: Node, width: Node) -> tuple[Node, Node]:
    """A row's pull |g|, and how much of it has changed after a step of this width downhill.

    Rows that lie on a kink say nothing of the width. So pull that a far shorter step changes does not count.
    """
    pull, downhill = _size(gradient), negative(apply("sign", gradient))

    def changed_after(step: Node) -> Node:
        change = _size(
            subtract(algebra.substitute(gradient, {MARGIN: add(MARGIN, multiply(downhill, step))}), gradient)
        )
        return where(apply("less", change, pull), change, pull)

    at_once = changed_after(multiply(number(_FAR_SHORTER), width))
    return subtract(pull, at_once), _larger(subtract(changed_after(width), at_once), ZERO)


def wide_secant(gradient: Node, curvature: Node, width: Node) -> Node:
    """For a loss with no centre: the secant over this width on both sides, and no step longer than two widths."""
    above, below = (algebra.substitute(gradient, {MARGIN: side(MARGIN, width)}) for side in (add, subtract))
    secant = divide(_size(subtract(above, below)), add(width, width))
    least = _larger(curvature, divide(_size(gradient), add(width, width)))
    return divide(where(is_finite(secant), _larger(secant, least), least), HASTE)
