"""The constants that we add to a model: in its base score, or else in its first trees or its biases.

Those take one that `base_score` cannot hold, or that `base_margin` must not replace.
"""

import json
from typing import Any

import numpy as np
import xgboost

from ...._data import cluster
from .. import parameters
from ..c_api import view_of
from ..carriers import learner_config, link_of
from . import editing

# The attribute that has the amounts in the first trees, as JSON.
_IN_TREES = "fastobj_in_first_trees"


def has_margins(*dmatrices: xgboost.DMatrix) -> bool:
    """Whether one of them has a `base_margin`, on any worker."""
    return cluster.current().any(any(len(view_of(dmatrix, "base_margin")) for dmatrix in dmatrices))


def in_trees(booster: xgboost.Booster) -> np.ndarray | None:
    """What has been added there. None for a model that does not say."""
    text = booster.attr(_IN_TREES)
    return None if text is None else np.array(json.loads(text))


def note_in_trees(booster: xgboost.Booster, amounts: np.ndarray) -> None:
    before = in_trees(booster)
    booster.set_attr(**{_IN_TREES: json.dumps((amounts if before is None else before + amounts).tolist())})


def add(booster: xgboost.Booster, amounts: np.ndarray) -> None:
    """Add one amount to each output, in its first tree or its bias."""
    with editing.edited(booster) as whole:
        if whole["name"] == "gblinear":
            weights = whole["model"]["weights"]  # which end with the biases
            weights[-len(amounts) :] = (weights[-len(amounts) :] + amounts).tolist()
        else:
            _add_to_first_trees(whole, amounts)
    note_in_trees(booster, amounts)


def _add_to_first_trees(whole: Any, amounts: np.ndarray) -> None:
    model = editing.trees_in(whole)
    weights = whole.get("weight_drop") or model.get("weight_drop")
    for output, amount in enumerate(amounts):
        index = model["tree_info"].index(output)
        tree, step = model["trees"][index], amount / (weights[index] if weights else 1)
        for node in np.flatnonzero(np.array(tree["left_children"]) < 0):
            tree["split_conditions"][node] += step


def store(booster: xgboost.Booster, amounts: np.ndarray, chosen: dict[str, Any], *, needs_trees: bool) -> None:
    """Add amounts to a booster that has not predicted, in its base score if that will do."""
    config = learner_config(booster)
    if needs_trees or (len(amounts) > 1 and not parameters.has_a_start_for_each_output(config)):
        add(booster, amounts)
        return
    start = json.loads(config["learner_model_param"]["base_score"])
    # XGBoost keeps it on the scale of the predictions.
    start = start * np.exp(amounts) if link_of(config["objective"]["name"]) == "log" else start + amounts
    booster.set_param(chosen | {"base_score": start.tolist() if len(start) > 1 else start[0]})
