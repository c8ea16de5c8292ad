"""A booster as it was after the round that early stopping chose."""

from typing import Any

import xgboost

from . import parameters


class BestRound:
    """Trees can be cut off afterwards. Each round of `gblinear` changes the same weights, so those have to be kept."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._has_trees = parameters.of_trees(config) is not None
        self._weights: bytearray | None = None

    def before_round(self, booster: xgboost.Booster) -> None:
        if not self._has_trees and booster.attr("best_iteration") == str(booster.num_boosted_rounds() - 1):
            self._weights = booster.save_raw()

    def cut(self, booster: xgboost.Booster, n_rounds: int) -> xgboost.Booster:
        """A new booster, which holds no data."""
        if self._has_trees and n_rounds > 0:
            return booster[:n_rounds]
        earlier = booster.copy()
        if self._weights is not None and n_rounds < booster.num_boosted_rounds():
            earlier.load_model(self._weights)
            earlier.load_config(booster.save_config())
        return earlier
