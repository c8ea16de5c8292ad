"""The serial share of each call: the part of its work that no number of cores would shorten.

On two threads that sleep when idle, a call with the share s takes 2 / (1 + s) times as much CPU time as wall time.
OpenMP reads its policy as it loads, so this runs as a process of its own.
"""

import json
import os
import statistics
import subprocess
import sys
import time

from fastobj._adapters.xgboost.team import team_of
from fastobj._passes.threads import limited_to
from tests.helpers.calls import CALLS

from .results import ROOT

REPEATS = 7


def _busy_threads(call):
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    return (time.process_time() - cpu) / (time.perf_counter() - wall)


def _of_case(case, n_rows):
    """As in training: on XGBoost's threads, and after the first calls have sorted what depends on the labels alone."""
    call = CALLS[case](n_rows)
    with limited_to(2, team_of(2)):
        call(), call()
        return statistics.median(_busy_threads(call) for _ in range(REPEATS))


def busy_threads(cases, n_rows):
    """Each call's CPU time over its wall time."""
    environment = os.environ | {"OMP_WAIT_POLICY": "passive", "OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "benches.cores", str(n_rows), *cases]
    options = {"stdout": subprocess.PIPE, "env": environment, "cwd": ROOT, "check": True}
    # In most runs, one call or another finds the second core taken.
    first, second = (json.loads(subprocess.run(command, **options).stdout) for _ in range(2))
    return {case: max(first[case], second[case]) for case in first}


def serial_share(busy):
    return min(max(2 / busy - 1, 0), 1)


if __name__ == "__main__":
    print(json.dumps({case: _of_case(case, int(sys.argv[1])) for case in sys.argv[2:]}))
