"""A booster as a `Training` sees it."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import xgboost

from ..._model.description import Description
from ..._model.links import IDENTITY, Link
from ..._passes.threads import run_on
from ..._training.constant_model import SplitLimits
from . import parameters
from .c_api import RoundCalls, view_of, view_of_prediction
from .carriers import learner_config
from .datasets import storage_of
from .margins import KeptMargins
from .writing import editing

_ROWS_SEEN = 1000


def _has_a_split(booster: xgboost.Booster) -> bool:
    """`get_score` would say, but in XGBoost 2 it crashes the process on a tree with several outputs."""
    return any(tree["left_children"][0] >= 0 for tree in editing.trees_in(editing.read(booster))["trees"])


class XGBoostModel:
    dtype: type = np.float32
    order: Literal["C", "F"] = "C"

    def __init__(self, booster: xgboost.Booster, config: Any, updater: dict[str, Any], *, updates_trees: bool) -> None:
        """`updater` has what XGBoost forgets whenever a booster gets parameters that leave it out."""
        self.booster, self.calls = booster, RoundCalls(booster)
        self.best_round = editing.BestRound(config, updates_trees=updates_trees)
        self._updater, self._has_trees = updater, parameters.of_trees(config) is not None
        # Whether the margins have shown that a tree has split, which spares a look at the trees.
        self._has_split = False
        self._margins_may_show_a_split = True
        self.margins, self._updates_trees = KeptMargins(booster, self.calls), updates_trees
        self.take_up(config)
        # A constant that belongs to the margins, and that the booster does not hold. Predictions then need the link.
        self.outside: np.ndarray | None = None
        self.link: Link = IDENTITY

    def take_up(self, config: Any) -> None:
        """Learn of the booster's parameters, at the start and after a callback has changed them."""
        self.margins.set_only_adds(self._has_trees and not (self._updates_trees or parameters.drops_trees(config)))

    def set_parameters(self, params: dict[str, Any]) -> None:
        xgboost.Booster.set_param(self.booster, self._updater | params)

    def whole(self, margins: np.ndarray) -> np.ndarray:
        """The model's margins, from the booster's."""
        return margins if self.outside is None or not margins.size else margins + self.outside.astype(np.float32)

    def see(self, dtrain: xgboost.DMatrix, margins: np.ndarray) -> None:
        if self._margins_may_show_a_split and (margins[:_ROWS_SEEN] != margins[:1]).any():
            self._has_split, self._margins_may_show_a_split = not len(view_of(dtrain, "base_margin")), False

    def n_rounds(self) -> int:
        return self.booster.num_boosted_rounds()

    def has_a_split(self) -> bool:
        if self._has_split or not self._has_trees:
            return self._has_split
        return _has_a_split(self.best_round.cut(self.booster, 1)) or _has_a_split(self.booster)

    def set_constraints(self, signs: list[int]) -> None:
        self.set_parameters({"monotone_constraints": f"({','.join(map(str, signs))})"})

    def n_rows_and_weights(self, dataset: xgboost.DMatrix) -> tuple[int, Any]:
        return dataset.num_row(), view_of(dataset, "weight")

    def split_limits(self) -> SplitLimits | None:
        return parameters.split_limits(learner_config(self.booster))

    def restraints(self) -> list[str]:
        return parameters.restraints(learner_config(self.booster))

    def storage_of(self, dataset: xgboost.DMatrix, reader: Description) -> Callable[[], Any]:
        return storage_of(dataset, reader)

    def scores(self, dataset: xgboost.DMatrix, *, as_margins: bool) -> np.ndarray:
        if as_margins:
            return self.margins.of(dataset, self.outside, training=False)
        if self.outside is None and (self.link.is_identity or not self.margins.adds_up(dataset)):
            return self.margins.prediction(dataset, margin=False, training=False)
        margins = self.margins.of(dataset, self.outside, training=False)
        return margins if self.link.is_identity else self.link.apply(margins, run_on(None))

    def final_margins(self, dataset: xgboost.DMatrix, n_rounds: int | None = None) -> np.ndarray:
        if n_rounds is None or n_rounds == self.n_rounds():  # which the booster still has
            return self.scores(dataset, as_margins=True)
        return self.whole(view_of_prediction(self.best_round.cut(self.booster, n_rounds), dataset, margin=True))
