"""A LightGBM Dataset as rows. This module does not import LightGBM, which is an extra."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._data.arrays import read_only
from ..._data.cluster import Cluster
from ..._data.derived import DerivedData
from ..._data.rows import DataNeeds, DatasetFields, Rows, from_dataset
from . import internals


def boundaries_of(dataset: Any) -> np.ndarray | None:
    sizes = dataset.get_group()
    return None if sizes is None else np.append(0, np.cumsum(np.asarray(sizes), dtype=np.int64))


def _as_view(column: Any) -> Any:
    return read_only(column) if type(column) is np.ndarray else column


def storage_of(dataset: Any) -> Callable[[], Any]:
    """LightGBM counts the calls of its setters. The rows that were read keep the arrays, and so their ids."""
    internals.version_of(dataset)  # for its check
    return lambda: (dataset.version, id(dataset.label), id(dataset.weight), id(dataset.group))


def rows_of(reader: DataNeeds, dataset: Any, scores: Any, cluster: Cluster, derived: DerivedData) -> Rows:
    labels, weights = (_as_view(column) for column in (dataset.get_label(), dataset.get_weight()))
    stored = DatasetFields(dataset.num_data(), labels, weights, lambda: boundaries_of(dataset))
    return from_dataset(reader, dataset, stored, scores, cluster, derived)
