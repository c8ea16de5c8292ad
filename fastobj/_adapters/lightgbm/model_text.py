"""Writes a start value and a link into a LightGBM model, which stores neither for a custom objective."""

import re

import numpy as np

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


def completed(model: str, link: str, start: np.ndarray) -> str:
    """The model with `start` added to each output's first tree, as LightGBM's own objectives do it."""
    header, *trees = re.split(r"^(?=Tree=\d+$)", model, flags=re.MULTILINE)
    trees[: len(start)] = map(_shifted, trees, start.tolist())
    name, settings = _OBJECTIVES[link]
    # The trees' sizes in bytes are optional, and no longer right.
    header = re.sub(r"^(objective|tree_sizes)=.*\n", "", header, flags=re.MULTILINE)
    header = header.replace("\nfeature_names=", f"\nobjective={name}{settings.format(len(start))}\nfeature_names=", 1)
    return header + "".join(trees).replace("\n[objective: custom]\n", f"\n[objective: {name}]\n")
