"""Draws the loss, the gradient and the Hessian of one row against its margin."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastobj_kernels.deferred import LateModule

from .._model.description import describe
from .._model.grades import Cuts
from .._model.links import Task
from .._model.objective import Objective

_pyplot = LateModule("matplotlib.pyplot")

_N_POINTS = 201
_USUAL_CUTS = (-1.0, 1.0)
_STYLES = {"loss": "-", "gradient": "--", "Hessian": ":"}


def _usual_label(objective: Objective) -> float:
    preferred = {Task.REGRESSION: 3, Task.BINARY: 1, Task.MULTICLASS: 0, Task.GRADES: 1}[objective.link.task]
    return next(label for label in (preferred, 1, 0, *objective.labels.bounds) if objective.labels.holds(label))


def _usual_margins(objective: Objective, label: float) -> np.ndarray:
    link = objective.link.parts[0]
    if link.task is not Task.REGRESSION:
        return np.linspace(-4, 4, _N_POINTS)
    if link.name == "log":
        return np.linspace(-2, 2, _N_POINTS) + (np.round(np.log(abs(label))) if label else 0)
    return label + np.linspace(-1, 1, _N_POINTS) * max(3.5, abs(label))


def _rows_of(objective: Objective, margins: np.ndarray, label: float) -> tuple[np.ndarray, int, str]:
    """All the margins of a row at each point, the output that moves, and a caption for the axis."""
    outputs, caption = objective.outputs, f"margin, for y = {label:g}"
    if outputs.levels:
        return np.repeat(margins[:, None], len(outputs.levels), axis=1), 0, caption
    if outputs.names:
        moving, count = 0, len(outputs.names)
        caption = f"margin of {outputs.names[0]}, for y = {label:g}, with the others at 0"
    elif objective.link.task is Task.MULTICLASS:
        moving, count = int(label), outputs.n_classes or getattr(outputs, "implied", None) or max(3, int(label) + 1)
        caption = f"the true class's margin, with {count - 1} others at 0"
    else:
        return margins, 0, caption
    return margins[:, None] * (np.arange(count) == moving), moving, caption


def _curves(loss: Any, label: float, rows: np.ndarray, output: int, row_data: Mapping[str, Any]) -> np.ndarray:
    """A row for each curve. It has a gap where the loss is not finite."""

    def at(some: np.ndarray) -> np.ndarray:
        columns = {name: np.repeat([value], len(some), axis=0) for name, value in row_data.items()}
        labels = np.full(len(some), label)
        pair = (part.reshape(len(some), -1)[:, output] for part in loss.grad_hess(labels, some, row_data=columns))
        return np.array([loss.per_row(labels, some, row_data=columns), *pair])

    def is_defined(point: int) -> bool:
        with suppress(ValueError):
            return bool(at(rows[point : point + 1]).size)
        return False

    with suppress(ValueError):
        return at(rows)
    curves, points = np.full((len(_STYLES), len(rows)), np.nan), [*filter(is_defined, range(len(rows)))]
    curves[:, points] = at(rows[points] if points else rows)  # which raises if there are none
    return curves


def plot(loss: Any, axes: Any, label: float | None, margins: Any, row_data: Mapping[str, Any]) -> Any:
    objective = describe(loss)
    if objective.grouping is not None:
        raise ValueError(f"{loss} has no curve to plot, since a row's loss depends on the other rows")
    if objective.learns_cuts and objective.parameters["cuts"] is None:
        loss = loss._with_cuts(Cuts(np.array(_USUAL_CUTS)))
    label = float(_usual_label(objective) if label is None else label)
    margins = _usual_margins(objective, label) if margins is None else np.asarray(margins, np.float64).ravel()
    rows, output, caption = _rows_of(objective, margins, label)
    curves = _curves(loss.with_offset(None), label, rows, output, row_data)
    axes = _pyplot.subplots()[1] if axes is None else axes
    for (name, style), curve in zip(_STYLES.items(), curves, strict=True):
        axes.plot(margins, curve, style, label=name)
    axes.grid(axis="y", color="0.9")
    axes.set_xlabel(caption)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(_STYLES), loc="lower center", bbox_to_anchor=(0.5, 1), borderaxespad=0)
    return axes
