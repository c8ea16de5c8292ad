"""Losses of the softmax, on margins of shape (n, K)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastobj_kernels.formulas import multiclass
from fastobj_kernels.scalar import Formula

from .._core import intercept, libraries, links
from .._core.formulas import ClassFormulas
from .._core.objective import Objective
from .._core.outputs import MAX_CLASSES, PerClass
from .._core.ranges import CLASS, NON_NEGATIVE, Range
from .._data.rows import Rows
from .base import Loss

_MOST_STEPS = 200


def _class_weights(title: str, given: Any, count: int) -> Sequence[float]:
    """Classes that a mapping leaves out weigh 1."""
    weights = {} if given is None else given
    if isinstance(weights, Mapping) and max(weights, default=0) < count:
        return [weights.get(k, 1.0) for k in range(count)]
    if isinstance(weights, tuple) and len(weights) == count:
        return weights
    raise ValueError(f"{title}: class_weight does not fit {count} classes")


def _class_shares(objective: Objective, rows: Rows) -> np.ndarray:
    totals = intercept.class_totals(objective, rows)
    totals = totals * _class_weights(objective.title, objective.parameters["class_weight"], len(totals))
    intercept.require_weight(objective, totals)
    return totals / totals.sum()


def _at_smoothed_shares(objective: Objective, rows: Rows) -> np.ndarray:
    shares, smoothing = _class_shares(objective, rows), objective.parameters["smoothing"]
    return objective.link.invert((1 - smoothing) * shares + smoothing / len(shares))


def _at_focal_optimum(objective: Objective, rows: Rows) -> np.ndarray:
    return objective.link.invert(_focal_probabilities(_class_shares(objective, rows), objective.parameters["gamma"]))


def _focal_probabilities(shares: np.ndarray, gamma: float) -> np.ndarray:
    """At the minimum, share × |dloss/dp| is the same for every class. Bisect for it, and for each p."""
    if np.count_nonzero(shares) == 1:
        return shares

    def probabilities(log_level: float) -> np.ndarray:
        low, high = np.full(len(shares), -60.0), np.full(len(shares), -1e-15)
        for _ in range(45):
            log_p = (low + high) / 2
            q = -np.expm1(log_p)
            steeper = shares * q**gamma * (np.exp(-log_p) - gamma * log_p / q) > math.exp(log_level)
            low, high = np.where(steeper, log_p, low), np.where(steeper, high, log_p)
        return np.where(shares > 0, np.exp(low), 0)

    low, high = -700.0, 10.0
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if probabilities(middle).sum() > 1 else (low, middle)
    return probabilities(low)


def _beside_offset(start: Any, objective: Objective, rows: Rows) -> np.ndarray:
    """Newton steps from the start that no offset would have. Each class's step is at most 1."""
    margins = start(objective, replace(rows, offset=None)) - intercept.mean_offset(rows)
    present = _class_shares(objective, replace(rows, offset=None)) > 0
    for _ in range(_MOST_STEPS):
        pair = objective.gradients(rows.at(margins), training=False)
        grad, hess = (rows.cluster.sum(part.sum(axis=0, dtype=np.float64)) for part in pair)
        step = np.where(present, np.clip(grad / np.maximum(hess, 1e-30), -1, 1), 0)
        margins = margins - step
        if np.abs(step).max() < 1e-6:
            break
    return margins - margins.mean()


class _Multiclass(Loss):
    n_classes: int | None = None
    class_weight: Sequence[float] | Mapping[int, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_classes is not None:
            self._set(n_classes=self._whole_number("n_classes", self.n_classes, least=2, most=MAX_CLASSES))
        if self.class_weight is None:
            return
        weights: Any = self.class_weight
        if isinstance(weights, Mapping):
            weights = {self._whole_number("a class", k, 0): self._weight(w) for k, w in weights.items()}
        elif np.ndim(weights) == 1 and len(weights) >= 2:
            weights = tuple(map(self._weight, weights))
        else:
            raise ValueError(f"{self._name}: class_weight must hold a weight for each class, got {weights!r}")
        self._set(class_weight=weights)
        if self.n_classes is not None:
            _class_weights(repr(self), weights, self.n_classes)

    def _weight(self, weight: Any) -> float:
        return self._number("each class_weight", weight, NON_NEGATIVE)

    def _of_softmax(
        self, emphasis: Formula, loss: Formula, start: Any, *, gamma: float = 0, smoothing: float = 0
    ) -> Objective:
        # |gradient| is no use as a Hessian with smoothing, which brings the gradient to zero at a finite margin.
        absolute = libraries.host.bounded_hessians and smoothing == 0
        weights = partial(_class_weights, repr(self), self.class_weight)
        outputs = PerClass(self.n_classes, len(self.class_weight) if isinstance(self.class_weight, tuple) else None)
        formulas = ClassFormulas(emphasis, loss, gamma, smoothing, absolute, weights)
        link, offset_start = links.Softmax(outputs), partial(_beside_offset, start)
        return self._objective(
            link=link,
            labels=CLASS,
            formulas=formulas,
            start=start,
            start_with_offset=offset_start,
            has_usual_score=self.class_weight is None,
        )


class Softmax(_Multiclass):
    """Cross-entropy of the softmax of K margins, against a label from 0 to K−1.

    K is `n_classes`, or else comes from the labels. `class_weight`, a sequence or a mapping from class
    to weight, multiplies each row by its label's weight. `smoothing` spreads that share of the target
    evenly over all classes.

    Hessian: the built-in's. That is |g| from XGBoost 3.5, and 2·p·(1−p) before it or with smoothing.
    """

    smoothing: float = 0.0

    _ranges = {"smoothing": Range(0, 1, open_high=True)}

    def _describe(self) -> Objective:
        formulas = multiclass.cross_entropy_emphasis, multiclass.cross_entropy_loss
        return self._of_softmax(*formulas, _at_smoothed_shares, smoothing=self.smoothing)


class SoftmaxFocal(_Multiclass):
    """−(1−pₜ)^γ·ln pₜ, where pₜ is the softmax's score for the true class. `gamma` has no units.

    `n_classes` and `class_weight` are as for `Softmax`.

    Hessian: with g = A·(p − target), A times the Hessian of `Softmax`, plus the part that comes from
    differentiating A (doubled where that of `Softmax` is), as an absolute value.
    """

    gamma: float = 2.0

    _ranges = {"gamma": NON_NEGATIVE}

    def _describe(self) -> Objective:
        return self._of_softmax(multiclass.focal_emphasis, multiclass.focal_loss, _at_focal_optimum, gamma=self.gamma)
