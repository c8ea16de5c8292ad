"""The rows that no tree of a model has seen: those that early stopping watches, or else some that are held back."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.cluster import Cluster
from .._data.derived import DerivedData
from .._data.groups import numbers_of
from .._data.rows import Rows
from .._model.objective import Objective
from .._model.ranges import Range
from .._passes.reading import read_dataset
from .far_labels import are_far
from .shifts import ENOUGH_ROWS, QuantileShift, Shift, some_rows
from .spread import SpreadShift, ZeroShift

_SHARE = 0.15
# Where a shift is required, a small table gives up so many rows, or a third.
_FEW_ROWS = 30
# A model stops after so many rounds with no gain, or after half as many again as it had at its best.
_PATIENCE = 20
_SHIFTS: dict[str, Callable[..., Shift]] = {"quantile": QuantileShift, "spread": SpreadShift, "zero": ZeroShift}


class UnseenRows:
    """The unseen rows of one training, and the shift that is fitted to them."""

    are_held_back = False

    def __init__(self, shift: Shift, dataset: Any) -> None:
        self.shift, self.dataset = shift, dataset
        # The rounds of the model as it would be returned, if it chooses those itself.
        self.best_rounds: int | None = None
        self.stops_growing = self.has_stopped = False
        self.is_best = True

    def for_training(self, rows: Rows) -> Rows:
        return rows

    def trained_weights(self, training: Any) -> np.ndarray:
        return self.for_training(read_dataset(self.shift.objective, training)).weights

    def observe(self, margins: np.ndarray, n_rounds: int) -> None:
        """Take the dataset's margins after a round."""
        self.shift.fit(read_dataset(self.shift.objective, self.dataset, margins), n_rounds)

    def report(self) -> dict[str, int] | None:
        return None


