"""The labels, scores and weights of one call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from fastobj_kernels.runtime.jobs import Job, constant, ones

from . import columns
from .arrays import as_columns, as_floats, width
from .cluster import Cluster


@dataclass(slots=True)
class Rows:
    scores: np.ndarray  # margins or predictions, (n,) or (n, K); the labels again if the call has none
    labels: np.ndarray  # (n,) or (n, K)
    weights: np.ndarray  # (n,)
    weighted: bool
    columns: dict[str, np.ndarray]
    cluster: Cluster
    # It is already part of the scores, if the call has any.
    offset: np.ndarray | None = None
    # Whether they are XGBoost's, whose threads are then likely to be at work.
    from_xgboost: bool = False
    # The jobs that have run on these rows, and on earlier ones from the same dataset.
    jobs: dict[Any, Job] = field(default_factory=dict)
    # The columns of that dataset that have drawn a warning.
    warned: set[str] = field(default_factory=set)

    def at(self, margin: Any) -> "Rows":
        """The same rows with one constant score for each output, and the offset on top."""
        scores = constant(np.squeeze(margin), len(self.labels))
        return replace(self, scores=scores if self.offset is None else _shifted(scores, self.offset))


def _shifted(scores: np.ndarray, offset: np.ndarray) -> np.ndarray:
    if width(offset) not in (1, width(scores)):
        raise ValueError(f"shapes disagree: margins {scores.shape}, the offset {offset.shape}")
    return np.add(scores, offset[:, None] if offset.ndim < scores.ndim else offset, order="C")


class Reader(Protocol):
    """What a loss or metric wants from a call's data."""

    @property
    def columns(self) -> tuple[str, ...]: ...
    @property
    def offset(self) -> str | None: ...
    @property
    def score_noun(self) -> str: ...


# A library's way to turn its dataset, and the call's scores if it has any, into rows.
RowsOf = Callable[[Reader, Any, Any, Cluster], Rows]


def assemble(reader: Reader, labels: Any, scores: Any, weights: Any, row_data: Any, cluster: Cluster) -> Rows:
    """Rows from data as users hold it."""
    labels = as_columns(labels, "labels")
    noun, has_scores = reader.score_noun + "s", scores is not None
    scores = labels if scores is None else as_floats(scores, noun)
    scores = np.broadcast_to(scores, labels.shape) if scores.ndim == 0 else as_columns(scores, noun)
    n_rows = len(labels)
    if len(scores) != n_rows:
        raise ValueError(f"shapes disagree: labels {labels.shape}, {noun} {scores.shape}")
    weighted = weights is not None
    weights = as_columns(weights, "weights") if weighted else ones(n_rows)
    if weights.shape != (n_rows,):
        raise ValueError(f"shapes disagree: labels {labels.shape}, weights {weights.shape}")
    selected = columns.select(row_data, reader.columns, n_rows)
    for name, column in selected.items():
        if width(column) not in (1, width(labels)):
            raise ValueError(f"shapes disagree: labels {labels.shape}, the column {name!r} {column.shape}")
    if reader.offset is None:
        return Rows(scores, labels, weights, weighted, selected, cluster)
    offset = columns.select_offset(row_data, reader.offset, n_rows)
    return Rows(
        _shifted(scores, offset) if has_scores else scores, labels, weights, weighted, selected, cluster, offset
    )


def unflatten(dataset: Any, n_rows: int, labels: Any, weights: Any) -> tuple[np.ndarray, Any]:
    """A dataset's flat labels as one row for each of its rows, and its weights or None."""
    if n_rows and (labels is None or len(labels) == 0):
        raise ValueError(f"labels are missing: the {type(dataset).__name__} was made without label=")
    if n_rows and len(labels) % n_rows:
        raise ValueError(f"shapes disagree: {len(labels)} labels for {n_rows} rows")
    if n_rows == 0:
        labels = np.empty(0, np.float32)
    elif len(labels) > n_rows:
        labels = np.reshape(labels, (n_rows, -1))
    if weights is None or len(weights) == 0:
        return labels, None
    if len(weights) != n_rows:
        raise ValueError(f"{len(weights)} weights for {n_rows} rows: per-group weights are not supported")
    return labels, weights
