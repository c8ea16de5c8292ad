"""The margins of a booster's matrices as it trains. A round fetches them once, and reads only its new trees."""

from typing import Any

import numpy as np
import xgboost

from ..._data.arrays import plus_by_output, read_only
from . import versions
from .c_api import RoundCalls, view_of


class _OfMatrix:
    """What is kept for one matrix."""

    def __init__(self, *, has_given: bool) -> None:
        # Whether it had a `base_margin` when it was first met.
        self.has_given = has_given
        # If so: a copy of that, and a read-only view of the booster's margins after so many rounds.
        self.given = self.sums = np.empty(0, np.float32)
        self.n_rounds: int | None = None
        # Its margins, as long as they are those of the model.
        self.margins: np.ndarray | None = None
        self.buffer = self.read_only = np.empty(0, np.float32)

    def room_for(self, margins: np.ndarray) -> np.ndarray:
        if self.buffer.shape != margins.shape:
            self.buffer = np.empty(margins.shape, np.float32)
            self.read_only = read_only(self.buffer)
        return self.buffer


class KeptMargins:
    def __init__(self, booster: xgboost.Booster, calls: RoundCalls) -> None:
        self._booster, self._calls = booster, calls
        self._matrices: dict[xgboost.DMatrix, _OfMatrix] = {}
        # The matrix whose margins lie in XGBoost's own buffer, which the next prediction overwrites.
        self._borrower: _OfMatrix | None = None
        # Whether a round only adds trees. One with dropout, `gblinear` or `process_type="update"` does more.
        self._only_adds = False
        # Whether code of the user's runs between two rounds. It may predict, or change the model or a matrix.
        self.beside_users_code = True
        # The matrix whose margins are wanted again for the next round.
        self.training_set: Any = None

    def set_only_adds(self, only_adds: bool) -> None:
        if only_adds != self._only_adds:
            self.forget()
        self._only_adds = only_adds

    def forget(self) -> None:
        """The model's earlier trees have changed."""
        self._matrices, self._borrower = {}, None

    def expire(self) -> None:
        """The model, or a matrix, may have changed in any other way."""
        self._borrower = None
        for kept in self._matrices.values():
            kept.margins = None

    def after_users_code(self) -> None:
        if self.beside_users_code:
            self.expire()

    def adds_up(self, dmatrix: xgboost.DMatrix) -> bool:
        """Whether we add this matrix's trees up, because XGBoost would go through them all again."""
        return self._only_adds and self._kept(dmatrix).has_given

    def _kept(self, dmatrix: xgboost.DMatrix) -> _OfMatrix:
        if dmatrix not in self._matrices:
            has_given = versions.FORGETS_GIVEN_MARGINS and len(view_of(dmatrix, "base_margin")) > 0
            self._matrices[dmatrix] = _OfMatrix(has_given=has_given)
        return self._matrices[dmatrix]

    def prediction(self, dmatrix: xgboost.DMatrix, **options: Any) -> np.ndarray:
        """`RoundCalls.prediction`. The training set's margins are first moved out of its way."""
        if (borrower := self._borrower) is not None:
            borrowed, borrower.margins, self._borrower = borrower.margins, None, None
            if borrowed is not None and borrower is self._matrices.get(self.training_set):
                np.copyto(borrower.room_for(borrowed), borrowed)
                borrower.margins = borrower.read_only
        return self._calls.prediction(dmatrix, **options)

    def of(self, dmatrix: xgboost.DMatrix, constant: np.ndarray | None, *, training: bool) -> np.ndarray:
        """The booster's margins plus the constant, read-only, and good until it predicts again.

        Under dropout, those for `training` lack some trees.
        """
        kept = self._matrices.get(dmatrix) or self._kept(dmatrix)
        if kept.margins is not None and (self._only_adds or not training):
            return kept.margins
        is_added_up = kept.has_given and self._only_adds and len(given := view_of(dmatrix, "base_margin")) > 0
        if is_added_up:
            margins = self._added_up(dmatrix, kept, given, training)
        else:
            margins = self.prediction(dmatrix, margin=True, training=training)
        if constant is not None and margins.size:
            plus_by_output(margins, constant, kept.room_for(margins))
            margins = kept.read_only
        elif not (is_added_up or training) and self.beside_users_code:
            np.copyto(kept.room_for(margins), margins)
            margins = kept.read_only
        elif not (is_added_up or training):
            self._borrower = kept
        kept.margins = None if training else margins
        return margins

    def _added_up(self, dmatrix: xgboost.DMatrix, kept: _OfMatrix, given: np.ndarray, training: bool) -> np.ndarray:
        """XGBoost gives the new trees only on top of `base_margin`, which is taken off again.

        They are added in float32 and in XGBoost's order, so mostly they are also rounded as it would round them.
        """
        known, n_rounds = kept.n_rounds, self._booster.num_boosted_rounds()
        kept.n_rounds = None  # in case Ctrl-C comes before the end
        if known is None or known > n_rounds or not np.array_equal(given, kept.given):
            kept.given = given.copy()
            kept.sums = read_only(self.prediction(dmatrix, margin=True, training=training).copy())
        elif known < n_rounds:
            found = self.prediction(dmatrix, margin=True, training=training, first_round=known)
            new = np.subtract(found, given.reshape(found.shape), out=kept.room_for(found))
            np.add(kept.sums, new, out=kept.sums.base)
        kept.n_rounds = n_rounds
        return kept.sums
