"""The checks themselves. Each gives a sentence if it has something to say."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from .._data.columns import attached_to
from .probe import Fault, Probe, argument_names
from .report import Report

# XGBoost's default `min_child_weight`, on both sides of a split.
_LEAST_TO_SPLIT = 2.0
# Differences straddle a kink on a few rows, and must not condemn a loss for it.
_TOLERATED_SHARE = 0.03
_MOST_OUTPUTS_EXAMINED = 5


class _Examination:
    def __init__(self, probe: Probe, report: Report) -> None:
        self.probe, self.report = probe, report
        random = np.random.default_rng(0)
        # A large margin is in the label's units; a small one may be a logarithm or a logit.
        centre = np.abs(probe.settled).max()
        self.scale = max(float(probe.labels.std()), 1e-3 * centre) if centre > 20 else 1.0
        spread = min(self.scale, centre / 2) if centre > 20 else 0.9
        self.margins = (
            (probe.settled + spread * random.uniform(-1, 1, probe.shape)).astype(np.float32).astype(np.float64)
        )
        self.grad, self.hess = probe.finite(self.margins)
        self.columns: list[Any] = [...]
        if len(probe.shape) == 2:
            self.columns = [(slice(None), k) for k in range(min(probe.shape[1], _MOST_OUTPUTS_EXAMINED))]
        self.row_weights: Any = 1.0
        self.changed_weights = random.uniform(0.5, 2, len(probe.labels))

    def _nudged(self, column: Any, step: float) -> list[np.ndarray]:
        shift = np.zeros(self.probe.shape)
        shift[column] = step * self.scale
        return [self.margins + shift, self.margins - shift]

    def _examined(self, values: Any) -> np.ndarray:
        return np.concatenate([np.broadcast_to(values, self.probe.shape)[column] for column in self.columns])

    def weights(self) -> None:
        probe = self.probe
        try:
            light, heavy = (
                probe(self.margins, probe.reweighted(w)) for w in (np.ones(len(probe.labels)), self.changed_weights)
            )
        except Fault:
            self.report.notes.append("The call fails on any other DMatrix, so its use of weights was not examined.")
            return
        ignored = [
            name
            for name, a, b in zip(("gradient", "Hessian"), light, heavy, strict=True)
            if a.any() and np.array_equal(a, b)
        ]
        if probe.weights is not None and "gradient" not in ignored:
            self.row_weights = probe.by_row(probe.weights)
        if ignored:
            harmful = probe.weights is not None and (probe.weights != 1).any()
            (self.report.problems if harmful else self.report.notes).append(
                f"Weights are ignored by the {' and the '.join(ignored)}: XGBoost does not apply them for a custom "
                "objective. " + ("Multiply both by `dtrain.get_weight()`." if harmful else "This DMatrix has none.")
            )

    def direction(self) -> None:
        """With no loss to go by: a row's gradient must turn from negative to positive as its margin rises."""
        probe, labels = self.probe, self.probe.by_row(self.probe.labels)
        if probe.shape != probe.labels.shape:
            own = np.take_along_axis(self.grad, np.clip(labels, 0, probe.shape[1] - 1).astype(int), axis=1)
            uphill = np.isin(labels, np.arange(probe.shape[1])).all() and np.mean(own > 0) > 0.9
        else:
            reach = np.abs(labels) + 2 * labels.std() + 1
            low, high = (np.nan_to_num(np.sign(probe(side * reach)[0])) for side in (-1, 1))
            # Rows of a class never turn. But at one margin, the higher label must be pulled up harder.
            pulls = np.sign(probe(probe.settled)[0])
            uphill = (high - low).sum() < 0 if (high * low < 0).any() else (pulls * (labels - labels.mean())).sum() > 0
        if uphill:
            self.report.problems.append(
                "The gradient points uphill: it moves margins away from their labels. XGBoost subtracts it, so "
                "for squared error it is `predt - y`, not `y - predt`."
            )

    def against(self, loss: Callable[[np.ndarray], np.ndarray]) -> None:
        slopes, step = [], 1e-5
        for column in self.columns:
            above, below = map(loss, self._nudged(column, step))
            slopes.append((above - below)[column if above.ndim == 2 else ...] / (2 * step * self.scale))
        grad, weights = self.grad, self.row_weights
        if self.probe.ours:  # without the round's factor
            grad = self.probe.ours.grad_hess(self.probe.labels, self.margins, row_data=attached_to(self.probe.dtrain))[
                0
            ]
            weights = 1.0
        expected, found = np.concatenate(slopes) * self._examined(weights), self._examined(grad)
        wrong = ~_close(found, expected, 1e-2)
        if wrong.mean() <= _TOLERATED_SHARE:
            return
        if np.mean(found * expected < 0) > 0.5:
            cause = "points uphill: it has the opposite sign to the loss's derivative"
        elif (factor := _common_factor(found, expected)) is not None:
            cause = f"disagrees with the loss: it is {factor:.3g} times its derivative"
        else:
            cause = f"disagrees with the loss's derivative on {wrong.mean():.0%} of rows"
        self.report.problems.append(f"The gradient {cause} ({self._example(wrong, found, expected)}).")

    def _example(self, wrong: np.ndarray, found: np.ndarray, expected: np.ndarray) -> str:
        first = int(np.argmax(wrong))
        return f"row {first % len(self.probe.labels)}: {found[first]:.4g}, expected {expected[first]:.4g}"

    def curvature(self) -> None:
        slopes, step = [], 4e-3
        for column in self.columns:
            above, below = (self.probe(margins)[0] for margins in self._nudged(column, step))
            slopes.append((above - below)[column] / (2 * step * self.scale))
        exact, found = np.concatenate(slopes), self._examined(self.hess)
        # Differences of a float32 gradient resolve no more than this.
        noise = 1e-6 * np.abs(self._examined(self.grad)) / (step * self.scale)
        wrong = ~_close(found, exact, 3e-2, noise)
        negative = np.mean(found < 0)
        if wrong.mean() <= _TOLERATED_SHARE:
            if negative:
                self.report.notes.append(
                    f"The Hessian is exact but negative on {negative:.0%} of rows. Its absolute value trains better."
                )
        elif not negative and found.any() and (self.probe.ours or self._is_stand_in(found, exact, noise)):
            self.report.notes.append(
                "The Hessian is a positive stand-in, not the gradient's derivative. That can train well."
            )
        else:
            factor = _common_factor(found, exact)
            cause = f"on {wrong.mean():.0%} of rows" if factor is None else f"but {factor:.3g} times it"
            self.report.problems.append(
                f"The Hessian is not the gradient's derivative {cause} ({self._example(wrong, found, exact)})."
            )

    def _is_stand_in(self, found: np.ndarray, exact: np.ndarray, noise: np.ndarray) -> bool:
        """Whether the Hessian is one of those that people choose on purpose."""
        weights = self._examined(self.row_weights)
        factor = _common_factor(found, exact)
        if factor is not None:
            # XGBoost's own: twice the softmax's, and e^0.7 times Poisson's.
            return abs(factor - np.exp(0.7)) < 0.004 or (len(self.columns) > 1 and abs(factor - 2) < 0.05)
        if np.mean((exact <= noise) & (weights > 0)) > _TOLERATED_SHARE:
            return True  # there the derivative cannot serve, so something had to be chosen
        grad, labels = self._examined(self.grad), self._examined(self.probe.by_row(self.probe.labels))
        with np.errstate(all="ignore"):
            floor = np.nanmin(np.where(weights > 0, found / weights, np.nan)) * weights
            rules = [exact, floor, grad / (self._examined(self.margins) - labels), np.abs(grad)]
        # A mix of the two terms of a deviance's gradient differs from the derivative by a multiple of it.
        mixed = _common_factor(found - exact, grad) is not None
        follows_a_rule = np.any([_close(found, rule, 3e-2, noise) for rule in rules], axis=0)
        return mixed or bool(follows_a_rule.mean() > 1 - _TOLERATED_SHARE)

    def mass(self) -> None:
        for margin in (self.probe.start, self.probe.settled):
            total = self.probe(margin)[1].sum(axis=0).min()
            if total < _LEAST_TO_SPLIT:
                self.report.problems.append(
                    f"The Hessians add up to {total:.3g} at the constant margin {np.mean(margin):.4g}: too small ever "
                    "to split, as each side needs `min_child_weight`, 1 by default. Make them positive, and divide "
                    "gradient and Hessian by the mean Hessian."
                )
                return


