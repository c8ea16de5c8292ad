"""Memory, and growth to 100 million rows."""

import gc
import tracemalloc
from functools import partial

import numpy as np
import psutil
import pytest

import fastobj
from tests.helpers.catalogue import LOSSES, METRICS, data_for, matrix, metric_data

from .test_call import BIGGEST, large, problem


def allocated(function):
    """The most bytes held at once by Python and NumPy during a call."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("cells", BIGGEST)
def test_warm_allocation(benchmark, cells):
    found = benchmark.extra_info["bytes"] = {}
    for subject in LOSSES + METRICS:
        if isinstance(subject, fastobj.Loss):
            _, scores, matrices = problem(subject, cells)
            dtrain = matrices[False][1]
        else:
            y, scores = metric_data(subject, cells // 10)
            y, scores = (y, scores) if scores.ndim == 2 else (np.tile(y, 10), np.tile(scores, 10))
            dtrain = matrix(y)
        call = partial(subject, scores, dtrain)
        call()
        found[type(subject).__name__] = allocated(call)
    benchmark.pedantic(call)


@pytest.mark.parametrize("n_rows", [100_000, large(100_000_000)])
@pytest.mark.parametrize("name", ["SquaredLogError", "Logistic"])
def test_growth(compare, name, n_rows):
    loss, resident = getattr(fastobj, name)(), lambda: psutil.Process().memory_info().rss
    y, margin = data_for(loss, n_rows // 10)
    tenth, margins, dtrain = partial(loss, margin, matrix(y)), np.tile(margin, 10), matrix(np.tile(y, 10))
    tenth()
    gc.collect()
    before, buffers = resident(), 2 * margins.nbytes
    traced = allocated(partial(loss, margins, dtrain))
    grown = resident() - before
    found = compare(partial(loss, margins, dtrain), {"a tenth": tenth}, rounds=7)
    found["traced"], found["resident"] = traced / buffers, grown / buffers
