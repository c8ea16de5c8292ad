"""One call of every loss and metric."""

from functools import lru_cache, partial

import pytest

import fastobj
from fastobj._model.description import describe
from tests.helpers import callbacks, references
from tests.helpers.catalogue import LOSSES, METRICS, data_for, is_multiclass, matrix, metric_data, weights_for

from .contenders import libraries, limits

large = partial(pytest.param, marks=pytest.mark.large)
SIZES = [10_000, large(1_000_000), large(10_000_000)]
BIGGEST = [10_000, large(10_000_000)]
N_CLASSES = 10
SMOOTH = [
    loss for loss in LOSSES
    if not is_multiclass(loss) and type(loss).__name__ not in references.KINKED
]  # fmt: skip


def named(value):
    return type(value).__name__


@lru_cache(1)
def problem(loss, cells, n_classes=N_CLASSES):
    y, margin = data_for(loss, cells // n_classes if is_multiclass(loss) else cells, n_classes=n_classes)
    weight = weights_for(len(y))
    return y, margin, {False: (None, matrix(y)), True: (weight, matrix(y, weight))}


def compare_loss(compare, request, loss, data, weighted, parallel):
    y, margin, matrices = data
    weight, dtrain = matrices[weighted]
    others = (
        {} if request.config.getoption("--no-peers") else libraries.all_for(loss, margin, y, weight, dtrain, parallel)
    )
    others["limit"] = limits.of_objective(margin, y, weight, parallel)
    compare(partial(loss.replace(n_threads=None if parallel else 1), margin, dtrain), others)


@pytest.mark.parametrize("weights", ["unweighted", "weighted"])
@pytest.mark.parametrize("threads", ["all", large("one")])
@pytest.mark.parametrize("cells", SIZES)
@pytest.mark.parametrize("loss", LOSSES, ids=named)
def test_loss(compare, request, loss, cells, threads, weights):
    compare_loss(compare, request, loss, problem(loss, cells), weights == "weighted", threads == "all")


@pytest.mark.parametrize("cells", BIGGEST)
@pytest.mark.parametrize("n_classes", [3, 100])
def test_softmax(compare, request, n_classes, cells):
    compare_loss(compare, request, fastobj.Softmax(), problem(fastobj.Softmax(), cells, n_classes), False, True)


@pytest.mark.parametrize("threads", ["all", large("one")])
@pytest.mark.parametrize("cells", SIZES)
@pytest.mark.parametrize("metric", METRICS, ids=named)
def test_metric(compare, metric, cells, threads):
    y, prediction = metric_data(
        metric, cells // N_CLASSES if describe(metric).needs_classes else cells, n_classes=N_CLASSES
    )
    dtrain, parallel = matrix(y), threads == "all"
    others = {"NumPy": partial(callbacks.rmsle, prediction, dtrain)} if metric.name == "RMSLE" else {}
    others["limit"] = limits.of_metric(prediction, y, parallel)
    compare(partial(metric.replace(n_threads=None if parallel else 1), prediction, dtrain), others)


@pytest.mark.parametrize("cells", BIGGEST)
@pytest.mark.parametrize("loss", SMOOTH, ids=named)
def test_custom_loss(compare, loss, cells):
    y, margin, matrices = problem(loss, cells)
    dtrain, custom = matrices[False][1], fastobj.custom_loss(references.function_of(loss))(**describe(loss).parameters)
    others = {"limit": limits.of_objective(margin, y), "kernel": partial(loss, margin, dtrain)}
    compare(partial(custom, margin, dtrain), others)


@pytest.mark.parametrize("cells", [1000, large(10_000_000)])
@pytest.mark.parametrize("name", ["squared_log_error", "rmsle"])
def test_jit(compare, name, cells):
    y, margin, matrices = problem(fastobj.SquaredLogError(), cells)
    callback, dtrain = getattr(callbacks, name), matrices[False][1]
    limit = limits.of_metric(margin, y) if name == "rmsle" else limits.of_objective(margin, y)
    others = {"NumPy": partial(callback, margin, dtrain), "limit": limit}
    compare(partial(fastobj.jit(callback), margin, dtrain), others, rounds=101 if cells == 1000 else 15)
