"""A LightGBM Dataset as rows. This module does not import LightGBM, which is an extra."""

from typing import Any

from ..._data.cluster import Cluster
from ..._data.columns import attached_to
from ..._data.rows import Reader, Rows, assemble, unflatten


def rows_of(reader: Reader, dataset: Any, scores: Any, cluster: Cluster) -> Rows:
    labels, weights = unflatten(dataset, dataset.num_data(), dataset.get_label(), dataset.get_weight())
    return assemble(reader, labels, scores, weights, attached_to(dataset), cluster)
