"""Cox's partial likelihood, by two scans over the rows in the order of their times.

A row's risk is r = w e^m. Where d rows die at one time, with total risk D and mean weight v, and the others that are
still alive have the risk B, the loss gains v ln(B + c D) for each of d shares c, and -w m for each of the dead. The
shares are 1, 1 - 1/d, ... 1/d for Efron, and all 1 for Breslow.

Each scan runs piece by piece. The kernel before it leaves every piece's total, from which a piece finds its start.
"""

from collections.abc import Sequence

import numpy as np

from ..runtime.tasks import (
    Doubles,
    Floats,
    Integers,
    Kernel,
    TaskRunner,
    VectorWeights,
    Words,
    cuts_of_rows,
    each_of,
    is_given,
    weight_of,
)
from ..scalar import HALF, at_least, copysign, exp, inlined, log
from .copies import FEWEST_SHARED
from .sorting import key_of
from .sums import add
from .timelines import Timeline, dies_with_next, end_of_tie

# Risks are taken from the middle margin, and their squares must fit in float64.
WIDEST_SPAN = 600.0


@Kernel
def _extreme_keys(first: int, last: int, work: int, cuts: Integers, margins: Words, found: Words) -> None:
    for task in range(first, last):
        lowest = highest = key_of(margins[cuts[task]])
        for row in range(cuts[task], cuts[task + 1]):
            lowest, highest = min(lowest, key_of(margins[row])), max(highest, key_of(margins[row]))
        found[2 * task], found[2 * task + 1] = key_of(lowest), key_of(highest)


