"""Sums along the curve that rows trace when they are taken from the highest score down.

A row of weight w and label y moves the curve up by w y, and right by w, or on a ROC curve by w (1 - y). Tied rows make
one straight step. A term is a function of a step from (x0, y0) to (x1, y1), of the curve's end (x, y), and of a
parameter. It gives two numbers, which are summed over the steps.
"""

from typing import Any, NamedTuple

import numpy as np

from ..deferred import once
from ..runtime.memory import after
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, TaskRunner, weight_of
from ..scalar import Formula, inlined
from . import sorting
from .arranging import Arrangement
from .segments import Segments
from .sorting import are_tied, row_of, sorted_items
from .sums import add


@inlined
def area(x0: float, y0: float, x1: float, y1: float, x: float, y: float, parameter: float) -> tuple[float, float]:
    """Twice the areas below and above the curve, neither of which loses digits when it is small."""
    return (x1 - x0) * (y0 + y1), (y1 - y0) * (x0 + x1)


@inlined
def precision(x0: float, y0: float, x1: float, y1: float, x: float, y: float, parameter: float) -> tuple[float, float]:
    return (y1 - y0) * y1 / (x1 + y1) if y1 > y0 else 0.0, 0.0


@inlined
def gap(x0: float, y0: float, x1: float, y1: float, x: float, y: float, parameter: float) -> tuple[float, float]:
    """The distance between the two rates, times x y."""
    return abs(y1 * x - x1 * y), 0.0


@inlined
def captured(x0: float, y0: float, x1: float, y1: float, x: float, y: float, top: float) -> tuple[float, float]:
    """The part of the step's rise that lies left of `top` x."""
    edge = top * x
    return 0.0 if x0 >= edge else y1 - y0 if x1 <= edge else (y1 - y0) * (edge - x0) / (x1 - x0), 0.0


@inlined
def rank_moments(x0: float, y0: float, x1: float, y1: float, x: float, y: float, _: float) -> tuple[float, float]:
    """With r twice the step's centred mid-rank, the weighted sums of r times the label and of r squared."""
    rank = x - x0 - x1
    return (y1 - y0) * rank, (x1 - x0) * rank * rank


@Kernel
def _extents(
    first: int, last: int, work: int, starts: Integers, labels: Floats, weights: Floats, is_roc: float, ends: Doubles
) -> None:
    for segment in range(first, last):
        x = y = 0.0
        for row in range(starts[segment], starts[segment + 1]):
            weight = weight_of(weights, row)
            x, y = add(x, weight * (1 - is_roc * labels[row])), add(y, weight * labels[row])
        ends[2 * segment], ends[2 * segment + 1] = x, y


@inlined
def _step_of_row(item: int, start: int, labels: Floats, weights: Floats, is_roc: float) -> tuple[float, float]:
    row = start + row_of(item)
    weight = weight_of(weights, row)
    return weight * (1 - is_roc * labels[row]), weight * labels[row]


@once
def walker(term: Formula, largest: bool, step: Formula) -> Formula:
    """The two sums over sorted items, from the point (x0, y0) on. `step(item, *source)` is how an item moves it."""

    @inlined
    def walk(
        items: Integers, n_rows: int, x0: float, y0: float, x: float, y: float, parameter: float, source: Any
    ) -> tuple[float, float]:
        x1, y1, first_sum, second_sum = x0, y0, 0.0, 0.0
        for place in range(n_rows):
            right, up = step(items[place], *source)
            x1, y1 = x1 + right, y1 + up
            if place + 1 == n_rows or not are_tied(items[place], items[place + 1]):
                first_term, second_term = term(x0, y0, x1, y1, x, y, parameter)
                first_sum = max(first_sum, first_term) if largest else first_sum + first_term
                x0, y0, second_sum = x1, y1, second_sum + second_term
        return first_sum, second_sum

    return walk


@once
def _tracing(term: Formula, largest: bool) -> Kernel:
    walk = walker(term, largest, _step_of_row)

    def trace(
        first: int,
        last: int,
        work: int,
        sort: int,
        starts: Integers,
        scores: Floats,
        labels: Floats,
        weights: Floats,
        is_roc: float,
        parameter: float,
        is_one_curve: int,
        corners: Doubles,
        n_segments: int,
        sums: Doubles,
    ) -> None:
        """`corners` has each segment's extent. If they make one curve, it has where each starts, and then the end."""
        for segment in range(first, last):
            start, n_rows = starts[segment], starts[segment + 1] - starts[segment]
            items = sorted_items(sort, after(scores, start), n_rows, work)
            x0, y0 = (corners[2 * segment], corners[2 * segment + 1]) if is_one_curve else (0.0, 0.0)
            end = n_segments if is_one_curve else segment
            sums[2 * segment], sums[2 * segment + 1] = walk(
                items,
                n_rows,
                x0,
                y0,
                corners[2 * end],
                corners[2 * end + 1],
                parameter,
                (start, labels, weights, is_roc),
            )

    return Kernel(trace)


