"""Cox's partial likelihood where rows enter late: each is at risk for one run of the death times, its *stay*.

The terms are those of `risk_sets`. Taking the risk of those yet to enter from a running total would cancel, as risks
may be hundreds of digits apart. So nothing is subtracted. The times are cut into blocks, and those blocks again,
level by level. On each level a stay is the end of one block and the start of another, with whole blocks between them
that are left to the next level; or else it lies within one block.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..runtime.memory import after, prefetch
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
    weight_of,
)
from ..scalar import at_least, exp, inlined, log
from .sums import add

_BLOCK_BITS = 4
_BLOCK = 1 << _BLOCK_BITS
# Of the sums that a place has: H and K, each for itself, to the end of its block, and from the start of its block.
_OWN, _ONWARD, _FROM_START, _N_SUMS = 0, 2, 4, 6
# A row's places lie anywhere in memory, and are asked for so many rows before it.
_AHEAD = 16
_ONE_TASK = np.array([0, 1])


class Stays(NamedTuple):
    # For each death time, stratum by stratum and rising: the stratum, the time, the deaths and their mean weight.
    strata: np.ndarray
    times: np.ndarray
    n_deaths: np.ndarray
    mean_weights: np.ndarray
    # For each row, the first death time of its stay and one beyond the last. If it dies, that is at the next time.
    firsts: np.ndarray
    ends: np.ndarray
    dies: np.ndarray
    # Where each level starts among the places of all, and then their number. Each is of whole blocks.
    levels: np.ndarray
    # The rows' own, or None.
    weights: np.ndarray | None


def stays(labels: np.ndarray, entries: np.ndarray, weights: Any, strata: np.ndarray | None) -> Stays:
    """A row is at risk after its entry, and up to its time. `strata` has each row's number."""

    def keys_of(times: np.ndarray) -> np.ndarray:
        bits = np.abs(times).view(np.int32).astype(np.int64)
        return bits if strata is None else bits | strata.astype(np.int64) << 32

    dies, exits = (labels > 0) if weights is None else (labels > 0) & (weights > 0), keys_of(labels)
    keys, of_dead, n_deaths = np.unique(exits[dies], return_inverse=True, return_counts=True)
    means = np.ones(len(keys)) if weights is None else np.bincount(of_dead, weights[dies], len(keys)) / n_deaths
    firsts, ends = (np.searchsorted(keys, found, "right") for found in (keys_of(np.maximum(entries, 0)), exits))
    sizes = [max(-(-len(keys) // _BLOCK), 1) * _BLOCK]
    while sizes[-1] > _BLOCK:
        sizes.append(-(-sizes[-1] // _BLOCK**2) * _BLOCK)
    of_rows: Any = [column.astype(np.int32) for column in (firsts, ends - dies, dies)]
    times, weights = keys.astype(np.int32).view(np.float32), None if weights is None else weights.copy()
    return Stays(
        keys >> 32, times, n_deaths, means, of_rows[0], of_rows[1], of_rows[2], np.cumsum([0, *sizes]), weights
    )


@Kernel
def _risks(
    first: int,
    last: int,
    work: int,
    cuts: Integers,
    margins: Floats,
    weights: VectorWeights,
    dies: Words,
    middle: float,
    risks: Doubles,
    totals: Doubles,
) -> None:
    """Also each task's weight of deaths, and the weighted sum of their margins."""
    for task in range(first, last):
        deaths = total = 0.0
        for row in range(cuts[task], cuts[task + 1]):
            weight, margin = weight_of(weights, row), margins[row] - middle
            risks[row] = weight * exp(margin)
            deaths, total = add(deaths, weight * dies[row]), add(total, weight * dies[row] * margin)
        totals[2 * task], totals[2 * task + 1] = deaths, total


@Kernel
def _at_risk(
    first: int,
    last: int,
    work: int,
    n_rows: int,
    firsts: Words,
    ends: Words,
    dies: Words,
    risks: Doubles,
    n_levels: int,
    levels: Integers,
    alive: Doubles,
    dying: Doubles,
) -> None:
    """B and D at each death time. `alive` has three planes of places, and like `dying` comes filled with zeros."""
    onward, backward = after(alive, levels[n_levels]), after(alive, 2 * levels[n_levels])
    for row in range(n_rows):
        later = min(row + _AHEAD, n_rows - 1)
        prefetch(onward, firsts[later])
        prefetch(backward, ends[later])
        prefetch(dying, ends[later])
        low, high, level, risk = np.int64(firsts[row]), np.int64(ends[row]), 0, risks[row]
        dying[high] += risk * dies[row]
        while low < high and low >> _BLOCK_BITS != (high - 1) >> _BLOCK_BITS:
            onward[levels[level] + low] += risk
            backward[levels[level] + high - 1] += risk
            low, high, level = (low >> _BLOCK_BITS) + 1, (high - 1) >> _BLOCK_BITS, level + 1
        for place in range(low, high):
            alive[levels[level] + place] += risk
    for level in range(n_levels - 1, -1, -1):
        for block in range((levels[level + 1] - levels[level]) >> _BLOCK_BITS):
            start = levels[level] + block * _BLOCK
            from_left, from_right = alive[levels[level + 1] + block] if level + 1 < n_levels else 0.0, 0.0
            for step in range(_BLOCK):
                from_left, from_right = (
                    from_left + onward[start + step],
                    from_right + backward[start + _BLOCK - 1 - step],
                )
                alive[start + step] += from_left
                alive[start + _BLOCK - 1 - step] += from_right


@Kernel
def _terms(
    first: int,
    last: int,
    work: int,
    n_deaths: Integers,
    mean_weights: Doubles,
    efron: float,
    alive: Doubles,
    dying: Doubles,
    sums: Doubles,
    of_dead: Doubles,
    losses: Doubles,
) -> None:
    """What each death time adds to H and K, for the living and for its own dead, and to the loss."""
    for time in range(first, last):
        hazard = square = own_hazard = own_square = loss = 0.0
        for dead in range(n_deaths[time]):
            share = 1 - efron * dead / n_deaths[time]
            at_risk = alive[time] + share * dying[time]
            term = mean_weights[time] / at_risk
            hazard, square, loss = hazard + term, square + term / at_risk, loss + mean_weights[time] * log(at_risk)
            own_hazard, own_square = own_hazard + term * share, own_square + term / at_risk * share * share
        sums[_N_SUMS * time + _OWN], sums[_N_SUMS * time + _OWN + 1] = hazard, square
        of_dead[2 * time], of_dead[2 * time + 1], losses[time] = own_hazard, own_square, loss


@Kernel
def _sum_blocks(first: int, last: int, work: int, n_levels: int, levels: Integers, sums: Doubles) -> None:
    for level in range(n_levels):
        for block in range((levels[level + 1] - levels[level]) >> _BLOCK_BITS):
            for part in range(2):
                own = after(sums, _N_SUMS * (levels[level] + block * _BLOCK) + part)
                from_left = from_right = 0.0
                for step in range(_BLOCK):
                    left, right = _N_SUMS * step, _N_SUMS * (_BLOCK - 1 - step)
                    from_left, from_right = from_left + own[left + _OWN], from_right + own[right + _OWN]
                    own[left + _FROM_START], own[right + _ONWARD] = from_left, from_right
                if level + 1 < n_levels:
                    sums[_N_SUMS * (levels[level + 1] + block) + _OWN + part] = from_left


@inlined
def _over_stay(sums: Doubles, levels: Integers, low: int, high: int) -> tuple[float, float]:
    hazard, square, level = 0.0, 0.0, 0
    while low < high and low >> _BLOCK_BITS != (high - 1) >> _BLOCK_BITS:
        left, right = _N_SUMS * (levels[level] + low) + _ONWARD, _N_SUMS * (levels[level] + high - 1) + _FROM_START
        hazard, square = hazard + sums[left] + sums[right], square + sums[left + 1] + sums[right + 1]
        low, high, level = (low >> _BLOCK_BITS) + 1, (high - 1) >> _BLOCK_BITS, level + 1
    for place in range(levels[level] + low, levels[level] + high):
        hazard, square = hazard + sums[_N_SUMS * place + _OWN], square + sums[_N_SUMS * place + _OWN + 1]
    return hazard, square


@Kernel
def _gradients(
    first: int,
    last: int,
    work: int,
    firsts: Words,
    ends: Words,
    dies: Words,
    weights: Floats,
    risks: Doubles,
    levels: Integers,
    sums: Doubles,
    of_dead: Doubles,
    floor_of_fall: float,
    floor_of_rise: float,
    grad: Floats,
    hess: Floats,
) -> None:
    for row in range(first, last):
        later = min(row + _AHEAD, last - 1)
        low, high = int(firsts[later]), ends[later] - 1
        prefetch(of_dead, 2 * ends[later])
        for level in range(2):
            prefetch(sums, _N_SUMS * (levels[level] + low) + _ONWARD)
            prefetch(sums, _N_SUMS * (levels[level] + high) + _FROM_START)
            low, high = (low >> _BLOCK_BITS) + 1, (high >> _BLOCK_BITS) - 1
        hazard, square = _over_stay(sums, levels, int(firsts[row]), int(ends[row]))
        hazard, square = hazard + dies[row] * of_dead[2 * ends[row]], square + dies[row] * of_dead[2 * ends[row] + 1]
        risk = risks[row]
        g, h = risk * hazard - dies[row] * weight_of(weights, row), risk * (hazard - risk * square)
        grad[row], hess[row] = g, at_least(h, at_least(floor_of_fall * g, -floor_of_rise * g))


class LateRiskSets:
    """The twin of `RiskSets` for rows that have stays."""

    def __init__(self, runner: TaskRunner, found: Stays, efron: bool, margins: np.ndarray, middle: float) -> None:
        self._stays, self.middle = found, middle
        n_rows, n_times, levels = len(margins), len(found.times), found.levels

        def zeros(name: str, length: int) -> np.ndarray:
            (array := runner.buffer(name, length, np.float64)).fill(0)
            return array

        self._risks, losses = runner.buffer("risks", n_rows, np.float64), runner.buffer("losses", n_times, np.float64)
        alive, self._sums = zeros("alive", 3 * levels[-1]), zeros("hazards", _N_SUMS * levels[-1])
        # A row that outlives all deaths ends at one place more.
        dying, self._of_dead = zeros("dying", n_times + 1), zeros("of the dead", 2 * n_times + 2)
        self._of_rows, cuts = (found.firsts, found.ends, found.dies), cuts_of_rows(n_rows)
        of_tasks = np.empty((len(cuts) - 1, 2))
        runner.run(_risks, each_of(cuts), cuts, margins, found.weights, found.dies, middle, self._risks, of_tasks)
        runner.run(_at_risk, _ONE_TASK, n_rows, *self._of_rows, self._risks, len(levels) - 1, levels, alive, dying)
        runner.run(
            _terms, cuts_of_rows(n_times), found.n_deaths, found.mean_weights, efron, alive, dying, self._sums,
            self._of_dead, losses,
        )  # fmt: skip
        self._totals = np.array([of_tasks[:, 0].sum(), losses.sum() - of_tasks[:, 1].sum()])

    def write_gradients(self, runner: TaskRunner, floors: tuple[float, float], outputs: Sequence[np.ndarray]) -> None:
        levels = self._stays.levels
        runner.run(_sum_blocks, _ONE_TASK, len(levels) - 1, levels, self._sums)
        runner.run(
            _gradients, cuts_of_rows(len(self._risks)), *self._of_rows, self._stays.weights, self._risks, levels,
            self._sums, self._of_dead, *floors, *outputs,
        )  # fmt: skip

    def totals(self, runner: TaskRunner) -> np.ndarray:
        return self._totals

    def steps_in(self, stratum: int) -> tuple[np.ndarray, np.ndarray]:
        """A stratum's death times, rising, and what each adds to the hazard at the middle margin."""
        start, stop = np.searchsorted(self._stays.strata, [stratum, stratum + 1])
        return self._stays.times[start:stop], self._sums[_OWN::_N_SUMS][start:stop]
