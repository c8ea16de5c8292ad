"""A dataset's rows, round after round. They are read again only if its data has moved."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.columns import attached_to
from .._data.rows import Rows
from .._model.description import Description
from .._passes.reading import read_dataset
from .model import Model


def _are_views(rows: Rows) -> bool:
    """Whether they show any change of the values by themselves. Whatever was computed from a view can be written."""
    borrowed = [rows.scores, rows.labels, rows.weights] if rows.weighted else [rows.scores, rows.labels]
    return not any(array.flags.writeable for array in borrowed)


class LiveRows:
    """`read_dataset` for one reader and one dataset. While nothing but values has changed it gives the same object.

    So whatever was prepared for that object serves again.
    """

    def __init__(self, model: Model, reader: Description, dataset: Any) -> None:
        self._reader, self._dataset = reader, dataset
        self._get_storage: Callable[[], Any] = model.storage_of(dataset, reader)
        self._last: Any = (None, None, None, None)

    def at(self, scores: np.ndarray) -> Rows:
        storage, attached = self._get_storage(), attached_to(self._dataset) or None
        rows, last_scores, last_storage, last_attached = self._last
        if scores is last_scores and storage == last_storage and attached is last_attached:
            return rows
        rows = read_dataset(self._reader, self._dataset, scores)
        # Workers read together, and one could not stay out.
        is_lasting = rows.cluster.size == 1 and _are_views(rows)
        self._last = (rows, scores, storage, attached) if is_lasting else (None, None, None, None)
        return rows
