"""The start value: the constant margins that minimise a loss in closed form, and those that a search sets out from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastobj_kernels.formulas.squared import label_term
from fastobj_kernels.loops.classes import class_weight_loop
from fastobj_kernels.scalar import Formula

from .._data.arrays import width
from .._data.rows import Rows
from .._model.links import LOG, Link
from .._model.objective import Objective
from .._model.ranges import classes
from .._passes import ordered
from .._passes.sweep import LOSS, Sweep
from . import minima

# The kernels' exponentials saturate here.
_LARGEST_LOG = np.log(1e30)
_AROUND_THE_TYPICAL = 1.0


def label_means(
    objective: Objective, rows: Rows, term: Formula = label_term, parameters: Sequence[Any] = (), n_terms: int = 1
) -> np.ndarray:
    """The weighted means of terms of the label, a row for each. This is where bad labels are found."""
    sweep = Sweep(objective, replace(rows, columns={}), objective.labels, result=LOSS)
    sums = sweep.sums(term, parameters, n_terms)
    require_weight(objective, sums[0])
    return sums[1:] / sums[0]


def class_totals(objective: Objective, rows: Rows, count: int | None = None) -> np.ndarray:
    """The weight of each class. By default there is one for each margin."""
    count = count or width(rows.scores)
    return Sweep(objective, rows.at(0), classes(count)).totals(class_weight_loop(count), [count])[:, 0]


def require_weight(objective: Objective, totals: np.ndarray) -> None:
    if not totals.any():
        raise ValueError(f"{objective.title}: every weight is zero, so there is nothing to fit")


def at_mean(objective: Objective, rows: Rows) -> np.ndarray:
    """The margin that predicts the mean label."""
    margins = objective.link.invert(label_means(objective, rows)[0])
    if objective.link == LOG and (np.abs(margins) > _LARGEST_LOG).any():
        raise ValueError(
            f"{objective.title}: the mean label is {np.exp(margins[np.abs(margins).argmax()]):.3g}, and a log link "
            "trains only from 1e-30 to 1e30. Rescale the labels"
        )
    return margins


def at_class_shares(objective: Objective, rows: Rows) -> np.ndarray:
    """The best constant of a cost is one certain class, where no gradient is left."""
    totals = class_totals(objective, replace(rows, offset=None, columns={}))
    require_weight(objective, totals)
    return objective.link.invert(totals / totals.sum()) - mean_offset(rows)


def at_zero(objective: Objective, rows: Rows) -> np.ndarray:
    """The start of a loss that no constant changes."""
    require_weight(objective, ordered.checked_weight(objective, rows))
    if rows.groups is not None and rows.cluster.max([rows.groups.segments.longest])[0] == 1:
        raise ValueError(f"{objective.title}: every group has one row, so there is nothing to learn. Check the groups")
    return np.zeros(1)


def reach_of(link: Link, rows: Rows, typical: Any) -> minima.Reach:
    """Beyond these constants, every row's margin is past the link's reach, and past that of the typical label."""
    least = most = np.zeros(1)
    if rows.offset is not None:
        most = rows.cluster.max(rows.offset.max(axis=0, initial=-np.inf))
        least = -rows.cluster.max(-rows.offset.min(axis=0, initial=np.inf))
    low = np.minimum(-link.reach - most, typical - _AROUND_THE_TYPICAL)
    return low, np.maximum(link.reach - least, typical + _AROUND_THE_TYPICAL)


def mean_offset(rows: Rows) -> Any:
    if rows.offset is None:
        return 0.0
    total, count = rows.offset.sum(axis=0, dtype=np.float64), len(rows.offset)
    return rows.cluster.sum(total) / rows.cluster.sum(count)


def margin_quantiles(link: Link, rows: Rows, n_outputs: int, n_levels: int = 65) -> np.ndarray:
    """A spread of the constants that meet some worker's labels, with a column for each output."""
    levels, seen = np.linspace(0, 1, n_levels), slice(None, None, len(rows.labels) // 10_000 + 1)
    sample = link.invert(rows.labels[seen].astype(np.float64)).reshape(-1, n_outputs)
    if rows.offset is not None:
        sample -= rows.offset[seen].reshape(-1, width(rows.offset))
    local = np.quantile(sample, levels, axis=0, method="nearest") if len(sample) else np.zeros((len(levels), n_outputs))
    return np.unique(rows.cluster.gather(local).reshape(-1, n_outputs), axis=0)
