"""Cox's partial likelihood as a loss's formulas, and the baseline hazard that goes with it."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.ordered import risk_sets
from fastobj_kernels.ordered.risk_sets import WIDEST_SPAN, RiskSets
from fastobj_kernels.ordered.stays import LateRiskSets, Stays, stays
from fastobj_kernels.ordered.timelines import Timeline, timeline
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.runtime.tasks import Workbench

from .._data.groups import numbers_of
from .._data.rows import Rows
from . import coupled, ordering, times
from .description import Description
from .objective import Objective
from .scales import Scaling

# The earliest of n deaths have the gradient -1 and Hessians near 1/n, so a leaf of them takes a step of up to √(n/2).
# So does a row that holds nearly all the risk, the other way. No leaf may be longer than this, and in training h is at
# least |g| over it.
LONGEST_STEP = 20.0
# Up to here a model recovers from a long step upward, and without a floor on that side it is the built-in's.
_MOST_ROWS_WITH_EXACT_HESSIAN = 100_000


def at_zero(objective: Objective, rows: Rows) -> np.ndarray:
    ordering.require_all_rows(objective, rows)
    rows = _with_signed_times(objective, rows)
    start = coupled.at_zero(objective, rows)
    if not rows.cluster.max([(rows.labels > 0).any()])[0]:
        raise ValueError(
            f"{objective.title}: every row is censored, so there is nothing to learn. {times.SIGNED_TIMES}"
        )
    return start


def _with_signed_times(owner: Description, rows: Rows) -> Rows:
    if rows.upper is None and rows.cluster.size == 1:
        return rows
    signed = times.as_signed(owner, rows)
    with rows.cluster.failing_together(owner.title):
        if signed is None:
            row = int(np.argmax((rows.labels != rows.upper) & ((rows.upper != np.inf) | (rows.labels == 0))))
            assert rows.upper is not None
            raise ValueError(
                f"the bounds {rows.labels[row]!s} and {rows.upper[row]!s} in row {row} are neither an exact time nor "
                "one that is censored on the right. Use AFT. For start and stop rows, give the start as entry="
            )
    return replace(rows, labels=signed, upper=None)


def _require_entries(name: str, entries: np.ndarray, labels: np.ndarray) -> None:
    if not (is_sound := entries < np.abs(labels)).all():
        row = int(is_sound.argmin())
        raise ValueError(
            f"the entry {name!r} is {entries[row]!s} in row {row}, and must be before that row's time, "
            f"{abs(labels[row])!s}. Leave out rows that were never at risk"
        )


def _require_narrow(margins: np.ndarray, lowest: float, highest: float) -> None:
    if highest - lowest > WIDEST_SPAN:
        raise ValueError(
            f"the margins run from {lowest:g} (row {margins.argmin()}) to {highest:g} (row {margins.argmax()}), and "
            f"may span {WIDEST_SPAN:g}. They are logarithms of hazard ratios; if a model gave them, it has diverged: "
            "lower the learning rate, or set max_delta_step"
        )


class PartialLikelihood(NamedTuple):
    efron: bool
    # The per-row column of the times after which the rows are at risk.
    entry: str | None

    def write_gradients(self, owner: Description, rows: Rows, outputs: Columns, rule: Scaling, training: bool) -> None:
        floor = 1 / LONGEST_STEP if training else 0.0
        is_large = rows.cluster.sum([len(rows.labels)])[0] > _MOST_ROWS_WITH_EXACT_HESSIAN
        bench = ordering.bench_for(owner, rows)
        self._terms(bench, owner, rows).write_gradients(bench, (floor, floor * is_large), outputs.arrays)

    def totals(self, owner: Description, rows: Rows) -> np.ndarray:
        bench = ordering.bench_for(owner, rows)
        return rows.cluster.sum(self._terms(bench, owner, rows).totals(bench))

    def _terms(self, bench: Workbench, owner: Description, rows: Rows) -> RiskSets | LateRiskSets:
        """A round's gradient has the margins at which the last round was scored, and takes over its terms."""
        ordering.require_all_rows(owner, rows)
        rows, entries = _with_signed_times(owner, rows), rows.columns.get(self.entry or "")
        margins, weights = np.ascontiguousarray(rows.scores), ordering.weights_of(rows)

        def check_rows() -> None:
            ordering.checked_weight(owner, rows)
            with rows.cluster.failing_together(owner.title):
                if self.entry and entries is not None:
                    _require_entries(self.entry, entries, rows.labels)

        # Workers look for bad rows together. One process need only look at what has changed.
        is_alone = rows.cluster.size == 1
        if not is_alone:
            check_rows()

        def in_time_order() -> Timeline | Stays:
            if is_alone:
                check_rows()
            if entries is None:
                return timeline(bench, rows.labels, weights, rows.groups)
            return stays(rows.labels, entries, weights, rows.groups and numbers_of(rows.groups))

        def middle() -> float:
            lowest, highest = risk_sets.extremes(bench, margins)
            if not math.isfinite(highest - lowest):
                check_rows()
            with rows.cluster.failing_together(owner.title):
                _require_narrow(margins, lowest, highest)
            return (lowest + highest) / 2

        def at_margins() -> RiskSets | LateRiskSets:
            kind: Any = LateRiskSets if isinstance(line, Stays) else RiskSets
            return kind(bench, line, self.efron, margins, middle() if checked_middle is None else checked_middle)

        checked_middle, live = None if is_alone else middle(), (rows.labels, weights, entries)
        line = rows.kept.derived("timeline", in_time_order, *live, fixed=rows.groups, bench=bench)
        return rows.kept.derived("terms", at_margins, margins, fixed=line, bench=bench)

    def log_baselines(self, owner: Description, rows: Rows, asked: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """ln of the cumulative hazard at the margin 0, with a column for each time.

        It has a row for the stratum of each of the rows that `strata` lists.
        """
        terms = self._terms(ordering.bench_for(owner, rows), owner, rows)
        numbers = np.zeros(len(strata), int) if rows.groups is None else numbers_of(rows.groups)[strata]
        hazards = np.empty((len(strata), len(asked)))
        for index, stratum in enumerate(numbers):
            death_times, steps = terms.steps_in(stratum)
            hazards[index] = np.append(0.0, np.cumsum(steps))[np.searchsorted(death_times, asked, "right")]
        with np.errstate(divide="ignore"):
            return np.log(hazards) - terms.middle
