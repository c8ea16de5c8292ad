"""What the distributions share."""

import importlib
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastobj_kernels.scalar import Formula

from .._core import joint_start
from .._core.description import describe
from .._core.links import Family, Link, Several
from .._core.objective import Objective
from .._core.ranges import FINITE, Range
from .._core.reading import check_widths, read_arrays
from .._core.several import SLOW, JointFormulas
from .._core.shifts import Shift
from .._data.arrays import as_columns, as_floats, width
from .._losses.several import SeveralOutputs


def stats() -> Any:
    """`scipy.stats`, which takes half a second to import."""
    return importlib.import_module("scipy.stats")


class Distribution(SeveralOutputs):
    _links: ClassVar[dict[str, Link]]
    # Its derivatives and its loss.
    _kernels: ClassVar[tuple[Formula, Formula]]
    _labels: ClassVar[Range] = FINITE
    _label_hint: ClassVar[str] = ""
    # Whether the first margin is measured as the label, or its logarithm, is.
    _has_location: ClassVar[bool] = False
    # Both take the outputs after their links. Without the second, the first output is the mean.
    _frozen: ClassVar[Callable[..., Any]]
    _mean: ClassVar[Callable[..., np.ndarray] | None] = None
    _scores: ClassVar[dict[str, Formula]] = {}

    def _joint(self, *, spread: int | None, shift: type[Shift] | None) -> Objective:
        cls, others = type(self), len(self._links) - 1
        paces = [1.0] + [1.0 if spread is None else SLOW] * others
        return self._objective(
            link=Several.of(self._links, spread, Family(cls.__name__, cls._frozen, cls._mean, cls._scores)),
            labels=self._labels,
            label_hint=self._label_hint,
            formulas=JointFormulas(*self._kernels, [self._has_location] + [False] * others, paces),
            start=joint_start.start,
            start_with_offset=joint_start.start,
            shift=shift,
        )

    def distribution(self, margin: ArrayLike, *, row_data: Any = None) -> Any:
        """Each row's distribution, from a model's margins: one of SciPy's frozen ones, or an object with their methods.

        The offset is added if its column is given as `row_data`.
        """
        link = describe(self).link
        assert isinstance(link, Several)
        margins = self._checked_margins(margin, row_data)
        return link.forecast(margins[0] if np.ndim(margin) == 1 else margins)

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
