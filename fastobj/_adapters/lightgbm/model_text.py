"""A LightGBM model as text. For a custom objective it stores no start value and no link, so they are written in."""

import re

import numpy as np

from ..._model.links import Link
from ..no_split import SplitLimits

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


def completed(model: str, link: Link | None, start: np.ndarray) -> str:
    """The model with `start` added to each output's first tree, as LightGBM's own objectives do it.

    `predict` takes its link from the header. The parameters keep `[objective: custom]`, so that `refit`, which reads
    those, refuses to fit the leaves to another loss.
    """
    header, *trees = re.split(r"^(?=Tree=\d+$)", model, flags=re.MULTILINE)
    trees[: len(start)] = map(_shifted, trees, start.tolist())
    # The trees' sizes in bytes are optional, and no longer right.
    header = re.sub(r"^(objective|tree_sizes)=.*\n", "", header, flags=re.MULTILINE)
    if link and objective_for(link):
        name, settings = _OBJECTIVES[link.name]
        line = f"objective={name}{settings.format(len(start))}"
        header = header.replace("\nfeature_names=", f"\n{line}\nfeature_names=", 1)
    return header + "".join(trees)


def objective_for(link: Link) -> str | None:
    """The objective that `completed` names. With none, the model predicts margins."""
    return None if link.outputs.n_for_one_label else _OBJECTIVES[link.name][0]


def objective_of(model: str) -> str:
    """The model's objective, followed by any setting that changes its link."""
    line = re.search(r"^objective=(.*)$", model.partition("\nTree=")[0], flags=re.MULTILINE)
    return re.sub(r" (sigmoid:1|num_class:\d+)(?= |$)", "", line[1]) if line else "custom"


def _parameters_of(model: str) -> dict[str, str]:
    """From the model's end, where every alias has been resolved."""
    return dict(re.findall(r"^\[(\w+): (.*)\]$", model.rpartition("\nend of trees")[2], flags=re.MULTILINE))


def split_limits(model: str) -> SplitLimits:
    stored = _parameters_of(model)
    least_hessian, least_rows = (
        (name, float(stored[name])) for name in ("min_sum_hessian_in_leaf", "min_data_in_leaf")
    )
    penalties = {name: float(stored[name]) for name in ("min_gain_to_split", "lambda_l1")}
    return SplitLimits(least_hessian, penalties, least_rows)


def restraints(model: str) -> list[str]:
    """The parameters that the user has set, and with which a model may rightly gain nothing."""
    stored = _parameters_of(model)
    neutral = {"min_gain_to_split": "0", "lambda_l1": "0", "bagging_fraction": "1", "monotone_constraints": ""}
    return [f"{name}={stored[name]}" for name, value in neutral.items() if stored[name] != value]
