"""A loss at other margins than a call's, the units of those, and noise to break their ties."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arrays import by_output, ratio, width
from .._data.rows import Rows
from .._model.objective import NO_OPTIONS, DerivativeOptions, Objective, new_pair

# Noise and first steps are this share of the margins' unit.
NOISE = 0.1
# A loss is singular at a constant if a tenth of the noise makes its gradient so many times as long.
_SINGULAR = 3.0
# More noise repeats these draws. It is a prime, so that no layout of groups or outputs is in step with it.
_MOST_DRAWN = 65_537
_SEEN = 16_384


def totals_of(rows: Rows, terms: np.ndarray) -> np.ndarray:
    """The sum of the terms for each output, over all workers."""
    return rows.cluster.sum(by_output(terms).sum(axis=0, dtype=np.float64))


def sample_of(rows: Rows) -> slice:
    """Enough of them to tell a size."""
    return slice(None, None, (len(rows.labels) // _SEEN) | 1)  # an odd step is seldom in step with groups


def spreads_of(rows: Rows, data: np.ndarray) -> np.ndarray:
    """The weighted standard deviation of each of its columns."""
    weights, data = rows.weights[:, None], by_output(data)
    weight = totals_of(rows, weights)
    with np.errstate(invalid="ignore"):  # a per-row column may have missing values
        deviations = data - ratio(totals_of(rows, np.multiply(data, weights, dtype=float)), weight)
        np.multiply(np.square(deviations, out=deviations), weights, out=deviations)
    return np.sqrt(ratio(totals_of(rows, deviations), weight))


def have_units(objective: Objective, n_outputs: int) -> tuple[bool, ...]:
    """For each output, whether its margin may be of any size, and is no logarithm, logit or other pure number."""
    if objective.outputs.names:
        return tuple(part.is_identity for part in objective.link.parts)
    return (objective.link.name == "identity" and not objective.kind.coupling.takes_pure_numbers,) * n_outputs


def shown_units(objective: Objective, rows: Rows) -> np.ndarray:
    """For each output, the spread of the data whose units its margin has. It is 1 with none, and NaN if unknown."""
    count, rulers = width(rows.scores), objective.kind.rulers
    has_units = np.array(have_units(objective, count))
    if not has_units.any():
        return np.ones(count)
    of_data = {name: spreads_of(rows, rows.columns.get(name, rows.labels)) for name in dict.fromkeys(rulers) if name}
    spreads = np.concatenate([of_data.get(name, np.zeros(1)) for name in rulers])
    spreads = spreads if len(spreads) in (1, count) else np.zeros(1)
    return np.where(has_units, np.where(spreads > 0, spreads, np.nan), 1.0)


def residual_sizes(objective: Objective, rows: Rows) -> np.ndarray:
    """For each output, the mean distance of its margins from the data whose units they have. NaN if there is none."""
    count, rulers, seen = width(rows.scores), objective.kind.rulers, sample_of(rows)
    sizes, margins, weights = np.full(count, np.nan), by_output(rows.scores)[seen], rows.weights[seen]
    for output in np.flatnonzero(have_units(objective, count)).tolist():
        if ruler := rulers[output % len(rulers)]:
            data = by_output(rows.columns.get(ruler, rows.labels))[seen]
            distances = np.abs(margins[:, output] - data[:, output % data.shape[1]])
            sizes[output] = ratio(*totals_of(rows, np.column_stack([distances * weights, weights])))
    return sizes


class Trials:
    """A loss at margins of our choice. One that is not finite there gives None, on all workers alike."""

    def __init__(self, objective: Objective, rows: Rows, options: DerivativeOptions = NO_OPTIONS) -> None:
        units = options.units or np.nan_to_num(shown_units(objective, rows), nan=1).tolist()
        self.objective, self.rows, self._pair = objective, rows, new_pair(rows.scores.shape)
        self.options, self.units = options._replace(units=units), np.array(units)

    def noise(self) -> np.ndarray:
        """Noise for the margins, which is the same in every training."""
        normal = np.random.default_rng(0).standard_normal(min(self.rows.scores.size, _MOST_DRAWN), np.float32)
        return np.resize(normal, self.rows.scores.shape) * (NOISE * self.units).astype(np.float32)

    def at(self, margins: np.ndarray) -> Rows:
        with np.errstate(over="ignore"):
            return replace(self.rows, scores=np.asarray(margins, np.float32))

    def derivatives(self, rows: Rows, **changed_options: Any) -> Any:
        """The gradient and each row's own curvature, in arrays that the next call overwrites."""
        try:
            options = self.options._replace(**changed_options)
            self.objective.kind.write_derivatives(self.objective, rows, self._pair, options)
        except ValueError:
            return None
        return self._pair.arrays

    def gradient(self, margins: np.ndarray, **changed_options: Any) -> Any:
        pair = self.derivatives(self.at(margins), omits_constant_curvature=True, **changed_options)
        return pair and pair[0]

    def value(self, margins: np.ndarray) -> float:
        """The mean loss, or infinity where it is not finite."""
        try:
            weight, total = self.objective.kind.totals(self.objective, self.at(margins))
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
        if not self.objective.kind.coupling.needs_running_hessian:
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
