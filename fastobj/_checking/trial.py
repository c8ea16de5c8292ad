"""Trains on a sample of the rows, and says how that went.

The objective always sees the whole dataset, since it may hold a column of that length or couple its rows. Only the
sample's margins move.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xgboost

from .._adapters.xgboost import carriers
from .probe import Fault, Probe

# The sample is so many runs of neighbouring rows, which keeps most groups whole.
_RUNS, _RUN_ROWS = 10, 1000
# A trial ends after the first of these if it has gone well.
_FEW_ROUNDS, _MOST_ROUNDS = 30, 100
# Of the loss's slope along the way that the margins went, the share that is left at the end. It is 0 at a minimum.
_SETTLED, _STALLED, _GROWN = 0.5, 0.9, 1.1
# Gradients cancel if their sum is this share of the sum of their sizes.
_CANCELLED = 0.05
_POINTS_ON_THE_WAY = 8

_AFTER = f"after {_MOST_ROUNDS} rounds"
_TOO_LONG = "The steps are too long for these labels: make the Hessian larger, or set `max_delta_step`."
_TOO_SHORT = "The steps are too short for these labels: make the Hessian smaller, or rescale the labels."


class TrialResult(NamedTuple):
    trained: bool
    # A sentence's predicate, such as "no tree split in 100 rounds".
    account: str
    advice: str = ""


class Trial:
    def __init__(self, probe: Probe, mean_loss: Callable[[np.ndarray, np.ndarray], float] | None) -> None:
        self._probe, self._mean_loss, n_rows = probe, mean_loss, len(probe.labels)
        starts = np.linspace(0, max(n_rows - _RUN_ROWS, 0), _RUNS).astype(int)
        sample = np.add.outer(starts, np.arange(_RUN_ROWS)).ravel()
        self.rows = np.arange(n_rows) if n_rows <= len(sample) else sample
        features = probe.data.features(self.rows)
        self.has_features = features is not None and (features[1:] != features[:-1]).nnz > 0
        self._features = xgboost.DMatrix(features if self.has_features else self._noisy_labels())

    def _noisy_labels(self) -> np.ndarray:
        labels = self._probe.labels[self.rows].reshape(len(self.rows), -1)
        return labels + 0.5 * labels.std(axis=0) * np.random.default_rng(0).normal(size=labels.shape)

    def _booster(self, eta: float) -> xgboost.Booster:
        defaults, share = self._probe.defaults, len(self.rows) / len(self._probe.labels)
        # A leaf of the sample has only its share of the Hessian.
        params = {"min_child_weight": share * defaults.least_hessian, "lambda": share * defaults.reg_lambda}
        params |= carriers.bare_margins(math.prod(self._probe.shape[1:]))
        return xgboost.Booster(params | {"eta": eta}, [self._features])

    def run(self, start: Any, eta: float, *, rescaled: bool = False) -> TrialResult:
        """`rescaled` divides each round's gradient and Hessian by the mean Hessian."""
        probe, rows, booster = self._probe, self.rows, self._booster(eta)
        margins = np.full(probe.shape, start, np.float32)
        first_grad, hess = probe.of_rows(margins, rows)
        grad, path, first_loss = first_grad, [margins[rows].astype(np.float64)], self._loss(margins)
        for count in range(1, _MOST_ROUNDS + 1):
            factor = max(hess.mean(), 1e-30) if rescaled else 1
            booster.boost(self._features, iteration=count - 1, grad=grad / factor, hess=hess / factor)
            trees = booster.predict(self._features, output_margin=True)
            margins[rows] = path[0] + trees
            # The start, and the last three rounds.
            path = [path[0], *path[1:][-2:], margins[rows].astype(np.float64)]
            try:
                grad, hess = probe.of_rows(margins, rows)
                broken = "" if np.isfinite([trees, grad, hess]).all() else "the gradient or Hessian was not finite"
            except Fault as fault:
                broken = f"the call failed ({fault.__cause__ or fault})"
            if broken:
                return TrialResult(False, f"{broken} after {count} round(s), with margins {_span(path[-1])}", _TOO_LONG)
            if count in (_FEW_ROUNDS, _MOST_ROUNDS):
                slope = np.vdot(first_grad, path[-1] - path[0])
                left = float(np.vdot(grad, path[-1] - path[0]) / slope) if slope else 0.0
                failure = _strayed(left, path) or self._stalled(left, trees, margins)
                if not failure and abs(left) < _SETTLED:
                    break
        if failure or first_loss is None:
            return failure or TrialResult(True, f"the slope of the loss fell by {1 - abs(left):.0%} in {count} rounds")
        account = f"the loss went from {first_loss:.4g} to {(last_loss := self._loss(margins)):.4g} in {count} rounds"
        return TrialResult(last_loss < first_loss or not self._has_something_to_learn(), account)

    def _loss(self, margins: np.ndarray) -> Any:
        return self._mean_loss and self._mean_loss(margins, self.rows)

    def _stalled(self, left: float, trees: np.ndarray, margins: np.ndarray) -> TrialResult | None:
        if not np.ptp(trees, axis=0).any() and self._has_something_to_learn():
            account = f"no tree split in {_MOST_ROUNDS} rounds, so the model was a constant"
            return TrialResult(False, account, _TOO_SHORT)
        if left > _STALLED:
            account = f"the margins hardly moved: {_AFTER} the loss had {left:.0%} of its first slope"
            return TrialResult(False, account, _TOO_SHORT)
        if self._loses_to_a_constant(margins):
            account = f"{_AFTER} the margins, {_span(margins[self.rows])}, were worse than a constant"
            return TrialResult(False, account, _TOO_SHORT)
        return None

    def _loses_to_a_constant(self, margins: np.ndarray) -> bool:
        """The loss need not be known: its change is the gradient's integral along the way from the best constant."""
        probe, rows = self._probe, self.rows
        if probe.settled is probe.start or not self._has_something_to_learn():
            return False
        way, between, changes = margins[rows] - probe.settled, margins.copy(), []
        for share in (np.arange(_POINTS_ON_THE_WAY) + 0.5) / _POINTS_ON_THE_WAY:
            between[rows] = probe.settled + share * way
            changes.append(probe.of_rows(between, rows)[0] * way)
        return bool(np.sum(changes) > _CANCELLED * np.abs(changes).sum())

    def finds_a_constant(self, start: Any) -> bool:
        """Whether trees of one leaf, which need no features, bring the margins to where the gradients cancel."""
        margins, defaults = np.full(self._probe.shape, start), self._probe.defaults
        for _ in range(_MOST_ROUNDS):
            grad, hess = self._probe(margins)
            if not np.isfinite([grad, hess]).all() or (hess.sum(axis=0) < defaults.least_hessian).any():
                return False
            if (np.abs(grad.sum(axis=0)) <= _CANCELLED * np.abs(grad).sum(axis=0)).all():
                return True
            margins = margins - defaults.eta * grad.sum(axis=0) / (hess.sum(axis=0) + defaults.reg_lambda)
        return False

    def _has_something_to_learn(self) -> bool:
        return bool(np.ptp(self._probe.labels[self.rows], axis=0).any())


def _span(margins: np.ndarray) -> str:
    return f"from {margins.min():.4g} to {margins.max():.4g}"


def _swings(path: list[np.ndarray]) -> bool:
    """Whether the last round undid the one before it, by a step that is not small beside the model's spread."""
    before, last = np.diff(path, axis=0)
    undone = np.vdot(before, last) < -0.5 * np.linalg.norm(before) * np.linalg.norm(last)
    spread, rounding = np.linalg.norm(path[-1] - path[-1].mean(axis=0)), 1e-5 * np.linalg.norm(path[-1])
    return bool(undone and np.linalg.norm(last) > spread / 2 + rounding)


def _strayed(left: float, path: list[np.ndarray]) -> TrialResult | None:
    span = _span(path[-1])
    if _swings(path[-3:]) or left < -_SETTLED:
        return TrialResult(False, f"the steps overshot: {_AFTER} the margins were past the minimum, {span}", _TOO_LONG)
    if left > _GROWN:
        return TrialResult(False, f"the gradient grew as the margins followed it: {_AFTER} they were {span}")
    return None
