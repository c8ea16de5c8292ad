"""Monotone constraints on the first of several outputs alone.

Both libraries apply them to every tree of a round. So the outputs take turns: in most rounds only the first has a
gradient, and in the rest only the others do, with the constraints lifted.
"""

import re
from typing import Any

import numpy as np

from .._model.objective import Objective, Pair


class AlternatingRounds:
    def __init__(self, paces: np.ndarray, constraints: list[int], n_rounds: int) -> None:
        """A model that is continued has so many rounds, and goes on with the turn that they left."""
        self.constraints = constraints
        # An output at a quarter of the pace loses nothing by one full step in four rounds.
        self._period = max(round(1 / paces[1:].max()), 2)
        self._factors = {False: np.eye(len(paces), dtype=np.float32)[0], True: np.append(0, 1 / paces[1:])}
        self._n_rounds = n_rounds
        self._is_free = False

    @classmethod
    def of(cls, objective: Objective, constraints: Any, n_rounds: int) -> "AlternatingRounds | None":
        """`constraints` has a sign for each feature, in any of the libraries' spellings as text or a list."""
        signs = [*map(int, re.findall(r"-?\d+", constraints))] if isinstance(constraints, str) else constraints
        if not objective.kind.paces or signs is None or not np.any(signs):
            return None
        return cls(np.array(objective.kind.paces), [*map(int, signs)], n_rounds)

    def next_round(self) -> list[int]:
        """Begin a round, and return its constraints."""
        self._n_rounds += 1
        self._is_free = self._n_rounds % self._period == 0
        return [0] * len(self.constraints) if self._is_free else self.constraints

    def restrict(self, pair: Pair) -> None:
        """Leave a gradient only to the outputs whose round it is."""
        if pair[0].size:
            np.multiply(pair[0], self._factors[self._is_free], out=pair[0], casting="same_kind")
