"""The rows that no tree of a model has seen: those that early stopping watches, or else some that are held back."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.derived import DerivedData
from .._data.groups import numbers_of
from .._data.rows import Rows
from .._model.objective import Objective
from .._passes.reading import read_dataset
from . import choosing
from .far_labels import are_far
from .influence import with_even_weights
from .model import ModelFacts
from .seen import SeenRows
from .shifts import ENOUGH_ROWS, QuantileShift, Shift, some_rows
from .spread import SpreadShift, ZeroShift

_SHARE = 0.15
# A small table gives up so many rows, or a third.
_FEW_ROWS = 30
# A model stops after so many rounds with no gain, or after half as many again as it had at its best.
_PATIENCE = 20
_SHIFTS: dict[str, Callable[..., Shift]] = {"quantile": QuantileShift, "spread": SpreadShift, "zero": ZeroShift}


class UnseenRows:
    """The unseen rows of one training, and the shift that is fitted to them."""

    are_held_back = False

    def __init__(self, shift: Shift, dataset: Any, seen: dict[str, Any]) -> None:
        """`seen` is the model's note of the rows that it trains on."""
        self.shift, self.dataset, self.seen = shift, dataset, seen
        # If the model chooses its own length, the rounds of each that was the best so far.
        self.best_so_far: list[int] = []
        self.stops_growing = self.has_stopped = False
        self.is_best = True

    def best_within(self, n_rounds: int) -> int:
        """The rounds that a model keeps if its training ends after so many."""
        return max((best for best in self.best_so_far if best <= n_rounds), default=n_rounds)

    def for_training(self, rows: Rows) -> Rows:
        return rows

    def trained_weights(self, training: Any) -> np.ndarray:
        return self.for_training(read_dataset(self.shift.objective, training)).weights

    def among(self, whole: Rows) -> Rows:
        """As the shift is fitted to them, from the rows of their whole dataset."""
        return with_even_weights(whole)

    def observe(self, whole: Rows, n_rounds: int) -> None:
        """Take the dataset's rows, with their margins after a round."""
        rows = self.among(whole)
        # To leave it out would not help: it also decides the score by which the user stops.
        if deciding := self.shift.deciding_row(rows):
            self.shift.suspect(deciding.label)
        self.shift.fit(rows, n_rounds)

    def report(self) -> dict[str, int] | None:
        return None