class HeldBackRows(UnseenRows):
    """Rows that stay in the training set, with no weight."""

    are_held_back = True

    def __init__(self, shift: Shift, dataset: Any, rows: Rows, share: float, seed: int, can_cut: bool) -> None:
        super().__init__(shift, dataset)
        self.stops_growing = shift.stops_growing and can_cut
        # Every worker uses the same seed, since their ranks may differ from run to run.
        weighted = np.flatnonzero(rows.weights) if rows.weighted else None
        labels = rows.labels if weighted is None else rows.labels[weighted]
        chosen = some_rows(len(labels), share, seed % 2**64)
        (n_rows,) = rows.cluster.sum([len(rows.labels)])
        if rows.groups is not None:  # whose other rows would teach the trees about those that are held back
            numbers = numbers_of(rows.groups) if weighted is None else numbers_of(rows.groups)[weighted]
            chosen = np.flatnonzero(np.isin(numbers, some_rows(len(rows.groups.segments), share, seed % 2**64)))
        elif shift.yields_to_outliers:
            sample = some_rows(len(labels), min(ENOUGH_ROWS / n_rows, 1.0), seed % 2**64 + 1)
            chosen = _without_far_labels(chosen, sample, labels, shift.objective.labels, rows.cluster)
        self.indices = chosen if weighted is None else weighted[chosen]
        (n_held,) = rows.cluster.sum([len(chosen)])
        if not n_held:
            raise ValueError(
                f"{shift.objective.title}: the groups are too few to hold some back, and without that intervals would "
                f"be too narrow. Stop early on other groups, or give the loss {shift.switch}=False"
            )
        self._report = {"rows": int(n_held), "of": int(n_rows), "seed": seed}
        self._least_loss, self._n_judged, self._best_judged = math.inf, 0, 0
        # Not the dataset's own, which outlives this training.
        self._derived = DerivedData()
        self._jobs: dict[Any, Any] = {}
        self._last: Any = (None, None)

    def for_training(self, rows: Rows) -> Rows:
        def without_ours() -> np.ndarray:
            weights = np.array(rows.weights)
            weights[self.indices] = 0
            return weights

        weights = self._derived.get("trained weights", without_ours, rows.weights if rows.weighted else None)
        if self._last[0] is not rows or self._last[1].weights is not weights:
            self._last = rows, replace(rows, weights=weights, weighted=True)
        return self._last[1]

    def observe(self, margins: np.ndarray, n_rounds: int) -> None:
        if self.has_stopped:
            return
        objective = self.shift.objective
        rows = self._alone(read_dataset(objective, self.dataset, margins))
        rows.jobs = self._jobs
        self.shift.fit(rows, n_rounds)
        if self.stops_growing:
            self._judge(objective.value(replace(rows, scores=self.shift.applied(rows.scores))), n_rounds)

    def _alone(self, rows: Rows) -> Rows:
        """A loss across rows still reads the others, which then have no weight."""
        if self.shift.objective.grouping is None:
            return rows.among(self.indices)
        weights = np.zeros(len(rows.labels), np.float32)
        weights[self.indices] = rows.weights[self.indices]
        return replace(rows, weights=weights, weighted=True)

    def _judge(self, loss: float, n_rounds: int) -> None:
        self.is_best = self.best_rounds is None or loss < self._least_loss
        self._n_judged += 1
        if self.is_best:
            self._least_loss, self.best_rounds, self._best_judged = loss, n_rounds, self._n_judged
        self.has_stopped = self._n_judged - self._best_judged >= max(_PATIENCE, self._best_judged // 2)

    def report(self) -> dict[str, int]:
        return self._report


def _without_far_labels(
    chosen: np.ndarray, sample: np.ndarray, labels: np.ndarray, allowed: Range, cluster: Cluster
) -> np.ndarray:
    """Rows of the sample take their places, while there are any. Trees that train on such a label can set it apart."""
    usual = cluster.concatenate(labels[sample])
    is_far = are_far(labels[chosen], usual, allowed)
    if not is_far.any():
        return chosen
    spare = sample[~are_far(labels[sample], usual, allowed) & ~np.isin(sample, chosen)]
    return np.union1d(chosen[~is_far], np.random.default_rng(0).permutation(spare)[: is_far.sum()])


def unseen_rows(objective: Objective, training: Any, watched: Any, seed: int, can_cut: bool) -> UnseenRows | None:
    """The unseen rows among two datasets. None if the loss has no shift, or if they are too few to help it."""
    if objective.shift is None:
        return None
    shift = _SHIFTS[objective.shift.name](objective, *objective.shift.arguments)
    rows = _rows_in(objective, training)
    if watched is not None and watched is not training:
        others = _rows_in(objective, watched)
        n_watched, differs = rows.cluster.sum([_count(others), not np.array_equal(rows.labels, others.labels)])
        if differs and shift.prepare(n_watched):
            shift.meet(rows)
            shift.meet(others)
            return UnseenRows(shift, watched)
    n_rows = max(rows.cluster.sum([_count(rows)])[0], 1)
    least_share = min(_FEW_ROWS / n_rows, 1 / 3) if shift.is_required else 0
    share = min(max(_SHARE, least_share), ENOUGH_ROWS / n_rows)
    if shift.prepare(share * n_rows):
        shift.meet(rows)
        return HeldBackRows(shift, training, rows, share, seed, can_cut)
    if shift.is_required:
        objective.start(rows)  # a bad row is the better thing to say
        raise ValueError(
            f"{objective.title}: {n_rows:g} rows are too few to hold some back, and without that intervals would be "
            f"too narrow. To train on them all the same, give the loss {shift.switch}=False"
        )
    return None


def _rows_in(objective: Objective, dataset: Any) -> Rows:
    rows = read_dataset(objective, dataset)
    objective.outputs.count(objective.title, rows)  # which refuses labels of another shape
    return rows


def _count(rows: Rows) -> int:
    return int(np.count_nonzero(rows.weights)) if rows.weighted else len(rows.labels)
