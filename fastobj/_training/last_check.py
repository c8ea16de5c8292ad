"""The last check, which compares the loss at the two ends of a training.

A model that is no better on its own rows than its start has not trained.
"""

import math
from collections.abc import Callable

import numpy as np

from .._data.arrays import by_output, width
from .._data.rows import Rows
from .._model.objective import Objective, Pair
from . import constant_model

# The sum of the rounds' learning rates. A shorter training need not have gained anything yet.
_ENOUGH_TRAINING = 0.5
# A loss that has risen by this share of its size has not done so by the noise of its steps.
_CLEARLY_WORSE = 0.05
# With so many labels that the start predicts exactly, no model may be better: as a low quantile of many zeros is 0.
# Steps then go back and forth across those labels, which may cost the second share of the loss.
_MANY_TIES, _WORSE_AT_TIES = 0.01, 0.25


def _loss_on(objective: Objective, rows: Rows) -> float:
    try:
        return objective.value(rows)
    except ValueError:
        return math.inf


class LastCheck:
    def __init__(self, *, is_judged: bool) -> None:
        self._first_loss, self._first_margins, self._is_judged = math.inf, np.empty(0), is_judged
        self._rates: list[float] = []

    def count_round(self, objective: Objective, rows: Rows, learning_rate: float) -> None:
        if self._is_judged and not self._rates:
            self._first_loss, self._first_margins = _loss_on(objective, rows), rows.scores[:1].copy()
        self._rates.append(learning_rate)

    def verdict(self, objective: Objective, rows: Rows, last: Pair, get_restraints: Callable[[], list[str]]) -> str:
        """A warning or "", from the rows after the last round. It raises if the model is wrong."""
        first = self._first_loss
        if not math.isfinite(first) or math.fsum(self._rates) < _ENOUGH_TRAINING:
            return ""
        final = _loss_on(objective, rows)
        if final < first or not constant_model.gradients_vary(last[0], rows.weights, rows.cluster):
            return ""
        found = (
            f"{objective.title}: after {len(self._rates)} rounds the loss on the training rows is {final:.6g}, and it "
            f"was {first:.6g} at the start, so the model has learnt nothing."
        )
        rise = (final - first) / abs(first) if first else (math.inf if final > first else 0.0)
        if rise < _WORSE_AT_TIES and self._meets_many_labels(objective, rows):
            return f"{found} Many labels are just what the start predicts, and that may be the best prediction for all"
        if rise > _CLEARLY_WORSE:
            raise ValueError(
                f"{found} Its steps are too long: lower the learning rate from {max(self._rates):g}. Leave any "
                "hessian= at its default, and give a width such as delta the size of the residuals"
            )
        if restraints := get_restraints():
            return f"{found} The likely cause is {' or '.join(restraints)}"
        raise ValueError(
            f"{found} The features may say nothing about the labels. If they do, give a width such as delta the size "
            "of the residuals, and a custom loss an intercept= at which it has a slope. Leave hessian= out"
        )

    def _meets_many_labels(self, objective: Objective, rows: Rows) -> bool:
        labels, starts = by_output(rows.labels), by_output(self._first_margins)[:, : width(rows.labels)]
        predictions = objective.link.parts[0].apply_exactly(starts.astype(np.float64))
        n_ties, n_labels = rows.cluster.sum([np.isclose(labels, predictions, 1e-6, 1e-6).sum(), labels.size])
        return bool(n_ties > _MANY_TIES * n_labels)
