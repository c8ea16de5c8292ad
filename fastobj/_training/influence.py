"""No single row may decide a shift, by its weight or by its label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.arrays import by_output
from .._data.rows import Rows
from .._model.objective import Objective, new_pair

_N_HEAVIEST = 5
# Under a normal forecast such a row has widened every interval by a fifth, and lies over five deviations out.
_SHARE_OF_OTHERS, _TIMES_THEIR_MEAN = 0.3, 30


def with_even_weights(rows: Rows) -> Rows:
    """No row weighs more than the fifth heaviest on any worker."""
    if not rows.weighted and rows.cluster.size == 1:
        return rows
    n_lighter = max(len(rows.weights) - _N_HEAVIEST, 0)
    own = np.partition(rows.weights, n_lighter)[n_lighter:] if n_lighter else rows.weights
    heaviest = np.sort(rows.cluster.concatenate(own))[-_N_HEAVIEST:]
    limit = np.float32(heaviest.min(initial=np.inf, where=heaviest > 0))
    return replace(rows, weights=np.minimum(rows.weights, limit)) if rows.weighted else rows


class DecidingRow(NamedTuple):
    label: float
    # None if another worker has it.
    place: int | None


def deciding_row(objective: Objective, rows: Rows, outputs: Sequence[int]) -> DecidingRow | None:
    """The row that pulls hardest at one of these outputs, if the others together hardly balance it."""
    pair = new_pair(rows.scores.shape)
    objective.kind.write_gradients(objective, rows, pair, training=False)
    return next(
        filter(None, (_hardest(np.abs(by_output(pair.arrays[0])[:, output]), rows) for output in outputs)), None
    )


def _hardest(pulls: np.ndarray, rows: Rows) -> DecidingRow | None:
    cluster = rows.cluster
    total, count = cluster.sum([pulls.sum(dtype=np.float64), np.count_nonzero(pulls)])
    (hardest,) = cluster.max([pulls.max(initial=0)])
    if not hardest > (total - hardest) * max(_SHARE_OF_OTHERS, _TIMES_THEIR_MEAN / max(count - 1, 1)):
        return None
    place = int(pulls.argmax()) if pulls.max(initial=0) == hardest else None
    return DecidingRow(float(cluster.max([-np.inf if place is None else rows.labels[place]])[0]), place)
