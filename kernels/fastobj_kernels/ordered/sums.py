"""Weighted sums within segments, which need no sort: means, correlations, and the losses of whole groups."""

from typing import Any, NamedTuple

import numpy as np

from ..deferred import intrinsic
from ..loops.blocks import add_in_any_order
from ..math.lane import Lane
from ..runtime.memory import doubles_at
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, TaskRunner, VectorWeights, is_given, weight_of
from ..scalar import exp, inlined, log
from .segments import Segments


@intrinsic
def add(typing: Any, total: Any, term: Any) -> Any:
    """The step of a sum that may run in several lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return add_in_any_order(Lane(builder, values[0]), Lane(builder, values[1])).value

    return total(total, total), emit


@inlined
def _heaviest(weights: Floats, start: int, stop: int) -> int:
    """Measured from this row, a constant's deviations are exactly 0, and few digits cancel however far the mean is."""
    found = start
    if is_given(weights):
        for row in range(start, stop):
            found = row if weights[row] > weights[found] else found
    return found


@inlined
def _did_single(
    start: int, stop: int, weights: Floats, grad: Floats, hess: Floats, totals: Doubles, index: int
) -> bool:
    """A group of one row has no loss, and is not worth starting a vector loop for."""
    if stop - start != 1:
        return False
    if is_given(grad):
        grad[start] = hess[start] = 0.0
    else:
        totals[2 * index], totals[2 * index + 1] = weight_of(weights, start), 0.0
    return True


class Moments(NamedTuple):
    """For each segment its weight, two means, and the weighted sums of products of the deviations from them."""

    weight: np.ndarray
    mean_score: np.ndarray
    mean_label: np.ndarray
    score_score: np.ndarray
    score_label: np.ndarray
    label_label: np.ndarray


_N_MOMENTS = len(Moments._fields)


@Kernel
def _moments(
    first: int,
    last: int,
    work: int,
    starts: Integers,
    scores: Floats,
    labels: Floats,
    weights: VectorWeights,
    out: Doubles,
) -> None:
    for segment in range(first, last):
        start, stop = starts[segment], starts[segment + 1]
        weight = mean_s = mean_y = ss = sy = yy = 0.0
        if stop > start:
            origin = _heaviest(weights, start, stop)
            origin_s, origin_y = np.float64(scores[origin]), np.float64(labels[origin])
            sum_s = sum_y = 0.0
            for row in range(start, stop):
                w, s, y = weight_of(weights, row), scores[row] - origin_s, labels[row] - origin_y
                weight, sum_s, sum_y = add(weight, w), add(sum_s, w * s), add(sum_y, w * y)
                ss, sy, yy = add(ss, w * s * s), add(sy, w * s * y), add(yy, w * y * y)
            if weight > 0:
                shift_s, shift_y = sum_s / weight, sum_y / weight
                mean_s, mean_y = origin_s + shift_s, origin_y + shift_y
                ss, sy, yy = ss - sum_s * shift_s, sy - sum_s * shift_y, yy - sum_y * shift_y
        for index, value in enumerate((weight, mean_s, mean_y, ss, sy, yy)):
            out[_N_MOMENTS * segment + index] = value


def moments(runner: TaskRunner, segments: Segments, scores: np.ndarray, labels: np.ndarray, weights: Any) -> Moments:
    out = runner.buffer("moments", _N_MOMENTS * len(segments), np.float64)
    runner.run(_moments, segments.cuts, segments.starts, scores, labels, weights, out)
    return Moments(*out.reshape(-1, _N_MOMENTS).T)


# The two kernels below write the gradient and Hessian or, if those are None, each segment's weight and weighted loss.


@Kernel
def centred_squares(
    first: int,
    last: int,
    work: int,
    starts: Integers,
    margins: Floats,
    labels: Floats,
    weights: VectorWeights,
    grad: Floats,
    hess: Floats,
    totals: Doubles,
) -> None:
    """The sum of w (r - mean r)² / 2 over a segment, where r = m - y."""
    for segment in range(first, last):
        start, stop = starts[segment], starts[segment + 1]
        if _did_single(start, stop, weights, grad, hess, totals, segment):
            continue
        weight = mean = squares = 0.0
        for row in range(start, stop):
            w = weight_of(weights, row)
            weight, mean = add(weight, w), add(mean, w * (np.float64(margins[row]) - labels[row]))
        inverse = 1 / weight if weight > 0 else 0.0
        mean *= inverse
        if is_given(grad):
            for row in range(start, stop):
                w, deviation = weight_of(weights, row), np.float64(margins[row]) - labels[row] - mean
                grad[row] = w * deviation if w < weight else 0.0
                hess[row] = w * (weight - w) * inverse
        else:
            for row in range(start, stop):
                deviation = np.float64(margins[row]) - labels[row] - mean
                squares = add(squares, weight_of(weights, row) * deviation * deviation)
            totals[2 * segment], totals[2 * segment + 1] = weight, squares / 2


@Kernel
def softmax(
    first: int,
    last: int,
    work: int,
    starts: Integers,
    margins: Floats,
    labels: Floats,
    weights: VectorWeights,
    grad: Floats,
    hess: Floats,
    totals: Doubles,
) -> None:
    """The sum of -w y ln p over a segment, whose weight is its rows' mean. `work` has a float64 for each row.

    The exponentials of a whole task are taken in one loop, which is long enough to vectorise.
    """
    odds, origin = doubles_at(work), starts[first]
    for segment in range(first, last):
        start, stop = starts[segment], starts[segment + 1]
        if _did_single(start, stop, weights, grad, hess, totals, segment):
            odds[start - origin] = 0.0
            continue
        highest, weight, surprise = -np.inf, 0.0, 0.0
        for row in range(start, stop):
            highest = max(highest, margins[row])
        for row in range(start, stop):
            odds[row - origin] = margins[row] - highest
        if not is_given(grad):
            for row in range(start, stop):
                w = weight_of(weights, row)
                weight, surprise = add(weight, w), add(surprise, -w * labels[row] * odds[row - origin])
            totals[2 * segment], totals[2 * segment + 1] = weight / max(stop - start, 1), surprise
    for index in range(starts[last] - origin):
        odds[index] = exp(max(odds[index], -700.0))
    for segment in range(first, last):
        start, stop = starts[segment], starts[segment + 1]
        if stop - start <= 1:
            continue
        total = chosen = 0.0
        for row in range(start, stop):
            total, chosen = add(total, odds[row - origin]), add(chosen, weight_of(weights, row) * labels[row])
        if is_given(grad):
            inverse = 1 / total
            for row in range(start, stop):
                # A share too small for float32 would make slow subnormals.
                share = odds[row - origin] * inverse if odds[row - origin] > 1e-30 else 0.0
                grad[row] = chosen * share - weight_of(weights, row) * labels[row]
                hess[row] = chosen * share * (1 - share)
        else:
            totals[2 * segment + 1] += chosen * log(total)
