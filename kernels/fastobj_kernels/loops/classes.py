"""Loops over rows of K classes.

Each sees a tile with a plane per class, `pitch` floats apart, so every inner loop runs across rows. They
read the columns (scores, y, weight), and keep what they know of each row in work planes.
"""

from collections.abc import Iterable
from typing import Any

from ..deferred import once
from ..formulas.binary import HESSIAN_FLOOR
from ..formulas.multiclass import cross_entropy_emphasis
from ..formulas.scores import EPSILON
from ..runtime.compiler import Loop, compile_loop
from ..runtime.memory import floats_at
from ..scalar import (
    HUGE,
    ONE,
    ZERO,
    Formula,
    at_least,
    at_most,
    finite_log1p,
    inlined,
    log,
    multiply_add,
    rint,
    saturating_exp,
    single,
    to_single,
)
from .blocks import accumulate, deposit, planes, take
from .elementwise import HEADER_SIZE, LABELS, SCORES, SHARED_COLUMNS, WEIGHTS
from .hints import interleave_loops_above

# After the header, the table has what `parameters` lists.
_CLASS_WEIGHTS = HEADER_SIZE + 4
# How far from 1 a row of probabilities may add up to.
TOTAL_TOLERANCE = single(0.01)
# Rows take turns among copies of a small confusion matrix, or each addition to a cell would wait for the last.
_SMALL_MATRIX_COPIES, _SMALL_MATRIX_CLASSES = 8, 16


def parameters(
    class_weights: Iterable[float], gamma: float = 0, smoothing: float = 0, factor: float = 1, least: float = 0
) -> list[float]:
    """Those of `gradient_loop` and `value_loop`. The last two shape the Hessian."""
    return [gamma, smoothing, factor, least, *class_weights]


@inlined
def _plane(address: int, index: int, pitch: int) -> Any:
    return floats_at(address + 4 * pitch * index)


@inlined
def is_sound(y: float, weight: float, n_classes: int) -> bool:
    """Whether the label is one of the classes, and the weight finite and not negative."""
    return (y == rint(y)) & (y >= ZERO) & (y < to_single(n_classes)) & (weight >= ZERO) & (weight * ZERO == ZERO)


@inlined
def _scan(margins: int, labels: Any, top: Any, own: Any, n_rows: int, n_classes: int, pitch: int, strict: bool) -> None:
    """Fill in each row's largest margin, and that of its true class. If `strict`, any that is not finite gives NaN.

    A select on every plane vectorises, and costs less than an indexed load on every row. Planes go in pairs,
    to halve the loads and stores of what is known so far; an odd one pairs with itself.
    """
    for i in range(n_rows):
        top[i] = floats_at(margins)[i]
    for j in range(0, n_classes, 2):
        k = min(j + 1, n_classes - 1)
        first, second = _plane(margins, j, pitch), _plane(margins, k, pitch)
        for i in range(n_rows):
            a, b, y, found = first[i], second[i], labels[i], own[i]
            largest = at_least(top[i], at_least(a, b))
            top[i] = largest + a * ZERO + b * ZERO if strict else largest
            own[i] = a if y == to_single(j) else (b if y == to_single(k) else found)
    interleave_loops_above()


@inlined
def _exponentiate(
    margins: int,
    labels: Any,
    top: Any,
    others: Any,
    tile: int,
    tile_pitch: int,
    n_rows: int,
    n_classes: int,
    pitch: int,
) -> None:
    """Fill in the sum of e^(m - top) over all classes but the true one.

    The exponentials go to the tile. With a `tile_pitch` of 0 that is one plane, and they are dropped.
    """
    for i in range(n_rows):
        others[i] = ZERO
    for k in range(n_classes):
        m, e = _plane(margins, k, pitch), _plane(tile, k, tile_pitch)
        for i in range(n_rows):
            value = saturating_exp(m[i] - top[i])
            others[i] += ZERO if labels[i] == to_single(k) else value
            e[i] = value
    interleave_loops_above()


@inlined
def _weigh(columns: Any, table: Any, top: Any, weight: Any, n_rows: int, n_classes: int) -> bool:
    """Fill in each row's weight times its class's, and tell whether all rows are sound."""
    labels, weights = floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
    good = True
    for i in range(n_rows):
        good &= is_sound(labels[i], weights[i], n_classes) & (top[i] == top[i])
        weight[i] = weights[i]
    for k in range(n_classes):
        class_weight = to_single(table[_CLASS_WEIGHTS + k])
        for i in range(n_rows if class_weight != ONE else 0):
            weight[i] *= class_weight if labels[i] == to_single(k) else ONE
    return good


