"""Loops over rows of K classes.

Each sees a tile with a plane per class, `pitch` floats apart, so every inner loop runs across rows. They
read the columns (scores, y, weight), and use their last output columns as work space.
"""

from functools import cache
from typing import Any

from .formulas.binary import HESSIAN_FLOOR
from .formulas.multiclass import cross_entropy_emphasis
from .formulas.scores import EPSILON
from .hints import interleave_loops_above
from .loops import HEADER_SIZE
from .memory import accumulate, deposit, floats_at, take
from .passes import Loop
from .scalar import (
    HUGE,
    ONE,
    TWO,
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
)  # fmt: skip
from .workers import compile_loop

WORK_COLUMNS = 5
# After the header: gamma, smoothing, whether the Hessian is |gradient|, then a weight for each class.
_CLASS_WEIGHTS = HEADER_SIZE + 3
# How far from 1 a row of probabilities may add up to.
TOTAL_TOLERANCE = single(0.01)
# Rows take turns among copies of a small confusion matrix, or each addition to a cell would wait for the last.
_SMALL_MATRIX_COPIES, _SMALL_MATRIX_CLASSES = 8, 16


@inlined
def _plane(address: int, index: int, pitch: int) -> Any:
    return floats_at(address + 4 * pitch * index)


@inlined
def _is_sound(y: float, weight: float, n_classes: int) -> bool:
    """Whether the label is one of the classes, and the weight finite and not negative."""
    return (y == rint(y)) & (y >= ZERO) & (y < to_single(n_classes)) & (weight >= ZERO) & (weight * ZERO == ZERO)


@inlined
def _exponentiate(
    margins: int, labels: Any, exponentials: int, top: Any, others: Any, n_rows: int, n_classes: int, pitch: int
) -> bool:
    """Fill in each row's largest margin, e^(m - top), and their sum over all classes but the true one."""
    finite = True
    for i in range(n_rows):
        top[i], others[i] = floats_at(margins)[i], ZERO
    for k in range(n_classes):
        m = _plane(margins, k, pitch)
        for i in range(n_rows):
            finite &= m[i] * ZERO == ZERO
            top[i] = at_least(top[i], m[i])
    for k in range(n_classes):
        m, e = _plane(margins, k, pitch), _plane(exponentials, k, pitch)
        for i in range(n_rows):
            value = saturating_exp(m[i] - top[i])
            others[i] += ZERO if labels[i] == to_single(k) else value
            e[i] = value
    interleave_loops_above()
    return finite


@inlined
def _look_up(columns: Any, table: Any, own: Any, weight: Any, n_rows: int, n_classes: int, pitch: int) -> bool:
    """Fill in the true class's margin, and the row's weight times its class's.

    A select on every plane vectorises, and costs less than an indexed load on every row.
    """
    labels, weights = floats_at(columns[1]), floats_at(columns[2])
    for k in range(n_classes):
        m, class_weight = _plane(columns[0], k, pitch), to_single(table[_CLASS_WEIGHTS + k])
        for i in range(n_rows):
            is_true, margin, kept_margin, kept_weight = labels[i] == to_single(k), m[i], own[i], weight[i]
            own[i], weight[i] = margin if is_true else kept_margin, class_weight if is_true else kept_weight
    good = True
    for i in range(n_rows):
        good &= _is_sound(labels[i], weights[i], n_classes)
        weight[i] *= weights[i]
    return good


@inlined
def _true_class(gap: float, others: float) -> tuple[float, float, float, float]:
    """1 / sum(e), then p, 1 - p and -ln p of the true class."""
    own = saturating_exp(gap)
    inverse = ONE / (own + others)
    return inverse, own * inverse, others * inverse, finite_log1p(others + (own - ONE)) - at_least(gap, -HUGE)


