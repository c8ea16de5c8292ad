"""The held-out shift. Trees fit their own rows too well, so the spread that they learn is too small for any other."""

from dataclasses import replace
from typing import Any

import numpy as np

from .objective import Objective
from .several import JointFormulas

_MOST_STEPS = 30
# After a step this short the shift is within about 1e-4 of the best.
_SETTLED = 3e-3


def too_narrow(title: object) -> str:
    return (
        f"{title}: there was no early stopping on held-out rows, so the spread is that of the training residuals, and "
        "intervals will be too narrow. Stop early on held-out rows, or give the loss fit_spread=False"
    )


class SpreadShift:
    """One constant on the spread's margin, fitted anew after each round of one training."""

    def __init__(self, objective: Objective) -> None:
        assert objective.shifted_output is not None
        self._objective, self._output = objective, objective.shifted_output
        self._shift, self._n_outputs = 0.0, 0
        # The last round's change of the shift, and the loss's true curvature over the Hessian that bounds it.
        self._trend, self._share = 0.0, 1.0
        self._by_round: dict[int, float] = {}

    def fit(self, dataset: Any, margins: np.ndarray) -> None:
        """Minimise the loss of these rows by secant steps. From where the shift is heading, one is mostly enough."""
        objective, formulas = self._objective, self._objective.formulas
        assert isinstance(formulas, JointFormulas)
        rows = objective.rows_in(dataset, margins)
        self._n_outputs = len(formulas.paces)
        before, step, last_slope = self._shift, 0.0, 0.0
        self._shift += self._trend
        for _ in range(_MOST_STEPS):
            shifted = replace(rows, scores=self.applied(rows.scores))
            slope, bound = formulas.means(objective, shifted, checked=True)[:, self._output]
            if step and bound > 0 and (slope - last_slope) / step > 0:
                self._share = (slope - last_slope) / step / bound
            curvature = self._share * bound
            step, last_slope = float(np.clip(-slope / curvature, -1, 1)) if curvature > 0 else 0.0, slope
            self._shift += step
            if abs(step) < _SETTLED:
                break
        self._trend = self._shift - before

    def applied(self, margins: np.ndarray) -> np.ndarray:
        """In a new array."""
        shifted = np.array(margins, np.float32)
        if shifted.size:
            shifted[:, self._output] += self._shift
        return shifted

    def keep(self, n_rounds: int) -> None:
        """Remember the present shift, if one has been fitted, as that of the model of so many rounds."""
        if self._n_outputs:
            self._by_round[n_rounds] = self._shift

    def of(self, n_rounds: int) -> np.ndarray | None:
        """What to add to the start of each output, or None if no rows were held out."""
        if not self._by_round:
            return None
        return np.eye(self._n_outputs)[self._output] * self._by_round.get(n_rounds, self._shift)
