"""Position bias: a row is clicked partly for the slot in which it was shown, and the model should not learn that."""

from typing import Any

import numpy as np

from .._model.objective import Objective, Pair

# Keeps the step finite for a position whose rows have no pairs.
_LEAST_HESSIAN = 1e-3


class PositionBias:
    """As in LightGBM's ranking, each position has a constant that is added to the margins in training alone."""

    def __init__(self, objective: Objective, positions: Any, penalty: float) -> None:
        if not (objective.grouping and objective.grouping.are_queries):
            raise ValueError(
                f"{objective.title} cannot honour the Dataset's position=. Remove it, or use LambdaRank, GroupSoftmax "
                "or GroupSquaredError"
            )
        _, self._positions, counts = np.unique(np.asarray(positions).ravel(), return_inverse=True, return_counts=True)
        self._penalties, self._biases = penalty * counts, np.zeros(len(counts))

    def applied(self, margins: np.ndarray) -> np.ndarray:
        """The margins plus the constants, in a new array."""
        shifted = self._biases.astype(np.float32)[self._positions]
        return np.add(shifted, margins, out=shifted)

    def learn(self, pair: Pair, rate: float) -> None:
        """A Newton step for each constant, at the trees' learning rate."""
        grad, hess = (np.bincount(self._positions, part) for part in pair)
        self._biases -= rate * (grad + self._penalties * self._biases) / (hess + self._penalties + _LEAST_HESSIAN)
