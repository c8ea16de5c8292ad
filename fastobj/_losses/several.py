"""The base class of losses that give one label several named outputs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.description import describe
from .._core.outputs import Named
from .._core.reading import check_widths, read_arrays
from .._data.arrays import as_columns, as_floats, width
from .base import Loss


class SeveralOutputs(Loss):
    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns of margins, and of `predict`."""
        outputs = describe(self).outputs
        assert isinstance(outputs, Named)
        return outputs.names

    def _flag(self, name: str, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{self._name}: {name} must be True or False, got {value!r}")
        return bool(value)

    def _checked_margins(self, margin: ArrayLike, row_data: Any) -> np.ndarray:
        """As rows, with the offset if there is per-row data."""
        objective, what = describe(self), f"{self}: margins"
        margins = as_columns(np.atleast_2d(as_floats(margin, what)), what)
        check_widths(objective, 1, width(margins))
        if not (finite := np.isfinite(margins).all(axis=1)).all():
            row = int(np.argmin(finite))
            raise ValueError(f"{self}: the margins {margins[row]} in row {row} must be finite")
        if row_data is None:
            return margins
        if objective.offset is None:
            raise ValueError(f"{self}: row_data is for an offset, and this loss has none")
        return read_arrays(objective, margins[:, 0], margins, None, row_data).scores
