"""The labels, scores and weights of one call, read from arrays, a DMatrix or a LightGBM Dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import xgboost

from fastobj_kernels.passes import constant, ones

from . import _cluster, _row_data
from ._arrays import as_columns, as_floats, shape_of, width
from ._cluster import Cluster
from ._dmatrix import view_of
from ._immutable import Immutable
from ._ranges import FINITE, Range


@dataclass(slots=True)
class Rows:
    scores: np.ndarray  # margins or predictions, (n,) or (n, K); the labels again if the call has none
    labels: np.ndarray  # (n,) or (n, K)
    weights: np.ndarray  # (n,)
    weighted: bool
    columns: dict[str, np.ndarray]
    cluster: Cluster

    def at(self, margin: Any) -> "Rows":
        """The same rows with one constant score for each output."""
        return replace(self, scores=constant(np.squeeze(margin), len(self.labels)))


def _labels_and_weights(dataset: Any) -> tuple[np.ndarray, Any]:
    if isinstance(dataset, xgboost.DMatrix):
        labels, weights, n_rows = view_of(dataset, "label"), view_of(dataset, "weight"), dataset.num_row()
    else:
        labels, weights, n_rows = dataset.get_label(), dataset.get_weight(), dataset.num_data()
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


class Reader(Immutable):
    """A loss or a metric, as something that reads rows."""

    _labels: ClassVar[Range] = FINITE
    _columns: ClassVar[tuple[str, ...]] = ()
    _score_noun: ClassVar[str] = "prediction"

    def _arguments(self) -> Sequence[Any]:
        """What the formulas take after the score and the label."""
        return [getattr(self, name) for name in self._ranges]

    def _check_widths(self, n_labels: int, n_scores: int) -> None:
        """Raise if a row may not have these numbers of labels and scores."""
        if n_labels != n_scores:
            raise ValueError(f"shapes disagree: a row has {n_labels} label(s) but {n_scores} {self._score_noun}(s)")

    def _refuse_beside_dataset(self, dataset: Any, weights: Any, row_data: Any) -> None:
        if weights is not None or row_data is not None:
            raise ValueError(f"{self}: a {type(dataset).__name__} brings its own weights and per-row data")

    def _read_dataset(self, dataset: Any, scores: Any = None) -> Rows:
        """Inside a distributed training, what is computed from these rows covers all workers."""
        cluster = _cluster.current()
        with cluster.failing_together(self):
            labels, weights = _labels_and_weights(dataset)
            rows = self._assemble(labels, scores, weights, _row_data.attached_to(dataset), cluster)
        return self._agree(rows, scores is not None)

    def _read_arrays(
        self, labels: Any, scores: Any, weights: Any, row_data: Any, cluster: Cluster = _cluster.ALONE
    ) -> Rows:
        with cluster.failing_together(self):
            if labels is None:
                raise ValueError("labels are missing")
            if _row_data.is_dataset(labels):
                raise ValueError("a DMatrix comes second, after the predictions; an array of labels comes first")
            # XGBoost 2's estimators flatten the labels of several targets.
            if np.ndim(scores) == 2 and np.shape(labels) == (np.size(scores),):
                labels = as_floats(labels, "labels").reshape(np.shape(scores))
            rows = self._assemble(labels, scores, weights, row_data, cluster)
        return self._agree(rows, scores is not None)

    def _assemble(self, labels: Any, scores: Any, weights: Any, row_data: Any, cluster: Cluster) -> Rows:
        labels = as_columns(labels, "labels")
        noun = self._score_noun + "s"
        scores = labels if scores is None else as_floats(scores, noun)
        scores = np.broadcast_to(scores, labels.shape) if scores.ndim == 0 else as_columns(scores, noun)
        n_rows = len(labels)
        if len(scores) != n_rows:
            raise ValueError(f"shapes disagree: labels {labels.shape}, {noun} {scores.shape}")
        weighted = weights is not None
        weights = as_columns(weights, "weights") if weighted else ones(n_rows)
        if weights.shape != (n_rows,):
            raise ValueError(f"shapes disagree: labels {labels.shape}, weights {weights.shape}")
        columns = _row_data.select(row_data, self._columns, n_rows)
        for name, column in columns.items():
            if width(column) not in (1, width(labels)):
                raise ValueError(f"shapes disagree: labels {labels.shape}, the column {name!r} {column.shape}")
        return Rows(scores, labels, weights, weighted, columns, cluster)

    def _agree(self, rows: Rows, has_scores: bool) -> Rows:
        """Check the widths, once a worker with no rows has learnt them from the others."""
        n_rows = len(rows.labels)
        sizes = [width(rows.labels), width(rows.scores), n_rows]
        n_labels, n_scores, most_rows = sizes if rows.cluster.size == 1 else map(int, rows.cluster.max(sizes))
        if n_rows == 0:
            labels, scores = (np.empty(shape_of(0, count), np.float32) for count in (n_labels, n_scores))
            rows = replace(rows, scores=scores, labels=labels)
        if has_scores and most_rows:
            with _cluster.ALONE.failing_together(self):
                self._check_widths(n_labels, n_scores)
        return rows
