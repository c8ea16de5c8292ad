"""A data frame on its way to the workers: the columns that losses and metrics read, and where each row must go."""

from collections.abc import Callable
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame

from ..._data.groups import QID, columns_in
from ..attaching import ColumnNeeds
from .workers import WorkerRows, carried_as

# One of XGBoost's steps from a data frame to the workers. It also returns what it has learnt of the features.
Step = Callable[[DataFrame], tuple[Any, Any]]


class WorkerInput:
    def __init__(self, title: str, reads: ColumnNeeds, dataset: DataFrame, qid_col: str | None, n_workers: int) -> None:
        # A ranker's queries travel as XGBoost's own column.
        groups = [name for name in reads.group_columns if not (qid_col and name == QID)]
        self._names = list(dict.fromkeys([*reads.columns, *groups]))
        for name in self._names:
            if name not in dataset.columns:
                raise ValueError(f"{title}: the per-row column {name!r} is missing (found {dataset.columns})")
        self.rows = WorkerRows(title, self._names)

        # A worker would take its part of a group for the whole.
        wanted = [*reads.groups(), *([QID] if qid_col else [])] if n_workers > 1 else []
        keys = [{qid_col if qid_col and name == QID else name for name in columns_in(by)} for by in wanted]
        # Rows that are equal in all of a key's columns are equal in some of them.
        shared = sorted(set.intersection(*keys)) if keys else []
        if keys and not shared:
            raise ValueError(
                f"{title}: each group must lie on one worker, and rows cannot be partitioned by both "
                f"{' and '.join(map(repr, sorted({', '.join(sorted(key)) for key in keys})))}. Group by one column, "
                "or set num_workers=1"
            )
        self.is_partitioned = bool(keys)
        self.dataset = dataset.repartition(n_workers, *(_column(dataset, name) for name in shared)) if keys else dataset

    def selecting(self, choose_columns: Step) -> Step:
        """XGBoost's choice of columns, and ours."""

        def choose(dataset: DataFrame) -> tuple[Any, Any]:
            theirs, features = choose_columns(dataset)
            return [*theirs, *(_column(dataset, name).alias(carried_as(name)) for name in self._names)], features

        return choose

    def delivering(self, prepare: Step) -> Step:
        """XGBoost trains by mapping one function over a frame of its own. Have `self.rows` see them on the way."""

        def prepared(dataset: DataFrame) -> tuple[Any, Any]:
            frame, features = prepare(dataset)
            plain_map = frame.mapInPandas
            frame.mapInPandas = lambda train, **options: plain_map(self.rows.before(train), **options)
            return frame, features

        return prepared


def _column(dataset: DataFrame, name: str) -> Column:
    """By its very name: unquoted, Spark takes a dot for a field of a struct."""
    if name not in dataset.columns:
        return dataset[name]
    column = dataset["`" + name.replace("`", "``") + "`"]
    return vector_to_array(column) if isinstance(dataset.schema[name].dataType, VectorUDT) else column
