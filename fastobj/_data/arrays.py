"""Turns data as users hold it into the float32 arrays that kernels read."""

import math
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np

_ROWS_AS_ONE = 2048


def is_on_gpu(values: Any) -> bool:
    return type(values).__module__.partition(".")[0] == "cudf" or hasattr(values, "__cuda_array_interface__")


def as_array(values: Any, what: str) -> np.ndarray:
    """An array of the data's own type. NumPy's error for data on a GPU names neither the argument nor the cause."""
    if not is_on_gpu(values):
        return np.asarray(values)
    with suppress(TypeError):  # JAX makes the copy itself
        if (array := np.asarray(values)).dtype != object:
            return array
    raise ValueError(
        f"{what} must not be on a GPU, since fastobj computes on the CPU. Copy the data to the host with CuPy's .get() "
        "or cuDF's .to_pandas()"
    )


def on_the_host(values: Any) -> Any:
    """A copy of ids that XGBoost itself takes from a GPU, by cuDF's or CuPy's own method. Anything else stays."""
    if not is_on_gpu(values):
        return values
    return values.to_numpy() if hasattr(values, "to_numpy") else values.get() if hasattr(values, "get") else values


def as_floats(values: Any, what: str) -> np.ndarray:
    """A contiguous, aligned float32 array of the same shape. Clean input is not copied."""
    if type(values) is np.ndarray and values.dtype == np.float32 and values.flags.c_contiguous and values.flags.aligned:
        return values
    values = as_array(values, what) if is_on_gpu(values) else values
    try:
        array = np.asarray(values)
        # Text would be parsed, and dates and complex numbers mangled, in silence.
        if array.dtype.kind not in "biufO" or (array.dtype == object and any(isinstance(v, str) for v in array.flat)):
            raise TypeError(f"got values of type {array.dtype}")
        with np.errstate(over="ignore"):
            array = np.require(array, np.float32, ["C", "A"])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be real numbers with none missing: {error}") from None
    return np.where(values.mask, np.float32("nan"), array) if np.ma.is_masked(values) else array


def as_columns(values: Any, what: str) -> np.ndarray:
    """An array as from `as_floats`, with the shape (n,) or, for two columns or more, (n, K)."""
    array = as_floats(values, what)
    if array.ndim not in (1, 2) or (array.size == 0 and len(array) > 0):
        raise ValueError(f"{what} must have the shape (rows,) or (rows, outputs), got {array.shape}")
    return array.reshape(-1) if array.ndim == 2 and array.shape[1] <= 1 else array


def is_text_or_time(array: np.ndarray) -> bool:
    if array.dtype == object:
        kinds = set(map(type, array.flat))
        return any(issubclass(kind, str | bytes | UUID) or hasattr(kind, "strftime") for kind in kinds)
    return array.dtype.kind in "USTMm"


def as_names(values: Any, what: str) -> np.ndarray:
    """A column that names groups, with the shape (n,) and with no digit lost."""
    array = as_array(values, what)
    # NumPy rounds integers that no one type holds, and makes text of a NaN among strings.
    if isinstance(values, list | tuple) and array.dtype.kind in "fU":
        array = np.array(values, object)
    if array.shape[1:] not in ((), (1,)) or array.ndim == 0:
        raise ValueError(f"{what} must have one value for each row, got the shape {array.shape}")
    return array.reshape(-1)


def numbers_of_classes(classes: np.ndarray, labels: Any) -> np.ndarray:
    """Each label's place among a classifier's sorted classes."""
    labels = as_names(labels, "labels")
    if not (is_known := np.isin(labels, classes)).all():
        row = int(np.argmin(is_known))
        raise ValueError(f"the label {labels[row]!s} in row {row} is not among the classes that the model has learnt")
    return np.searchsorted(classes, labels)


def width(array: np.ndarray) -> int:
    return array.shape[1] if array.ndim == 2 else 1


def shape_of(n_rows: int, n_columns: int) -> tuple[int, ...]:
    return (n_rows,) if n_columns == 1 else (n_rows, n_columns)


def by_output(array: np.ndarray) -> np.ndarray:
    """The array with two dimensions, even for one column."""
    return array.reshape(len(array), width(array))


def ratio(numerator: Any, denominator: Any) -> Any:
    """A quotient that is NaN, without a warning, where there was nothing to average."""
    if isinstance(denominator, float) and 1 <= denominator < math.inf:  # the usual case, which cannot warn
        return numerator / denominator
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(numerator, denominator)


def total_of(values: Any) -> float:
    """Their sum. Between two trees, NumPy takes as long to add one number up as a loop does for a thousand rows."""
    return values.item() if values.size == 1 else float(values.sum())


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def plus_by_output(margins: np.ndarray, amounts: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write C-ordered margins plus an amount for each output, or one for all."""
    amounts, n_whole = amounts.astype(np.float32), len(margins) - len(margins) % _ROWS_AS_ONE
    if amounts.size == 1 or not n_whole:
        return np.add(margins, amounts, out=out)
    # NumPy starts its loop anew for each row, which takes far longer than a few additions.
    repeated = np.tile(amounts, _ROWS_AS_ONE)
    np.add(margins[:n_whole].reshape(-1, repeated.size), repeated, out=out[:n_whole].reshape(-1, repeated.size))
    np.add(margins[n_whole:], amounts, out=out[n_whole:])
    return out
