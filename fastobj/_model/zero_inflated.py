"""Distributions with extra zeros, which SciPy lacks, with the methods of its frozen ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .public_paths import stored


@dataclass(frozen=True, eq=False)
class ZeroInflated:
    """0 with `zero_probability`, and otherwise a draw from `base`, a frozen distribution that is never negative."""

    base: Any
    zero_probability: np.ndarray

    @property
    def _rest(self) -> np.ndarray:
        return 1 - self.zero_probability

    def support(self) -> tuple[Any, Any]:
        return self.base.support()

    def moment(self, order: int) -> Any:
        return self._rest * self.base.moment(order) + self.zero_probability * (order == 0)

    def mean(self) -> Any:
        return self._rest * self.base.mean()

    def var(self) -> Any:
        return self._rest * (self.base.var() + self.zero_probability * self.base.mean() ** 2)

    def std(self) -> Any:
        return np.sqrt(self.var())

    def stats(self, moments: str = "mv") -> Any:
        """The moments among the mean, variance, skewness and excess kurtosis that "mvsk" names."""
        mean, variance = self.mean(), self.var()
        found = {"m": mean, "v": variance}
        if {"s", "k"} & {*moments}:
            third = self.moment(3) - 3 * mean * variance - mean**3
            fourth = self.moment(4) - 4 * mean * third - 6 * mean**2 * variance - mean**4
            found |= {"s": third / variance**1.5, "k": fourth / variance**2 - 3}
        chosen = tuple(value for letter, value in found.items() if letter in moments)
        return chosen[0] if len(chosen) == 1 else chosen

    def median(self) -> Any:
        return self.ppf(0.5)

    def cdf(self, x: ArrayLike) -> Any:
        return self.zero_probability * (np.asarray(x) >= 0) + self._rest * self.base.cdf(x)

    def sf(self, x: ArrayLike) -> Any:
        return self.zero_probability * (np.asarray(x) < 0) + self._rest * self.base.sf(x)

    def logcdf(self, x: ArrayLike) -> Any:
        return self._log_mixture(np.asarray(x) >= 0, self.base.logcdf(x))

    def logsf(self, x: ArrayLike) -> Any:
        return self._log_mixture(np.asarray(x) < 0, self.base.logsf(x))

    def ppf(self, q: ArrayLike) -> Any:
        q = np.asarray(q, np.float64)
        of_base = self.base.ppf((q - self.zero_probability) / self._rest)
        return np.where((q >= 0) & (q <= self.zero_probability), 0, of_base)[()]

    def isf(self, q: ArrayLike) -> Any:
        q = np.asarray(q, np.float64)
        return np.where((q >= self._rest) & (q <= 1), 0, self.base.isf(q / self._rest))[()]

    def interval(self, confidence: ArrayLike) -> tuple[Any, Any]:
        """The interval with equal tails."""
        level = np.asarray(confidence, np.float64)
        if ((level < 0) | (level > 1)).any():
            raise ValueError(f"confidence must be between 0 and 1, got {confidence!r}")
        return self.ppf((1 - level) / 2), self.ppf((1 + level) / 2)

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        # Given a seed each, the two draws would use the same numbers.
        random = np.random.RandomState(random_state) if isinstance(random_state, int | np.integer) else random_state
        draws = self.base.rvs(size=size, random_state=random)
        return np.where((random or np.random).random(np.shape(draws)) < self.zero_probability, 0, draws)[()]

    def _log_mixture(self, holds_zero: np.ndarray, of_base: np.ndarray) -> Any:
        with np.errstate(divide="ignore"):
            return np.logaddexp(np.log(self.zero_probability * holds_zero), np.log(self._rest) + of_base)


@stored
class ZeroInflatedCounts(ZeroInflated):
    def logpmf(self, k: ArrayLike) -> Any:
        return self._log_mixture(np.asarray(k) == 0, self.base.logpmf(k))

    def pmf(self, k: ArrayLike) -> Any:
        return np.exp(self.logpmf(k))


@stored
class ZeroInflatedAmounts(ZeroInflated):
    def logpdf(self, x: ArrayLike) -> Any:
        """The logarithm of the density, and at 0 of the probability."""
        is_zero = np.asarray(x) == 0
        return self._log_mixture(is_zero, np.where(is_zero, -np.inf, self.base.logpdf(x)))

    def pdf(self, x: ArrayLike) -> Any:
        return np.exp(self.logpdf(x))
