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
# Several spreads are probed so far along each axis, and have settled when a step gains so little.
_PROBE, _LEAST_CURVATURE, _SETTLED_GAIN = 0.02, 1e-4, 1e-4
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
    def means(self, objective: Objective, rows: Rows, *, checked: bool = ...) -> np.ndarray: ...


class SpreadShift(DistributionShift):
    """One constant on each spread's margin, which together minimise the loss of the unseen rows."""

    switch = "fit_spread"

    def __init__(
        self, objective: Objective, loss: KindWithSpreads, columns: Sequence[str], spreads: Sequence[int]
    ) -> None:
        """`columns` are those of the loss, which may be one term of the objective."""
        super().__init__(objective)
        self._loss, self._columns, self._spreads = loss, columns, list(spreads)
        # The last round's change of the shift, and the loss's true curvature over the Hessian that bounds it.
        self._trend, self._share = np.zeros_like(self.values), 1.0
        # Of several spreads, a column for each direction in which the loss has the curvature 1, apart from the others.
        self._axes: np.ndarray | None = None

    def prepare(self, n_unseen: float) -> bool:
        self._check = IntervalCheck(self.objective, self._spreads[0], n_unseen)
        return super().prepare(n_unseen)

    def meet(self, rows: Rows) -> None:
        self._check.look_for_a_far_label(rows)

    def deciding_row(self, rows: Rows) -> DecidingRow | None:
        # Across rows, no label has a pull of its own.
        if len(self.by_round) % _FITS_TO_A_LOOK or self.objective.grouping is not None:
            return None
        return deciding_row(self.objective, self.on(rows), self._spreads)

    def suspect(self, label: float) -> None:
        self._check.suspect(label)

    def _fitted(self, rows: Rows, n_rounds: int) -> np.ndarray:
        before, self.values = self.values, self.values + self._trend
        own_rows = rows
        if [*rows.columns] != [*self._columns]:
            own_rows = replace(rows, columns={name: rows.columns[name] for name in self._columns})
        if len(self._spreads) == 1:
            self._settle(own_rows, *self._spreads)
        else:
            self._settle_together(own_rows)
        self._trend = self.values - before
        self._check.remember(rows, n_rounds)
        return self.values

    def _settle(self, rows: Rows, output: int) -> None:
        """Settle one spread by secant steps. From where the shift is heading, one is mostly enough."""
        step, last_slope = 0.0, 0.0
        for _ in range(_MOST_STEPS):
            slope, bound = self._loss.means(self.objective, self.on(rows), checked=True)[:, output].tolist()
            if step and bound > 0 and (slope - last_slope) / step > 0:
                self._share = (slope - last_slope) / step / bound
            curvature = self._share * bound
            unit = bound**-0.5 if self._loss.roles[output].has_units and bound > 0 else 1.0
            step, last_slope = min(max(-slope / curvature, -unit), unit) if curvature > 0 else 0.0, slope
            self.values[output] += step
            if abs(step) < (_SETTLED if self.follows_every_round else _FULLY_SETTLED) * unit:
                break

    def _means_at(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        """The spreads' mean gradients and Hessians, with these shifts."""
        self.values[self._spreads] = values
        return self._loss.means(self.objective, self.on(rows), checked=True)[:, self._spreads]

    def _settle_together(self, rows: Rows) -> None:
        """By Newton's steps. Two outputs that both move the mean leave the width only a narrow valley between them.

        Its faint curvature would be lost beside that of the mean, so differences are taken along the last axes.
        """
        values = self.values[self._spreads]
        has_units = np.array([self._loss.roles[output].has_units for output in self._spreads])
        for _ in range(_MOST_STEPS):
            slopes, bounds = self._means_at(rows, values)
            natural = np.where(bounds > 0, bounds, 1) ** -0.5
            units = np.where(has_units, natural, 1.0)
            axes = np.diag(natural) if self._axes is None else self._axes
            axes = axes / np.maximum(np.abs(axes.T / units).max(axis=1), 1)
            changes = [self._means_at(rows, values + _PROBE * axis)[0] - slopes for axis in axes.T]
            bends = changes @ axes / _PROBE
            curvatures, turn = np.linalg.eigh((bends + bends.T) / 2)
            self._axes = axes @ turn / np.sqrt(np.maximum(np.abs(curvatures), _LEAST_CURVATURE))
            # Each axis is cut short by itself, or the flattest would hold all the others back.
            pulls, reaches = slopes @ self._axes, 1 / np.abs(self._axes.T / units).max(axis=1)
            lengths = np.clip(pulls, -reaches, reaches)
            values = values - self._axes @ lengths
            if lengths @ pulls < _SETTLED_GAIN:
                break
        self.values[self._spreads] = values

    def final(self, n_rounds: int) -> np.ndarray:
        return self._check.corrected(super().final(n_rounds), n_rounds)
