"""The `alpha` of the quantile loss and of its metric: one level, or several that ascend."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._ranges import STRICT_PROBABILITY
from ._rows import Reader


class Levels(Reader):
    alpha: float | Sequence[float] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        several = np.ndim(self.alpha) == 1
        given: Any = self.alpha if several else [self.alpha]
        levels = tuple(self._number("alpha", level, STRICT_PROBABILITY) for level in given)
        if not levels or (np.diff(levels) <= 0).any():
            raise ValueError(f"{self._title}: alpha must be one level, or several that ascend; got {self.alpha!r}")
        self._set(alpha=levels if several else levels[0])

    @property
    def _n_levels(self) -> int:
        return int(np.size(self.alpha))

    def _arguments(self) -> Sequence[Any]:
        return [np.atleast_1d(self.alpha)]

    def _check_widths(self, n_labels: int, n_scores: int) -> None:
        if self._n_levels == 1:
            super()._check_widths(n_labels, n_scores)
        elif (n_labels, n_scores) != (1, self._n_levels):
            raise ValueError(
                f"shapes disagree: a row needs 1 label and {self._n_levels} {self._score_noun}s, one for each "
                f"alpha, but has {n_labels} and {n_scores}. Train with loss.params(dtrain), or fastobj.train"
            )
