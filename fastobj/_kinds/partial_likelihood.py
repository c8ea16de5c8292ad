"""Cox's partial likelihood, in which a row's gradient depends on its risk sets, and the baseline hazard."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastobj_kernels.ordered import risk_sets
from fastobj_kernels.ordered.risk_sets import WIDEST_SPAN, RiskSets
from fastobj_kernels.ordered.stays import LateRiskSets, Stays, stays
from fastobj_kernels.ordered.timelines import Timeline, timeline
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.runtime.tasks import TaskRunner

from .._data.groups import numbers_of
from .._data.rows import Rows
from .._fitting import starts
from .._model.objective import Kind, Objective
from .._passes import ordered, times

# The earliest of n deaths have the gradient -1 and Hessians near 1/n, so a leaf of them takes a step of up to √(n/2).
# So does a row that holds nearly all the risk, the other way. No leaf may be longer than this, and in training h is at
# least |g| over it.
_LONGEST_STEP = 20.0
# Up to here a model recovers from a long step upward, and without a floor on that side it is the built-in's.
_MOST_ROWS_WITH_EXACT_HESSIAN = 100_000


def _with_signed_times(objective: Objective, rows: Rows) -> Rows:
    if rows.upper is None and rows.cluster.size == 1:
        return rows
    signed = times.as_signed(objective, rows)
    with rows.cluster.failing_together(objective.title):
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


@dataclass(frozen=True, kw_only=True, eq=False)
class PartialLikelihood(Kind):
    efron: bool
    # The per-row column of the times after which the rows are at risk.
    entry: str | None
    has_strata: bool

    why_no_row_values = "its value is a mean over deaths, each against all at risk"

    @property
    def longest_leaf(self) -> float:
        return _LONGEST_STEP

    @property
    def beyond_built_in_metrics(self) -> str:
        return "see the entry times or the strata" if self.entry or self.has_strata else ""

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        floor = 1 / _LONGEST_STEP if training else 0.0
        is_large = rows.cluster.sum([len(rows.labels)])[0] > _MOST_ROWS_WITH_EXACT_HESSIAN
        runner = ordered.runner_for(objective, rows)
        self._terms(runner, objective, rows).write_gradients(runner, (floor, floor * is_large), outputs.arrays)

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        runner = ordered.runner_for(objective, rows)
        return rows.cluster.sum(self._terms(runner, objective, rows).totals(runner))

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        ordered.require_all_rows(objective, rows)
        rows = _with_signed_times(objective, rows)
        start = starts.at_zero(objective, rows)
        if not rows.cluster.any((rows.labels > 0).any()):
            raise ValueError(
                f"{objective.title}: every row is censored, so there is nothing to learn. {times.SIGNED_TIMES}"
            )
        return start

    def _terms(self, runner: TaskRunner, objective: Objective, rows: Rows) -> RiskSets | LateRiskSets:
        """A round's gradient has the margins at which the last round was scored, and takes over its terms."""
        ordered.require_all_rows(objective, rows)
        rows, entries = _with_signed_times(objective, rows), rows.columns.get(self.entry or "")
        margins, weights = np.ascontiguousarray(rows.scores), ordered.weights_of(rows)

        def check_rows() -> None:
            ordered.checked_weight(objective, rows)
            with rows.cluster.failing_together(objective.title):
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
                return timeline(runner, rows.labels, weights, rows.groups)
            return stays(rows.labels, entries, weights, rows.groups and numbers_of(rows.groups))

        def middle() -> float:
            lowest, highest = risk_sets.extremes(runner, margins)
            if not math.isfinite(highest - lowest):
                check_rows()
            with rows.cluster.failing_together(objective.title):
                _require_narrow(margins, lowest, highest)
            return (lowest + highest) / 2

        def at_margins() -> RiskSets | LateRiskSets:
            terms: Any = RiskSets if entries is None else LateRiskSets
            return terms(runner, line, self.efron, margins, middle() if checked_middle is None else checked_middle)

        checked_middle, live = None if is_alone else middle(), (rows.labels, weights, entries)
        line = rows.derived.get("timeline", in_time_order, *live, fixed=[rows.groups], runner=runner)
        return rows.derived.get("terms", at_margins, margins, fixed=[line], runner=runner)

    def log_baselines(self, objective: Objective, rows: Rows, asked: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """ln of the cumulative hazard at the margin 0, with a column for each time.

        It has a row for the stratum of each of the rows that `strata` lists.
        """
        terms = self._terms(ordered.runner_for(objective, rows), objective, rows)
        numbers = np.zeros(len(strata), int) if rows.groups is None else numbers_of(rows.groups)[strata]
        hazards = np.empty((len(strata), len(asked)))
        for index, stratum in enumerate(numbers):
            death_times, steps = terms.steps_in(stratum)
            hazards[index] = np.append(0.0, np.cumsum(steps))[np.searchsorted(death_times, asked, "right")]
        with np.errstate(divide="ignore"):
            return np.log(hazards) - terms.middle
