"""Losses for two classes, with a logit link."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fastobj_kernels.formulas import binary
from fastobj_kernels.scalar import Formula

from .._data.arrays import as_floats
from .._data.rows import Rows
from .._fitting import starts
from .._kinds.elementwise import Elementwise
from .._model import links
from .._model.objective import Objective
from .._model.ranges import BINARY, NON_NEGATIVE, POSITIVE, PROBABILITY, STRICT_PROBABILITY
from .._passes.reading import read_arrays
from .._passes.threads import run_on
from .base import Loss


def _at_positive_share(objective: Objective, rows: Rows) -> np.ndarray:
    weight = objective.parameters["scale_pos_weight"]
    positive, negative = starts.label_means(objective, rows, binary.class_totals, [weight], n_terms=2)
    return objective.link.invert(positive / (positive + negative))


def _search_two_rows(searched: Elementwise, objective: Objective, rows: Rows) -> np.ndarray:
    """At a constant margin only the two classes' shares matter, so the search runs on two rows."""
    shares = starts.label_means(objective, rows, binary.strict_class_totals, n_terms=2)
    two_rows = (read_arrays(objective, [1, 0], weights=weights) for weights in shares.T)
    return np.concatenate([searched.start(objective, pair.at(0)) for pair in two_rows])


def _calibrated(loss: Loss, formula: Formula, arguments: Sequence[float], prediction: ArrayLike) -> np.ndarray:
    scores = as_floats(prediction, f"{loss}: predictions")
    if scores.size and not (scores.min() >= 0 and scores.max() <= 1):
        first = int(np.argmin(PROBABILITY.holds(scores)))
        raise ValueError(
            f"{loss}: calibrate takes predictions in [0, 1], not margins; got {scores.flat[first]!s} "
            f"in row {first // (scores.size // len(np.atleast_1d(scores)))}"
        )
    probabilities = links.mapped(formula, scores, arguments, run_on(loss.n_threads))
    # Two columns that add up to 1 are the two classes of one label. Any others are a label each.
    if scores.shape[1:] == (2,) and np.allclose(scores.sum(axis=1), 1, rtol=0, atol=1e-6):
        probabilities[:, 0] = 1 - probabilities[:, 1]
    return probabilities


class Logistic(Loss):
    """ln(1 + eᵐ) − y·m, for labels that are classes or probabilities.

    `scale_pos_weight` multiplies the weight of rows with y = 1. XGBoost ignores its own parameter of
    that name under `obj=`. The scores are then not probabilities until they go through `calibrate`.

    Hessian: exact, p·(1−p).
    """

    scale_pos_weight: float = 1.0

    _ranges = {"scale_pos_weight": POSITIVE}

    def _describe(self) -> Objective:
        kind = Elementwise(
            binary.logistic_gradient, binary.logistic_loss, self._arguments(), direct_start=_at_positive_share
        )
        return self._objective(kind, link=links.LOGIT, labels=PROBABILITY, has_usual_score=self.scale_pos_weight == 1)

    def calibrate(self, prediction: ArrayLike) -> np.ndarray:
        """The probability of the positive class, p/(p + w·(1−p)), which undoes the weight w of `scale_pos_weight`.

        The two columns of `predict_proba` give the probabilities of both classes.
        """
        return _calibrated(self, binary.unweighted_probability, self._arguments(), prediction)


class Focal(Loss):
    """−(1−pₜ)^γ·ln pₜ, where pₜ is the true class's score. It plays down rows that are already right.

    With `alpha`, positives count α and negatives 1−α. Neither parameter has units. The scores are not
    probabilities until they go through `calibrate`.

    Hessian: the absolute value of the exact one.
    """

    gamma: float = 2.0
    alpha: float | None = None

    _ranges = {"gamma": NON_NEGATIVE}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is not None:
            self._set(alpha=self._number("alpha", self.alpha, STRICT_PROBABILITY))

    def _arguments(self) -> Sequence[float]:
        return [self.gamma, 1, 1] if self.alpha is None else [self.gamma, self.alpha, 1 - self.alpha]

    def _describe(self) -> Objective:
        searched = Elementwise(binary.focal_gradient, binary.focal_loss, self._arguments())
        kind = replace(searched, direct_start=partial(_search_two_rows, searched))
        return self._objective(kind, link=links.LOGIT, labels=BINARY, has_usual_score=self.alpha in (None, 0.5))

    def calibrate(self, prediction: ArrayLike) -> np.ndarray:
        """The probability of the positive class at which each score minimises the expected loss.

        The two columns of `predict_proba` give the probabilities of both classes.
        """
        return _calibrated(self, binary.focal_probability, self._arguments(), prediction)
