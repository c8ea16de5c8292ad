"""A LightGBM model as text. For a custom objective it stores no start value and no link, so they are written in."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._model.links import Link
from ..._training.constant_model import SplitLimits
from .. import notes
from .internals import LIGHTGBM

# For each link, the built-in objective that applies it, and what follows its name in a model.
_OBJECTIVES = {
    "identity": ("regression", ""),
    "log": ("poisson", ""),
    "logit": ("binary", " sigmoid:1"),
    "softmax": ("multiclass", " num_class:{}"),
}


def _substituted(pattern: str, new: Callable[[re.Match[str]], str], text: str, what: str) -> str:
    text, count = re.subn(pattern, new, text, flags=re.MULTILINE)
    if not count:
        raise LIGHTGBM.changed(f"a model's text has no {what}")
    return text


def _shifted(tree: str, start: float) -> str:
    def shift(line: re.Match[str]) -> str:
        return f"{line[1]}={' '.join(repr(float(value) + start) for value in line[2].split())}"

    is_linear = re.search(r"^(is_linear=1|leaf_coeff=)", tree, re.MULTILINE)
    for name in ("leaf_value", "internal_value", *["leaf_const"] * bool(is_linear)):
        tree = _substituted(rf"^({name})=(.*)$", shift, tree, name)
    return tree


def _sizes_after(sizes: str, growths: list[int]) -> str:
    """The line of the trees' sizes in bytes, by which LightGBM reads them on several threads."""
    each = sizes.split(" ")
    each[: len(growths)] = [str(int(size) + growth) for size, growth in zip(each, growths, strict=False)]
    return f"tree_sizes={' '.join(each)}"


def completed(model: str, link: Link | None, start: np.ndarray, its_notes: Mapping[str, Any]) -> str:
    """The model with its notes, and with `start` added to each output's first tree, as LightGBM's objectives do it.

    `predict` takes its link from the header. The parameters keep `[objective: custom]`, so that `refit`, which reads
    those, refuses to fit the leaves to another loss.
    """
    # Most of the text is in the later trees, which no pattern need look at.
    body, end_of_trees, parameters = model.rpartition("\nend of trees\n")
    header, *trees = re.split(r"^(?=Tree=\d+$)", body, maxsplit=len(start) + 1, flags=re.MULTILINE)
    if len(trees) < len(start):
        raise LIGHTGBM.changed(f"a model's text has {len(trees)} trees for {len(start)} outputs")
    shifted = [*map(_shifted, trees, start.tolist())]
    growths = [len(new) - len(old) for new, old in zip(shifted, trees, strict=False)]
    trees[: len(start)] = shifted
    header = _substituted(r"^tree_sizes=(.*)$", lambda line: _sizes_after(line[1], growths), header, "tree_sizes")
    header = "\n".join(line for line in header.split("\n") if not line.startswith("objective="))
    if link and objective_for(link):
        name, settings = _OBJECTIVES[link.name]
        line = f"objective={name}{settings.format(len(start))}\n"
        header = _substituted(r"^(?=feature_names=)", lambda _: line, header, "feature_names")
    return with_notes("".join([header, *trees, end_of_trees, parameters]), its_notes)


def with_notes(model: str, its_notes: Mapping[str, Any]) -> str:
    (body, end_of_trees, parameters), line = model.rpartition("\nend of trees\n"), notes.for_lightgbm(its_notes, model)
    return body + end_of_trees + _substituted(notes.LIGHTGBM_LINE, lambda _: line, parameters, "parameter valid")


def objective_for(link: Link) -> str | None:
    """The objective that `completed` names. With none, the model predicts margins."""
    return None if link.outputs.n_for_one_label else _OBJECTIVES[link.name][0]


def objective_of(model: str) -> str:
    """The model's objective, followed by any setting that changes its link."""
    line = re.search(r"^objective=(.*)$", model.partition("\nTree=")[0], flags=re.MULTILINE)
    return re.sub(r" (sigmoid:1|num_class:\d+)(?= |$)", "", line[1]) if line else "custom"


def _parameters_of(model: str) -> dict[str, str]:
    """The parameters at the model's end, where every alias has been resolved."""
    found = re.findall(r"^\[(\w+): (.*)\]$", model.rpartition("\nend of trees")[2], flags=re.MULTILINE)
    return LIGHTGBM.checked(dict(found), "a model's text")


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
