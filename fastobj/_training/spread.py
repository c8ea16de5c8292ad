"""The shift of a distribution's spread, which trees make too small for any rows but their own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from .._data.rows import Rows
from .._model.objective import Objective
from .._model.roles import Role
from .influence import DecidingRow, deciding_row
from .intervals import IntervalCheck
from .shifts import FEWEST_ROWS, Shift

_MOST_STEPS = 30
# After a step this short the shift is within about 1e-4 of the best, or 1e-5.
_SETTLED, _FULLY_SETTLED = 3e-3, 3e-4
# A row comes to decide a spread slowly, as the others' residuals shrink. So only one fit in so many looks for it.
_FITS_TO_A_LOOK = 4


class DistributionShift(Shift):
    """The shift of a model of several outputs for one label. Later trees harm such a model, so it also stops."""

    stops_growing = is_required = yields_to_outliers = True

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self.values = np.zeros(len(objective.link.parts))

    def prepare(self, n_unseen: float) -> bool:
        return round(n_unseen, 6) >= FEWEST_ROWS


class ZeroShift(DistributionShift):
    """Counts need none, as their variance follows their mean. The unseen rows only say when to stop."""

    def __init__(self, objective: Objective, switch: str = "hold_back") -> None:
        super().__init__(objective)
        self.switch = switch

    def _fitted(self, rows: Rows, n_rounds: int) -> np.ndarray:
        return self.values


class KindWithSpreads(Protocol):
    """What the shift asks of a loss. `JointOutputs` explains each."""

    @property
    def roles(self) -> Sequence[Role]: ...
    @property
    def spreads(self) -> Sequence[int]: ...
    def means(self, objective: Objective, rows: Rows, *, checked: bool = ...) -> np.ndarray: ...


class SpreadShift(DistributionShift):
    """One constant on each spread's margin, which together minimise the loss of the unseen rows."""

    switch = "fit_spread"

    def __init__(self, objective: Objective, loss: KindWithSpreads, columns: Sequence[str]) -> None:
        """`columns` are those of the loss, which may be one term of the objective."""
        super().__init__(objective)
        self._loss, self._columns = loss, columns
        # The last round's change of the shift, and the loss's true curvature over the Hessian that bounds it.
        self._trend, self._shares = np.zeros_like(self.values), dict.fromkeys(loss.spreads, 1.0)

    def prepare(self, n_unseen: float) -> bool:
        self._check = IntervalCheck(self.objective, self._loss.spreads[0], n_unseen)
        return super().prepare(n_unseen)

    def meet(self, rows: Rows) -> None:
        self._check.look_for_a_far_label(rows)

    def deciding_row(self, rows: Rows) -> DecidingRow | None:
        # Across rows, no label has a pull of its own.
        if len(self.by_round) % _FITS_TO_A_LOOK or self.objective.grouping is not None:
            return None
        return deciding_row(self.objective, self.on(rows), self._loss.spreads)

    def suspect(self, label: float) -> None:
        self._check.suspect(label)

    def _fitted(self, rows: Rows, n_rounds: int) -> np.ndarray:
        """One spread after the other. Spreads that depend on each other catch up over the rounds."""
        before, self.values = self.values, self.values + self._trend
        own_rows = rows
        if [*rows.columns] != [*self._columns]:
            own_rows = replace(rows, columns={name: rows.columns[name] for name in self._columns})
        for output in self._loss.spreads:
            self._settle(own_rows, output)
        self._trend = self.values - before
        self._check.remember(rows, n_rounds)
        return self.values

    def _settle(self, rows: Rows, output: int) -> None:
        """Settle one spread by secant steps. From where the shift is heading, one is mostly enough."""
        step, last_slope = 0.0, 0.0
        for _ in range(_MOST_STEPS):
            slope, bound = self._loss.means(self.objective, self.on(rows), checked=True)[:, output].tolist()
            if step and bound > 0 and (slope - last_slope) / step > 0:
                self._shares[output] = (slope - last_slope) / step / bound
            curvature = self._shares[output] * bound
            unit = bound**-0.5 if self._loss.roles[output].has_units and bound > 0 else 1.0
            step, last_slope = min(max(-slope / curvature, -unit), unit) if curvature > 0 else 0.0, slope
            self.values[output] += step
            if abs(step) < (_SETTLED if self.follows_every_round else _FULLY_SETTLED) * unit:
                break

    def final(self, n_rounds: int) -> np.ndarray:
        return self._check.corrected(super().final(n_rounds), n_rounds)
