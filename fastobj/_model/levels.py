"""The `alpha` of the quantile loss and of its metric: one level, or several that ascend."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .immutable import Immutable
from .outputs import PER_TARGET, Outputs, PerLevel
from .ranges import STRICT_PROBABILITY


class QuantileLevels(Immutable):
    alpha: float | Sequence[float] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        several = np.ndim(self.alpha) == 1
        given: Any = self.alpha if several else [self.alpha]
        levels = tuple(self._number("alpha", level, STRICT_PROBABILITY) for level in given)
        if not levels or (np.diff(levels) <= 0).any():
            raise ValueError(f"{self._name}: alpha must be one level, or several that ascend; got {self.alpha!r}")
        self._set(alpha=levels if several else levels[0])

    def _levels(self) -> tuple[float, ...]:
        return tuple(np.atleast_1d(self.alpha).tolist())

    def _outputs(self) -> Outputs:
        return PerLevel(self._levels()) if np.size(self.alpha) > 1 else PER_TARGET

    def _arguments(self) -> Sequence[Any]:
        levels = np.atleast_1d(self.alpha)
        return [levels if len(levels) > 1 else float(levels[0])]


def quantiles_of(forecast: Any, levels: Sequence[float], n_rows: int) -> np.ndarray:
    """A distribution's quantiles, with a column for each level. The distribution may be one for all rows."""
    columns = [forecast.ppf(level) for level in levels]
    return np.column_stack([np.full(n_rows, column) if np.ndim(column) == 0 else column for column in columns])
