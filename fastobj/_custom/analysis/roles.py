"""What each named output of a formula is for. That is read from the formula alone, and never from their order."""

import itertools
from typing import NamedTuple

import numpy as np

from ..._across import crossings
from ..._graph import algebra
from ..._graph.algebra import ONE, substitute, where
from ..._graph.derivative import derivative
from ..._graph.nodes import Node, node, topological_order
from ..._model.roles import Role
from ..compiling import LABEL, MARGIN
from ..recording import Recording
from .curvature import centre_in, is_finite, is_size
from .units import meets_label

_SIZES = np.geomspace(1e-4, 1e4, 81)
_FROM_ZERO_UP = np.unique([0, *_SIZES, *(1 - _SIZES[_SIZES < 0.1])])
_ANY_NUMBERS = np.unique([*-_FROM_ZERO_UP, -1, -2, *_FROM_ZERO_UP])
# An output is tried at these margins, since a clip may hold it still at some. Other data takes the second values.
_MARGINS_TRIED, _OTHER_DATA = (0.0, 3.0, 6.0), (1.0, 0.5, 0.0)
_NUDGE = 1e-4
# Of the strongest spread's inner pull. An output with less is a shape, as the t's degrees of freedom are.
_LEAST_PULL = 0.15


class Reading(NamedTuple):
    roles: list[Role]
    # Where each location meets its row, and None for the other outputs.
    centres: list[Node | None]
    # Those that are shifted unless the user names others.
    spreads: tuple[int, ...]


def _of_one_row(value: Node) -> Node:
    """The formula on a table of one row."""
    rebuilt: dict[Node, Node] = {}
    for x in topological_order([value]):
        operands = [rebuilt[operand] for operand in x.operands]
        if crossings.is_crossing(x) or x.operation in ("other", "n_rows"):
            rebuilt[x] = operands[0] if operands else ONE
        else:
            rebuilt[x] = node(x.operation, x.dtype, *operands, value=x.value)
    return rebuilt[value]


class _Response(NamedTuple):
    """The response of an output's gradient to the data."""

    # How often it changes its sign. That of a mean does once, and that of a spread twice: far rows want it wider.
    turns: int = 0
    # Its largest size between the first two turns.
    inner_pull: float = 0.0


def _response_to(slopes: np.ndarray) -> _Response:
    slopes = slopes[slopes != 0]
    turns = np.flatnonzero(np.diff(np.sign(slopes))) + 1
    return _Response(len(turns), float(np.abs(slopes[turns[0] : turns[1]]).max()) if len(turns) > 1 else 0.0)


def _response(recording: Recording, value: Node, margin: Node, sizes: list[Node]) -> _Response:
    """The liveliest, as the label or one per-row column runs through its values."""
    data, found = ["y", *recording.columns], _Response()
    usual = {score.value: float(score in sizes) for score in recording.scores}
    for start in _MARGINS_TRIED:
        at = {margin.value: usual[margin.value] + start + np.array([[-_NUDGE], [_NUDGE]])}
        for others, name in itertools.product(_OTHER_DATA, data):
            given = recording.parameters | usual | dict.fromkeys(data, others) | {name: _ANY_NUMBERS} | at
            below, above = algebra.evaluate([value], given)[0] + np.zeros((2, len(_ANY_NUMBERS)))
            with np.errstate(invalid="ignore"):
                slopes = np.where(np.abs(above - below) > 1e-12 * np.abs(above), above - below, 0)
            takes_negatives = np.isfinite(below[_ANY_NUMBERS < 0]).all()
            found = max(found, _response_to(slopes if takes_negatives else slopes[_ANY_NUMBERS >= 0]))
        if found.turns:
            break
    return found


def read(recording: Recording) -> Reading:
    value, margins = _of_one_row(recording.formulas[0]), recording.scores
    links = dict(zip(margins, (pair[1] for pair in recording.links), strict=True))
    centres = {margin: _centre(value, margin) if links[margin] == "identity" else None for margin in margins}
    sizes = [m for m in margins if links[m] == "identity" and not centres[m] and is_size(value, m)]
    responses = {m: _Response() if centres[m] else _response(recording, value, m, sizes) for m in margins}
    inner_pulls = {m: one.inner_pull for m, one in responses.items() if links[m] == "log" and one.turns in (2, 3)}
    spreads = [margin for margin, pull in inner_pulls.items() if pull > _LEAST_PULL * max(inner_pulls.values())]

    def role_of(margin: Node) -> Role:
        follows_labels = responses[margin].turns == 1
        if links[margin] != "identity":
            return Role.SPREAD if margin in spreads else Role.LEVEL if follows_labels else Role.SHAPE
        if centres[margin] or (follows_labels and (margin in sizes or meets_label(value, margin))):
            return Role.LOCATION
        return Role.SIZE if margin in sizes else Role.SHAPE

    roles = [*map(role_of, margins)]
    at_labels = [centres[m] or LABEL if role is Role.LOCATION else None for m, role in zip(margins, roles, strict=True)]
    logarithms = [margin for margin in margins if links[margin] == "log"]
    return Reading(roles, at_labels, tuple(map(margins.index, spreads or _entangled(value, logarithms))))


def _centre(value: Node, margin: Node) -> Node | None:
    """It may depend on the other outputs, as that of an effect depends on the base to which it is added."""
    root = centre_in(substitute(value, {margin: MARGIN}))
    if root is None or MARGIN in topological_order([root]):
        return None
    return root if root is LABEL else where(is_finite(root), root, margin)


def _entangled(value: Node, logarithms: list[Node]) -> list[Node]:
    """The outputs that set a spread together, as a gamma distribution's shape and rate do."""
    in_gradients = {margin: {*topological_order([derivative(value, margin)])} for margin in logarithms}
    return [margin for margin in logarithms if (in_gradients[margin] - {margin}) & {*logarithms}]
