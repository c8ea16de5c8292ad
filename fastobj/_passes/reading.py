"""Reads a call's arguments into rows whose shapes every worker agrees on."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastobj_kernels.runtime.tasks import TaskRunner

from .. import _libraries
from .._data import cluster as clusters
from .._data.arrays import by_output, shape_of, width
from .._data.rows import Rows, assemble
from .._model.description import Description
from .._model.objective import Objective
from .._model.outputs import PER_TARGET
from . import threads
from .workspace import Workspace, workspace_for


def is_dataset_call(owner: Description, second: Any, weights: Any, row_data: Any) -> bool:
    """Whether the call is `(scores, dataset)`, and not `(labels, scores, weights, row_data)`."""
    if _libraries.rows_of(second) is None:
        return False
    if weights is not None or row_data is not None:
        raise ValueError(f"{owner.title}: a {type(second).__name__} brings its own weights and per-row data")
    return True


def read_dataset(owner: Description, dataset: Any, scores: Any = None, space: Workspace | None = None) -> Rows:
    """Inside a distributed training, what is computed from these rows covers all workers."""
    cluster, rows_of = clusters.current(), _libraries.rows_of(dataset)
    assert rows_of is not None
    space = space or workspace_for(owner, dataset)
    with cluster.failing_together(owner.title):
        rows = rows_of(owner, dataset, scores, cluster, space.derived)
        rows.jobs, rows.derived, rows.buffers = space.jobs, space.derived, space.buffers
        if rows.offset is not None:
            _settle_offset(owner, rows, scores is not None)
    return _agreed(owner, rows, scores is not None)


def read_arrays(
    owner: Description,
    labels: Any,
    scores: Any = None,
    weights: Any = None,
    row_data: Any = None,
    cluster: clusters.Cluster = clusters.ALONE,
) -> Rows:
    with cluster.failing_together(owner.title):
        if labels is None:
            raise ValueError("labels are missing")
        if _libraries.rows_of(labels):
            raise ValueError("a DMatrix comes second, after the predictions; an array of labels comes first")
        rows = assemble(owner, labels, scores, weights, row_data, cluster)
        if rows.offset is not None:
            _settle_offset(owner, rows, scores is not None)
    return _agreed(owner, rows, scores is not None)


def with_given_offset(objective: Objective, margins: np.ndarray, row_data: Any) -> np.ndarray:
    """A model's margins with the loss's offset, if there is per-row data. They need no labels."""
    if row_data is None:
        return margins
    if objective.offset is None:
        raise ValueError(f"{objective.title}: row_data is for an offset, and this loss has none")
    labels = margins if objective.outputs == PER_TARGET else by_output(margins)[:, 0]
    return read_arrays(objective.offset_reader, labels, margins, None, row_data).scores


def _settle_offset(owner: Description, rows: Rows, has_scores: bool) -> None:
    rows.defers_offset = owner.defers_offset
    if has_scores and owner.defers_offset:
        rows.require_offset_fits(rows.scores)
    elif has_scores:
        size = rows.scores.size
        allowed = threads.allowed(threads.Workload(size, size), owner.n_threads, rows.from_xgboost)
        target = TaskRunner(buffers=rows.buffers).buffer("scores with the offset", size)
        rows.scores = rows.with_offset(rows.scores, allowed, target)


def check_widths(owner: Description, n_labels: int, n_scores: int) -> None:
    # `ALONE.failing_together` would add the same title, but with four more Python calls in every call of a loss.
    try:
        owner.outputs.check(n_labels, n_scores, owner.score_noun)
    except ValueError as error:
        raise ValueError(f"{owner.title}: {error}") from None


def _agreed(owner: Description, rows: Rows, has_scores: bool) -> Rows:
    """Check the widths, once a worker with no rows has learnt them from the others."""
    n_rows = len(rows.labels)
    sizes = [width(rows.labels), width(rows.scores), n_rows]
    n_labels, n_scores, most_rows = sizes if rows.cluster.size == 1 else map(int, rows.cluster.max(sizes))
    if n_rows == 0:
        labels, scores = (np.empty(shape_of(0, count), np.float32) for count in (n_labels, n_scores))
        rows = replace(rows, scores=scores, labels=labels)
    if has_scores and most_rows:
        check_widths(owner, n_labels, n_scores)
    if rows.offset is not None and most_rows:
        owner.outputs.check_offset(owner.title, width(rows.offset), n_labels)
    return rows