@inlined
def _true_class(gap: float, others: float) -> tuple[float, float, float, float]:
    """1 / sum(e), then p, 1 - p and -ln p of the true class."""
    own = saturating_exp(gap)
    inverse = ONE / (own + others)
    return inverse, own * inverse, others * inverse, finite_log1p(others + (own - ONE)) - at_least(gap, -HUGE)


@once
def gradient_loop(emphasis: Formula, absolute: bool) -> Loop:
    """Writes the weighted gradient and Hessian of a loss of the softmax.

    With `absolute`, the Hessian starts from |gradient| and not from the variance, and there is no smoothing. Otherwise
    it is multiplied by the table's factor, and is at least the table's share of |gradient|.
    """
    # Known when compiling, so plain cross-entropy does not load its ones and zeros for every class.
    plain = emphasis is cross_entropy_emphasis

    def gradients(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_classes: int, pitch: int) -> bool:
        margins, labels = columns[SCORES], floats_at(columns[LABELS])
        grad, hess = take(columns, SHARED_COLUMNS, 2)
        top, others, own, weight, inverse, rest, scale, bend = planes(work, pitch, 8)
        gamma, given_smoothing, factor, least = take(table, HEADER_SIZE, 4)
        smoothing = ZERO if absolute else given_smoothing
        _scan(margins, labels, top, own, n_rows, n_classes, pitch, strict=True)
        exponentials = grad  # each is read once more, just before its gradient is written
        _exponentiate(margins, labels, top, others, exponentials, pitch, n_rows, n_classes, pitch)
        good = _weigh(columns, table, top, weight, n_rows, n_classes)
        for i in range(n_rows):
            inverse[i], true_p, true_q, surprise = _true_class(own[i] - top[i], others[i])
            rest[i] = true_q
            if not plain:
                scale[i], bend[i] = emphasis(true_p, true_q, surprise, gamma)
        share = ZERO if absolute else smoothing / to_single(n_classes)
        for k in range(n_classes):
            e, g, h = _plane(exponentials, k, pitch), _plane(grad, k, pitch), _plane(hess, k, pitch)
            for i in range(n_rows):
                p, q, w = e[i] * inverse[i], rest[i], weight[i]
                is_true = labels[i] == to_single(k)
                r = (smoothing - q if is_true else p) - share
                a = ONE if plain else scale[i]
                gradient = a * r
                base = abs(gradient) if absolute else a * p * (q if is_true else ONE - p)
                curvature = abs(base if plain else multiply_add(bend[i] * r, r, base))
                if not absolute:
                    curvature = at_least(curvature * factor, least * abs(gradient))
                g[i], h[i] = gradient * w, at_least(curvature, HESSIAN_FLOOR) * w
        interleave_loops_above()
        return not good

    return compile_loop(gradients, joint=True, work_planes=8)


@once
def value_loop(loss: Formula, *, writes: bool = False) -> Loop:
    """Sums the weights, and the weighted loss. With `writes`, each row's also goes to an output column."""

    def values(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_classes: int, pitch: int) -> bool:
        labels, weights = floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        _, top, others, own, weight, lead = planes(work, pitch, 6)
        gamma, smoothing = take(table, HEADER_SIZE, 2)
        _scan(columns[SCORES], labels, top, own, n_rows, n_classes, pitch, strict=True)
        _exponentiate(columns[SCORES], labels, top, others, work, 0, n_rows, n_classes, pitch)
        good = _weigh(columns, table, top, weight, n_rows, n_classes)
        # Smoothing moves its share of the target from the true class's margin to the mean margin.
        for i in range(n_rows):
            lead[i] = ZERO
        for k in range(n_classes if smoothing > ZERO else 0):
            m = _plane(columns[SCORES], k, pitch)
            for i in range(n_rows):
                lead[i] += own[i] - m[i]
        total_weight, total_loss = (0.0,), (0.0, 0.0)
        for i in range(n_rows):
            _, _, q, surprise = _true_class(own[i] - top[i], others[i])
            smoothed = surprise + smoothing / to_single(n_classes) * lead[i]
            total_weight = accumulate(total_weight, weights[i], ())
            total_loss = accumulate(total_loss, weight[i], loss(q, smoothed, gamma))
        interleave_loops_above()
        # This is a loop of its own, since a branch in the one above slows it even if it is never taken.
        for i in range(n_rows if writes else 0):
            _, _, q, surprise = _true_class(own[i] - top[i], others[i])
            smoothed = surprise + smoothing / to_single(n_classes) * lead[i]
            floats_at(columns[SHARED_COLUMNS])[i] = weight[i] * loss(q, smoothed, gamma)
        return not (deposit(sums, (total_weight[0], total_loss[1])) & good)

    return compile_loop(values, n_sums=2, joint=True, work_planes=6)


