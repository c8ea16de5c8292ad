"""Custom losses across rows: one call on a DMatrix, after the first round."""

import os
import time
import tracemalloc
from itertools import cycle

import numpy as np
import pytest
import xgboost as xgb

import fastobj
from fastobj._adapters.xgboost.driver import RoundDriver
from tests.helpers import across_rows
from tests.helpers.catalogue import matrix

from .test_call import large
from .test_ordered import table

SIZES = [20_000, large(1_000_000)]
BAG_ROWS = 20
TWINS = {
    "GroupSquaredError": (across_rows.group_squared_error(), fastobj.GroupSquaredError(by="bag")),
    "GroupSoftmax": (across_rows.group_softmax(), fastobj.GroupSoftmax(by="bag")),
}


def bags_of(n_rows, bag_rows, order):
    bags = np.arange(n_rows) // bag_rows
    return np.random.default_rng(1).permutation(bags) if order == "shuffled" else bags


def rounds_of(objective, n_rows, bag_rows=BAG_ROWS, order="sorted"):
    """Calls at margins that take turns. The first round, which also finds the groups and the pace, is apart."""
    random, bags = np.random.default_rng(0), bags_of(n_rows, bag_rows, order)
    dmatrix = fastobj.attach(matrix(random.random(n_rows) < 0.1), bag=bags)
    first, *later = random.standard_normal((3, n_rows), "float32")
    call, turns = objective(bags) if not isinstance(objective, fastobj.Loss) else objective.replace(), cycle(later)
    return (lambda: call(first, dmatrix)), (lambda: call(next(turns), dmatrix))


def later_rounds(*arguments, **options):
    first, later = rounds_of(*arguments, **options)
    first()
    return later


def by_bincount(bags):
    """The least that gives this gradient: the sizes are kept, and it has no weights, no checks and no pace."""
    sizes = np.bincount(bags)

    def callback(margins, dtrain):
        slopes = 2 * np.bincount(bags, margins - dtrain.get_label()) / sizes
        return slopes[bags], np.full(len(margins), 2, np.float32)

    return callback


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("n_rows", SIZES)
def test_mean_of_bags(compare, n_rows, order):
    """On every core, as in training."""
    contenders = across_rows.of_the_mean(n_threads=os.cpu_count()), across_rows.of_the_mean(n_threads=1), by_bincount
    ours, serial, theirs = (later_rounds(one, n_rows, order=order) for one in contenders)
    compare(ours, {"one thread": serial, "NumPy": theirs}, rounds=41)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("n_rows", SIZES)
def test_twin_of_groups(compare, n_rows, name, order):
    ours, theirs = (later_rounds(loss, n_rows, order=order) for loss in TWINS[name])
    compare(ours, {"twin": theirs}, rounds=41)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("n_rows", SIZES)
def test_training_on_bags(compare, monkeypatch, n_rows, order):
    """Whole jobs of 20 rounds, with the start and the first round. It also notes a later call's time inside each."""
    X, target, _ = table(n_rows, 20)
    bags = bags_of(n_rows, BAG_ROWS, order)
    dtrain = fastobj.attach(xgb.QuantileDMatrix(X, (np.bincount(bags, target) / BAG_ROWS)[bags]), bag=bags)
    seconds = {"fastobj": [], "NumPy": []}

    def timed(function, name):
        def call(*arguments):
            start, result = time.perf_counter(), function(*arguments)
            seconds[name].append(time.perf_counter() - start)
            return result

        return call

    monkeypatch.setattr(RoundDriver, "gradients_at", timed(RoundDriver.gradients_at, "fastobj"))
    others = {"NumPy": lambda: xgb.train({"base_score": 0}, dtrain, 20, obj=timed(by_bincount(bags), "NumPy"))}
    found = compare(lambda: fastobj.train({}, dtrain, 20, obj=across_rows.of_the_mean()), others, 5, slow_rounds=5)
    found["call_inside"] = np.median(seconds["fastobj"]) / np.median(seconds["NumPy"])


def peak_bytes(first, later):
    tracemalloc.start()
    try:
        first(), later()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["of_the_mean", "group_softmax"])
@pytest.mark.parametrize("n_rows", [10_000, large(1_000_000)])
def test_shapes_of_bags(compare, n_rows, name):
    """On one thread, the time and the peak memory for a row over those of the usual case, which is bags of 20."""
    loss = getattr(across_rows, name)(n_threads=1)
    shapes = {"ten times the rows": (10 * n_rows, BAG_ROWS), "one group": (n_rows, n_rows), "single rows": (n_rows, 1)}
    later_rounds(loss, 10_000, 10_000)()  # compiling takes memory too
    usual, cases = rounds_of(loss, n_rows), {shape: rounds_of(loss, *sizes) for shape, sizes in shapes.items()}
    usual_bytes, scales = peak_bytes(*usual), {shape: sizes[0] / n_rows for shape, sizes in shapes.items()}
    memory = {shape: peak_bytes(*calls) / usual_bytes / scales[shape] for shape, calls in cases.items()}
    found = compare(usual[1], {shape: later for shape, (_, later) in cases.items()}, rounds=15, slow_rounds=15)
    found["per_row"] = {shape: 1 / ratio / scales[shape] for shape, ratio in found["ratios"].items()}
    found["memory"], found["bytes_per_row"] = memory, usual_bytes / n_rows
