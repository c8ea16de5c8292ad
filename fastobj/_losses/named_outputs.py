"""The base classes of losses that give one label several named outputs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import as_columns, as_floats, by_output, width
from .._model.description import describe
from .._passes.reading import check_widths, with_given_offset
from .base import Loss


class LossWithOutputs(Loss):
    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns of margins, and of `predict`."""
        return describe(self).outputs.names


class LossWithDistribution(LossWithOutputs):
    def distribution(self, margin: ArrayLike, *, row_data: Any = None) -> Any:
        """Each row's distribution, from a model's margins: one of SciPy's frozen ones, or an object with their methods.

        The offset is added if its column is given as `row_data`.
        """
        objective, what = describe(self), f"{self}: margins"
        margins = as_columns(objective.link.as_rows(as_floats(margin, what)), what)
        check_widths(objective, 1, width(margins))
        if not (finite := np.isfinite(by_output(margins)).all(axis=1)).all():
            row = int(np.argmin(finite))
            raise ValueError(f"{self}: the margins {margins[row]} in row {row} must be finite")
        margins, family = with_given_offset(objective, margins, row_data), objective.link.family
        assert family is not None
        return family.forecast(margins[0] if np.ndim(margin) < margins.ndim else margins)
