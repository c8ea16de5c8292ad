"""What runs on a Dask worker: its matrices get their attached columns and their whole queries.

XGBoost builds each matrix from a list of parts, and passes over any entry of a part that it does not know. The
function that does so is among the callers of its `train`, and so of any loss or metric.
"""

from weakref import WeakKeyDictionary

import numpy as np
import xgboost

from ..._data import cluster, groups
from ..._data.arrays import as_array, on_the_host
from ..._data.columns import exactly_attached_to
from ..attaching import ColumnNeeds, attach_on_workers
from . import internals
from .internals import Part

# The entry of a part that holds its rows of the attached columns.
COLUMNS = "fastobj_columns"

# For each matrix that has its columns, the names of the groups that are known to be whole.
_completed: WeakKeyDictionary[xgboost.DMatrix, set[groups.By]] = WeakKeyDictionary()


def complete_matrices(reads: ColumnNeeds, in_use: xgboost.DMatrix) -> None:
    """Every worker must call this, with one of its matrices. It does nothing anywhere else, nor anything twice."""
    matrices = internals.matrices_of_worker()
    for dmatrix, parts in matrices if in_use in dict(matrices) else ():
        if dmatrix not in _completed:
            _attach_columns(dmatrix, parts)
        whole = _completed.setdefault(dmatrix, set())
        for name in (name for name in reads.groups() if name not in whole):
            _make_whole(dmatrix, parts, name)
            whole.add(name)


def _in_matrix_order(parts: list[Part], columns: dict[str, list[np.ndarray]]) -> dict[str, np.ndarray]:
    order = slice(None)
    if columns and parts[0].get("qid") is not None:
        order = internals.order_by_query(parts[0]["data"], np.concatenate(_pieces_of_qid(parts)))
    return {name: np.concatenate(pieces)[order] for name, pieces in columns.items()}


def _pieces_of_qid(parts: list[Part]) -> list[np.ndarray]:
    return [as_array(on_the_host(part["qid"]), "qid") for part in parts]


def _attach_columns(dmatrix: xgboost.DMatrix, parts: list[Part]) -> None:
    names = parts[0].get(COLUMNS, ()) if parts else ()
    pieces = {name: [part[COLUMNS][name] for part in parts] for name in names}
    attach_on_workers(dmatrix, _in_matrix_order(parts, pieces))


def _ids_in(dmatrix: xgboost.DMatrix, parts: list[Part], name: str) -> np.ndarray:
    """A column that is missing is left to the loss or metric, which says so."""
    if name != groups.QID or not parts or parts[0].get("qid") is None:
        return exactly_attached_to(dmatrix).get(name, np.empty(0))
    ids = _in_matrix_order(parts, {name: _pieces_of_qid(parts)})[name]
    _join_queries(dmatrix, ids)
    return ids


def _make_whole(dmatrix: xgboost.DMatrix, parts: list[Part], name: groups.By) -> None:
    workers, names = cluster.current(), groups.columns_in(name)
    with workers.failing_together("Dask"):
        columns = [_ids_in(dmatrix, parts, one) for one in names]
        ids = groups.as_tuples(columns) if len(columns) > 1 and all(map(len, columns)) else min(columns, key=len)
        # This also refuses a missing id.
        own = ids[np.unique(groups.as_integers(ids, f"the group {name!r}"), return_index=True)[1]]
    spanning = max([own[:0], *(_in_both(own, others) for others in workers.from_each_other(own))], key=len)
    with workers.failing_together("Dask"):
        if len(spanning):
            raise ValueError(
                f"the group with the {name} {spanning[0]!s} spans workers (as do {len(spanning) - 1} more), and each "
                "would take its part for the whole. Give each group one partition first, as with "
                f'frame.set_index("{names[0]}", drop=False)'
            )


def _in_both(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    if len(own) == 0 or len(others) == 0:
        return own[:0]
    if object in (own.dtype, others.dtype):  # which NumPy would compare pair by pair
        known = set(others.tolist())
        return own[[one in known for one in own.tolist()]]
    return own[np.isin(own, others)]


def _join_queries(dmatrix: xgboost.DMatrix, qid: np.ndarray) -> None:
    """A quantile matrix ends a query at the end of each part."""
    queries = groups.named_by(qid, "the qid")
    if queries.places is not None:
        raise ValueError("the rows of a query lie in partitions that are not neighbours. Sort the data by qid")
    dmatrix.set_group(queries.segments.sizes())
