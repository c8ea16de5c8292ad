"""Per-row columns, such as a cost or an exposure, that travel with a DMatrix."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import xgboost

from ._arrays import as_columns

_Dataset = TypeVar("_Dataset")
_attached: WeakKeyDictionary[Any, dict[str, np.ndarray]] = WeakKeyDictionary()


def is_lightgbm_dataset(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("lightgbm"), "Dataset", ()))


def is_dataset(value: Any) -> bool:
    return isinstance(value, xgboost.DMatrix) or is_lightgbm_dataset(value)


def attach(dmatrix: _Dataset, /, **columns: Any) -> _Dataset:
    """Store per-row columns with a DMatrix or a LightGBM Dataset, and return it.

    A custom loss or metric receives them as its positional arguments of the same names. They are
    copied as float32, replace earlier columns of those names, and are freed with the matrix.
    """
    if not is_dataset(dmatrix):
        raise TypeError(
            f"attach: expected an xgboost.DMatrix or a lightgbm.Dataset, got {type(dmatrix).__name__}. "
            "Per-row data is not supported on Dask."
        )
    copies = {name: as_columns(values, f"attach: the column {name!r}").copy() for name, values in columns.items()}
    # A LightGBM Dataset does not know its length until training, where it is checked.
    if isinstance(dmatrix, xgboost.DMatrix):
        for name, column in copies.items():
            if len(column) != dmatrix.num_row():
                raise ValueError(
                    f"attach: the column {name!r} has {len(column)} rows, but the DMatrix has {dmatrix.num_row()}"
                )
    _attached[dmatrix] = attached_to(dmatrix) | copies
    return dmatrix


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
