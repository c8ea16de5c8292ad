"""What the distributions share."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np

from fastobj_kernels.scalar import Formula

from .._kinds.joint_outputs import JointOutputs
from .._losses.named_outputs import LossWithDistribution
from .._model.links import Family, Link, OutputLinks
from .._model.objective import Objective, ShiftRule
from .._model.ranges import FINITE, Range
from .._model.roles import Role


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


class Distribution(LossWithDistribution):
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
