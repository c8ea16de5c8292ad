"""The slopes that training gives to stiff kinks: those that all rows pass together, as that of |np.mean(error)|.

With its own slope, −1 or 1, such a kink throws every row back and forth, and no step is short enough for that and long
enough to learn. At the minimum its slope lies between the two. So it is found as a Lagrange multiplier is: it follows
the kink's gap, over the distance that one round can move that. Further from the kink it is the kink's own.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.arrays import by_output
from .._fitting.trials import NOISE, Trials, totals_of

# A round closes this share of a gap, and the multiplier takes up the second share of the slope that was needed.
_CLOSED, _TAKEN_UP = 0.5, 0.25


@dataclass
class StiffKinks:
    """The stiff kinks of one training. Each list has a number for each kink."""

    slopes: list[float]
    multipliers: list[float]
    # How far a round closes the gap for each unit of slope, where κ is 1. A kink that repels the margins has 0.
    responses: list[float]

    @classmethod
    def at_start(cls, trials: Trials, gaps: dict[Any, np.ndarray], shares: np.ndarray) -> "StiffKinks":
        """A kink that is near gets the slope that leaves the least gradient, which these shares of curvature divide."""
        flat = _flat(gaps)
        kinks = cls(np.sign(flat).tolist(), np.sign(flat).tolist(), [0.0] * len(flat))
        for k, gap in enumerate(flat):
            closed, _, to_least = kinks._tried(trials, gaps, k, shares)
            if abs(gap) < closed:
                kinks.slopes[k] = kinks.multipliers[k] = float(np.clip(kinks.slopes[k] + to_least, -1, 1))
        return kinks

    def by_formula(self, gaps: dict[Any, np.ndarray]) -> dict[Any, np.ndarray]:
        """The slopes, as `DerivativeOptions` takes them."""
        ends = np.cumsum([len(own) for own in gaps.values()])
        return dict(zip(gaps, np.split(self.slopes, ends[:-1]), strict=True))

    def _tried(self, trials: Trials, gaps: dict[Any, np.ndarray], k: int, hessian: np.ndarray) -> tuple[float, ...]:
        """Move the margins a little, as more slope at one kink would.

        It gives how much of the gap that closed, the move in units of slope, and the slope that would cancel the most.
        """
        rows, objective, gradients = trials.rows, trials.objective, []
        for more in (0, 1):
            changed = replace(self, slopes=[slope + more * (place == k) for place, slope in enumerate(self.slopes)])
            if (gradient := trials.gradient(rows.scores, kink_slopes=changed.by_formula(gaps))) is None:
                return 0.0, 1.0, 0.0
            gradients.append(by_output(gradient).astype(np.float64))
        change = gradients[1] - gradients[0]
        move = np.divide(-change, hessian, out=np.zeros_like(change), where=hessian > 0)
        pull, cancelled, moved = (
            totals_of(rows, terms).sum()
            for terms in (change * move, gradients[0] * move, np.abs(change) * trials.units)
        )
        if not pull < 0:
            return 0.0, 1.0, 0.0
        size = NOISE * moved / -pull
        after = objective.kind.kink_gaps(objective, trials.at(rows.scores + size * move.reshape(rows.scores.shape)))
        return float(_flat(gaps)[k] - _flat(after)[k]), size, -cancelled / pull

    def measure(self, trials: Trials, gaps: dict[Any, np.ndarray], stiffness: np.ndarray, kappa: float) -> None:
        """`stiffness` is a row's gradient over the step that a round would give it, at this κ."""
        for k in range(len(self.slopes)):
            closed, size, _ = self._tried(trials, gaps, k, stiffness)
            self.responses[k] = float(kappa * closed / size) if closed > 0 else 0.0

    def follow(self, gaps: dict[Any, np.ndarray], kappa: float) -> None:
        for k, gap in enumerate(_flat(gaps).tolist()):
            wanted = np.sign(gap)
            if self.responses[k] > 0:
                wanted = self.multipliers[k] + _CLOSED * gap * kappa / self.responses[k]
            self.slopes[k] = float(min(max(wanted, -1), 1))
            self.multipliers[k] += _TAKEN_UP * (self.slopes[k] - self.multipliers[k])


def _flat(gaps: dict[Any, np.ndarray]) -> np.ndarray:
    return np.concatenate([*gaps.values()])
