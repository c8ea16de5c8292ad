"""`attach` and `attached`: per-row columns for either library's dataset."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import xgboost

from .. import _libraries
from .._data import cluster
from .._data.columns import column_of, keep_with, names_in, shown_to_users, stored_forms
from .._data.groups import By, columns_in
from .._losses.base import Loss
from .._model.description import describe
from .._model.public_paths import public
from ..metrics._base import Metric

_Dataset = TypeVar("_Dataset")


def _is_on_dask(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("xgboost.dask"), "DaskDMatrix", ()))


def _require_dataset(title: str, value: Any) -> None:
    if _libraries.rows_of(value) is None:
        hint = ". Its columns are on the workers" if _is_on_dask(value) else ""
        raise TypeError(f"{title}: expected an xgboost.DMatrix or a lightgbm.Dataset, got {type(value).__name__}{hint}")


@public
def attach(dmatrix: _Dataset, /, **columns: Any) -> _Dataset:
    """Store per-row columns with a DMatrix, a DaskDMatrix or a LightGBM Dataset, and return it.

    A custom loss or metric receives them as its positional arguments of the same names, in float32. A column that
    `by=` names, or that a function from `make_metric` takes, may also hold strings, dates or integers of any size.
    The columns are copied, replace earlier ones of those names, and are freed with the matrix.

    On Dask each is an array or a series with the partitions of the features.
    """
    if _is_on_dask(dmatrix):
        return importlib.import_module(".dask.columns", __package__).attach(dmatrix, columns)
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


def attach_on_workers(dmatrix: xgboost.DMatrix, columns: dict[str, np.ndarray]) -> None:
    """Every worker must call this. One with no rows learns the columns' names and widths from the others."""
    workers = cluster.current()
    for others in workers.from_each_other({name: column[:0] for name, column in columns.items() if len(column)}):
        columns = columns | others if dmatrix.num_row() == 0 else columns
    with workers.failing_together("per-row data"):
        attach(dmatrix, **columns)


@public
def attached(dmatrix: Any, /) -> Mapping[str, np.ndarray]:
    """The columns that `attach` has stored with a DMatrix or a LightGBM Dataset, by name. They are read-only.

    Each is float32, unless it holds text, dates, or numbers so large that neighbours would become one.
    """
    _require_dataset("attached", dmatrix)
    return MappingProxyType({name: column.view() for name, column in shown_to_users(dmatrix).items()})


class ColumnNeeds:
    """What the losses and metrics of one training read beside the labels. Anything that is not ours is passed over."""

    def __init__(self, readers: Iterable[Any]) -> None:
        self._descriptions = [describe(reader) for reader in readers if isinstance(reader, Loss | Metric)]

    @property
    def columns(self) -> list[str]:
        """The names of the per-row columns."""
        return list(dict.fromkeys(name for description in self._descriptions for name in description.all_columns))

    def groups(self, *, only_queries: bool = False) -> list[By]:
        """What names each grouping."""
        groupings = [description.grouping for description in self._descriptions if description.grouping]
        return list(dict.fromkeys(by for one in groupings if one.are_queries or not only_queries for by in one.keys))

    @property
    def group_columns(self) -> list[str]:
        return [name for by in self.groups() for name in columns_in(by)]

    def attach(self, dataset: _Dataset, table: Any) -> _Dataset:
        """Attach those of them that the table has. Its other columns may hold anything."""
        present = [name for name in (*self.columns, *self.group_columns) if name in names_in(table)]
        return attach(dataset, **{name: column_of(table, name) for name in present})
