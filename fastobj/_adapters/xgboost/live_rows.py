"""Spares a round the reading of a matrix whose data lies where it did in the last."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from ..._data.columns import attached_to
from ..._data.rows import Bounds, Rows
from ..._model.description import Description
from .c_api import RoundCalls, view_of_boundaries


def _are_views(rows: Rows) -> bool:
    """Whether they show any change of the values by themselves. Whatever was computed from a view can be written."""
    borrowed = [rows.scores, rows.labels, rows.weights] if rows.weighted else [rows.scores, rows.labels]
    return not any(array.flags.writeable for array in borrowed)


class LiveRows:
    """`read(dmatrix, scores)`, for one loss or metric and one matrix."""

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
