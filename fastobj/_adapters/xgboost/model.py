"""A booster as a `Training` sees it."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import xgboost

from ..._data.rows import Rows
from ..._model.description import Description
from ..._training.constant_model import SplitLimits
from . import internals, parameters
from .c_api import RoundCalls, view_of, view_of_prediction
from .carriers import learner_config
from .datasets import LiveRows
from .stopping import BestRound

_ROWS_SEEN = 1000


def _has_a_split(booster: xgboost.Booster) -> bool:
    """`get_score` would say, but in XGBoost 2 it crashes the process on a tree with several outputs."""
    model = internals.parsed(booster.save_raw("json"))["learner"]["gradient_booster"]
    return any(tree["left_children"][0] >= 0 for tree in model.get("gbtree", model)["model"]["trees"])


class XGBoostModel:
    dtype: type = np.float32
    order: Literal["C", "F"] = "C"

    def __init__(self, booster: xgboost.Booster, config: Any, updater: dict[str, Any]) -> None:
        """`updater` has what XGBoost forgets whenever a booster gets parameters that leave it out."""
        self.booster, self.calls, self.best_round = booster, RoundCalls(booster), BestRound(config)
        self._updater, self._has_trees = updater, parameters.of_trees(config) is not None
        # Whether the margins have shown that a tree has split, which spares a look at the trees.
        self._has_split = False

    def set_parameters(self, params: dict[str, Any]) -> None:
        xgboost.Booster.set_param(self.booster, self._updater | params)

    def see(self, dtrain: xgboost.DMatrix, margins: np.ndarray) -> None:
        if not self._has_split and (margins[:_ROWS_SEEN] != margins[:1]).any():
            self._has_split = not len(view_of(dtrain, "base_margin"))

    def n_rounds(self) -> int:
        return self.booster.num_boosted_rounds()

    def has_a_split(self) -> bool:
        return self._has_split or (self._has_trees and (_has_a_split(self.booster[:1]) or _has_a_split(self.booster)))

    def set_constraints(self, signs: list[int]) -> None:
        self.set_parameters({"monotone_constraints": f"({','.join(map(str, signs))})"})

    def n_rows_and_weights(self, dataset: xgboost.DMatrix) -> tuple[int, Any]:
        return dataset.num_row(), view_of(dataset, "weight")

    def split_limits(self) -> SplitLimits | None:
        return parameters.split_limits(learner_config(self.booster))

    def restraints(self) -> list[str]:
        return parameters.restraints(learner_config(self.booster))

    def reader(self, reader: Description, read: Callable[[Any, Any], Rows]) -> Callable[[Any, Any], Rows]:
        return LiveRows(self.calls, reader, read)

    def scores(self, dataset: xgboost.DMatrix, *, as_margins: bool) -> np.ndarray:
        return self.calls.prediction(dataset, margin=as_margins, training=False)

    def final_margins(self, dataset: xgboost.DMatrix, n_rounds: int | None = None) -> np.ndarray:
        if n_rounds is None or n_rounds == self.n_rounds():  # which the booster still has
            return self.scores(dataset, as_margins=True)
        return view_of_prediction(self.best_round.cut(self.booster, n_rounds), dataset, margin=True)
