"""From a booster that is training to the model that a user gets, after the last round or after any other."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xgboost

from ...._training.training import Outcome
from .. import carriers, patches
from ..c_api import view_of
from ..model import XGBoostModel
from . import constants

# The attributes in which early stopping names its best round.
BEST = ("best_iteration", "best_score")


class Finisher:
    def __init__(self, model: XGBoostModel, chosen: dict[str, Any], *, needs_trees: bool) -> None:
        """With `needs_trees` the base score is no place for a constant."""
        self._model, self._chosen, self._needs_trees = model, chosen, needs_trees

    def _amounts(self, outcome: Outcome) -> np.ndarray | None:
        parts = [part for part in (self._model.outside, outcome.shift) if part is not None]
        return np.sum(np.broadcast_arrays(*parts), axis=0) if parts and self._model.n_rounds() else None

    def _copy(self, outcome: Outcome, amounts: np.ndarray, best: dict[str, Any]) -> xgboost.Booster:
        n_rounds = outcome.n_rounds or self._model.n_rounds()
        finished = self._model.best_round.cut(self._model.booster, n_rounds)
        constants.store(finished, amounts, self._chosen, needs_trees=self._needs_trees)
        iteration = best["best_iteration"] and min(int(best["best_iteration"]), n_rounds - 1)
        finished.set_attr(**best | {"best_iteration": iteration})
        return finished

    def finish(self, outcome: Outcome, best: dict[str, Any]) -> None:
        """Turn the booster itself into that model. `best` has the attributes of early stopping."""
        if (amounts := self._amounts(outcome)) is not None:
            patches.take_model_of(self._model.booster, self._copy(outcome, amounts, best))
            self._model.outside = None

    def snapshot(self, outcome: Outcome, best: dict[str, Any]) -> xgboost.Booster | None:
        """That model as a new booster. None if the booster itself predicts as it does."""
        if (amounts := self._amounts(outcome)) is None:
            return None

        def configured_copy() -> xgboost.Booster:
            finished = self._copy(outcome, amounts, best)
            finished.save_config()
            return finished

        # In this thread a new booster would call the other workers, which may not be saving. On older versions it
        # would also seed the thread's random numbers again, and every later round would sample the same rows.
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(configured_copy).result()

    def prediction(self, outcome: Outcome, dmatrix: xgboost.DMatrix, **options: Any) -> np.ndarray | None:
        """That model's margins or predictions, if the booster's cache can spare a pass over all trees."""
        booster, amounts = self._model.booster, self._amounts(outcome)
        is_cut = 0 < outcome.n_rounds < self._model.n_rounds()
        if amounts is None or is_cut or (len(view_of(dmatrix, "base_margin")) and not self._needs_trees):
            return None
        margins = booster.predict(dmatrix, **options | {"output_margin": True}) + amounts.astype(np.float32)
        return margins if options.get("output_margin") else carriers.applied_by(booster, margins)
