"""Every sort of loss and metric on one and two threads, as one process's results. `.ci/emulated` compares such files.

python -m tests.helpers.cross_section RESULTS.npz [--close-to ANOTHER_MACHINES.npz] [--same-as AN_EARLIER_RUNS.npz]
"""

# ruff: noqa: E402
import argparse
import os
import sys
from unittest.mock import patch

os.environ["OMP_NUM_THREADS"] = "2"  # which XGBoost reads when it is imported

import numpy as np
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import fastobj
from fastobj import _libraries

# Some Hessians follow XGBoost's version, which another machine need not share. Losses are described on import.
_libraries.xgboost = _libraries.xgboost._replace(bounded_hessians=True)

from fastobj._adapters.xgboost.team import openmp, team_of
from fastobj._passes.threads import limited_to
from fastobj_kernels.runtime import helpers, threads
from tests.helpers import across_rows
from tests.helpers.calls import CALLS

# The fewest with which every kernel is used.
N_ROWS = 1 << 17
# Of so many numbers in a result, one is kept.
EVERY = 37
# Of a result's largest number. The data come from NumPy's `exp` and the like, whose last bits depend on the machine.
TOLERANCE = 1e-5


def numbers_of(call):
    call()  # after which some take another way
    result = call()
    parts = result if isinstance(result, tuple) else [result]
    return [np.array(part).ravel() for part in parts if not isinstance(part, str)]


def calls():
    """Two threads are the library's, and then our own."""
    teams = [team_of(2), threads.Team(helpers.start, 2, is_fixed=False)]
    for name, make in CALLS.items():
        with limited_to(1):
            alone = numbers_of(make(N_ROWS))
        for team in teams:
            with limited_to(2, team):
                assert_array_equal(numbers_of(make(N_ROWS)), alone, f"{name} on two threads")
        for index, part in enumerate(alone):
            yield f"{name} {index}", part[::EVERY]


def trainings():
    random, n_rows = np.random.default_rng(0), 60_000
    X = random.normal(size=(n_rows, 3))
    z, bag = X[:, 0] + random.normal(size=n_rows), np.arange(n_rows) // 20
    jobs = [
        (fastobj.Logistic(), fastobj.metrics.AUC(), z > 0),
        (fastobj.Quantile(alpha=0.9), None, z),
        (fastobj.Softmax(), None, np.digitize(z, [0, 1])),
        (fastobj.LambdaRank(), fastobj.metrics.NDCG(), np.digitize(z, [0, 1])),
        (fastobj.Cox(), None, np.exp(z)),
        (fastobj.distributions.Normal(), None, z),
        (across_rows.of_the_mean(), None, (np.bincount(bag, z) / 20)[bag]),
    ]
    for loss, metric, y in jobs:
        data = fastobj.attach(xgb.DMatrix(X, y, qid=bag if loss == fastobj.LambdaRank() else None), bag=bag)
        options = {"obj": loss, "custom_metric": metric, "evals": [(data, "train")], "verbose_eval": False}
        for train in (xgb.train, fastobj.train):
            params = [{"nthread": nthread, "max_depth": 2, "max_bin": 16} for nthread in (1, 2)]
            one, two = (train(some, data, 3, **options).predict(data, output_margin=True) for some in params)
            assert_array_equal(two, one, f"{loss} on two threads")
            assert np.isfinite(one).all() and np.corrcoef(one.reshape(n_rows, -1)[:, 0], z)[0, 1] ** 2 > 0.2, loss
            yield f"trained by {train.__module__} with {loss}", one[::EVERY]


def results():
    started, launch = set(), threads.launch

    def watched(job, allowed):
        launch(job, allowed)
        if allowed.team and job.next_worker == job.n_workers == 2:
            started.add(allowed.team.start)

    with patch.object(threads, "launch", watched):
        found = dict([*calls(), *trainings()])
    assert started == {helpers.start, (openmp() or helpers).start}, "some threads were never used"
    return found


def require_close(found, others):
    """Trees amplify the last bit, so trained models may differ."""
    names = [name for name in others if not name.startswith("trained")]
    for name in names:
        assert_allclose(found[name], others[name], 0, TOLERANCE * np.abs(others[name]).max(), err_msg=name)
    n_same = sum(np.array_equal(found[name], others[name]) for name in names)
    print(f"{len(names)} results are within {TOLERANCE} of the other machine's, and {n_same} have its bits")


def require_same(found, earlier):
    for name in earlier:
        assert_array_equal(found[name], earlier[name], name)
    assert "numba" not in sys.modules, "something was compiled"
    print(f"{len(earlier)} results have the earlier run's bits, and nothing was compiled")


def main():
    parser = argparse.ArgumentParser()
    for name in ("results", "--close-to", "--same-as"):
        parser.add_argument(name)
    arguments, found = parser.parse_args(), results()
    np.savez(arguments.results, **found)
    print(f"{len(CALLS)} calls and the trainings have the same bits on one and two threads")
    if arguments.close_to:
        require_close(found, np.load(arguments.close_to))
    if arguments.same_as:
        require_same(found, np.load(arguments.same_as))


if __name__ == "__main__":
    main()
