"""The `compare` fixture: times contenders in turn, round after round, so that noise hits them alike."""

import re
import statistics
import time

import pytest

# A contender slower than this is not warmed up before each timing, and its later rounds may be skipped.
SLOW = 0.05
# Peers leave threads spinning and memory to unmap, which would slow the limit and flatter fastobj.
SETTLE = 0.01
# LightGBM's threads spin on after it returns, and cost the next small job a tenth of its time. Contenders that are
# not warmed up all start after this rest.
REST = 0.05


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="a few small cases, to show that the benchmarks run")
    parser.addoption("--no-peers", action="store_true", help="time only fastobj and the limit")
    parser.addoption("--only", default="", help="a regular expression for the names of the cases to run")


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if re.search(config.getoption("--only"), item.name)]
    if config.getoption("--quick"):
        items[:] = [item for item in items if not item.get_closest_marker("large")]


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@pytest.fixture
def compare(benchmark, request):
    """Benchmark `subject`, and record under `ratios` the median of its time over each other's in the same round."""

    def run(subject, others, rounds=15, slow_rounds=3, warm=True):
        rounds = 1 if request.config.getoption("--quick") else rounds
        times = {name: [] for name in others}
        for function in (subject, *others.values()) if warm else ():
            function()

        def time_the_others():
            for name, function in others.items():
                slow = not warm or (times[name] and min(times[name]) > SLOW)
                if not (slow and len(times[name]) >= slow_rounds):
                    if name == "limit" and len(others) > 2:
                        time.sleep(SETTLE if len(times[name]) >= slow_rounds else 10 * SETTLE)
                    if not warm:
                        time.sleep(REST)
                    # The first call wakes the contender's threads.
                    times[name].append([seconds(function) for _ in range(1 if slow else 2)][-1])
            if warm:
                subject()
            else:
                time.sleep(REST)

        benchmark.pedantic(subject, setup=time_the_others, rounds=rounds)
        own = benchmark.stats.stats.data
        benchmark.extra_info["ratios"] = {
            name: statistics.median(a / b for a, b in zip(own, theirs, strict=False)) for name, theirs in times.items()
        }
        return benchmark.extra_info

    return run
