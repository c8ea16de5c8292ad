"""Cox's partial likelihood, by two scans over the rows in the order of their times.

A row's risk is r = w e^m. Where d rows die at one time, with total risk D and mean weight v, and the others that are
still alive have the risk B, the loss gains v ln(B + c D) for each of d shares c, and -w m for each of the dead. The
shares are 1, 1 - 1/d, ... 1/d for Efron, and all 1 for Breslow.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..runtime.tasks import Doubles, Floats, Integers, Kernel, VectorWeights, Words, Workbench, cuts_of_rows, weight_of
from ..scalar import at_least, exp, inlined, log
from . import arranging, sorting
from .arranging import Arrangement
from .segments import Segments, whole
from .sums import add

# Risks are taken from the middle margin, and their squares must fit in float64.
WIDEST_SPAN = 600.0


def time_keys(times: np.ndarray, is_later: Any) -> np.ndarray:
    """Scores, as int32 bits, that sort as these times do. Of two equal times, the one that `is_later` is higher."""
    unsigned = (np.abs(times).view(np.uint32) << 1) | is_later
    return arranging.key_of_each((unsigned ^ np.uint32(1 << 31)).view(np.int32))


class Timeline(NamedTuple):
    """Rows from the latest time back, stratum by stratum. At one time the censored come first."""

    strata: Segments
    # Rows go to their strata or buckets first, and from there `order` has not far to reach.
    arrangement: Arrangement
    order: np.ndarray
    # The rest is in that order. These are NaN, which ties with nothing, for a row that is censored or has no weight.
    death_times: np.ndarray
    weights: np.ndarray | None
    # v for a death, and otherwise 0.
    term_weights: np.ndarray


def timeline(bench: Workbench, labels: np.ndarray, weights: Any, strata: Arrangement | None) -> Timeline:
    dies = labels > 0 if weights is None else (labels > 0) & (weights > 0)
    keys = time_keys(labels, ~dies)
    by = strata or arranging.by_score(bench, keys)
    order = sorting.order_within(bench, by.segments, by.arranged(bench, keys))
    death_times = by.arranged(bench, np.where(dies, labels, np.float32(np.nan)))[order]
    in_order = None if weights is None else by.arranged(bench, weights)[order]
    segments = strata.segments if strata else whole(len(labels))
    term_weights = _term_weights(segments, death_times, in_order)
    return Timeline(segments, by, order, death_times, in_order, term_weights)


def _term_weights(strata: Segments, death_times: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return (death_times > 0).astype(np.float64)
    starts_a_tie = np.append(True, death_times[1:] != death_times[:-1])[: len(weights)]
    starts_a_tie[strata.starts[strata.starts < len(weights)]] = True
    ties = np.cumsum(starts_a_tie) - 1
    return (np.bincount(ties, weights) / np.bincount(ties))[ties] * (death_times > 0)


@Kernel
def _risks(
    first: int,
    last: int,
    work: int,
    margins: Floats,
    order: Words,
    weights: VectorWeights,
    middle: float,
    centred: Doubles,
    risks: Doubles,
) -> None:
    for place in range(first, last):
        centred[place] = margins[order[place]] - middle
    for place in range(first, last):
        risks[place] = weight_of(weights, place) * exp(centred[place])


@inlined
def _dies_with_next(death_times: Floats, place: int) -> bool:
    """Times fall, so >= means equal. On x86 `==` has a second branch for NaN, which censoring makes unforeseeable."""
    return death_times[place + 1] >= death_times[place]


@inlined
def _end_of_tie(death_times: Floats, place: int, limit: int, direction: int) -> int:
    """The first place in that direction whose row does not die with this one, or `limit`."""
    end = place + direction
    while end != limit and death_times[end] == death_times[place]:
        end += direction
    return end


@Kernel
def _sum_risk_sets(
    first: int,
    last: int,
    work: int,
    starts: Integers,
    death_times: Floats,
    efron: float,
    risks: Doubles,
    at_risk: Doubles,
) -> None:
    """B + c D for each death. Any other row gets a positive number too, so that no kernel has to ask who dies."""
    for stratum in range(first, last):
        place, stop, alive = starts[stratum], starts[stratum + 1], 0.0
        while place < stop:
            if place + 1 < stop and _dies_with_next(death_times, place):
                end, dying = _end_of_tie(death_times, place, stop, 1), 0.0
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


@inlined
def _write(grad: Floats, hess: Floats, row: int, g: float, h: float, floors: tuple[float, float]) -> None:
    grad[row], hess[row] = g, at_least(h, at_least(floors[0] * g, -floors[1] * g))


@Kernel
def _gradients(
    first: int,
    last: int,
    work: int,
    starts: Integers,
    order: Words,
    death_times: Floats,
    weights: Floats,
    efron: float,
    risks: Doubles,
    at_risk: Doubles,
    term_weights: Doubles,
    floor_of_fall: float,
    floor_of_rise: float,
    grad: Floats,
    hess: Floats,
) -> None:
    """From the earliest time on: g = r H - w for a death, and h = r H - r² K.

    H sums v c / (B + c D) and K sums v c² / (B + c D)² over the terms that hold the row, with c = 1 for the living.
    h is at least a share of |g|: one where the margin is to fall, and another where it is to rise.
    """
    floors = floor_of_fall, floor_of_rise
    for stratum in range(first, last):
        place, limit = starts[stratum + 1] - 1, starts[stratum] - 1
        hazard = square = 0.0
        while place > limit:
            if place - 1 > limit and _dies_with_next(death_times, place - 1):
                start = _end_of_tie(death_times, place, limit, -1) + 1
                step, own_hazard, own_square = efron / (place + 1 - start), hazard, square
                for dead in range(start, place + 1):
                    inverse, share = 1 / at_risk[dead], 1 - step * (dead - start)
                    term = term_weights[dead] * inverse
                    hazard, square = hazard + term, square + term * inverse
                    own_hazard, own_square = own_hazard + term * share, own_square + term * inverse * share * share
                for dead in range(start, place + 1):
                    risk = risks[dead]
                    g, h = risk * own_hazard - weight_of(weights, dead), risk * (own_hazard - risk * own_square)
                    _write(grad, hess, order[dead], g, h, floors)
                place = start - 1
            else:
                inverse, risk = 1 / at_risk[place], risks[place]
                term = term_weights[place] * inverse
                hazard, square = hazard + term, square + term * inverse
                g, h = risk * hazard - term_weights[place], risk * (hazard - risk * square)
                _write(grad, hess, order[place], g, h, floors)
                place -= 1


@Kernel
def _losses(
    first: int,
    last: int,
    work: int,
    cuts: Integers,
    death_times: Floats,
    weights: VectorWeights,
    centred: Doubles,
    at_risk: Doubles,
    term_weights: Doubles,
    totals: Doubles,
) -> None:
    for task in range(first, last):
        deaths = total = 0.0
        for place in range(cuts[task], cuts[task + 1]):
            weight = weight_of(weights, place) if death_times[place] > 0 else 0.0
            deaths = add(deaths, weight)
            total = add(total, term_weights[place] * log(at_risk[place]) - weight * centred[place])
        totals[2 * task], totals[2 * task + 1] = deaths, total


class RiskSets:
    """The terms of the likelihood at some margins, in the timeline's order. They are good until the next are made."""

    def __init__(self, bench: Workbench, line: Timeline, efron: bool, margins: np.ndarray, middle: float) -> None:
        """No margin may be further than half of WIDEST_SPAN from `middle`."""
        self.line, self.middle, self._efron = line, middle, efron
        self._cuts = cuts_of_rows(len(margins))
        names = ("centred", "risks", "at risk")
        self._centred, self._risks, self.at_risk = (bench.buffer(name, len(margins), np.float64) for name in names)
        margins = line.arrangement.arranged(bench, margins, "scores")
        bench.run(_risks, self._cuts, margins, line.order, line.weights, middle, self._centred, self._risks)
        strata = line.strata
        bench.run(_sum_risk_sets, strata.cuts, strata.starts, line.death_times, efron, self._risks, self.at_risk)

    def write_gradients(self, bench: Workbench, floors: tuple[float, float], outputs: Sequence[np.ndarray]) -> None:
        line = self.line
        with line.arrangement.writing(bench, outputs) as staged:
            bench.run(
                _gradients, line.strata.cuts, line.strata.starts, line.order, line.death_times, line.weights,
                self._efron, self._risks, self.at_risk, line.term_weights, *floors, *staged,
            )  # fmt: skip

    def totals(self, bench: Workbench) -> np.ndarray:
        """The weight of the deaths, and the loss."""
        line, totals = self.line, np.zeros((len(self._cuts) - 1, 2))
        bench.run(
            _losses, np.arange(len(self._cuts)), self._cuts, line.death_times, line.weights, self._centred,
            self.at_risk, line.term_weights, totals,
        )  # fmt: skip
        return totals.sum(axis=0)
