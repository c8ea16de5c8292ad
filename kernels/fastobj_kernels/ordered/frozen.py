"""The weighted sum of a score over the rows of a frozen distribution, whose parameters are columns of float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..deferred import once
from ..runtime.tasks import (
    Doubles,
    Floats,
    Integers,
    Kernel,
    TaskRunner,
    VectorWeights,
    cuts_of_rows,
    each_of,
    weight_of,
)
from ..scalar import Formula
from .sums import add


@once
def _scoring(formula: Formula, has_third: bool) -> Kernel:
    def score_rows(
        first: int,
        last: int,
        work: int,
        cuts: Integers,
        labels: Floats,
        weights: VectorWeights,
        centres: Doubles,
        spreads: Doubles,
        thirds: Doubles,
        tail: float,
        quantile: float,
        totals: Doubles,
    ) -> None:
        for task in range(first, last):
            total = 0.0
            for row in range(cuts[task], cuts[task + 1]):
                centre, spread, third = centres[row], spreads[row], thirds[row] if has_third else 0.0
                score = formula(centre, spread, third, labels[row], tail, quantile)
                is_sound = (spread > 0) & (abs(centre) + spread + third < np.inf)
                total = add(total, weight_of(weights, row) * (score if is_sound else np.nan))
            totals[task] = total

    return Kernel(score_rows)


def total(
    runner: TaskRunner,
    formula: Formula,
    labels: np.ndarray,
    weights: Any,
    columns: Sequence[Any],
    level: Sequence[float],
) -> float:
    """The columns are centres, spreads, and a third parameter or None. It is not finite if any row's are unsound."""
    cuts = cuts_of_rows(len(labels))
    totals = np.empty(len(cuts) - 1)
    runner.run(
        _scoring(formula, columns[2] is not None), each_of(cuts), cuts, labels, weights, *columns, *level, totals
    )
    return sum(totals.tolist())
