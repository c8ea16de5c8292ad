"""The curvature of a coupled loss where the last step cannot give it: in the first round, and across kinks."""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import by_output, ratio
from .._fitting.trials import NOISE, Trials, residual_sizes, sample_of, spreads_of, totals_of

# A secant is long enough once the slope has changed by the first share. It may be too long beyond the second.
_ENOUGH, _TOO_MUCH = 0.5, 0.9
_MOST_TRIALS, _MOST_STRETCH = 24, 32.0
# In units of the margins. A loss that is still as steep at both has no minimum.
_FAR = (1e4, 1e8)
# Of a wide secant, on each side, in units of the margins. It is never more than the mean residual.
WIDTH = 0.6
# A smooth loss may be so many times as curved over a short step as over a wide one.
_SLACK = 1.5
# A wide secant is taken again once the last step's has grown by this factor, and at a kink after so many rounds.
_OUTGROWN, _LONGEST_WAIT = 3, 32


class Line:
    """The margins along −g/D, which is where trees that could fit anything would go."""

    def __init__(self, trials: Trials, margins: np.ndarray, gradient: np.ndarray, shares: np.ndarray) -> None:
        self._trials, self._margins, self._gradient, rows = trials, margins, by_output(gradient), trials.rows
        self.shares = shares
        direction = np.divide(-self._gradient, shares, out=np.zeros(self._gradient.shape), where=shares > 0)
        # A length is how far the rows go that pull the most.
        pulls = np.abs(self._gradient)
        direction *= np.nan_to_num(ratio(totals_of(rows, pulls), totals_of(rows, pulls * np.abs(direction))))
        self._direction = direction.astype(np.float32)
        self._slopes = totals_of(rows, direction * self._gradient)
        self._squares = totals_of(rows, shares * direction * direction)

    def _changes(self, lengths: np.ndarray) -> np.ndarray:
        """The change of each output's slope along the line. NaN where the loss is not finite."""
        with np.errstate(over="ignore", invalid="ignore"):
            steps = (self._direction * lengths.astype(np.float32)).reshape(self._margins.shape)
            gradient = self._trials.gradient(self._margins + steps)
        if gradient is None:
            return np.full(len(lengths), np.nan)
        return totals_of(
            self._trials.rows, np.subtract(by_output(gradient), self._gradient, dtype=float) * self._direction
        )

    def require_a_minimum(self, *, requires_a_gradient: bool) -> None:
        trials, slope = self._trials, self._slopes.sum()
        if slope == 0 and requires_a_gradient and (spreads_of(trials.rows, trials.rows.labels) > 0).any():
            longest = [groups.segments.longest for groups in trials.rows.groupings.values()]
            are_single = 1 in trials.rows.cluster.max(longest)
            raise ValueError(
                f"{trials.objective.title}: the gradient is zero on every row at the start, so nothing is learnt. "
                + ("Every group has one row: check the groups" if are_single else "Add a term that follows the labels")
            )
        if slope < 0 and all(self._changes(far * trials.units).sum() < _ENOUGH * -slope for far in _FAR):
            raise ValueError(
                f"{trials.objective.title}: the loss falls without end as the margins grow, so it has no minimum. "
                "Check its sign, divide it by the spread of the predictions, or add a penalty on their size"
            )

    def reach(self, curvatures: np.ndarray) -> np.ndarray:
        """For each output, the length of Newton's step. NaN where no row pulls."""
        return ratio(-self._slopes, curvatures * self._squares)

    def curvatures(self) -> np.ndarray:
        """For each output, κ along a secant over which the slope changes by about half."""
        rows, first = self._trials.rows, NOISE * self._trials.units
        sizes = ratio(totals_of(rows, np.abs(self._margins)), rows.cluster.sum([len(rows.labels)]))
        # Float32 margins would not show a shorter step.
        shortest = np.maximum(1e-6 * np.minimum(first, 1), 1e-5 * sizes)
        lengths, low, high = np.maximum(first, shortest), np.zeros_like(first), np.full_like(first, np.inf)
        found = at_first = np.full_like(first, np.nan)
        is_open = self._slopes != 0
        for _ in range(_MOST_TRIALS):
            if not is_open.any():
                break
            changes = np.abs(self._changes(lengths))
            shares, secants = ratio(changes, -self._slopes), ratio(changes, lengths * self._squares)
            is_short = shares < _ENOUGH
            found = np.where(is_open & (secants > 0) & ~(is_short & (high < np.inf) & (found > 0)), secants, found)
            at_first = np.where(np.isnan(at_first), found, at_first)
            low, high = np.where(is_short, lengths, low), np.where(is_short, high, lengths)
            # The slope jumps however short the step is, as it does from a tie. Only a long secant says anything.
            is_at_kink = is_open & (high <= shortest)
            found = np.where(is_at_kink, at_first, found)
            is_open &= ~(is_at_kink | (high <= 2 * low) | (~is_short & (shares <= _TOO_MUCH)))
            lengths = np.where(is_open, np.maximum(_next_lengths(lengths, shares, low, high), shortest), lengths)
        return np.where(found > 0, found, 1.0)


