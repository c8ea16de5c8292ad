"""The margins of a booster's matrices as it trains. A round fetches them once, and reads only its new trees."""

import numpy as np
import xgboost

from ..._data.arrays import read_only
from . import versions
from .c_api import RoundCalls, view_of


class _OfMatrix:
    """What is kept for one matrix."""

    def __init__(self, *, has_given: bool) -> None:
        # Whether it had a `base_margin` when it was first met.
        self.has_given = has_given
        # If so, the sum of the trees of so many rounds.
        self.trees: np.ndarray | None = None
        self.n_rounds = 0
        # Its margins, a read-only view of them, and whether they are still those of the model.
        self.buffer = self.shown = np.empty(0, np.float32)
        self.is_fresh = False

    def room_for(self, margins: np.ndarray) -> np.ndarray:
        if self.buffer.shape != margins.shape:
            self.buffer = np.empty(margins.shape, np.float32)
            self.shown = read_only(self.buffer)
        return self.buffer


class KeptMargins:
    def __init__(self, booster: xgboost.Booster, calls: RoundCalls) -> None:
        self._booster, self._calls = booster, calls
        self._matrices: dict[xgboost.DMatrix, _OfMatrix] = {}
        # Whether a round only adds trees. One with dropout, `gblinear` or `process_type="update"` does more.
        self._only_adds = False

    def set_only_adds(self, only_adds: bool) -> None:
        if only_adds != self._only_adds:
            self.forget()
        self._only_adds = only_adds

    def forget(self) -> None:
        """The model's earlier trees have changed."""
        self._matrices = {}

    def expire(self) -> None:
        """The model, or a matrix, may have changed in any other way."""
        for kept in self._matrices.values():
            kept.is_fresh = False

    def adds_up(self, dmatrix: xgboost.DMatrix) -> bool:
        """Whether we add this matrix's trees up, because XGBoost would go through them all again."""
        return self._only_adds and self._kept(dmatrix).has_given

    def _kept(self, dmatrix: xgboost.DMatrix) -> _OfMatrix:
        if dmatrix not in self._matrices:
            has_given = versions.FORGETS_GIVEN_MARGINS and len(view_of(dmatrix, "base_margin")) > 0
            self._matrices[dmatrix] = _OfMatrix(has_given=has_given)
        return self._matrices[dmatrix]

    def of(self, dmatrix: xgboost.DMatrix, constant: np.ndarray | None, *, training: bool) -> np.ndarray:
        """The booster's margins plus the constant, read-only. They are good until it predicts again.

        Those for `training` are wanted once, so they may stay in XGBoost's own buffer. Under dropout they lack trees.
        """
        kept = self._matrices.get(dmatrix) or self._kept(dmatrix)
        if kept.is_fresh and (self._only_adds or not training):
            return kept.shown
        if kept.has_given and self._only_adds and len(given := view_of(dmatrix, "base_margin")):
            margins = self._added_up(dmatrix, kept, given, training)
        else:
            margins = self._calls.prediction(dmatrix, margin=True, training=training)
        if constant is not None and margins.size:
            np.add(margins, constant.astype(np.float32), out=kept.room_for(margins))
        elif margins is not kept.buffer:
            if training:
                return margins
            np.copyto(kept.room_for(margins), margins)
        kept.is_fresh = not training
        return kept.shown

    def _added_up(self, dmatrix: xgboost.DMatrix, kept: _OfMatrix, given: np.ndarray, training: bool) -> np.ndarray:
        """XGBoost gives the new trees only on top of `base_margin`, which is then taken off again."""
        n_rounds = self._booster.num_boosted_rounds()
        trees = kept.trees if kept.n_rounds <= n_rounds else None
        if trees is None or kept.n_rounds < n_rounds:
            first = 0 if trees is None else kept.n_rounds
            found = self._calls.prediction(dmatrix, margin=True, training=training, first_round=first)
            new = np.subtract(found, given.reshape(found.shape), out=kept.room_for(found))
            kept.trees = None  # in case Ctrl-C comes next
            trees = new.copy() if trees is None else np.add(trees, new, out=trees)
            kept.n_rounds, kept.trees = n_rounds, trees
        return np.add(trees, given.reshape(trees.shape), out=kept.buffer)
