"""Per-row columns, such as a cost or an exposure, that travel with a DMatrix."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .arrays import as_columns

_attached: WeakKeyDictionary[Any, dict[str, np.ndarray]] = WeakKeyDictionary()


def keep_with(dataset: Any, columns: dict[str, np.ndarray]) -> None:
    _attached[dataset] = attached_to(dataset) | columns


def attached_to(dataset: Any) -> dict[str, np.ndarray]:
    return _attached.get(dataset, {})


def names_in(row_data: Any) -> list[str]:
    if isinstance(row_data, np.ndarray):
        return list(row_data.dtype.names or ())
    return list(row_data if isinstance(row_data, Mapping) else getattr(row_data, "columns", ()))


def select(row_data: Any, names: tuple[str, ...], n_rows: int) -> dict[str, np.ndarray]:
    """The named columns of a mapping, a data frame or a structured array."""
    columns = {}
    for name in names:
        if name not in (available := names_in(row_data)):
            raise ValueError(
                f"the per-row column {name!r} is missing (found {available}). Give it with "
                f"fastobj.attach(dmatrix, {name}=...), or as row_data=, a mapping or a data frame"
            )
        columns[name] = as_columns(row_data[name], f"the per-row column {name!r}")
        if len(columns[name]) != n_rows:
            raise ValueError(f"the per-row column {name!r} has {len(columns[name])} rows, but the labels have {n_rows}")
    return columns
