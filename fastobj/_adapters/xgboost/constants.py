"""A constant that `base_score` cannot hold, or that `base_margin` must not replace, goes into the model itself."""

import json
from typing import Any

import numpy as np
import xgboost

from ..._data import cluster
from . import internals, parameters, patches
from .c_api import view_of
from .carriers import learner_config, link_of
from .model import XGBoostModel


def has_margins(*dmatrices: xgboost.DMatrix) -> bool:
    """Whether one of them has a `base_margin`, on any worker."""
    return bool(cluster.current().max([any(len(view_of(dmatrix, "base_margin")) for dmatrix in dmatrices)])[0])


def add(booster: xgboost.Booster, amounts: np.ndarray) -> None:
    """Add one amount to each output, in its first tree or its bias."""
    config, stored = booster.save_config(), internals.parsed(booster.save_raw("json"))
    whole = stored["learner"]["gradient_booster"]
    if whole["name"] == "gblinear":
        weights = whole["model"]["weights"]  # which end with the biases
        weights[-len(amounts) :] = (weights[-len(amounts) :] + amounts).tolist()
    else:
        _add_to_first_trees(whole, amounts)
    booster.load_model(bytearray(json.dumps(stored), "utf-8"))
    booster.load_config(config)


def _add_to_first_trees(whole: Any, amounts: np.ndarray) -> None:
    model = whole.get("gbtree", whole)["model"]
    weights = whole.get("weight_drop") or model.get("weight_drop")
    for output, amount in enumerate(amounts):
        index = model["tree_info"].index(output)
        tree, step = model["trees"][index], amount / (weights[index] if weights else 1)
        for node in np.flatnonzero(np.array(tree["left_children"]) < 0):
            tree["split_conditions"][node] += step


def store_shift(
    model: XGBoostModel,
    shift: np.ndarray,
    n_rounds: int,
    best: str | None,
    chosen: dict[str, Any],
    *,
    has_margins: bool,
) -> None:
    """End the model after so many rounds, and add the shift. `best` is the round that early stopping has chosen."""
    finished = model.best_round.cut(model.booster, n_rounds)
    config = learner_config(finished)
    if has_margins or (len(shift) > 1 and not parameters.has_a_start_for_each_output(config)):
        add(finished, shift)
    else:
        start = json.loads(config["learner_model_param"]["base_score"])
        # XGBoost keeps it on the scale of the predictions.
        start = start * np.exp(shift) if link_of(config["objective"]["name"]) == "log" else start + shift
        finished.set_param(chosen | {"base_score": start.tolist() if len(start) > 1 else start[0]})
    # A model that was continued may still name the best round of its earlier training.
    best_score = best and model.booster.attr("best_score")
    finished.set_attr(best_iteration=best and min(int(best), n_rounds - 1), best_score=best_score)
    patches.take_model_of(model.booster, finished)
