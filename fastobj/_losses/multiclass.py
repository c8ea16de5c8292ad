"""Losses of the softmax, on margins of shape (n, K)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastobj_kernels import class_loops
from fastobj_kernels.formulas import multiclass

from .. import _links
from .._arrays import width
from .._classes import MAX_CLASSES, label_span
from .._dmatrix import XGBOOST_VERSION
from .._loss import Formulas, Loss, Pair
from .._ranges import CLASS, NON_NEGATIVE, Range, classes
from .._rows import Rows
from .._sweep import Sweep, ratio


class _Multiclass(Loss):
    n_classes: int | None = None
    class_weight: Sequence[float] | Mapping[int, float] | None = None

    _link = _links.SOFTMAX
    _labels = CLASS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_classes is not None:
            self._set(n_classes=self._whole_number("n_classes", self.n_classes, least=2))
        if self.class_weight is None:
            return
        weights: Any = self.class_weight
        if isinstance(weights, Mapping):
            weights = {self._whole_number("a class", k, 0): self._weight(w) for k, w in weights.items()}
        elif np.ndim(weights) == 1 and len(weights) >= 2:
            weights = tuple(map(self._weight, weights))
        else:
            raise ValueError(f"{self._title}: class_weight must hold a weight for each class, got {weights!r}")
        self._set(class_weight=weights)
        if self.n_classes is not None:
            self._class_weights(self.n_classes)

    def _weight(self, weight: Any) -> float:
        return self._number("each class_weight", weight, NON_NEGATIVE)

    def _class_weights(self, count: int) -> Sequence[float]:
        """Classes that a mapping leaves out weigh 1."""
        weights = {} if self.class_weight is None else self.class_weight
        if isinstance(weights, Mapping) and max(weights, default=0) < count:
            return [weights.get(k, 1.0) for k in range(count)]
        if isinstance(weights, tuple) and len(weights) == count:
            return weights
        raise ValueError(f"{self}: class_weight does not fit {count} classes")

    def _check_widths(self, n_labels: int, n_scores: int) -> None:
        if n_labels != 1 or n_scores < 2 or n_scores != (self.n_classes or n_scores):
            raise ValueError(
                f"shapes disagree: a row needs 1 label and {self.n_classes or 'several'} margins, one for each class, "
                f"but has {n_labels} and {n_scores}. Train with loss.params(dtrain), or fastobj.train"
            )

    def _n_outputs(self, rows: Rows) -> int:
        if width(rows.labels) != 1:
            raise ValueError(
                f"{self}: shapes disagree: labels must be class numbers, got the shape {rows.labels.shape}"
            )
        if isinstance(self.class_weight, tuple):
            return len(self.class_weight)
        return self.n_classes or max(label_span(self, rows, MAX_CLASSES)[1] + 1, 2)

    def _carrier(self, n_outputs: int) -> dict[str, Any]:
        return {"num_class": n_outputs}

    def _sweep(self, rows: Rows, result: str = "the loss") -> Sweep:
        return Sweep(self, rows, classes(width(rows.scores)), result=result)

    def _shape(self) -> tuple[float, float]:
        """Gamma and the smoothing."""
        raise NotImplementedError

    def _table(self, rows: Rows) -> list[float]:
        gamma, smoothing = self._shape()
        # |gradient| is no use as a Hessian with smoothing, which brings the gradient to zero at a finite margin.
        absolute = XGBOOST_VERSION >= (3, 5) and smoothing == 0
        return [gamma, smoothing, absolute, *self._class_weights(width(rows.scores))]

    def _write_gradients(self, rows: Rows, outputs: Pair, training: bool) -> None:
        if rows.scores.ndim == 2:  # only no rows at all come without classes
            sweep = self._sweep(rows, "the gradient or Hessian")
            loop = class_loops.gradient_loop(self._formulas.gradient)
            sweep.run(loop, self._table(rows), [*outputs, *sweep.work_space()])

    def _value(self, rows: Rows) -> float:
        if rows.scores.ndim == 1:
            return math.nan
        sweep, loop = self._sweep(rows), class_loops.value_loop(self._formulas.loss)
        ((weight, total),) = sweep.run(loop, self._table(rows), sweep.tiled_work_space())
        return float(ratio(total, weight))

    def _minimum(self, rows: Rows) -> np.ndarray:
        count = width(rows.scores)
        sweep = Sweep(self, rows.at(0), classes(count))
        totals = sweep.run(class_loops.class_weight_loop(count), [count])[0] * self._class_weights(count)
        self._require_weight(totals)
        margins = _links.LOG.from_mean(self._best_probabilities(totals / totals.sum()))
        return margins - margins.mean()

    def _best_probabilities(self, shares: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Softmax(_Multiclass):
    """Cross-entropy of the softmax of K margins, against a label from 0 to K−1.

    K is `n_classes`, or else comes from the labels. `class_weight`, a sequence or a mapping from class
    to weight, multiplies each row by its label's weight. `smoothing` spreads that share of the target
    evenly over all classes.

    Hessian: the built-in's. That is |g| from XGBoost 3.5, and 2·p·(1−p) before it or with smoothing.
    """

    smoothing: float = 0.0

    _formulas = Formulas(multiclass.cross_entropy_emphasis, multiclass.cross_entropy_loss)
    _ranges = {"smoothing": Range(0, 1, open_high=True)}

    def _shape(self) -> tuple[float, float]:
        return 0, self.smoothing

    def _best_probabilities(self, shares: np.ndarray) -> np.ndarray:
        return (1 - self.smoothing) * shares + self.smoothing / len(shares)


class SoftmaxFocal(_Multiclass):
    """−(1−pₜ)^γ·ln pₜ, where pₜ is the softmax's score for the true class. `gamma` has no units.

    `n_classes` and `class_weight` are as for `Softmax`.

    Hessian: with g = A·(p − target), A times the Hessian of `Softmax`, plus the part that comes from
    differentiating A (doubled where that of `Softmax` is), as an absolute value.
    """

    gamma: float = 2.0

    _formulas = Formulas(multiclass.focal_emphasis, multiclass.focal_loss)
    _ranges = {"gamma": NON_NEGATIVE}

    def _shape(self) -> tuple[float, float]:
        return self.gamma, 0

    def _best_probabilities(self, shares: np.ndarray) -> np.ndarray:
        """At the minimum, share × |dloss/dp| is the same for every class. Bisect for it, and for each p."""
        if np.count_nonzero(shares) == 1:
            return shares

        def probabilities(log_level: float) -> np.ndarray:
            low, high = np.full(len(shares), -60.0), np.full(len(shares), -1e-15)
            for _ in range(45):
                log_p = (low + high) / 2
                q = -np.expm1(log_p)
                steeper = shares * q**self.gamma * (np.exp(-log_p) - self.gamma * log_p / q) > math.exp(log_level)
                low, high = np.where(steeper, log_p, low), np.where(steeper, high, log_p)
            return np.where(shares > 0, np.exp(low), 0)

        low, high = -700.0, 10.0
        for _ in range(45):
            middle = (low + high) / 2
            low, high = (middle, high) if probabilities(middle).sum() > 1 else (low, middle)
        return probabilities(low)