class Curve(NamedTuple):
    """What to sum."""

    term: Formula
    is_roc: bool = False
    parameter: float = 0.0
    # Whether to keep the largest of the term's first numbers, in place of their sum.
    largest: bool = False
    # Whether the order of the rows matters only where the curve crosses `parameter` x.
    has_one_cut: bool = False


class CurveSums(NamedTuple):
    """Each has a number for every curve."""

    first: np.ndarray
    second: np.ndarray
    x: np.ndarray
    y: np.ndarray


def _corners(
    runner: TaskRunner, segments: Segments, labels: np.ndarray, weights: Any, is_roc: bool, is_one_curve: bool
) -> np.ndarray:
    extents = runner.buffer("extents", 2 * len(segments), np.float64).reshape(-1, 2)
    runner.run(_extents, segments.cuts, segments.starts, labels, weights, is_roc, extents)
    if not is_one_curve:
        return extents
    corners = np.zeros((len(segments) + 1, 2))
    np.add.accumulate(extents, out=corners[1:])
    return corners


def trace(
    runner: TaskRunner, curve: Curve, by: Arrangement, is_one_curve: bool, scores: Any, labels: Any, weights: Any
) -> CurveSums:
    """A curve for each segment, or one through all of them if they are buckets. It is good until the next."""
    segments = by.segments
    scores, labels = by.arranged(runner, scores, "scores"), by.arranged(runner, labels, "labels")
    weights = by.arranged(runner, weights, "weights")
    corners = _corners(runner, segments, labels, weights, curve.is_roc, is_one_curve)
    sums = runner.buffer("sums", 2 * len(segments), np.float64).reshape(-1, 2)
    runner.run(
        _tracing(curve.term, curve.largest), segments.cuts, sorting.sorter(), segments.starts, scores, labels, weights,
        curve.is_roc, curve.parameter, is_one_curve, corners, len(segments), sums,
        work_bytes=sorting.work_bytes(segments.longest),
    )  # fmt: skip
    return joined(curve, corners, sums) if is_one_curve else CurveSums(*sums.T, *corners.T)


def joined(curve: Curve, corners: np.ndarray, sums: np.ndarray) -> CurveSums:
    """The one curve that runs through these segments."""
    first, second = (sums.max(axis=0) if curve.largest else sums.sum(axis=0))[:, None]
    return CurveSums(first, second, *corners[-1:].T)


@Kernel
def _rank(
    first: int,
    last: int,
    work: int,
    sort: int,
    starts: Integers,
    values: Floats,
    weights: Floats,
    is_one_curve: int,
    corners: Doubles,
    n_segments: int,
    ranks: Floats,
    squares: Doubles,
) -> None:
    for segment in range(first, last):
        start, n_rows = starts[segment], starts[segment + 1] - starts[segment]
        items = sorted_items(sort, after(values, start), n_rows, work)
        x0 = x1 = corners[2 * segment] if is_one_curve else 0.0
        x = corners[2 * (n_segments if is_one_curve else segment)]
        first_tied, total = 0, 0.0
        for place in range(n_rows):
            x1 += weight_of(weights, start + row_of(items[place]))
            if place + 1 == n_rows or not are_tied(items[place], items[place + 1]):
                rank = (x - x0 - x1) / x if x > 0 else 0.0
                for tied in range(first_tied, place + 1):
                    ranks[start + row_of(items[tied])] = rank
                x0, first_tied, total = x1, place + 1, total + (x1 - x0) * rank * rank
        squares[segment] = total


def mid_ranks(
    runner: TaskRunner, by: Arrangement, is_one_curve: bool, values: np.ndarray, weights: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weighted mid-rank on a scale from -1 to 1, and each curve's weighted sum of their squares."""
    segments = by.segments
    ranks, squares = np.empty(len(values), np.float32), np.empty(len(segments))
    values, weights = by.arranged(runner, values, "labels"), by.arranged(runner, weights, "weights")
    corners = _corners(runner, segments, values, weights, False, is_one_curve)
    with by.writing(runner, [ranks]) as staged:
        runner.run(
            _rank, segments.cuts, sorting.sorter(), segments.starts, values, weights, is_one_curve, corners,
            len(segments), *staged, squares, work_bytes=sorting.work_bytes(segments.longest),
        )  # fmt: skip
    return ranks, squares.sum(keepdims=True) if is_one_curve else squares