@once
def softmax_loop() -> Loop:
    """Writes the softmax. Its labels are to be -1, so that no class is left out of the sum."""

    def probabilities(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_classes: int, pitch: int) -> bool:
        margins, labels, target = take(columns, 0, 3)
        top, own, total = planes(work, pitch, 3)
        _scan(margins, floats_at(labels), top, own, n_rows, n_classes, pitch, strict=False)
        _exponentiate(margins, floats_at(labels), top, total, target, pitch, n_rows, n_classes, pitch)
        for k in range(n_classes):
            p = _plane(target, k, pitch)
            for i in range(n_rows):
                p[i] /= total[i]
        return False

    return compile_loop(probabilities, joint=True, work_planes=3)


@once
def log_loss_loop() -> Loop:
    """Sums the weights, and the weighted -ln p of the true class."""

    def log_losses(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_classes: int, pitch: int) -> bool:
        labels, weights = floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        total, own = planes(work, pitch, 2)
        good = True
        for i in range(n_rows):
            total[i], own[i] = ZERO, ZERO
        for k in range(n_classes):
            p = _plane(columns[SCORES], k, pitch)
            for i in range(n_rows):
                score = p[i]
                own[i] += score if labels[i] == to_single(k) else ZERO
                total[i] += score
                good &= (score >= ZERO) & (score <= ONE)
        totals = (0.0, 0.0)
        for i in range(n_rows):
            totals = accumulate(totals, weights[i], -log(at_least(own[i], EPSILON)))
            good &= (abs(total[i] - ONE) <= TOTAL_TOLERANCE) & is_sound(labels[i], weights[i], n_classes)
        interleave_loops_above()
        return not (deposit(sums, totals) & good)

    return compile_loop(log_losses, n_sums=2, joint=True, work_planes=2)


@once
def _confusion_loop() -> Loop:
    def confusion(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_scores: int, pitch: int) -> bool:
        scores, labels, weights = floats_at(columns[SCORES]), floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        best, called, cell = planes(work, pitch, 3)
        _, _, lowest_score, highest_score = take(table, 0, HEADER_SIZE)
        first_class, last_class = take(table, HEADER_SIZE, 2)
        n_classes = int(last_class) + 1
        last_copy = _SMALL_MATRIX_COPIES - 1 if n_classes <= _SMALL_MATRIX_CLASSES else 0
        good = True
        for i in range(n_rows):
            best[i] = scores[i]
            called[i] = at_least(at_most(rint(scores[i]), last_class), first_class) if n_scores == 1 else ZERO
        for k in range(n_scores):
            p = _plane(columns[SCORES], k, pitch)
            for i in range(n_rows):
                score, leader = p[i], best[i]
                called[i], best[i] = to_single(k) if score > leader else called[i], at_least(leader, score)
                good &= (score >= lowest_score) & (score <= highest_score)
        for i in range(n_rows):
            good &= is_sound(labels[i], weights[i], n_classes)
            cell[i] = called[i] + labels[i] * to_single(n_classes)
        for i in range(n_rows if good else 0):  # only now is the index known to be inside the matrix
            sums[int(cell[i]) + (i & last_copy) * n_classes * n_classes] += weights[i]
        return not good

    return compile_loop(confusion, joint=True, work_planes=3)


def confusion_loop(n_classes: int) -> Loop:
    """Sums the weights into flat matrices of true class by predicted class, which the caller adds up.

    The prediction is the class with the highest score or, given one score a row, the class nearest to
    it among those from the first parameter to the second, which is `n_classes - 1`. Cells are numbered in
    float32, so there may be 4,096 classes at most.
    """
    copies = _SMALL_MATRIX_COPIES if n_classes <= _SMALL_MATRIX_CLASSES else 1
    return _confusion_loop()._replace(n_sums=copies * n_classes**2)


@once
def _class_weight_loop() -> Loop:
    def totals(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_scores: int, pitch: int) -> bool:
        labels, weights, n_classes = floats_at(columns[LABELS]), floats_at(columns[WEIGHTS]), int(table[HEADER_SIZE])
        good = True
        for i in range(n_rows):
            good &= is_sound(labels[i], weights[i], n_classes)
        for i in range(n_rows if good else 0):
            sums[int(labels[i])] += weights[i]
        return not good

    return compile_loop(totals, joint=True)


def class_weight_loop(n_classes: int) -> Loop:
    """Sums the weights by class. Its parameter is `n_classes` again."""
    return _class_weight_loop()._replace(n_sums=n_classes)
