"""A booster's model as JSON, and a booster as it was after an earlier round. All else in it stays as it is."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import xgboost

from .. import internals, parameters, versions


@contextmanager
def _without_texts(booster: xgboost.Booster) -> Iterator[None]:
    """XGBoost and Python escape text in JSON in different ways, so the user's must not pass through it."""
    names, attributes = booster.feature_names, booster.attributes()
    try:
        booster.feature_names = None
        booster.set_attr(**dict.fromkeys(attributes))
        yield
    finally:
        booster.feature_names = names
        booster.set_attr(**attributes)


def read(booster: xgboost.Booster) -> Any:
    """The part of the model that has its trees or its weights."""
    with _without_texts(booster):
        return internals.parsed(booster.save_raw("json"))["learner"]["gradient_booster"]


@contextmanager
def edited(booster: xgboost.Booster) -> Iterator[Any]:
    """The same part, which the booster takes back after the block."""
    config = booster.save_config()
    with _without_texts(booster):
        stored = internals.parsed(booster.save_raw("json"))
        yield stored["learner"]["gradient_booster"]
        booster.load_model(bytearray(json.dumps(stored), "ascii"))
    booster.load_config(config)


def trees_in(whole: Any) -> Any:
    return whole.get("gbtree", whole)["model"]


def _sliced(booster: xgboost.Booster, n_rounds: int) -> xgboost.Booster:
    sliced = booster[:n_rounds]
    if versions.SLICES_LOSE_CATEGORIES and "c" in (booster.feature_types or ()):
        with edited(sliced) as whole:
            trees_in(whole)["cats"] = trees_in(read(booster))["cats"]
    return sliced


class BestRound:
    """A booster as it was after a round that may turn out to be the best.

    Trees can be cut off afterwards. But `gblinear` and dropout change what earlier rounds made, which has to be kept.
    """

    def __init__(self, config: dict[str, Any], *, updates_trees: bool = False) -> None:
        self._has_trees, self._updates = parameters.of_trees(config) is not None, updates_trees
        self._must_keep = not self._has_trees or parameters.drops_trees(config)
        self._kept: dict[int, bytearray] = {}

    def before_round(self, booster: xgboost.Booster, also_best: Sequence[int] = ()) -> None:
        """`also_best` has the rounds of each model that was the best so far on rows that are held back."""
        if self._must_keep:
            n_rounds, chosen = booster.num_boosted_rounds(), int(booster.attr("best_iteration") or -2) + 1
            wanted = {chosen, *also_best[-1:], *[rounds for rounds in also_best if rounds <= chosen][-1:]}
            self._kept = {rounds: model for rounds, model in self._kept.items() if rounds in wanted}
            self._kept |= {n_rounds: booster.save_raw()} if n_rounds in wanted else {}

    def cut(self, booster: xgboost.Booster, n_rounds: int) -> xgboost.Booster:
        """A new booster, which holds no data."""
        if n_rounds in self._kept:
            earlier = booster.copy()
            earlier.load_model(self._kept[n_rounds])
            earlier.load_config(booster.save_config())
            return earlier
        if not (self._has_trees and n_rounds):
            return booster.copy()
        # XGBoost will not slice a booster that has trees left to update.
        return _sliced(booster.copy() if self._updates else booster, n_rounds)
