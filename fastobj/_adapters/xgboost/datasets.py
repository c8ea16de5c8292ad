"""A DMatrix as rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from ..._data.cluster import Cluster
from ..._data.columns import attached_to
from ..._data.derived import DerivedData
from ..._data.rows import Bounds, DataNeeds, DatasetFields, Rows, from_dataset
from ..._model.description import Description
from .c_api import RoundCalls, view_of, view_of_boundaries


def _labels_of(bounds: Bounds, dmatrix: xgboost.DMatrix, n_rows: int) -> tuple[Any, Any]:
    """The labels and None, or the lower and upper bounds."""
    labels = view_of(dmatrix, "label")
    if bounds is Bounds.NEVER or (bounds is Bounds.IF_NO_LABELS and len(labels) == n_rows):
        return labels, None
    lower, upper = view_of(dmatrix, "label_lower_bound"), view_of(dmatrix, "label_upper_bound")
    if len(lower) == len(upper) == 0 and len(labels) > n_rows:
        raise ValueError(
            "XGBoost takes two columns of labels for two targets. Give the DMatrix its bounds as label_lower_bound= "
            "and label_upper_bound="
        )
    if len(lower) == len(upper) == 0:
        return labels, None
    if not len(lower) == len(upper) == n_rows:
        raise ValueError(f"shapes disagree: {len(lower)} lower bounds and {len(upper)} upper bounds for {n_rows} rows")
    return lower, upper


def rows_of(reader: DataNeeds, dmatrix: xgboost.DMatrix, scores: Any, cluster: Cluster, derived: DerivedData) -> Rows:
    n_rows = dmatrix.num_row()
    labels, upper = _labels_of(reader.bounds, dmatrix, n_rows)
    stored = DatasetFields(n_rows, labels, view_of(dmatrix, "weight"), lambda: view_of_boundaries(dmatrix))
    rows = from_dataset(reader, dmatrix, stored, scores, cluster, derived)
    rows.from_xgboost, rows.upper = True, upper
    return rows


def _are_views(rows: Rows) -> bool:
    """Whether they show any change of the values by themselves. Whatever was computed from a view can be written."""
    borrowed = [rows.scores, rows.labels, rows.weights] if rows.weighted else [rows.scores, rows.labels]
    return not any(array.flags.writeable for array in borrowed)


class LiveRows:
    """`read(dmatrix, scores)` for one reader and one matrix. It reads nothing while the data lies where it did."""

    def __init__(self, rounds: RoundCalls, reader: Description, read: Callable[[Any, Any], Rows]) -> None:
        self._rounds, self._read, self._has_groups = rounds, read, reader.grouping is not None
        self._fields: tuple[bytes, ...] = (b"label", b"weight")
        if reader.bounds is not Bounds.NEVER:
            self._fields += b"label_lower_bound", b"label_upper_bound"
        self._last: Any = (None, None, None, None)

    def __call__(self, dmatrix: xgboost.DMatrix, scores: np.ndarray) -> Rows:
        boundaries = view_of_boundaries(dmatrix).tobytes() if self._has_groups else b""
        storage, attached = (self._rounds.storage(dmatrix, self._fields), boundaries), attached_to(dmatrix) or None
        rows, last_scores, last_storage, last_attached = self._last
        if scores is last_scores and storage == last_storage and attached is last_attached:
            return rows
        rows = self._read(dmatrix, scores)
        # Workers read together, and one could not stay out.
        is_lasting = rows.cluster.size == 1 and _are_views(rows)
        self._last = (rows, scores, storage, attached) if is_lasting else (None, None, None, None)
        return rows