def _close(found: np.ndarray, expected: np.ndarray, tolerance: float, noise: Any = 0.0) -> np.ndarray:
    typical = np.median(np.abs(np.nan_to_num(expected)))
    with np.errstate(invalid="ignore"):
        return np.abs(found - expected) <= tolerance * (np.abs(expected) + 1e-2 * typical) + noise


def _common_factor(found: np.ndarray, expected: np.ndarray) -> float | None:
    usable = np.isfinite(expected) & (expected != 0)
    if usable.mean() < 0.5:
        return None
    factor = float(np.median(found[usable] / expected[usable]))
    return factor if np.mean(_close(found, factor * expected, 3e-2)) > 0.9 else None


def _per_row(loss: Any, probe: Probe) -> Callable[[np.ndarray], np.ndarray]:
    """`loss` as a function of the margins alone. `y`, `margin` and attached columns are found by name."""
    function = inspect.unwrap(loss)
    names, columns = argument_names(function), attached_to(probe.dtrain)

    def of_margins(margins: np.ndarray) -> np.ndarray:
        known = {"y": probe.labels, "margin": margins, **columns}
        by_name = {"y", "margin"} <= set(names)
        with np.errstate(all="ignore"):
            values = (
                function(**{k: known[k] for k in names if k in known}) if by_name else function(probe.labels, margins)
            )
        if np.shape(values) not in (probe.shape, probe.shape[:1]):
            raise ValueError(f"check: loss(y, margin) must give a value for each row, got the shape {np.shape(values)}")
        return np.asarray(values, np.float64)

    return of_margins


def check(
    objective: Callable[..., Any],
    dtrain: xgboost.DMatrix,
    loss: Callable[..., Any] | None = None,
    *,
    n_outputs: int | None = None,
) -> Report:
    """Examine an objective, in XGBoost's signature or scikit-learn's, on the data it is to train on.

    The report prints readably, and has `ok`, `problems` and `notes`. The objective is called a few dozen times.

    Args:
        loss: `loss(y, margin)` giving each row's loss in NumPy, to hold the gradient against.
        n_outputs: the margins per row, if that is neither the number of targets nor the number of classes.
    """
    if not isinstance(dtrain, xgboost.DMatrix):
        raise TypeError(f"check: dtrain must be an xgboost.DMatrix, got {type(dtrain).__name__}")
    report = Report(getattr(objective, "__name__", None) or repr(objective))
    probe = Probe(objective, dtrain, n_outputs)
    try:
        probe.begin(infer_classes=n_outputs is None)
        examination = _Examination(probe, report)
        examination.weights()
        if loss is not None:
            examination.against(_per_row(loss, probe))
        elif not probe.ours:  # whose gradient is the loss's own
            examination.direction()
        examination.curvature()
        examination.mass()
    except Fault as fault:
        report.problems.append(str(fault))
    return report