def extremes(runner: TaskRunner, margins: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest. If any margin is not finite, one of them is not."""
    if len(margins) >= FEWEST_SHARED:
        cuts = cuts_of_rows(len(margins))
        found = np.empty(2 * (len(cuts) - 1), np.float32)
        runner.run(_extreme_keys, each_of(cuts), cuts, margins.view(np.int32), found.view(np.int32))
        margins = found
    return (float(margins.min()), float(margins.max())) if len(margins) else (0.0, 0.0)


@inlined
def _term_weight(weights: Floats, tie_weights: Doubles, death_times: Floats, place: int) -> float:
    """v for a death, and otherwise 0."""
    return tie_weights[place] if is_given(weights) else np.float64(HALF + copysign(HALF, death_times[place]))


@Kernel
def _risks(
    first: int,
    last: int,
    work: int,
    starts: Integers,
    carries_on: Words,
    margins: Floats,
    order: Words,
    weights: VectorWeights,
    middle: float,
    in_order: Floats,
    risks: Doubles,
    totals: Doubles,
) -> None:
    """Also the total risk of each piece whose stratum goes on."""
    for place in range(starts[first], starts[last]):
        in_order[place] = margins[order[place]]
    for place in range(starts[first], starts[last]):
        risks[place] = weight_of(weights, place) * exp(in_order[place] - middle)
    for piece in range(first, last):
        if carries_on[piece + 1]:
            total = 0.0
            for place in range(starts[piece], starts[piece + 1]):
                total = add(total, risks[place])
            totals[piece] = total


@Kernel
def _sum_risk_sets(
    first: int,
    last: int,
    work: int,
    starts: Integers,
    carries_on: Words,
    death_times: Floats,
    weights: VectorWeights,
    tie_weights: Doubles,
    efron: float,
    risks: Doubles,
    totals: Doubles,
    at_risk: Doubles,
    hazards: Doubles,
) -> None:
    """B + c D for each death. Any other row gets a positive number too, so that no kernel has to ask who dies.

    A piece that carries on a stratum also leaves what it adds to the H and K of the pieces before it.
    """
    for piece in range(first, last):
        place, stop, alive, other = starts[piece], starts[piece + 1], 0.0, piece
        while carries_on[other]:
            other -= 1
            alive += totals[other]
        while place < stop:
            if place + 1 < stop and dies_with_next(death_times, place):
                end, dying = end_of_tie(death_times, place, stop, 1), 0.0
                for dead in range(place, end):
                    dying += risks[dead]
                step = efron / (end - place)
                for dead in range(place, end):
                    at_risk[dead] = alive + (1 - step * (dead - place)) * dying
                place, alive = end, alive + dying
            else:
                alive += risks[place]
                at_risk[place] = alive if alive > 0 else 1.0
                place += 1
        if carries_on[piece]:
            hazard = square = 0.0
            for place in range(starts[piece], stop):
                inverse = 1 / at_risk[place]
                term = _term_weight(weights, tie_weights, death_times, place) * inverse
                hazard, square = add(hazard, term), add(square, term * inverse)
            hazards[2 * piece], hazards[2 * piece + 1] = hazard, square


@inlined
def _write(grad: Floats, hess: Floats, row: int, g: float, h: float, floors: tuple[float, float]) -> None:
    grad[row], hess[row] = g, at_least(h, at_least(floors[0] * g, -floors[1] * g))


@Kernel
def _gradients(
    first: int,
    last: int,
    work: int,
    starts: Integers,
    carries_on: Words,
    death_times: Floats,
    weights: VectorWeights,
    tie_weights: Doubles,
    efron: float,
    risks: Doubles,
    at_risk: Doubles,
    hazards: Doubles,
    order: Words,
    floor_of_fall: float,
    floor_of_rise: float,
    step: int,
    grad: Floats,
    hess: Floats,
) -> None:
    """From the earliest time on: g = r H - w for a death, and h = r H - r² K.

    H sums v c / (B + c D) and K sums v c² / (B + c D)² over the terms that hold the row, with c = 1 for the living.
    h is at least a share of |g|: one where the margin is to fall, and another where it is to rise.
    """
    floors = floor_of_fall, floor_of_rise
    for piece in range(first, last):
        place, limit, other = starts[piece + 1] - 1, starts[piece] - 1, piece + 1
        hazard = square = 0.0
        while carries_on[other]:
            hazard, square, other = hazard + hazards[2 * other], square + hazards[2 * other + 1], other + 1
        while place > limit:
            if place - 1 > limit and dies_with_next(death_times, place - 1):
                start = end_of_tie(death_times, place, limit, -1) + 1
                fall, own_hazard, own_square = efron / (place + 1 - start), hazard, square
                for dead in range(start, place + 1):
                    inverse, share = 1 / at_risk[dead], 1 - fall * (dead - start)
                    term = _term_weight(weights, tie_weights, death_times, dead) * inverse
                    hazard, square = hazard + term, square + term * inverse
                    own_hazard, own_square = own_hazard + term * share, own_square + term * inverse * share * share
                for dead in range(start, place + 1):
                    risk = risks[dead]
                    g, h = risk * own_hazard - weight_of(weights, dead), risk * (own_hazard - risk * own_square)
                    _write(grad, hess, step * order[dead], g, h, floors)
                place = start - 1
            else:
                inverse, risk = 1 / at_risk[place], risks[place]
                term_weight = _term_weight(weights, tie_weights, death_times, place)
                term = term_weight * inverse
                hazard, square = hazard + term, square + term * inverse
                g, h = risk * hazard - term_weight, risk * (hazard - risk * square)
                _write(grad, hess, step * order[place], g, h, floors)
                place -= 1


@Kernel
def _losses(
    first: int,
    last: int,
    work: int,
    cuts: Integers,
    death_times: Floats,
    weights: VectorWeights,
    tie_weights: Doubles,
    margins: Floats,
    middle: float,
    at_risk: Doubles,
    totals: Doubles,
) -> None:
    for task in range(first, last):
        deaths = total = 0.0
        for place in range(cuts[task], cuts[task + 1]):
            weight = weight_of(weights, place) if death_times[place] > 0 else 0.0
            deaths = add(deaths, weight)
            term = _term_weight(weights, tie_weights, death_times, place) * log(at_risk[place])
            total = add(total, term - weight * (margins[place] - middle))
        totals[2 * task], totals[2 * task + 1] = deaths, total


class RiskSets:
    """The terms of the likelihood at some margins, in the timeline's order. They are good until the next are made."""

    def __init__(self, runner: TaskRunner, line: Timeline, efron: bool, margins: np.ndarray, middle: float) -> None:
        """No margin may be further than half of WIDEST_SPAN from `middle`."""
        self.line, self.middle = line, middle
        n_rows, pieces = len(margins), line.pieces
        self._margins = runner.buffer("margins in order", n_rows)
        risks, self.at_risk = (runner.buffer(name, n_rows, np.float64) for name in ("risks", "at risk"))
        totals = runner.buffer("pieces' risks", len(pieces), np.float64)
        self._hazards = runner.buffer("pieces' hazards", 2 * len(pieces), np.float64)
        # What both scans start their arguments with.
        self._scanned = pieces.starts, line.carries_on, line.death_times, line.weights, line.tie_weights, efron, risks
        runner.run(
            _risks, pieces.cuts, pieces.starts, line.carries_on, line.arrangement.arranged(runner, margins, "scores"),
            line.order, line.weights, middle, self._margins, risks, totals,
        )  # fmt: skip
        runner.run(_sum_risk_sets, pieces.cuts, *self._scanned, totals, self.at_risk, self._hazards)

    def write_gradients(self, runner: TaskRunner, floors: tuple[float, float], outputs: Sequence[np.ndarray]) -> None:
        line = self.line
        with line.arrangement.writing_pair(runner, outputs) as staged:
            runner.run(
                _gradients, line.pieces.cuts, *self._scanned, self.at_risk, self._hazards, line.order, *floors, *staged
            )

    def totals(self, runner: TaskRunner) -> np.ndarray:
        """The weight of the deaths, and the loss."""
        line, cuts = self.line, cuts_of_rows(len(self.at_risk))
        totals = np.empty((len(cuts) - 1, 2))
        runner.run(
            _losses, each_of(cuts), cuts, line.death_times, line.weights, line.tie_weights, self._margins, self.middle,
            self.at_risk, totals,
        )  # fmt: skip
        return totals.sum(axis=0)

    def steps_in(self, stratum: int) -> tuple[np.ndarray, np.ndarray]:
        """The times of its deaths, rising, and what each adds to the hazard at the middle margin."""
        line = self.line
        places = np.arange(line.strata.starts[stratum + 1] - 1, line.strata.starts[stratum] - 1, -1)
        deaths = places[line.death_times[places] > 0]
        weights = 1 if line.tie_weights is None else line.tie_weights[deaths]
        return line.death_times[deaths], weights / self.at_risk[deaths]