@cache
def gradient_loop(emphasis: Formula) -> Loop:
    """Writes the weighted gradient and Hessian of a loss of the softmax."""
    # Known when compiling, so plain cross-entropy does not load its ones and zeros for every class.
    plain = emphasis is cross_entropy_emphasis

    def gradients(columns: Any, table: Any, sums: Any, n_rows: int, n_classes: int, pitch: int) -> bool:
        labels, grad, hess = floats_at(columns[1]), columns[3], columns[4]
        first, rest, scale = floats_at(columns[5]), floats_at(columns[6]), floats_at(columns[7])
        bend, weight = floats_at(columns[8]), floats_at(columns[9])
        gamma, smoothing, absolute = take(table, HEADER_SIZE, 3)
        good = _exponentiate(columns[0], labels, grad, first, rest, n_rows, n_classes, pitch)
        good &= _look_up(columns, table, bend, weight, n_rows, n_classes, pitch)
        for i in range(n_rows):
            inverse, p, q, surprise = _true_class(bend[i] - first[i], rest[i])
            a, b = emphasis(p, q, surprise, gamma)
            first[i], rest[i], scale[i], bend[i] = inverse, q, a, b
        share = smoothing / to_single(n_classes)
        for k in range(n_classes):
            g, h = _plane(grad, k, pitch), _plane(hess, k, pitch)
            for i in range(n_rows):
                p = g[i] * first[i]
                is_true = labels[i] == to_single(k)
                r = (smoothing - rest[i] if is_true else p) - share
                a = ONE if plain else scale[i]
                gradient, variance = a * r, a * p * (rest[i] if is_true else ONE - p)
                curvature = abs(gradient) if absolute > ZERO else variance
                curvature = curvature if plain else multiply_add(bend[i] * r, r, curvature)
                curvature *= ONE if absolute > ZERO else TWO
                g[i], h[i] = gradient * weight[i], at_least(abs(curvature), HESSIAN_FLOOR) * weight[i]
        interleave_loops_above()
        return not good

    return Loop(compile_loop(gradients), joint=True)


@cache
def value_loop(loss: Formula) -> Loop:
    """Sums the weights, and the weighted loss. Its first output is a tile of work space."""

    def values(columns: Any, table: Any, sums: Any, n_rows: int, n_classes: int, pitch: int) -> bool:
        labels, weights = floats_at(columns[1]), floats_at(columns[2])
        top, others, own = floats_at(columns[4]), floats_at(columns[5]), floats_at(columns[6])
        weight = floats_at(columns[7])
        gamma, smoothing = take(table, HEADER_SIZE, 2)
        good = _exponentiate(columns[0], labels, columns[3], top, others, n_rows, n_classes, pitch)
        good &= _look_up(columns, table, own, weight, n_rows, n_classes, pitch)
        # Smoothing moves its share of the target from the true class's margin to the mean margin.
        lead = floats_at(columns[3])
        for i in range(n_rows):
            lead[i] = ZERO
        for k in range(n_classes if smoothing > ZERO else 0):
            m = _plane(columns[0], k, pitch)
            for i in range(n_rows):
                lead[i] += own[i] - m[i]
        total_weight, total_loss = (0.0,), (0.0, 0.0)
        for i in range(n_rows):
            _, _, q, surprise = _true_class(own[i] - top[i], others[i])
            smoothed = surprise + smoothing / to_single(n_classes) * lead[i]
            total_weight = accumulate(total_weight, weights[i], ())
            total_loss = accumulate(total_loss, weight[i], loss(q, smoothed, gamma))
        interleave_loops_above()
        return not (deposit(sums, (total_weight[0], total_loss[1])) & good)

    return Loop(compile_loop(values), n_sums=2, joint=True)


@cache
def softmax_loop() -> Loop:
    """Writes the softmax. Its labels are to be -1, so that no class is left out of the sum."""

    def probabilities(columns: Any, table: Any, sums: Any, n_rows: int, n_classes: int, pitch: int) -> bool:
        top, total = floats_at(columns[3]), floats_at(columns[4])
        _exponentiate(columns[0], floats_at(columns[1]), columns[2], top, total, n_rows, n_classes, pitch)
        for k in range(n_classes):
            p = _plane(columns[2], k, pitch)
            for i in range(n_rows):
                p[i] /= total[i]
        return False

    return Loop(compile_loop(probabilities), joint=True)


