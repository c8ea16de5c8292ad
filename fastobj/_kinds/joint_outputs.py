"""Losses with several named outputs for one label, such as the parameters of a distribution."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.loops import joint
from fastobj_kernels.runtime.jobs import Columns
from fastobj_kernels.scalar import Formula

from .._data.arrays import by_output, ratio, width
from .._data.rows import Rows
from .._fitting import joint_start, scales, search
from .._fitting.surfaces import AnyKind
from .._model.objective import Kind, Objective
from .._model.roles import Role, paces_of
from .._passes.sweep import GRADIENTS, LOSS, JointSweep, Sweep

# A likelihood's split gains the factor c times its chi-square, and XGBoost drops any gain below 1e-6.
_LEAST_FACTOR = 1e-6
# An output that has ceased to matter, such as the share of zeros where there are none, must be let to come to rest.
_MOST_FACTOR_WITHOUT_UNITS = 1e4
# A likelihood's typical gain is about 1. One far from that is of a loss in the label's units, or their square.
_GAIN_OF_A_LIKELIHOOD = (0.1, 10.0)


class LocationFloor(NamedTuple):
    """The floor under a location's distance from its label. Its formulas take that margin as their only score."""

    output: int
    floor: scales.Floor
    arguments: Sequence[Any]
    # The outputs whose margins they take as their first per-row columns.
    others: Sequence[int]

    def measured(self, objective: Objective, rows: Rows) -> float:
        """This round's floor. An offset goes to the first output alone."""
        margins = rows.with_offset(rows.scores) if 0 in self.others and rows.defers_offset else rows.scores
        columns = {f"margin {k}": margins[:, k] for k in self.others} | rows.columns
        offset = rows.offset if self.output == 0 else None
        own_rows = replace(rows, scores=by_output(rows.scores)[:, self.output], columns=columns, offset=offset)
        return scales.floors_alone(Sweep(objective, own_rows, objective.labels), self.floor, self.arguments)[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class JointOutputs(Kind):
    derivatives: Formula  # (*margins, y, *arguments, *floors, *row_data) -> (*gradients, *hessians)
    loss: Formula  # (*margins, y, *arguments, *row_data) -> loss
    roles: Sequence[Role]
    # The outputs that training residuals make too small.
    spreads: Sequence[int]
    arguments: Sequence[Any] = ()
    floors: Sequence[LocationFloor] = ()
    # The largest g²/h of an output, with the inputs of `derivatives`, if the loss need not be a likelihood.
    gain: Formula | None = None

    adds_offset = True
    why_no_row_values = ""

    @property
    def paces(self) -> Sequence[float]:
        return paces_of(self.roles, self.spreads)

    @property
    def beyond_built_in_metrics(self) -> str:
        return "tell the outputs apart"

    def write_gradients(self, objective: Objective, rows: Rows, outputs: Columns, training: bool) -> None:
        self.prepared_gradients(objective, rows, outputs, training)()

    def prepared_gradients(
        self, objective: Objective, rows: Rows, outputs: Columns, training: bool
    ) -> Callable[[], Any]:
        sweep, count = JointSweep(objective, rows, objective.labels, result=GRADIENTS), len(self.roles)

        def write() -> None:
            arguments = self._with_floors(objective, rows)
            factors = self._factors(objective, sweep, arguments) if training else [1.0] * (2 * count)
            own, derivatives, parameters = sweep.fitted(self.derivatives, arguments)
            form = count, len(parameters), len(own.columns), rows.weighted, rows.scores.flags.c_contiguous
            own.write(joint.gradient_loop(derivatives, *form), [*parameters, *factors], outputs)

        return write

    def hessian_factor(self, objective: Objective, rows: Rows) -> Any:
        return np.array(self._factors(objective, *self._prepared(objective, rows))[len(self.roles) :])

    def totals(self, objective: Objective, rows: Rows) -> np.ndarray:
        return self.prepared_totals(objective, rows)()

    def prepared_totals(self, objective: Objective, rows: Rows) -> Callable[[], Any]:
        return JointSweep(objective, rows, objective.labels, result=LOSS).prepared_sums(self.loss, self.arguments)

    def per_row(self, objective: Objective, rows: Rows) -> np.ndarray:
        return JointSweep(objective, rows, objective.labels).values(self.loss, self.arguments)

    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        best = joint_start.start(joint_start.SumsOfRows(objective, rows, self), self.roles, self.spreads)
        plain = [*joint_start.plain_starts(objective, self.roles)] if self.gain else []
        return search.with_a_slope(AnyKind(objective, rows), best, plain, apart=False) if plain else best

    def mean_loss(self, objective: Objective, rows: Rows, *, sample: bool) -> float:
        """The mean loss for a search, which is infinite where a row is bad."""
        sweep = JointSweep(objective, rows, objective.labels)
        weight, total = sweep.unchecked_sums(self.loss, self.arguments, sample=sample)
        return float(np.nan_to_num(ratio(total, weight)[0], nan=np.inf, posinf=np.inf, neginf=np.inf))

    def means(self, objective: Objective, rows: Rows, *, sample: bool = False, checked: bool = False) -> np.ndarray:
        """A row of mean gradients, and a row of mean Hessians."""
        sweep, arguments = self._prepared(objective, rows)
        call = self.derivatives, arguments, 2 * len(self.roles)
        sums = sweep.sums(*call) if checked else sweep.unchecked_sums(*call, sample=sample)
        return ratio(sums[1:], sums[0]).reshape(2, -1)

    def unit(self, objective: Objective, rows: Rows) -> float:
        """The size of a change in the loss that matters, by which limits that suit a likelihood are scaled."""
        if self.gain is None:
            return 1.0
        sweep, arguments = self._prepared(objective, rows)
        ((gain,),) = scales.sample_means(sweep, self.gain, arguments, 1, needed=0).means
        lowest, highest = _GAIN_OF_A_LIKELIHOOD
        return gain if 0 < gain < lowest or highest < gain < math.inf else 1.0

    def _with_floors(self, objective: Objective, rows: Rows) -> list[Any]:
        return [*self.arguments, *(location.measured(objective, rows) for location in self.floors)]

    def _prepared(self, objective: Objective, rows: Rows) -> tuple[Sweep, list[Any]]:
        return JointSweep(objective, rows, objective.labels, result=GRADIENTS), self._with_floors(objective, rows)

    def _factors(self, objective: Objective, sweep: Sweep, arguments: Sequence[Any]) -> list[float]:
        """The gradients' factors, then the Hessians', which bring each output's mean Hessian to 1."""
        count = width(sweep.rows.scores)
        means = scales.sample_means(sweep, self.derivatives, arguments, 2 * count, needed=count).means[count:]
        factors = [scales.factors_of([mean], scales.UNIT_MEAN) for (mean,) in means]
        if not _LEAST_FACTOR <= min(factors) <= max(factors) <= _MOST_FACTOR_WITHOUT_UNITS:
            unit = self.unit(objective, sweep.rows)
            for output, role in enumerate(self.roles):
                most = math.inf if role.has_units or role.follows_labels else _MOST_FACTOR_WITHOUT_UNITS / unit
                factors[output] = min(max(factors[output], _LEAST_FACTOR / unit), most)
        return [factor * pace for factor, pace in zip(factors, self.paces, strict=True)] + factors
