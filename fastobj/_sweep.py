"""Runs a checked loop over rows, and says what was wrong if it met a bad one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastobj_kernels import class_loops, loops, passes
from fastobj_kernels.scalar import Formula

from . import _threads
from ._arrays import width
from ._ranges import FINITE, NON_NEGATIVE, Range
from ._rows import Reader, Rows


def _shown(values: Any) -> str:
    return str(np.asarray(values, np.float32)[()])


@dataclass(slots=True)
class Sweep:
    """Passes over some rows on behalf of a loss or metric, and the values it accepts in them."""

    owner: Reader
    rows: Rows
    labels: Range
    scores: Range = FINITE
    result: str = "the value"

    def run(
        self,
        loop: passes.Loop,
        parameters: Sequence[Any] = (),
        outputs: Sequence[np.ndarray] = (),
        *,
        factor: Any = 1.0,
        sample: bool = False,
        checked: bool = True,
    ) -> np.ndarray:
        """The loop's sums over all workers. A parameter is a number, or an array with one for each output.

        A sample raises no error, so that the full pass after it can name the first bad row.
        """
        rows = self.rows
        inputs = [rows.scores, rows.labels, rows.weights, *rows.columns.values()]
        table: Any = [*loops.Header(*self.labels.bounds, *self.scores.bounds, factor), *parameters]
        if np.ndarray in map(type, table):
            entries, table = table, np.empty((1 if loop.joint else width(rows.scores), len(table)))
            for index, entry in enumerate(entries):
                table[:, index] = entry
        n_threads = _threads.allowed(self.owner.n_threads, rows.scores.size)
        outcome = passes.run(loop, inputs, outputs, table, n_threads=n_threads, sample=sample)
        if checked and not sample and (outcome.faulty or rows.cluster.size > 1):
            with rows.cluster.failing_together(self.owner):
                if outcome.faulty:
                    raise ValueError(self._explain(passes.first_faulty_row(loop, inputs, outputs, table)))
        return rows.cluster.sum(outcome.sums)

    def sums(self, formula: Formula, parameters: Sequence[Any] = (), n_terms: int = 1, **options: Any) -> np.ndarray:
        """A row for the total weight and one for each weighted term, with a column for each output."""
        loop = loops.sum_loop(formula, n_terms, len(parameters), len(self.rows.columns), self.rows.weighted)
        return self.run(loop, parameters, **options).T

    def typical(self, formula: Formula, parameters: Sequence[Any] = (), n_terms: int = 1) -> np.ndarray:
        """For each output, the weighted mean of the formula's last term over a sample: enough for a scale.

        It is NaN where the rows are bad or carry no weight.
        """
        sums = self.sums(formula, parameters, n_terms, sample=True)
        if not sums[-1].all():  # the rows that matter may all lie outside the sample
            sums = self.sums(formula, parameters, n_terms)
        return ratio(sums[-1], sums[0])

    def work_space(self) -> list[np.ndarray]:
        return [passes.ones(len(self.rows.labels))] * class_loops.WORK_COLUMNS

    def tiled_work_space(self) -> list[np.ndarray]:
        """The same, after a tile with a plane for each class."""
        return [passes.constant(np.zeros(width(self.rows.scores)), len(self.rows.labels)), *self.work_space()]

    def _explain(self, row: int) -> str:
        rows, noun = self.rows, self.owner._score_noun
        checks = [
            ("label", rows.labels, self.labels),
            ("weight", rows.weights, NON_NEGATIVE),
            (noun, rows.scores, self.scores),
        ]
        for what, column, allowed in checks:
            values = np.atleast_1d(column[row])
            for value in values[~allowed.holds(values)]:
                cause = "is negative: it " if what == "weight" and value < 0 else ""
                message = f"the {what} {_shown(value)} in row {row} {cause}must be {allowed}"
                return message + (_MARGIN_HINT if column is rows.scores and what == noun and np.isfinite(value) else "")
        named = {"label": rows.labels, noun: rows.scores, "weight": rows.weights, **rows.columns}
        found = ", ".join(f"{name} {_shown(column[row])}" for name, column in named.items())
        if self.scores != FINITE and rows.scores.ndim > rows.labels.ndim:
            return f"the probabilities in row {row} do not add up to 1 ({found}){_MARGIN_HINT}"
        return f"{self.result} is not finite in row {row} ({found})"


_MARGIN_HINT = (
    ". Is it a margin? Beside a custom objective XGBoost gives metrics margins: "
    "use loss.metric(metric), or fastobj.train"
)


def ratio(numerator: Any, denominator: Any) -> Any:
    """A quotient that is NaN, without a warning, where there was nothing to average."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(numerator, denominator)
