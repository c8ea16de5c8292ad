"""A DMatrix as rows."""

from typing import Any

import xgboost

from ..._data.cluster import Cluster
from ..._data.columns import attached_to
from ..._data.rows import Reader, Rows, assemble, unflatten
from .c_api import view_of


def rows_of(reader: Reader, dmatrix: xgboost.DMatrix, scores: Any, cluster: Cluster) -> Rows:
    labels, weights = unflatten(dmatrix, dmatrix.num_row(), view_of(dmatrix, "label"), view_of(dmatrix, "weight"))
    rows = assemble(reader, labels, scores, weights, attached_to(dmatrix), cluster)
    rows.from_xgboost = True
    return rows
