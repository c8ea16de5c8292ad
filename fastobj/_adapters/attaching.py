"""`attach` and `attached`: per-row columns for either library's dataset."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import xgboost

from .._core import libraries
from .._data.columns import attached_to, keep_with, stored_forms

_Dataset = TypeVar("_Dataset")


def _require_dataset(title: str, value: Any) -> None:
    if libraries.rows_of(value) is None:
        raise TypeError(
            f"{title}: expected an xgboost.DMatrix or a lightgbm.Dataset, got {type(value).__name__}. "
            "Per-row data is not supported on Dask."
        )


def attach(dmatrix: _Dataset, /, **columns: Any) -> _Dataset:
    """Store per-row columns with a DMatrix or a LightGBM Dataset, and return it.

    A custom loss or metric receives them as its positional arguments of the same names, in float32. A column
    that `by=` names may also hold strings, dates or integers of any size. The columns are copied, replace earlier
    ones of those names, and are freed with the matrix.
    """
    _require_dataset("attach", dmatrix)
    copies = {name: stored_forms(values, f"attach: the column {name!r}") for name, values in columns.items()}
    # A LightGBM Dataset does not know its length until training, where it is checked.
    if isinstance(dmatrix, xgboost.DMatrix):
        for name, (column, _) in copies.items():
            if len(column) != dmatrix.num_row():
                raise ValueError(
                    f"attach: the column {name!r} has {len(column)} rows, but the DMatrix has {dmatrix.num_row()}"
                )
    keep_with(dmatrix, copies)
    return dmatrix


def attached(dmatrix: Any, /) -> Mapping[str, np.ndarray]:
    """The columns that `attach` has stored with a DMatrix or a LightGBM Dataset, by name. They are read-only."""
    _require_dataset("attached", dmatrix)
    return MappingProxyType({name: column.view() for name, column in attached_to(dmatrix).items()})