@cache
def log_loss_loop() -> Loop:
    """Sums the weights, and the weighted -ln p of the true class."""

    def log_losses(columns: Any, table: Any, sums: Any, n_rows: int, n_classes: int, pitch: int) -> bool:
        labels, weights = floats_at(columns[1]), floats_at(columns[2])
        total, own = floats_at(columns[3]), floats_at(columns[4])
        good = True
        for i in range(n_rows):
            total[i], own[i] = ZERO, ZERO
        for k in range(n_classes):
            p = _plane(columns[0], k, pitch)
            for i in range(n_rows):
                score = p[i]
                own[i] += score if labels[i] == to_single(k) else ZERO
                total[i] += score
                good &= (score >= ZERO) & (score <= ONE)
        totals = (0.0, 0.0)
        for i in range(n_rows):
            totals = accumulate(totals, weights[i], -log(at_least(own[i], EPSILON)))
            good &= (abs(total[i] - ONE) <= TOTAL_TOLERANCE) & _is_sound(labels[i], weights[i], n_classes)
        interleave_loops_above()
        return not (deposit(sums, totals) & good)

    return Loop(compile_loop(log_losses), n_sums=2, joint=True)


@cache
def _confusion_loop() -> Loop:
    def confusion(columns: Any, table: Any, sums: Any, n_rows: int, n_scores: int, pitch: int) -> bool:
        scores, labels, weights = floats_at(columns[0]), floats_at(columns[1]), floats_at(columns[2])
        best, called = floats_at(columns[3]), floats_at(columns[4])
        _, _, lowest_score, highest_score, _ = take(table, 0, HEADER_SIZE)
        first_class, last_class = take(table, HEADER_SIZE, 2)
        n_classes = int(last_class) + 1
        last_copy = _SMALL_MATRIX_COPIES - 1 if n_classes <= _SMALL_MATRIX_CLASSES else 0
        good = True
        for i in range(n_rows):
            best[i] = scores[i]
            called[i] = at_least(at_most(rint(scores[i]), last_class), first_class) if n_scores == 1 else ZERO
        for k in range(n_scores):
            p = _plane(columns[0], k, pitch)
            for i in range(n_rows):
                score, leader = p[i], best[i]
                called[i], best[i] = to_single(k) if score > leader else called[i], at_least(leader, score)
                good &= (score >= lowest_score) & (score <= highest_score)
        for i in range(n_rows):
            good &= _is_sound(labels[i], weights[i], n_classes)
            called[i] += labels[i] * to_single(n_classes)
        for i in range(n_rows if good else 0):  # only now is the index known to be inside the matrix
            sums[int(called[i]) + (i & last_copy) * n_classes * n_classes] += weights[i]
        return not good

    return Loop(compile_loop(confusion), joint=True)


def confusion_loop(n_classes: int) -> Loop:
    """Sums the weights into flat matrices of true class by predicted class, which the caller adds up.

    The prediction is the class with the highest score or, given one score a row, the class nearest to
    it among those from the first parameter to the second, which is `n_classes - 1`. Cells are numbered in
    float32, so there may be 4,096 classes at most.
    """
    copies = _SMALL_MATRIX_COPIES if n_classes <= _SMALL_MATRIX_CLASSES else 1
    return _confusion_loop()._replace(n_sums=copies * n_classes**2)


@cache
def _class_weight_loop() -> Loop:
    def totals(columns: Any, table: Any, sums: Any, n_rows: int, n_scores: int, pitch: int) -> bool:
        labels, weights, n_classes = floats_at(columns[1]), floats_at(columns[2]), int(table[HEADER_SIZE])
        good = True
        for i in range(n_rows):
            good &= _is_sound(labels[i], weights[i], n_classes)
        for i in range(n_rows if good else 0):
            sums[int(labels[i])] += weights[i]
        return not good

    return Loop(compile_loop(totals), joint=True)


def class_weight_loop(n_classes: int) -> Loop:
    """Sums the weights by class. Its parameter is `n_classes` again."""
    return _class_weight_loop()._replace(n_sums=n_classes)
