"""A DMatrix as rows."""

from collections.abc import Callable
from typing import Any

import xgboost

from ..._data.cluster import Cluster
from ..._data.derived import DerivedData
from ..._data.rows import Bounds, DataNeeds, DatasetFields, Rows, from_dataset
from ..._model.description import Description
from .c_api import places_of, view_of, view_of_boundaries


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


def storage_of(dmatrix: xgboost.DMatrix, reader: Description) -> Callable[[], Any]:
    fields: tuple[bytes, ...] = (b"label", b"weight")
    if reader.bounds is not Bounds.NEVER:
        fields += b"label_lower_bound", b"label_upper_bound"
    get_places = places_of(dmatrix, fields)
    return get_places if reader.grouping is None else lambda: (get_places(), view_of_boundaries(dmatrix).tobytes())
