"""The labels, scores and weights of one call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastobj_kernels.loops.elementwise import offset_loop
from fastobj_kernels.ordered.arranging import Arrangement
from fastobj_kernels.runtime.jobs import Columns, Job, constant, ones
from fastobj_kernels.runtime.threads import SERIAL, Threads

from . import columns
from .arrays import as_columns, as_floats, width
from .cluster import Cluster
from .derived import DERIVE_EACH_TIME, DerivedData
from .groups import QID, By, Grouping, GroupSource, numbers_of


class Unrounded(NamedTuple):
    """Scores and labels, of which at least one is float64. Bounds of times are two columns of labels."""

    scores: np.ndarray
    labels: np.ndarray


@dataclass(slots=True)
class Rows:
    scores: np.ndarray  # margins or predictions, (n,) or (n, K); the labels again if the call has none
    labels: np.ndarray  # (n,) or (n, K)
    weights: np.ndarray  # (n,)
    weighted: bool
    columns: dict[str, np.ndarray]
    cluster: Cluster
    offset: np.ndarray | None = None
    # Whether the loops are to add it. If not, it is already part of the scores, if the call has any.
    defers_offset: bool = False
    offsets_first: bool = False  # it goes to the first score alone
    # Whether they are XGBoost's, whose threads are then likely to be at work.
    from_xgboost: bool = False
    # The jobs that have run on these rows, and on earlier ones from the same dataset.
    jobs: dict[Any, Any] = field(default_factory=dict)
    # The groups that the reader's `by` names, and their weights if they were given one each.
    groups: Arrangement | None = None
    group_weights: np.ndarray | None = None
    # All the reader's groupings, and each row's rank in the columns that it orders by.
    groupings: dict[By, Arrangement] = field(default_factory=dict)
    orders: dict[str, np.ndarray] = field(default_factory=dict)
    # If the labels are the lower bounds of times, the upper ones.
    upper: np.ndarray | None = None
    # The reader's `own_columns`.
    own_columns: dict[str, np.ndarray] | None = None
    # For a metric on arrays, the scores and labels as they were given, if float32 has changed them.
    unrounded: Unrounded | None = None
    # What has been derived from the same dataset, and the buffers of its sorts.
    derived: DerivedData = DERIVE_EACH_TIME
    buffers: dict[str, np.ndarray] | None = None
    # If it is given, it is the same object as in an earlier call only if all but the scores is the same.
    version: object = None
    # These very rows as a loop's columns, once one has run. A copy starts without.
    inputs: Columns | None = field(default=None, init=False)
    # What else has been made ready for these very rows. Nothing in it may refer back to them.
    bindings: dict[Any, Any] = field(default_factory=dict, init=False)

    def at(self, margin: Any) -> "Rows":
        """The same rows with one constant score for each output, and the offset on top."""
        scores = constant(np.squeeze(margin), len(self.labels))
        return replace(self, scores=scores if self.defers_offset else self.with_offset(scores))

    def remembering(self) -> "Rows":
        """These rows, ready for many passes. Rows from arrays have nowhere to keep what a pass derives."""
        return self if self.derived is not DERIVE_EACH_TIME else replace(self, derived=DerivedData(), buffers={})

    def without_weights(self) -> "Rows":
        return replace(self, weights=ones(len(self.labels)), weighted=False)

    def among(self, indices: np.ndarray) -> "Rows":
        """Copies of some rows, which must stand alone and not in groups."""

        def part(column: Any) -> Any:
            return None if column is None else column.take(indices, axis=0)

        return replace(
            self,
            scores=part(self.scores),
            labels=part(self.labels),
            weights=part(self.weights) if self.weighted else ones(len(indices)),
            columns={name: part(column) for name, column in self.columns.items()},
            offset=part(self.offset),
            jobs={},
            derived=DERIVE_EACH_TIME,
        )

    def refill(self, whole: "Rows", indices: np.ndarray) -> None:
        """Give rows that `whole.among(indices)` has made the values that those now hold. Only these can change."""
        pairs = [(whole.scores, self.scores), (whole.labels, self.labels)]
        for source, target in [*pairs, (whole.weights, self.weights)] if whole.weighted else pairs:
            source.take(indices, 0, target, "clip")  # with "raise" NumPy would write to a buffer first

    def with_offset(
        self, scores: np.ndarray, allowed: Threads = SERIAL, target: np.ndarray | None = None
    ) -> np.ndarray:
        """In a pass of its own, which writes to a flat `target` or to a new array."""
        offset = self.offset
        if offset is None:
            return scores
        self.require_offset_fits(scores)
        shifted = np.empty(scores.shape, np.float32) if target is None else target.reshape(scores.shape)
        arrays = [scores, offset, shifted]
        if offset.shape == scores.shape:  # which spares the tiles
            arrays = [array.reshape(-1) for array in arrays]
        share = np.arange(width(scores)) == 0 if self.offsets_first and offset.ndim < scores.ndim else 1.0
        inputs, outputs = Columns(arrays[:2]), Columns(arrays[2:])
        Job(offset_loop(), inputs, outputs, 1).run(inputs, outputs, [share], allowed)
        return shifted

    def require_offset_fits(self, scores: np.ndarray) -> None:
        if self.offset is not None and len(scores) and width(self.offset) not in (1, width(scores)):
            raise ValueError(f"shapes disagree: margins {scores.shape}, the offset {self.offset.shape}")


class Bounds(Enum):
    """When the bounds of times, a matrix's or two columns of labels, serve as the labels."""

    NEVER = 0
    IF_NO_LABELS = 1
    IF_GIVEN = 2


