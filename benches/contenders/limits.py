"""The limit: parallel loops that only move the memory a kernel has to move."""

from functools import cache, partial

import numba
import numpy as np

from fastobj_kernels.runtime import compiler, jobs, threads
from fastobj_kernels.runtime.memory import floats_at


def _move(a, b, first, second):
    for i in numba.prange(len(a)):
        first[i], second[i] = a[i] - b[i], a[i] + b[i]


def _move_weighted(a, b, weight, first, second):
    for i in numba.prange(len(a)):
        first[i], second[i] = a[i] - b[i], weight[i]


def _move_scores(a, first, second):
    for i in numba.prange(len(a)):
        first[i], second[i] = -a[i], a[i]


def _read(a, b):
    total = 0
    for i in numba.prange(len(a)):
        total += a[i] ^ b[i]
    return total


_LOOPS = {
    (loop, parallel): numba.njit(parallel=parallel)(loop)
    for loop in (_move, _move_weighted, _move_scores, _read)
    for parallel in (False, True)
}


def of_objective(margin, y, weight=None, parallel=True):
    """Reads margins, labels and any weights, and writes two arrays. With K classes, labels are left out."""
    outputs = np.zeros(margin.size, "float32"), np.zeros(margin.size, "float32")
    if margin.ndim == 2:
        return partial(_LOOPS[_move_scores, parallel], margin.ravel(), *outputs)
    if weight is None:
        return partial(_LOOPS[_move, parallel], margin, y, *outputs)
    return partial(_LOOPS[_move_weighted, parallel], margin, y, weight, *outputs)


@cache
def _moving_loop():
    def move(columns, parameters, sums, work, n_rows, n_outputs, pitch):
        a, b, first, second = floats_at(columns[0]), floats_at(columns[1]), floats_at(columns[2]), floats_at(columns[3])
        for i in range(n_rows):
            first[i], second[i] = a[i] - b[i], a[i] + b[i]
        return False

    return compiler.compile_loop(move)


def on_team(like, team):
    """The same inside training, where a `prange` would fight XGBoost's threads. `on_team(...)(margin, y)` is it."""
    outputs = jobs.Columns([np.ones(like.size, "float32") for _ in range(2)])

    def prepared(margin, y):
        inputs = jobs.Columns([margin.ravel(), y if margin.ndim == 1 else margin.ravel()])
        job = jobs.Job(_moving_loop(), inputs, outputs, 0)
        return partial(job.run, inputs, outputs, (), threads.Threads(None, team))

    return prepared


def of_metric(prediction, y, parallel=True):
    """Reads two arrays, as 64-bit integers so that nothing is converted. With K classes, the scores once."""
    pair = np.split(prediction.ravel(), 2) if prediction.ndim == 2 else (prediction, y)
    return partial(_LOOPS[_read, parallel], *(array.view("int64") for array in pair))
