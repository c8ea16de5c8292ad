"""Times each kernel in each call, on one thread and in the cache, where memory and neighbours hide least.

A call of `Cox` runs seven kernels, and one of them could take twice as long with no clear change in the whole.
"""

import ast
import gc
import json
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

import fastobj_kernels
from fastobj._passes.threads import limited_to
from fastobj_kernels.runtime import threads
from fastobj_kernels.runtime.compiler import Compiled
from tests.helpers.calls import CALLS

# The fewest with which every kernel is used.
N_ROWS = 1 << 17
# A neighbour can slow the machine for seconds on end. So each case takes its turns all through the run, and only its
# best time counts.
LEAST_TURNS, LEAST_SECONDS, CALLS_IN_A_TURN = 8, 5, 4


def kernels_in_source():
    """The name of every function that the workers run. They call the sort and the copying of tiles within those."""
    names = set()
    for path in Path(fastobj_kernels.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef) and "Kernel" in map(ast.unparse, node.decorator_list):
                names.add(f"{path.stem}.{node.name}")
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("Kernel", "compile_loop"):
                names.add(f"{path.stem}.{ast.unparse(node.args[0])}")
    return names


@contextmanager
def stopwatch():
    """Adds up the seconds of the jobs that run, by the address of their loop."""
    seconds, launch = Counter(), threads.launch

    def timed(job, allowed):
        start = time.perf_counter()
        launch(job, allowed)
        seconds[job.loop] += time.perf_counter() - start

    with patch.object(threads, "launch", timed), limited_to(1):
        yield seconds


def names_of_loops():
    return {found.address: found.name for found in gc.get_objects() if type(found) is Compiled}


def _yardstick(values):
    """Arithmetic that is not ours, so that a baseline outlasts a change of the clock's speed."""
    start = time.perf_counter()
    np.sqrt(values, out=values)
    return time.perf_counter() - start


def measure(cases):
    """The best time of each case, and under `case: kernel` that of each of its kernels, over the yardstick's."""
    calls, values = {case: CALLS[case](N_ROWS) for case in cases}, np.ones(N_ROWS, np.float32)
    best, unit, turns = {}, np.inf, 0
    with stopwatch() as seconds:
        for call in calls.values():
            call()
        end = time.perf_counter() + LEAST_SECONDS
        while turns < LEAST_TURNS or time.perf_counter() < end:
            turns += 1
            for case, call in calls.items():
                for _ in range(CALLS_IN_A_TURN):
                    seconds.clear()
                    start = time.perf_counter()
                    call()
                    for address, taken in {None: time.perf_counter() - start, **seconds}.items():
                        best[case, address] = min(taken, best.get((case, address), np.inf))
                    unit = min(unit, _yardstick(values))
    names, seen, found = names_of_loops(), Counter(), {}
    for (case, address), taken in best.items():
        name = case if address is None else f"{case}: {names[address]}"
        seen[name] += 1  # one function makes the loops of many formulas
        found[f"{name} {seen[name]}" if seen[name] > 1 else name] = taken / unit
    return found


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin))))
