"""What runs on a Spark worker: the check of its rows, and the columns that XGBoost's matrices do not carry."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import xgboost

from ..._data import cluster, groups
from ..._data.arrays import as_columns
from ..attaching import attach_on_workers
from ..xgboost.steering import XGBoostSteering
from .internals import alias


def carried_as(name: str) -> str:
    """The name of a per-row column on its way to the workers, where it must not be one of XGBoost's."""
    return f"fastobj_{name.encode().hex()}"


def _as_array(column: Any) -> np.ndarray:
    """Spark gives a column of arrays, such as a cost for each class, as one of objects."""
    values = column.to_numpy()
    return np.stack(values) if len(values) and isinstance(values[0], np.ndarray) else values


def _require(is_valid: np.ndarray, values: np.ndarray, what: str, rule: str, first_row: int) -> None:
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        found = "missing" if np.isnan(values[row]) else f"{values[row]!s}"
        raise ValueError(f"the {what} in row {first_row + row} is {found}, and must be {rule}")


class WorkerRows:
    """One worker's rows. It sees them on their way to XGBoost, and later gives each matrix what XGBoost left out."""

    def __init__(self, title: str, columns: list[str]) -> None:
        self._title, self._columns = title, columns
        # By whether they are for validation, and by name, the batches of each column that is held back.
        self._held: dict[bool, dict[str, list[np.ndarray]]] = {False: defaultdict(list), True: defaultdict(list)}

    def before(self, train: Callable[..., Any]) -> Callable[..., Any]:
        """XGBoost's function of a worker's batches, with this before it."""
        return lambda batches: train(self._passed_on(batches))

    def _passed_on(self, batches: Iterable[Any]) -> Iterator[Any]:
        """XGBoost reads all batches before its own first step with the other workers, so ours is in order."""
        with cluster.current().failing_together(self._title):
            n_rows = 0
            for batch in batches:
                yield self._without_ours(self._checked(batch, n_rows))
                n_rows += len(batch)

    def _checked(self, batch: Any, first_row: int) -> Any:
        """XGBoost would refuse these on one worker, and the job might fail with another's lost connection."""
        labels = batch[alias.label] = as_columns(batch[alias.label], "labels")
        _require(np.isfinite(labels), labels, "label", "a finite number", first_row)
        if alias.weight in batch:
            weights = batch[alias.weight] = as_columns(batch[alias.weight], "weights")
            _require(np.isfinite(weights) & (weights >= 0), weights, "weight", "a finite number from 0 up", first_row)
        if alias.valid in batch:
            flags = as_columns(batch[alias.valid], "the validation indicator")
            _require(np.isfinite(flags), flags, "validation indicator", "true or false", first_row)
        return batch

    def _without_ours(self, batch: Any) -> Any:
        names = [*map(carried_as, self._columns)]
        # XGBoost would cut a query in two at the end of each batch, and refuses a weight for each of its rows.
        names += [name for name in (alias.qid, alias.weight) if name in batch and alias.qid in batch]
        is_valid = batch[alias.valid].to_numpy() if alias.valid in batch else np.zeros(len(batch), bool)
        for name in names:
            values = _as_array(batch.pop(name))
            for for_validation, held in self._held.items():
                held[name].append(values[is_valid == for_validation])
        if alias.data not in batch:  # XGBoost looks for it in vain if a batch has no training or no validation rows
            batch[alias.data] = False
        return batch

    def complete_matrix(self, dmatrix: xgboost.DMatrix, *, for_validation: bool) -> None:
        """Only the first call for a matrix does anything."""
        if (held := self._held.pop(for_validation, None)) is None:
            return
        with cluster.current().failing_together(self._title):
            whole = {name: np.concatenate(batches) for name, batches in held.items()}
        attach_on_workers(dmatrix, {name: whole.get(carried_as(name), np.empty(0)) for name in self._columns})
        with cluster.current().failing_together(self._title):
            if len(whole.get(alias.qid, ())):
                _set_queries(dmatrix, whole[alias.qid], whole.get(alias.weight))


def _set_queries(dmatrix: xgboost.DMatrix, qid: np.ndarray, weights: np.ndarray | None) -> None:
    """XGBoost has sorted the rows by their query."""
    sizes = groups.named_by(qid, "the qid").segments.sizes()
    dmatrix.set_group(sizes)
    if weights is not None:
        of_queries = weights[np.cumsum(sizes) - sizes]
        if (differs := weights != np.repeat(of_queries, sizes)).any():
            raise ValueError(f"a weight belongs to a query, but the rows of the qid {qid[differs.argmax()]} differ")
        dmatrix.set_weight(of_queries)


class WorkerSteering(XGBoostSteering):
    """It travels to each worker in one pickle with `rows.before`'s function, so both have the same `rows` there."""

    rows: WorkerRows

    def complete_matrices(self, dtrain: xgboost.DMatrix, evals: Any) -> None:
        for dmatrix in (dtrain, *(dmatrix for dmatrix, _ in evals)):
            self.rows.complete_matrix(dmatrix, for_validation=dmatrix is not dtrain)