class HeldBackRows(UnseenRows):
    """Rows that stay in the training set, with no weight."""

    are_held_back = True

    def __init__(
        self,
        shift: Shift,
        dataset: Any,
        seen: dict[str, Any],
        indices: np.ndarray,
        report: dict[str, int],
        can_cut: bool,
    ) -> None:
        super().__init__(shift, dataset, seen)
        self.stops_growing = shift.follows_every_round = shift.stops_growing and can_cut
        self._indices, self._report = indices, report
        # Among those, the places of any that would have decided the shift alone.
        self._silenced: list[int] = []
        self._least_loss, self._n_judged, self._best_judged = math.inf, 0, 0
        # Not the dataset's own, which outlives this training.
        self._derived = DerivedData()
        self._jobs: dict[Any, Any] = {}
        # The last rows of the whole dataset, with those to train on; and the same with these alone.
        self._last: Any = (None, None)
        self._copied: Any = (None, None)

    def for_training(self, rows: Rows) -> Rows:
        def without_ours() -> np.ndarray:
            weights = np.array(rows.weights)
            weights[self._indices] = 0
            return weights

        weights = self._derived.get("trained weights", without_ours, rows.weights if rows.weighted else None)
        if self._last[0] is not rows or self._last[1].weights is not weights:
            self._last = rows, replace(rows, weights=weights, weighted=True)
        return self._last[1]

    def observe(self, whole: Rows, n_rounds: int) -> None:
        if self.has_stopped:
            return
        objective, rows = self.shift.objective, self.among(whole)
        if deciding := self.shift.deciding_row(rows):
            self._silenced += [] if deciding.place is None else [deciding.place]
            rows = self.among(whole)
        self.shift.fit(rows, n_rounds)
        if self.stops_growing:
            self._judge(objective.value(self.shift.on(rows)), n_rounds)

    def among(self, whole: Rows) -> Rows:
        """A loss across rows still reads the others, which then have no weight."""
        if self.shift.objective.grouping is None:
            alone = self._copied_from(whole)
        else:
            weights = np.zeros(len(whole.labels), np.float32)
            weights[self._indices] = whole.weights[self._indices]
            alone = replace(whole, weights=weights, weighted=True)
        if self._silenced:
            alone = replace(alone, weights=np.array(alone.weights), weighted=True)
            alone.weights[self._silenced] = 0
        alone.jobs = self._jobs
        return with_even_weights(alone)

    def _copied_from(self, whole: Rows) -> Rows:
        if whole is self._copied[0]:
            self._copied[1].refill(whole, self._indices)
        else:
            self._copied = whole, whole.among(self._indices)
        return self._copied[1]

    def _judge(self, loss: float, n_rounds: int) -> None:
        self.is_best = not self.best_so_far or loss < self._least_loss
        self._n_judged += 1
        if self.is_best:
            self._least_loss, self._best_judged = loss, self._n_judged
            self.best_so_far.append(n_rounds)
        self.has_stopped = self._n_judged - self._best_judged >= max(_PATIENCE, self._best_judged // 2)

    def report(self) -> dict[str, int]:
        return self._report


def unseen_rows(objective: Objective, training: Any, watched: Any, facts: ModelFacts) -> UnseenRows | None:
    """The unseen rows among two datasets. None if the loss has no shift, or if they are too few to help it."""
    if objective.shift is None:
        return None
    shift = _SHIFTS[objective.shift.name](objective, *objective.shift.arguments)
    rows = _rows_in(objective, training)
    n_rows = max(rows.cluster.sum([_count(rows)])[0], 1)
    share = min(max(_SHARE, min(_FEW_ROWS / n_rows, 1 / 3)), ENOUGH_ROWS / n_rows)
    if watched is not None and watched is not training:
        others = _rows_in(objective, watched)
        n_watched, differs = rows.cluster.sum([_count(others), not np.array_equal(rows.labels, others.labels)])
        # An earlier training may have left no rows to hold back.
        is_enough = shift.has_enough(n_watched) or n_watched >= share * n_rows or facts.inherited.n_rounds
        if differs and is_enough and shift.prepare(n_watched):
            shift.meet(rows)
            shift.meet(others)
            seen = SeenRows(rows.labels, facts.inherited.seen, rows.cluster)
            # Trees that have no note may have seen any rows, and a new note would deny it.
            is_noted = facts.inherited.seen or not facts.inherited.n_rounds
            return UnseenRows(shift, watched, seen.note(np.empty(0, int)) if is_noted else {})
    if shift.prepare(share * n_rows):
        return _held_back(shift, training, rows, share, facts)
    if shift.is_required:
        objective.start(rows)  # a bad row is the better thing to say
        raise ValueError(
            f"{objective.title}: {n_rows:g} rows are too few to hold some back, and without that intervals would be "
            f"too narrow. To train on them all the same, give the loss {shift.switch}=False"
        )
    return None


def _held_back(shift: Shift, training: Any, rows: Rows, share: float, facts: ModelFacts) -> HeldBackRows:
    """A model that is continued has its earlier rows again, and a share of any that it is sure not to have seen."""
    earlier, cluster = facts.inherited, rows.cluster
    seen, seed = SeenRows(rows.labels, earlier.seen, cluster), (earlier.held_back or {}).get("seed", facts.seed)
    # Every worker uses the same seed, since their ranks may differ from run to run.
    entropy, held = seed % 2**64, seen.held_before
    if not earlier.n_rounds or (earlier.seen and seen.are_others_new()):
        held = np.append(held, _chosen(rows, seen.n_known, share, entropy, facts))
    elif earlier.held_back and not earlier.seen:
        held = _by_the_seed(rows, share, entropy, earlier.held_back)
    held = held[rows.weights[held] > 0]
    if shift.yields_to_outliers and rows.groups is None:
        held = _without_far_labels(held, rows, shift.objective, entropy)
    n_held, n_rows = map(int, cluster.sum([len(held), len(rows.labels)]))
    title, switch = shift.objective.title, f"give the loss {shift.switch}=False"
    if earlier.n_rounds and not shift.prepare(n_held):
        raise ValueError(
            f"{title} is fitted to rows that no tree has seen, and the model to continue may have seen any of these. "
            "If it held rows back, give its rows in their order, with any new ones after them. Otherwise stop early "
            f"on other rows, or {switch}"
        )
    if not n_held:
        raise ValueError(
            f"{title}: the groups are too few to hold some back, and without that intervals would be too narrow. "
            f"Stop early on other groups, or {switch}"
        )
    shift.meet(rows)
    report, can_cut = {"rows": n_held, "of": n_rows, "seed": seed}, facts.has_trees and not facts.hides_dropped_trees
    return HeldBackRows(shift, training, seen.note(held), held, report, can_cut)


def _chosen(rows: Rows, first: int, share: float, seed: int, facts: ModelFacts) -> np.ndarray:
    """A share of the rows that have a weight, from that one on."""
    among, cluster = first + np.flatnonzero(rows.weights[first:]), rows.cluster
    if rows.groups is not None:
        return among[choosing.whole_groups(numbers_of(rows.groups)[among], share, seed)]
    queries = facts.get_queries()
    chosen = np.empty(0, int) if queries is None else choosing.whole_groups(queries[among], share, seed)
    # A few large queries are no more than parts of the table.
    if cluster.sum([len(chosen)])[0] < _FEW_ROWS / 2:
        chosen = choosing.runs_and_copies(rows.labels[among], share, seed, cluster)
    return among[chosen]


def _by_the_seed(rows: Rows, share: float, seed: int, report: dict[str, Any]) -> np.ndarray:
    """A stored model may note only the seed of its random rows or groups. None, unless the counts come out the same."""
    among = np.flatnonzero(rows.weights)
    if rows.groups is None:
        held = among[some_rows(len(among), share, seed)]
    else:
        held = among[np.isin(numbers_of(rows.groups)[among], some_rows(len(rows.groups.segments), share, seed))]
    is_same = rows.cluster.sum([len(held), len(rows.labels)]).tolist() == [report["rows"], report["of"]]
    return held if is_same else held[:0]


def _without_far_labels(held: np.ndarray, rows: Rows, objective: Objective, seed: int) -> np.ndarray:
    """Trees that train on such a label can set it apart."""
    labels = rows.labels[rows.weights > 0] if rows.weighted else rows.labels
    sample = some_rows(len(labels), min(ENOUGH_ROWS / max(rows.cluster.sum([len(labels)])[0], 1), 1.0), seed + 1)
    return held[~are_far(rows.labels[held], rows.cluster.concatenate(labels[sample]), objective.labels)]


def _rows_in(objective: Objective, dataset: Any) -> Rows:
    rows = read_dataset(objective, dataset)
    objective.outputs.count(objective.title, rows)  # which refuses labels of another shape
    return rows


def _count(rows: Rows) -> int:
    return int(np.count_nonzero(rows.weights)) if rows.weighted else len(rows.labels)
