"""The loss of ordered grades."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import as_columns, as_floats, width
from .._kinds.graded import Graded, best_cuts
from .._model.description import describe
from .._model.grades import MAX_GRADES, Cuts, GradeLink, OneForAllGrades
from .._model.objective import Objective
from .._model.ranges import CLASS, FINITE
from .._passes.reading import check_widths, read_arrays
from .._passes.threads import run_on
from .base import Loss


class Ordinal(Loss):
    """The cumulative logit, for ordered grades from 0 to K−1: P(y ≤ k) = σ(cₖ − m), with one margin and K−1 cuts.

    K is `n_classes`, or else comes from the labels. A training learns the cuts, and `fastobj.loss_of(model)` has them.
    `cuts` that you give stay as they are, unless `fit_cuts` is True. Without any, each call uses those that fit its
    rows best. Neither parameter has units.

    Hessian: exact. The cuts take one Newton step in each round.
    """

    n_classes: int | None = None
    cuts: Sequence[float] | None = None
    fit_cuts: bool = False
    # Those of one training, or of one model, in place of its own.
    _live: Cuts | None = None

    _rare = ("fit_cuts",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(fit_cuts=self._flag("fit_cuts", self.fit_cuts))
        if self.n_classes is not None:
            self._set(n_classes=self._whole_number("n_classes", self.n_classes, least=2, most=MAX_GRADES))
        if (given := self.cuts) is None:
            return
        cuts = tuple(self._number("each cut", cut, FINITE) for cut in given) if np.ndim(given) == 1 else ()  # type: ignore[arg-type]
        if not 0 < len(cuts) < MAX_GRADES or (np.diff(cuts) <= 0).any():
            raise ValueError(f"Ordinal: cuts must be 1 to {MAX_GRADES - 1} rising numbers, got {given!r:.80}")
        if self.n_classes not in (None, len(cuts) + 1):
            raise ValueError(f"Ordinal: {len(cuts)} cuts make {len(cuts) + 1} grades, but there are {self.n_classes}")
        self._set(cuts=cuts)

    @property
    def _learns(self) -> bool:
        return self.cuts is None or self.fit_cuts

    def _describe(self) -> Objective:
        cuts = self._live or Cuts(None if self.cuts is None else np.array(self.cuts))
        count = self.n_classes if self._learns or self.cuts is None else len(self.cuts) + 1
        link = GradeLink(outputs=OneForAllGrades(count), cuts=cuts)
        return self._objective(Graded(cuts), link=link, labels=CLASS, has_usual_score=True, learns_cuts=self._learns)

    def _with_cuts(self, cuts: Cuts) -> Self:
        return self._copy_with(_live=cuts) if self._learns else self

    def _with_classes(self, count: int) -> Self:
        return self.replace(n_classes=count, cuts=None if self._learns else self.cuts)

    def fit(
        self, y: ArrayLike, margin: ArrayLike, sample_weight: ArrayLike | None = None, *, row_data: Any = None
    ) -> Self:
        """The loss with the cuts that fit these margins best, as after a loop of your own."""
        objective = describe(self)
        cuts = best_cuts(objective, read_arrays(objective, y, margin, sample_weight, row_data))
        return self.replace(cuts=cuts, fit_cuts=self._learns)

    def predict(self, margin: ArrayLike) -> np.ndarray:
        """The chance of each grade, in a new float32 array with a column for each. No offset is added."""
        objective, what = describe(self), f"{self}: margins"
        margins = as_columns(np.atleast_1d(as_floats(margin, what)), what)
        check_widths(objective, 1, width(margins))
        chances = objective.link.apply(margins, run_on(self.n_threads))
        return chances if np.ndim(margin) else chances[0]
