"""`attach`: per-row columns for either library's dataset."""

from typing import Any, TypeVar

import xgboost

from .._core import libraries
from .._data.arrays import as_columns
from .._data.columns import keep_with

_Dataset = TypeVar("_Dataset")


def attach(dmatrix: _Dataset, /, **columns: Any) -> _Dataset:
    """Store per-row columns with a DMatrix or a LightGBM Dataset, and return it.

    A custom loss or metric receives them as its positional arguments of the same names. They are
    copied as float32, replace earlier columns of those names, and are freed with the matrix.
    """
    if libraries.rows_of(dmatrix) is None:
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
    keep_with(dmatrix, copies)
    return dmatrix
