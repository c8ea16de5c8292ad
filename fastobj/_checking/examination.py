"""Holds an objective's gradient and Hessian against differences. Each check adds a sentence if it has one to say."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.arrays import width
from .._model.description import describe
from .._passes.reading import read_dataset
from .data import XGBOOST
from .probe import Fault, Probe
from .report import Report

# Differences straddle a kink on a few rows, and must not condemn a loss for it.
_TOLERATED_SHARE = 0.03
_MOST_OUTPUTS_EXAMINED = 5
# Where rows are coupled, each costs two calls. With so many, one of them may be at a kink.
_CELLS_EXAMINED_SINGLY = 40
# Of the mean pull near the labels, what counts as pull far beyond them. And the share of rows that must have it.
_LASTING_PULL, _ENDLESS_SHARE = 0.01, 0.001
_GRADIENT_STEP, _LOSS_STEP = 4e-3, 1e-5


class Examination:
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
        self.row_weights: Any = 1.0
        self.n_outputs = width(self.margins)
        # The cells that are nudged together, as flat indices: an output's on all rows, unless rows are coupled.
        examined = range(min(self.n_outputs, _MOST_OUTPUTS_EXAMINED))
        self.batches = [np.arange(output, self.margins.size, self.n_outputs) for output in examined]
        cells = random.choice(self.margins.size, min(self.margins.size, _CELLS_EXAMINED_SINGLY), replace=False)
        if probe.ours:
            self.coupled = describe(probe.ours).grouping is not None
        else:
            self.coupled = any(map(self._moves_other_rows, cells[:5]))
        if self.coupled:
            self.batches = list(cells[:, None])
        self.cells = np.concatenate(self.batches)

    def _nudged(self, cells: Any, step: float) -> list[np.ndarray]:
        shift = np.zeros(self.probe.shape)
        shift.flat[cells] = step * self.scale
        return [self.margins + shift, self.margins - shift]

    def _moves_other_rows(self, cell: int) -> bool:
        above, below = (self.probe(margins)[0] for margins in self._nudged(cell, _GRADIENT_STEP))
        changes = np.abs(above - below).reshape(len(above), -1).sum(axis=1)
        own = changes[cell // self.n_outputs]
        return bool(changes.sum() - own > 0.02 * own)

    def _examined(self, values: Any) -> np.ndarray:
        return np.broadcast_to(values, self.probe.shape).reshape(-1)[self.cells]

    def weights(self) -> None:
        probe, data = self.probe, self.probe.data
        by_group = data.groups is not None and probe.defaults is XGBOOST
        weighted: Any = data.groups if by_group else probe.labels
        changed = np.random.default_rng(1).uniform(0.5, 2, len(weighted))
        try:
            light, heavy = (probe(self.margins, data.twin(w, probe.defaults)) for w in (changed**0, changed))
        except Fault:
            self.report.notes.append("The call fails on any other dataset, so its use of weights was not examined.")
            return
        ignored = [
            name
            for name, a, b in zip(("gradient", "Hessian"), light, heavy, strict=True)
            if a.any() and np.array_equal(a, b)
        ]
        if probe.weights is not None and "gradient" not in ignored:
            self.row_weights = probe.by_row(probe.weights)
        if ignored:
            harmful = data.weights is not None and (data.weights != 1).any()
            repeated = " Each group has one: repeat it for the group's rows." if by_group else ""
            (self.report.problems if harmful else self.report.notes).append(
                f"Weights are ignored by the {' and the '.join(ignored)}: {probe.defaults.library} does not apply them "
                "for a custom objective. "
                + (probe.convention.weight_advice + repeated if harmful else "This data has none.")
            )

    def _far_gradients(self) -> list[np.ndarray]:
        """Far below the labels, and far above them."""
        labels = self.probe.by_row(self.probe.labels)
        reach = np.abs(labels) + 2 * labels.std() + 1
        return [np.nan_to_num(self.probe(side * reach)[0]) for side in (-1, 1)]

    def direction(self) -> None:
        """The check without a loss: a row's gradient must turn from negative to positive as its margin rises.

        That need not hold of coupled rows, so it only serves to explain a training that has failed.
        """
        probe, labels = self.probe, self.probe.by_row(self.probe.labels)
        if probe.shape != probe.labels.shape:
            own = np.take_along_axis(self.grad, np.clip(labels, 0, probe.shape[1] - 1).astype(int), axis=1)
            uphill = np.isin(labels, np.arange(probe.shape[1])).all() and np.mean(own > 0) > 0.9
        else:
            low, high = np.sign(self._far_gradients())
            # Rows of a class never turn. But at one margin, the higher label must be pulled up harder.
            pulls = np.sign(probe(probe.settled)[0])
            uphill = (high - low).sum() < 0 if (high * low < 0).any() else (pulls * (labels - labels.mean())).sum() > 0
        if uphill:
            order = ""
            if probe.convention.labels_first:
                order = " An estimator passes the labels first, whatever the arguments' names."
            self.report.problems.append(
                f"The gradient points uphill: it moves margins away from their labels. {probe.defaults.library} "
                f"subtracts it, so for squared error it is the margin minus the label.{order}"
            )

    def both_signs(self) -> None:
        """A loss that only ever pushes one way has no minimum."""
        seen = np.array([self.grad, *self._far_gradients()])
        if np.ptp(self.probe.labels) and seen.any() and not seen.min() < 0 < seen.max():
            never, way = ("positive", "down") if seen.min() < 0 else ("negative", "up")
            others = " Under a softmax, the other classes' margins need a gradient too." if self.n_outputs > 1 else ""
            self.report.problems.append(
                f"The gradient is never {never}, even far from the labels, so no margin is ever pushed {way}.{others}"
            )

    def runaway(self) -> None:
        """A row's pull must fade or turn at some margin. If it does not, trees that set such rows apart never stop."""
        probe = self.probe
        if self.coupled or probe.ours or probe.shape != probe.labels.shape:
            return
        reach = 20 * (np.abs(probe.labels).max() + np.abs(probe.settled).max() + self.scale)
        for side, way in ((1, "up"), (-1, "down")):
            near, far = (np.nan_to_num(-side * probe(side * share * reach)[0]) for share in (0.5, 1))
            usual = np.abs(self.grad).mean()
            is_endless = (far > _LASTING_PULL * usual) & (far > 0.9 * near) & (-side * self.grad > 0)
            if is_endless.mean() > _ENDLESS_SHARE:
                row = int(np.argwhere(is_endless)[0, 0])
                self.report.problems.append(
                    f"The gradient drives margins {way} without end on {is_endless.mean():.0%} of rows: in row {row}, "
                    f"with the label {probe.labels[row]}, it is still {-side * far[is_endless][0]:.3g} at the margin "
                    f"{side * reach:.4g}. To weight a class, multiply its rows' whole gradient and Hessian, and not "
                    "the label. Or write the loss alone with fastobj.custom_loss."
                )
                return

    def _loss_slopes(self, loss: Callable[[np.ndarray], np.ndarray], cells: np.ndarray, weights: Any) -> np.ndarray:
        above, below = map(loss, self._nudged(cells, _LOSS_STEP))
        slopes = ((above - below).T * np.squeeze(weights)).T / (2 * _LOSS_STEP * self.scale)
        if self.coupled:
            return np.array([slopes.sum()])
        return slopes.reshape(-1)[cells] if slopes.ndim == 2 else slopes

    def against(self, loss: Callable[[np.ndarray], np.ndarray]) -> None:
        probe, grad, weights = self.probe, self.grad, self.row_weights
        if probe.ours and not probe.needs_its_dataset:  # without the round's factor
            grad, weights = probe.ours.grad_hess(probe.labels, self.margins, row_data=probe.data.columns)[0], 1.0
        elif probe.ours:
            objective = describe(probe.ours)
            grad = objective.gradients(read_dataset(objective, probe.dataset, self.margins), training=False)[0]
        expected = np.concatenate([self._loss_slopes(loss, cells, weights) for cells in self.batches])
        found = self._examined(grad)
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
        return f"row {self.cells[first] // self.n_outputs}: {found[first]:.4g}, expected {expected[first]:.4g}"

    def curvature(self, trained: bool) -> None:
        slopes, step = [], _GRADIENT_STEP
        for cells in self.batches:
            above, below = (self.probe(margins)[0] for margins in self._nudged(cells, step))
            slopes.append((above - below).reshape(-1)[cells] / (2 * step * self.scale))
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
            seen = " It served in training." if trained else ""
            self.report.notes.append(f"The Hessian is a positive stand-in, not the gradient's derivative.{seen}")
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
            return abs(factor - np.exp(0.7)) < 0.004 or (self.n_outputs > 1 and abs(factor - 2) < 0.05)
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

    def mass(self, trains_if_rescaled: Callable[[], bool]) -> None:
        defaults = self.probe.defaults
        for margin in (self.probe.start, self.probe.settled):
            total = self.probe(margin)[1].sum(axis=0).min()
            if total < 2 * defaults.least_hessian:
                self.report.problems.append(
                    f"The Hessians add up to {total:.3g} at the margin {np.mean(margin):.4g}: too small ever to split, "
                    f"as each side needs `{defaults.least_hessian_name}`, {defaults.least_hessian:g} by default. "
                    + self._cure_for_mass(trains_if_rescaled)
                )
                return

    def _cure_for_mass(self, trains_if_rescaled: Callable[[], bool]) -> str:
        if self.probe.ours:
            return "Leave `hessian=` at its default, and give the rows weights of about 1."
        if trains_if_rescaled():
            return "Divide gradient and Hessian by the mean Hessian, with which it trains."
        return "Write the loss alone with fastobj.custom_loss, which finds a Hessian that trains."


def _close(found: np.ndarray, expected: np.ndarray, tolerance: float, noise: Any = 0.0) -> np.ndarray:
    typical = np.median(np.abs(np.nan_to_num(expected)))
    with np.errstate(invalid="ignore"):
        return np.abs(found - expected) <= tolerance * (np.abs(expected) + 1e-2 * typical) + noise


def _common_factor(found: np.ndarray, expected: np.ndarray) -> float | None:
    usable = np.isfinite(expected) & (expected != 0)
    if usable.mean() < 0.5:
        return None
    factor = float(np.median(found[usable] / expected[usable]))
    return factor if abs(factor - 1) > 0.01 and np.mean(_close(found, factor * expected, 3e-2)) > 0.9 else None
