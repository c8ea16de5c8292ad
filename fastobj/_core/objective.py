"""The description of a loss, and the three things that are computed from one: gradients, value and start."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fastobj_kernels.runtime.jobs import Columns

from .._data.cluster import ALONE, Cluster
from .._data.groups import Grouping
from .._data.rows import Rows
from .description import Description
from .formulas import Computable
from .links import IDENTITY, Link
from .outputs import Outputs
from .reading import read_arrays, read_dataset
from .scales import UNSCALED, Scaling
from .sweep import ratio
from .workspace import Workspace, new_pair, workspace_for

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, kw_only=True, eq=False)
class Objective(Description):
    """All that there is to a loss. Nothing in it may refer back to the `Loss`, whose buffers go when this does."""

    score_noun: str = "margin"
    link: Link = IDENTITY
    outputs: Outputs = field(init=False)  # the link's
    formulas: Computable
    scale: Scaling = UNSCALED
    # The intercept of each output, from rows that have as many constant margins. `intercept.py` has several.
    start: Callable[["Objective", Rows], np.ndarray]
    # Whether that is the user's `intercept=`, and so sees no offset.
    is_start_given: bool = False
    # The library's `max_delta_step`, unless the user gives one.
    longest_leaf: float | None = None
    # The kind of `Shift` that the entry points fit to unseen rows, and add to the model.
    shift: type | None = None
    # Whether the entry points may train it under the log link instead, which its `link=` then names.
    has_open_link: bool = False
    # Whether it is least at the mean or the true probabilities, so that R2 or accuracy agree with it.
    has_usual_score: bool = False
    # Of a survival loss: whether a high margin is a high risk, or else a long time.
    is_risk: bool | None = None
    # Sees the gradient and Hessian of every call, and raises if they cannot train.
    guard: Callable[["Objective", Rows, Pair], None] | None = None
    # Sees the rows after every pass over the loss or its gradient, and may refuse them.
    watch: Callable[[Description, Rows], None] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "outputs", self.link.outputs)

    @property
    def _fuses_offset(self) -> bool:
        return getattr(self.formulas, "adds_offset", False)

    def rows_in(self, dataset: Any, margins: Any = None, space: Workspace | None = None) -> Rows:
        """A dataset's rows, for this objective's own methods."""
        return read_dataset(self, dataset, margins, space, defer_offset=self._fuses_offset)

    def rows_of(self, labels: Any, margins: Any, weights: Any, row_data: Any, cluster: Cluster = ALONE) -> Rows:
        """The same from arrays."""
        return read_arrays(self, labels, margins, weights, row_data, cluster, defer_offset=self._fuses_offset)

    @property
    def offset_reader(self) -> Description:
        """Reads what the loss would, but none of its own columns and groups, which a metric's data need not have."""
        if "_offset_reader" not in vars(self):  # kept, since a workspace goes with its reader
            traits = {trait.name: getattr(self, trait.name) for trait in fields(Description)}
            own: dict[str, Any] = {"columns": (), "grouping": self.grouping and Grouping(None)}
            vars(self)["_offset_reader"] = Description(**traits | own)
        return vars(self)["_offset_reader"]

    def gradients_for(self, dataset: Any, margins: Any) -> Pair:
        """The pair to train with, in the dataset's reused buffers, of shape (n,) or (n, K)."""
        space = workspace_for(self, dataset)
        return self.gradients_in(space, self.rows_in(dataset, margins, space))

    def gradients_in(self, space: Workspace, rows: Rows) -> Pair:
        """The same, for rows that are already read."""
        return self._written(rows, space.pair(rows.scores.shape), training=True)

    def gradients(self, rows: Rows, *, training: bool) -> Pair:
        """In new arrays. Only training applies the factor c."""
        return self._written(rows, new_pair(rows.scores.shape), training)

    def _written(self, rows: Rows, outputs: Columns, training: bool) -> Pair:
        grad, hess = outputs.arrays
        if rows.cluster.size > 1 or len(rows.labels):
            self.formulas.write_gradients(self, rows, outputs, self.scale, training)
            if self.guard:
                self.guard(self, rows, (grad, hess))
            if self.watch:
                self.watch(self, rows)
        return grad, hess

    def value(self, rows: Rows) -> float:
        """The weighted mean loss over all outputs."""
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return math.nan
        weight, total = self.formulas.totals(self, rows)
        if self.watch:
            self.watch(self, rows)
        return float(ratio(total.sum(), weight.sum()))

    def intercept(self, rows: Rows) -> np.ndarray:
        """The best constant margin for each output."""
        zeros = np.zeros(self.outputs.count(self.title, rows))
        if not rows.cluster.sum([len(rows.labels)]).any():
            return zeros
        with ALONE.failing_together(self.title):
            rows = rows.at(zeros)
        return self.start(self, rows)
