"""Loops over rows that have one margin and an ordered grade. They read the columns (score, y, weight).

After the header, the table has the number of grades, and for each its lower cut, its upper cut, and the part of its
loss that no margin changes.
"""

from typing import Any

from ..deferred import once
from ..formulas.binary import HESSIAN_FLOOR
from ..formulas.ordinal import pull, surprise
from ..runtime.compiler import Loop, compile_loop
from ..runtime.memory import floats_at
from ..scalar import ONE, ZERO, at_least, at_most, inlined, rint, sigmoid, to_single
from .blocks import accumulate, deposit, planes, take
from .elementwise import HEADER_SIZE, LABELS, SCORES, SHARED_COLUMNS, WEIGHTS
from .hints import interleave_loops_above

_FIRST_GRADE = HEADER_SIZE + 1
# For each grade: its weight; the weighted slope and curvature at its upper cut; and those at its lower cut.
SUMS_OF_A_GRADE = 5


@inlined
def _grade_of(y: float, last: float) -> int:
    """A label that is none, even NaN, must not lead outside the table."""
    return int(at_most(y, last) if y >= ZERO else ZERO)


@inlined
def _is_sound(margin: float, y: float, weight: float, last: float) -> bool:
    return (margin * ZERO + weight * ZERO == ZERO) & (y >= ZERO) & (y <= last) & (rint(y) == y) & (weight >= ZERO)


@once
def _gradient_loop(weighted: bool) -> Loop:
    def gradients(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, labels, weights = floats_at(columns[SCORES]), floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        grad, hess = take(columns, SHARED_COLUMNS, 2)
        down, down_bend, up, up_bend = planes(work, pitch, 4)
        last, good = to_single(table[HEADER_SIZE] - 1), True
        for i in range(n_rows):
            entry = _FIRST_GRADE + 3 * _grade_of(labels[i], last)
            up[i], down[i] = to_single(table[entry]), to_single(table[entry + 1])
        for i in range(n_rows):
            down[i], down_bend[i] = pull(scores[i] - down[i])
        for i in range(n_rows):
            up[i], up_bend[i] = pull(up[i] - scores[i])
        for i in range(n_rows):
            weight = weights[i] if weighted else ONE
            floats_at(grad)[i] = weight * (down[i] - up[i])
            floats_at(hess)[i] = weight * at_least(down_bend[i] + up_bend[i], HESSIAN_FLOOR)
            good &= _is_sound(scores[i], labels[i], weight, last)
        interleave_loops_above()
        for i in range(n_rows):
            entry, weight = SUMS_OF_A_GRADE * _grade_of(labels[i], last), weights[i] if weighted else ONE
            sums[entry] += weight
            sums[entry + 1] += weight * down[i]
            sums[entry + 2] += weight * down_bend[i]
            sums[entry + 3] += weight * up[i]
            sums[entry + 4] += weight * up_bend[i]
        return not good

    return compile_loop(gradients, work_planes=4, unread=() if weighted else (WEIGHTS,))


def gradient_loop(n_grades: int, weighted: bool) -> Loop:
    """Writes the weighted gradient and Hessian, and sums up by grade what a step of the cuts needs."""
    return _gradient_loop(weighted)._replace(n_sums=SUMS_OF_A_GRADE * n_grades)


@once
def value_loop(weighted: bool, writes: bool = False) -> Loop:
    """Sums the weights and the weighted losses. It may also write each row's loss."""

    def values(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, labels, weights = floats_at(columns[SCORES]), floats_at(columns[LABELS]), floats_at(columns[WEIGHTS])
        lower, upper, rest = planes(work, pitch, 3)
        last, totals, good = to_single(table[HEADER_SIZE] - 1), (0.0, 0.0), True
        for i in range(n_rows):
            entry = _FIRST_GRADE + 3 * _grade_of(labels[i], last)
            lower[i], upper[i] = to_single(table[entry]), to_single(table[entry + 1])
            rest[i] = to_single(table[entry + 2])
        for i in range(n_rows):
            weight, loss = weights[i] if weighted else ONE, surprise(scores[i], lower[i], upper[i]) + rest[i]
            totals = accumulate(totals, weight, loss)
            good &= _is_sound(scores[i], labels[i], weight, last)
            if writes:
                floats_at(columns[SHARED_COLUMNS])[i] = loss
        interleave_loops_above()
        return not (deposit(sums, totals) & good)

    return compile_loop(values, n_sums=2, work_planes=3, unread=() if weighted else (WEIGHTS,))


@once
def expected_grade_loop() -> Loop:
    """Writes the sum of a margin's chances to pass each cut. Its table has only their number, and the cuts."""

    def expected(columns: Any, table: Any, sums: Any, work: int, n_rows: int, n_outputs: int, pitch: int) -> bool:
        scores, target = floats_at(columns[0]), floats_at(columns[1])
        for i in range(n_rows):
            target[i] = ZERO
        for place in range(int(table[0])):
            cut = to_single(table[1 + place])
            for i in range(n_rows):
                target[i] += sigmoid(scores[i] - cut)
        return False

    return compile_loop(expected)
