"""Labels and scores that float32 would change, for a metric that is called on arrays.

Kernels read only float32. So a metric gets such values in two parts, as ranks, or measured from a nearby origin.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .groups import numbers_of
from .rows import Rows, Unrounded

_BITS_OF_ONE = np.float32(1).view(np.int32)


def _in_float64(given: Any, rounded: np.ndarray) -> np.ndarray | None:
    """The values in float64, or None if rounding has changed nothing."""
    values = np.asarray(given)
    if np.can_cast(values.dtype, np.float32):
        return None
    if np.ma.is_masked(given):
        values = np.where(given.mask, np.nan, values)
    values = values.reshape(rounded.shape) if values.ndim else np.broadcast_to(values, rounded.shape)
    # Nearly always the first rows settle it.
    is_same = (values[:256] == rounded[:256]).all() and (values == rounded).all()
    return None if is_same else values.astype(np.float64, copy=False)


def of(rows: Rows, labels: Any, scores: Any = None) -> Unrounded | None:
    """From the arguments that the rows were read from. None if float32 holds them."""
    rounded = rows.labels if rows.upper is None else np.column_stack([rows.labels, rows.upper])
    wide_labels, wide_scores = _in_float64(labels, rounded), None
    if scores is not None:
        wide_scores = _in_float64(scores, rows.scores)
    if wide_labels is None and wide_scores is None:
        return None
    return Unrounded(
        rows.scores if wide_scores is None else wide_scores, rounded if wide_labels is None else wide_labels
    )


def holding(rows: Rows, scores: np.ndarray, labels: np.ndarray) -> Rows:
    """The same rows with these values."""
    with np.errstate(over="ignore"):
        narrow_scores, narrow_labels = (np.ascontiguousarray(values, np.float32) for values in (scores, labels))
    return replace(rows, scores=narrow_scores, labels=narrow_labels, unrounded=Unrounded(scores, labels))


def remainder(values: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """What rounding took off. The two float32 parts together have 48 bits."""
    with np.errstate(invalid="ignore"):
        return np.subtract(values, rounded, out=np.empty(rounded.shape, np.float32), casting="same_kind")


def centred(values: np.ndarray, rows: Rows) -> np.ndarray:
    """Less the value in one row of the same group."""
    if rows.groups is None:
        return np.subtract(values, values[:1], dtype=np.float64)
    numbers, origins = numbers_of(rows.groups), np.empty((len(rows.groups.segments), *values.shape[1:]))
    origins[numbers] = values
    return values - origins[numbers]


def ranks(values: np.ndarray) -> np.ndarray:
    """Float32 numbers with the same order and the same ties. For float64 they are neighbours, from 1 up."""
    if values.dtype == np.float32:
        return values
    places = np.unique(values, return_inverse=True)[1].reshape(values.shape)
    return (places.astype(np.int32) + _BITS_OF_ONE).view(np.float32)
