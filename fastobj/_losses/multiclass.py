"""Losses of the softmax, on margins of shape (n, K)."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np

from fastobj_kernels.formulas import multiclass
from fastobj_kernels.scalar import Formula

from .. import _libraries
from .._kinds.classes import Classes
from .._model import links
from .._model.objective import Objective
from .._model.outputs import MAX_CLASSES, PerClass
from .._model.ranges import CLASS, NON_NEGATIVE, Range
from .base import Loss


class _FixedMapping(dict[int, float]):
    """It prints, compares and is stored as a dictionary. An edit would change what a loss prints, and not the loss."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a loss cannot be changed. Write loss.replace(class_weight=...)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _class_weights(title: str, given: Any, count: int) -> Sequence[float]:
    """Classes that a mapping leaves out weigh 1."""
    weights = {} if given is None else given
    if isinstance(weights, Mapping) and max(weights, default=0) < count:
        return [weights.get(k, 1.0) for k in range(count)]
    if isinstance(weights, tuple) and len(weights) == count:
        return weights
    raise ValueError(f"{title}: class_weight does not fit {count} classes")


def _smoothed(shares: np.ndarray, smoothing: float) -> np.ndarray:
    return (1 - smoothing) * shares + smoothing / len(shares)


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


class _Multiclass(Loss):
    n_classes: int | None = None
    class_weight: Sequence[float] | Mapping[int, float] | Literal["balanced"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_classes is not None:
            self._set(n_classes=self._whole_number("n_classes", self.n_classes, least=2, most=MAX_CLASSES))
        if self.class_weight is None or self._is_balanced:
            return
        weights: Any = self.class_weight
        if isinstance(weights, Mapping):
            weights = _FixedMapping({self._whole_number("a class", k, 0): self._weight(w) for k, w in weights.items()})
        elif np.ndim(weights) == 1 and len(weights) >= 2:
            weights = tuple(map(self._weight, weights))
        else:
            raise ValueError(
                f'{self._name}: class_weight must hold a weight for each class, or be "balanced"; got {weights!r}'
            )
        self._set(class_weight=weights)
        if self.n_classes is not None:
            _class_weights(repr(self), weights, self.n_classes)

    @property
    def _is_balanced(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced"

    def _weight(self, weight: Any) -> float:
        return self._number("each class_weight", weight, NON_NEGATIVE)

    def _of_softmax(
        self,
        emphasis: Formula,
        loss: Formula,
        best_probabilities: Callable[[np.ndarray], np.ndarray],
        *,
        gamma: float = 0,
        smoothing: float = 0,
    ) -> Objective:
        kind = Classes(
            emphasis=emphasis,
            loss=loss,
            gamma=gamma,
            smoothing=smoothing,
            # |gradient| is no use as a Hessian with smoothing, which brings the gradient to zero at a finite margin.
            absolute_hessian=_libraries.xgboost.bounded_hessians and smoothing == 0,
            class_weights=None if self._is_balanced else partial(_class_weights, repr(self), self.class_weight),
            best_probabilities=best_probabilities,
        )
        outputs = PerClass(
            n_classes=self.n_classes, implied=len(self.class_weight) if isinstance(self.class_weight, tuple) else None
        )
        return self._objective(
            kind, link=links.SoftmaxLink(outputs), labels=CLASS, has_usual_score=self.class_weight is None
        )


class Softmax(_Multiclass):
    """Cross-entropy of the softmax of K margins, against a label from 0 to K−1.

    K is `n_classes`, or else comes from the labels. `class_weight`, a sequence or a mapping from class
    to weight, multiplies each row by its label's weight. "balanced" gives each class the same total
    in the rows at hand. `smoothing` spreads that share of the target evenly over all classes.

    Hessian: the built-in's. That is |g| from XGBoost 3.5, and 2·p·(1−p) before it or with smoothing.
    In LightGBM it is K/(K−1)·p·(1−p).
    """

    smoothing: float = 0.0

    _ranges = {"smoothing": Range(0, 1, open_high=True)}

    def _describe(self) -> Objective:
        formulas = multiclass.cross_entropy_emphasis, multiclass.cross_entropy_loss
        return self._of_softmax(*formulas, partial(_smoothed, smoothing=self.smoothing), smoothing=self.smoothing)


class SoftmaxFocal(_Multiclass):
    """−(1−pₜ)^γ·ln pₜ, where pₜ is the softmax's score for the true class. `gamma` has no units.

    `n_classes` and `class_weight` are as for `Softmax`.

    Hessian: with g = A·(p − target), A times the Hessian of `Softmax`, plus the part that comes from
    differentiating A (with the factor that `Softmax` has), as an absolute value.
    """

    gamma: float = 2.0

    _ranges = {"gamma": NON_NEGATIVE}

    def _describe(self) -> Objective:
        best = partial(_focal_probabilities, gamma=self.gamma)
        return self._of_softmax(multiclass.focal_emphasis, multiclass.focal_loss, best, gamma=self.gamma)
