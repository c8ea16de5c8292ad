"""Runs a checked loop over rows, and says what was wrong if it met a bad one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np

from fastobj_kernels.loops import elementwise, fused
from fastobj_kernels.runtime.compiler import Loop
from fastobj_kernels.runtime.jobs import NO_COLUMNS, Columns, Job, first_faulty_row
from fastobj_kernels.runtime.layout import sampled_rows
from fastobj_kernels.scalar import Formula

from .._data.arrays import width
from .._data.rows import Rows
from .._model.description import Description
from .._model.ranges import FINITE, NON_NEGATIVE, Range
from . import threads

# What a loss's pass computes, for the message about a row on which that is not finite.
GRADIENTS, LOSS = "the gradient or Hessian", "the loss"
_Owner = TypeVar("_Owner", bound=Description)


def _shown(values: Any) -> str:
    return str(np.asarray(values, np.float32)[()])


class Precomputed:
    """Stands where a formula would. It is computed before the loop, whose own formula only hands its results on."""

    def __call__(self, *inputs: float) -> Any:
        raise TypeError("a precomputed formula cannot be part of another")

    def results(self, owner: Description, rows: Rows, parameters: Sequence[Any]) -> list[np.ndarray]:
        raise NotImplementedError


class Sweep(Generic[_Owner]):
    """Passes over some rows on behalf of a loss or metric, and the values it accepts in them.

    A parameter of a pass is a number, or an array with one for each output. Sums cover all workers.
    """

    __slots__ = ("_header", "_inputs", "_offset", "_summed", "columns", "labels", "owner", "result", "rows", "scores")

    def __init__(
        self,
        owner: _Owner,
        rows: Rows,
        labels: Range,
        scores: Range = FINITE,
        result: str = "the value",
        precomputed: Sequence[np.ndarray] = (),
    ) -> None:
        self.owner, self.rows, self.labels, self.scores, self.result = owner, rows, labels, scores, result
        self._offset = rows.offset if rows.defers_offset else None
        # The per-row data of its loops.
        self.columns = precomputed or [*rows.columns.values(), *([] if self._offset is None else [self._offset])]
        if precomputed:
            self._inputs = Columns([rows.scores, rows.labels, rows.weights, *precomputed])
        else:
            self._inputs = rows.inputs = rows.inputs or Columns([rows.scores, rows.labels, rows.weights, *self.columns])
        self._header = labels.bounds + scores.bounds
        # The loop of each formula whose sums it has taken.
        self._summed: dict[Formula, Loop] = {}

    def fitted(
        self, formula: Formula, parameters: Sequence[Any], *, sample: bool = False
    ) -> tuple[Self, Formula, Sequence[Any]]:
        """The sweep, formula and parameters for a loop over its `columns`. It adds any offset that the scores lack."""
        if not isinstance(formula, Precomputed):
            return self, formula if self._offset is None else elementwise.after_offset(formula), parameters
        rows = self.rows
        if sample and (seen := sampled_rows(len(rows.labels))) is not None:
            rows = rows.among(seen)
            rows.weights, rows.weighted = rows.weights * (len(self.rows.labels) / len(seen)), True
        results = formula.results(self.owner, rows, parameters)
        sweep = type(self)(self.owner, rows, self.labels, self.scores, self.result, results)
        steps = tuple(fused.Step("input", "float32", (self._n_scores() + 1 + k,)) for k in range(len(results)))
        return sweep, fused.formula(fused.Program(steps, tuple(range(len(results))))), ()

    def gradient_pass(self, gradient: Formula, arguments: Sequence[Any], factor: Any) -> tuple[Self, Loop, list[Any]]:
        """The sweep, the loop and the parameters that write a formula's gradient and Hessian, times the factor."""
        sweep, gradient, arguments = self.fitted(gradient, arguments)
        loop = elementwise.gradient_loop(gradient, len(arguments), len(sweep.columns), self.rows.weighted)
        return sweep, loop, [*arguments, factor]

    def write(self, loop: Loop, parameters: Sequence[Any], outputs: Columns) -> None:
        """Fill the outputs, or raise for the first bad row."""
        self._checked(loop, parameters, outputs)

    def totals(self, loop: Loop, parameters: Sequence[Any] = (), outputs: Columns = NO_COLUMNS) -> np.ndarray:
        """The loop's sums, with a column for each output. Raises for the first bad row."""
        return self._gathered(self._checked(loop, parameters, outputs))

    def sums(self, formula: Formula, parameters: Sequence[Any] = (), n_terms: int = 1) -> np.ndarray:
        """`totals` of a formula: a row for the weight, and one for each weighted term."""
        sweep, loop, parameters = self._summing(formula, parameters, n_terms)
        return sweep.totals(loop, parameters)

    def prepared(self, loop: Loop, parameters: Sequence[Any], outputs: Columns = NO_COLUMNS) -> Callable[[], Any]:
        """`write`, or with no outputs `totals`, as a call that can be made again when the columns hold other values."""
        inputs, table, owner, rows = self._inputs, (*self._header, *parameters), self.owner, self.rows
        job, is_alone = self._job(loop, len(table), outputs, False), rows.cluster.size == 1

        def run() -> Any:
            faulty = job.run(inputs, outputs, table, threads.allowed(job, owner.n_threads, rows.from_xgboost))
            if faulty or not is_alone:
                self._refuse_together(faulty, loop, parameters, outputs)
            return None if outputs.arrays else self._gathered(job)

        return run

    def prepared_sums(self, formula: Formula, parameters: Sequence[Any], n_terms: int = 1) -> Callable[[], np.ndarray]:
        if isinstance(formula, Precomputed):
            return partial(self.sums, formula, parameters, n_terms)
        return self.prepared(*self._summing(formula, parameters, n_terms)[1:])

    def values(self, formula: Formula, parameters: Sequence[Any]) -> np.ndarray:
        """A formula's one term on each row, or its mean over a row's outputs. It checks nothing."""
        (sweep, formula, parameters), n_scores = self.fitted(formula, parameters), self._n_scores()
        values = np.empty(self.rows.scores.shape if n_scores == 1 else len(self.rows.scores), np.float32)
        loop = elementwise.value_loop(formula, len(parameters), len(sweep.columns), n_scores)
        sweep.run(loop, parameters, Columns([values]))
        return values if values.ndim == 1 else values.mean(axis=1, dtype=np.float64)

    def unchecked_sums(
        self, formula: Formula, parameters: Sequence[Any], n_terms: int = 1, *, sample: bool = False
    ) -> np.ndarray:
        """`sums` that raise nothing, so that a later pass can name the first bad row."""
        sweep, loop, parameters = self._summing(formula, parameters, n_terms, sample)
        return sweep.unchecked_totals(loop, parameters, sample=sample)

    def unchecked_totals(self, loop: Loop, parameters: Sequence[Any], *, sample: bool = False) -> np.ndarray:
        job, _ = self.run(loop, parameters, NO_COLUMNS, sample)
        return self._gathered(job)

    def sums_if_sound(self, formula: Formula, parameters: Sequence[Any], n_terms: int) -> np.ndarray | None:
        """`sums`, or None if any worker has a row that the formula does not take."""
        sweep, loop, parameters = self._summing(formula, parameters, n_terms)
        job, faulty = sweep.run(loop, parameters, NO_COLUMNS)
        return None if self.rows.cluster.any(faulty) else self._gathered(job)

    def _n_scores(self) -> int:
        """The number of scores that a formula takes."""
        return 1

    def _summing(
        self, formula: Formula, parameters: Sequence[Any], n_terms: int, sample: bool = False
    ) -> tuple[Self, Loop, Sequence[Any]]:
        if formula in self._summed:
            return self, self._summed[formula], parameters
        sweep, fitted, parameters = self.fitted(formula, parameters, sample=sample)
        form = len(parameters), len(sweep.columns), sweep.rows.weighted, self._n_scores()
        loop = elementwise.sum_loop(fitted, n_terms, *form)
        if sweep is self:
            self._summed[formula] = loop
        return sweep, loop, parameters

    def _gathered(self, job: Job) -> np.ndarray:
        cluster = self.rows.cluster
        return (job.sums() if cluster.size == 1 else cluster.sum(job.sums())).T

    def _job(self, loop: Loop, n_parameters: int, outputs: Columns, sample: bool) -> Job:
        job = self.rows.jobs.get(key := (loop, n_parameters, sample))
        if job is None or not job.fits(self._inputs, outputs):
            job = self.rows.jobs[key] = Job(loop, self._inputs, outputs, n_parameters, sample)
        return job

    def run(self, loop: Loop, parameters: Sequence[Any], outputs: Columns, sample: bool = False) -> tuple[Job, bool]:
        """The job after one pass, and whether that met a bad row."""
        table = [*self._header, *parameters]
        job = self._job(loop, len(table), outputs, sample)
        allowed = threads.allowed(job, self.owner.n_threads, self.rows.from_xgboost)
        return job, job.run(self._inputs, outputs, table, allowed)

    def _checked(self, loop: Loop, parameters: Sequence[Any], outputs: Columns) -> Job:
        job, faulty = self.run(loop, parameters, outputs)
        if faulty or self.rows.cluster.size > 1:
            self._refuse_together(faulty, loop, parameters, outputs)
        return job

    def _refuse_together(self, faulty: bool, loop: Loop, parameters: Sequence[Any], outputs: Columns) -> None:
        """Raise on every worker if the pass was faulty on any."""
        with self.rows.cluster.failing_together(self.owner.title):
            if faulty:
                row = first_faulty_row(loop, self._inputs, outputs, [*self._header, *parameters])
                raise ValueError(self._explain(row))

    def _explain(self, row: int) -> str:
        rows, noun = self.rows, self.owner.score_noun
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
                if what == "label" and self.owner.label_hint:
                    return f"{message}. {self.owner.label_hint}"
                return message + (_MARGIN_HINT if column is rows.scores and what == noun and np.isfinite(value) else "")
        named = {"label": rows.labels, noun: rows.scores, "weight": rows.weights, **rows.columns}
        named |= {} if self._offset is None else {"the offset": self._offset}
        found = ", ".join(f"{name} {_shown(column[row])}" for name, column in named.items())
        if self.scores != FINITE and rows.scores.ndim > rows.labels.ndim:
            return f"the probabilities in row {row} do not add up to 1 ({found}){_MARGIN_HINT}"
        return f"{self.result} is not finite in row {row} ({found})"


class JointSweep(Sweep):
    """A sweep for formulas that take all the margins of a row."""

    __slots__ = ()

    def _n_scores(self) -> int:
        return width(self.rows.scores)


_MARGIN_HINT = (
    ". Is it a margin? A metric gets predictions beside a fastobj loss that is the objective itself, as in "
    "fastobj.train or xgboost.train. Elsewhere loss.metric(metric) applies the link"
)
