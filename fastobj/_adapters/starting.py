"""The start value beside margins of the user's own. Without one, a model's totals stay off for many rounds."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.description import describe
from .._data.arrays import as_columns
from .._losses.base import Loss


def start_beside(loss: Loss, dataset: Any, margins: np.ndarray, name: str, order: Any) -> np.ndarray:
    """The best constant on top of them. `name` is the library's word for them, and `order` that of their cells."""
    own = describe(loss)
    rows = own.rows_in(dataset)
    n_outputs = own.outputs.count(own.title, rows)
    if own.is_start_given:  # which is one for a model that has no other margins
        return np.zeros(n_outputs)
    with rows.cluster.failing_together(own.title):
        if np.size(margins) != len(rows.labels) * n_outputs:
            raise ValueError(
                f"{name} has {np.size(margins)} values, for {len(rows.labels)} rows of {n_outputs} output(s)"
            )
    offset = rows.with_offset(as_columns(np.reshape(margins, (-1, n_outputs), order=order), f"{loss}: {name}"))
    shifted = describe(loss if own.offset else loss.with_offset(name))
    return shifted.intercept(replace(rows, offset=offset, defers_offset=False))
