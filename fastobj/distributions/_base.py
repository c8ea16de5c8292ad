"""What the distributions share."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastobj_kernels.scalar import Formula

from .._data.arrays import as_columns, as_floats, width
from .._kinds.joint_outputs import JointOutputs
from .._losses.named_outputs import LossWithOutputs
from .._model.description import describe
from .._model.links import Family, Link, OutputLinks
from .._model.objective import Objective, ShiftRule
from .._model.ranges import FINITE, Range
from .._model.roles import Role
from .._passes.reading import check_widths, read_arrays


@cache
def _template(name: str) -> Any:
    family = getattr(importlib.import_module("scipy.stats"), name)  # on first use, as it takes half a second
    return family(*[1.0] * family.numargs)


def _shallow_copy(original: Any) -> Any:
    """`copy.copy` would have a family of SciPy's write its methods anew."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original))
    return twin


def frozen(name: str, **parameters: np.ndarray) -> Any:
    """What the family of that name in `scipy.stats` gives for these parameters, which must not move its support.

    SciPy itself makes a new family for each, with all its docstrings. That takes longer than predicting a row.
    """
    made = _shallow_copy(_template(name))
    made.dist, made.args, made.kwds = _shallow_copy(made.dist), (), parameters
    return made


class Distribution(LossWithOutputs):
    _links: ClassVar[dict[str, Link]]
    # Its derivatives and its loss.
    _formulas: ClassVar[tuple[Formula, Formula]]
    _labels: ClassVar[Range] = FINITE
    _label_hint: ClassVar[str] = ""
    # Whether the first margin is measured as the label, or its logarithm, is.
    _has_location: ClassVar[bool] = False
    # Both take the outputs after their links. Without the second, the first output is the mean.
    _frozen: ClassVar[Callable[..., Any]]
    _mean: ClassVar[Callable[..., np.ndarray] | None] = None
    _scores: ClassVar[dict[str, Formula]] = {}

    def _kind(self, *, spreads: tuple[int, ...]) -> JointOutputs:
        (derivatives, loss), first = self._formulas, Role.LOCATION if self._has_location else Role.LEVEL
        roles = [first, Role.SPREAD, Role.SHAPE][: len(self._links)]
        return JointOutputs(derivatives=derivatives, loss=loss, roles=roles, spreads=spreads)

    def _distribution(self, kind: JointOutputs, shift: ShiftRule | None) -> Objective:
        link = OutputLinks.of(self._links, self._family())
        return self._objective(kind, link=link, labels=self._labels, label_hint=self._label_hint, shift=shift)

    @classmethod
    def _family(cls) -> Family:
        return Family(cls.__name__, tuple(cls._links.values()), cls._frozen, cls._mean, cls._scores)

    def distribution(self, margin: ArrayLike, *, row_data: Any = None) -> Any:
        """Each row's distribution, from a model's margins: one of SciPy's frozen ones, or an object with their methods.

        The offset is added if its column is given as `row_data`.
        """
        margins = self._checked_margins(margin, row_data)
        return self._family().forecast(margins[0] if np.ndim(margin) == 1 else margins)

    def _checked_margins(self, margin: ArrayLike, row_data: Any) -> np.ndarray:
        """The margins as rows, with the offset if there is per-row data."""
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
        return read_arrays(objective.offset_reader, margins[:, 0], margins, None, row_data).scores