class DataNeeds(Protocol):
    """What a loss or metric wants from a call's data."""

    @property
    def columns(self) -> tuple[str, ...]: ...
    @property
    def own_columns(self) -> tuple[str, ...]: ...
    @property
    def class_columns(self) -> tuple[str, ...]: ...
    @property
    def offset(self) -> str | None: ...
    @property
    def offsets_first(self) -> bool: ...
    @property
    def score_noun(self) -> str: ...
    @property
    def grouping(self) -> Grouping | None: ...
    @property
    def bounds(self) -> Bounds: ...


# A library's way to turn its dataset, and the call's scores if it has any, into rows.
RowsOf = Callable[[DataNeeds, Any, Any, Cluster, DerivedData], Rows]


def assemble(
    reader: DataNeeds,
    labels: Any,
    scores: Any,
    weights: Any,
    row_data: Any,
    cluster: Cluster,
    source: GroupSource | None = None,
) -> Rows:
    """Rows from data as users hold it. Groups are found in `row_data`, unless there is a dataset's `source`.

    An offset is read, but not yet added.
    """
    labels, upper = as_columns(labels, "labels"), None
    if reader.bounds is not Bounds.NEVER and width(labels) == 2:
        labels, upper = np.ascontiguousarray(labels.T)
    noun = reader.score_noun + "s"
    scores = labels if scores is None else as_floats(scores, noun)
    scores = np.broadcast_to(scores, labels.shape) if scores.ndim == 0 else as_columns(scores, noun)
    n_rows = len(labels)
    if len(scores) != n_rows:
        raise ValueError(f"shapes disagree: labels {labels.shape}, {noun} {scores.shape}")
    weighted = weights is not None
    weights = as_columns(weights, "weights") if weighted else None
    groups = group_weights = None
    source = source or (reader.grouping and GroupSource(row_data))
    if source and reader.grouping:
        groups, weights, group_weights = source.read(reader.grouping.by, n_rows, weights)
    weights = weights if weighted else ones(n_rows)
    if weights.shape != (n_rows,):
        raise ValueError(f"shapes disagree: labels {labels.shape}, weights {weights.shape}")
    selected = columns.select(row_data, reader.columns, n_rows)
    for name, column in selected.items():
        if width(column) not in (1, width(labels)) and name not in reader.class_columns:
            raise ValueError(f"shapes disagree: labels {labels.shape}, the column {name!r} {column.shape}")
    rows = Rows(scores, labels, weights, weighted, selected, cluster)
    rows.groups, rows.group_weights, rows.upper = groups, group_weights, upper
    if source and reader.grouping:
        first, keys = reader.grouping.by, reader.grouping.keys
        rows.groupings = {by: groups if groups and by == first else source.groups(by, n_rows) for by in keys}
        rows.orders = {name: source.order(name, n_rows) for name in reader.grouping.orders}
    if reader.own_columns:
        rows.own_columns = _own_columns(reader.own_columns, source.row_data if source else row_data, n_rows, groups)
    if reader.offset is not None:
        rows.offset, rows.offsets_first = columns.select_offset(row_data, reader.offset, n_rows), reader.offsets_first
    return rows


def _own_columns(names: tuple[str, ...], row_data: Any, n_rows: int, queries: Any) -> dict[str, np.ndarray]:
    """A library keeps only the sizes of its queries. So unless a column has their ids, they are numbered from 0."""
    numbered = {QID: numbers_of(queries)} if QID in names and QID not in columns.names_in(row_data) else {}
    return numbered | columns.select_exactly(row_data, tuple(name for name in names if name not in numbered), n_rows)


class DatasetFields(NamedTuple):
    """What a library's dataset holds, flat. What it lacks is None or empty."""

    n_rows: int
    labels: Any
    weights: Any
    # The first row of each of its own groups, and then the number of rows. Asked for only if they matter.
    boundaries: Callable[[], Any]


def from_dataset(
    reader: DataNeeds, dataset: Any, stored: DatasetFields, scores: Any, cluster: Cluster, derived: DerivedData
) -> Rows:
    n_rows, labels, weights, boundaries = stored
    if n_rows and (labels is None or len(labels) == 0):
        raise ValueError(f"labels are missing: the {type(dataset).__name__} was made without label=")
    if n_rows and len(labels) % n_rows:
        raise ValueError(f"shapes disagree: {len(labels)} labels for {n_rows} rows")
    if n_rows == 0:
        labels = np.empty(0, np.float32)
    elif len(labels) > n_rows:
        labels = np.reshape(labels, (n_rows, -1))
    weights, source = None if weights is None or len(weights) == 0 else weights, None
    if reader.grouping is not None:
        source = GroupSource(columns.exactly_attached_to(dataset), boundaries(), derived)
    elif weights is not None and len(weights) != n_rows:
        raise ValueError(f"{len(weights)} weights for {n_rows} rows: per-group weights are not supported")
    elif reader.own_columns:
        source = GroupSource(columns.exactly_attached_to(dataset))
    return assemble(reader, labels, scores, weights, columns.attached_to(dataset), cluster, source)
