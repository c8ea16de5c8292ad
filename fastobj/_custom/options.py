"""The options of `custom_loss` and `custom_metric`, checked, in the form that a pickle holds."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastobj_kernels.deferred import LateModule

from .._data.groups import checked_key, columns_in
from .._model.links import ELEMENTWISE
from .._model.ranges import FINITE
from ..metrics._base import require_loggable
from .hessians import RULES

_cloudpickle = LateModule("cloudpickle")
_scipy_families = LateModule("fastobj._model.scipy_families")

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


def _links_by_name(title: str, outputs: Any, fewest: int = 2) -> tuple[tuple[str, str], ...]:
    if not isinstance(outputs, Mapping) or not fewest <= len(outputs) <= MAX_OUTPUTS or "y" in outputs:
        raise ValueError(
            f"{title}: outputs must map {fewest} to {MAX_OUTPUTS} names other than `y` to their links, got {outputs!r}"
        )
    for name, own_link in outputs.items():
        if own_link not in list(ELEMENTWISE):
            raise ValueError(f"{title}: the link of {name!r} must be one of {list(ELEMENTWISE)}, got {own_link!r}")
    return tuple(outputs.items())


def _named(outputs: Any, link: str, spread: Any, distribution: str | None) -> dict[str, Any]:
    """The options of a loss with `outputs=`."""
    if link != "identity":
        raise ValueError("custom_loss: outputs= gives each output its own link. Leave link= out")
    # One output needs a name only if that is a family's parameter.
    links = _links_by_name("custom_loss", outputs, fewest=1 if distribution else 2)
    names = list(outputs)
    given = [] if spread is None or spread is ... else spread if isinstance(spread, list | tuple) else [spread]
    if not all(name in names for name in given):
        raise ValueError(f"custom_loss: spread must be one of {names}, a list of them, or None; got {spread!r}")
    # Left out, they are read from the formula once that is recorded.
    spreads = None if spread is ... else tuple(sorted({*map(names.index, given)}))
    return {"link": links, "spreads": spreads, "fit_spread": True}


def across_options(title: str, groups: Any, multi_target: Any, has_several: bool) -> dict[str, Any]:
    """Only those that are given. `has_several` says whether one label already has several outputs."""
    if not isinstance(multi_target, bool | np.bool_):
        raise ValueError(f"{title}: multi_target must be True or False, got {multi_target!r}")
    if multi_target and has_several:
        raise ValueError(f"{title}: multi_target=True gives a row several labels, and outputs= or a softmax takes one")
    options: dict[str, Any] = {"multi_target": True} if multi_target else {}
    if groups is None:
        return options
    if not isinstance(groups, Mapping):
        groups = {name: name for name in columns_in(checked_key(title, groups, optional=False, parameter="groups"))}
    named = tuple((name, checked_key(title, by, optional=False, parameter="groups")) for name, by in groups.items())
    return options | {"groups": named}


def loss_options(
    link: str,
    outputs: Any,
    spread: Any,
    labels: Any,
    intercept: Any,
    hessian: Any,
    groups: Any,
    multi_target: Any,
    distribution: Any,
) -> dict[str, Any]:
    across = across_options("custom_loss", groups, multi_target, outputs is not None or link == "softmax")
    several = outputs is not None or link == "softmax" or multi_target
    if link not in _LINKS:
        raise ValueError(f"custom_loss: link must be one of {_LINKS}, got {link!r}")
    if not callable(hessian) and hessian not in RULES:
        raise ValueError(f"custom_loss: hessian must be one of {list(RULES)} or a function, got {hessian!r}")
    if several and (callable(hessian) or hessian == "secant"):
        raise ValueError(
            'custom_loss: with outputs=, a softmax or multi_target=True, hessian must be "auto", "abs" or "exact"'
        )
    if not (intercept is None or callable(intercept) or _is_start(intercept, several)):
        raise ValueError(f"custom_loss: intercept must be a finite margin or a function, got {intercept!r}")
    if outputs is None and spread is not ...:
        raise ValueError("custom_loss: spread= names one of outputs=, and there are none")
    if distribution is not None:
        _scipy_families.named(distribution)
        if outputs is None:
            raise ValueError(
                f"custom_loss: distribution= needs outputs=, with a link for each of that family's parameters "
                f"{_scipy_families.parameters_of(distribution)}"
            )
    if link == "softmax" and labels is not None:
        raise ValueError("custom_loss: the labels of a softmax are class numbers. Leave labels= out")
    if np.ndim(intercept) == 1:
        intercept = tuple(map(float, intercept))
    elif isinstance(intercept, numbers.Real):
        intercept = float(intercept)
    return (
        {
            "link": link,
            "labels": _label_bounds((None, None) if labels is None else labels),
            "intercept": _cloudpickle.dumps(intercept) if callable(intercept) else intercept,
            "hessian": "function" if callable(hessian) else hessian,
        }
        | across
        | ({} if outputs is None else _named(outputs, link, spread, distribution))
        | ({} if distribution is None else {"distribution": distribution})
    )


def metric_options(
    name: str | None, maximize: bool, link: Any, outputs: Any, groups: Any, multi_target: Any
) -> dict[str, Any]:
    require_loggable("custom_metric", name)
    if link not in (None, "softmax"):
        raise ValueError(
            f'custom_metric: link must be "softmax" or left out, got {link!r}. A metric gets predictions, to which the '
            "model has already applied its link"
        )
    if link and outputs is not None:
        raise ValueError("custom_metric: outputs= gives each output its own link. Leave link= out")
    options: dict[str, Any] = {"name": name, "maximize": bool(maximize)} | ({"link": link} if link else {})
    options |= {} if outputs is None else {"link": _links_by_name("custom_metric", outputs)}
    return options | across_options("custom_metric", groups, multi_target, "link" in options)
