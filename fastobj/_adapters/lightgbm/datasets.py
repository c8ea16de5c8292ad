"""A LightGBM Dataset as rows. This module does not import LightGBM, which is an extra."""

from typing import Any

import numpy as np

from ..._data.cluster import Cluster
from ..._data.derived import DerivedData
from ..._data.rows import DataNeeds, DatasetFields, Rows, from_dataset


def boundaries_of(dataset: Any) -> np.ndarray | None:
    sizes = dataset.get_group()
    return None if sizes is None else np.append(0, np.cumsum(np.asarray(sizes), dtype=np.int64))


def rows_of(reader: DataNeeds, dataset: Any, scores: Any, cluster: Cluster, derived: DerivedData) -> Rows:
    stored = DatasetFields(
        dataset.num_data(), dataset.get_label(), dataset.get_weight(), lambda: boundaries_of(dataset)
    )
    return from_dataset(reader, dataset, stored, scores, cluster, derived)
