"""A constant that `base_score` cannot hold, or that `base_margin` must not replace, goes into the model itself."""

import json
from typing import Any

import numpy as np
import xgboost

from ..._data import cluster
from .c_api import view_of


def has_margins(*dmatrices: xgboost.DMatrix) -> bool:
    """On any worker."""
    return bool(cluster.current().max([any(len(view_of(dmatrix, "base_margin")) for dmatrix in dmatrices)])[0])


def add(booster: xgboost.Booster, amounts: np.ndarray) -> None:
    """One amount for each output."""
    config, stored = booster.save_config(), json.loads(booster.save_raw("json"))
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
