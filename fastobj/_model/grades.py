"""Ordered grades: one margin for a row, and the cuts that turn it into the chance of each grade."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastobj_kernels.formulas import ordinal
from fastobj_kernels.loops import elementwise, grades

from .._data.rows import Rows
from .links import Link, RunLoop, Task
from .outputs import OneOutput, PerClass
from .ranges import PROBABILITY

MAX_GRADES = 1000
# It stands for the infinite cuts at both ends.
_BEYOND = 3e38


@dataclass(eq=False)
class Cuts:
    """They rise strictly. A loss's own never change; those that a training learns do, in every round."""

    values: np.ndarray | None = None
    are_learnt: bool = False


def bounds_of(cuts: np.ndarray) -> list[np.ndarray]:
    """For each grade its lower cut a, its upper cut b, and 1 − e^(a − b)."""
    ends = np.concatenate([[-_BEYOND], cuts, [_BEYOND]])
    return [ends[:-1], ends[1:], -np.expm1(ends[:-1] - ends[1:])]


@dataclass(frozen=True)
class OneForAllGrades(OneOutput):
    n_classes: int | None = None

    def count_classes(self, title: str, rows: Rows) -> int:
        return PerClass(self.n_classes, most=MAX_GRADES).count(title, rows)


@dataclass(frozen=True, kw_only=True)
class GradeLink(Link):
    """The cumulative logit. No library has it, so a model predicts the margin."""

    cuts: Cuts

    name = "identity"
    meaning = "cumulative logit"
    task = Task.GRADES
    predictions = PROBABILITY
    joint = comes_first = True

    def _known_cuts(self) -> np.ndarray:
        if self.cuts.values is None:
            raise ValueError(
                "Ordinal has no cuts yet. Those of a trained model are in fastobj.loss_of(model), and "
                "loss.fit(y, margin) finds them for any margins"
            )
        return self.cuts.values

    def apply(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        bounds = bounds_of(self._known_cuts())
        chances = np.empty((margins.size, len(bounds[0])), np.float32)
        repeated = np.broadcast_to(margins.reshape(-1, 1), chances.shape)
        run(elementwise.map_loop(ordinal.chance, len(bounds)), [repeated], [chances], bounds)
        return chances

    def apply_exactly(self, margins: Any) -> Any:
        (lower, upper, gaps), column = bounds_of(self._known_cuts()), np.asarray(margins)[..., None]
        return gaps * np.exp(-np.logaddexp(column - upper, 0) - np.logaddexp(lower - column, 0))

    def point(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        """The expected grade."""
        cuts, expected = self._known_cuts(), np.empty(margins.size, np.float32)
        run(grades.expected_grade_loop(), [margins.reshape(-1)], [expected], [len(cuts), *cuts.tolist()])
        return expected