def _next_lengths(lengths: np.ndarray, shares: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Where a parabola would have the wanted share, unless that is known to be wrong or gains too little."""
    stretch = np.clip(ratio((_ENOUGH + _TOO_MUCH) / 2, shares), 1 / _MOST_STRETCH, _MOST_STRETCH)
    # A slope that has faded away has changed by all of itself, however far back that happened.
    has_faded = np.isnan(shares) | (np.abs(shares - 1) < 0.25)
    guesses = lengths * np.where(has_faded, 1 / 8, np.where(shares < _ENOUGH, np.maximum(stretch, 2), stretch))
    with np.errstate(invalid="ignore"):
        return np.where((low > 0) & (high < np.inf), np.sqrt(low * high), guesses)


@dataclass
class Ceiling:
    """Keeps κ from growing as the steps shrink, which it does where rows go back and forth across kinks.

    It is the secant over a wide step. That costs three passes, so it is taken only when κ has risen, and at kinks ever
    more rarely. Each list has a number for each output.
    """

    widths: list[float]
    # The wide secant, and the last step's when that was taken. They are the same on a smooth loss.
    wide: list[float]
    narrow: list[float]
    # The loss when it was taken, if that was at a kink, and the round.
    height: float | None = None
    taken_in: int = 0
    is_outgrown: bool = False

    def _has_waited_at_a_kink(self, n_rounds: int) -> bool:
        return self.wide != self.narrow and n_rounds - self.taken_in >= min(self.taken_in, _LONGEST_WAIT)

    def is_due(self, n_rounds: int) -> bool:
        return self.is_outgrown or self._has_waited_at_a_kink(n_rounds)

    def measure(self, trials: Trials, step: np.ndarray, squares: list[float], met: list[float], n_rounds: int) -> None:
        """Along the last step, which had these sums of D·d², and met these curvatures."""
        rows, step = trials.rows, by_output(step)
        if self._has_waited_at_a_kink(n_rounds):
            # Steps that are too long keep the loss from falling.
            height, before = trials.value(rows.scores), self.height
            if before is not None and height >= before:
                self.widths = [width / 2 for width in self.widths]
            self.height = height if np.isfinite(height) else None
        widths = np.fmin(self.widths, residual_sizes(trials.objective, rows))
        seen = step[sample_of(rows)]
        sizes = np.sqrt(ratio(totals_of(rows, np.square(seen, dtype=float)), rows.cluster.sum([len(seen)])))
        stretch = np.maximum(np.nan_to_num(ratio(widths, sizes), nan=1, posinf=1), 1)
        slopes, far = [], (step * stretch.astype(np.float32)).reshape(rows.scores.shape)
        for margins in (rows.scores + far, rows.scores - far):
            gradient = trials.gradient(margins)
            slopes.append(np.nan if gradient is None else totals_of(rows, by_output(gradient) * step))
        wide = _SLACK * ratio(np.abs(slopes[0] - slopes[1]), 2 * stretch * squares)
        self.wide, self.narrow = np.where((wide > 0) & (wide < met), wide, met).tolist(), met
        self.taken_in, self.is_outgrown = n_rounds, False

    def applied(self, k: int, met: float, least: float) -> float:
        """One output's κ, from the curvature that its last step met. Below the ceiling it is no less than `least`."""
        wide, narrow, kappa = self.wide[k], self.narrow[k], max(met, least)
        self.is_outgrown |= met > _OUTGROWN * narrow
        # Until it is taken again it holds against a doubling, and follows a larger rise: that may be no kink's.
        return kappa if wide == narrow else min(kappa, wide * max(kappa / narrow / 2, 1))
