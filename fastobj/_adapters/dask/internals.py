"""Every private name of `xgboost.dask` that fastobj reads, and each variable of its frames, checked when read."""

import sys
from typing import Any

import numpy as np
import xgboost

from ..caller import Stack
from ..xgboost import versions
from ..xgboost.internals import XGBOOST

# What a matrix is built from: a partition of the features under "data", and the same of the labels and so on.
Part = dict[str, Any]


def matrices_of_worker() -> list[tuple[xgboost.DMatrix, list[Part]]]:
    """On a worker, the matrices of the training among the callers, each with its parts. Elsewhere there are none."""
    if "xgboost.dask" not in sys.modules:
        return []
    stack = Stack(XGBOOST, sys._getframe(1))
    if (worker := stack.find(lambda frame: frame.f_globals["__name__"].startswith("xgboost.dask"))) is None:
        return []
    matrices = [worker["Xy"], *(dmatrix for dmatrix, _ in worker["evals"])]
    parts = [XGBOOST.checked(one, "a worker's matrix")["parts"] or [] for one in (worker["train_ref"], *worker["refs"])]
    return [*zip(matrices, parts, strict=True)]


def order_by_query(features: Any, qid: np.ndarray) -> Any:
    """The order in which XGBoost puts a worker's rows. On the host its sort is not stable, so it is asked for that."""
    if not versions.SORTS_BY_QUERY_ON_DASK:
        return slice(None)
    module = XGBOOST.attribute(sys.modules["xgboost.dask"], "data")
    sort = XGBOOST.attribute(module, "sort_data_by_qid")
    if XGBOOST.attribute(module, "is_on_cuda")(features):  # CuPy's sort is
        return np.argsort(qid, kind="stable")
    return sort(data=[np.arange(len(qid))[:, None]], qid=[qid])["data"][0].ravel()


def layout_of(dmatrix: Any) -> tuple[dict[str, list[Any]], dict[Any, int]]:
    """A `DaskDMatrix`'s futures of parts by worker, and each part's place by its key. Changes to them reach it."""
    return XGBOOST.attribute(dmatrix, "worker_map"), XGBOOST.attribute(dmatrix, "partition_order")
