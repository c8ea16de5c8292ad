"""The steps of a curve of grades, from the highest score down, for a search of the best places to cut it.

A row of weight w and grade y moves the curve up by w (y - lowest), and right by w (highest - y). With two classes that
is the ROC curve. As in a long sort the rows are first dealt into buckets of scores, but only their sums are kept: few
buckets can hold a best cut, and only those need to be sorted.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.tasks import Doubles, Floats, Integers, Kernel, TaskRunner, cuts_of_rows, each_of, is_given, weight_of
from ..scalar import inlined

# Each task has a table of its own for all the buckets.
_TASK_ROWS, _MOST_TASKS = 1 << 17, 32


class GradedRows(NamedTuple):
    """Contiguous columns. The scores are float32 or float64, and the weights may be None."""

    scores: np.ndarray
    grades: np.ndarray
    weights: np.ndarray | None
    lowest: float
    highest: float


class Buckets(NamedTuple):
    """Equal ranges of scores, from `top` down. The first and the last also hold all that lies beyond."""

    top: float
    per_unit: float
    n_buckets: int


@inlined
def _score_of(narrow: Floats, wide: Doubles, row: int) -> float:
    return wide[row] if is_given(wide) else np.float64(narrow[row])


@inlined
def _bucket_of(score: float, top: float, per_unit: float, n_buckets: int) -> int:
    return int(min(max((top - score) * per_unit + 1, 0.0), n_buckets - 1.0))


@Kernel
def _tally(
    first: int,
    last: int,
    work: int,
    cuts: Integers,
    narrow: Floats,
    wide: Doubles,
    weights: Floats,
    top: float,
    per_unit: float,
    n_buckets: int,
    grades: Floats,
    lowest: float,
    highest: float,
    tables: Doubles,
) -> None:
    for task in range(first, last):
        for bucket in range(task * n_buckets, (task + 1) * n_buckets):
            tables[4 * bucket] = tables[4 * bucket + 1] = 0.0
            tables[4 * bucket + 2] = tables[4 * bucket + 3] = -np.inf
        for row in range(cuts[task], cuts[task + 1]):
            score, weight, grade = _score_of(narrow, wide, row), weight_of(weights, row), grades[row]
            if weight > 0:
                entry = 4 * (task * n_buckets + _bucket_of(score, top, per_unit, n_buckets))
                tables[entry] += weight * (highest - grade)
                tables[entry + 1] += weight * (grade - lowest)
                tables[entry + 2] = max(tables[entry + 2], -score)
                tables[entry + 3] = max(tables[entry + 3], score)


@Kernel
def _pick(
    first: int,
    last: int,
    work: int,
    cuts: Integers,
    narrow: Floats,
    wide: Doubles,
    top: float,
    per_unit: float,
    n_buckets: int,
    is_wanted: Integers,
    picked: Integers,
    ends: Integers,
) -> None:
    """Each task lists its rows from its own first place on."""
    for task in range(first, last):
        end = cuts[task]
        for row in range(cuts[task], cuts[task + 1]):
            picked[end] = row
            end += is_wanted[_bucket_of(_score_of(narrow, wide, row), top, per_unit, n_buckets)]
        ends[task] = end


@Kernel
def _hull(first: int, last: int, work: int, x: Doubles, y: Doubles, corners: Integers, count: Integers) -> None:
    n_corners = 0
    for point in range(first, last):
        while n_corners > 1:
            before, middle = corners[n_corners - 2], corners[n_corners - 1]
            if (y[middle] - y[before]) * (x[point] - x[middle]) > (y[point] - y[middle]) * (x[middle] - x[before]):
                break
            n_corners -= 1
        corners[n_corners] = point
        n_corners += 1
    count[0] = n_corners


def _tasks_and_scores(rows: GradedRows) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    scores = rows.scores
    cuts = cuts_of_rows(len(scores), min(len(scores) // _TASK_ROWS + 2, _MOST_TASKS))
    return (cuts, None, scores) if scores.dtype == np.float64 else (cuts, scores, None)


def tally(runner: TaskRunner, rows: GradedRows, buckets: Buckets) -> tuple[np.ndarray, np.ndarray]:
    """For each bucket, its step right and up; and its lowest score negated, and its highest. No weight is no row."""
    cuts, *scores = _tasks_and_scores(rows)
    shape = len(cuts) - 1, buckets.n_buckets, 4
    tables = runner.buffer("buckets", shape[0] * shape[1] * 4, np.float64).reshape(shape)
    grades = rows.grades, rows.lowest, rows.highest
    runner.run(_tally, each_of(cuts), cuts, *scores, rows.weights, *buckets, *grades, tables)
    with np.errstate(all="ignore"):  # whole tables are quicker to go through, though half of each result is unwanted
        return tables.sum(axis=0)[:, :2], tables.max(axis=0, initial=-np.inf)[:, 2:]


def rows_in(runner: TaskRunner, rows: GradedRows, buckets: Buckets, wanted: np.ndarray) -> np.ndarray:
    """The numbers of the rows in the wanted buckets."""
    cuts, *scores = _tasks_and_scores(rows)
    is_wanted, ends = np.bincount(wanted, minlength=buckets.n_buckets), np.empty(len(cuts) - 1, np.int64)
    picked = runner.buffer("picked", len(rows.scores), np.int64)
    runner.run(_pick, each_of(cuts), cuts, *scores, *buckets, is_wanted, picked, ends)
    return np.concatenate([picked[:0], *(picked[start:end] for start, end in zip(cuts, ends, strict=False))])


def upper_hull(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The numbers of the points at which the least concave curve above them all bends. Neither x nor y may fall."""
    corners, count = np.empty(len(x), np.int64), np.zeros(1, np.int64)
    TaskRunner().run(_hull, np.array([0, len(x)], np.int64), x, y, corners, count)
    return corners[: count[0]]
