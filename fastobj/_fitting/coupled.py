"""What the start and the pace of a coupled loss share: trials at other margins, and noise to break ties."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arrays import ratio, width
from .._data.rows import Rows
from .._model.objective import Objective, new_pair

# Noise and first steps are this share of the margins' unit.
NOISE = 0.1
# A loss is singular at a constant if a tenth of the noise makes its gradient so many times as long.
_SINGULAR = 3.0
# More noise repeats these draws. It is a prime, so that no layout of groups or outputs is in step with it.
_MOST_DRAWN = 65_537


def by_output(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), width(array))


def totals_of(rows: Rows, terms: np.ndarray) -> np.ndarray:
    """For each output, over all workers."""
    return rows.cluster.sum(by_output(terms).sum(axis=0, dtype=np.float64))


def spreads_of_labels(rows: Rows) -> np.ndarray:
    """The weighted standard deviation of each target."""
    weights, labels = rows.weights[:, None], by_output(rows.labels)
    weight = totals_of(rows, weights)
    deviations = labels - ratio(totals_of(rows, np.multiply(labels, weights, dtype=float)), weight)
    np.multiply(np.square(deviations, out=deviations), weights, out=deviations)
    return np.sqrt(ratio(totals_of(rows, deviations), weight))


def have_units(objective: Objective, n_outputs: int) -> tuple[bool, ...]:
    """For each output, whether its margin is measured as the labels are, and is no logarithm or logit."""
    if objective.outputs.names:
        return tuple(part.is_identity for part in objective.link.parts)
    return (objective.link.name == "identity" and not objective.kind.coupling.is_exponential,) * n_outputs


class Trials:
    """A loss at margins of our choice. One that is not finite there gives None, on all workers alike."""

    def __init__(self, objective: Objective, rows: Rows) -> None:
        self.objective, self.rows, self._pair = objective, rows, new_pair(rows.scores.shape)
        spreads, has_units = spreads_of_labels(rows), np.array(have_units(objective, width(rows.scores)))
        self.labels_vary = bool((spreads > 0).any())
        # For each output, the size of a change in its margin that matters.
        self.units = np.where(has_units & (spreads > 0), spreads, 1.0)

    def noise(self) -> np.ndarray:
        """The same in every training."""
        normal = np.random.default_rng(0).standard_normal(min(self.rows.scores.size, _MOST_DRAWN), np.float32)
        return np.resize(normal, self.rows.scores.shape) * (NOISE * self.units).astype(np.float32)

    def _at(self, margins: np.ndarray) -> Rows:
        with np.errstate(over="ignore"):
            return replace(self.rows, scores=np.asarray(margins, np.float32))

    def gradient(self, margins: np.ndarray) -> Any:
        """In an array that the next call overwrites."""
        try:
            self.objective.kind.write_slopes(self.objective, self._at(margins), self._pair, spares_even=True)
        except ValueError:
            return None
        return self._pair.arrays[0]

    def value(self, margins: np.ndarray) -> float:
        """Infinite in place of None."""
        try:
            weight, total = self.objective.kind.totals(self.objective, self._at(margins))
        except ValueError:
            return np.inf
        return float(ratio(total.sum(), weight.sum()))

    def _length(self, margins: np.ndarray) -> float:
        gradient = self.gradient(margins)
        return (
            np.nan if gradient is None else np.sqrt(totals_of(self.rows, np.square(gradient, dtype=np.float64)).sum())
        )

    def needed_noise(self, constant: np.ndarray) -> np.ndarray | None:
        """What the margins need if the loss has no gradient to follow where they are all equal.

        A correlation has none there, or one that is as long as its guard against a division by 0 is small. At a saddle
        it is 0.
        """
        if not self.objective.kind.coupling.needs_pace:
            return None
        noise, bare = self.noise(), self._length(constant)
        with_noise = self._length(constant + noise)
        if not with_noise > 0:
            return None
        if bare == 0:
            is_singular = min(self.value(constant + noise), self.value(constant - noise)) < self.value(constant)
        else:
            is_singular = np.isnan(bare) or max(bare, self._length(constant + noise / 10)) > _SINGULAR * with_noise
        return noise if is_singular else None
