"""What XGBoost's threads gain inside `fastobj.train`: for one call, and for whole training. And what none can."""

import itertools
from functools import partial

import numpy as np
import pytest

import fastobj
from fastobj._adapters.xgboost import driver
from fastobj._adapters.xgboost.c_api import view_of
from fastobj._adapters.xgboost.team import team_of
from fastobj._passes import threads as policy
from fastobj._training.training import Training
from tests.helpers.calls import CALLS
from tests.helpers.catalogue import LOSSES, data_for, is_multiclass

from . import cores
from .conftest import seconds
from .contenders import limits
from .test_call import large, named
from .test_training import CASES, matrices, table

N_CLASSES = 3
# Boosting rounds, and how often each contender trains. Short trainings in turn see the same noise.
EFFORT = {20_000: (20, 41), 200_000: (5, 31), 1_000_000: (3, 15), 5_000_000: (2, 11)}


@pytest.mark.parametrize("size", [20_000, large(1_000_000)])
@pytest.mark.parametrize("loss", LOSSES, ids=named)
def test_call_inside(benchmark, monkeypatch, request, loss, size):
    """Rounds take turns: one thread, all of them, and the limit. Each so meets the caches that a tree left."""
    (y, margin), (dtrain, _) = data_for(loss, size, n_classes=N_CLASSES), matrices(size)
    dtrain.set_label(y)
    times, gradients_in = {"one": [], "all": [], "limit": []}, Training.gradients
    turns = itertools.cycle(times)
    limit = limits.on_team(margin, team_of(0))

    def timed(training, margins):
        turn, call = next(turns), partial(gradients_in, training, margins)
        with policy.limited_to(1 if turn == "one" else None):
            times[turn].append(seconds(limit(margins, view_of(dtrain, "label")) if turn == "limit" else call))
            return call()

    monkeypatch.setattr(Training, "gradients", timed)
    n_turns = 2 if request.config.getoption("--quick") else 8 if is_multiclass(loss) else 16
    benchmark.pedantic(partial(fastobj.train, {}, dtrain, 3 * n_turns, obj=loss))
    one, all_threads, at_limit = (np.array(turn[1:]) for turn in times.values())
    benchmark.extra_info.update(
        call_ms=1000 * np.median(all_threads),
        speedup=np.median(one / all_threads),
        limit=np.median(all_threads / at_limit),
    )


@pytest.mark.parametrize("name", ["SquaredError", "Focal", large("Softmax")])
@pytest.mark.parametrize("size", [20_000, *map(large, list(EFFORT)[1:])])
def test_threads(compare, monkeypatch, size, name):
    case, (n_rounds, repeats), (dtrain, dvalid) = CASES[name], EFFORT[size], matrices(size)
    y = case.labels(table(size)[1])
    dtrain.set_label(y)
    dvalid.set_label(y[: dvalid.num_row()])

    def train(loss):
        options = {"custom_metric": case.metric, "evals": [(dvalid, "valid")], "verbose_eval": False}
        return fastobj.train({}, dtrain, n_rounds, obj=loss, **options)

    def on_numbas_pool():
        with monkeypatch.context() as patch:
            patch.setattr(driver.RoundDriver, "_threads_in", lambda *_: policy.limited_to(None))
            patch.setattr(policy, "POOL_WORK", policy.TEAM_WORK)
            train(case.loss)

    serial = partial(train, case.loss.replace(n_threads=1))
    # Numba's pool spins on into whatever comes next, so a training that nobody reads comes between.
    others = {"pool": on_numbas_pool, "between": serial, "serial": serial}
    on_numbas_pool()
    compare(partial(train, case.loss), others, rounds=repeats, slow_rounds=repeats, warm=False)


@pytest.mark.parametrize("n_rows", [200_000, large(4_000_000)])
def test_serial_share(benchmark, n_rows):
    cases = list(CALLS) if n_rows > 200_000 else ["Cox"]
    benchmark.extra_info["busy"] = benchmark.pedantic(cores.busy_threads, (cases, n_rows))
