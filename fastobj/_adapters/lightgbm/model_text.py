"""A LightGBM model as text. For a custom objective it stores no start value and no link, so they are written in."""

import re

import numpy as np

from ..._core.links import Link, Several
from ..no_split import Limits

# For each link, the built-in objective that applies it, and what follows its name in a model.
_OBJECTIVES = {
    "identity": ("regression", ""),
    "log": ("poisson", ""),
    "logit": ("binary", " sigmoid:1"),
    "softmax": ("multiclass", " num_class:{}"),
}
_TREE_VALUES = re.compile(r"^(leaf_value|internal_value|leaf_const)=(.*)$", re.MULTILINE)


def _shifted(tree: str, start: float) -> str:
    return _TREE_VALUES.sub(lambda line: f"{line[1]}={' '.join(repr(float(v) + start) for v in line[2].split())}", tree)


def completed(model: str, link: Link, start: np.ndarray) -> str:
    """The model with `start` added to each output's first tree, as LightGBM's own objectives do it."""
    header, *trees = re.split(r"^(?=Tree=\d+$)", model, flags=re.MULTILINE)
    trees[: len(start)] = map(_shifted, trees, start.tolist())
    # The trees' sizes in bytes are optional, and no longer right.
    header = re.sub(r"^(objective|tree_sizes)=.*\n", "", header, flags=re.MULTILINE)
    if isinstance(link, Several):  # with no objective, it predicts margins
        return header + "".join(trees)
    name, settings = _OBJECTIVES[link.name]
    header = header.replace("\nfeature_names=", f"\nobjective={name}{settings.format(len(start))}\nfeature_names=", 1)
    return header + "".join(trees).replace("\n[objective: custom]\n", f"\n[objective: {name}]\n")


def objective_for(link: Link) -> str | None:
    """The objective that `completed` names."""
    return None if isinstance(link, Several) else _OBJECTIVES[link.name][0]


def objective_of(model: str) -> str:
    """The model's objective, followed by any setting that changes its link."""
    line = re.search(r"^objective=(.*)$", model.partition("\nTree=")[0], flags=re.MULTILINE)
    return re.sub(r" (sigmoid:1|num_class:\d+)(?= |$)", "", line[1]) if line else "custom"


def split_limits(model: str) -> Limits:
    """From the parameters at the model's end, where every alias has been resolved."""
    stored = dict(re.findall(r"^\[(\w+): (.*)\]$", model, flags=re.MULTILINE))
    least_hessian, least_rows = (
        (name, float(stored[name])) for name in ("min_sum_hessian_in_leaf", "min_data_in_leaf")
    )
    penalties = {name: float(stored[name]) for name in ("min_gain_to_split", "lambda_l1")}
    return Limits(least_hessian, penalties, least_rows)
