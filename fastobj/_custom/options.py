"""The options of `custom_loss` and `custom_metric`, checked, in the form that a pickle holds."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastobj_kernels.deferred import LateModule

from .._model.links import ELEMENTWISE
from .._model.ranges import FINITE
from ..metrics._base import require_loggable
from .hessians import RULES

_cloudpickle = LateModule("cloudpickle")

MAX_OUTPUTS = 16
_LINKS = [*ELEMENTWISE, "softmax"]


def _label_bounds(labels: Any) -> tuple[float, float]:
    bounds = [-math.inf, math.inf]
    if np.shape(labels) == (2,):
        bounds = [default if given is None else float(given) for given, default in zip(labels, bounds, strict=True)]
    if np.shape(labels) != (2,) or not bounds[0] < bounds[1]:
        raise ValueError(f"custom_loss: labels must be (lowest, highest), with None for no bound; got {labels!r}")
    return bounds[0], bounds[1]


def _is_start(value: Any, several: bool) -> bool:
    values = list(value) if several and np.ndim(value) == 1 else [value]
    return all(isinstance(one, numbers.Real) and FINITE.holds(float(one)) for one in values)


def _named(outputs: Any, link: str, spread: Any) -> dict[str, Any]:
    """The options of a loss with `outputs=`."""
    if link != "identity":
        raise ValueError("custom_loss: outputs= gives each output its own link. Leave link= out")
    if not isinstance(outputs, Mapping) or not 2 <= len(outputs) <= MAX_OUTPUTS or "y" in outputs:
        raise ValueError(
            f"custom_loss: outputs must map 2 to {MAX_OUTPUTS} names other than `y` to their links, got {outputs!r}"
        )
    for name, own_link in outputs.items():
        if own_link not in list(ELEMENTWISE):
            raise ValueError(f"custom_loss: the link of {name!r} must be one of {list(ELEMENTWISE)}, got {own_link!r}")
    names = list(outputs)
    if spread is ...:
        spread = names[1] if outputs[names[1]] == "log" else None
    if spread is not None and spread not in names:
        raise ValueError(f"custom_loss: spread must be one of {names} or None, got {spread!r}")
    return {"link": tuple(outputs.items()), "spread": spread and names.index(spread), "fit_spread": True}


def loss_options(link: str, outputs: Any, spread: Any, labels: Any, intercept: Any, hessian: Any) -> dict[str, Any]:
    several = outputs is not None or link == "softmax"
    if link not in _LINKS:
        raise ValueError(f"custom_loss: link must be one of {_LINKS}, got {link!r}")
    if not callable(hessian) and hessian not in RULES:
        raise ValueError(f"custom_loss: hessian must be one of {list(RULES)} or a function, got {hessian!r}")
    if several and (callable(hessian) or hessian == "secant"):
        raise ValueError('custom_loss: with outputs= or a softmax, hessian must be "auto", "abs" or "exact"')
    if not (intercept is None or callable(intercept) or _is_start(intercept, several)):
        raise ValueError(f"custom_loss: intercept must be a finite margin or a function, got {intercept!r}")
    if outputs is None and spread is not ...:
        raise ValueError("custom_loss: spread= names one of outputs=, and there are none")
    if link == "softmax" and labels is not None:
        raise ValueError("custom_loss: the labels of a softmax are class numbers. Leave labels= out")
    if np.ndim(intercept) == 1:
        intercept = tuple(map(float, intercept))
    elif isinstance(intercept, numbers.Real):
        intercept = float(intercept)
    return {
        "link": link,
        "labels": _label_bounds((None, None) if labels is None else labels),
        "intercept": _cloudpickle.dumps(intercept) if callable(intercept) else intercept,
        "hessian": "function" if callable(hessian) else hessian,
    } | ({} if outputs is None else _named(outputs, link, spread))


def metric_options(name: str | None, maximize: bool, name_of_function: str) -> dict[str, Any]:
    require_loggable("custom_metric", name)
    return {"name": name or name_of_function, "maximize": bool(maximize)}
