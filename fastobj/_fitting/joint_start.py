"""The start of a loss with named outputs: its surface, and the guesses that the search sets out from."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from fastobj_kernels.formulas import kinked

from .._data.rows import Rows
from .._model.objective import Objective
from .._model.roles import Role
from . import search, starts
from .surfaces import Surface, as_heights

# The kernels' exponentials of all but an output for the mean stop here.
_REACH = 34.0


class JointLoss(Protocol):
    """What fitting asks of such a loss. `JointOutputs` explains each."""

    @property
    def roles(self) -> Sequence[Role]: ...
    def mean_loss(self, objective: Objective, rows: Rows, *, sample: bool) -> float: ...
    def means(self, objective: Objective, rows: Rows, *, sample: bool = ..., checked: bool = ...) -> np.ndarray: ...
    def unit(self, objective: Objective, rows: Rows) -> float: ...


class SumsOfRows(Surface):
    """The surface of a loss in which each row stands alone. It writes no arrays."""

    def __init__(self, objective: Objective, rows: Rows, loss: JointLoss) -> None:
        super().__init__(objective, rows)
        self._loss = loss

    def heights(self, margins: np.ndarray, sample: bool = False) -> np.ndarray:
        return as_heights(self._loss.mean_loss(self.objective, self.rows.at(margins), sample=sample))

    def derivatives(self, margins: np.ndarray, sample: bool = False) -> np.ndarray:
        return self._loss.means(self.objective, self.rows.at(margins), sample=sample)

    def have_units(self) -> np.ndarray:
        return np.array([role.has_units for role in self._loss.roles])

    def typical_gain(self, margins: np.ndarray) -> float:
        return self._loss.unit(self.objective, self.rows.at(margins))


def start(surface: Surface, roles: Sequence[Role], spreads: Sequence[int]) -> np.ndarray:
    objective, rows = surface.objective, surface.rows
    mean, outputs = starts.label_means(objective, rows)[0, 0], np.arange(len(roles))
    offsets = np.ravel(starts.mean_offset(rows))
    offsets = offsets if len(offsets) > 1 else offsets * (outputs == 0)
    at_mean = np.array([part.invert(mean) for part in objective.link.parts]) - offsets
    follows_labels = np.array([role.follows_labels for role in roles])
    ends = [np.where(surface.have_units(), side * np.inf, side * _REACH) for side in (-1, 1)]
    for output in np.flatnonzero(follows_labels):
        own = starts.reach_of(objective.link.parts[output], rows, at_mean[output])
        ends[0][output], ends[1][output] = np.min(own[0]), np.max(own[1])
    is_spread = np.isin(outputs, spreads) | [role in (Role.SIZE, Role.SPREAD) for role in roles]
    guesses = [*_guesses(objective, rows, roles, is_spread, mean, at_mean)]
    # Until the spread fits the labels, a shape would run far off to make up for it.
    margins = search.best_constant(surface, guesses, reach=tuple(ends), first=follows_labels | is_spread)
    if not np.isfinite(surface.heights(margins)).all():
        objective.value(rows.at(margins))  # which raises with the cause
    if any(margins[output] >= ends[1][output] for output in spreads):
        raise ValueError(f"{objective.title}: the labels spread over more than {np.exp(_REACH):.0e}. Rescale them")
    return margins


def plain_starts(objective: Objective, roles: Sequence[Role]) -> Iterator[np.ndarray]:
    """The margin 0 for each output that can saturate, with the others where they are."""
    for output, (role, part) in enumerate(zip(roles, objective.link.parts, strict=True)):
        if not role.has_units and part.name != "log":
            yield np.where(np.arange(len(roles)) == output, 0, np.nan)


def _guesses(
    objective: Objective, rows: Rows, roles: Sequence[Role], is_spread: np.ndarray, mean: float, at_mean: np.ndarray
) -> Iterator[np.ndarray]:
    outputs = np.arange(len(roles))
    is_size, is_location = (np.array([role is one for role in roles]) for one in (Role.SIZE, Role.LOCATION))
    # Two losses that differ only in the labels' units must get the same guesses.
    distance = 1.0
    if is_size.any() or is_location.sum() > 1:
        distance = starts.label_means(objective, rows.at(mean), kinked.absolute_loss)[0, 0] or 1.0
    # Any output that follows the labels may be their mean, or none may, as when it is that of their logarithm.
    follows_labels = np.array([role.follows_labels for role in roles])
    leads = [outputs == output for output in np.flatnonzero(follows_labels)]
    leads += [follows_labels] * (len(leads) > 1) + [outputs < 0]
    # A spread far too small overflows.
    for is_lead, spread in itertools.product(leads, np.linspace(0, _REACH, 5)):
        yield np.select([is_lead, is_size, is_spread], [at_mean, distance, spread])
    # Further locations are effects, near 0 as above, or a mixture's centres. Centres that started alike would stay so.
    for width in (distance, distance / 4) if is_location.sum() > 1 else ():
        guess = np.select([is_size, is_spread], [width, np.log(width)])
        guess[is_location] = at_mean[is_location] + distance * np.linspace(-1, 1, is_location.sum())
        yield guess
